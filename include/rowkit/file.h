/* Reading safetensors files, with the checksums, quantised tables and keyed tables that rowkit saves in them. Serving
 * takes three calls: rk_file_open, rk_file_table and rk_table_bag.
 *
 * A file that is damaged, foreign or from a newer rowkit gives RK_ERROR_VALUE, one that the system refuses to open or
 * read gives RK_ERROR_FILE, and a name that the file lacks gives RK_ERROR_KEY. Reading tensors from a file that has
 * been written to since it was opened gives RK_ERROR_STATE. */
#ifndef ROWKIT_FILE_H
#define ROWKIT_FILE_H

#include "rowkit/keyed.h"
#include "rowkit/table.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A longer header is refused unread, and one whose JSON nests deeper is refused at the bracket that does so. These are
 * the safetensors library's limits too. The depth also limits the JSON in rowkit's own metadata. */
#define RK_MAX_HEADER_BYTES 100000000
#define RK_MAX_HEADER_DEPTH 127

/* An open file. Any number of threads may use it at once. */
typedef struct rk_file rk_file;

/* Opens a regular file, and checks its header: the tensors must fill the file exactly, and the header must match its
 * checksum if it has one. No tensor is read. */
RK_API rk_status rk_file_open(const char *path, rk_file **result);

/* The same for a descriptor that is open for reading. It stays the caller's, and must stay open until rk_file_close. */
RK_API rk_status rk_file_open_descriptor(int descriptor, rk_file **result);

/* Closes a file. The tensors and tables that came from it stay usable. NULL is allowed. */
RK_API void rk_file_close(rk_file *file);

/* ---- Listing. All that these point to is borrowed from the file. ---- */

/* UTF-8 with a zero byte after it, which `bytes` does not count. The text itself may hold zero bytes too. */
typedef struct rk_text {
    const char *data;
    int64_t bytes;
} rk_text;

typedef struct rk_file_info {
    int64_t num_entries;
    int64_t num_metadata; /* rowkit's own keys are left out */
    int64_t data_offset;  /* where the header ends */
    bool has_checksums;
    int64_t reserved[8];
} rk_file_info;

/* A stored tensor. The vectors of a keyed table, such as NAME/keys, have entries of their own. */
typedef struct rk_file_entry {
    rk_text name;
    rk_text code;   /* the format's name for the dtype, such as "F32" */
    rk_dtype dtype; /* RK_DTYPE_DEFAULT if rowkit has no such type */
    int ndim;       /* may exceed RK_MAX_NDIM */
    const int64_t *shape;
    int64_t offset, bytes;         /* of its elements, from the start of the file */
    rk_quantization quantization;  /* the zero value unless it holds a quantised table's packed rows */
    const rk_keyed_options *keyed; /* NULL unless it holds a keyed table's rows */
    int64_t block_bytes;           /* 0 in a file without checksums */
    rk_text checksums;             /* the CRC-32 of each block of that size, as 8 hexadecimal digits */
    int64_t reserved[8];
} rk_file_entry;

/* How much a file holds. */
RK_API void rk_file_describe(const rk_file *file, rk_file_info *info);

/* The entry at an index from 0 up, in the header's order, or NULL if there is none. */
RK_API const rk_file_entry *rk_file_entry_at(const rk_file *file, int64_t index);

/* The entry with that name, or NULL if there is none. */
RK_API const rk_file_entry *rk_file_find(const rk_file *file, const char *name);

/* Reads the metadata at an index from 0 up, in the header's order. Returns false if there is none. */
RK_API bool rk_file_metadata_at(const rk_file *file, int64_t index, rk_text *key, rk_text *value);

/* ---- Reading ---- */

/* A plain, quantised or keyed table, whose rows are those of rk_file_tensor. A keyed table is read-only, and its keys
 * are read, checked against their checksums and indexed now. Free the result with rk_table_free. */
RK_API rk_status rk_file_table(const rk_file *file, const char *name, rk_table **result);

/* A tensor as it is stored, mapped by rk_map_file and not checked against its checksums. One that the file does not
 * align for its dtype is read into memory instead, and checked. A dtype that rowkit lacks gives RK_ERROR_TYPE. */
RK_API rk_status rk_file_tensor(const rk_file *file, const char *name, rk_tensor **result);

/* Reads a stored tensor, or all of them if `name` is NULL, and compares it with its checksums. A mismatch gives
 * RK_ERROR_VALUE, and a file without checksums RK_ERROR_STATE. */
RK_API rk_status rk_file_verify(const rk_file *file, const char *name);

#ifdef __cplusplus
}
#endif
#endif
