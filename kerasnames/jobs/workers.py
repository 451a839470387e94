"""Workers on this machine: the calling process, or a subprocess that is restarted if it crashes."""

import ctypes
import gc
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import psutil
from joblib.externals.loky import ProcessPoolExecutor, process_executor

from kerasnames.errors import InputError
from kerasnames.startup import (
    GPU_MEMORY_GROWTH_ENVIRONMENT,
    block_imports,
    exit_when_parent_exits,
    raise_gc_threshold,
    suppress_library_logs,
)

# A picklable function of (the data that all workers share, the seconds until its deadline).
WorkerCall = Callable[[Any, float], Any]

MEMORY_ADVICE = "Lower --units, --layers, --batch-size or --workers."
# Compiled functions are never freed, so a worker is restarted once it has grown by this much.
_MAX_GROWTH_BYTES = 1 << 30

# Set in a worker's process:
_shared_data: Any = None
_shared_progress: Any = None  # a memory-mapped float that the parent process reads


class WorkerCrashError(RuntimeError):
    """A worker's process ended during a call. The call can be retried."""


class OutOfMemoryError(InputError):
    """A call exhausted the memory of the host or the GPU."""


class Worker(Protocol):
    @property
    def progress(self) -> float:
        """The completed fraction of the running call, or 0 if it is unknown."""

    def run(self, call: WorkerCall, deadline: float) -> Any:
        """Return the result of `call`, which receives the seconds that remain until `deadline`."""

    def close(self) -> None: ...


class Device(NamedTuple):
    name: str
    gpu_bytes: int  # 0 for a CPU
    warning: str = ""  # explains why a GPU that is present is not used


class InProcessWorker:
    progress = 0.0

    def __init__(self, shared_data: Any) -> None:
        self._shared_data = shared_data

    def run(self, call: WorkerCall, deadline: float) -> Any:
        return call(self._shared_data, deadline - time.monotonic())

    def close(self) -> None:
        pass


class SubprocessWorker:
    """One process with a copy of `shared_data`, `thread_count` threads and extra `environment`.

    Each worker has a separate loky executor, because one crash breaks every process of an executor.
    """

    def __init__(
        self, shared_data: Any, thread_count: int, environment: Mapping[str, str] | None = None
    ) -> None:
        self._shared_data = shared_data
        self._is_closed = False
        self._environment = build_worker_environment(thread_count) | {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "PYTHONSAFEPATH": "1",  # a file in the working directory must not shadow a library
            **(environment or {}),
        }
        descriptor, path = tempfile.mkstemp(prefix="kerasnames-progress-")
        os.close(descriptor)
        self._progress_path = Path(path)
        self._progress: np.ndarray = np.memmap(path, float, "w+", shape=1)
        self._start()

    @property
    def progress(self) -> float:
        return float(self._progress[0])

    def run(self, call: WorkerCall, deadline: float) -> Any:
        if self._is_closed:
            raise WorkerCrashError("The worker was closed.")
        # The first call only detects the device, so growth is measured from the second.
        memory_bytes = self._memory_bytes_by_call
        if len(memory_bytes) > 2 and memory_bytes[-1] > memory_bytes[1] + _MAX_GROWTH_BYTES:
            self._restart()
        try:
            self._data_transfer.result()
            result = self._executor.submit(_run_call, call, deadline - time.monotonic()).result()
            process = psutil.Process(self._process_id.result())
            self._memory_bytes_by_call.append(process.memory_info().rss)
        except (BrokenExecutor, psutil.Error):
            self._restart()
            raise WorkerCrashError("A worker process crashed.") from None
        finally:
            self._progress[0] = 0
        return result

    def close(self) -> None:
        self._is_closed = True
        self._executor.shutdown(kill_workers=True)
        self._progress = np.zeros(1)  # Windows cannot delete a file that is mapped
        self._progress_path.unlink(missing_ok=True)

    def _start(self) -> None:
        self._executor = ProcessPoolExecutor(1, env=self._environment)
        self._process_id = self._executor.submit(
            _initialize_process, os.getpid(), self._progress_path
        )
        self._data_transfer = self._executor.submit(_receive_shared_data, self._shared_data)
        self._memory_bytes_by_call: list[int] = []

    def _restart(self) -> None:
        self._executor.shutdown(kill_workers=True)
        if not self._is_closed:
            self._start()


