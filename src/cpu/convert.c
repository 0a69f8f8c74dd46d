/* Strided copies and conversions between dtypes. */
#include "cpu/kernels.h"

#define STAGE_COUNT 256

typedef struct strided {
    char *out;
    const char *in;
    int64_t out_step, in_step, count;
} strided;

RKI_INLINE void copy_elements(strided s, int64_t itemsize) {
    int64_t i = 0;
    if (s.in_step == 0 && s.out_step == itemsize) {
        const vec repeated = vec_splat(s.in, itemsize);
        for (; i + VEC_BYTES / itemsize <= s.count; i += VEC_BYTES / itemsize)
            vec_store(s.out + i * itemsize, repeated);
    }
    for (; i < s.count; i++)
        memmove(s.out + i * s.out_step, s.in + i * s.in_step, (size_t)itemsize);
}

static void copy(strided s, int64_t itemsize) {
    if (s.out_step == itemsize && s.in_step == itemsize) {
        memmove(s.out, s.in, (size_t)(s.count * itemsize));
        return;
    }
    switch (itemsize) {
    case 1: copy_elements(s, 1); break;
    case 2: copy_elements(s, 2); break;
    case 4: copy_elements(s, 4); break;
    default: copy_elements(s, 8); break;
    }
}

/* Converts between contiguous float32 and a 16-bit float. */
RKI_INLINE void convert_vectors(strided s, rk_dtype out_dtype, rk_dtype in_dtype) {
    const int64_t lanes = vec_lanes(RK_FLOAT32);
    int64_t i = 0;
    for (; i + lanes <= s.count; i += lanes)
        vec_write(s.out + i * s.out_step, vec_read(s.in + i * s.in_step, in_dtype), out_dtype);
    if (i < s.count) {
        const vec rest = vec_read_part(s.in + i * s.in_step, in_dtype, s.count - i);
        vec_write_part(s.out + i * s.out_step, rest, out_dtype, s.count - i);
    }
}

RKI_INLINE void convert_element(char *out, rk_dtype out_dtype, const char *in, rk_dtype in_dtype) {
    rki_store(out, out_dtype, rki_converted(out_dtype, rki_load(in, in_dtype), in_dtype));
}

RKI_INLINE void convert_elements(strided s, rk_dtype out_dtype, rk_dtype in_dtype) {
    const int64_t out_size = rki_itemsize(out_dtype), in_size = rki_itemsize(in_dtype);
    /* Constant steps let the compiler vectorise. */
    if (s.out_step == out_size && s.in_step == in_size)
        for (int64_t i = 0; i < s.count; i++)
            convert_element(s.out + i * out_size, out_dtype, s.in + i * in_size, in_dtype);
    else
        for (int64_t i = 0; i < s.count; i++)
            convert_element(s.out + i * s.out_step, out_dtype, s.in + i * s.in_step, in_dtype);
}

/* The 64-bit type that holds every value of `dtype`. */
RKI_INLINE rk_dtype widest(rk_dtype dtype) {
    return rki_is_float(dtype) ? RK_FLOAT64 : rki_compute_type(dtype);
}

static void widen(strided s, rk_dtype in_dtype) {
    switch (in_dtype) {
    case RK_BOOL: convert_elements(s, RK_INT64, RK_BOOL); break;
    case RK_INT8: convert_elements(s, RK_INT64, RK_INT8); break;
    case RK_INT16: convert_elements(s, RK_INT64, RK_INT16); break;
    case RK_INT32: convert_elements(s, RK_INT64, RK_INT32); break;
    case RK_UINT8: convert_elements(s, RK_INT64, RK_UINT8); break;
    case RK_UINT16: convert_elements(s, RK_INT64, RK_UINT16); break;
    case RK_UINT32: convert_elements(s, RK_INT64, RK_UINT32); break;
    case RK_FLOAT32: convert_elements(s, RK_FLOAT64, RK_FLOAT32); break;
    case RK_FLOAT16: convert_elements(s, RK_FLOAT64, RK_FLOAT16); break;
    default: convert_elements(s, RK_FLOAT64, RK_BFLOAT16); break;
    }
}

