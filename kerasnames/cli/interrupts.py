"""Make Ctrl-C end the command without a traceback, wherever Python raises KeyboardInterrupt."""

import _thread
import os
import signal
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import TracebackType

INTERRUPTED_EXIT_CODE = 128 + signal.SIGINT  # the shell's convention
_RETRY_DELAY_SECONDS = 0.01


def install_interrupt_hooks() -> None:
    """Handle a KeyboardInterrupt that Typer cannot catch: in an import, finalizer or callback."""
    previous_excepthook, previous_unraisablehook = sys.excepthook, sys.unraisablehook

    def handle_uncaught(
        error_type: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        if not isinstance(error, KeyboardInterrupt):
            previous_excepthook(error_type, error, traceback)

    def handle_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
        if unraisable.exc_type is not KeyboardInterrupt:
            previous_unraisablehook(unraisable)
        elif threading.main_thread().is_alive():  # otherwise the process is already exiting
            # Python discards an exception in `__del__`, a weakref callback or this hook,
            # so raise it again shortly, in the main thread.
            threading.Timer(_RETRY_DELAY_SECONDS, _thread.interrupt_main).start()

    sys.excepthook, sys.unraisablehook = handle_uncaught, handle_unraisable


@contextmanager
def defer_interrupt() -> Iterator[None]:
    """Postpone any SIGINT until the block ends. Call this from the main thread."""
    received_signals: list[int] = []
    previous_handler = signal.signal(
        signal.SIGINT, lambda signal_number, _: received_signals.append(signal_number)
    )
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if received_signals:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def discard_stdout_on_interrupt() -> Iterator[None]:
    """On Ctrl-C, discard buffered output if stdout is a pipe: flushing to a full pipe blocks."""
    try:
        yield
    except KeyboardInterrupt:
        with suppress(OSError):  # an in-memory stdout has no file descriptor
            if stat.S_ISFIFO(os.fstat(descriptor := sys.stdout.fileno()).st_mode):
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        raise
