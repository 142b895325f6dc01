/* fqtool.core.kernels._native: the functions of reference.py, for aligned C-contiguous buffers. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "schedule.h"

#define CACHE_LINE 64 /* A vector that lies across two takes twice as long to load. */

static const Loops *loops = &baseline_loops;
static size_t most_threads = 1;

/* What one call holds until it returns. After a failure, which sets an exception, the helpers below do nothing. */
typedef struct {
    Py_buffer views[7];
    void *blocks[3];
    int view_count, block_count, failed;
} Call;

static PyObject *finish(Call *call, PyObject *result) {
    while (call->view_count) PyBuffer_Release(&call->views[--call->view_count]);
    while (call->block_count) PyMem_Free(call->blocks[--call->block_count]);
    if (result || PyErr_Occurred()) return result;
    Py_INCREF(Py_None);
    return Py_None;
}

static void require(Call *call, int condition, const char *message) {
    if (condition || call->failed) return;
    PyErr_SetString(PyExc_ValueError, message);
    call->failed = 1;
}

static void *allocate(Call *call, size_t bytes) {
    if (call->failed) return NULL;
    char *block = call->blocks[call->block_count++] = PyMem_Malloc(bytes + CACHE_LINE);
    if (block) return block + (CACHE_LINE - (uintptr_t)block % CACHE_LINE);
    call->failed = 1;
    return PyErr_NoMemory();
}

typedef struct {
    void *data;
    size_t size;
    int type;
} Array;

#define ONLY(type) (1 << (type))
#define INTEGERS (ONLY(TYPE_INT8) | ONLY(TYPE_UINT8) | ONLY(TYPE_INT16))

static int type_of(const Py_buffer *view) {
    const char *format = view->format + (view->format[0] == '=' || view->format[0] == (PY_BIG_ENDIAN ? '>' : '<'));
    switch (format[0]) {
    case 'f': return TYPE_FLOAT32;
    case 'b': return TYPE_INT8;
    case 'B': return TYPE_UINT8;
    case 'h': return TYPE_INT16;
    case 'l':
    case 'q': return view->itemsize == 8 ? TYPE_INT64 : -1;
    default: return -1;
    }
}

