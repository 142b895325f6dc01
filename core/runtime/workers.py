"""Spread work over the cores, keeping its order, so that results never depend on how many there are."""

import os
import queue
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from itertools import islice
from typing import TypeVar

from fqtool.core.base.errors import InputError

WORKERS_VARIABLE = "FQTOOL_WORKERS"
_MOST_WORKERS = 16  # Each holds an interpreter with its own activations and packed weights.
_MIN_PARALLEL_SIZE = 1 << 18

_State = TypeVar("_State")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def worker_count(most: int = _MOST_WORKERS) -> int:
    """FQTOOL_WORKERS, else the cores that this process may use, up to `most`."""
    if given := os.environ.get(WORKERS_VARIABLE):
        if not given.isdecimal() or int(given) < 1:
            raise InputError(f'{WORKERS_VARIABLE} is "{given}". Set it to a whole number from 1 up, or unset it.')
        return int(given)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, most)


def ordered_map(
    start: Callable[[], _State],
    work: Callable[[_State, _Item], _Result],
    items: Iterable[_Item],
    workers: int,
    *,
    background: bool = False,
) -> Iterator[_Result]:
    """`work(state, item)` for each item, in order. Each worker has a state of its own, and few items are in flight.

    One worker is the caller's own thread, unless it is to work in the `background`.
    """
    first = start()
    if workers == 1 and not background:
        yield from (work(first, item) for item in items)
        return
    idle: queue.SimpleQueue[_State] = queue.SimpleQueue()
    idle.put(first)

    def task(item: _Item) -> _Result:
        try:
            state = idle.get_nowait()
        except queue.Empty:
            state = start()
        try:
            return work(state, item)
        finally:
            idle.put(state)

    pending: deque[Future[_Result]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, task, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def parallel_map(work: Callable[[_Item], _Result], items: Sequence[_Item], size: int) -> list[_Result]:
    """`work(item)` for each item, in parallel if `size`, their total element count, is worth the threads."""
    workers = min(worker_count(), len(items)) if size >= _MIN_PARALLEL_SIZE else 1
    return list(ordered_map(lambda: None, lambda _, item: work(item), items, workers))


def prefetched(items: Iterator[_Item]) -> Iterator[_Item]:
    """The same items, each made on another thread while the caller works on the one before."""
    found = list(islice(items, 1))
    while found:
        with beside(lambda: list(islice(items, 1))) as following:
            yield found[0]
            found = following()


@contextmanager
def beside(work: Callable[[], _Result], *, is_worthwhile: bool = True) -> Iterator[Callable[[], _Result]]:
    """A function that gives `work`'s result. If that is worth a thread, the work goes on while the block runs."""
    if not is_worthwhile or worker_count() == 1:
        yield work
        return
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(copy_context().run, work).result
