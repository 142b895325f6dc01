/* The loops over arrays, in plain C shaped for the compiler's vectorizer.
 *
 * setup.py compiles this file once for each instruction set, which it names in INSTRUCTION_SET. An INLINE function
 * that is called with constants becomes one loop for each of them, with no branch left inside.
 */
#include "job.h"

#ifndef INSTRUCTION_SET
#define INSTRUCTION_SET baseline
#endif

/* A loop whose iterations are independent, even when its output is its input. */
#if defined(__clang__)
#define VECTOR_LOOP _Pragma("clang loop vectorize(assume_safety)")
#elif defined(__GNUC__)
#define VECTOR_LOOP _Pragma("GCC ivdep")
#elif defined(_MSC_VER)
#define VECTOR_LOOP __pragma(loop(ivdep))
#else
#define VECTOR_LOOP
#endif
#define EACH(i, count) VECTOR_LOOP for (size_t i = 0; i < (count); i++)

/* Reductions keep this many running results. That lets them vectorize, and add in one order on every processor. */
#define LANES 32
#define BLOCK 1024 /* Elements in a buffer between two loops, which stays in the first-level cache. */

INLINE size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

/* Elements that share one table entry or, when the job's run is 1, that take consecutive entries. */
typedef struct {
    size_t at, count, entry;
} Span;

INLINE Span first_span(const Job *job, size_t begin, size_t end) {
    size_t entry = begin / job->run % job->width;
    Span span = {begin, smaller(end - begin, job->run == 1 ? job->width - entry : job->run - begin % job->run), entry};
    return span;
}

INLINE Span next_span(const Job *job, Span last, size_t end) {
    size_t at = last.at + last.count;
    size_t entry = job->run == 1 || last.entry + 1 == job->width ? 0 : last.entry + 1;
    Span span = {at, smaller(end - at, job->run == 1 ? job->width : job->run), entry};
    return span;
}

#define EACH_SPAN(span) for (Span span = first_span(job, begin, end); span.count; span = next_span(job, span, end))

INLINE Grid grid_at(const float *table, size_t width, size_t entry, int any_off) {
    const float *column = table + entry;
    Grid grid = {column[LOW * width],  column[HIGH * width], column[FACTOR * width],
                 column[ZERO * width], column[STEP * width], any_off ? column[OFF * width] : 0};
    return grid;
}

/* Runs `statement` for the elements [begin, end), with `i` the element's index and `grid` its parameters. */
#define EACH_ELEMENT(any_off, statement)                                        \
    do {                                                                        \
        const float *table = job->table;                                        \
        size_t width = job->width;                                              \
        EACH_SPAN(span) {                                                       \
            if (job->run == 1) {                                                \
                EACH(k, span.count) {                                           \
                    Grid grid = grid_at(table, width, span.entry + k, any_off); \
                    size_t i = span.at + k;                                     \
                    statement;                                                  \
                }                                                               \
            } else {                                                            \
                Grid grid = grid_at(table, width, span.entry, any_off);         \
                EACH(k, span.count) {                                           \
                    size_t i = span.at + k;                                     \
                    statement;                                                  \
                }                                                               \
            }                                                                   \
        }                                                                       \
    } while (0)

/* Runs `statement` for i in [0, count), with `lane` the running result that element i belongs to. */
#define EACH_IN_LANES(count, statement)                    \
    do {                                                   \
        size_t start = 0;                                  \
        for (; start + LANES <= (count); start += LANES) { \
            EACH(lane, LANES) {                           \
                size_t i = start + lane;                   \
                statement;                                 \
            }                                              \
        }                                                  \
        EACH(lane, (count)-start) {                       \
            size_t i = start + lane;                       \
            statement;                                     \
        }                                                  \
    } while (0)

INLINE double lane_sum(double *lanes) {
    EACH(i, LANES / 2) lanes[i] += lanes[i + LANES / 2];
    EACH(i, LANES / 4) lanes[i] += lanes[i + LANES / 4];
    double sum = 0;
    for (size_t i = 0; i < LANES / 4; i++) sum += lanes[i];
    return sum;
}

