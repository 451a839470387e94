"""Workers on a Ray cluster. The shared data goes into Ray's object store; no disk is shared."""

import os
import queue
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from kerasnames.errors import InputError
from kerasnames.jobs.workers import (
    Worker,
    WorkerCall,
    WorkerCrashError,
    build_worker_environment,
    call_with_portable_errors,
)

_MIN_RAY_VERSION = (2, 61)  # earlier clusters have no authentication by default
_POLL_SECONDS = 0.1


def start_ray_workers(
    address: str, shared_data: Any, max_worker_count: int | None, resources: ExitStack
) -> list[Worker]:
    """Return a worker for each GPU of the cluster at `address`, or for each CPU if it has no GPU.

    The workers, and a connection that this function opens, are closed with `resources`. A
    connection that the caller opened stays open.
    """
    try:
        import ray
    except ImportError:
        raise InputError("--ray requires Ray. Install kerasnames[ray] on every node.") from None
    if tuple(map(int, ray.__version__.split(".")[:2])) < _MIN_RAY_VERSION:
        raise InputError(
            f"Ray {ray.__version__} starts clusters without authentication. Stop the cluster, and "
            "install Ray 2.61 or later on every node."
        )
    if not ray.is_initialized():
        try:
            _check_connection(address)
            ray.init(address, log_to_driver=False, logging_level="error")
        except Exception as error:  # Ray has no common exception class for a refused connection
            ray.shutdown()
            raise InputError(
                f"Cannot join a Ray cluster at {address} ({error}). On a node of the cluster, pass "
                "--ray auto or the head's HOST:6379; elsewhere, ray://HOST:10001."
            ) from None
        resources.callback(ray.shutdown)

    cluster_resources = ray.cluster_resources()
    gpu_count = int(cluster_resources.get("GPU", 0))
    worker_count = gpu_count or int(cluster_resources.get("CPU", 0))
    if not worker_count:
        raise InputError(f"The Ray cluster at {address} has no CPUs. Start its worker nodes first.")
    worker_count = min(worker_count, max_worker_count or worker_count)
    environment = build_worker_environment(1) | {"TF_CPP_MIN_LOG_LEVEL": "3"}
    if backend := os.environ.get("KERAS_BACKEND"):
        environment["KERAS_BACKEND"] = backend
    # An actor keeps its GPU. Ray may assign a task's process another GPU, which CUDA would ignore.
    actor_class = ray.remote(
        num_cpus=1, num_gpus=min(gpu_count, 1), runtime_env={"env_vars": environment}
    )(_Actor)
    actor_pool = _ActorPool(partial(actor_class.remote, ray.put(shared_data)), worker_count)
    resources.callback(actor_pool.close)
    return [actor_pool] * worker_count


def _check_connection(address: str) -> None:
    """Raise OSError if nothing listens at `address`. Ray itself would retry for minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if url.port:
        socket.create_connection((url.hostname, url.port), timeout=10).close()


class _Actor:
    def __init__(self, shared_data: Any) -> None:
        self._shared_data = shared_data

    def run(self, call: WorkerCall | None, seconds: float) -> tuple[Exception | None, Any]:
        """Return (error, result), as Ray wraps raised exceptions. None is a readiness probe."""
        try:
            return None, call and call_with_portable_errors(call, self._shared_data, seconds)
        except Exception as error:
            return error, None


class _ActorPool:
    """A `Worker` that runs each call on any idle actor, so it can serve several threads at once.

    A crashed actor is replaced. If its node is gone, the replacement waits for resources while the
    other actors run the calls.
    """

    progress = 0.0

    def __init__(self, create_actor: Callable[[], Any], actor_count: int) -> None:
        self._create_actor = create_actor
        self._is_closed = False
        self._actors: list[Any] = []
        self._idle_actors: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()
        for _ in range(actor_count):
            self._add_actor()

    def run(self, call: WorkerCall, deadline: float) -> Any:
        import ray

        if self._is_closed:  # no actor would ever become idle
            raise WorkerCrashError("The worker was closed.")
        actor, readiness_probe = self._idle_actors.get()
        try:
            while not self._poll(readiness_probe):
                self._idle_actors.put((actor, readiness_probe))
                actor, readiness_probe = self._idle_actors.get()
            result_reference = actor.run.remote(call, deadline - time.monotonic())
            while not self._poll(result_reference):
                pass
            error, result = ray.get(result_reference)
        except ray.exceptions.RayError as ray_error:
            ray.kill(actor)
            if not self._is_closed:
                self._add_actor()
            raise _convert_ray_error(ray_error) from None
        self._idle_actors.put((actor, readiness_probe))
        if error:
            raise error
        return result

    def close(self) -> None:
        import ray

        self._is_closed = True
        while self._actors:
            ray.kill(self._actors.pop())

    def _add_actor(self) -> None:
        actor = self._create_actor()
        self._actors.append(actor)
        self._idle_actors.put((actor, actor.run.remote(None, 0)))

    def _poll(self, object_reference: Any) -> bool:
        """Wait briefly for a remote call, and return whether it has finished."""
        import ray

        if self._is_closed:
            raise WorkerCrashError("The worker was closed.")
        return bool(ray.wait([object_reference], timeout=_POLL_SECONDS)[0])


def _convert_ray_error(ray_error: Exception) -> Exception:
    """Classify `ray_error` as a node that cannot import kerasnames, or as a crash.

    A task's errors are returned as results, so they never arrive here.
    """
    import ray

    import_errors = (ImportError, RuntimeError, ray.exceptions.RaySystemError)
    cause = getattr(ray_error, "cause", None)
    if isinstance(cause, import_errors) or getattr(ray_error, "actor_init_failed", False):
        return InputError(
            f"A Ray node cannot run kerasnames ({str(ray_error).strip().splitlines()[-1]}). "
            "Install the same version of kerasnames on every node, beside Ray."
        )
    return WorkerCrashError(f"A Ray worker failed: {ray_error}")
