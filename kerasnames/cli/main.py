"""The entry point of the `kerasnames` command: process setup and error handling."""

import io
import os
import sys
from importlib.util import find_spec

from kerasnames.cli.interrupts import install_interrupt_hooks
from kerasnames.errors import InputError
from kerasnames.startup import raise_gc_threshold, suppress_library_logs

_ERROR_EXIT_CODE = 2
_STDOUT_DESCRIPTOR = 1


def _choose_backend() -> None:
    """Set KERAS_BACKEND to jax if it is requested or TensorFlow is missing, else to tensorflow.

    The user's own value may be torch, for other projects. Worker processes inherit the variable.
    """
    if os.environ.get("KERAS_BACKEND") != "jax":
        os.environ["KERAS_BACKEND"] = "tensorflow" if find_spec("tensorflow") else "jax"


def _open_closed_streams() -> None:
    """Open the null device for each standard stream that the shell closed, such as with `>&-`."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # `open` uses the lowest free file descriptor, which is that of the closed stream.
            setattr(sys, name, stream := open(os.devnull, mode))  # noqa: PTH123, SIM115
            os.set_inheritable(stream.fileno(), True)


def main() -> None:
    """Run the command in `sys.argv`. An input or system error exits 2, without a traceback."""
    install_interrupt_hooks()  # first, because the imports below are most of the start-up time
    from kerasnames.cli.app import app
    from kerasnames.cli.console import print_note

    _open_closed_streams()
    suppress_library_logs()
    raise_gc_threshold()
    _choose_backend()
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may not cover every label
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(prog_name="kerasnames")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # Otherwise Python reports the error again when it flushes stdout on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), _STDOUT_DESCRIPTOR)
    except InputError as error:
        print_note(f"Error: {error}")
        sys.exit(_ERROR_EXIT_CODE)
    except MemoryError:
        print_note(
            "Error: There is not enough memory. Use fewer rows or labels, or a larger machine."
        )
        sys.exit(_ERROR_EXIT_CODE)
    except OSError as error:
        path_suffix = f": {error.filename}" if error.filename else ""
        print_note(f"Error: {error.strerror or error}{path_suffix}")
        sys.exit(_ERROR_EXIT_CODE)
