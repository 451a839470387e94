"""The scheduler, with tasks that only report how they were run."""

import math
import time
from contextlib import closing
from dataclasses import dataclass

import pytest

from kerasnames.errors import InputError
from kerasnames.jobs.scheduler import Scheduler, Task, TaskGroup
from kerasnames.jobs.workers import Device, InProcessWorker, OutOfMemoryError, WorkerCrashError

SMALL_GPU = Device("GPU", gpu_bytes=600)


@dataclass(frozen=True)
class FakeNetworkTask(Task):
    """Its result is its name, and the names of all tasks in its model batch."""

    name: str
    shape: str = "small"

    def get_batch_key(self):
        return self.shape

    def estimate_gpu_bytes(self, shared_data):
        return 100

    @classmethod
    def run_batch(cls, tasks, shared_data, deadline):
        deadline.check_expired()
        return [(task.name, "".join(other.name for other in tasks)) for task in tasks]


class TimeoutTask(Task):
    def run(self, shared_data, deadline):
        raise TimeoutError


class RecordingWorker(InProcessWorker):
    """Records each deadline, and raises `error` if that is set."""

    def __init__(self, error=None):
        super().__init__(None)
        self.deadlines, self.error, self.is_closed = [], error, False

    def run(self, call, deadline):
        self.deadlines.append(deadline)
        if self.error:
            raise self.error
        return super().run(call, deadline)

    def close(self):
        self.is_closed = True


def open_scheduler(*workers, **options):
    return closing(Scheduler(workers or [RecordingWorker()], None, device=SMALL_GPU, **options))


def run_all(scheduler, *group_lists, seconds=math.inf):
    remaining, deadline = iter(group_lists), time.monotonic() + seconds
    finished = scheduler.run(lambda: next(remaining, []), lambda: deadline, prefetch=False)
    return {group.key: group.get_results() for groups in finished for group in groups}


def test_run_batches_compatible_tasks_of_different_groups_within_gpu_memory():
    first = TaskGroup(1, [FakeNetworkTask("a"), FakeNetworkTask("B", "wide"), FakeNetworkTask("c")])
    second = TaskGroup(
        2, [FakeNetworkTask("d"), FakeNetworkTask("e"), FakeNetworkTask("F", "wide")]
    )
    with open_scheduler() as scheduler:
        assert run_all(scheduler, [first, second]) == {
            1: [("a", "acd"), ("B", "BF"), ("c", "acd")],
            2: [("d", "acd"), ("e", "e"), ("F", "BF")],
        }
        assert not scheduler.has_timed_out


@pytest.mark.parametrize(
    "second", [TaskGroup(2, [TimeoutTask()]), TaskGroup(2, [FakeNetworkTask("b")], min_seconds=999)]
)
def test_run_stops_at_group_that_misses_or_would_miss_deadline(second):
    first, third = (TaskGroup(key, [FakeNetworkTask("a")]) for key in (1, 3))
    with open_scheduler() as scheduler:
        assert list(run_all(scheduler, [first], [second], [third], seconds=100)) == [1]
        assert scheduler.has_timed_out


@pytest.mark.parametrize(
    ("compress_schedule", "expected"), [(True, [1500, 2000, 3000, 6000]), (False, [6000] * 4)]
)
def test_submit_leaves_time_for_queued_networks_if_schedules_compress(compress_schedule, expected):
    group, worker = TaskGroup(0, list(map(FakeNetworkTask, "abcd"))), RecordingWorker()
    with open_scheduler(worker, max_models_per_batch=1) as scheduler:
        start_time = time.monotonic()
        scheduler.submit([group], start_time + 6000, compress_schedule)
        assert group.get_results() == [(name, name) for name in "abcd"]

    assert [round(deadline - start_time, -2) for deadline in worker.deadlines] == expected


def test_run_reports_worker_that_keeps_crashing():
    worker = RecordingWorker(WorkerCrashError("A worker process crashed."))
    with open_scheduler(worker) as scheduler, pytest.raises(InputError, match="3 times"):
        run_all(scheduler, [TaskGroup(1, [FakeNetworkTask("a")])])


def test_batch_capacity_divides_shared_gpu_among_workers():
    workers = [RecordingWorker()] * 3
    with open_scheduler(*workers, shares_gpu=True) as scheduler:
        assert scheduler.get_batch_capacity(FakeNetworkTask("a")) == 1
    with open_scheduler(*workers) as scheduler:
        assert scheduler.get_batch_capacity(FakeNetworkTask("a")) == 3


@pytest.mark.parametrize(
    "error", [RuntimeError("CUDA_ERROR_UNKNOWN"), OutOfMemoryError(), WorkerCrashError()]
)
def test_run_continues_with_one_worker_after_error_on_shared_gpu(error):
    class ContendedWorker(RecordingWorker):
        def run(self, call, deadline):
            self.error = error if sum(not worker.is_closed for worker in workers) > 1 else None
            return super().run(call, deadline) if not self.is_closed else fail_as_closed()

    def fail_as_closed():
        raise WorkerCrashError("The worker was closed.")

    workers = [ContendedWorker() for _ in range(4)]
    groups = [[TaskGroup(name, [FakeNetworkTask(name)])] for name in "abcdef"]
    with open_scheduler(*workers, shares_gpu=True) as scheduler:
        assert run_all(scheduler, *groups) == {name: [(name, name)] for name in "abcdef"}
        assert scheduler.workers == [worker for worker in workers if not worker.is_closed]
        assert len(scheduler.workers) == 1


def test_run_reports_error_that_persists_with_one_worker():
    workers = [RecordingWorker(OutOfMemoryError("too large")) for _ in range(2)]
    with (
        open_scheduler(*workers, shares_gpu=True) as scheduler,
        pytest.raises(OutOfMemoryError, match="too large"),
    ):
        run_all(scheduler, [TaskGroup(1, [FakeNetworkTask("a")])])
