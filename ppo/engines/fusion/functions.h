/* What generated code may call. This text stands at the top of every step's source.

   libm's float functions are vectorised only under fast-math, which would break the checks for
   NaN. So these are polynomials without branches. They are within a few roundings of the true
   value, also near 0, and treat NaN and infinity as libm does. Doubles go to libm. */

#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define LOOP static __attribute__((noinline))
#ifdef __clang__
#define ENTRY_POINT
#else
/* It only makes calls, but there may be thousands, which gcc would take seconds to optimise. */
#define ENTRY_POINT __attribute__((optimize("O0")))
#endif

/* The kernels of kernels.c, which is a library of its own. The loader sets these. */
typedef void Product(long, long, long, void *, long, long, void *, long, long, void *, long, long);
Product *outer_products, *dot_products;

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define MULTIPLY_ADD(a, b, c) __builtin_fmaf(a, b, c)
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

INLINE uint32_t bits_of(float x) { return ((union { float x; uint32_t bits; }){.x = x}).bits; }
INLINE float from_bits(uint32_t bits) { return ((union { float x; uint32_t bits; }){.bits = bits}).x; }
INLINE float power_of_two(int32_t n) { return from_bits((uint32_t)(n + 127) << 23); }

/* Splits x into n ln(2) + r, sets n, and returns exp(r) - 1. */
INLINE float reduced_expm1(float x, int32_t *n) {
    const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the low bits */
    float shifted = MULTIPLY_ADD(x, 1.442695041f, rounder), whole = shifted - rounder;
    *n = (int32_t)(bits_of(shifted) - bits_of(rounder));
    /* ln(2) in two parts, the first so short that its product is exact. */
    float r = MULTIPLY_ADD(whole, -0x1.62ep-1f, x);
    r = MULTIPLY_ADD(whole, -3.194618495e-5f, r);
    float series = MULTIPLY_ADD(r, 1.f / 5040, 1.f / 720);
    series = MULTIPLY_ADD(series, r, 1.f / 120);
    series = MULTIPLY_ADD(series, r, 1.f / 24);
    series = MULTIPLY_ADD(series, r, 1.f / 6);
    series = MULTIPLY_ADD(series, r, 1.f / 2);
    return MULTIPLY_ADD(series, r * r, r);
}

INLINE float exp_float(float x) {
    int32_t n;
    float bounded = x < -104 ? 0 : x;
    float mantissa = 1 + reduced_expm1(bounded > 89 ? 89 : bounded, &n);
    /* In two factors, since 2^n itself may be out of range. */
    float result = mantissa * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
    return x < -104 ? 0 : result;
}

INLINE float expm1_float(float x) {
    int32_t n;
    float bounded = x < -20 ? -20 : x;
    float rest = reduced_expm1(bounded > 89 ? 89 : bounded, &n);
    float half = power_of_two(n - 1);
    return 2 * MULTIPLY_ADD(half, rest, half - 0.5f);
}

INLINE float tanh_float(float x) {
    int32_t n;
    float size = __builtin_fabsf(x);
    float rest = reduced_expm1(2 * (size > 10 ? 10 : size), &n);
    float power = power_of_two(n), grown = MULTIPLY_ADD(power, rest, power - 1); /* exp(2x) - 1 */
    return __builtin_copysignf(grown / (grown + 2), x);
}

INLINE float log_float(float x) {
    int is_subnormal = x < 0x1p-126f;
    /* x = m 2^n, with m between sqrt(1/2) and sqrt(2). */
    uint32_t bits = bits_of(x * (is_subnormal ? 0x1p24f : 1));
    int32_t n = (int32_t)(bits - bits_of(0.70710678f)) >> 23;
    float m = from_bits(bits - ((uint32_t)n << 23));
    /* log(m) = 2 atanh(s) */
    float s = (m - 1) / (m + 1), square = s * s;
    float series = MULTIPLY_ADD(square, 2.f / 9, 2.f / 7);
    series = MULTIPLY_ADD(series, square, 2.f / 5);
    series = MULTIPLY_ADD(series, square, 2.f / 3);
    float result = MULTIPLY_ADD(series * square, s, 2 * s);
    result = MULTIPLY_ADD((float)(n - (is_subnormal ? 24 : 0)), 0.6931471806f, result);
    result = x < __builtin_inff() ? result : x;
    result = x == 0 ? -__builtin_inff() : result;
    return x < 0 ? __builtin_nanf("") : result;
}

