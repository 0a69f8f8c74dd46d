/* Choosing a call's arguments from bytes. Most bytes give arguments that fit each other, and a few give any at all.
 * When the bytes run out, each reads as 0. */
#ifndef ROWKIT_TESTS_FUZZ_AUTHOR_H
#define ROWKIT_TESTS_FUZZ_AUTHOR_H

#include "script.h"

struct author {
    const uint8_t *next, *end;
    script *script;
    session session;
    outcome *outcomes;
    const function *focus; /* of the next call, if not NULL */
    int latest;            /* the register that the next call most likely works on */
    int latest_ids;        /* likewise, if they fit */
    int depth;             /* of the tapes that are recording */
};

/* From 0 to count - 1. */
int choose(author *a, int count);

bool rarely(author *a);

/* One of an enum's `count` values or, rarely, none of them. */
int choose_option(author *a, int count);

/* `usual` or, rarely, a number at the end of some range. */
int64_t usually(author *a, int64_t usual);

int64_t choose_length(author *a);

int64_t choose_axis(author *a, int ndim);

rk_dtype choose_dtype(author *a);

rk_dtype choose_float(author *a);

extent choose_extent(author *a, int least_ndim, int most_ndim);

/* `front` followed by the lengths shape[begin:end], as far as they fit. */
extent joined(extent front, const int64_t *shape, int begin, int end);

const rk_tensor *tensor_in(const author *a, int r);

extent extent_in(const author *a, int r);

/* The length of an axis, from the end if negative, or 1 if there is none. Sets *place to the axis, or to 0. */
int64_t length_of(const rk_tensor *tensor, int64_t axis, int *place);

/* ---- Each of these gives a register. ---- */

/* With a keyed table's shape and a float dtype, it gives such a table. */
int new_numbers(author *a, rk_dtype dtype, extent e);

int new_keyed_table(author *a, rk_dtype dtype, int64_t width);

/* A state of the keyed table in that register. */
int fitting_state(author *a, int table, bool is_rowwise);

int new_ascending_keys(author *a, int64_t count, int64_t first);

int new_constant(author *a, rk_dtype dtype, double value);

int new_offsets(author *a, int64_t count, int64_t last);

/* What the call before gave, another tensor, or a new one. */
int any_tensor(author *a);

int fitting_numbers(author *a, rk_dtype dtype, extent e);

int fitting_ids(author *a, extent e, int64_t limit);

/* ---- Calls ---- */

/* A call of any function, or a gradient with the calls in it. */
void write_any_call(author *a);

/* Chooses its arguments, unless it has them, and runs it. */
call *write_call(author *a, call c);

bool is_keyed_function(const function *f);

/* A tape with calls in it, its backward pass, and perhaps clipping and an update (training.c). */
void write_gradient(author *a);

#endif
