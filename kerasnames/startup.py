"""Configure logging, imports and garbage collection in the CLI process and its workers."""

import faulthandler
import gc
import logging
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

# Without these environment variables, TensorFlow preallocates almost all GPU memory, and JAX 75%.
GPU_MEMORY_GROWTH_ENVIRONMENT = {
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
_GC_THRESHOLD = 50_000  # net allocations between collections of the youngest generation
_PARENT_POLL_SECONDS = 0.5
_STDERR_DESCRIPTOR = 2


@cache
def suppress_library_logs() -> None:
    """Hide the logs of TensorFlow, XLA and CUDA. Call this before importing them.

    Native libraries log while they load, before they read a log level. So file descriptor 2 is
    redirected to the null device, and `sys.stderr` and `faulthandler` write to a duplicate of the
    original descriptor. With TF_CPP_MIN_LOG_LEVEL=0, this function does nothing.
    """
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        return
    warnings.filterwarnings("ignore", "Protobuf gencode")  # caused by TensorFlow's generated code
    # Keras 3.16 warns that these recurrent layers discard the mask, although they apply it.
    warnings.filterwarnings("ignore", r".*type (Bidirectional|GRU|LSTM|SimpleRNN)\).* a mask")
    for library in ("tensorflow", "jax"):
        logging.getLogger(library).setLevel(logging.ERROR)
    if (original_stderr := sys.__stderr__) and sys.stderr is original_stderr:
        original_stderr.flush()
        sys.stderr = os.fdopen(
            os.dup(_STDERR_DESCRIPTOR),
            "w",
            buffering=1,
            encoding=original_stderr.encoding,
            errors="backslashreplace",
        )
        faulthandler.enable(sys.stderr)
        with open(os.devnull, "wb") as null_device:  # noqa: PTH123
            os.dup2(null_device.fileno(), _STDERR_DESCRIPTOR)


def raise_gc_threshold() -> None:
    """Raise the GC threshold. At the default, collections slow down imports and table reading."""
    gc.set_threshold(_GC_THRESHOLD)


def exit_when_parent_exits(parent_process_id: int) -> None:
    """Start a daemon thread that exits this process once `parent_process_id` has exited.

    A process pool does not terminate its workers if the parent process is killed.
    """

    def watch_parent() -> None:
        import psutil

        # On Windows, `os.getppid()` keeps returning the id of a parent that has exited.
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_process_id)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_PARENT_POLL_SECONDS)
        os._exit(0)

    threading.Thread(target=watch_parent, daemon=True).start()


@contextmanager
def block_imports(*module_names: str) -> Iterator[None]:
    """Make importing `module_names` raise ImportError in the block, unless already imported.

    This saves start-up time, because TensorFlow imports every optional dependency that it finds.
    """
    blocked_names = set(module_names) - sys.modules.keys()
    # A None entry in `sys.modules` makes the import fail.
    sys.modules.update(dict.fromkeys(blocked_names))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for module_name in blocked_names:
            del sys.modules[module_name]