INLINE void make_grids_as(const Job *job, const float *minima, const float *maxima, size_t channels, int form) {
    Rule rule = {form, job->rule.lowest, job->rule.highest, job->rule.clamp};
    float *table = job->table;
    size_t width = job->width;
    EACH(i, channels) {
        Grid grid = make_grid(minima[i], maxima[i], rule);
        table[LOW * width + i] = grid.low;
        table[HIGH * width + i] = grid.high;
        table[FACTOR * width + i] = grid.factor;
        table[ZERO * width + i] = grid.zero;
        table[STEP * width + i] = grid.step;
        table[OFF * width + i] = grid.off;
    }
}

static void make_grids(const Job *job, const float *minima, const float *maxima, size_t channels) {
    if (job->rule.form <= NUDGED_DIVIDE) make_grids_as(job, minima, maxima, channels, NUDGED_DIVIDE);
    else make_grids_as(job, minima, maxima, channels, job->rule.form);
}

INLINE void simulate_as(const Job *job, size_t begin, size_t end, int any_off) {
    const float *x = job->x;
    float *out = job->out;
    size_t first = job->out_start;
    switch (job->rule.form) {
    case NUDGED_MULTIPLY: EACH_ELEMENT(any_off, out[i - first] = simulated(x[i], grid, NUDGED_MULTIPLY)); break;
    case NUDGED_DIVIDE: EACH_ELEMENT(any_off, out[i - first] = simulated(x[i], grid, NUDGED_DIVIDE)); break;
    case SCALED_HALF_TO_EVEN: EACH_ELEMENT(any_off, out[i - first] = simulated(x[i], grid, SCALED_HALF_TO_EVEN)); break;
    default: EACH_ELEMENT(any_off, out[i - first] = simulated(x[i], grid, SCALED_HALF_UP));
    }
}

/* Grids are seldom off, and allowing for that takes a tenth of the time. */
static void simulate_directly(const Job *job, size_t begin, size_t end, void *partial) {
    (void)partial;
    if (job->any_off) simulate_as(job, begin, end, 1);
    else simulate_as(job, begin, end, 0);
}

INLINE float split_gradient(float gradient, float x, Grid grid, double *below, double *above) {
    *below += minimum_share(gradient, x, grid);
    *above += maximum_share(gradient, x, grid);
    return input_share(gradient, x, grid);
}

INLINE void gradient_as(const Job *job, size_t begin, size_t end, void *partial, int any_off) {
    if (!partial) {
        const float *x = job->x, *gradients = job->gradients;
        float *out = job->out;
        EACH_ELEMENT(any_off, out[i - job->out_start] = input_share(gradients[i], x[i], grid));
        return;
    }
    size_t width = job->width;
    EACH_SPAN(span) {
        const float *x = (const float *)job->x + span.at, *gradients = job->gradients + span.at;
        const float *table = job->table + span.entry;
        float *out = (float *)job->out + (span.at - job->out_start);
        double *below = (double *)partial + span.entry, *above = below + width;
        if (job->run == 1) {
            EACH(i, span.count) {
                out[i] = split_gradient(gradients[i], x[i], grid_at(table, width, i, any_off), below + i, above + i);
            }
        } else {
            Grid grid = grid_at(table, width, 0, any_off);
            double under[LANES] = {0}, over[LANES] = {0};
            EACH_IN_LANES(span.count, out[i] = split_gradient(gradients[i], x[i], grid, under + lane, over + lane));
            *below += lane_sum(under);
            *above += lane_sum(over);
        }
    }
}

static void gradient_directly(const Job *job, size_t begin, size_t end, void *partial) {
    if (job->any_off) gradient_as(job, begin, end, partial, 1);
    else gradient_as(job, begin, end, partial, 0);
}

