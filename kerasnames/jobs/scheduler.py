"""Distribute the tasks of `train`, `tune` and `compare` over workers, and enforce their deadlines.

Compatible training tasks are combined into a *model batch*: networks that train together as one
vectorised model (the flag `--cohort` limits its size). On a GPU that is much faster than training
them in sequence. On a CPU each batch has one task.
"""

import math
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

from kerasnames.deadline import Deadline
from kerasnames.errors import InputError
from kerasnames.jobs.workers import (
    MEMORY_ADVICE,
    Device,
    OutOfMemoryError,
    Worker,
    WorkerCall,
    WorkerCrashError,
    detect_device,
)

_MAX_CRASH_COUNT = 3  # per call
_MAX_MODELS_PER_BATCH = 192
_POLL_SECONDS = 0.5


class Task:
    """A picklable unit of work, which a worker runs on the data that all workers share."""

    def run(self, shared_data: Any, deadline: Deadline) -> Any:
        raise NotImplementedError

    def get_batch_key(self) -> Hashable | None:
        """Return a key that is equal for tasks that can share a model batch.

        None marks a task that trains no network.
        """
        return None

    def estimate_gpu_bytes(self, shared_data: Any) -> int:
        """Return the GPU memory that this task adds to a model batch."""
        return 1

    @classmethod
    def run_batch(cls, tasks: Sequence[Self], shared_data: Any, deadline: Deadline) -> list[Any]:
        """Return the result of each task. `tasks` have equal batch keys."""
        return [task.run(shared_data, deadline) for task in tasks]


@dataclass(eq=False)
class TaskGroup[Key]:
    """Tasks whose results are needed together, such as the folds of a trial."""

    key: Key  # identifies the group to the caller
    tasks: Sequence[Task]
    min_seconds: float = 0.0  # `Scheduler.run` starts the group only if this much time remains
    use_single_worker: bool = False  # compiles the tasks' shapes once, not in every worker
    # For each task index: the future of its worker call, and its index in that call's results.
    _submissions: dict[int, tuple[Future[list[Any]], int]] = field(default_factory=dict)

    @property
    def futures(self) -> set[Future[list[Any]]]:
        return {future for future, _ in self._submissions.values()}

    def get_errors(self) -> list[BaseException]:
        """Wait for every task, and return the exceptions that they raised."""
        return [error for future in self.futures if (error := future.exception())]

    def get_results(self) -> list[Any]:
        """Wait for every task, and return their results in order or raise the first error."""
        return [future.result()[index] for _, (future, index) in sorted(self._submissions.items())]


class _TaskReference(NamedTuple):
    group: TaskGroup[Any]
    task_index: int

    @property
    def task(self) -> Task:
        return self.group.tasks[self.task_index]


_ModelBatch = list[_TaskReference]
_Assignment = list[_ModelBatch]  # the batches that one worker call runs in sequence


