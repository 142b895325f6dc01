/* What module.c hands to the loops. */
#ifndef FQTOOL_JOB_H
#define FQTOOL_JOB_H

#include <stddef.h>
#include <stdint.h>

#include "arithmetic.h"

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define X86_64
#include <immintrin.h>
#endif

enum { TYPE_FLOAT32, TYPE_INT8, TYPE_UINT8, TYPE_INT16, TYPE_INT64 };

/* A table holds one row of `width` floats for each field of Grid, so that vectors can be loaded from it. */
enum { LOW, HIGH, FACTOR, ZERO, STEP, OFF, FIELDS };

/* A pass over a flat array, in which element i takes its parameters from entry (i / run) % width of the table. */
typedef struct {
    size_t size, width, run;
    float *table;
    Rule rule;
    int any_off; /* Whether any grid is. */
    int type; /* Of the integers, for quantize, dequantize and stored_errors. */
    const void *x;
    const float *gradients;
    void *out;
    size_t out_start; /* The element that `out` starts at, for simulate and gradient. */
} Job;

/* Does the elements [begin, end). A reduction leaves two rows of `width` results in `partial`; sums add to it. */
typedef void Loop(const Job *job, size_t begin, size_t end, void *partial);

typedef struct {
    double signal, noise, total, worst;
} ErrorSums;

typedef struct {
    ErrorSums cumulative, per_layer;
    float max_lsb;
} StoredErrors;

/* Equal values in a row would wait on one counter, so a large histogram is counted in this many copies. */
#define HISTOGRAM_COPIES 4

/* loops.c, as compiled for one instruction set. */
typedef struct {
    const char *name;
    void (*make_grids)(const Job *job, const float *minima, const float *maxima, size_t channels);
    Loop *simulate, *gradient, *ranges, *quantize, *dequantize;
    /* Adds to `copies` rows of `bins + 1` counters, of which the last is for NaN. */
    void (*histogram)(const float *x, size_t size, double low, double factor, int bins, int64_t *counts, int copies);
    /* Three rows of `width` sums over `rows` rows of x that lie `step` elements apart. */
    void (*moments)(const float *x, size_t rows, size_t step, size_t width, float *out);
    ErrorSums (*error_sums)(const float *expected, const void *actual, int type, size_t size, double scale,
                            double zero_point);
    StoredErrors (*stored_errors)(const Job *job, const float *expected, const float *local);
} Loops;

#endif
