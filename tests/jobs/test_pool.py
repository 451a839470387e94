"""Which workers a pool starts. The fake workers only report the device that they would see."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from kerasnames.errors import InputError
from kerasnames.jobs import pool, workers
from kerasnames.jobs.pool import WorkerOptions, WorkerPool
from kerasnames.jobs.workers import Device, SubprocessWorker, report_progress

GIB = 1 << 30
BUSY = None  # in place of a GPU's memory: the worker fails to open the GPU


@pytest.fixture
def fake_machine(monkeypatch):
    """Simulate 16 cores. Worker i sees `gpu_bytes[i]`; later workers see the last of them."""
    started_workers = []

    def create_machine(*gpu_bytes, has_driver=True):
        class FakeWorker:
            def __init__(self, shared_data, thread_count, environment):
                is_gpu_hidden = environment.get("CUDA_VISIBLE_DEVICES") == "-1"
                index = min(len(started_workers), len(gpu_bytes) - 1)
                self.gpu_bytes = 0 if is_gpu_hidden else gpu_bytes[index]
                self.environment, self.thread_count = environment, thread_count
                self.is_closed = False
                started_workers.append(self)

            def run(self, call, deadline):
                if self.gpu_bytes is BUSY:
                    raise RuntimeError("CUDA_ERROR_DEVICE_UNAVAILABLE")
                return Device("GPU" if self.gpu_bytes else "CPU", self.gpu_bytes)

            def close(self):
                self.is_closed = True

        monkeypatch.setattr(pool, "SubprocessWorker", FakeWorker)
        monkeypatch.setattr(pool, "is_gpu_expected", lambda: has_driver)
        return started_workers

    monkeypatch.setattr(pool, "cpu_count", lambda: 16)
    monkeypatch.setattr(pool, "_HOST_BYTES_PER_WORKER", 1)
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    return create_machine


@pytest.mark.parametrize("has_driver", [True, False])
@pytest.mark.parametrize(
    ("gpu_bytes", "worker_count", "device_count"),
    [
        ([80 * GIB], 4, 1),
        ([9 * GIB], 2, 1),
        ([2 * GIB], 1, 1),
        ([BUSY, 80 * GIB, BUSY, 0], 1, 1),
        ([0], 16, 16),
        ([BUSY], 16, 16),
    ],
    ids=["large GPU", "medium GPU", "small GPU", "exclusive mode", "unusable GPU", "busy GPU"],
)
def test_pool_keeps_workers_that_fit_on_gpu(
    fake_machine, gpu_bytes, worker_count, device_count, has_driver
):
    started_workers = fake_machine(*gpu_bytes, has_driver=has_driver)
    with WorkerPool(None) as worker_pool:
        scheduler = worker_pool.get_scheduler()

        assert (len(scheduler.workers), scheduler.device_count) == (worker_count, device_count)
        assert [worker for worker in started_workers if not worker.is_closed] == scheduler.workers
        assert scheduler.device.gpu_bytes == max(size or 0 for size in gpu_bytes)
    assert all(worker.is_closed for worker in started_workers)


def test_pool_hides_busy_gpu_from_cpu_workers_and_reports_why(fake_machine):
    fake_machine(BUSY)
    with WorkerPool(None) as worker_pool:
        scheduler = worker_pool.get_scheduler()

    assert {worker.environment["JAX_PLATFORMS"] for worker in scheduler.workers} == {"cpu"}
    assert "CUDA_ERROR_DEVICE_UNAVAILABLE" in scheduler.device.warning


def test_pool_gives_idle_cores_to_large_networks_until_restarted(fake_machine):
    started_workers = fake_machine(0, has_driver=False)
    with WorkerPool(None) as worker_pool:
        worker_pool.start(large_network_count=2)
        assert worker_pool.threads_per_worker == 4
        worker_pool.start()
        assert worker_pool.threads_per_worker == 1

    assert [worker.thread_count for worker in started_workers] == [4] * 4 + [1] * 16


def test_pool_caches_jax_compilations_in_user_cache(fake_machine, tmp_path):
    started_workers = fake_machine(80 * GIB)
    with WorkerPool(None, WorkerOptions(worker_count=1)) as worker_pool:
        worker_pool.get_scheduler()

    cache_directory = started_workers[0].environment["JAX_COMPILATION_CACHE_DIR"]
    assert cache_directory == str(tmp_path / "cache" / "compiled")


@pytest.mark.parametrize(("visible_devices", "expected"), [("0", True), ("", False), ("-1", False)])
def test_is_gpu_expected_finds_driver_without_nvidia_smi(monkeypatch, visible_devices, expected):
    monkeypatch.setattr(workers.shutil, "which", lambda name: None)
    monkeypatch.setattr(workers.ctypes, "CDLL", lambda name: object())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)

    assert workers.is_gpu_expected() == expected


def test_worker_options_reject_zero_workers():
    with pytest.raises(InputError, match="workers must be an integer of at least 1; received 0"):
        WorkerOptions(worker_count=0)


def test_subprocess_worker_reports_progress_during_call(tmp_path):
    release_path = tmp_path / "release"

    def wait_at_half(shared_data, seconds):
        report_progress(0.5)
        while not release_path.exists():
            time.sleep(0.01)

    worker = SubprocessWorker(None, 1, {"KERAS_BACKEND": "absent"})  # skips importing TensorFlow
    with ThreadPoolExecutor(1) as executor, closing(worker):
        call = executor.submit(worker.run, wait_at_half, math.inf)
        while not (worker.progress or call.done()):
            time.sleep(0.01)
        assert worker.progress == 0.5
        release_path.touch()
        call.result()
        assert worker.progress == 0
