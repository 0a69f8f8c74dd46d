#include "core/overlap.h"

#include "core/layout.h"
#include "core/number.h"

#include <limits.h>
#include <stdlib.h>

static int64_t gcd(int64_t a, int64_t b) {
    while (b) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* An axis of length 1 has no stride that matters. */
static int64_t step_of(const rk_tensor *tensor, int axis) {
    return tensor->shape[axis] > 1 ? llabs(tensor->strides[axis]) : 0;
}

rki_region rki_region_of(const rk_tensor *tensor, int label) {
    const rki_extent extent = rki_extent_of(tensor);
    return (rki_region){
        .tensor = tensor, .label = label, .device = tensor->backend->device, .begin = extent.begin, .end = extent.end};
}

/* ---- The exact test, for one tensor or two ---- */

/* A multiple of `step`, from 0 to `most` times it. */
typedef struct term {
    int64_t step, most;
} term;

/* Adds a tensor's axes to terms that are in descending order of their steps, and returns the new count. */
static int add_terms(const rk_tensor *tensor, term *terms, int count) {
    for (int axis = 0; axis < tensor->ndim; axis++) {
        const int64_t step = step_of(tensor, axis);
        if (step == 0)
            continue;
        int place = 0;
        while (place < count && terms[place].step > step)
            place++;
        if (place == count || terms[place].step != step) {
            for (int i = count++; i > place; i--)
                terms[i] = terms[i - 1];
            terms[place] = (term){.step = step};
        }
        terms[place].most += tensor->shape[axis] - 1;
    }
    return count;
}

/* Whether the terms can add up to a number in [low, high]. */
/* NOLINTNEXTLINE(misc-no-recursion): it goes one level down for each term */
static bool can_sum_to(const term *terms, int count, int64_t low, int64_t high) {
    if (count == 0 || high < 0)
        return low <= 0 && high >= 0;
    int64_t divisor = terms->step, later_span = 0;
    for (int i = 1; i < count; i++) {
        divisor = gcd(divisor, terms[i].step);
        later_span += terms[i].step * terms[i].most;
    }
    if (high - high % divisor < low)
        return false;
    const int64_t least = low > later_span ? (low - later_span + terms->step - 1) / terms->step : 0;
    for (int64_t times = least; times <= terms->most && times * terms->step <= high; times++)
        if (can_sum_to(terms + 1, count - 1, low - times * terms->step, high - times * terms->step))
            return true;
    return false;
}

/* Count a's bytes up from its first, and b's down from its last. A byte is in both if its two counts add up to the
 * distance between those ends. Each count is a sum of strides, plus a place within an element. */
static bool share_a_byte(const rk_tensor *a, const rk_tensor *b) {
    const rki_extent first = rki_extent_of(a), second = rki_extent_of(b);
    if (first.begin >= second.end || second.begin >= first.end)
        return false;
    term terms[2 * RK_MAX_NDIM];
    const int count = add_terms(b, terms, add_terms(a, terms, 0));
    const int64_t distance = (int64_t)(second.end - 1 - first.begin);
    return can_sum_to(terms, count, distance - (rki_itemsize(a->dtype) - 1) - (rki_itemsize(b->dtype) - 1), distance);
}

/* True if the tensor's memory has been exported only through stop_gradient, so that no other storage aliases it. */
static bool is_exported_only_detached(const rk_tensor *tensor) {
    return tensor->storage->block.data && !tensor->lineage &&
           !atomic_load_explicit(&tensor->storage->is_exported_attached, memory_order_relaxed);
}

bool rki_are_aliases(const rk_tensor *a, const rk_tensor *b) {
    if (a->storage != b->storage && (is_exported_only_detached(a) || is_exported_only_detached(b)))
        return false;
    return a->identity != b->identity && a->lineage == b->lineage && rki_may_overlap(a, b) && share_a_byte(a, b);
}

/* True if each axis steps past everything that the axes with smaller steps span, as in any slice or transpose. */
static bool axes_nest(const rk_tensor *tensor) {
    for (int axis = 0; axis < tensor->ndim; axis++) {
        if (tensor->shape[axis] == 1)
            continue;
        const int64_t step = llabs(tensor->strides[axis]);
        int64_t span = rki_itemsize(tensor->dtype);
        for (int other = 0; other < tensor->ndim; other++)
            if (other != axis && llabs(tensor->strides[other]) <= step)
                span += (tensor->shape[other] - 1) * llabs(tensor->strides[other]);
        if (step < span)
            return false;
    }
    return true;
}

bool rki_overlaps_itself(const rk_tensor *tensor) {
    if (tensor->size <= 0 || axes_nest(tensor))
        return false;
    const rki_extent extent = rki_extent_of(tensor);
    bool overlaps = (uintptr_t)(tensor->size * rki_itemsize(tensor->dtype)) > extent.end - extent.begin;
    rk_tensor first = {.data = tensor->data, .dtype = tensor->dtype, .ndim = tensor->ndim};
    memcpy(first.shape, tensor->shape, sizeof first.shape);
    memcpy(first.strides, tensor->strides, sizeof first.strides);
    /* If any two slices along an axis meet, the first meets one of the rest. If none do, look within the first. */
    for (int axis = 0; axis < tensor->ndim && !overlaps; axis++) {
        rk_tensor rest = first;
        first.shape[axis] = 1;
        rest.data += rest.strides[axis];
        overlaps = --rest.shape[axis] > 0 && share_a_byte(&first, &rest);
    }
    return overlaps;
}

/* ---- Many tensors ---- */

static bool begins_before(const rki_region *region, rk_device device, uintptr_t address) {
    return region->device != device ? region->device < device : region->begin < address;
}

static int compare_regions(const void *first, const void *second) {
    const rki_region *a = first, *b = second;
    return begins_before(b, a->device, a->begin) - begins_before(a, b->device, b->begin);
}

void rki_sort_by_address(rki_region *regions, int count) {
    if (count > 1)
        qsort(regions, (size_t)count, sizeof *regions, compare_regions);
    for (int i = 0; i < count; i++) {
        const bool is_covered =
            i > 0 && regions[i - 1].device == regions[i].device && regions[i - 1].cluster_end > regions[i].end;
        regions[i].cluster_end = is_covered ? regions[i - 1].cluster_end : regions[i].end;
    }
}

/* The largest number that divides the longest stride of each tensor: for slices of a matrix, the bytes in a row. */
static int64_t common_period(const rki_region *regions, int count) {
    int64_t period = 0;
    for (int i = 0; i < count; i++) {
        int64_t longest = 0;
        for (int axis = 0; axis < regions[i].tensor->ndim; axis++)
            longest = rki_max(longest, step_of(regions[i].tensor, axis));
        period = gcd(period, longest);
    }
    return period;
}

/* Replaces a region by the range of its addresses, from `origin`, modulo `period`. */
static void take_modulo(rki_region *region, uintptr_t origin, int64_t period) {
    const rk_tensor *tensor = region->tensor;
    region->begin = (region->begin - origin) % (uintptr_t)period;
    region->end = region->begin + (uintptr_t)rki_itemsize(tensor->dtype);
    for (int axis = 0; axis < tensor->ndim; axis++)
        region->end += (uintptr_t)((tensor->shape[axis] - 1) * (step_of(tensor, axis) % period));
    /* A range that wraps round may meet any other. */
    if (region->end > (uintptr_t)period)
        region->begin = 0;
}

/* Keeps the lowest pair of labels, so that the answer does not depend on where the tensors were allocated. */
static void test_intersecting_pairs(const rki_region *regions, int count, int labels[2]) {
    for (int i = 0; i < count; i++) {
        for (int j = i + 1; j < count && regions[j].begin < regions[i].end; j++) {
            const int low = (int)rki_min(regions[i].label, regions[j].label);
            const int high = (int)rki_max(regions[i].label, regions[j].label);
            const bool is_lower = low < labels[0] || (low == labels[0] && high < labels[1]);
            if (is_lower && share_a_byte(regions[i].tensor, regions[j].tensor)) {
                labels[0] = low;
                labels[1] = high;
            }
        }
    }
}

/* The regions of a matrix's column slices all intersect, but modulo the length of a row they lie apart. So only the
 * pairs that still intersect modulo that period get the exact test. */
static void find_in_cluster(rki_region *regions, int count, int labels[2]) {
    const uintptr_t origin = regions->begin;
    const int64_t period = common_period(regions, count);
    for (int i = 0; i < count && period; i++)
        take_modulo(&regions[i], origin, period);
    rki_sort_by_address(regions, count);
    test_intersecting_pairs(regions, count, labels);
    for (int i = 0; i < count; i++)
        regions[i] = rki_region_of(regions[i].tensor, regions[i].label);
    rki_sort_by_address(regions, count);
}

bool rki_sort_and_find_overlap(rki_region *regions, int count, int labels[2]) {
    rki_sort_by_address(regions, count);
    labels[0] = labels[1] = INT_MAX;
    for (int first = 0, end = 1; first < count; first = end++) {
        while (end < count && begins_before(&regions[end], regions[first].device, regions[end - 1].cluster_end))
            end++;
        if (end - first > 1)
            find_in_cluster(regions + first, end - first, labels);
    }
    return labels[0] != INT_MAX;
}

void rki_find_candidates(const rki_region *regions, int count, const rk_tensor *tensor, int *first, int *end) {
    *first = *end = 0;
    if (tensor->size <= 0)
        return;
    const rki_region own = rki_region_of(tensor, 0);
    int low = 0, high = count;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (begins_before(&regions[middle], own.device, own.end))
            low = middle + 1;
        else
            high = middle;
    }
    *end = low;
    while (low > 0 && regions[low - 1].device == own.device && regions[low - 1].cluster_end > own.begin)
        low--;
    *first = low;
}
