#include "core/shared_lock.h"

#include "core/pool.h"
#include "os/os.h"

/* Most holds last microseconds, but one that grows or loads a table may last seconds. */
#define YIELDS_BEFORE_SLEEPING 200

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

void rki_lock_for_reading(rki_shared_lock *lock) {
    for (int turns = 0;;) {
        int readers = lock->readers;
        if (readers < 0 || lock->waiting_writers > 0)
            wait_a_little(&turns);
        else if (atomic_compare_exchange_weak(&lock->readers, &readers, readers + 1))
            return;
    }
}

bool rki_try_lock_for_writing(rki_shared_lock *lock) {
    int none = 0;
    return atomic_compare_exchange_strong(&lock->readers, &none, -1);
}

void rki_lock_for_writing(rki_shared_lock *lock) {
    lock->waiting_writers++;
    for (int turns = 0; !rki_try_lock_for_writing(lock);)
        wait_a_little(&turns);
    lock->waiting_writers--;
}

void rki_unlock_shared(rki_shared_lock *lock) {
    lock->readers += lock->readers < 0 ? 1 : -1;
}
