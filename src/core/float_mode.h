/* Another library may have turned on flush-to-zero or changed the rounding mode in this thread. Arithmetic between
 * these two calls is IEEE's, if it takes its operands from memory and leaves its results there. */
#pragma once

#include <stdint.h>

#if defined(__x86_64__)
typedef uint32_t rki_float_mode;
#define RKI_UNUSUAL_MODES 0xe040u
#define RKI_GET_MODE(mode) __asm__ volatile("stmxcsr %0" : "=m"(mode))
#define RKI_SET_MODE(mode) __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory")
#elif defined(__aarch64__)
typedef uint64_t rki_float_mode;
#define RKI_UNUSUAL_MODES UINT64_C(0x7c80000)
#define RKI_GET_MODE(mode) __asm__ volatile("mrs %0, fpcr" : "=r"(mode))
#define RKI_SET_MODE(mode) __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory")
#else
typedef uint32_t rki_float_mode;
#define RKI_UNUSUAL_MODES 0u
#define RKI_GET_MODE(mode) ((mode) = 0)
#define RKI_SET_MODE(mode) ((void)(mode))
#endif

static inline rki_float_mode rki_enter_ieee(void) {
    rki_float_mode saved;
    RKI_GET_MODE(saved);
    const rki_float_mode plain = saved & ~RKI_UNUSUAL_MODES;
    if (plain != saved)
        RKI_SET_MODE(plain);
    return saved;
}

static inline void rki_leave_ieee(rki_float_mode saved) {
    if (saved & RKI_UNUSUAL_MODES)
        RKI_SET_MODE(saved);
}
