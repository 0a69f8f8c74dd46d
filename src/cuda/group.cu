/* The second primitive: sorts (row, position) pairs by the bits that a row needs, and marks where each row begins. */
#include "cuda/kernels.cuh"

namespace rowkit {

template <class Key> static rk_status group_by(Call &call, const rki_ids ids, const rki_groups groups) {
    const int64_t count = ids.count, length = count + 1;
    /* Skipped ids sort last. */
    const Key skipped = (Key)ids.limit;
    Scratch scratch(call);
    Key *arrays;
    Guard guard;
    RKI_TRY(scratch.take(4 * length, &arrays));
    RKI_TRY(open_guard(call, ids.ticket, &guard));
    RKI_TRY(launch(call, guard, count, [=] __device__(int64_t position) {
        const int64_t row = resolve(ids, ids.limit, guard, position);
        arrays[position] = row < 0 ? skipped : (Key)row;
        arrays[2 * length + position] = (Key)position;
    }));

    Buffers<Key> key_buffers = {arrays, arrays + length}, position_buffers = {arrays + 2 * length, arrays + 3 * length};
    if (count > 1 && skipped > 0)
        RKI_TRY(sort_pairs(call, key_buffers, position_buffers, count, 64 - __builtin_clzll(skipped)));
    const Key *keys = key_buffers.current, *positions = position_buffers.current;
    Key *ranks = key_buffers.spare;
    RKI_TRY(launch(call, length, [=] __device__(int64_t i) {
        ranks[i] = i < count && keys[i] != skipped && (i == 0 || keys[i] != keys[i - 1]);
    }));
    RKI_TRY(exclusive_sum(call, ranks, length));

    return launch(call, length, [=] __device__(int64_t i) {
        const Key key = i < count ? keys[i] : skipped;
        groups.positions[i] = key == skipped ? 0 : (int64_t)positions[i];
        /* The skipped ids count as one more group, whose start is the last offset. */
        if (i == 0 || key != keys[i - 1]) {
            groups.offsets[ranks[i]] = i;
            if (key == skipped)
                *groups.count = (int64_t)ranks[i];
            else
                groups.rows[ranks[i]] = (int64_t)key;
        }
        if (i >= (int64_t)ranks[count])
            groups.rows[i] = RKI_SKIPPED;
    });
}

rk_status group(Call &call, const rki_ids *ids, const rki_groups *groups) {
    const bool is_narrow = ids->limit <= UINT32_MAX && ids->count < INT32_MAX;
    return is_narrow ? group_by<uint32_t>(call, *ids, *groups) : group_by<uint64_t>(call, *ids, *groups);
}

} // namespace rowkit
