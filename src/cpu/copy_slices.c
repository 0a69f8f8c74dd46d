/* Copies slices to or from a tensor whose rows are not contiguous, or not aligned. */
#include "cpu/kernels.h"

/* A tile of this many positions and elements uses whole lines of the buffer, whichever way its slices lie. */
#define TILE_POSITIONS 32
#define TILE_ELEMENTS 256

typedef struct offsets {
    int64_t tensor, buffer;
} offsets;

static inline offsets offsets_of(const rki_axes *axes, int64_t index) {
    offsets at = {0, 0};
    for (int axis = axes->ndim - 1; axis >= 0; axis--) {
        int64_t place = index;
        if (axis > 0) {
            place = index % axes->shape[axis];
            index /= axes->shape[axis];
        }
        at.tensor += place * axes->tensor_strides[axis];
        at.buffer += place * axes->buffer_strides[axis];
    }
    return at;
}

RKI_INLINE void copy_run(char *out, int64_t out_stride, const char *in, int64_t in_stride, int64_t count,
                         int64_t size) {
    if (count > 1 && out_stride == size && in_stride == size) {
        memcpy(out, in, (size_t)(count * size));
        return;
    }
    for (int64_t i = 0; i < count; i++)
        memcpy(out + i * out_stride, in + i * in_stride, (size_t)size);
}

/* Copies the slices at up to TILE_POSITIONS positions, a run along their last axis at a time. */
RKI_INLINE void copy_tile(const rki_copy_slices_job *job, int64_t first, int64_t count, int64_t size) {
    static const char zero[8];
    const rki_axes *slice = &job->slice_axes;
    const int last = slice->ndim - 1;
    const int64_t tensor_stride = slice->tensor_strides[last], buffer_stride = slice->buffer_strides[last];
    const int64_t *rows = job->rows + first;
    offsets starts[TILE_POSITIONS];
    for (int64_t i = 0; i < count; i++) {
        starts[i] = offsets_of(&job->position_axes, first + i);
        if (rows[i] != RKI_SKIPPED)
            starts[i].tensor += offsets_of(&job->row_axes, rows[i]).tensor;
    }
    for (int64_t element = 0; element < job->slice_size;) {
        const int64_t length = rki_min(TILE_ELEMENTS, slice->shape[last] - element % slice->shape[last]);
        const offsets run = offsets_of(slice, element);
        for (int64_t i = 0; i < count; i++) {
            char *tensor = job->tensor + starts[i].tensor + run.tensor;
            char *buffer = job->buffer + starts[i].buffer + run.buffer;
            if (rows[i] == RKI_SKIPPED) {
                if (!job->writes_tensor)
                    copy_run(buffer, buffer_stride, zero, 0, length, size);
            } else if (job->writes_tensor) {
                copy_run(tensor, tensor_stride, buffer, buffer_stride, length, size);
            } else {
                copy_run(buffer, buffer_stride, tensor, tensor_stride, length, size);
            }
        }
        element += length;
    }
}

static void copy_range(void *context, int64_t begin, int64_t end) {
    const rki_copy_slices_job *job = context;
    for (; begin < end; begin += TILE_POSITIONS) {
        const int64_t count = rki_min(TILE_POSITIONS, end - begin);
        switch (rki_itemsize(job->dtype)) {
        case 1: copy_tile(job, begin, count, 1); break;
        case 2: copy_tile(job, begin, count, 2); break;
        case 4: copy_tile(job, begin, count, 4); break;
        default: copy_tile(job, begin, count, 8); break;
        }
    }
}

rk_status ISA(copy_slices)(const rki_copy_slices_job *job) {
    /* An element may cost up to a line, so it counts as more than its size. */
    const int64_t grain = grain_for(rki_min(job->slice_size, INT32_MAX) * 16);
    rki_parallel(job->live_count ? *job->live_count : job->count, grain, copy_range, (void *)job);
    return RK_OK;
}
