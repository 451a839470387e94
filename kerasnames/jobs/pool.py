"""Start the workers of a job: one per core, several on a GPU, or actors on a Ray cluster."""

import math
import os
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Self

import psutil
from joblib import cpu_count  # respects CPU affinity and container limits

from kerasnames.errors import check_positive_integer
from kerasnames.files import get_cache_directory
from kerasnames.jobs.ray_cluster import start_ray_workers
from kerasnames.jobs.scheduler import Scheduler
from kerasnames.jobs.workers import (
    Device,
    SubprocessWorker,
    Worker,
    detect_device,
    is_gpu_expected,
)

_HOST_BYTES_PER_WORKER = 3 << 29
_MAX_THREAD_COUNT = 4  # the matrices of a training step are too small for more
# While one worker trains on the GPU, the others compile, pack batches, score or count n-grams.
_GPU_WORKER_COUNT = 4
_GPU_BYTES_PER_WORKER = 4 << 30
_COMPILATION_CACHE_BYTES = 1 << 30
_CPU_ONLY_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "-1", "JAX_PLATFORMS": "cpu"}


@dataclass(frozen=True)
class WorkerOptions:
    """The arguments `workers`, `cohort` and `ray`. None selects a default from the hardware."""

    worker_count: int | None = None
    max_models_per_batch: int | None = None
    ray_address: str | None = None

    def __post_init__(self) -> None:
        check_positive_integer("workers", self.worker_count)
        check_positive_integer("cohort", self.max_models_per_batch)


class WorkerPool:
    """A context manager for the workers of one job. Each worker holds a copy of `shared_data`.

    `start` returns at once, so the caller can prepare data while the workers import Keras.
    `get_scheduler` waits until they are ready.
    """

    def __init__(self, shared_data: Any, options: WorkerOptions | None = None) -> None:
        self._shared_data = shared_data
        self._options = options or WorkerOptions()
        self._resources = ExitStack()
        self._workers: list[Worker] = []
        self._scheduler: Scheduler | None = None
        self._cpu_worker_count = 1
        self._cpu_thread_count = 1
        self._is_gpu_expected = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def threads_per_worker(self) -> int:
        """The number of CPU threads that train one network; 1 on a GPU."""
        return 1 if self.get_scheduler().device.gpu_bytes else self._cpu_thread_count

    def start(self, task_count: int | None = None, large_network_count: int = 0) -> None:
        """Replace any running workers with at most `task_count` new ones.

        If only `large_network_count` large networks will train, the idle cores become threads of
        their workers. Otherwise each CPU worker has one thread.
        """
        self._resources.close()
        self._scheduler = None
        options, core_count = self._options, cpu_count()
        if options.ray_address:
            self._workers = start_ray_workers(
                options.ray_address, self._shared_data, options.worker_count, self._resources
            )
            return

        memory_limit = psutil.virtual_memory().available // _HOST_BYTES_PER_WORKER - 1
        default_count = max(1, min(core_count, memory_limit, task_count or core_count))
        self._cpu_worker_count = options.worker_count or default_count
        self._cpu_thread_count = 1
        if large_network_count and not options.worker_count:
            self._cpu_thread_count = min(core_count // large_network_count or 1, _MAX_THREAD_COUNT)
        if self._cpu_thread_count > 1:  # one worker for each network, and one for its n-grams
            self._cpu_worker_count = min(default_count, 2 * large_network_count)

        self._is_gpu_expected = is_gpu_expected()
        if self._is_gpu_expected:
            worker_count = options.worker_count or min(default_count, _GPU_WORKER_COUNT)
            thread_count = core_count // worker_count or 1
            self._start_subprocesses(worker_count, thread_count, _get_compilation_cache_variables())
        else:
            self._start_subprocesses(self._cpu_worker_count, self._cpu_thread_count, {})

    def get_scheduler(self) -> Scheduler:
        """Return the scheduler of the started workers, once their device is known."""
        if self._scheduler is None:
            if not self._workers:
                self.start()
            is_local = not self._options.ray_address
            device = self._select_local_workers() if is_local else None
            scheduler = Scheduler(
                self._workers,
                self._shared_data,
                self._options.max_models_per_batch,
                device,
                shares_gpu=bool(device and device.gpu_bytes),
            )
            self._scheduler = self._resources.enter_context(closing(scheduler))
        return self._scheduler

    def _start_subprocesses(
        self, worker_count: int, thread_count: int, environment: dict[str, str]
    ) -> None:
        self._workers = [
            self._resources.enter_context(
                closing(SubprocessWorker(self._shared_data, thread_count, environment))
            )
            for _ in range(worker_count)
        ]

    def _select_local_workers(self) -> Device:
        """Keep the workers that fit on the GPU, or else use CPU workers. Return their device.

        A GPU in exclusive mode, as on many clusters, admits one process, and a full GPU none.
        """
        max_count = self._options.worker_count or _GPU_WORKER_COUNT
        gpu_workers: list[Worker] = []
        gpu_device, warning = None, ""
        for worker in self._workers:
            try:
                device: Device = worker.run(detect_device, math.inf)
            except RuntimeError as error:
                reason = " ".join(str(error).split())[:200]
                warning = f"The GPU is unavailable, so training uses the CPU. The error: {reason}"
                continue
            if not (device.gpu_bytes or self._is_gpu_expected or gpu_workers or warning):
                return device
            warning = warning or device.warning
            required_bytes = (len(gpu_workers) + 1) * _GPU_BYTES_PER_WORKER if gpu_workers else 1
            if device.gpu_bytes >= required_bytes and len(gpu_workers) < max_count:
                gpu_workers.append(worker)
                gpu_device = gpu_device or device

        for worker in self._workers:
            if worker not in gpu_workers:
                worker.close()
        self._workers = gpu_workers
        if gpu_device:
            return gpu_device
        # The GPU must be hidden from these workers, or they would fail on it as the others did.
        self._start_subprocesses(
            self._cpu_worker_count, self._cpu_thread_count, _CPU_ONLY_ENVIRONMENT
        )
        return self._workers[0].run(detect_device, math.inf)._replace(warning=warning)


def _get_compilation_cache_variables() -> dict[str, str]:
    """Let JAX share compiled functions between workers and runs, unless the user configured it."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return {}
    return {
        "JAX_COMPILATION_CACHE_DIR": str(get_cache_directory() / "compiled"),
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(_COMPILATION_CACHE_BYTES),
    }