#ifdef X86_64
/* An ordinary store first reads its cache line from memory. A streaming one does not, and leaves the cache alone. */
INLINE void stream(float *to, const float *from, size_t count) {
    size_t i = 0;
    for (; (uintptr_t)(to + i) % 16 && i < count; i++) to[i] = from[i];
    for (; (uintptr_t)(to + i) % 64 && i + 4 <= count; i += 4) _mm_stream_ps(to + i, _mm_loadu_ps(from + i));
#if defined(__AVX512F__)
    for (; i + 16 <= count; i += 16) _mm512_stream_ps(to + i, _mm512_loadu_ps(from + i));
#elif defined(__AVX2__)
    for (; i + 8 <= count; i += 8) _mm256_stream_ps(to + i, _mm256_loadu_ps(from + i));
#endif
    for (; i + 4 <= count; i += 4) _mm_stream_ps(to + i, _mm_loadu_ps(from + i));
    for (; i < count; i++) to[i] = from[i];
}
#endif

/* Runs `loop`, and streams its results out if they are too many to stay in the cache for their next reader. */
INLINE void streaming(Loop *loop, const Job *job, size_t begin, size_t end, void *partial) {
#ifdef X86_64
    enum { LEAST_TO_STREAM = 1 << 23, STREAMED = 256 };
    if (job->size >= LEAST_TO_STREAM) {
        /* In place, the lines are read anyway. The block size stays the same, since it sets the order of the sums. */
        int in_place = job->out == job->x || job->out == job->gradients;
        _Alignas(64) float block[STREAMED];
        Job part = *job;
        for (size_t at = begin; at < end; at += STREAMED) {
            size_t count = smaller(end - at, STREAMED);
            if (!in_place) part.out = block, part.out_start = at;
            loop(&part, at, at + count, partial);
            if (!in_place) stream((float *)job->out + at, block, count);
        }
        _mm_sfence();
        return;
    }
#endif
    loop(job, begin, end, partial);
}

static void simulate(const Job *job, size_t begin, size_t end, void *partial) {
    streaming(simulate_directly, job, begin, end, partial);
}

static void gradient(const Job *job, size_t begin, size_t end, void *partial) {
    streaming(gradient_directly, job, begin, end, partial);
}

INLINE void widen(float *low, float *high, float least, float most) {
    *low = at_most(*low, least);
    *high = at_least(*high, most);
}

static void ranges(const Job *job, size_t begin, size_t end, void *partial) {
    float *minima = partial, *maxima = minima + job->width;
    EACH(i, job->width) minima[i] = UNBOUNDED, maxima[i] = -UNBOUNDED;
    EACH_SPAN(span) {
        const float *x = (const float *)job->x + span.at;
        float *low = minima + span.entry, *high = maxima + span.entry;
        if (job->run == 1) {
            EACH(i, span.count) widen(low + i, high + i, x[i], x[i]);
        } else if (span.count < LANES) {
            for (size_t i = 0; i < span.count; i++) widen(low, high, x[i], x[i]);
        } else {
            float lows[LANES], highs[LANES];
            EACH(i, LANES) lows[i] = UNBOUNDED, highs[i] = -UNBOUNDED;
            EACH_IN_LANES(span.count, widen(lows + lane, highs + lane, x[i], x[i]));
            EACH(i, LANES / 2) widen(lows + i, highs + i, lows[i + LANES / 2], highs[i + LANES / 2]);
            EACH(i, LANES / 4) widen(lows + i, highs + i, lows[i + LANES / 4], highs[i + LANES / 4]);
            for (size_t i = 0; i < LANES / 4; i++) widen(low, high, lows[i], highs[i]);
        }
    }
}

INLINE int32_t quantized(float x, Grid grid, Rule rule) {
    float steps = rintf(x / grid.step);
    return (int32_t)at_most(at_least((steps == steps ? steps : 0.0f) + grid.zero, rule.lowest), rule.highest);
}

