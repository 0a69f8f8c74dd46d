/* The attributes that all ops with ids have. */
#ifndef ROWKIT_DISPATCH_INDEXING_H
#define ROWKIT_DISPATCH_INDEXING_H

#include "core/backend.h"

/* Each id names a slice on `axis`, or one element on that axis, or is one coordinate of a tuple that names a slice. */
typedef enum rki_form { RKI_ON_AXIS, RKI_BY_ELEMENT, RKI_BY_TUPLE } rki_form;

/* How an op reads its ids. */
typedef struct rki_indexing {
    const char *name; /* the op, for messages */
    const char *noun; /* what it calls its ids */
    rki_id_rule rule;
    int64_t axis, batch_dims;
    rki_form form;
    int depth; /* the number of ids in a tuple */
} rki_indexing;

#endif
