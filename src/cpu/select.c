#include "cpu/select.h"

#include "core/pool.h"
#include "os/os.h"

#include <stdatomic.h>
#include <string.h>

extern const rki_backend rki_portable_backend, rki_neon_backend;

#ifdef RKI_HAS_X86_KERNELS
#include <cpuid.h>

extern const rki_backend rki_avx2_backend, rki_avx512_backend;

static bool has_avx2(void) {
    unsigned eax, ebx, ecx, edx;
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("popcnt") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C) && (ecx & bit_FMA);
}

static bool has_avx512(void) {
#ifdef RKI_EMULATED_AVX512
    return has_avx2();
#else
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#endif
}
#endif

static rk_status choose(const rki_backend **result) {
    const rki_backend *available[3] = {&rki_portable_backend};
    int count = 1;
#ifdef RKI_HAS_X86_KERNELS
    if (has_avx2())
        available[count++] = &rki_avx2_backend;
    if (has_avx512())
        available[count++] = &rki_avx512_backend;
#elif defined(RKI_HAS_NEON_KERNELS)
    available[count++] = &rki_neon_backend;
#endif
    const char *asked = rki_os_setting("ROWKIT_ISA");
    for (int i = count - 1; i >= 0; i--) {
        if (!asked || strcmp(asked, available[i]->name) == 0) {
            *result = available[i];
            return RK_OK;
        }
    }
    return RKI_FAIL(RK_ERROR_DEVICE, "ROWKIT_ISA is \"%s\", but this machine offers only portable%s%s%s%s", asked,
                    count > 1 ? ", " : "", count > 1 ? available[1]->name : "", count > 2 ? ", " : "",
                    count > 2 ? available[2]->name : "");
}

rk_status rki_cpu_backend(const rki_backend **result) {
    static const rki_backend *_Atomic chosen;
    *result = chosen;
    if (*result)
        return RK_OK;
    RKI_TRY(rki_check_thread_setting());
    RKI_TRY(choose(result));
    chosen = *result;
    return RK_OK;
}
