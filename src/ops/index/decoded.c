#include "ops/index/decoded.h"

#include "core/pieces.h"
#include "dispatch/operands.h"

rk_tensor *rki_decoded_view(rki_scope *scope, rk_tensor *codes, rk_quantization quantization) {
    if (scope->status)
        return NULL;
    const rki_spec spec = {
        .backend = codes->backend, .dtype = RK_FLOAT32, .ndim = 2, .shape = {codes->shape[0], quantization.width}};
    rk_tensor *view = RKI_DO(scope, rki_tensor_meta, "graph", &spec);
    rk_tensor **members = view ? rki_take_piece(2 * sizeof(rk_tensor *)) : NULL;
    if (!members) {
        RKI_STEP(scope, RKI_OUT_OF_MEMORY());
        return NULL;
    }
    members[0] = rk_tensor_retain(codes);
    members[1] = NULL;
    view->storage->members = members;
    view->storage->code_bits = (int)quantization.bits;
    return view;
}

void rki_give_source(rki_scope *scope, rk_tensor *source, int leading, rki_terms *terms) {
    rk_tensor *codes = rki_codes_of(source);
    rki_with_slab(scope, codes ? codes : source, 0, leading, &terms->source);
    if (!codes)
        return;
    terms->source.dtype = source->dtype;
    terms->source.width = source->shape[1];
    terms->code_bits = source->storage->code_bits;
}
