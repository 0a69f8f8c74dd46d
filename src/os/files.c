#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Linux before 6.13 stamps files with a clock whose ticks can be this far apart. */
#define TICK_NANOSECONDS 10000000
#define NUM_SAMPLES 8
#define SAMPLE_BYTES 4096

struct rki_watched_file {
    rki_watched_file *next;
    int references; /* guarded by the lock, as `next` is */
    int descriptor;
    struct stat opened;
    uint64_t sample_hash;
    _Atomic int64_t accepted_ctime;
    _Atomic rki_file_state state;
};

static rki_lock files_lock = RKI_LOCK_INIT;
static rki_watched_file *files;

__attribute__((constructor)) static void set_up_files(void) {
    rki_os_hold_across_fork(&files_lock);
}

int rki_os_open_for_reading(const char *path) {
    return open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
}

int rki_os_open_scratch_file(const char *folder) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/.rowkit-XXXXXX", folder) >= (int)sizeof path) {
        errno = ENAMETOOLONG;
        return RKI_NO_FILE;
    }
    const int file = mkostemp(path, O_CLOEXEC);
    if (file != RKI_NO_FILE)
        unlink(path);
    return file;
}

void rki_os_close(int file) {
    close(file);
}

int64_t rki_os_file_bytes(int file) {
    struct stat status;
    return fstat(file, &status) == 0 ? status.st_size : -1;
}

int64_t rki_os_read(int file, int64_t offset, int64_t bytes, char *data) {
    int64_t done = 0;
    while (done < bytes) {
        const ssize_t count = pread(file, data + done, (size_t)(bytes - done), offset + done);
        if (count == 0)
            break;
        if (count > 0)
            done += count;
        else if (errno != EINTR)
            return -1;
    }
    return done;
}

bool rki_os_write(int file, int64_t offset, int64_t bytes, const char *data) {
    for (int64_t done = 0; done < bytes;) {
        const ssize_t count = pwrite(file, data + done, (size_t)(bytes - done), offset + done);
        if (count < 0 && errno != EINTR)
            return false;
        done += count > 0 ? count : 0;
    }
    return true;
}

/* It wraps for dates beyond 2262, which leaves equal times equal. */
static int64_t nanoseconds_of(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

bool rki_os_stamp_file(int file, rki_file_stamp *stamp) {
    struct stat status;
    if (fstat(file, &status) != 0)
        return false;
    *stamp = (rki_file_stamp){
        .bytes = status.st_size, .modified = nanoseconds_of(status.st_mtim), .is_regular = S_ISREG(status.st_mode)};
    return true;
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Hashes evenly spaced pages of the file, including the first and the last, with FNV-1a. */
static uint64_t hash_samples(int descriptor, int64_t size) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    const int64_t last = size > SAMPLE_BYTES ? size - SAMPLE_BYTES : 0;
    for (int i = 0; i < NUM_SAMPLES; i++) {
        unsigned char sample[SAMPLE_BYTES];
        const int64_t offset = i == NUM_SAMPLES - 1 ? last : last / (NUM_SAMPLES - 1) * i;
        const ssize_t count = pread(descriptor, sample, sizeof sample, offset);
        for (ssize_t j = 0; j < count; j++)
            hash = (hash ^ sample[j]) * UINT64_C(0x100000001b3);
    }
    return hash;
}

static rki_file_state examine(rki_watched_file *file) {
    struct stat now;
    if (fstat(file->descriptor, &now) != 0)
        return errno == EBADF ? RKI_FILE_CLOSED : RKI_FILE_UNREADABLE;
    if (!is_same_file(&now, &file->opened))
        return RKI_FILE_CLOSED;
    if (now.st_size != file->opened.st_size || nanoseconds_of(now.st_mtim) != nanoseconds_of(file->opened.st_mtim))
        return RKI_FILE_OVERWRITTEN;
    /* Renaming, linking and chmod change the ctime alone. So does a copy that puts the old mtime back, as `cp -p` does
     * between files with equal dates. Only the contents tell them apart. */
    if (nanoseconds_of(now.st_ctim) != file->accepted_ctime) {
        if (hash_samples(file->descriptor, now.st_size) != file->sample_hash)
            return RKI_FILE_OVERWRITTEN;
        file->accepted_ctime = nanoseconds_of(now.st_ctim);
    }
    return RKI_FILE_UNCHANGED;
}

rki_file_state rki_os_file_state(rki_watched_file *file) {
    const rki_file_state found = examine(file);
    if (found != RKI_FILE_UNCHANGED)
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
    rki_os_lock(&files_lock);
    rki_watched_file *file = files;
    while (file && !(is_same_file(&file->opened, status) && rki_os_file_state(file) == RKI_FILE_UNCHANGED))
        file = file->next;
    if (file)
        file->references++;
    rki_os_unlock(&files_lock);
    return file;
}

rki_watched_file *rki_os_watch_file(int descriptor) {
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return NULL;
    rki_watched_file *file = retain_if_watched(&status);
    if (file)
        return file;
    file = malloc(sizeof *file);
    const int own = file ? duplicate_high(descriptor) : -1;
    if (own < 0) {
        free(file);
        errno = ENOMEM; /* whether it was memory or descriptors that ran out */
        return NULL;
    }
    wait_for_next_tick(&status);
    *file = (rki_watched_file){.references = 1,
                               .descriptor = own,
                               .opened = status,
                               .sample_hash = hash_samples(own, status.st_size),
                               .accepted_ctime = nanoseconds_of(status.st_ctim)};
    rki_os_lock(&files_lock);
    file->next = files;
    files = file;
    rki_os_unlock(&files_lock);
    return file;
}

void rki_os_release_file(rki_watched_file *file) {
    rki_os_lock(&files_lock);
    const bool is_last = --file->references == 0;
    if (is_last) {
        rki_watched_file **link = &files;
        while (*link != file)
            link = &(*link)->next;
        *link = file->next;
    }
    rki_os_unlock(&files_lock);
    if (!is_last)
        return;
    /* If the program has closed the descriptor, the number may be another file's by now. */
    if (rki_os_file_state(file) != RKI_FILE_CLOSED)
        close(file->descriptor);
    free(file);
}

bool rki_os_file_path(const rki_watched_file *file, char *path, size_t capacity) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file->descriptor);
    const ssize_t length = readlink(link, path, capacity - 1);
    path[length > 0 ? length : 0] = '\0';
    return length > 0;
}

void rki_os_mark_file_unreadable(rki_watched_file *file) {
    file->state = RKI_FILE_UNREADABLE;
}
