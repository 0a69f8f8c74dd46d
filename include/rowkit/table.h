/* Embedding tables. A table is a tensor of stored rows, together with their format (plain or quantised) and the place
 * where they live (memory or a mapped file). */
#ifndef ROWKIT_TABLE_H
#define ROWKIT_TABLE_H

#include "rowkit/index.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A table's format and shape never change, so any number of threads may read it at once.
 *
 * Tapes, graphs and optimizers know a table by the tensor of its rows: watch or update rk_table_rows(table). They keep
 * that tensor themselves, so the table may be freed before them. */
typedef struct rk_table rk_table;

typedef struct rk_table_options {
    rk_quantization quantization; /* the zero value means plain rows */
    int64_t reserved[8];
} rk_table_options;

/* Makes a table over `rows`, without a copy. It is a dense tensor with at least one axis, and must fit the
 * quantization. For a table in a file, give a tensor from rk_map_file; to quantise one, give rk_quantize's result. */
RK_API rk_status rk_table_new(rk_tensor *rows, const rk_table_options *options, rk_table **result);

/* Frees a table, and drops its reference to the rows. NULL is allowed. */
RK_API void rk_table_free(rk_table *table);

/* ---- Properties. `table` must not be NULL. ---- */

/* The rows as they are stored, borrowed from the table. */
RK_API rk_tensor *rk_table_rows(const rk_table *table);

/* How the rows are quantised, or the zero value if they are plain. */
RK_API rk_quantization rk_table_quantization(const rk_table *table);

/* The type of the values that the rows stand for, which is float32 for a quantised table. */
RK_API rk_dtype rk_table_dtype(const rk_table *table);

/* Whether the rows lie in a mapped file. */
RK_API bool rk_table_is_mapped(const rk_table *table);

/* ---- Reading rows ----
 * The functions that these name are their short spellings, which take the rows and the quantization in place of a
 * table. Here the table knows its own format, so the option `quantization` must be zero. */

/* The row of each id; see rk_embedding_lookup. */
RK_API rk_status rk_table_lookup(const rk_table *table, rk_tensor *ids, const rk_embedding_lookup_options *options,
                                 rk_tensor **result);

/* Reduces bags of rows to one row each; see rk_embedding_bag. */
RK_API rk_status rk_table_bag(const rk_table *table, rk_tensor *ids, rk_tensor *offsets,
                              const rk_embedding_bag_options *options, rk_tensor **result);

/* All the values of a quantised table; see rk_dequantize. */
RK_API rk_status rk_table_dequantize(const rk_table *table, rk_tensor **result);

#ifdef __cplusplus
}
#endif
#endif
