/* Checks the NumPy arrays that a function gives to ops while it is being recorded.
 *
 * A graph keeps an array's memory, and sees nothing that NumPy does to it. That is right for an array that only ops
 * use, and for one that has the same contents on each call, because the function makes it anew or a guard compares it,
 * and that keeps them throughout the call. */
#ifndef ROWKIT_BINDING_BORROWED_H
#define ROWKIT_BINDING_BORROWED_H

#include "binding.h"

/* An array that must keep its contents, and a copy of it as an op first read it. Both are retained. */
typedef struct rkpy_constant_array {
    rk_tensor *array, *copy;
} rkpy_constant_array;

/* An array that the function can reach, which is retained. */
typedef struct rkpy_known_array {
    rk_tensor *array;
    bool is_used_by_numpy;
} rkpy_known_array;

/* The zero value is empty. */
typedef struct rkpy_borrowed {
    rki_dict storages; /* a storage's id -> 0 if the function can reach it, or else its place in `constants` plus 1 */
    RKI_ARRAY(rkpy_known_array) known;
    RKI_ARRAY(rkpy_constant_array) constants;
    const char *problem;
} rkpy_borrowed;

/* These say what the function can reach before it runs. */
void rkpy_know_tensors(rkpy_borrowed *borrowed, rkpy_tensors tensors);
void rkpy_know_arrays(rkpy_borrowed *borrowed, rkpy_tensors arrays, bool are_used_by_numpy);

/* Notes that an op has used a tensor, which may be NULL. It needs no GIL. */
void rkpy_note_operand(rkpy_borrowed *borrowed, rk_tensor *tensor);

/* Why a replay would differ from the function, or NULL. */
const char *rkpy_check_borrowed(rkpy_borrowed *borrowed, rkpy_tensors outputs);

void rkpy_clear_borrowed(rkpy_borrowed *borrowed);

#endif
