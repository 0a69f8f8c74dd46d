/* The factors of a product of rows, and the sum across scaled rows (SpMM), which needs no such product stored. Nothing
 * here is observed, so it is for `run` and `make` functions. */
#pragma once

#include "ops/index/decoded.h"
#include "ops/index/ids.h"

/* Stands for source[rows], or for `source` itself if `rows` is NULL. With rows, the source may be a decoded view. */
typedef struct rki_factor {
    rk_tensor *source;
    rk_tensor *rows; /* contiguous int64 in the shape of the ids, and checked */
    bool has_skips;  /* whether any of them may be RKI_SKIPPED, which stands for zeros */
} rki_factor;

/* A product's shape and dtype. Its first `leading` axes count its rows, and the others are those of a row. */
typedef struct rki_product_spec {
    rki_spec spec;
    int leading;
} rki_product_spec;

/* A view with `ndim` axes, in which each of the first `count` has length 1 if the tensor repeats itself along it. */
rk_tensor *rki_without_repeats(rki_scope *scope, const rk_tensor *tensor, int ndim, int count);

/* A copy of the same shape, in which the tensor's repeats take no memory. */
rk_tensor *rki_copy_without_repeats(rki_scope *scope, const rk_tensor *tensor, rk_dtype dtype);

/* The numbers below `count`, each `repeats` times in a row. */
rk_tensor *rki_count_up(rki_scope *scope, const rki_backend *backend, int64_t count, int64_t repeats);

/* Checks the ids, and gives table[ids]. The rows are copied only if a kernel could not read them where they are. */
rki_factor rki_pick_rows(rki_scope *scope, const rki_indexing *indexing, rk_tensor *table, rk_tensor *ids);

/* A vector of the distinct ids, in any order. `places` gets the place of each id in it, in the shape of the ids. */
rk_tensor *rki_distinct(rki_scope *scope, rk_tensor *ids, rk_tensor **places);

/* The same elements of a factor that has rows, without skips, from a new source that has each distinct row once. A GPU
 * would have to wait to learn how many those are, so there it has all the source's rows, or one for each id. */
rki_factor rki_copy_rows(rki_scope *scope, rki_factor factor);

/* The same elements in that dtype. Another dtype than the source's takes a copy, by one of the functions above. */
rki_factor rki_convert_factor(rki_scope *scope, rki_factor factor, rk_dtype dtype);

rk_tensor *rki_factor_values(rki_scope *scope, rki_factor factor);

/* Whether the factor is broadcast along no axis of the product's rows. */
bool rki_has_whole_rows(rki_factor factor, const rki_product_spec *product);

/* The same elements as a source with one axis of rows, and with NULL or a vector for its rows. */
rki_factor rki_flatten_factor(rki_scope *scope, rki_factor factor, const rki_product_spec *product);

/* ---- Scaled rows ---- */

/* Term i is source[labels[i]] * weights[i]. If the labels are a matrix, the terms have addends: the weights have the
 * same shape, and term i is the sum over row i of both, as rki_addends says. */
typedef struct rki_scaled_rows {
    rk_tensor *source;
    rk_tensor *labels;  /* a contiguous vector of rows, none skipped; or NULL if term i has row i */
    rk_tensor *weights; /* contiguous: [terms], or [terms, heads] to scale equal parts of a row apart; or NULL */
} rki_scaled_rows;

/* Whether the source of the first part can stand for those of all the others. */
bool rki_share_source(const rki_scaled_rows *parts, int count);

static inline bool rki_has_addends(rki_scaled_rows terms) {
    return terms.labels && terms.labels->ndim == 2;
}

/* Describes `rows` times `scale`, which may be NULL. `rows` has no skips. False unless it has whole rows, and `scale`
 * is constant along each row or, if `may_have_heads`, along each row's last axis. */
bool rki_scale_rows(rki_scope *scope, rki_factor rows, rk_tensor *scale, const rki_product_spec *product,
                    bool may_have_heads, rki_scaled_rows *terms);

/* The same terms. If their source is a decoded view, it is replaced as by rki_copy_rows. */
rki_scaled_rows rki_decode_terms(rki_scope *scope, rki_scaled_rows terms);

/* The same terms, with labels and with weights. */
rki_scaled_rows rki_spell_out(rki_scope *scope, rki_scaled_rows terms);

/* Gives a job that has its source and target the labels and weights of rki_scaled_rows, in the order of its terms. */
void rki_give_terms(rki_scope *scope, const rk_tensor *labels, rk_tensor *weights, rki_reduce_rows_job *job);

/* Does what rki_give_groups does, for a job that has its source. `labels` and `weights` are as in rki_scaled_rows, and
 * with heads the job must have its target too. */
rk_status rki_take_groups(rki_scope *scope, const rk_tensor *packed, rk_tensor *labels, rk_tensor *weights,
                          rki_reduce_rows_job *job);

/* The same, but a GPU's kernel may read the weights where they are. So nothing may write them until the job is done. */
rk_status rki_take_groups_in_place(rki_scope *scope, const rk_tensor *packed, rk_tensor *labels, rk_tensor *weights,
                                   rki_reduce_rows_job *job);

/* Sums the product that the terms stand for over the axes in `mask`, into the contiguous `result`, with the bits of
 * rk_reduce; a float32 result gets 16-bit sums before they are rounded. False unless those axes are leading ones that
 * follow each other. */
bool rki_sum_scaled_rows(rki_scope *scope, rki_scaled_rows terms, const rki_product_spec *product, unsigned mask,
                         rk_tensor *result);

/* Divides the rows of a slab of one matrix into `heads` matrices. */
void rki_split_heads(rki_slab *slab, int64_t heads);
