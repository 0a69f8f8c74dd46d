/* A decoded view stands for the float32 values of a quantised table. It is a meta tensor, whose one member is the
 * table, and serves as the source of a factor or of scaled rows; see picked_rows.h. It always goes with labels, and
 * never reaches the program. */
#pragma once

#include "dispatch/scope.h"
#include "rowkit/index.h"

/* `codes` holds the stored rows, and may be a span. */
rk_tensor *rki_decoded_view(rki_scope *scope, rk_tensor *codes, rk_quantization quantization);

/* The stored rows of a decoded view, or NULL for any other tensor. NULL is allowed. */
static inline rk_tensor *rki_codes_of(const rk_tensor *source) {
    return source && source->storage->code_bits ? source->storage->members[0] : NULL;
}

static inline rk_quantization rki_quantization_of(const rk_tensor *view) {
    return (rk_quantization){.bits = view->storage->code_bits, .width = view->shape[1]};
}

/* Makes a tensor, which may be a decoded view, the source of a reduction. Its first `leading` axes count its rows. */
void rki_give_source(rki_scope *scope, rk_tensor *source, int leading, rki_terms *terms);