RKI_INLINE void narrow_from(strided s, rk_dtype out_dtype, rk_dtype in_dtype) {
    switch (out_dtype) {
    case RK_BOOL: convert_elements(s, RK_BOOL, in_dtype); break;
    case RK_INT8: convert_elements(s, RK_INT8, in_dtype); break;
    case RK_INT16: convert_elements(s, RK_INT16, in_dtype); break;
    case RK_INT32: convert_elements(s, RK_INT32, in_dtype); break;
    case RK_INT64: convert_elements(s, RK_INT64, in_dtype); break;
    case RK_UINT8: convert_elements(s, RK_UINT8, in_dtype); break;
    case RK_UINT16: convert_elements(s, RK_UINT16, in_dtype); break;
    case RK_UINT32: convert_elements(s, RK_UINT32, in_dtype); break;
    case RK_UINT64: convert_elements(s, RK_UINT64, in_dtype); break;
    case RK_FLOAT16: convert_elements(s, RK_FLOAT16, in_dtype); break;
    case RK_BFLOAT16: convert_elements(s, RK_BFLOAT16, in_dtype); break;
    case RK_FLOAT32: convert_elements(s, RK_FLOAT32, in_dtype); break;
    default: convert_elements(s, RK_FLOAT64, in_dtype); break;
    }
}

static void narrow(strided s, rk_dtype out_dtype, rk_dtype in_dtype) {
    if (in_dtype == RK_FLOAT64)
        narrow_from(s, out_dtype, RK_FLOAT64);
    else if (in_dtype == RK_INT64)
        narrow_from(s, out_dtype, RK_INT64);
    else
        for (int64_t i = 0; i < s.count; i++)
            convert_element(s.out + i * s.out_step, out_dtype, s.in + i * s.in_step, RK_UINT64);
}

/* Going through the widest type is exact, and needs a loop for each dtype instead of each pair. */
static void convert_in_stages(strided s, rk_dtype out_dtype, rk_dtype in_dtype) {
    _Alignas(VEC_BYTES) char stage[STAGE_COUNT * 8];
    for (int64_t done = 0; done < s.count; done += STAGE_COUNT) {
        const int64_t count = rki_min(STAGE_COUNT, s.count - done);
        widen((strided){stage, s.in + done * s.in_step, 8, s.in_step, count}, in_dtype);
        narrow((strided){s.out + done * s.out_step, stage, s.out_step, 8, count}, out_dtype, widest(in_dtype));
    }
}

void ISA(convert)(char *out, rk_dtype out_dtype, int64_t out_step, const char *in, rk_dtype in_dtype, int64_t in_step,
                  int64_t count) {
    const strided s = {out, in, out_step, in_step, count};
    const bool contiguous = out_step == rki_itemsize(out_dtype) && in_step == rki_itemsize(in_dtype);
    rki_element converted;
    if (out_dtype == in_dtype) {
        copy(s, rki_itemsize(in_dtype));
    } else if (in_step == 0) {
        convert_element((char *)&converted, out_dtype, in, in_dtype);
        copy((strided){out, (const char *)&converted, out_step, 0, count}, rki_itemsize(out_dtype));
    } else if (contiguous && out_dtype == RK_FLOAT32 && rki_is_half(in_dtype)) {
        convert_vectors(s, RK_FLOAT32, in_dtype == RK_FLOAT16 ? RK_FLOAT16 : RK_BFLOAT16);
    } else if (contiguous && in_dtype == RK_FLOAT32 && rki_is_half(out_dtype)) {
        convert_vectors(s, out_dtype == RK_FLOAT16 ? RK_FLOAT16 : RK_BFLOAT16, RK_FLOAT32);
    } else if (in_dtype == widest(in_dtype)) {
        narrow(s, out_dtype, in_dtype);
    } else if (out_dtype == widest(in_dtype)) {
        widen(s, in_dtype);
    } else {
        convert_in_stages(s, out_dtype, in_dtype);
    }
}

void ISA(stream_bytes)(char *out, const char *in, int64_t bytes) {
    int64_t done = rki_min(bytes, (int64_t)(-(uintptr_t)out & (LINE_BYTES - 1)));
    if (done)
        memcpy(out, in, (size_t)done);
    for (const int64_t lines_end = bytes - (bytes - done) % LINE_BYTES; done < lines_end; done += VEC_BYTES)
        vec_stream(out + done, vec_load(in + done));
    if (done < bytes)
        memcpy(out + done, in + done, (size_t)(bytes - done));
}
