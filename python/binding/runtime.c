/* Threads, memory and the tuning table. */
#include "function.h"
#include "options.h"

#include <dlfcn.h>

RKPY_PUBLIC(set_num_threads, "(n: Int) -> None",
            "Let an op use n threads, from 1 to 256. Results do not depend on it.") {
    const int64_t count = rkpy_int(call, "n", 0);
    RKPY_STEP(call, rk_set_num_threads(count > INT_MAX ? INT_MAX : count < INT_MIN ? INT_MIN : (int)count));
    return Py_NewRef(Py_None);
}

RKPY_PUBLIC(get_num_threads, "() -> int", "Return how many threads an op may use.") {
    return PyLong_FromLong(rk_get_num_threads());
}

RKPY_PUBLIC(memory_stats, "() -> dict[str, int]",
            "Return a dict of the host's allocated_bytes, peak_bytes, cached_bytes and\n"
            "system_allocations, and of gpu_allocated_bytes.") {
    rk_memory_stats stats;
    rk_get_memory_stats(&stats);
    return Py_BuildValue("{sLsLsLsLsL}", "allocated_bytes", (long long)stats.allocated_bytes, "peak_bytes",
                         (long long)stats.peak_bytes, "cached_bytes", (long long)stats.cached_bytes,
                         "system_allocations", (long long)stats.system_allocations, "gpu_allocated_bytes",
                         (long long)stats.gpu_allocated_bytes);
}

RKPY_PUBLIC(empty_cache, "() -> None", "Return cached memory to the system, and restart peak_bytes.") {
    rk_empty_cache();
    return Py_NewRef(Py_None);
}

RKPY_HELPER(get_tuning, "(index: int) -> tuple[str, int, int, int] | None", "get_tuning",
            "Return an entry's (name, value, least, most), or None past the last.") {
    rk_tuning entry;
    if (!rk_get_tuning((int)rkpy_int(call, "index", 0), &entry))
        return Py_NewRef(Py_None);
    return Py_BuildValue("sLLL", entry.name, (long long)entry.value, (long long)entry.least, (long long)entry.most);
}

RKPY_HELPER(set_tuning, "(name: str, value: int) -> None", "set_tuning",
            "Override an entry of the tuning table. It is for tests.") {
    const int64_t value = rkpy_int(call, "value", 0);
    const char *name = rkpy_check(call) ? PyUnicode_AsUTF8AndSize(rkpy_arg(call, "name"), NULL) : NULL;
    if (rkpy_check(call))
        RKPY_STEP(call, rk_set_tuning(name, value));
    return Py_NewRef(Py_None);
}

RKPY_HELPER(library_path, "() -> str", "config", "Return the path from which the C library was loaded.") {
    Dl_info library;
    if (!dladdr(rk_version(), &library))
        return rkpy_fail(call, PyExc_OSError, "the system does not tell where the C library is");
    PyObject *path = PyUnicode_DecodeFSDefault(library.dli_fname);
    rkpy_check(call);
    return path;
}
