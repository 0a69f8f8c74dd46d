#include "borrowed.h"

#include "dispatch/operands.h"

#define OUT_OF_MEMORY "memory ran out while its arrays were checked"
#define ADVICE "; use a Tensor in its place"

static void for_each_part(rkpy_borrowed *borrowed, rkpy_tensors tensors, void (*visit)(rkpy_borrowed *, rk_tensor *)) {
    for (int i = 0; i < tensors.count; i++) {
        rk_tensor *tensor = tensors.items[i];
        if (tensor && rki_is_rows(tensor)) {
            visit(borrowed, tensor->parts[RKI_INDICES]);
            visit(borrowed, tensor->parts[RKI_VALUES]);
        } else if (tensor) {
            visit(borrowed, tensor);
        }
    }
}

static void know_tensor(rkpy_borrowed *borrowed, rk_tensor *tensor) {
    if (!rki_dict_set(&borrowed->storages, tensor->storage->id, 0))
        borrowed->problem = OUT_OF_MEMORY;
}

void rkpy_know_tensors(rkpy_borrowed *borrowed, rkpy_tensors tensors) {
    for_each_part(borrowed, tensors, know_tensor);
}

void rkpy_know_arrays(rkpy_borrowed *borrowed, rkpy_tensors arrays, bool are_used_by_numpy) {
    for (int i = 0; i < arrays.count && arrays.items[i]; i++) {
        if (RKI_PUSH(borrowed->known, (rkpy_known_array){arrays.items[i], are_used_by_numpy}))
            rk_tensor_retain(arrays.items[i]);
        else
            borrowed->problem = OUT_OF_MEMORY;
    }
}

static bool overlaps_known(const rkpy_borrowed *borrowed, const rk_tensor *tensor, bool is_used_by_numpy) {
    for (int i = 0; i < borrowed->known.count; i++)
        if (borrowed->known.items[i].is_used_by_numpy == is_used_by_numpy &&
            rki_may_overlap(borrowed->known.items[i].array, tensor))
            return true;
    return false;
}

static void add_constant(rkpy_borrowed *borrowed, rk_tensor *array) {
    rki_scope scope;
    rki_scope_open(&scope);
    rk_tensor *copy = rki_copy_of(&scope, array, array->dtype);
    if (copy && RKI_PUSH(borrowed->constants, (rkpy_constant_array){array, copy})) {
        rk_tensor_retain(array);
        rk_tensor_retain(copy);
        if (!rki_dict_set(&borrowed->storages, array->storage->id, borrowed->constants.count))
            borrowed->problem = OUT_OF_MEMORY;
    } else {
        borrowed->problem = OUT_OF_MEMORY;
    }
    rki_scope_close(&scope, RK_OK);
}

static void check_unchanged(rkpy_borrowed *borrowed, rkpy_constant_array constant) {
    rki_scope scope;
    rki_scope_open(&scope);
    const rk_tensor *now = rki_contiguous(&scope, constant.array, constant.array->dtype);
    if (!now)
        borrowed->problem = OUT_OF_MEMORY;
    else if (constant.array->storage->version > 0 ||
             memcmp(now->data, constant.copy->data, (size_t)(now->size * rki_itemsize(now->dtype))) != 0)
        borrowed->problem = "it writes to a NumPy array that it gives to an op" ADVICE;
    rki_scope_close(&scope, RK_OK);
}

void rkpy_note_operand(rkpy_borrowed *borrowed, rk_tensor *tensor) {
    if (borrowed->problem || !tensor || tensor->size == 0 || rk_tensor_device(tensor) != RK_CPU)
        return;
    const int place = rki_dict_get(&borrowed->storages, tensor->storage->id);
    const bool is_borrowed = tensor->storage->release != NULL;
    if (place == 0 && overlaps_known(borrowed, tensor, true))
        borrowed->problem = "both NumPy and an op use one array's memory" ADVICE;
    else if (place > 0)
        check_unchanged(borrowed, borrowed->constants.items[place - 1]);
    else if (place < 0 && is_borrowed &&
             (overlaps_known(borrowed, tensor, true) || !overlaps_known(borrowed, tensor, false)))
        add_constant(borrowed, tensor);
}

static void check_output(rkpy_borrowed *borrowed, rk_tensor *output) {
    rkpy_note_operand(borrowed, output);
    if (!borrowed->problem && rki_dict_get(&borrowed->storages, output->storage->id) > 0)
        borrowed->problem = "it returns the memory of a NumPy array" ADVICE;
}

const char *rkpy_check_borrowed(rkpy_borrowed *borrowed, rkpy_tensors outputs) {
    for_each_part(borrowed, outputs, check_output);
    for (int i = 0; i < borrowed->constants.count && !borrowed->problem; i++)
        check_unchanged(borrowed, borrowed->constants.items[i]);
    return borrowed->problem;
}

void rkpy_clear_borrowed(rkpy_borrowed *borrowed) {
    /* Releasing an array can run Python code, which must find nothing here to release again. */
    const rkpy_borrowed old = *borrowed;
    rki_dict_clear(&borrowed->storages);
    *borrowed = (rkpy_borrowed){0};
    for (int i = 0; i < old.known.count; i++)
        rk_tensor_release(old.known.items[i].array);
    for (int i = 0; i < old.constants.count; i++) {
        rk_tensor_release(old.constants.items[i].array);
        rk_tensor_release(old.constants.items[i].copy);
    }
    RKI_FREE_ARRAY(old.known);
    RKI_FREE_ARRAY(old.constants);
}
