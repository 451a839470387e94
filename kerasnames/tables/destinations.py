"""Open an output file or standard output. Files are replaced atomically, and inputs never."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kerasnames.errors import InputError
from kerasnames.files import write_atomically

InputStats = Iterable[os.stat_result | None]  # from `Table.file_stat` or `os.stat`


def _check_not_input(output: os.stat_result, inputs: InputStats, output_name: str) -> None:
    is_input = any(os.path.samestat(output, input_stat) for input_stat in filter(None, inputs))
    if is_input and stat.S_ISREG(output.st_mode):
        raise InputError(f"{output_name} is also the input. Write the output to another file.")


def check_standard_output(protected_inputs: InputStats) -> None:
    """Reject `>> input.csv`, which would read its own output until the disk is full."""
    with suppress(OSError):  # an in-memory `sys.stdout` has no file descriptor
        _check_not_input(os.fstat(sys.stdout.fileno()), protected_inputs, "Standard output")


@contextmanager
def _create_file(path: Path, mode: int | None) -> Iterator[Any]:
    """Create `path`. On Linux it is linked only on success, so SIGKILL leaves no partial file."""
    descriptor = None
    if Path("/proc/self/fd").is_dir():
        with suppress(AttributeError, OSError):  # some file systems do not support O_TMPFILE
            descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    target = path if descriptor is None else descriptor
    with open(target, "wb") as file:  # noqa: PTH123
        if mode is not None:
            os.chmod(target, mode)  # noqa: PTH101
        yield file
        if descriptor is not None:
            file.flush()
            os.fsync(descriptor)
            # Any `src_dir_fd` makes Python call linkat, which follows the /proc symlink.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)


@contextmanager
def open_destination(
    destination: str | os.PathLike[str] | None, protected_inputs: InputStats
) -> Iterator[tuple[Any, Path | None]]:
    """Yield a binary file and, for a regular file, its directory. None and "-" mean stdout."""
    if destination is None or destination == "-":
        check_standard_output(protected_inputs)
        sys.stdout.flush()
        yield sys.stdout.buffer, None
        sys.stdout.buffer.flush()
        return
    path, mode = Path(destination), None
    if path.is_dir():
        raise InputError(f"{path} is a directory. Pass a file name as the output.")
    if not path.parent.is_dir():
        raise InputError(f"The directory {path.parent} does not exist. Create it first.")
    if path.is_file():
        _check_not_input(path.stat(), protected_inputs, str(path))
        mode = stat.S_IMODE(path.stat().st_mode)  # preserve the permissions
    elif path.exists():  # a device or a named pipe cannot be replaced
        with path.open("wb") as file:
            yield file, None
        return
    real_path = Path(os.path.realpath(path))
    with write_atomically(real_path) as temporary_path, _create_file(temporary_path, mode) as file:
        yield file, temporary_path.parent
