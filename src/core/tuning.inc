/* The tuning table: the sizes at which the library changes its strategy, for each kind of processor. No value changes
 * the bits of a result. Sizes that fix the order of a sum, or the size of a stack array, a register tile or an unrolled
 * loop, are not tuning, and stay beside their code.
 *
 * A row is TUNE(name, least, most, values). An override must lie between `least` and `most`. The values are ALL(value),
 * or one for each kind in this order: any other processor, AMD's before AVX-512, and AMD's with AVX-512. */

/* ---- Caches and threads ---- */

/* A core's second-level cache, and the part of the third level that an op can count on. These two values stand only
 * where the system does not report the sizes. */
TUNE(own_cache_bytes, 0, ANY, ALL(1 * MIB))
TUNE(shared_cache_bytes, 0, ANY, ALL(16 * MIB))
/* Below this much memory traffic, a few microseconds' worth, handing work to another thread does not pay. */
TUNE(task_bytes, 1, ANY, ALL(64 * KIB))

/* ---- Prefetching rows that ids pick ---- */

/* Rows of more bytes than this would leave the cache again between the prefetch and their use. */
TUNE(widest_prefetched_row, 0, ANY, ALL(16 * KIB))
/* Bags of 256-byte rows were a fifth faster at 40 rows ahead than at 16, and narrower ones were slower beyond 40. */
TUNE(most_rows_ahead, 0, RKI_MAX_AHEAD, ALL(40))
/* The cache lines that may be requested ahead: as many as the second level keeps with ease. Older AMD cores queue few
 * misses, and there a longer distance costs bags a twentieth and adds of wide rows a quarter. */
TUNE(most_lines_ahead, 0, ANY, 2048, 64, 2048)
/* Even the widest rows need this many rows' notice. */
TUNE(fewest_rows_ahead, 0, RKI_MAX_AHEAD, ALL(4))
/* Rows of up to this many bytes come fastest through the second-level cache, which can wait for more of them at once.
 * Wider ones are up to a third faster when they are prefetched straight into the first level. */
TUNE(narrow_row_bytes, 0, ANY, ALL(128))

/* ---- copy_rows ---- */

/* The prefetch distance. It is shorter than a sum's, because stores take up some of the misses that a core can queue. */
TUNE(copy_ahead_bytes, 0, ANY, ALL(4 * KIB))
/* A row this narrow takes so few instructions that the processor overlaps enough loads from the shared cache itself. */
TUNE(unprefetched_row_bytes, 0, ANY, ALL(8))

/* ---- reduce_rows ---- */

/* Rows from the shared cache go straight to the first level, a fifth faster, if the rows in flight fit in this much. */
TUNE(first_level_bytes, 0, ANY, ALL(40 * KIB))
/* If this is 1, so do rows from memory. That is up to a tenth faster where the first level can wait for as many lines
 * at once as the second. */
TUNE(deep_first_level, 0, 1, 0, 1, 1)
/* Otherwise rows from memory gain from the first level only up to this width, and with this few bytes in flight. */
TUNE(shallow_row_bytes, 0, ANY, ALL(512))
TUNE(shallow_ahead_bytes, 0, ANY, ALL(8 * KIB))
/* A core that queues few misses relies on its own prefetcher. There, long segments of rows wider than this many tiles
 * are up to 1.6 times as fast when each row is read from end to end, and not a tile at a time. */
TUNE(widest_tiled_row, 0, ANY, ANY, 3, ANY)
/* Long segments that are read a tile at a time need at least this distance, however short `most_lines_ahead` is. */
TUNE(fewest_tiles_ahead, 0, RKI_MAX_AHEAD, 0, 16, 0)
/* Short segments of wide rows are reduced this many at a time, so that their lines stay cached from tile to tile. */
TUNE(segments_per_pass, 1, ANY, ALL(4))
/* Staged results are sent on after this many segments. The source's rows and the target's are prefetched in turn, and
 * with so few, both are in flight together. */
TUNE(staged_segments, 1, ANY, ALL(16))
/* How many terms ahead the search for a maximum and its gradient prefetch. */
TUNE(route_ahead, 0, ANY, ALL(16))
/* How many rows ahead an optimizer's update prefetches. */
TUNE(update_ahead, 0, ANY, ALL(12))

/* ---- Adding rows without grouping their ids ---- */

/* With this many matrices sharing the ids, counting the ids' repeats costs little beside the adding. */
TUNE(shared_id_matrices, 2, ANY, ALL(4))
/* Each thread that owns some rows reads every id, so with more threads than this, grouping once is faster. */
TUNE(most_owners, 0, ANY, ALL(8))
/* Owners beat grouping up to the first count of ids on rows of up to `widest_owned_row` bytes, and up to the second
 * count on wider rows. */