static void quantize(const Job *job, size_t begin, size_t end, void *partial) {
    const float *x = job->x;
    void *out = job->out;
    Rule rule = job->rule;
    (void)partial;
    if (job->type == TYPE_INT16) EACH_ELEMENT(0, ((int16_t *)out)[i] = (int16_t)quantized(x[i], grid, rule));
    else EACH_ELEMENT(0, ((uint8_t *)out)[i] = (uint8_t)quantized(x[i], grid, rule)); /* The same bits as int8. */
}

static void dequantize(const Job *job, size_t begin, size_t end, void *partial) {
    const void *q = job->x;
    float *out = job->out;
    (void)partial;
    switch (job->type) {
    case TYPE_INT8: EACH_ELEMENT(0, out[i] = (((const int8_t *)q)[i] - grid.zero) * grid.step); break;
    case TYPE_UINT8: EACH_ELEMENT(0, out[i] = (((const uint8_t *)q)[i] - grid.zero) * grid.step); break;
    default: EACH_ELEMENT(0, out[i] = (((const int16_t *)q)[i] - grid.zero) * grid.step);
    }
}

static void histogram(const float *x, size_t size, double low, double factor, int bins, int64_t *counts, int copies) {
    int32_t slots[BLOCK];
    int32_t row = copies == HISTOGRAM_COPIES ? bins + 1 : 0;
    double last = bins - 1;
    for (size_t start = 0; start < size; start += BLOCK, x += BLOCK) {
        size_t count = smaller(size - start, BLOCK);
        EACH(i, count) {
            double position = (x[i] - low) * factor;
            position = position > 0 ? position : 0;
            int32_t bin = (int32_t)(position < last ? position : last);
            slots[i] = (x[i] == x[i] ? bin : bins) + (int32_t)((uint32_t)i % HISTOGRAM_COPIES) * row;
        }
        for (size_t i = 0; i < count; i++) counts[slots[i]]++;
    }
}

static void moments(const float *x, size_t rows, size_t step, size_t width, float *out) {
    const float largest = 1e15f;
    EACH(i, 3 * width) out[i] = 0;
    for (size_t row = 0; row < rows; row++) {
        const float *values = x + row * step;
        EACH(i, width) {
            float value = values[i] == values[i] ? at_least(at_most(values[i], largest), -largest) : 0.0f;
            out[i] += value;
            out[width + i] += value * value;
            out[2 * width + i] += (value != 0) & (value != 6) ? 1.0f : 0.0f;
        }
    }
}

typedef struct {
    double signal[LANES], noise[LANES], total[LANES], worst[LANES];
} ErrorLanes;

/* `careful` costs twice the time, and matters only where something is not finite. */
INLINE void add_error(ErrorLanes *sums, size_t lane, double expected, double actual, int careful) {
    double error = careful && actual == expected ? 0 : actual - expected;
    int is_finite = !careful || fabs(error) < INFINITY;
    double size = is_finite ? fabs(error) : INFINITY;
    sums->signal[lane] += !careful || fabs(expected) < INFINITY ? expected * expected : 0;
    sums->noise[lane] += size * size;
    sums->total[lane] += is_finite ? error : 0;
    sums->worst[lane] = sums->worst[lane] > size ? sums->worst[lane] : size;
}

/* Elements [start, start + count) as floats, in `block` unless they are floats already. */
static const float *floats_at(const void *array, int type, size_t start, size_t count, float *block) {
    switch (type) {
    case TYPE_INT8: EACH(i, count) block[i] = ((const int8_t *)array)[start + i]; return block;
    case TYPE_UINT8: EACH(i, count) block[i] = ((const uint8_t *)array)[start + i]; return block;
    case TYPE_INT16: EACH(i, count) block[i] = ((const int16_t *)array)[start + i]; return block;
    default: return (const float *)array + start;
    }
}

INLINE ErrorSums gathered(ErrorLanes *lanes) {
    ErrorSums sums = {lane_sum(lanes->signal), lane_sum(lanes->noise), lane_sum(lanes->total), 0};
    for (size_t i = 0; i < LANES; i++) sums.worst = sums.worst < lanes->worst[i] ? lanes->worst[i] : sums.worst;
    return sums;
}

