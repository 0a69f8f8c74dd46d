/* What a tape holds: record.c fills it, and backward.c walks it. */
#pragma once

#include "core/overlap.h"
#include "dispatch/observers.h"
#include "dispatch/op.h"
#include "rowkit/grad.h"

/* In place of a variable's index: a value that depends on none of `wrt`. */
#define RKI_CONSTANT (-1)

typedef enum rki_variable_kind {
    RKI_LEAF,     /* one of `wrt`, as it was on entry */
    RKI_COMPUTED, /* the result of a step */
    RKI_DETACHED, /* a constant in memory that a variable also uses */
    RKI_UNKNOWN,  /* written through another handle, so the tape cannot say what it depends on */
    RKI_ALIAS,    /* shares elements with a variable, but the tape did not see it made */
    RKI_UNSEEN,   /* computed from a variable on another thread */
} rki_variable_kind;

/* A value that the tape follows: what one handle held between two writes. */
typedef struct rki_variable {
    rk_tensor *tensor; /* retained */
    uint64_t version;  /* of its storage */
    rki_variable_kind kind;
    bool is_view;         /* of another variable */
    bool overlaps_a_leaf; /* it is a leaf, and an alias of another one */
} rki_variable;

/* A call that a gradient flows through. It is one allocation, with the arrays and the attributes at its end. */
typedef struct rki_step {
    rki_backward backward; /* without the douts */
    int num_operands;      /* the inputs and then the results, which are one array of references */
    int *variables;        /* for each operand, or RKI_CONSTANT */
    rk_tensor **rows_read; /* for each input, NULL or the rows that it names in a table too large for a snapshot */
} rki_step;

typedef struct rki_tape_output {
    rk_tensor *tensor; /* retained; the values of a row tensor */
    int variable;
} rki_tape_output;

struct rk_tape {
    rki_observer observer;
    uint64_t id; /* a later tape's is larger */
    RKI_ARRAY(rki_variable) variables;
    RKI_ARRAY(rki_step *) steps;
    RKI_ARRAY(int) wrt;
    RKI_ARRAY(rki_tape_output) outputs;
    rki_dict current;              /* a handle's identity -> its latest variable */
    rki_dict written;              /* a storage's id -> the latest variable that was written into it */
    RKI_ARRAY(rki_region) regions; /* the variables' memory that other handles may reach */
    bool has_ended;
    bool has_snapshots;
    bool is_out_of_memory;
    const char *wrote_through_view; /* the name of an op that wrote through a view of a variable, or NULL */
};
