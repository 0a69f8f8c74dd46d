#include "core/tuning.h"

#include "core/backend.h"
#include "core/number.h"
#include "os/os.h"

#include <inttypes.h>

#define KIB ((int64_t)1 << 10)
#define MIB ((int64_t)1 << 20)
#define ANY INT32_MAX
#define ALL(value) value, value, value

enum { OTHER_PROCESSOR, AMD_BEFORE_AVX512, AMD_WITH_AVX512 };

rki_tuning_values rki_tuning;

static const struct {
    const char *name;
    int64_t *in_force;
    int64_t least, most, by_kind[RKI_NUM_PROCESSOR_KINDS];
} entries[] = {
#define TUNE(name, least, most, ...) {#name, &rki_tuning.name, least, most, {__VA_ARGS__}},
#include "core/tuning.inc"
};

void rki_tune_for(int kind) {
    for (int i = 0; i < RKI_COUNT(entries); i++)
        *entries[i].in_force = entries[i].by_kind[kind];
}

static int find_processor_kind(void) {
#ifdef __x86_64__
    __builtin_cpu_init();
    if (__builtin_cpu_is("amd"))
        return __builtin_cpu_supports("avx512f") ? AMD_WITH_AVX512 : AMD_BEFORE_AVX512;
#endif
    return OTHER_PROCESSOR;
}

/* The priority runs it before the constructors of a program that links the library statically. The sizes are clamped
 * because a very large third level is split among groups of cores, or among virtual machines. */
__attribute__((constructor(101))) static void tune_for_this_machine(void) {
    const int64_t own = rki_os_cache_bytes(2), shared = rki_os_cache_bytes(3);
    rki_tune_for(find_processor_kind());
    if (own > 0)
        rki_tuning.own_cache_bytes = rki_max(256 * KIB, rki_min(own, 2 * MIB));
    if (shared > 0)
        rki_tuning.shared_cache_bytes = rki_max(8 * MIB, rki_min(shared, 32 * MIB));
}

bool rk_get_tuning(int index, rk_tuning *entry) {
    if (index < 0 || index >= RKI_COUNT(entries))
        return false;
    *entry = (rk_tuning){.name = entries[index].name,
                         .value = *entries[index].in_force,
                         .least = entries[index].least,
                         .most = entries[index].most};
    return true;
}

rk_status rk_set_tuning(const char *name, int64_t value) {
    for (int i = 0; name && i < RKI_COUNT(entries); i++) {
        if (strcmp(name, entries[i].name) != 0)
            continue;
        if (value < entries[i].least || value > entries[i].most)
            return RKI_FAIL(RK_ERROR_VALUE, "set_tuning: %s must be from %" PRId64 " to %" PRId64 ", not %" PRId64,
                            name, entries[i].least, entries[i].most, value);
        *entries[i].in_force = value;
        return RK_OK;
    }
    return RKI_FAIL(RK_ERROR_VALUE, "set_tuning: the table has no entry called %s", name ? name : "NULL");
}
