#include "ops/index/spans.h"

#include "core/number.h"
#include "core/pieces.h"
#include "ops/dense/elementwise.h"

/* Leaves room for the kernels' estimates, which multiply a slab's size by small numbers. */
#define MOST_SPAN_BYTES (INT64_MAX / 64)

/* Lists the tables, or the members of those that are spans. `members` may be NULL, to count them. */
static size_t list_members(const rki_scaled_rows *parts, int count, rk_tensor **members) {
    size_t length = 0;
    for (int i = 0; i < count; i++) {
        rk_tensor *const *own = parts[i].source->storage->members;
        for (own = own ? own : (rk_tensor *[]){parts[i].source, NULL}; *own; own++, length++)
            if (members)
                members[length] = rk_tensor_retain(*own);
    }
    return length;
}

/* The parts' sources are slabs. Gives NULL, without failing the scope, if there can be no span. */
static rk_tensor *new_span(rki_scope *scope, const rki_scaled_rows *parts, int count) {
    rki_spec spec = rki_spec_of(parts[0].source);
    const int64_t row_bytes = rki_product(spec.shape, 1, spec.ndim) * rki_itemsize(spec.dtype);
    uintptr_t begin = UINTPTR_MAX, end = 0, address_bits = RKI_ALIGNMENT;
    for (int i = 0; i < count; i++) {
        const rk_tensor *source = parts[i].source;
        if (source->size == 0)
            return NULL;
        const rki_extent extent = rki_extent_of(source);
        begin = extent.begin < begin ? extent.begin : begin;
        end = extent.end > end ? extent.end : end;
        address_bits |= (uintptr_t)source->data | (source->shape[0] > 1 ? (uintptr_t)source->strides[0] : 0);
    }
    int64_t strides[RK_MAX_NDIM] = {(int64_t)(address_bits & -address_bits)};
    spec.shape[0] = ((int64_t)(end - begin) - row_bytes) / strides[0] + 1;
    if (spec.shape[0] > MOST_SPAN_BYTES / row_bytes)
        return NULL;
    for (int axis = 1; axis < spec.ndim; axis++)
        strides[axis] = rki_product(spec.shape, axis + 1, spec.ndim) * rki_itemsize(spec.dtype);
    char *lowest = parts[0].source->data - ((uintptr_t)parts[0].source->data - begin);
    rk_tensor *span =
        RKI_DO(scope, rki_tensor_borrow, &spec, lowest, &(rk_wrap_options){.strides = strides, .read_only = true});
    const size_t num_members = list_members(parts, count, NULL);
    rk_tensor **members = span ? rki_take_piece((num_members + 1) * sizeof(rk_tensor *)) : NULL;
    if (!members) {
        RKI_STEP(scope, RKI_OUT_OF_MEMORY());
        return NULL;
    }
    members[list_members(parts, count, members)] = NULL;
    span->storage->members = members;
    span->storage->mapping = NULL;
    return span;
}

static rk_tensor *integer(rki_scope *scope, int64_t value) {
    return RKI_DO(scope, rk_scalar_int, value, RK_INT64);
}

static int64_t first_row_in(const rk_tensor *span, const rk_tensor *table) {
    return (int64_t)((uintptr_t)table->data - (uintptr_t)span->data) / span->strides[0];
}

/* Turns rows of a table into rows of its span. A skipped one becomes `if_skipped`, unless that is NULL. */
static rk_tensor *move_into(rki_scope *scope, const rk_tensor *span, const rk_tensor *table, rk_tensor *rows,
                            rk_tensor *if_skipped) {
    rk_tensor *steps = rki_times(scope, rows, integer(scope, table->strides[0] / span->strides[0]));
    rk_tensor *moved = rki_binary(scope, RK_ADD, steps, integer(scope, first_row_in(span, table)));
    return if_skipped ? RKI_DO(scope, rk_where, rki_against_zero(scope, RK_LESS, rows), if_skipped, moved) : moved;
}

void rki_span_sources(rki_scope *scope, rki_scaled_rows *parts, int count) {
    if (scope->status || rki_share_source(parts, count))
        return;
    for (int i = 0; i < count; i++) {
        parts[i] = rki_spell_out(scope, rki_decode_terms(scope, parts[i]));
        parts[i].source = rki_with_slab(scope, parts[i].source, 0, 1, &(rki_slab){0});
    }
    rk_tensor *span = scope->status ? NULL : new_span(scope, parts, count);
    for (int i = 0; span && i < count; i++) {
        rk_tensor *labels = parts[i].labels;
        parts[i].labels = move_into(scope, span, parts[i].source, labels, rki_has_addends(parts[i]) ? labels : NULL);
        parts[i].source = span;
    }
}

rki_factor rki_span_skips(rki_scope *scope, rki_factor factor) {
    if (!factor.has_skips || scope->status)
        return factor;
    rki_spec one_row = rki_spec_of(factor.source);
    one_row.shape[0] = 1;
    rk_tensor *table = factor.source = rki_with_slab(scope, factor.source, 0, 1, &(rki_slab){0});
    rk_tensor *zeros = RKI_DO(scope, rki_tensor_new, "graph", &one_row);
    RKI_STEP(scope, rki_zero_new(zeros));
    rk_tensor *span = scope->status ? NULL : new_span(scope, (rki_scaled_rows[]){{table}, {zeros}}, 2);
    if (!span)
        return rki_copy_rows(scope, factor);
    return (rki_factor){.source = span,
                        .rows = move_into(scope, span, table, factor.rows, integer(scope, first_row_in(span, zeros)))};
}