TUNE(most_owned_ids, 0, ANY, ALL(200000))
TUNE(most_owned_wide_ids, 0, ANY, ALL(8192))
TUNE(widest_owned_row, 0, ANY, ALL(512))
/* How many terms ahead an owner prefetches. */
TUNE(owner_ahead, 0, RKI_MAX_AHEAD, ALL(32))
/* Repeats are counted in buckets: few enough to stay cached, and enough that ids which seldom repeat fill none. */
TUNE(ids_per_bucket, 1, RKI_RUN, ALL(16))
/* Two threads share an add of scalars from this many ids, and this many runs for each slot. With fewer runs, the work
 * that both must do takes most of what the second would save. */
TUNE(least_shared_ids, 0, ANY, ALL(65536))
TUNE(least_shared_runs, 1, ANY, ALL(6))

/* ---- group and unique ---- */

/* The counters of a radix digit, and the lines that it scatters to, must fit in a core's own caches. */
TUNE(most_digit_bits, 1, 16, ALL(11))
/* Each row's ids are counted, in place of a radix sort, if the counters and the positions stay in a core's cache, and
 * if the table has at most this many rows for each id. */
TUNE(most_counted_ids, 0, 1024 * MIB, ALL(65536))
TUNE(counted_rows_per_id, 0, 64, ALL(3))
/* Up to this many keys, an insertion sort is faster than clearing the counters. */
TUNE(insertion_sort_keys, 0, 4096, ALL(40))
/* Every pass of the sort moves keys between the threads' caches, which pays only from this many keys for each thread. */
TUNE(keys_per_thread, 1, ANY, ALL(16384))
/* unique uses a bitmap if it has at most this many bits for each element, which makes it no larger than the keys. */
TUNE(bitmap_bits_per_element, 1, 1024, ALL(64))
/* Each thread of unique marks a bitmap of its own, which pays from this many elements. */
TUNE(elements_per_bitmap, 1, ANY, ALL(65536))
/* From this many elements, unique guesses from a sample how many of them are distinct. */
TUNE(least_sampled_elements, 1, ANY, ALL(2048))
/* A sorted unique hashes its elements, and sorts only the distinct ones, if it expects each to come this many times. */
TUNE(least_hashed_repeats, 1, 1024, ALL(4))

/* ---- matmul and top_k ---- */

/* A thread computes a block of the result with up to this many rows, of this many bytes. A run of each factor for it
 * stays in the second-level cache, and is used often enough that packing it costs a few hundredths of the time. */
TUNE(product_block_rows, 1, 4 * KIB, ALL(240))
TUNE(product_block_row_bytes, 1, 16 * KIB, ALL(512))
/* top_k sorts whole rows, in place of keeping a heap, if it wants this many elements and at least one in this many. */
TUNE(fewest_sorted_for_top_k, 1, ANY, ALL(256))
TUNE(sort_from_one_element_in, 1, ANY, ALL(16))

/* ---- Ops and graphs ---- */

/* A strided tensor is copied whole if ids pick more than one of its rows in this many. A whole copy uses every element
 * of each line that it reads, and picking may use only one. */
TUNE(copy_from_one_row_in, 1, ANY, ALL(8))
/* one_hot copies its rows from a square of all of them if the square stays in the first-level cache, and if there are
 * enough rows to pay for making it. */
TUNE(widest_copied_one_hot, 0, 4 * KIB, ALL(256))
TUNE(fewest_copied_one_hots, 1, ANY, ALL(1024))
/* The elements that are quantised at a time. On a CPU their temporaries stay cached, and on a GPU they hide a wait. */
TUNE(cpu_quantize_piece, 1, ANY, ALL(128 * KIB))
TUNE(gpu_quantize_piece, 1, ANY, ALL(8 * MIB))
/* A parallel group weighs its nodes by the bytes that they move. An id costs about this many, beside its row. */
TUNE(id_bytes, 1, KIB, ALL(32))
/* Below these weights, a lookup's kernel and a grouping's would keep to one thread by themselves. */
TUNE(unshared_lookup_bytes, 0, ANY, ALL(128 * KIB))
TUNE(unshared_grouping_bytes, 0, ANY, ALL(1 * MIB))
/* A heavier node stays out of parallel groups, because it loses nothing by having all the threads to itself. */
TUNE(most_grouped_bytes, 0, 1024 * MIB, ALL(16 * MIB))
/* A graph looks whether ids are the same as in its last replay if there are at least this many. */
TUNE(fewest_steady_ids, 1, ANY, ALL(2048))
/* The call that a graph records stores picked rows and their products unless they take this many bytes. */
TUNE(fewest_postponed_bytes, 0, ANY, ALL(16 * MIB))
/* A sum by id that no kernel fuses makes its terms a few columns at a time: this many elements, or for an aggregation
 * as many as its input has. */
TUNE(message_block_elements, 1, ANY, ALL(1 * MIB))
/* This bounds the results of a parallel group, which are all alive at once where eager calls might keep only one. */
TUNE(most_early_bytes, 0, ANY, ALL(32 * MIB))
/* The most pages that tables in scratch files keep in memory alone. By default only the memory that is free limits that. */
TUNE(most_unwritten_pages, 0, ANY, ALL(ANY))