class Scheduler:
    """Runs tasks on `workers`, each of which holds `shared_data`.

    `device` is detected on the first worker unless it is passed. With `shares_gpu` all workers use
    one GPU; otherwise each has a core or a GPU to itself.
    """

    def __init__(
        self,
        workers: Sequence[Worker],
        shared_data: Any,
        max_models_per_batch: int | None = None,
        device: Device | None = None,
        shares_gpu: bool = False,
    ) -> None:
        self.workers = list(workers)
        self.device_count = 1 if shares_gpu else len(workers)
        self.has_timed_out = False  # whether the deadline ended the last `run`
        self._shared_data = shared_data
        self._shares_gpu = shares_gpu
        self._workers_lock = threading.Lock()
        self._idle_workers: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in workers:
            self._idle_workers.put(worker)
        self._executor = ThreadPoolExecutor(len(workers))
        self.device: Device = device or self._call_worker(detect_device, lambda: math.inf)
        default_limit = _MAX_MODELS_PER_BATCH if self.device.gpu_bytes else 1
        self.max_models_per_batch = max_models_per_batch or default_limit

    def get_batch_capacity(self, task: Task) -> int:
        """Return how many tasks like `task` fit in half of one worker's part of the GPU memory."""
        if not self.device.gpu_bytes:
            return self.max_models_per_batch
        worker_bytes = self.device.gpu_bytes * self.device_count // len(self.workers)
        capacity = worker_bytes // (2 * task.estimate_gpu_bytes(self._shared_data))
        return max(1, min(self.max_models_per_batch, capacity))

    def run[Key](
        self,
        get_next_groups: Callable[[], Sequence[TaskGroup[Key]]],
        get_deadline: Callable[[], float],
        prefetch: bool = True,
    ) -> Iterator[list[TaskGroup[Key]]]:
        """Keep the workers busy, and yield the newly finished groups at least twice a second.

        `get_next_groups` is called whenever a worker is idle; with `prefetch`, one extra call is
        queued ahead. The run ends when it returns nothing and no task is running, or at the
        deadline. A group that misses its deadline is aborted and never yielded.
        """
        self.has_timed_out = False
        group_deadlines: dict[TaskGroup[Key], float] = {}
        running: set[Future[list[Any]]] = set()
        while True:
            while len(running) < len(self.workers) + prefetch and not self.has_timed_out:
                groups = get_next_groups() if time.monotonic() < get_deadline() else []
                deadline = get_deadline()
                min_seconds = groups[0].min_seconds if groups else 0
                self.has_timed_out = time.monotonic() + min_seconds >= deadline
                if self.has_timed_out or not groups:
                    break
                running |= self.submit(groups, deadline)
                group_deadlines |= dict.fromkeys(groups, deadline)
            if not group_deadlines:
                return

            running = wait(running, _POLL_SECONDS, FIRST_COMPLETED).not_done
            finished_groups = []
            for group, deadline in list(group_deadlines.items()):
                is_done = running.isdisjoint(group.futures)
                errors = group.get_errors() if is_done else []
                if is_done and not any(isinstance(error, TimeoutError) for error in errors):
                    finished_groups.append(group)
                elif is_done or time.monotonic() > deadline:
                    self.has_timed_out = True
                else:
                    continue
                del group_deadlines[group]
            yield finished_groups

    def submit(
        self,
        groups: Sequence[TaskGroup[Any]],
        deadline: float = math.inf,
        compress_schedule: bool = False,
    ) -> set[Future[list[Any]]]:
        """Queue the tasks of `groups` in order without blocking, and return their futures.

        A task that misses `deadline` raises TimeoutError. With `compress_schedule` it shortens its
        learning-rate schedule instead, and leaves equal time for the networks queued behind it.
        """
        assignments = self._assign_tasks(groups)
        trains_network = [batches[0][0].task.get_batch_key() is not None for batches in assignments]
        futures = set()
        for assignment_index, batches in enumerate(assignments):
            later_network_count = sum(trains_network[assignment_index + 1 :])
            round_count = 1 + later_network_count // len(self.workers) if compress_schedule else 1
            task_batches = [[reference.task for reference in batch] for batch in batches]
            future = self._executor.submit(
                self._call_worker,
                partial(_run_batches, task_batches, compress_schedule),
                partial(_split_remaining_time, deadline, round_count),
            )
            references = (reference for batch in batches for reference in batch)
            for result_index, (group, task_index) in enumerate(references):
                group._submissions[task_index] = future, result_index
            futures.add(future)
        return futures

    def count_finished(self, futures: Collection[Future[list[Any]]]) -> float:
        """Return the number of finished `futures`, plus the progress of each running call."""
        finished_count = sum(future.done() for future in futures)
        return finished_count + sum(worker.progress for worker in self.workers)

    def wait_until_started(self, futures: set[Future[list[Any]]]) -> None:
        """Block until none of `futures` is still waiting for a worker."""
        while len(futures) > len(self.workers):
            futures = wait(futures, return_when=FIRST_COMPLETED).not_done

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
        self._shares_gpu = False  # the calls that closing interrupts must not be retried as such
        for worker in self.workers:
            worker.close()
        self._executor.shutdown()

    def _assign_tasks(self, groups: Sequence[TaskGroup[Any]]) -> list[_Assignment]:
        """Combine compatible tasks into model batches, and the batches into worker calls."""
        compatible_tasks: dict[Hashable, list[_TaskReference]] = defaultdict(list)
        for group in groups:
            for task_index, task in enumerate(group.tasks):
                reference = _TaskReference(group, task_index)
                compatible_tasks[task.get_batch_key() or reference].append(reference)
        assignments = []
        for references in compatible_tasks.values():
            capacity = self.get_batch_capacity(references[0].task)
            starts = range(0, len(references), capacity)
            batches = [references[start : start + capacity] for start in starts]
            if references[0].group.use_single_worker:
                assignments.append(batches)
            else:
                assignments += [[batch] for batch in batches]
        return assignments

    def _call_worker(self, call: WorkerCall, get_deadline: Callable[[], float]) -> Any:
        """Run `call` on the next idle worker. Retry after a crash or an error on a shared GPU."""
        crash_count = 0
        while True:
            worker = self._idle_workers.get()
            if worker not in self.workers:  # closed by `_keep_single_worker`
                continue
            was_gpu_shared = self._shares_gpu and len(self.workers) > 1
            try:
                return worker.run(call, get_deadline())
            except (RuntimeError, OutOfMemoryError) as error:
                if was_gpu_shared and self._shares_gpu:
                    self._keep_single_worker(failed_worker=worker)
                    continue
                if not isinstance(error, WorkerCrashError):
                    raise
                crash_count += 1
                if crash_count == _MAX_CRASH_COUNT:
                    raise InputError(
                        f"{error} That happened {crash_count} times, possibly because memory ran "
                        f"out. {MEMORY_ADVICE}"
                    ) from None
            finally:
                self._idle_workers.put(worker)

    def _keep_single_worker(self, failed_worker: Worker) -> None:
        """Close all workers but one, so that it has the GPU to itself. Their calls are retried."""
        with self._workers_lock:
            if len(self.workers) > 1:
                survivor = next(worker for worker in self.workers if worker is not failed_worker)
                others = [worker for worker in self.workers if worker is not survivor]
                self.workers = [survivor]
                for worker in others:
                    worker.close()


def _split_remaining_time(deadline: float, round_count: int) -> float:
    """Return the end of the first of `round_count` equal intervals from now until `deadline`."""
    now = time.monotonic()
    return now + (deadline - now) / round_count


def _run_batches(
    task_batches: list[list[Task]], compress_schedule: bool, shared_data: Any, seconds: float
) -> list[Any]:
    """A `WorkerCall` that returns the result of every task in `task_batches`, in order."""
    deadline = Deadline(seconds, compress_schedule)
    return [
        result
        for tasks in task_batches
        for result in tasks[0].run_batch(tasks, shared_data, deadline)
    ]
