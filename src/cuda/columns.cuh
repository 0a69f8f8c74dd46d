/* The ways in which reduce_rows reads a source. Each type says how many neighbouring columns a thread takes, loads them
 * as they are stored, and later turns them into Numbers, so that several loads can be in flight at once. */
#pragma once

#include "cuda/packs.cuh"

namespace rowkit {

template <class NumberType, int Count> struct ColumnsOf {
    using Number = NumberType;
    using Numbers = Pack<Number, Count>;
    static constexpr int COUNT = Count;
    static constexpr bool IS_COMMON = std::is_same_v<Number, float>; /* enough to get a loop for plain sums */
    static constexpr bool HAS_ADDENDS = false;
    static constexpr bool HAS_COLUMNS = true;
};

/* Columns that are stored as Numbers. */
template <class Number, int Count> struct Columns : ColumnsOf<Number, Count> {
    using Raw = Pack<Number, Count>;

    static DEVICE_INLINE Raw read(const rki_terms & /*terms*/, const char *row, int64_t column) {
        return load<Raw>(row + column * (int64_t)sizeof(Number));
    }

    static DEVICE_INLINE Number number(const rki_terms & /*terms*/, const Raw &raw, int i) { return raw.items[i]; }
};

/* An even number of columns of float16 or bfloat16. */
template <rk_dtype Dtype, int Count> struct HalfColumns : ColumnsOf<float, Count> {
    using Raw = Halves<Count>;

    static DEVICE_INLINE Raw read(const rki_terms & /*terms*/, const char *row, int64_t column) {
        return load<Raw>(row + column * 2);
    }

    static DEVICE_INLINE float number(const rki_terms & /*terms*/, const Raw &raw, int i) {
        return half_in<Count>(raw, i, Dtype);
    }
};

/* One column of either of those two. */
struct HalfColumn : ColumnsOf<float, 1> {
    using Raw = uint16_t;

    static DEVICE_INLINE Raw read(const rki_terms & /*terms*/, const char *row, int64_t column) {
        return load<Raw>(row + column * 2);
    }

    static DEVICE_INLINE float number(const rki_terms &terms, Raw raw, int /*i*/) {
        return from_half(raw, terms.source.dtype);
    }
};

/* One column of any dtype that is computed as an int64. */
struct IntegerColumn : ColumnsOf<int64_t, 1> {
    using Raw = int64_t;

    static DEVICE_INLINE Raw read(const rki_terms &terms, const char *row, int64_t column) {
        return load_number<int64_t>(row, column, terms.source.dtype);
    }

    static DEVICE_INLINE int64_t number(const rki_terms & /*terms*/, Raw raw, int /*i*/) { return raw; }
};

/* Columns of a quantised table. A single column is read byte by byte. Four need rows and factors aligned to 4 bytes. */
template <int Count> struct QuantizedColumns : Columns<float, Count> {
    using Raw = Pack<float, Count>;
    static constexpr bool IS_COMMON = false;

    static DEVICE_INLINE float factor(const char *address) {
        if constexpr (Count > 1)
            return load<float>(address);
        uint32_t bits = 0;
#pragma unroll
        for (int i = 0; i < 4; i++)
            bits |= (uint32_t)load<uint8_t>(address + i) << 8 * i;
        return rki_bits_float(bits);
    }

    static DEVICE_INLINE Raw read(const rki_terms &terms, const char *row, int64_t column) {
        const int bits = terms.code_bits;
        const char *factors = row + rki_code_bytes(terms.source.width, bits);
        const float scale = factor(factors), bias = factor(factors + 4);
        using Word = std::conditional_t<Count == 1, uint8_t, uint32_t>;
        const uint64_t first = (uint64_t)column * (uint64_t)bits, word_bits = 8 * sizeof(Word);
        const uint32_t codes = (uint32_t)load<Word>(row + first / word_bits * sizeof(Word)) >> first % word_bits;
        Raw raw;
#pragma unroll
        for (int i = 0; i < Count; i++)
            raw.items[i] = (float)(codes >> bits * i & ((1u << bits) - 1)) * scale + bias;
        return raw;
    }
};

/* A column of terms that have addends, of any float dtype. */
template <class Number> struct AddendColumn : Columns<Number, 1> {
    static constexpr bool IS_COMMON = false, HAS_ADDENDS = true;

    static DEVICE_INLINE Pack<Number, 1> add_up(const rki_terms &terms, int64_t term, int64_t column) {
        const rki_addends &addends = terms.addends;
        const rk_dtype dtype = terms.source.dtype;
        const int64_t first = term * addends.count;
        Number total = 0;
#pragma unroll 1
        for (int64_t at = first; at < first + addends.count; at++) {
            if (addends.rows[at] == RKI_SKIPPED)
                continue;
            const Number value = load_accumulated<Number>(row_in(terms.source, 0, addends.rows[at]), column, dtype);
            const Number product = rounded(value * static_cast<const Number *>(addends.weights)[at], dtype);
            total = at == first ? product : rounded(total + product, dtype);
        }
        return {total};
    }
};

/* For a job that wants only the norms. It runs as if the source had one column, of zeros. */
template <class Number> struct NoColumn : Columns<Number, 1> {
    static constexpr bool IS_COMMON = false, HAS_COLUMNS = false;
};

} // namespace rowkit
