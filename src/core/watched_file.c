#include "core/watched_file.h"

#include "core/number.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Linux before 6.13 stamps files with a clock that ticks as seldom as this. */
#define TICK_NANOSECONDS 10000000
#define NUM_SAMPLES 8
#define SAMPLE_BYTES 4096

typedef enum file_state { UNCHANGED, OVERWRITTEN, UNREADABLE, CLOSED } file_state;

struct rki_watched_file {
    rki_watched_file *next;
    int references; /* guarded by the lock, as `next` is */
    int descriptor;
    struct stat opened;
    uint64_t sample_hash;
    _Atomic int64_t accepted_ctime;
    _Atomic file_state state;
};

static pthread_mutex_t files_lock = PTHREAD_MUTEX_INITIALIZER;
static rki_watched_file *files;

static void lock_files(void) {
    pthread_mutex_lock(&files_lock);
}

static void unlock_files(void) {
    pthread_mutex_unlock(&files_lock);
}

__attribute__((constructor)) static void set_up_files(void) {
    pthread_atfork(lock_files, unlock_files, unlock_files);
}

/* It wraps for dates beyond 2262, which leaves equal times equal. */
static int64_t nanoseconds_of(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* FNV-1a of evenly spaced pages, the first and the last among them. */
static uint64_t hash_samples(int descriptor, int64_t size) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    const int64_t last = rki_max(size - SAMPLE_BYTES, 0);
    for (int i = 0; i < NUM_SAMPLES; i++) {
        unsigned char sample[SAMPLE_BYTES];
        const int64_t offset = i == NUM_SAMPLES - 1 ? last : last / (NUM_SAMPLES - 1) * i;
        const ssize_t count = pread(descriptor, sample, sizeof sample, offset);
        for (ssize_t j = 0; j < count; j++)
            hash = (hash ^ sample[j]) * UINT64_C(0x100000001b3);
    }
    return hash;
}

static file_state examine(rki_watched_file *file) {
    struct stat now;
    if (fstat(file->descriptor, &now) != 0)
        return errno == EBADF ? CLOSED : UNREADABLE;
    if (!is_same_file(&now, &file->opened))
        return CLOSED;
    if (now.st_size != file->opened.st_size || nanoseconds_of(now.st_mtim) != nanoseconds_of(file->opened.st_mtim))
        return OVERWRITTEN;
    /* Renaming, linking and chmod change the ctime alone. So does a copy that puts the old mtime back, as `cp -p` does
     * between files with equal dates. Only the contents tell them apart. */
    if (nanoseconds_of(now.st_ctim) != file->accepted_ctime) {
        if (hash_samples(file->descriptor, now.st_size) != file->sample_hash)
            return OVERWRITTEN;
        file->accepted_ctime = nanoseconds_of(now.st_ctim);
    }
    return UNCHANGED;
}

static file_state state_of(rki_watched_file *file) {
    const file_state found = examine(file);
    if (found != UNCHANGED)
        file->state = found;
    return file->state;
}

/* A write in the same tick as the previous one would leave the file's times as they are. */
static void wait_for_next_tick(const struct stat *status) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const uint64_t age = (uint64_t)nanoseconds_of(now) - (uint64_t)nanoseconds_of(status->st_ctim);
    if (age < TICK_NANOSECONDS)
        nanosleep(&(struct timespec){.tv_nsec = TICK_NANOSECONDS}, NULL);
}

/* The low descriptors are left to the program: half of its limit, or all that `select` can take. */
static int duplicate_high(int descriptor) {
    struct rlimit limit;
    const bool is_tight = getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur / 2 < FD_SETSIZE;
    return fcntl(descriptor, F_DUPFD_CLOEXEC, is_tight ? (int)(limit.rlim_cur / 2) : FD_SETSIZE);
}

static rki_watched_file *retain_if_watched(const struct stat *status) {
    lock_files();
    rki_watched_file *file = files;
    while (file && !(is_same_file(&file->opened, status) && state_of(file) == UNCHANGED))
        file = file->next;
    if (file)
        file->references++;
    unlock_files();
    return file;
}

rk_status rki_watch_file(int descriptor, rki_watched_file **result) {
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return RKI_FAIL(RK_ERROR_VALUE, "map_file: %s", strerror(errno));
    *result = retain_if_watched(&status);
    if (*result)
        return RK_OK;
    rki_watched_file *file = malloc(sizeof *file);
    if (!file)
        return RKI_OUT_OF_MEMORY();
    const int own = duplicate_high(descriptor);
    if (own < 0) {
        free(file);
        return RKI_FAIL(RK_ERROR_MEMORY, "map_file: no file descriptor to spare");
    }
    wait_for_next_tick(&status);
    *file = (rki_watched_file){.references = 1,
                               .descriptor = own,
                               .opened = status,
                               .sample_hash = hash_samples(own, status.st_size),
                               .accepted_ctime = nanoseconds_of(status.st_ctim)};
    lock_files();
    file->next = files;
    *result = files = file;
    unlock_files();
    return RK_OK;
}

void rki_release_watched_file(rki_watched_file *file) {
    lock_files();
    const bool is_last = --file->references == 0;
    if (is_last) {
        rki_watched_file **link = &files;
        while (*link != file)
            link = &(*link)->next;
        *link = file->next;
    }
    unlock_files();
    if (!is_last)
        return;
    /* If the program has closed the descriptor, the number may be another file's by now. */
    if (state_of(file) != CLOSED)
        close(file->descriptor);
    free(file);
}

static __attribute__((cold)) rk_status report(const char *name, const rki_watched_file *file, file_state state) {
    if (state == CLOSED)
        return RKI_FAIL(RK_ERROR_STATE,
                        "%s: the program has closed the descriptor that rowkit keeps for a mapped file; load the file "
                        "again",
                        name);
    char link[32], path[RKI_MESSAGE_BYTES / 2] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file->descriptor);
    const char *shown = readlink(link, path, sizeof path - 1) > 0 ? path : "of a tensor";
    if (state == UNREADABLE)
        return RKI_FAIL(RK_ERROR_STATE, "%s: the mapped file %s was truncated or could not be read; load it again",
                        name, shown);
    return RKI_FAIL(RK_ERROR_STATE,
                    "%s: the mapped file %s has been overwritten, truncated or touched since it was loaded; load it "
                    "again. To replace a file that is in use, write a new one and rename it, as rowkit's save does",
                    name, shown);
}

rk_status rki_check_file_unchanged(const char *name, rki_watched_file *file) {
    const file_state state = state_of(file);
    return state == UNCHANGED ? RK_OK : report(name, file, state);
}

void rki_mark_file_unreadable(rki_watched_file *file) {
    file->state = UNREADABLE;
}
