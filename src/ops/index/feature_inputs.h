/* How the ops of embedding_features lay out their inputs. Only their own files include this. */
#pragma once

#include "ops/index/bag.h"

/* SETTINGS is on the host, and holds the bytes of an array of `settings`. MATRIX has
 * the ids of all the features, or is NULL. The inputs of each feature follow, in the order of a bag's and then ARGMAX.
 */
enum { SETTINGS, MATRIX, DOUT, NUM_COMMON_INPUTS };
enum { ARGMAX = RKI_NUM_BAG_INPUTS, PER_FEATURE };

typedef struct settings {
    rki_bag_attrs bag;
    bool is_frozen;
} settings;

static inline int count_features(const rki_call *call) {
    return (call->num_inputs - NUM_COMMON_INPUTS) / PER_FEATURE;
}

static inline int input_of(int feature, int role) {
    return NUM_COMMON_INPUTS + feature * PER_FEATURE + role;
}

static inline rk_tensor *const *inputs_of(const rki_call *call, int feature) {
    return call->inputs + input_of(feature, 0);
}

static inline const settings *settings_of(const rki_call *call, int feature) {
    return (const settings *)call->inputs[SETTINGS]->data + feature;
}

static inline int64_t width_of(const rki_call *call, int feature) {
    const rki_row_format format = settings_of(call, feature)->bag.format;
    return format.kind == RKI_PLAIN ? inputs_of(call, feature)[RKI_BAG_TABLE]->shape[1] : format.width;
}

static inline rk_tensor *ids_of(const rki_call *call, int feature) {
    return call->inputs[MATRIX] ? call->inputs[MATRIX] : inputs_of(call, feature)[RKI_BAG_IDS];
}
