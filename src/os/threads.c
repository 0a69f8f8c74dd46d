#include "os/os.h"

#include <sched.h>
#include <signal.h>
#include <time.h>

static rki_lock *held_across_fork;

void rki_os_lock(rki_lock *lock) {
    pthread_mutex_lock(&lock->mutex);
}

void rki_os_unlock(rki_lock *lock) {
    pthread_mutex_unlock(&lock->mutex);
}

void rki_os_wait(rki_condition *condition, rki_lock *lock) {
    pthread_cond_wait(condition, &lock->mutex);
}

void rki_os_wake_all(rki_condition *condition, rki_lock *lock) {
    rki_os_lock(lock);
    pthread_cond_broadcast(condition);
    rki_os_unlock(lock);
}

void rki_os_once(rki_once *once, void (*fn)(void)) {
    pthread_once(once, fn);
}

void rki_os_yield(void) {
    sched_yield();
}

void rki_os_sleep_briefly(void) {
    nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
}

/* The order does not matter, because no thread takes one of these locks while it holds another. */
static void lock_before_fork(void) {
    for (rki_lock *lock = held_across_fork; lock; lock = lock->next)
        rki_os_lock(lock);
}

static void unlock_after_fork(void) {
    for (rki_lock *lock = held_across_fork; lock; lock = lock->next)
        rki_os_unlock(lock);
}

void rki_os_hold_across_fork(rki_lock *lock) {
    if (!held_across_fork)
        rki_os_at_fork(lock_before_fork, unlock_after_fork, unlock_after_fork);
    lock->next = held_across_fork;
    held_across_fork = lock;
}

void rki_os_reset(rki_condition *condition, rki_lock *lock) {
    pthread_mutex_init(&lock->mutex, NULL);
    pthread_cond_init(condition, NULL);
}

bool rki_os_start_thread(void *(*fn)(void *argument), void *argument) {
    sigset_t blocked, saved;
    sigfillset(&blocked);
    /* A fault whose signal is blocked is fatal, and the library recovers from this one. */
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &saved);
    pthread_t thread;
    const bool has_started = pthread_create(&thread, NULL, fn, argument) == 0;
    if (has_started) {
        rki_os_unpin_thread(thread);
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return has_started;
}
