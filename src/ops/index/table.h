/* A table: the format of its rows, the store that they live in, and the step that makes some of them ready for a
 * kernel. Every op that reads rows by id takes that step, so a new format or store changes table.c alone. */
#pragma once

#include "ops/index/ids.h"
#include "rowkit/table.h"

typedef enum rki_format_kind { RKI_PLAIN, RKI_8_BIT, RKI_4_BIT } rki_format_kind;

/* How a row's values are stored. The zero value is plain. An op keeps this in its attributes. */
typedef struct rki_row_format {
    rki_format_kind kind;
    int64_t width; /* the values in a quantised row */
} rki_row_format;

typedef struct rki_row_store rki_row_store;

struct rk_table {
    rk_tensor *rows; /* borrowed, unless the table is from rk_table_new */
    rki_row_format format;
    const rki_row_store *store;
};

/* ---- Making and checking tables ---- */

/* Refuses a number of bits that no quantised format has. */
rk_status rki_quantized_format(const char *name, rk_quantization quantization, rki_row_format *format);

/* The same, except that the zero quantization gives the plain format. */
rk_status rki_format_of(const char *name, rk_quantization quantization, rki_row_format *format);

/* For the public functions that take a table. Refuses NULL, and a quantization in their options. */
rk_status rki_require_table(const char *name, const rk_table *table, rk_quantization option);

/* The table that an op's input and attributes describe. The store is found anew at each call, because a graph may be
 * replayed on rows that live elsewhere. */
rk_table rki_table_of(rk_tensor *rows, rki_row_format format);

/* Refuses rows that do not fit the format. */
rk_status rki_check_table(const char *name, const rk_table *table);

/* The type of the values that stored rows stand for. */
rk_dtype rki_value_dtype(const rk_tensor *rows, rki_row_format format);

/* Turns a spec whose last axes are those of a stored row into the spec of the values that the rows stand for. */
void rki_describe_values(const rk_table *table, rki_spec *spec);

/* Gives the dtype of a lookup or a bag, from that of the table's values and the `dtype` option. */
rk_status rki_lookup_dtype(const char *name, rk_dtype stored, rk_dtype asked, rk_dtype *result);

/* Whether that option makes floats of a table of integers or bools. */
static inline bool rki_is_read_as_floats(rk_dtype stored, rk_dtype asked) {
    return !rki_is_float(stored) && rki_is_float(asked);
}

/* Whether a gradient can reach rows of this format. */
bool rki_format_has_gradient(rki_row_format format);

/* Fails, so that the gradient of a quantised table is not lost in silence. */
rk_status rki_refuse_quantized_gradient(const char *name);

/* Refuses the gradient of a table that could not hold it: a quantised one, or integers that were read as `dtype`. */
rk_status rki_check_table_gradient(const char *name, const rk_tensor *rows, rki_row_format format, rk_dtype dtype);

/* ---- Reading rows, for `run` functions ---- */

/* Which rows of a table an op is about to read. */
typedef struct rki_row_request {
    const rk_table *table;
    const rki_id_reader *reader; /* the ids, or NULL for all the rows of a quantised table */
    int batch_dims, begin, end;  /* as in rki_strided_rows; 0, 0 and 1 except in a gather */
    bool may_check_late;         /* whether the kernel may find a bad id after it has begun to write */
} rki_row_request;

/* Writes the values of the requested rows to a contiguous result, converted to its dtype. A skipped id gives zeros. */
rk_status rki_read_rows(rki_scope *scope, const rki_row_request *request, rk_tensor *result);

static inline bool rki_may_skip(const rki_id_rule *rule) {
    return rule->has_padding_id || rule->bounds == RK_BOUNDS_SKIP;
}

/* Completes terms that have their segments, with one term for each id that is not skipped. `weights` may be NULL.
 * `positions` receives each term's place among the ids, or NULL if no id can have been left out. If the terms are for
 * reduce_rows, pass NULL for it, so that a GPU's kernel can leave out the skipped ids by itself. */
rk_status rki_find_terms(rki_scope *scope, const rki_row_request *request, rk_tensor *weights, rki_terms *terms,
                         const int64_t **positions);
