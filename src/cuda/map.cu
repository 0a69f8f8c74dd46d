/* The element-wise ops. A thread takes one element, of any dtype, strides and alignment, or a pack of floats. */
#include "cuda/kernels.cuh"
#include "cuda/lane_math.cuh"
#include "cuda/packs.cuh"

namespace rowkit {

struct Mapping {
    rki_map_job job;
    Divisors lengths;
    bool is_aligned;
};

struct Offsets {
    int64_t bytes[RKI_MAX_OPERANDS];
};

/* Of the addresses at which the first `ndim` axes put an operand's elements. */
static int alignment_of(const rki_operand &operand, int ndim) {
    int alignment = common_alignment(operand.data);
    for (int axis = 0; axis < ndim; axis++)
        alignment = common_alignment(alignment, operand.strides[axis]);
    return alignment;
}

DEVICE_INLINE Offsets offsets_of(const Mapping &work, int64_t item) {
    Offsets offsets = {};
    for (int axis = work.job.ndim - 1; axis >= 0; axis--) {
        const Split split = axis == 0 ? Split{0, item} : work.lengths.of[axis].split(item);
        item = split.quotient;
#pragma unroll
        for (int i = 0; i < RKI_MAX_OPERANDS; i++)
            offsets.bytes[i] += split.remainder * work.job.operands[i].strides[axis];
    }
    return offsets;
}

DEVICE_INLINE rki_element read_operand(const Mapping &work, const Offsets &offsets, int index) {
    const rki_operand &operand = work.job.operands[index];
    if (!operand.data)
        return {.u64 = operand.bits};
    const char *address = operand.data + offsets.bytes[index];
    if (work.is_aligned)
        return load_element(address, operand.dtype);
    uint64_t bits = 0;
    for (int i = 0; i < rki_itemsize(operand.dtype); i++)
        bits |= (uint64_t)load<uint8_t>(address + i) << 8 * i;
    return {.u64 = bits};
}

DEVICE_INLINE void write_result(const Mapping &work, const Offsets &offsets, rki_element e) {
    const rki_operand &out = work.job.operands[0];
    if (work.is_aligned)
        return store_element(out.data + offsets.bytes[0], out.dtype, e);
    for (int i = 0; i < rki_itemsize(out.dtype); i++)
        store(out.data + offsets.bytes[0] + i, (uint8_t)(e.u64 >> 8 * i));
}

template <class Number> DEVICE_INLINE Number power(Number x, double exponent) {
    Number result = 1;
    if constexpr (is_float<Number>) {
        if (power_needs_libm(exponent))
            return (Number)libm_function(RKI_MAP_POWER, x, exponent);
        if (fabs(exponent) == 0.5)
            result = root(x);
    }
    for (uint64_t bits = (uint64_t)fabs(exponent); bits; bits >>= 1, x = times(x, x))
        if (bits & 1)
            result = times(result, x);
    return is_float<Number> && exponent < 0 ? 1 / result : result;
}

DEVICE_INLINE float sine_or_cosine(rki_map_op op, float x) {
    const float magnitude = f32_abs(x);
    const reduced_angle angle =
        is_large_angle(magnitude) ? reduce_large_angle(magnitude) : reduce_small_angle(magnitude);
    return f32_sine_of_reduced(op, x, angle.quarters, angle.rest);
}

DEVICE_INLINE float transcendental(rki_map_op op, float x) {
    switch (op) {
    case RKI_MAP_EXP: return f32_exp(x);
    case RKI_MAP_LOG: return f32_log(x);
    case RKI_MAP_TANH: return f32_tanh(x);
    case RKI_MAP_SIGMOID: return f32_sigmoid(x);
    case RKI_MAP_SIN:
    case RKI_MAP_COS: return sine_or_cosine(op, x);
    default: return f32_softplus(x);
    }
}

DEVICE_INLINE double transcendental(rki_map_op op, double x) {
    return libm_function(op, x, 0);
}

template <class Number> DEVICE_INLINE Number apply_by_kind(rki_map_op op, Number a, Number b) {
    if constexpr (is_float<Number>) {
        switch (op) {
        case RKI_MAP_NEGATIVE: return -a;
        case RKI_MAP_ABS: return signbit(a) ? -a : a;
        case RKI_MAP_SQRT: return root(a);
        case RKI_MAP_DIVIDE: return a / b;
        default: return transcendental(op, a);
        }
    } else {
        switch (op) {
        case RKI_MAP_NEGATIVE: return minus<Number>(0, a);
        case RKI_MAP_ABS: return std::is_signed_v<Number> && (int64_t)a < 0 ? minus<Number>(0, a) : a;
        case RKI_MAP_INVERT: return ~a;
        case RKI_MAP_AND: return a & b;
        default: return a | b;
        }
    }
}

template <class Number> DEVICE_INLINE Number apply(const rki_map_job &job, Number a, Number b, Number c) {
    switch (job.op) {
    case RKI_MAP_SQUARE: return times(a, a);
    case RKI_MAP_RELU: return maximum<Number>(a, 0);
    case RKI_MAP_POWER: return power(a, job.exponent);
    case RKI_MAP_ADD: return plus(a, b);
    case RKI_MAP_SUBTRACT: return minus(a, b);
    case RKI_MAP_MULTIPLY: return times(a, b);
    case RKI_MAP_MAXIMUM: return maximum(a, b);
    case RKI_MAP_MINIMUM: return minimum(a, b);
    case RKI_MAP_EQUAL: return a == b;
    case RKI_MAP_NOT_EQUAL: return a != b;
    case RKI_MAP_LESS: return a < b;
    case RKI_MAP_LESS_EQUAL: return a <= b;
    case RKI_MAP_GREATER: return a > b;
    case RKI_MAP_GREATER_EQUAL: return a >= b;
    case RKI_MAP_WHERE: return a == 0 ? c : b;
    default: return apply_by_kind(job.op, a, b);
    }
}

/* A step on many tables computes on their gradients and their ids. */
template <class Number>
constexpr Launched LAUNCHED =
    std::is_same_v<Number, float> || std::is_same_v<Number, int64_t> ? Launched::TOGETHER : Launched::APART;

template <class Number> static rk_status compute(Call &call, const Mapping work, int64_t size) {
    return launch<LAUNCHED<Number>>(call, size, [=] __device__(int64_t item) {
        const Offsets offsets = offsets_of(work, item);
        Number in[RKI_MAX_OPERANDS] = {};
#pragma unroll
        for (int i = 1; i < RKI_MAX_OPERANDS; i++)
            if (i < work.job.num_operands)
                in[i] = to_number<Number>(read_operand(work, offsets, i), work.job.operands[i].dtype);
        write_result(work, offsets, to_element(apply(work.job, in[1], in[2], in[3]), work.job.operands[0].dtype));
    });
}

template <class Number> static rk_status convert(Call &call, const Mapping work, int64_t size) {
    const rk_dtype to = work.job.operands[0].dtype, from = work.job.operands[1].dtype;
    return launch<LAUNCHED<Number>>(call, size, [=] __device__(int64_t item) {
        const Offsets offsets = offsets_of(work, item);
        const rki_element e = read_operand(work, offsets, 1);
        write_result(work, offsets, to == from ? e : to_element(to_number<Number>(e, from), to));
    });
}

/* ---- Packs of floats, which keep enough bytes in flight to fill the memory's bandwidth ---- */

constexpr int FLOATS = PACK_BYTES / sizeof(float);
using Floats = Pack<float, FLOATS>;
/* A smaller op takes no longer than its launch, which it may share with others. */
constexpr int64_t FEWEST_PACKED = 1 << 18;

/* True if every operand is computed as a float, and either has aligned packs along the last axis or is broadcast. */
static bool has_float_packs(const rki_map_job &job) {
    const int last = job.ndim - 1;
    if (last < 0 || job.shape[last] % FLOATS != 0)
        return false;
    /* A copy within one dtype must keep a NaN's bits. */
    bool fits = job.op == RKI_MAP_COPY ? job.operands[0].dtype != job.operands[1].dtype : job.compute == RK_FLOAT32;
    for (int i = 0; i < job.num_operands; i++) {
        const rki_operand &operand = job.operands[i];
        const int64_t size = rki_itemsize(operand.dtype);
        const bool is_broadcast = i > 0 && operand.strides[last] == 0;
        fits &= rki_compute_type(operand.dtype) == RK_FLOAT32 && (is_broadcast || operand.strides[last] == size) &&
                alignment_of(operand, last) >= (is_broadcast ? 1 : FLOATS) * size;
    }
    return fits;
}

DEVICE_INLINE Floats read_floats(const Mapping &work, const Offsets &offsets, int index) {
    const rki_operand &operand = work.job.operands[index];
    const char *address = operand.data + offsets.bytes[index];
    if (operand.data && operand.strides[work.job.ndim - 1] != 0)
        return load_numbers<float, FLOATS>(address, 0, operand.dtype);
    const uint64_t bits = operand.bits;
    const float value = operand.data                  ? load_accumulated<float>(address, 0, operand.dtype)
                        : operand.dtype == RK_FLOAT32 ? rki_bits_float((uint32_t)bits)
                                                      : from_half((uint16_t)bits, operand.dtype);
    return {value, value, value, value};
}

/* The common ops get a loop each. The others share one, which rotates the packs because registers cannot be indexed. */
DEVICE_INLINE Floats apply_to_floats(const rki_map_job &job, Floats a, Floats b, Floats c) {
    const auto each = [&](auto fn) -> Floats {
        return {fn(a.items[0], b.items[0]), fn(a.items[1], b.items[1]), fn(a.items[2], b.items[2]),
                fn(a.items[3], b.items[3])};
    };
    switch (job.op) {
    case RKI_MAP_COPY: return a;
    case RKI_MAP_ADD: return each([](float x, float y) { return x + y; });
    case RKI_MAP_SUBTRACT: return each([](float x, float y) { return x - y; });
    case RKI_MAP_MULTIPLY: return each([](float x, float y) { return x * y; });
    case RKI_MAP_RELU: return each([](float x, float /*y*/) { return maximum(x, 0.0F); });
    default: break;
    }
#pragma unroll 1
    for (int i = 0; i < FLOATS; i++) {
        a = {a.items[1], a.items[2], a.items[3], apply(job, a.items[0], b.items[0], c.items[0])};
        b = {b.items[1], b.items[2], b.items[3]};
        c = {c.items[1], c.items[2], c.items[3]};
    }
    return a;
}

static rk_status compute_packs(Call &call, rki_map_job job, int64_t size) {
    job.shape[job.ndim - 1] /= FLOATS;
    for (rki_operand &operand : job.operands)
        operand.strides[job.ndim - 1] *= FLOATS;
    const Mapping work = {.job = job, .lengths = Divisors(job.ndim, job.shape), .is_aligned = true};
    return launch<Launched::APART>(call, size / FLOATS, [=] __device__(int64_t item) {
        const Offsets offsets = offsets_of(work, item);
        Floats in[RKI_MAX_OPERANDS] = {};
#pragma unroll
        for (int i = 1; i < RKI_MAX_OPERANDS; i++)
            if (i < work.job.num_operands)
                in[i] = read_floats(work, offsets, i);
        const rki_operand &out = work.job.operands[0];
        store_numbers(out.data + offsets.bytes[0], 0, out.dtype, apply_to_floats(work.job, in[1], in[2], in[3]));
    });
}

/* Copies and fills of whole tensors are common and large, so they move in packs where they can. */
static bool moves_in_packs(const rki_map_job &job) {
    const rki_operand &out = job.operands[0], &in = job.operands[1];
    const int64_t size = rki_itemsize(out.dtype);
    return job.op == RKI_MAP_COPY && job.ndim == 1 && out.strides[0] == size && in.dtype == out.dtype &&
           (!in.data || in.strides[0] == size) &&
           common_alignment(out.data, in.data, job.shape[0] * size) == PACK_BYTES;
}

static rk_status move_packs(Call &call, const rki_map_job &job) {
    const int64_t size = rki_itemsize(job.operands[0].dtype);
    WidestPack *out = reinterpret_cast<WidestPack *>(job.operands[0].data), filler;
    const WidestPack *in = reinterpret_cast<const WidestPack *>(job.operands[1].data);
    for (int64_t at = 0; at < PACK_BYTES; at += size)
        memcpy(reinterpret_cast<char *>(&filler) + at, &job.operands[1].bits, (size_t)size);
    return launch(call, job.shape[0] * size / PACK_BYTES, [=] __device__(int64_t i) { out[i] = in ? in[i] : filler; });
}

rk_status map(Call &call, const rki_map_job *job) {
    if (moves_in_packs(*job))
        return move_packs(call, *job);
    int64_t size = 1;
    for (int axis = 0; axis < job->ndim; axis++)
        size *= job->shape[axis];
    if (size >= FEWEST_PACKED && has_float_packs(*job))
        return compute_packs(call, *job, size);
    Mapping work = {.job = *job, .lengths = Divisors(job->ndim, job->shape), .is_aligned = true};
    for (int i = 0; i < job->num_operands; i++)
        work.is_aligned &= alignment_of(job->operands[i], job->ndim) >= rki_itemsize(job->operands[i].dtype);
    if (job->op == RKI_MAP_COPY)
        return with_number(job->operands[1].dtype,
                           [&](auto number) { return convert<decltype(number)>(call, work, size); });
    return with_number(job->compute, [&](auto number) { return compute<decltype(number)>(call, work, size); });
}

} // namespace rowkit
