"""Map a function over inputs in forked worker processes, in order, without threads or locks.

Each worker has its own connection, and no other process holds either end. So when one side dies,
even in the middle of a message, the other side gets an error instead of waiting. The pools of the
standard library share one queue among their workers, and can hang in that case.
"""

import os
import signal
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

from kerasnames.cli.interrupts import defer_interrupt
from kerasnames.errors import InputError


class ProcessPool:
    """Call `start_workers`, then `map_inputs`, and always `kill_workers`."""

    def __init__(self) -> None:
        self._connections: dict[int, Connection] = {}  # by the worker's process ID

    def start_workers(
        self, function: Callable[[Any], Any], worker_count: int, threads_per_worker: int
    ) -> None:
        """Fork `worker_count` workers that each run `function`.

        Call this before starting any thread, because a fork copies the locks that it holds.
        """
        with defer_interrupt():  # so that every worker is recorded for `kill_workers`
            for _ in range(worker_count):
                parent_end, worker_end = Pipe()
                if (process_id := os.fork()) == 0:
                    inherited = [parent_end, *self._connections.values()]
                    _run_worker(function, worker_end, inherited, threads_per_worker)
                worker_end.close()
                self._connections[process_id] = parent_end

    def map_inputs[Item](
        self, items: Iterable[Item], get_input: Callable[[Item], Any]
    ) -> Iterator[tuple[Item, Any]]:
        """Yield each item with `function(get_input(item))`. Raises InputError on a worker crash."""
        idle_connections = list(self._connections.values())
        pending: deque[tuple[Item, Connection]] = deque()
        for item in items:
            worker_input, completed = get_input(item), []
            if not idle_connections:
                oldest_item, connection = pending.popleft()
                completed.append((oldest_item, _receive_result(connection)))
                idle_connections.append(connection)
            pending.append((item, connection := idle_connections.pop()))
            with _report_worker_exit():
                connection.send(worker_input)
            yield from completed  # after the send, so that the worker computes meanwhile
        for item, connection in pending:
            yield item, _receive_result(connection)

    def kill_workers(self) -> None:
        """Kill and reap the workers. They have no state to save."""
        with defer_interrupt():
            for process_id in self._connections:
                with suppress(ProcessLookupError):
                    os.kill(process_id, signal.SIGKILL)
            while self._connections:
                process_id, connection = self._connections.popitem()
                connection.close()
                with suppress(ChildProcessError):  # the command may inherit an ignored SIGCHLD
                    os.waitpid(process_id, 0)


@contextmanager
def _report_worker_exit() -> Iterator[None]:
    """Convert the error of a closed connection to an InputError."""
    try:
        yield
    except (EOFError, OSError):
        raise InputError(
            "A worker process crashed during prediction. If it ran out of memory, set "
            "OMP_NUM_THREADS=1 to use a single process."
        ) from None


def _receive_result(connection: Connection) -> Any:
    with _report_worker_exit():
        result, error = connection.recv()
    if error is not None:
        raise error
    return result


def _run_worker(
    function: Callable[[Any], Any],
    connection: Connection,
    inherited_connections: list[Connection],
    thread_count: int,
) -> NoReturn:
    """Serve inputs until `connection` closes. Never return into the parent's call stack."""
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
        os.environ["OMP_NUM_THREADS"] = str(thread_count)
        for inherited_connection in inherited_connections:
            inherited_connection.close()
        while True:
            worker_input = connection.recv()
            try:
                connection.send((function(worker_input), None))
            except Exception as error:
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                connection.send((None, error))
    finally:
        os._exit(0)
