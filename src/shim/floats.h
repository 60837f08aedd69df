/* The wire format's 32-bit floats, made without rounding in the floating-point unit. That would set the job's flag for
 * inexact results, or kill a job that traps on it. */
#pragma once
#include <stdint.h>

typedef struct {
    uint32_t bits; /* which rise with the value */
} f32;

#define F32_NAN ((f32){0x7fc00000})

/* Below 2^53 the conversion is exact, and sets no flag. It finds the top bit sooner than AMD's microcoded bit scan. */
static inline uint64_t bits_as_double(int64_t value)
{
    __asm__ volatile("" : "+r"(value)); /* or a compiler may convert before the caller has checked the range */
    return (union { double value; uint64_t bits; }){value}.bits;
}

/* `value` is not 0. */
static inline unsigned top_bit(uint64_t value)
{
    if (__builtin_expect(value >> 53, 0))
        return 63 - __builtin_clzll(value);
    return (bits_as_double(value) >> 52) - 1023;
}

/* `value` times 2 to the `power`, which must be within the range of normal floats. */
static inline f32 f32_scaled(uint64_t value, int power)
{
    if (!value)
        return (f32){0};
    int zeros = __builtin_clzll(value);
    uint32_t mantissa = (uint32_t)((value << zeros >> 39) + 1) >> 1; /* its leading bit carries into the exponent */
    return (f32){((uint32_t)(126 + 63 - zeros + power) << 23) + mantissa};
}

static inline f32 f32_seconds(int64_t ns)
{
    if (__builtin_expect((uint64_t)ns - 1 < 1 << 21, 1)) { /* the product is below 2^53 */
        uint64_t product = bits_as_double(ns * (((INT64_C(1) << 61) + 500000000) / 1000000000));
        return (f32){(uint32_t)((product + (1 << 28)) >> 29) - ((uint32_t)(1023 - 127 + 61) << 23)};
    }
    if (ns <= 0)
        return (f32){0};
    const uint64_t billionth = ((unsigned __int128)1 << 93) / 1000000000;
    int zeros = __builtin_clzll(ns);
    return f32_scaled((unsigned __int128)((uint64_t)ns << zeros) * billionth >> 64, 64 - 93 - zeros);
}
