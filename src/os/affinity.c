/* Under OMP_PROC_BIND and similar settings, an OpenMP runtime pins the main thread to the first of its places, and new
 * threads inherit that mask. The user did not mean it as a limit on the process, so such a thread counts as allowed on
 * all of the runtime's places, which lie within the process's earlier mask. Any other mask is obeyed. */
#include "os/os.h"

#include <unistd.h>

#ifdef __linux__

#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

/* Each Python package may bring its own copy of a runtime. */
#define MOST_RUNTIMES 8

typedef struct runtime_paths {
    int count;
    char *paths[MOST_RUNTIMES];
} runtime_paths;

typedef struct places_api {
    int (*get_num_places)(void);
    int (*get_place_num)(void);
    int (*get_place_num_procs)(int place);
    void (*get_place_proc_ids)(int place, int *ids);
} places_api;

static bool is_binding_requested(void) {
    return getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY") || getenv("KMP_AFFINITY");
}

/* The loader's lock is held here, so the libraries are opened later. */
static int note_runtime(struct dl_phdr_info *library, size_t size, void *context) {
    (void)size;
    runtime_paths *found = context;
    const char *path = library->dlpi_name;
    if (strstr(path, "libgomp") || strstr(path, "libomp") || strstr(path, "libiomp")) {
        found->paths[found->count] = strdup(path);
        found->count += found->paths[found->count] != NULL;
    }
    return found->count == MOST_RUNTIMES;
}

static void add_place(const places_api *api, int place, cpu_set_t *set) {
    int ids[CPU_SETSIZE];
    const int count = api->get_place_num_procs(place);
    if (count > CPU_SETSIZE)
        return;
    api->get_place_proc_ids(place, ids);
    for (int i = 0; i < count; i++)
        CPU_SET((size_t)ids[i], set);
}

/* Adds all of a runtime's places to `allowed` if `own` is the place where it pins the main thread. */
static void add_places_if_pinned(void *library, const cpu_set_t *own, cpu_set_t *allowed) {
    places_api api;
    if (!rki_os_find_function(library, "omp_get_num_places", &api.get_num_places) ||
        !rki_os_find_function(library, "omp_get_place_num", &api.get_place_num) ||
        !rki_os_find_function(library, "omp_get_place_num_procs", &api.get_place_num_procs) ||
        !rki_os_find_function(library, "omp_get_place_proc_ids", &api.get_place_proc_ids))
        return;
    const int num_places = api.get_num_places();
    /* GNU's runtime always takes the first place, and would pin a thread that asked. KMP_AFFINITY can name another. */
    const int main_place = dlsym(library, "kmp_get_affinity") ? api.get_place_num() : 0;
    if (main_place < 0 || main_place >= num_places)
        return;
    cpu_set_t pinned;
    CPU_ZERO(&pinned);
    add_place(&api, main_place, &pinned);
    for (int place = 0; place < num_places && CPU_EQUAL(&pinned, own); place++)
        add_place(&api, place, allowed);
}

static bool find_allowed(cpu_set_t *allowed) {
    if (sched_getaffinity(0, sizeof *allowed, allowed) != 0)
        return false;
    if (!is_binding_requested() || CPU_COUNT(allowed) >= sysconf(_SC_NPROCESSORS_ONLN))
        return true;
    const cpu_set_t own = *allowed;
    runtime_paths found = {0};
    dl_iterate_phdr(note_runtime, &found);
    for (int i = 0; i < found.count; i++) {
        void *library = dlopen(found.paths[i], RTLD_LAZY | RTLD_NOLOAD);
        if (library) {
            add_places_if_pinned(library, &own, allowed);
            dlclose(library);
        }
        free(found.paths[i]);
    }
    return true;
}

int rki_os_allowed_processors(void) {
    cpu_set_t allowed;
    return find_allowed(&allowed) ? CPU_COUNT(&allowed) : (int)sysconf(_SC_NPROCESSORS_ONLN);
}

void rki_os_unpin_thread(pthread_t thread) {
    cpu_set_t allowed;
    if (is_binding_requested() && find_allowed(&allowed))
        pthread_setaffinity_np(thread, sizeof allowed, &allowed);
}

#else

int rki_os_allowed_processors(void) {
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

void rki_os_unpin_thread(pthread_t thread) {
    (void)thread;
}

#endif
