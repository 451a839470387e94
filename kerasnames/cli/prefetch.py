"""Predict a file's chunks in the background, while the command reads and writes other chunks.

Reading, normalising and writing hold the GIL, so a large file is predicted in worker processes.
They are forked, and therefore share the loaded model. A small file uses one thread.
"""

import gc
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from kerasnames.tables.chunks import CHUNK_BYTES, Chunk
from kerasnames.threads import get_thread_count, limit_blas_threads

PredictNames = Callable[[list[str]], Any]
GetNames = Callable[[Chunk], list[str]]
MapChunks = Callable[[Iterable[Chunk], GetNames], Iterator[tuple[Chunk, Any]]]


def choose_process_count(input_path: str | None) -> int:
    """Return how many processes to fork for `input_path`; 0 means that one thread is used.

    There is at most one process for each core and for each chunk. Only Linux forks.
    """
    if sys.platform != "linux" or input_path is None or not os.path.isfile(input_path):  # noqa: PTH113
        return 0
    chunk_count = Path(input_path).stat().st_size // CHUNK_BYTES
    process_count = min(get_thread_count(), chunk_count)
    return process_count if process_count > 1 else 0


def prefetch_predictions(
    predict_names: PredictNames, process_count: int
) -> AbstractContextManager[MapChunks]:
    """Return a context manager that provides the function `map_chunks(chunks, get_names)`.

    That function yields `(chunk, predict_names(get_names(chunk)))` for each chunk, in order.
    Enter the context before starting any thread, because a fork copies the locks that it holds.
    """
    if process_count:
        return _predict_in_processes(predict_names, process_count)
    return _predict_in_thread(predict_names)


@contextmanager
def _predict_in_thread(predict_names: PredictNames) -> Iterator[MapChunks]:
    executor = ThreadPoolExecutor(1)

    def map_chunks(chunks: Iterable[Chunk], get_names: GetNames) -> Iterator[tuple[Chunk, Any]]:
        pending: deque[tuple[Chunk, Future[Any]]] = deque()
        for chunk in chunks:
            pending.append((chunk, executor.submit(predict_names, get_names(chunk))))
            if len(pending) > 1:
                oldest_chunk, future = pending.popleft()
                yield oldest_chunk, future.result()
        for chunk, future in pending:
            yield chunk, future.result()

    try:
        yield map_chunks
    finally:
        executor.shutdown(cancel_futures=True)


@contextmanager
def _predict_in_processes(predict_names: PredictNames, process_count: int) -> Iterator[MapChunks]:
    from kerasnames.cli.process_pool import ProcessPool

    pool = ProcessPool()
    gc.freeze()  # otherwise each worker's garbage collector triggers copy-on-write of every object
    try:
        with limit_blas_threads():  # the workers inherit this limit
            pool.start_workers(predict_names, process_count, get_thread_count() // process_count)
        yield pool.map_inputs
    finally:
        pool.kill_workers()
