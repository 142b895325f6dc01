/* The CUDA kernels, which cuda.py compiles through CuPy and launches.
 *
 * An array is (outer, channels, inner). Each thread stays within one channel, so it works out its grid once. Threads
 * are numbered as (groups, channels, lanes): group g takes every groups-th outer index from g on, and lane l every
 * lanes-th inner index from l on. Neighbouring threads thus touch neighbouring elements, whichever the channel axis is.
 *
 * A reduction has no atomics: each thread writes its own result, and `fold` shrinks those in a fixed order.
 */
#include "arithmetic.h"

#define BATCH 4 /* Loads in flight for each thread, to cover the latency of memory. */

typedef long long Index;

/* One thread's way through its elements. */
struct Walk {
    Index thread, threads, channel;
    Index at, run_end, size;             /* Positions in the flat array. */
    Index lanes, to_run_end, to_next_run; /* Distances. */
};

#define WALK_PARAMETERS Index outer, Index channels, Index inner, Index groups, Index lanes
#define RANGE_PARAMETERS                                                                                       \
    const float *minima, const float *maxima, float minimum, float maximum, int form, float lowest, float highest, \
        int clamp

INLINE Walk start_walk(WALK_PARAMETERS) {
    Walk walk;
    walk.thread = (Index)blockIdx.x * blockDim.x + threadIdx.x;
    walk.threads = groups * channels * lanes;
    Index run = walk.thread / lanes, lane = walk.thread - run * lanes;
    walk.channel = channels == 1 ? 0 : run % channels;
    walk.at = run * inner + lane;
    walk.run_end = (run + 1) * inner;
    walk.size = outer * channels * inner;
    walk.lanes = lanes;
    walk.to_run_end = inner - lane;
    walk.to_next_run = groups * channels * inner;
    return walk;
}

#define START_WALK                                                 \
    Walk walk = start_walk(outer, channels, inner, groups, lanes); \
    if (walk.thread >= walk.threads) return

/* Bounds come by value when they are scalars on the host, which saves a transfer. */
#define CHANNEL_GRID \
    make_grid(minima ? minima[walk.channel] : minimum, maxima ? maxima[walk.channel] : maximum, \
              Rule{form, lowest, highest, clamp})

/* Fills `at` with the next positions, some of which may be past the end. False when all are. */
INLINE bool next_batch(Walk &walk, Index (&at)[BATCH]) {
#pragma unroll
    for (int k = 0; k < BATCH; k++) {
        at[k] = walk.at;
        walk.at += walk.lanes;
        if (walk.at >= walk.run_end) {
            walk.run_end += walk.to_next_run;
            walk.at = walk.run_end - walk.to_run_end;
        }
    }
    return at[0] < walk.size;
}

#define EACH_BATCH for (Index at[BATCH]; next_batch(walk, at);)
#define EACH_IN_BATCH _Pragma("unroll") for (int k = 0; k < BATCH; k++) if (at[k] < walk.size)

extern "C" __global__ void simulate(const float *x, float *out, RANGE_PARAMETERS, WALK_PARAMETERS) {
    START_WALK;
    Grid grid = CHANNEL_GRID;
    EACH_BATCH {
        float values[BATCH];
        EACH_IN_BATCH values[k] = x[at[k]];
        EACH_IN_BATCH out[at[k]] = simulated(values[k], grid, form);
    }
}

/* `partials`, if given, gets two rows with a sum for each thread. */
extern "C" __global__ void gradient(const float *gradients, const float *x, float *out, double *partials,
                                    RANGE_PARAMETERS, WALK_PARAMETERS) {
    START_WALK;
    Grid grid = CHANNEL_GRID;
    double below = 0, above = 0;
    EACH_BATCH {
        float incoming[BATCH], values[BATCH];
        EACH_IN_BATCH incoming[k] = gradients[at[k]], values[k] = x[at[k]];
        EACH_IN_BATCH {
            out[at[k]] = input_share(incoming[k], values[k], grid);
            if (partials) {
                below += minimum_share(incoming[k], values[k], grid);
                above += maximum_share(incoming[k], values[k], grid);
            }
        }
    }
    if (partials) {
        partials[walk.thread] = grid.off != 0 ? 0 : below;
        partials[walk.threads + walk.thread] = grid.off != 0 ? 0 : above;
    }
}

/* `partials` gets two rows: each thread's least and greatest value. */
extern "C" __global__ void ranges(const float *x, double *partials, WALK_PARAMETERS) {
    START_WALK;
    float low = UNBOUNDED, high = -UNBOUNDED;
    EACH_BATCH {
        float values[BATCH];
        EACH_IN_BATCH values[k] = x[at[k]];
        EACH_IN_BATCH low = at_most(low, values[k]), high = at_least(high, values[k]);
    }
    partials[walk.thread] = low;
    partials[walk.threads + walk.thread] = high;
}

/* Reduces two rows of sums, or of min and max, to two shorter ones: into `partials`, or finally into `out`. */
extern "C" __global__ void fold(const double *rows, double *partials, float *out, int min_max, WALK_PARAMETERS) {
    START_WALK;
    double first = min_max ? UNBOUNDED : 0, second = min_max ? -UNBOUNDED : 0;
    EACH_BATCH {
        double firsts[BATCH], seconds[BATCH];
        EACH_IN_BATCH firsts[k] = rows[at[k]], seconds[k] = rows[walk.size + at[k]];
        EACH_IN_BATCH {
            first = min_max ? fmin(first, firsts[k]) : first + firsts[k];
            second = min_max ? fmax(second, seconds[k]) : second + seconds[k];
        }
    }
    if (out) out[walk.thread] = (float)first, out[walk.threads + walk.thread] = (float)second;
    else partials[walk.thread] = first, partials[walk.threads + walk.thread] = second;
}
