"""Locate the cache directory, and write files atomically."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_OUT_OF_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def get_cache_directory() -> Path:
    """Return KERASNAMES_CACHE if it is set, or else the platform's user cache directory."""
    from platformdirs import user_cache_dir

    return Path(os.environ.get("KERASNAMES_CACHE") or user_cache_dir("kerasnames")).expanduser()


def flush_to_disk(path: Path) -> None:
    """Call `fsync` on `path`, so that a crash after renaming the file cannot lose its content."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def remap_error_path(temporary_path: Path, path: Path) -> Iterator[None]:
    """Make an OSError about `temporary_path` name `path`, which is the one that the user passed.

    An out-of-space error without a filename gets `path` too.
    """
    try:
        yield
    except OSError as error:
        is_about_temporary_path = str(error.filename).startswith(str(temporary_path))
        if is_about_temporary_path or (not error.filename and error.errno in _OUT_OF_SPACE_ERRNOS):
            error.filename = str(path)
        raise


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`, and rename it to `path` on success.

    If the block raises, the temporary file is deleted and `path` is unchanged.
    """
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:12]}.partial")
    with remap_error_path(temporary_path, path):
        try:
            yield temporary_path
            flush_to_disk(temporary_path)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, in UTF-8 regardless of the locale."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode())
