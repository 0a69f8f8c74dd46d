#include "ops/index/feature_lookups.h"

#include "core/mapping.h"
#include "ops/index/feature_inputs.h"

/* The maximum of one row is that row. */
static bool is_plain_lookup(const rki_bag_attrs *attrs) {
    return attrs->has_single_ids && attrs->mode == RK_BAG_MAX && attrs->format.kind == RKI_PLAIN &&
           !attrs->indexing.rule.has_padding_id;
}

static bool describe_feature(const rki_call *call, int feature, const rki_copy_features_job *job, rk_dtype dtype,
                             rki_feature_rows *own) {
    const rk_tensor *table = inputs_of(call, feature)[RKI_BAG_TABLE], *ids = ids_of(call, feature);
    rki_slab slab;
    if (!is_plain_lookup(&settings_of(call, feature)->bag) || table->dtype != dtype || table->size <= 0 ||
        rki_is_mapped(table) || !rki_as_slab(table, 0, 1, &slab) || ids->dtype != job->id_dtype)
        return false;
    *own = (rki_feature_rows){.rows = slab.data,
                              .ids = ids->data + (ids->ndim == 2 ? feature * ids->strides[1] : 0),
                              .num_rows = slab.rows,
                              .row_stride = slab.row_stride,
                              .row_bytes = slab.width * rki_itemsize(dtype),
                              .id_stride = ids->strides[0]};
    return ((intptr_t)own->ids | own->id_stride) % rki_itemsize(ids->dtype) == 0;
}

bool rki_try_plain_lookups(rki_scope *scope, const rki_call *call, rk_tensor *result) {
    rki_copy_features_job job = {.num_features = count_features(call),
                                 .num_examples = result->shape[0],
                                 .id_dtype = ids_of(call, 0)->dtype,
                                 .out = result->data,
                                 .out_row_bytes = result->shape[1] * rki_itemsize(result->dtype)};
    const rki_backend *backend = result->backend;
    if (!backend->try_copy_features || result->size == 0 || (job.id_dtype != RK_INT64 && job.id_dtype != RK_INT32))
        return false;
    rki_feature_rows *features =
        rki_data(rki_vector(scope, backend, RK_UINT8, job.num_features * (int64_t)sizeof *features));
    for (int feature = 0; feature < job.num_features; feature++)
        if (!features || !describe_feature(call, feature, &job, result->dtype, &features[feature]))
            return false;
    job.features = features;
    return backend->try_copy_features(&job);
}
