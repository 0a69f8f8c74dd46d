/* Reduces the segments of several runs, such as a hot row's.
 *
 * The terms are cut into windows of RKI_RUN, and a block has a stripe of windows and a tile of columns. It takes the
 * runs that hold the first term of one of its windows. All its threads load a run's rows into shared memory, and then
 * one thread for each column adds them in order. If a segment spans several stripes, its runs go to the workspace, and
 * the last of their blocks to finish joins them. Where ids may be skipped, nothing says in advance where the runs
 * begin, so one block takes the whole segment. */
#pragma once

#include "cuda/counters.cuh"
#include "cuda/reduction.cuh"

namespace rowkit {

constexpr int TILE_COLUMNS = 128;
/* The shared memory for rows. In a full tile of float32, this gives each thread ROWS_IN_FLIGHT packs to load. */
constexpr int STAGE_BYTES = BLOCK_THREADS * ROWS_IN_FLIGHT * PACK_BYTES;
/* Every block must search the offsets, even if no segment is long, so there are only about as many as fit at once. */
constexpr int STRIPES_PER_MULTIPROCESSOR = 4;
/* The results of runs that a thread loads at once, to be joined. */
constexpr int RUNS_IN_FLIGHT = 8;

static_assert(BLOCK_THREADS == RKI_RUN, "a block has a thread for each term of a run");
static_assert(TILE_COLUMNS < BLOCK_THREADS, "a block has a thread for each column of a tile, and one for the norm");

/* The workspace is [matrix, slot, column]. A segment whose first window is w keeps run k in slot 2 w + k, and no two
 * segments meet there. If the job has a norm, each tile has one more column for that. */
RKI_INLINE int64_t count_slot_columns(int64_t width, rki_norm norm) {
    return width + (norm == RKI_NO_NORM ? 0 : rki_ceil_div(width, TILE_COLUMNS));
}

/* How a job's long segments are dealt to blocks. */
struct Stripes {
    int64_t num_windows, num_items;
    Divisor count, tiles, windows_each;
    Counters counters; /* one for each item, at which the blocks of a segment that begins there arrive */

