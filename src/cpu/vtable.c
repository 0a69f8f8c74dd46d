/* The back end's vtable for one instruction set. */
#include "cpu/reduce_rows.h"

static rk_status download(void *host, const void *data, size_t bytes) {
    memcpy(host, data, bytes);
    return RK_OK;
}

const rki_backend ISA(backend) = {
    .device = RK_CPU,
    .name = ISA_NAME,
    .finds_rows = true,
    .widest_rowwise_sink = STAGE_COLUMNS,
    .allocate = rki_host_allocate,
    .release = rki_host_release,
    .download = download,
    .copy_rows = ISA(copy_rows),
    .group = ISA(group),
    .reduce_rows = ISA(reduce_rows),
    .reduce_rows_workspace = ISA(reduce_rows_workspace),
    .try_add_rows = ISA(try_add_rows),
    .resolve_ids = ISA(resolve_ids),
    .check_segments = ISA(check_segments),
    .label_terms = ISA(label_terms),
    .compact = ISA(compact),
    .copy_slices = ISA(copy_slices),
    .locate = ISA(locate),
    .unique = ISA(unique),
    .route = ISA(route),
    .find_winners = ISA(find_winners),
    .route_to_winners = ISA(route_to_winners),
    .one_hot = ISA(one_hot),
    .update_rows = ISA(update_rows),
    .map = ISA(map),
    .chain = ISA(chain),
    .reduce_flat = ISA(reduce_flat),
    .random = ISA(random),
};
