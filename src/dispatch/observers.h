/* Tapes and graphs observe the calls of the thread that began them. */
#pragma once

#include "core/tensor.h"

typedef struct rki_call rki_call;
typedef struct rki_scope rki_scope;

typedef enum rki_event {
    RKI_SIZE_READ,           /* the program looked at the tensor's shape */
    RKI_DEPTH_READ,          /* an op took the rank of its result from the length of the last axis */
    RKI_VALUE_READ,          /* the program looked at its elements */
    RKI_WATCHED,             /* a tape began to follow it */
    RKI_SAVED_VALUE_CHANGED, /* it was overwritten, and a gradient needs the old value from a tape's snapshot */
    RKI_KEYED_SET_UP,        /* a keyed table or a state was made, or given a new start, which no op does; no tensor */
    RKI_BACKWARD_BEGAN,      /* no tensor */
    RKI_OP_FAILED,           /* no tensor */
} rki_event;

typedef struct rki_observer rki_observer;
struct rki_observer { /* any of the functions may be NULL */
    rki_observer *next;
    /* Before a call is checked. It may check and run the call in a way of its own, and then sets *is_done. */
    rk_status (*try_call)(rki_observer *self, const rki_call *call, rk_tensor **results, bool *is_done);
    /* The groups of one step are not tried one by one. For each, this gives an update with the same effect. */
    rki_call (*rewrite_update)(rki_observer *self, rki_scope *scope, const rki_call *call);
    /* After a call has run, but before the version of its `out` has been raised. */
    void (*on_call)(rki_observer *self, const rki_call *call, rk_tensor *const *results, int num_results);
    void (*on_event)(rki_observer *self, rki_event event, rk_tensor *tensor);
    uint64_t graph_id; /* unique to a graph's recording, and 0 for any other observer */
};

/* This thread's observers, newest first. The list is empty while an op runs, so nested ops are not observed. */
extern _Thread_local rki_observer *rki_observers;

void rki_attach(rki_observer *observer);

/* Removes the observer. Returns false if it is not in this thread's list. */
bool rki_detach(rki_observer *observer);

/* The id of the graph that is recording on this thread, or 0. */
uint64_t rki_recording_graph(void);

void rki_notify(rki_event event, const rk_tensor *tensor);