    void plan(const Call &call, const rki_reduce_rows_job &job, int index, int num_jobs) {
        counters = Counters::share(call, index, num_jobs);
        num_windows = count_windows(&job);
        tiles = Divisor(rki_ceil_div(job.terms.source.width, TILE_COLUMNS));
        const int64_t strips = job.terms.source.outer * tiles.value;
        const int64_t most_items =
            rki_min(counters.count, (int64_t)call.device.multiprocessors * STRIPES_PER_MULTIPROCESSOR);
        /* A single stripe needs no counter. */
        windows_each = Divisor(rki_ceil_div(num_windows, rki_max(most_items / strips, 1)));
        count = Divisor(rki_ceil_div(num_windows, windows_each.value));
        num_items = num_windows == 0 ? 0 : strips * count.value;
    }
};

/* A block's item. */
struct Tile {
    int64_t strip, matrix, index, stripe;
    Range windows;
    int num_columns, num_sums; /* thread i < num_sums has column i, or the norm if there is no such column */
};

/* A block's part of one long segment. */
struct Part {
    int64_t segment;
    Range terms;
    bool leaves_stripe;
    int64_t num_blocks, counter;            /* that share the segment, and at which they arrive */
    int64_t first_run, num_runs;            /* this part's first, and all the segment's */
    int64_t workspace_offset, slot_columns; /* of the tile's columns in the segment's first slot, and between slots */
};

/* What is the same for all of a block's threads is kept here too. In registers it would leave room for fewer blocks. */
template <class Number> struct SharedRun {
    static constexpr int STAGED = STAGE_BYTES / sizeof(Number);

    alignas(PACK_BYTES) Number stage[STAGED]; /* [term, column], already weighted */
    int64_t rows[RKI_RUN];
    Number weights[RKI_RUN], shares_of_norm[RKI_RUN];
    /* For each of some windows, the long segment that the block meets first there, or -1. */
    int64_t segments[BLOCK_THREADS];
    Number norm;
    Tile tile;
    Part part;
};

/* One column of a segment, or its norm, on its way through the runs. */
template <class Number> struct LongSum {
    using Total = std::conditional_t<is_float<Number>, double, Number>;

    rki_reduction reduction;
    Number run;
    int run_length = 0;
    bool has_start; /* the run began from the target */
    Number *slot;   /* where the run goes, or NULL to join it at once */
    const int64_t &slot_step;
    Total total = 0;
    bool has_total = false;

    DEVICE_INLINE void join(Number result) {
        total = has_total ? reduced<Total>(reduction, total, result) : result;
        has_total = true;
    }

    DEVICE_INLINE void join_all(const Number *results, int step, int count) {
        int i = 0;
#pragma unroll 1
        for (; i < count && !(has_total && reduction == RKI_REDUCE_SUM); i++, results += step)
            join(*results);
#pragma unroll 8
        for (; i < count; i++, results += step)
            total = plus<Total>(total, *results);
    }

    DEVICE_INLINE void end_run() {
        if (slot) {
            *slot = run;
            slot += slot_step;
        } else {
            join(run);
        }
        run = 0;
        run_length = 0;
        has_start = false;
    }

    /* For terms of a sum that all belong to one run. */
    DEVICE_INLINE void add_all(const Number *values, int step, int count) {
        if (run_length == RKI_RUN)
            end_run();
#pragma unroll 8
        for (int i = 0; i < count; i++, values += step)
            run = plus(run, *values);
        run_length += count;
    }

    DEVICE_INLINE void take(Number value) {
        if (run_length == RKI_RUN)
            end_run();
        const bool is_first = reduction != RKI_REDUCE_SUM && run_length == 0 && !has_start;
        run = is_first ? value : reduced(reduction, run, value);
        run_length++;
    }
};

DEVICE_INLINE Tile tile_of(const Reduction &work, const Stripes &stripes, int64_t item) {
    const auto [strip, stripe] = stripes.count.split(item);
    const auto [matrix, index] = stripes.tiles.split(strip);
    const int64_t first = stripe * stripes.windows_each.value;
    const int num_columns = (int)rki_min(work.job.terms.source.width - index * TILE_COLUMNS, TILE_COLUMNS);
    return {.strip = strip,
            .matrix = matrix,
            .index = index,
            .stripe = stripe,
            .windows = {first, rki_min(first + stripes.windows_each.value, stripes.num_windows)},
            .num_columns = num_columns,
            .num_sums = num_columns + (work.job.norm != RKI_NO_NORM)};
}

DEVICE_INLINE int64_t first_window(Range terms) {
    return (terms.begin + RKI_RUN - 1) / RKI_RUN;
}

/* The long segment that holds a window's first term, or -1 if there is none or the block has met it already. */
DEVICE_INLINE int64_t find_new_segment(const Reduction &work, const Tile &tile, int64_t window) {
    const int64_t term = window * RKI_RUN, num_live = live_segments(&work.job.terms.segments);
    if (num_live == 0)
        return -1;
    const int64_t segment =
        work.offsets.data ? find_segment(work.offsets, num_live, term) : work.length.split(term).quotient;
    const Range terms = terms_between(work, offsets_of(work, segment));
    const bool is_new = window == first_window(terms) || (window == tile.windows.begin && !work.job.terms.has_skips);
    return is_long(work, terms) && terms.begin <= term && term < terms.end && is_new ? segment : -1;
}

DEVICE_INLINE Part part_of(const Reduction &work, const Stripes &stripes, const Tile &tile, int64_t segment) {
    const Range terms = terms_between(work, offsets_of(work, segment));
    const int64_t window = first_window(terms), first_run = rki_max(tile.windows.begin - window, 0);
    const int64_t first_stripe = stripes.windows_each.split(window).quotient;
    const int64_t last_stripe = work.job.terms.has_skips
                                    ? first_stripe
                                    : stripes.windows_each.split(rki_max(terms.end - 1, 0) / RKI_RUN).quotient;
    const int64_t end = tile.stripe >= last_stripe ? terms.end : terms.begin + (tile.windows.end - window) * RKI_RUN;
    const int64_t slot_columns = count_slot_columns(work.job.terms.source.width, work.job.norm);
    return {.segment = segment,
            .terms = {terms.begin + first_run * RKI_RUN, end},
            .leaves_stripe = last_stripe > tile.stripe,
            .num_blocks = last_stripe - first_stripe + 1,
            .counter = tile.strip * stripes.count.value + first_stripe,
            .first_run = first_run,
            .num_runs = rki_ceil_div(terms.end - terms.begin, RKI_RUN),
            .workspace_offset = 2 * (tile.matrix * stripes.num_windows + window) * slot_columns +
                                tile.index * (TILE_COLUMNS + tile.num_sums - tile.num_columns),
            .slot_columns = slot_columns};
}

/* Every thread takes the same way through this, so all of them reach each barrier. */
template <class C, bool Updates> struct LongSegments {
    using Number = typename C::Number;
    using Shared = SharedRun<Number>;

    const Reduction &work;
    const Stripes &stripes;
    Shared &shared;
    const Tile &tile = shared.tile;
    const Part &part = shared.part;
    const int thread = (int)threadIdx.x;

    DEVICE_INLINE void reduce(int64_t item) {
        if (thread == 0)
            shared.tile = tile_of(work, stripes, item);
        __syncthreads();
        for (int64_t first = tile.windows.begin; first < tile.windows.end; first += BLOCK_THREADS) {
            const int count = (int)rki_min(tile.windows.end - first, BLOCK_THREADS);
            if (thread < count)
                shared.segments[thread] = find_new_segment(work, tile, first + thread);
            __syncthreads();
#pragma unroll 1
            for (int i = 0; i < count; i++) {
                if (shared.segments[i] < 0)
                    continue;
                if (thread == 0)
                    shared.part = part_of(work, stripes, tile, shared.segments[i]);
                __syncthreads();
                reduce_part();
                /* Only bad offsets put a segment after one that leaves the stripe, and it might overrun a counter. */
                if (part.leaves_stripe)
                    return;
                __syncthreads();
            }
            __syncthreads();
        }
    }

    DEVICE_INLINE Place place() const {
        return {.matrix = tile.matrix, .segment = part.segment, .column = tile.index * TILE_COLUMNS + thread};
    }

    DEVICE_INLINE Number *first_slot() const {
        return static_cast<Number *>(work.job.workspace) + part.workspace_offset;
    }

    DEVICE_INLINE void reduce_part() {
        const rki_reduce_rows_job &job = work.job;
        const bool has_start = !Updates && job.sink == RKI_SINK_ADD && part.first_run == 0 && thread < tile.num_columns;
        const bool has_slots = part.num_blocks > 1 && thread < tile.num_sums;
        LongSum<Number> sum = {.reduction = Updates ? RKI_REDUCE_SUM : job.reduction,
                               .run = has_start ? start_of<Number, 1>(job, place()).items[0] : 0,
                               .has_start = has_start,
                               .slot = has_slots ? first_slot() + part.first_run * part.slot_columns + thread : nullptr,
                               .slot_step = part.slot_columns};
        for (int64_t term = part.terms.begin; term < part.terms.end; term += RKI_RUN)
            take_terms(term, (int)rki_min(part.terms.end - term, RKI_RUN), sum);
        sum.end_run();
        if (part.num_blocks > 1) {
            if (!stripes.counters.is_last_at(part.counter, part.num_blocks))
                return;
            join_runs(sum);
        }
        if (thread == tile.num_columns)
            shared.norm = (Number)sum.total;
        __syncthreads();
        if (thread < tile.num_columns)
            finish<C, Updates>(job, place(), Pack<Number, 1>{(Number)sum.total}, shared.norm);
    }

    /* Takes in up to RKI_RUN terms, as many at a time as the stage holds. */
    DEVICE_INLINE void take_terms(int64_t first, int count, LongSum<Number> &sum) {
        if (thread < count) {
            const Terms<Number, 1> term(work, tile.matrix, first + thread, 1);
            shared.rows[thread] = term.rows[0];
            shared.weights[thread] = term.weights[0];
            shared.shares_of_norm[thread] = share_of_norm(work.job.norm, term.weights[0]);
        }
        __syncthreads();
        const bool has_column = thread < tile.num_columns;
        const int most = Shared::STAGED / tile.num_columns, step = has_column ? tile.num_columns : 1;
        for (int done = 0; done < count; done += most) {
            const int some = count - done < most ? count - done : most;
            stage_rows(done, some);
            __syncthreads();
            const Number *values = has_column ? shared.stage + thread : shared.shares_of_norm + done;
            if (thread < tile.num_sums && sum.reduction == RKI_REDUCE_SUM && !work.job.terms.has_skips) {
                sum.add_all(values, step, some);
            } else if (thread < tile.num_sums) {
#pragma unroll 1
                for (int i = 0; i < some; i++, values += step)
                    if (shared.rows[done + i] >= 0)
                        sum.take(*values);
            }
            __syncthreads();
        }
    }

    /* The threads form as many teams as they can, each with a thread for every pack of the tile, and take turns at
     * rows. */
    DEVICE_INLINE void stage_rows(int first, int count) {
        const rki_terms &terms = work.job.terms;
        const int packs = tile.num_columns / C::COUNT, teams = BLOCK_THREADS / packs, team = thread / packs;
        const int column = (thread - team * packs) * C::COUNT;
#pragma unroll 1
        for (int term = team; term < count && team < teams; term += teams * ROWS_IN_FLIGHT) {
            typename C::Raw rows[ROWS_IN_FLIGHT] = {};
#pragma unroll
            for (int step = 0; step < ROWS_IN_FLIGHT; step++) {
                const int own = term + step * teams;
                if (own < count && shared.rows[first + own] >= 0)
                    rows[step] =
                        read_term<C>(terms, tile.matrix, shared.rows[first + own], tile.index * TILE_COLUMNS + column);
            }
#pragma unroll
            for (int step = 0; step < ROWS_IN_FLIGHT; step++) {
                const int own = term + step * teams;
                if (own < count)
                    store(shared.stage + own * tile.num_columns + column,
                          weighted<C>(terms, rows[step], shared.weights[first + own]));
            }
        }
    }

    /* Other blocks wrote the runs during this launch, so they are read as volatile, past any cache that is not shared.
     */
    DEVICE_INLINE void join_runs(LongSum<Number> &sum) {
        const volatile Number *runs = first_slot();
        const int most = Shared::STAGED / tile.num_sums, teams = BLOCK_THREADS / tile.num_sums,
                  team = thread / tile.num_sums;
        const int column = thread - team * tile.num_sums;
        for (int64_t done = 0; done < part.num_runs; done += most) {
            const int some = (int)rki_min(part.num_runs - done, most);
#pragma unroll 1
            for (int run = team; run < some && team < teams; run += teams * RUNS_IN_FLIGHT) {
                Number loaded[RUNS_IN_FLIGHT] = {};
#pragma unroll
                for (int step = 0; step < RUNS_IN_FLIGHT; step++)
                    if (run + step * teams < some)
                        loaded[step] = runs[(done + (run + step * teams)) * part.slot_columns + column];
#pragma unroll
                for (int step = 0; step < RUNS_IN_FLIGHT; step++)
                    if (run + step * teams < some)
                        shared.stage[(run + step * teams) * tile.num_sums + column] = loaded[step];
            }
            __syncthreads();
            if (thread < tile.num_sums)
                sum.join_all(shared.stage + thread, tile.num_sums, some);
            __syncthreads();
        }
    }
};

} // namespace rowkit