INLINE float log1p_float(float x) {
    float sum = 1 + x;
    float result = log_float(sum) * (x / (sum - 1)); /* the ratio undoes the rounding of the sum */
    return ((sum == 1) | (x == __builtin_inff())) ? x : result;
}

INLINE float erf_float(float x) {
    /* Near 0, the Taylor series. */
    float square = x * x, size = __builtin_fabsf(x);
    float near = MULTIPLY_ADD(square, 1.f / 9360, -1.f / 1320);
    near = MULTIPLY_ADD(near, square, 1.f / 216);
    near = MULTIPLY_ADD(near, square, -1.f / 42);
    near = MULTIPLY_ADD(near, square, 1.f / 10);
    near = MULTIPLY_ADD(near, square, -1.f / 3);
    near = MULTIPLY_ADD(near, square, 1) * 1.128379167f * x;
    /* Elsewhere, formula 7.1.26 of Abramowitz and Stegun. */
    float t = 1 / MULTIPLY_ADD(size, 0.3275911f, 1);
    float far = MULTIPLY_ADD(t, 1.061405429f, -1.453152027f);
    far = MULTIPLY_ADD(far, t, 1.421413741f);
    far = MULTIPLY_ADD(far, t, -0.284496736f);
    far = MULTIPLY_ADD(far, t, 0.254829592f);
    far = __builtin_copysignf(1 - far * t * exp_float(-square), x);
    return size < 0.6f ? near : far;
}

/* `condition ? a : b` without a branch, which would keep gcc from vectorising some loops. */
INLINE float select_float(int condition, float a, float b) {
    uint32_t mask = -(uint32_t)condition;
    return from_bits((bits_of(a) & mask) | (bits_of(b) & ~mask));
}

#define SELECT(condition, a, b) \
    _Generic((a), float: select_float((condition) != 0, a, b), default: (condition) ? (a) : (b))
#define POW(x, y) __builtin_pow(x, y)
#define BY_TYPE(x, for_float, otherwise) _Generic((x), float: for_float(x), default: otherwise(x))
#define EXP(x) BY_TYPE(x, exp_float, __builtin_exp)
#define EXPM1(x) BY_TYPE(x, expm1_float, __builtin_expm1)
#define TANH(x) BY_TYPE(x, tanh_float, __builtin_tanh)
#define LOG(x) BY_TYPE(x, log_float, __builtin_log)
#define LOG1P(x) BY_TYPE(x, log1p_float, __builtin_log1p)
#define ERF(x) BY_TYPE(x, erf_float, __builtin_erf)
#define SQRT(x) BY_TYPE(x, __builtin_sqrtf, __builtin_sqrt)
#define SIGMOID(x) (1 / (1 + EXP(-(x))))
#define ABS(x) \
    _Generic((x), float: __builtin_fabsf(x), double: __builtin_fabs(x), default: (x) < 0 ? -(x) : (x))
#define ROUNDED(how, x) \
    _Generic((x), float: __builtin_##how##f(x), double: __builtin_##how(x), default: (x))
#define FLUSHED(x) SELECT(!(ABS(x) < _Generic((x), float: 0x1p-126f, default: 0x1p-1022)), x, 0)
/* These two give NaN if either operand is NaN, as torch's do. */
#define MAX(a, b) ((((a) > (b)) | ((a) != (a))) ? (a) : (b))
#define MIN(a, b) ((((a) < (b)) | ((a) != (a))) ? (a) : (b))
/* From the nearer end, so that a weight of 1 gives `b` exactly. */
#define LERP(a, b, w) (2 * ABS(w) < 1 ? (a) + (w) * ((b) - (a)) : (b) + ((w) - 1) * ((b) - (a)))
