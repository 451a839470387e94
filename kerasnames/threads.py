"""Run functions on threads. Every thread and BLAS limit ends with the call that created it."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

_MAX_THREAD_COUNT = 8  # more threads are no faster, because parts of the workload hold the GIL
_MIN_ITEMS_PER_THREAD = 256


def get_thread_count() -> int:
    """Return the number of usable cores, limited by OMP_NUM_THREADS and `_MAX_THREAD_COUNT`.

    Ray, Dask and joblib set OMP_NUM_THREADS in their workers.
    """
    if hasattr(os, "sched_getaffinity"):
        core_count = len(os.sched_getaffinity(0))
    else:
        core_count = os.cpu_count() or 1
    omp_value = os.environ.get("OMP_NUM_THREADS", "")
    omp_limit = int(omp_value) if omp_value.isdecimal() else _MAX_THREAD_COUNT
    return max(1, min(core_count, omp_limit, _MAX_THREAD_COUNT))


def split_evenly(length: int, max_slice_length: int) -> list[slice]:
    """Divide `range(length)` into near-equal slices, the same number for each thread.

    No slice exceeds `max_slice_length`, except that a range too short for two threads is one slice.
    """
    slice_count = 1
    if length >= 2 * _MIN_ITEMS_PER_THREAD:
        worker_count = min(get_thread_count(), length // _MIN_ITEMS_PER_THREAD)
        slices_per_worker = math.ceil(length / (max_slice_length * worker_count))
        slice_count = slices_per_worker * worker_count
    return [
        slice(length * index // slice_count, length * (index + 1) // slice_count)
        for index in range(slice_count)
    ]


@cache
def _get_blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _BlasThreadLimiter:
    """Calling an instance returns a context manager that limits BLAS to one thread.

    The limit is process-wide, so it is reference-counted: the last context to exit restores it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._reference_count:
                self._limits = _get_blas_controller().limit(limits=1)
            self._reference_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if not self._reference_count:
                    self._limits.restore_original_limits()


limit_blas_threads = _BlasThreadLimiter()


@contextmanager
def open_parallel_map(task_count: int) -> Iterator[Callable[..., list[Any]]]:
    """Yield a `map(function, items)` that returns a list and uses at most `task_count` threads.

    With several threads, BLAS is limited to one thread each, which is faster than BLAS threading.
    """
    if (worker_count := min(task_count, get_thread_count())) < 2:
        yield lambda function, items: list(map(function, items))
        return
    from concurrent.futures import ThreadPoolExecutor

    with limit_blas_threads(), ThreadPoolExecutor(worker_count) as executor:
        yield lambda function, items: list(executor.map(function, items))


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Return `[function(item) for item in items]`, computed on a thread pool."""
    with open_parallel_map(len(items)) as map_items:
        return map_items(function, items)


@contextmanager
def run_in_background(function: Callable[[], object]) -> Iterator[None]:
    """Call `function` on a thread. On exit, wait for it and re-raise any exception from it."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(function)
        yield
        future.result()


@contextmanager
def call_periodically(function: Callable[[], object], interval_seconds: float) -> Iterator[None]:
    """Call `function` on a thread every `interval_seconds`, until the block ends."""
    is_finished = threading.Event()

    def call_until_finished() -> None:
        while not is_finished.wait(interval_seconds):
            function()

    with run_in_background(call_until_finished):
        try:
            yield
        finally:
            is_finished.set()
