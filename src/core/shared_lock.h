/* A lock that many readers, or one writer, may hold. A waiting writer goes first, so a thread must not take it twice.
 * Any thread may release it. Before it waits, it lets a front release its interpreter's lock. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* The zero value is not held. */
typedef struct rki_shared_lock {
    _Atomic int readers; /* or -1 while a writer holds it */
    _Atomic int waiting_writers;
} rki_shared_lock;

void rki_lock_for_reading(rki_shared_lock *lock);
void rki_lock_for_writing(rki_shared_lock *lock);
bool rki_try_lock_for_writing(rki_shared_lock *lock);

/* Releases either kind of hold. */
void rki_unlock_shared(rki_shared_lock *lock);