def build_worker_environment(thread_count: int) -> dict[str, str]:
    """Return the environment variables that limit a worker to `thread_count` threads."""
    thread_pools = ("TF_NUM_INTRAOP_THREADS", "NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    # LLVM fully unrolls the loop over a short row, and then fails to vectorise it.
    xla_flags = "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling"
    return {
        **dict.fromkeys(thread_pools, str(thread_count)),
        "TF_NUM_INTEROP_THREADS": "1",
        **{
            name: os.environ.get(name, value)
            for name, value in GPU_MEMORY_GROWTH_ENVIRONMENT.items()
        },
        "XLA_FLAGS": f"{xla_flags} {os.environ.get('XLA_FLAGS', '')}".strip(),
    }


def call_with_portable_errors(call: WorkerCall, shared_data: Any, seconds: float) -> Any:
    """Run `call`, and convert its errors to types that unpickle without importing Keras."""
    try:
        return call(shared_data, seconds)
    except MemoryError:
        raise OutOfMemoryError(f"Training ran out of memory. {MEMORY_ADVICE}") from None
    except Exception as error:
        if type(error).__module__.partition(".")[0] in ("builtins", "kerasnames"):
            raise
        raise RuntimeError(f"{type(error).__name__}: {error}") from error


def report_progress(fraction: float) -> None:
    """Publish the completed `fraction` of the running call, if this is a `SubprocessWorker`."""
    if _shared_progress is not None:
        _shared_progress[0] = fraction


def is_gpu_expected() -> bool:
    """Return whether an NVIDIA driver is installed and CUDA_VISIBLE_DEVICES does not hide it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    with suppress(OSError):  # a container can have the driver's library without `nvidia-smi`
        return bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"))
    return shutil.which("nvidia-smi") is not None


def detect_device(shared_data: Any, seconds: float) -> Device:
    """A `WorkerCall` that starts the Keras backend and returns the device that it trains on."""
    from kerasnames.models import backend

    if gpu := backend.find_gpu():
        gpu_name, gpu_bytes = gpu
        return Device(f"{gpu_name} (GPU, {backend.NAME})", gpu_bytes)
    warning = ""
    if is_gpu_expected():
        package = "jax[cuda12]" if backend.NAME == "jax" else "kerasnames[gpu]"
        warning = (
            f"This machine has an NVIDIA driver, but {backend.NAME} cannot use a GPU. Install "
            f"{package} and check `nvidia-smi`; TF_CPP_MIN_LOG_LEVEL=0 shows the library's reason."
        )
    return Device(f"CPU ({backend.NAME})", 0, warning)


def _initialize_process(parent_process_id: int, progress_path: Path) -> int:
    """Configure a new worker process and import Keras. Return its process id."""
    global _shared_progress
    with suppress(OSError):  # a clean-up of temporary files must not stop a restart
        _shared_progress = np.memmap(progress_path, float, "r+", shape=1)
    suppress_library_logs()
    raise_gc_threshold()
    # loky would count the shared data as a memory leak, and restart the worker after every task.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    os.dup2(2, 1)  # the command's stdout is reserved for results
    if hasattr(os, "setsid"):
        os.setsid()  # only the parent handles Ctrl-C
    exit_when_parent_exits(parent_process_id)
    # Keras and TensorFlow import these if they are installed, which adds half to their start-up.
    optional_libraries = {"jax", "matplotlib", "pandas", "sklearn"}
    optional_libraries.discard(os.environ.get("KERAS_BACKEND", ""))
    with (
        block_imports(*optional_libraries),
        suppress(Exception),
    ):  # the first call reports the error
        import keras  # noqa: F401
    gc.freeze()  # Keras collects garbage before each model; this excludes the imported modules
    return os.getpid()


def _receive_shared_data(shared_data: Any) -> None:
    global _shared_data
    _shared_data = shared_data


def _run_call(call: WorkerCall, seconds: float) -> Any:
    return call_with_portable_errors(call, _shared_data, seconds)
