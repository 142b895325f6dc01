/* Threads that help with one call at a time. Include Python.h first: its locks and threads are the portable ones. */
#ifndef FQTOOL_POOL_H
#define FQTOOL_POOL_H

#ifdef _WIN32
#define getpid() 0 /* There is no fork. */
#else
#include <unistd.h>
#endif

#define MOST_WORKERS 63
#define SPINS 2000 /* Tens of microseconds, about what it costs to wake a sleeping thread. */

/* Both locks are signals: held until someone releases them to say so. */
typedef struct {
    PyThread_type_lock called, done;
} Worker;

/* The GIL guards `taken`, and whoever set that owns the rest. */
static struct {
    int taken;
    long process;
    size_t size;
    Worker workers[MOST_WORKERS];
    void (*task)(void *);
    void *argument;
} pool;

static void wait_for(PyThread_type_lock lock) {
    for (int i = 0; i < SPINS; i++)
        if (PyThread_acquire_lock(lock, NOWAIT_LOCK)) return;
    PyThread_acquire_lock(lock, WAIT_LOCK);
}

static void serve(void *argument) {
    Worker *worker = argument;
    for (;;) {
        wait_for(worker->called);
        pool.task(pool.argument);
        PyThread_release_lock(worker->done);
    }
}

static int start_worker(Worker *worker) {
    if (!worker->called && (worker->called = PyThread_allocate_lock())) wait_for(worker->called);
    if (!worker->done && (worker->done = PyThread_allocate_lock())) wait_for(worker->done);
    return worker->called && worker->done && PyThread_start_new_thread(serve, worker) != (unsigned long)-1;
}

/* With the GIL: reserves up to `wanted` workers and returns how many. There are none while another call has them. */
static size_t take_workers(size_t wanted) {
    if (!wanted) return 0;
    if (pool.process != (long)getpid()) { /* A forked child inherits the pool without its threads. */
        memset(&pool, 0, sizeof pool);
        pool.process = (long)getpid();
    }
    if (pool.taken) return 0;
    while (pool.size < Py_MIN(wanted, MOST_WORKERS) && start_worker(&pool.workers[pool.size])) pool.size++;
    pool.taken = pool.size > 0;
    return Py_MIN(wanted, pool.size);
}

/* With the GIL. */
static void return_workers(size_t count) {
    if (count) pool.taken = 0;
}

/* Runs `task` here, and on each worker that wakes up before it has ended here. */
static void run_with_workers(size_t count, void (*task)(void *), void *argument) {
    if (count) pool.task = task, pool.argument = argument;
    for (size_t i = 0; i < count; i++) PyThread_release_lock(pool.workers[i].called);
    task(argument);
    for (size_t i = 0; i < count; i++)
        if (!PyThread_acquire_lock(pool.workers[i].called, NOWAIT_LOCK)) wait_for(pool.workers[i].done);
}

#endif