static Array borrow(Call *call, PyObject *object, int types, int flags) {
    Array array = {NULL, 0, TYPE_FLOAT32};
    Py_buffer *view = &call->views[call->view_count];
    if (call->failed || PyObject_GetBuffer(object, view, flags | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0) {
        call->failed = 1;
        return array;
    }
    call->view_count++;
    array.type = type_of(view);
    require(call, array.type >= 0 && (types & ONLY(array.type)), "an array has the wrong type");
    if (call->failed) return array;
    require(call, !view->len || (uintptr_t)view->buf % (size_t)view->itemsize == 0, "an array is not aligned");
    array.data = view->buf;
    array.size = (size_t)(view->len / view->itemsize);
    return array;
}

static float *borrow_floats(Call *call, PyObject *object, size_t size, int flags) {
    Array array = borrow(call, object, ONLY(TYPE_FLOAT32), flags);
    require(call, array.size == size, "an array has the wrong size");
    return array.data;
}

static Job start_job(Call *call, Array x, Layout layout) {
    Job job = {0};
    double size = (double)layout.outer * (double)layout.channels * (double)layout.inner;
    require(call, layout.outer > 0 && layout.channels > 0 && layout.inner > 0 && size == (double)x.size,
            "the layout does not fit the array");
    if (!call->failed) lay_out(&job, layout);
    job.x = x.data;
    return job;
}

/* Runs the job. For a reduction, the schedule then has each chunk's two rows of results of `result_size` bytes. */
static Schedule run(Call *call, Loop *loop, const Job *job, size_t threads, uint64_t mode, size_t result_size) {
    Schedule schedule = {loop, job, float_mode() | mode, 0, 0, 0, NULL, 2 * job->width * result_size, NULL};
    if (call->failed) return schedule;
    cut_into_chunks(&schedule);
    if (result_size) schedule.partials = allocate(call, schedule.chunks * schedule.partial_size);
    if (!call->failed) run_schedule(&schedule, threads);
    return schedule;
}

static void tabulate_grids(Call *call, Job *job, Layout layout, PyObject *minima, PyObject *maxima) {
    const float *lows = borrow_floats(call, minima, (size_t)layout.channels, PyBUF_SIMPLE);
    const float *highs = borrow_floats(call, maxima, (size_t)layout.channels, PyBUF_SIMPLE);
    if (!(job->table = allocate(call, FIELDS * job->width * sizeof(float)))) return;
    uint64_t mode = float_mode();
    set_float_mode(mode | FLUSH_SUBNORMALS);
    loops->make_grids(job, lows, highs, (size_t)layout.channels);
    set_float_mode(mode);
    for (size_t i = 0; i < (size_t)layout.channels; i++) job->any_off |= job->table[OFF * job->width + i] != 0;
    for (int field = 0; field < FIELDS; field++) spread(job, layout, field);
}

/* Fills a field from one value, or from one for each channel. */
static void tabulate(Call *call, Job *job, Layout layout, int field, PyObject *object) {
    size_t channels = (size_t)layout.channels;
    Array values = borrow(call, object, ONLY(TYPE_FLOAT32), PyBUF_SIMPLE);
    require(call, values.size == 1 || values.size == channels, "an array has the wrong size");
    if (!job->table) job->table = allocate(call, FIELDS * job->width * sizeof(float));
    if (call->failed) return;
    for (size_t i = 0; i < channels; i++)
        job->table[(size_t)field * job->width + i] = ((float *)values.data)[values.size == 1 ? 0 : i];
    spread(job, layout, field);
}

#define LAYOUT(layout) &layout.outer, &layout.channels, &layout.inner
#define RULE(rule) &rule.form, &rule.lowest, &rule.highest, &rule.clamp
#define SUMS(sums) sums.signal, sums.noise, sums.total, sums.worst
#define FUNCTION(name) static PyObject *name(PyObject *Py_UNUSED(module), PyObject *args)

FUNCTION(simulate) {
    PyObject *x, *minima, *maxima, *out;
    Layout layout;
    Rule rule;
    if (!PyArg_ParseTuple(args, "O(nnn)OO(iffp)O", &x, LAYOUT(layout), &minima, &maxima, RULE(rule), &out)) return NULL;
    Call call = {0};
    Job job = start_job(&call, borrow(&call, x, ONLY(TYPE_FLOAT32), PyBUF_SIMPLE), layout);
    job.rule = rule;
    job.out = borrow_floats(&call, out, job.size, PyBUF_WRITABLE);
    tabulate_grids(&call, &job, layout, minima, maxima);
    run(&call, loops->simulate, &job, most_threads, FLUSH_SUBNORMALS, 0);
    return finish(&call, NULL);
}

static void gather_sums(const Schedule *schedule, Layout layout, float *sums) {
    const Job *job = schedule->job;
    size_t channels = (size_t)layout.channels, repeats = entries_in_a_run(job, layout);
    double *totals = (double *)schedule->partials;
    for (size_t chunk = 1; chunk < schedule->chunks; chunk++)
        for (size_t i = 0; i < 2 * job->width; i++) totals[i] += totals[chunk * 2 * job->width + i];
    for (int side = 0; side < 2; side++, totals += job->width) {
        for (size_t channel = 0; channel < channels; channel++) {
            double sum = 0;
            for (size_t first = channel * repeats; first < job->width; first += channels * repeats)
                for (size_t i = first; i < first + repeats; i++) sum += totals[i];
            *sums++ = job->table[OFF * job->width + channel * repeats] != 0 ? 0.0f : (float)sum;
        }
    }
}

FUNCTION(gradient) {
    PyObject *gradients, *x, *minima, *maxima, *out, *sums;
    Layout layout;
    Rule rule;
    if (!PyArg_ParseTuple(args, "OO(nnn)OO(iffp)OO", &gradients, &x, LAYOUT(layout), &minima, &maxima, RULE(rule), &out,
                          &sums))
        return NULL;
    Call call = {0};
    Job job = start_job(&call, borrow(&call, x, ONLY(TYPE_FLOAT32), PyBUF_SIMPLE), layout);
    job.rule = rule;
    job.gradients = borrow_floats(&call, gradients, job.size, PyBUF_SIMPLE);
    job.out = borrow_floats(&call, out, job.size, PyBUF_WRITABLE);
    float *totals = sums == Py_None ? NULL : borrow_floats(&call, sums, 2 * (size_t)layout.channels, PyBUF_WRITABLE);
    tabulate_grids(&call, &job, layout, minima, maxima);
    Schedule done = run(&call, loops->gradient, &job, most_threads, FLUSH_SUBNORMALS, totals ? sizeof(double) : 0);
    if (totals && !call.failed) gather_sums(&done, layout, totals);
    return finish(&call, NULL);
}

static void gather_ranges(const Schedule *schedule, Layout layout, float *out) {
    size_t width = schedule->job->width, channels = (size_t)layout.channels;
    size_t repeats = entries_in_a_run(schedule->job, layout);
    float *lows = (float *)schedule->partials, *highs = lows + width;
    for (size_t offset = 2 * width; offset < schedule->chunks * 2 * width; offset += 2 * width) {
        for (size_t i = 0; i < width; i++) lows[i] = at_most(lows[i], lows[offset + i]);
        for (size_t i = 0; i < width; i++) highs[i] = at_least(highs[i], highs[offset + i]);
    }
    for (size_t channel = 0; channel < channels; channel++) {
        float low = UNBOUNDED, high = -UNBOUNDED;
        for (size_t first = channel * repeats; first < width; first += channels * repeats)
            for (size_t i = first; i < first + repeats; i++)
                low = at_most(low, lows[i]), high = at_least(high, highs[i]);
        out[channel] = low;
        out[channels + channel] = high;
    }
}

FUNCTION(ranges) {
    PyObject *x, *out;
    Layout layout;
    int threaded;
    if (!PyArg_ParseTuple(args, "O(nnn)Op", &x, LAYOUT(layout), &out, &threaded)) return NULL;
    Call call = {0};
    Job job = start_job(&call, borrow(&call, x, ONLY(TYPE_FLOAT32), PyBUF_SIMPLE), layout);
    float *bounds = borrow_floats(&call, out, 2 * (size_t)layout.channels, PyBUF_WRITABLE);
    Schedule done = run(&call, loops->ranges, &job, threaded ? most_threads : 1, 0, sizeof(float));
    if (!call.failed) gather_ranges(&done, layout, bounds);
    return finish(&call, NULL);
}

static PyObject *min_max(PyObject *Py_UNUSED(module), PyObject *object) {
    Call call = {0};
    Array x = borrow(&call, object, ONLY(TYPE_FLOAT32), PyBUF_SIMPLE);
    if (call.failed) return finish(&call, NULL);
    Job job = {.size = x.size, .width = 1, .run = x.size + 1, .x = x.data};
    float bounds[2];
    PyThreadState *state = release_gil(x.size);
    loops->ranges(&job, 0, x.size, bounds);
    retake_gil(state);
    return finish(&call, Py_BuildValue("dd", (double)bounds[0], (double)bounds[1]));
}

FUNCTION(quantize) {
    PyObject *x, *scales, *zero_points, *out;
    Layout layout;
    Rule rule = {0};
    if (!PyArg_ParseTuple(args, "O(nnn)OOOff", &x, LAYOUT(layout), &scales, &zero_points, &out, &rule.lowest,
                          &rule.highest))
        return NULL;
    Call call = {0};
    Job job = start_job(&call, borrow(&call, x, ONLY(TYPE_FLOAT32), PyBUF_SIMPLE), layout);
    Array integers = borrow(&call, out, INTEGERS, PyBUF_WRITABLE);
    require(&call, integers.size == job.size, "an array has the wrong size");
    job.rule = rule;
    job.out = integers.data;
    job.type = integers.type;
    tabulate(&call, &job, layout, STEP, scales);
    tabulate(&call, &job, layout, ZERO, zero_points);
    run(&call, loops->quantize, &job, 1, 0, 0);
    return finish(&call, NULL);
}

FUNCTION(dequantize) {
    PyObject *q, *scales, *zero_points, *out;
    Layout layout;
    if (!PyArg_ParseTuple(args, "O(nnn)OOO", &q, LAYOUT(layout), &scales, &zero_points, &out)) return NULL;
    Call call = {0};
    Array integers = borrow(&call, q, INTEGERS, PyBUF_SIMPLE);
    Job job = start_job(&call, integers, layout);
    job.out = borrow_floats(&call, out, job.size, PyBUF_WRITABLE);
    job.type = integers.type;
    tabulate(&call, &job, layout, STEP, scales);
    tabulate(&call, &job, layout, ZERO, zero_points);
    run(&call, loops->dequantize, &job, 1, 0, 0);
    return finish(&call, NULL);
}

FUNCTION(histogram) {
    PyObject *values, *out;
    double low, factor;
    if (!PyArg_ParseTuple(args, "OddO", &values, &low, &factor, &out)) return NULL;
    Call call = {0};
    Array x = borrow(&call, values, ONLY(TYPE_FLOAT32), PyBUF_SIMPLE);
    Array bins = borrow(&call, out, ONLY(TYPE_INT64), PyBUF_WRITABLE);
    require(&call, bins.size > 0 && bins.size < INT32_MAX / HISTOGRAM_COPIES, "too few or too many bins");
    size_t row = bins.size + 1, copies = x.size > 4 * row ? HISTOGRAM_COPIES : 1;
    int64_t *counts = allocate(&call, copies * row * sizeof(int64_t)), *totals = bins.data;
    if (call.failed) return finish(&call, NULL);
    PyThreadState *state = release_gil(x.size);
    memset(counts, 0, copies * row * sizeof(int64_t));
    loops->histogram(x.data, x.size, low, factor, (int)bins.size, counts, (int)copies);
    memcpy(totals, counts, bins.size * sizeof(int64_t));
    for (size_t copy = 1; copy < copies; copy++)
        for (size_t i = 0; i < bins.size; i++) totals[i] += counts[copy * row + i];
    retake_gil(state);
    return finish(&call, NULL);
}

FUNCTION(moments) {
    PyObject *values, *out;
    Py_ssize_t width, first, stride;
    if (!PyArg_ParseTuple(args, "OnnnO", &values, &width, &first, &stride, &out)) return NULL;
    Call call = {0};
    Array x = borrow(&call, values, ONLY(TYPE_FLOAT32), PyBUF_SIMPLE);
    require(&call, width > 0 && x.size % (size_t)width == 0, "the width does not fit the array");
    if (call.failed) return finish(&call, NULL);
    size_t rows = x.size / (size_t)width;
    require(&call, first >= 0 && (size_t)first < rows && stride > 0 && (size_t)stride <= rows, "no such rows");
    float *sums = borrow_floats(&call, out, 3 * (size_t)width, PyBUF_WRITABLE);
    if (call.failed) return finish(&call, NULL);
    size_t count = (rows - (size_t)first - 1) / (size_t)stride + 1;
    PyThreadState *state = release_gil(count * (size_t)width);
    loops->moments((const float *)x.data + first * width, count, (size_t)(stride * width), (size_t)width, sums);
    retake_gil(state);
    return finish(&call, NULL);
}

FUNCTION(error_sums) {
    PyObject *first, *second;
    double scale, zero_point;
    if (!PyArg_ParseTuple(args, "OOdd", &first, &second, &scale, &zero_point)) return NULL;
    Call call = {0};
    Array actual = borrow(&call, second, ONLY(TYPE_FLOAT32) | INTEGERS, PyBUF_SIMPLE);
    const float *expected = borrow_floats(&call, first, actual.size, PyBUF_SIMPLE);
    if (call.failed) return finish(&call, NULL);
    PyThreadState *state = release_gil(actual.size);
    ErrorSums sums = loops->error_sums(expected, actual.data, actual.type, actual.size, scale, zero_point);
    retake_gil(state);
    return finish(&call, Py_BuildValue("dddd", SUMS(sums)));
}

FUNCTION(stored_errors) {
    PyObject *q, *scales, *zero_points, *lows, *highs, *first, *second;
    Layout layout;
    Rule rule = {0};
    if (!PyArg_ParseTuple(args, "O(nnn)OO(OO)(ff)OO", &q, LAYOUT(layout), &scales, &zero_points, &lows, &highs,
                          &rule.lowest, &rule.highest, &first, &second))
        return NULL;
    Call call = {0};
    Array integers = borrow(&call, q, INTEGERS, PyBUF_SIMPLE);
    Job job = start_job(&call, integers, layout);
    job.rule = rule;
    job.type = integers.type;
    const float *expected = borrow_floats(&call, first, job.size, PyBUF_SIMPLE);
    const float *local = borrow_floats(&call, second, job.size, PyBUF_SIMPLE);
    tabulate(&call, &job, layout, STEP, scales);
    tabulate(&call, &job, layout, ZERO, zero_points);
    tabulate(&call, &job, layout, LOW, lows);
    tabulate(&call, &job, layout, HIGH, highs);
    if (call.failed) return finish(&call, NULL);
    PyThreadState *state = release_gil(job.size);
    StoredErrors found = loops->stored_errors(&job, expected, local);
    retake_gil(state);
    double max_lsb = found.max_lsb;
    return finish(&call, Py_BuildValue("(dddd)(dddd)d", SUMS(found.cumulative), SUMS(found.per_layer), max_lsb));
}

static PyObject *instruction_sets(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    const Loops *found[MOST_INSTRUCTION_SETS];
    int count = usable_loops(found);
    PyObject *names = PyTuple_New(count);
    for (int i = 0; names && i < count; i++) {
        PyObject *name = PyUnicode_FromString(found[i]->name);
        if (!name || PyTuple_SetItem(names, i, name) < 0) Py_CLEAR(names);
    }
    return names;
}

FUNCTION(configure) {
    const char *name;
    Py_ssize_t threads;
    if (!PyArg_ParseTuple(args, "sn", &name, &threads)) return NULL;
    const Loops *found[MOST_INSTRUCTION_SETS];
    int index = usable_loops(found) - 1;
    while (index >= 0 && strcmp(found[index]->name, name)) index--;
    Call call = {0};
    require(&call, index >= 0 && threads > 0, "no such instruction set or number of threads");
    if (!call.failed) loops = found[index], most_threads = (size_t)threads;
    return finish(&call, NULL);
}

static PyMethodDef functions[] = {
    {"simulate", simulate, METH_VARARGS, NULL},
    {"gradient", gradient, METH_VARARGS, NULL},
    {"ranges", ranges, METH_VARARGS, NULL},
    {"min_max", min_max, METH_O, NULL},
    {"quantize", quantize, METH_VARARGS, NULL},
    {"dequantize", dequantize, METH_VARARGS, NULL},
    {"histogram", histogram, METH_VARARGS, NULL},
    {"moments", moments, METH_VARARGS, NULL},
    {"error_sums", error_sums, METH_VARARGS, NULL},
    {"stored_errors", stored_errors, METH_VARARGS, NULL},
    {"instruction_sets", instruction_sets, METH_NOARGS, NULL},
    {"configure", configure, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
