/* Lays a job out in memory, cuts it into chunks and runs those on threads. Include Python.h first. */
#ifndef FQTOOL_SCHEDULE_H
#define FQTOOL_SCHEDULE_H

#include <string.h>

#include "pool.h"
#include "processor.h"

#define MOST_CHUNKS 64
#define LEAST_CHUNK (1 << 16)
#define LEAST_FOR_A_THREAD (1 << 17) /* Fewer elements are done before a thread has woken up. */
#define LEAST_WITHOUT_GIL (1 << 12)  /* Fewer are done before another thread could use the GIL. */

/* Layout in spec.py. */
typedef struct {
    Py_ssize_t outer, channels, inner;
} Layout;

/* Short runs make short loops, so there the table gets an entry for each element of one or more whole rows. */
static void lay_out(Job *job, Layout layout) {
    size_t outer = (size_t)layout.outer, channels = (size_t)layout.channels, inner = (size_t)layout.inner;
    size_t row = channels * inner;
    job->size = outer * row;
    job->width = channels;
    job->run = channels == 1 ? job->size : inner;
    if (channels == 1 || (inner > 1 && (inner >= 128 || outer < 16 || row > (1 << 14)))) return;
    job->run = 1;
    job->width = row;
    while ((job->width < 512 || (job->width % 16 && job->width < 1024)) && job->width * 32 <= job->size)
        job->width *= 2;
}

/* How many consecutive table entries belong to one channel. */
static size_t entries_in_a_run(const Job *job, Layout layout) { return job->run == 1 ? (size_t)layout.inner : 1; }

/* Spreads a field of the table, which starts with one value for each channel, over the table's width. */
static void spread(const Job *job, Layout layout, int field) {
    float *values = job->table + (size_t)field * job->width;
    size_t repeats = entries_in_a_run(job, layout), filled = (size_t)layout.channels * repeats;
    for (size_t channel = (size_t)layout.channels; repeats > 1 && channel--;)
        for (size_t i = repeats; i--;) values[channel * repeats + i] = values[channel];
    for (; filled < job->width; filled *= 2) memcpy(values + filled, values, filled * sizeof(float));
}

typedef struct {
    Loop *loop;
    const Job *job;
    uint64_t float_mode;
    size_t chunks, chunk_size, next;
    char *partials; /* `partial_size` bytes for each chunk, or NULL. */
    size_t partial_size;
    PyThread_type_lock next_lock;
} Schedule;

/* The chunks follow from the shape alone, so sums are the same for any number of threads. */
static void cut_into_chunks(Schedule *schedule) {
    const Job *job = schedule->job;
    size_t size = Py_MAX(job->size / MOST_CHUNKS + 1, LEAST_CHUNK);
    if (schedule->partial_size) size = Py_MAX(size, 64 * job->width); /* Keeps the partial results small. */
    schedule->chunk_size = (size + 63) / 64 * 64;
    schedule->chunks = (job->size + schedule->chunk_size - 1) / schedule->chunk_size;
}

static void work(void *argument) {
    Schedule *schedule = argument;
    uint64_t own_mode = float_mode();
    set_float_mode(schedule->float_mode);
    for (;;) {
        if (schedule->next_lock) wait_for(schedule->next_lock);
        size_t chunk = schedule->next++;
        if (schedule->next_lock) PyThread_release_lock(schedule->next_lock);
        if (chunk >= schedule->chunks) break;
        size_t begin = chunk * schedule->chunk_size, end = Py_MIN(begin + schedule->chunk_size, schedule->job->size);
        char *partial = schedule->partials ? schedule->partials + chunk * schedule->partial_size : NULL;
        if (partial) memset(partial, 0, schedule->partial_size);
        schedule->loop(schedule->job, begin, end, partial);
    }
    set_float_mode(own_mode);
}

static PyThreadState *release_gil(size_t size) { return size >= LEAST_WITHOUT_GIL ? PyEval_SaveThread() : NULL; }

static void retake_gil(PyThreadState *state) {
    if (state) PyEval_RestoreThread(state);
}

static void run_schedule(Schedule *schedule, size_t threads) {
    size_t workers = 0;
    threads = Py_MIN(threads, Py_MIN(schedule->chunks, schedule->job->size / LEAST_FOR_A_THREAD));
    if (threads > 1 && (schedule->next_lock = PyThread_allocate_lock())) workers = take_workers(threads - 1);
    PyThreadState *state = release_gil(schedule->job->size);
    run_with_workers(workers, work, schedule);
    retake_gil(state);
    return_workers(workers);
    if (schedule->next_lock) PyThread_free_lock(schedule->next_lock);
}

#endif
