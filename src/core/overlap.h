/* Finds exactly which tensors share memory. Among many, sorting them by address spares a test of every pair. */
#pragma once

#include "core/tensor.h"

/* Whether a gradient for one belongs to the other too: they are two tensors with elements in common, and no
 * stop_gradient lies between them. Unlike rki_may_overlap, it tells interleaved rows or columns apart. */
bool rki_are_aliases(const rk_tensor *a, const rk_tensor *b);

/* Whether two of its elements have a byte in common. */
bool rki_overlaps_itself(const rk_tensor *tensor);

/* The range of addresses that a tensor's elements lie in. */
typedef struct rki_region {
    const rk_tensor *tensor;
    int label; /* the caller's */
    rk_device device;
    uintptr_t begin, end;
    uintptr_t cluster_end; /* once sorted, the largest `end` on this device so far */
} rki_region;

/* The tensor must not be empty. */
rki_region rki_region_of(const rk_tensor *tensor, int label);

/* Sorts the regions. If two of their tensors have a byte in common, it gives the lowest such pair of labels, and
 * returns true. The test is exact, so interleaved slices of one buffer pass. */
bool rki_sort_and_find_overlap(rki_region *regions, int count, int labels[2]);

void rki_sort_by_address(rki_region *regions, int count);

/* Gives a range of the sorted regions, outside which none shares a byte with `tensor`. */
void rki_find_candidates(const rki_region *regions, int count, const rk_tensor *tensor, int *first, int *end);
