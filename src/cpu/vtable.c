/* The back end's vtable for one instruction set. */
#include "core/shape.h"
#include "cpu/map.h"
#include "cpu/reduce_rows.h"

static rk_status chain(const rki_chain_job *job) {
    return (job->sum_length ? ISA(sum_chain) : ISA(store_chain))(job, rki_product(job->shape, 0, job->ndim));
}

#define ENTRY(name) .name = ISA(name),

const rki_backend ISA(backend) = {.device = RK_CPU,
                                  .name = ISA_NAME,
                                  .widest_rowwise_sink = STAGE_COLUMNS,
                                  .allocate = rki_host_allocate,
                                  .release = rki_host_release,
                                  .group = ISA(group),
                                  .reduce_rows_workspace = ISA(reduce_rows_workspace),
                                  .try_add_rows = ISA(try_add_rows),
                                  .try_copy_features = ISA(try_copy_features),
                                  .resolve_ids = ISA(resolve_ids),
                                  .find_bad_offset = ISA(find_bad_offset),
                                  .label_terms = ISA(label_terms),
                                  .chain = chain,
                                  RKI_JOB_KERNELS(ENTRY)};
