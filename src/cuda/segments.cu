/* Bookkeeping on ids, and on segments of terms. */
#include "cuda/kernels.cuh"

namespace rowkit {

rk_status resolve_ids(Call &call, const rki_ids *given, int64_t *rows) {
    const rki_ids ids = *given;
    Guard guard;
    RKI_TRY(open_guard(call, ids.ticket, &guard));
    return launch(call, guard, ids.count, [=] __device__(int64_t position) {
        const int64_t row = resolve(ids, ids.limit, guard, position);
        if (rows)
            rows[position] = row;
    });
}

rk_status locate(Call &call, const rki_locate_job *given) {
    const rki_locate_job job = *given;
    const Divisors lengths(job.ndim, job.shape);
    Guard guard;
    RKI_TRY(open_guard(call, job.ids.ticket, &guard));
    return launch<Launched::APART>(call, guard, job.count, [=] __device__(int64_t tuple) {
        int64_t sum = 0, skipped = 0;
        for (int part = 0; part < job.depth; part++) {
            const int64_t row = resolve(job.ids, job.limits[part], guard, tuple * job.depth + part);
            skipped |= row;
            sum += row * job.steps[part];
        }
        Split split = {tuple, 0};
        for (int axis = job.ndim - 1; axis >= 0; axis--) {
            split = lengths.of[axis].split(split.quotient);
            sum += split.remainder * job.strides[axis];
        }
        job.rows[tuple] = skipped < 0 ? RKI_SKIPPED : sum;
    });
}

rk_status read_offsets(Call &call, const rki_read_offsets_job *given) {
    const rki_read_offsets_job job = *given;
    const rki_segments segments = {.count = job.num_segments, .num_terms = job.num_terms};
    const int64_t num_labels = job.labels ? job.num_terms : 0;
    Guard guard;
    RKI_TRY(open_guard(call, job.offsets.ticket, &guard));
    return launch(call, guard, rki_max(segments.count + 1, num_labels), [=] __device__(int64_t i) {
        if (i < num_labels)
            job.labels[i] = find_segment(job.offsets, segments.count, i);
        if (i > segments.count)
            return;
        const int64_t offset = offset_at(job.offsets, i);
        check_offset(segments, guard, i, i == 0 ? 0 : offset_at(job.offsets, i - 1), offset);
        if (job.copy)
            job.copy[i] = offset;
    });
}

rk_status label_terms(Call &call, const rki_segments *given, int64_t *labels) {
    const rki_segments segments = *given;
    return launch(call, segments.num_terms, [=] __device__(int64_t term) {
        labels[term] = term < live_terms(segments) ? segment_of(segments, term) : 0;
    });
}

rk_status compact(Call &call, const rki_compact_job *given) {
    const rki_compact_job job = *given;
    const int64_t count = job.segments.num_terms;
    Scratch scratch(call);
    uint64_t *ranks;
    RKI_TRY(scratch.take(2 * count + 1, &ranks));
    uint64_t *rows = ranks + count + 1;
    RKI_TRY(launch<Launched::APART>(call, count + 1, [=] __device__(int64_t term) {
        if (term < count)
            rows[term] = (uint64_t)job.rows[term];
        ranks[term] = term < count && job.rows[term] != RKI_SKIPPED;
    }));
    RKI_TRY(exclusive_sum(call, ranks, count + 1));
    return launch<Launched::APART>(call, rki_max(count, job.segments.count + 1), [=] __device__(int64_t i) {
        if (i < count && ranks[i + 1] > ranks[i]) {
            job.rows[ranks[i]] = (int64_t)rows[i];
            job.positions[ranks[i]] = i;
        }
        if (i < count && i >= (int64_t)ranks[count]) {
            job.rows[i] = RKI_SKIPPED;
            job.positions[i] = 0;
        }
        if (i <= job.segments.count)
            job.offsets[i] = (int64_t)ranks[i == job.segments.count ? count : segment_start(&job.segments, i)];
    });
}

} // namespace rowkit
