/* The arithmetic of one value, shared by the CPU loops and the CUDA kernels. reference.py says the same in NumPy.
 *
 * Matching TensorFlow bit for bit needs these float32 steps in this order, with no fused multiply-add and with
 * subnormal numbers flushed to zero.
 */
#ifndef FQTOOL_ARITHMETIC_H
#define FQTOOL_ARITHMETIC_H

#if defined(__CUDACC__)
#define INLINE static __device__ __forceinline__
#define UNBOUNDED __int_as_float(0x7f800000)
#else
#include <math.h>
#define UNBOUNDED INFINITY
#if defined(_MSC_VER) && !defined(__clang__)
#pragma fp_contract(off)
#define INLINE static __forceinline
#else
#define INLINE static inline __attribute__((always_inline))
#endif
#endif

#define LARGEST_FLOAT 3.402823466e+38f

/* Rule and Form in spec.py. */
enum { NUDGED_MULTIPLY, NUDGED_DIVIDE, SCALED_HALF_TO_EVEN, SCALED_HALF_UP, AS_GIVEN };
typedef struct {
    int form;
    float lowest, highest;
    int clamp;
} Rule;

/* The levels of one channel. `off` is 1 for the range [0, 0], which switches fake quantization off. */
typedef struct {
    float low, high, factor, zero, step, off;
} Grid;

/* Unlike fminf and fmaxf, these keep a NaN in `value` and pass over one in `limit`. */
INLINE float at_most(float value, float limit) { return limit < value ? limit : value; }
INLINE float at_least(float value, float limit) { return value < limit ? limit : value; }

/* Shifts the range so that zero is one of the levels. */
INLINE Grid nudged_grid(float minimum, float maximum, Rule rule) {
    Grid grid;
    grid.step = (maximum - minimum) / (rule.highest - rule.lowest);
    grid.factor = (rule.highest - rule.lowest) / (maximum - minimum);
    float exact = at_least(at_most(rule.lowest - minimum / grid.step, rule.highest), rule.lowest);
    float zero_point = floorf(exact) + (exact - floorf(exact) >= 0.5f ? 1.0f : 0.0f);
    zero_point = zero_point == zero_point ? zero_point : 0.0f; /* As TensorFlow's cast to an integer does. */
    grid.low = (rule.lowest - zero_point) * grid.step;
    grid.high = (rule.highest - zero_point) * grid.step;
    grid.zero = floorf(-grid.low * grid.factor + 0.5f);
    grid.off = ((minimum == 0) & (maximum == 0)) ? 1.0f : 0.0f;
    return grid;
}

/* No zero point: the side that needs the coarser step keeps its bound, and the other follows. */
INLINE Grid scaled_grid(float minimum, float maximum, Rule rule) {
    float from_minimum = rule.lowest * minimum > 0 ? rule.lowest / minimum : LARGEST_FLOAT;
    float from_maximum = rule.highest * maximum > 0 ? rule.highest / maximum : LARGEST_FLOAT;
    int minimum_wins = from_minimum < from_maximum;
    Grid grid;
    grid.factor = minimum_wins ? from_minimum : from_maximum;
    grid.step = minimum_wins ? minimum / rule.lowest : maximum / rule.highest;
    grid.low = !rule.clamp ? -UNBOUNDED : minimum_wins ? minimum : rule.lowest * grid.step;
    grid.high = !rule.clamp ? UNBOUNDED : minimum_wins ? rule.highest * grid.step : maximum;
    grid.zero = grid.off = 0;
    return grid;
}

INLINE Grid make_grid(float minimum, float maximum, Rule rule) {
    Grid as_given = {minimum, maximum, 0, 0, 0, 0};
    if (rule.form == AS_GIVEN) return as_given;
    return rule.form <= NUDGED_DIVIDE ? nudged_grid(minimum, maximum, rule) : scaled_grid(minimum, maximum, rule);
}

INLINE float simulated(float x, Grid grid, int form) {
    float clamped = at_least(at_most(x, grid.high), grid.low);
    if (form == SCALED_HALF_TO_EVEN) return rintf(clamped * grid.factor) * grid.step;
    if (form == SCALED_HALF_UP) return floorf(clamped * grid.factor + 0.5f) * grid.step;
    float shifted = clamped - grid.low;
    float steps = form == NUDGED_DIVIDE ? shifted / grid.step : shifted * grid.factor;
    float result = floorf((steps - grid.zero) + 0.5f) * grid.step;
    return grid.off != 0 ? 0.0f : result;
}

/* A gradient times a mask of 0 or 1, so that NaN spreads. Compilers drop a product with 1, and its flush with it. */
INLINE float masked(float gradient, int mask) { return (mask & (gradient != 0)) ? gradient : gradient * 0.0f; }

INLINE float input_share(float gradient, float x, Grid grid) {
    float share = masked(gradient, (x >= grid.low) & (x <= grid.high));
    return grid.off != 0 ? gradient : share;
}

/* The sums of these two are to be dropped where the grid is off. */
INLINE float minimum_share(float gradient, float x, Grid grid) { return masked(gradient, x < grid.low); }
INLINE float maximum_share(float gradient, float x, Grid grid) { return masked(gradient, x > grid.high); }

#endif
