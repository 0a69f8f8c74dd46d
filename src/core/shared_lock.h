/* A lock that many readers, or one writer, may hold. A waiting writer goes first, so a thread must not take it twice.
 * The thread that took it releases it. Before it waits, it lets a front release its interpreter's lock.
 *
 * A fork waits until no such lock has a writer, and the child finds them all free. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct rki_holders {
    _Alignas(8) int32_t readers; /* or -1 while a writer holds it */
    uint32_t generation;         /* of the process that they are threads of */
} rki_holders;

/* The zero value is not held. */
typedef struct rki_shared_lock {
    _Atomic rki_holders holders;
    _Atomic int waiting_writers;
    bool lets_forks_pass; /* no fork waits for its writer, so a child may find what it guards half written */
} rki_shared_lock;

void rki_lock_for_reading(rki_shared_lock *lock);
void rki_lock_for_writing(rki_shared_lock *lock);
bool rki_try_lock_for_writing(rki_shared_lock *lock);

/* Releases either kind of hold. */
void rki_unlock_shared(rki_shared_lock *lock);