INLINE ErrorSums sum_errors(const float *expected, const void *actual, int type, size_t size, double scale,
                            double zero_point, int careful) {
    ErrorLanes lanes = {{0}, {0}, {0}, {0}};
    float block[BLOCK];
    for (size_t first = 0; first < size; first += BLOCK, expected += BLOCK) {
        size_t count = smaller(size - first, BLOCK);
        const float *values = floats_at(actual, type, first, count, block);
        EACH_IN_LANES(count, add_error(&lanes, lane, expected[i], (values[i] - zero_point) * scale, careful));
    }
    return gathered(&lanes);
}

static ErrorSums error_sums(const float *expected, const void *actual, int type, size_t size, double scale,
                            double zero_point) {
    ErrorSums sums = sum_errors(expected, actual, type, size, scale, zero_point, 0);
    return sums.noise < INFINITY ? sums : sum_errors(expected, actual, type, size, scale, zero_point, 1);
}

/* Part of a stored tensor and of its two references, each clipped to its channel's LOW and HIGH. */
typedef struct {
    float actual[BLOCK], expected[BLOCK], local[BLOCK], lsb[BLOCK];
} Compared;

INLINE void compare(Compared *block, size_t i, float stored, float expected, float local, Grid grid, Rule rule) {
    block->actual[i] = at_least(at_most((stored - grid.zero) * grid.step, grid.high), grid.low);
    block->expected[i] = at_least(at_most(expected, grid.high), grid.low);
    block->local[i] = at_least(at_most(local, grid.high), grid.low);
    float least = (rule.lowest - grid.zero) * grid.step, most = (rule.highest - grid.zero) * grid.step;
    float lsb = fabsf(block->actual[i] - at_least(at_most(block->local[i], most), least)) / grid.step;
    block->lsb[i] = lsb == lsb ? lsb : UNBOUNDED;
}

INLINE StoredErrors sum_stored_errors(const Job *job, const float *expected, const float *local, int careful) {
    ErrorLanes cumulative = {{0}, {0}, {0}, {0}}, per_layer = cumulative;
    float lsb[LANES] = {0}, converted[BLOCK];
    Compared block;
    Rule rule = job->rule;
    for (size_t begin = 0; begin < job->size; begin += BLOCK) {
        size_t count = smaller(job->size - begin, BLOCK), end = begin + count;
        const float *stored = floats_at(job->x, job->type, begin, count, converted);
        EACH_ELEMENT(0, compare(&block, i - begin, stored[i - begin], expected[i], local[i], grid, rule));
        EACH_IN_LANES(count, add_error(&cumulative, lane, block.expected[i], block.actual[i], careful));
        EACH_IN_LANES(count, add_error(&per_layer, lane, block.local[i], block.actual[i], careful));
        EACH_IN_LANES(count, lsb[lane] = at_least(lsb[lane], block.lsb[i]));
    }
    StoredErrors errors = {gathered(&cumulative), gathered(&per_layer), 0};
    for (size_t i = 0; i < LANES; i++) errors.max_lsb = at_least(errors.max_lsb, lsb[i]);
    return errors;
}

static StoredErrors stored_errors(const Job *job, const float *expected, const float *local) {
    StoredErrors errors = sum_stored_errors(job, expected, local, 0);
    double noise = errors.cumulative.noise + errors.per_layer.noise;
    return noise < INFINITY ? errors : sum_stored_errors(job, expected, local, 1);
}

#define DEFINE_LOOPS(name)                                                                      \
    const Loops name##_loops = {#name,      make_grids, simulate, gradient,   ranges, quantize, \
                                dequantize, histogram,  moments,  error_sums, stored_errors}
#define EXPAND_AND_DEFINE_LOOPS(name) DEFINE_LOOPS(name)
EXPAND_AND_DEFINE_LOOPS(INSTRUCTION_SET);
