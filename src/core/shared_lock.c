#include "core/shared_lock.h"

#include "core/pool.h"
#include "os/os.h"

/* Most holds last microseconds, but one that grows or loads a table may last seconds. */
#define YIELDS_BEFORE_SLEEPING 200

#define WRITER (-1)

/* The number of forks between the first process and this one. */
static uint32_t generation;

/* A thread holds this as a reader while it is, or waits to be, the writer of any other lock. A fork is its writer. */
static rki_shared_lock fork_gate;
static _Thread_local int num_written;

static void wait_a_little(int *turns) {
    if (*turns == 0)
        rki_announce_long_job();
    if (*turns < YIELDS_BEFORE_SLEEPING) {
        ++*turns;
        rki_os_yield();
    } else {
        rki_os_sleep_briefly();
    }
}

/* Adds to the readers, unless there is a writer, or that would mix a writer with readers. */
static bool try_to_add(rki_shared_lock *lock, int change) {
    for (rki_holders old = lock->holders;;) {
        const int readers = old.generation == generation ? old.readers : 0;
        if (readers == WRITER || (change == WRITER && readers > 0))
            return false;
        const rki_holders changed = {.readers = readers + change, .generation = generation};
        if (atomic_compare_exchange_weak(&lock->holders, &old, changed))
            return true;
    }
}

static bool try_to_read(rki_shared_lock *lock) {
    return lock->waiting_writers == 0 && try_to_add(lock, 1);
}

static void wait_to_write(rki_shared_lock *lock) {
    lock->waiting_writers++;
    for (int turns = 0; !try_to_add(lock, WRITER);)
        wait_a_little(&turns);
    lock->waiting_writers--;
}

/* True if the caller was the writer. */
static bool leave(rki_shared_lock *lock) {
    for (rki_holders old = lock->holders;;) {
        const bool was_writer = old.readers == WRITER;
        const rki_holders changed = {.readers = was_writer ? 0 : old.readers - 1, .generation = generation};
        if (atomic_compare_exchange_weak(&lock->holders, &old, changed))
            return was_writer;
    }
}

/* ---- Forks ---- */

static void close_gate(void) {
    wait_to_write(&fork_gate);
}

static void open_gate(void) {
    leave(&fork_gate);
}

static void forget_holders(void) {
    generation++;
    fork_gate.waiting_writers = 0;
}

/* The latest handlers run first. A writer needs the locks that the library's constructors hold across a fork, so these
 * must be registered after theirs. */
static void register_handlers(void) {
    rki_os_at_fork(close_gate, open_gate, forget_holders);
}

static void watch_forks(void) {
    static rki_once once = RKI_ONCE_INIT;
    rki_os_once(&once, register_handlers);
}

static bool try_to_pass_gate(const rki_shared_lock *lock) {
    if (lock->lets_forks_pass)
        return true;
    watch_forks();
    const bool has_passed = num_written > 0 || try_to_read(&fork_gate);
    num_written += has_passed;
    return has_passed;
}

static void end_writing(const rki_shared_lock *lock) {
    if (!lock->lets_forks_pass && --num_written == 0)
        leave(&fork_gate);
}

/* ---- Locking ---- */

void rki_lock_for_reading(rki_shared_lock *lock) {
    watch_forks();
    for (int turns = 0; !try_to_read(lock);)
        wait_a_little(&turns);
}

bool rki_try_lock_for_writing(rki_shared_lock *lock) {
    if (!try_to_pass_gate(lock))
        return false;
    const bool is_held = try_to_add(lock, WRITER);
    if (!is_held)
        end_writing(lock);
    return is_held;
}

void rki_lock_for_writing(rki_shared_lock *lock) {
    for (int turns = 0; !try_to_pass_gate(lock);)
        wait_a_little(&turns);
    wait_to_write(lock);
}

void rki_unlock_shared(rki_shared_lock *lock) {
    if (leave(lock))
        end_writing(lock);
}
