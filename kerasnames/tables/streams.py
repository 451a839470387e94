"""Open a file or standard input, decompress gzip, and decode the bytes to blocks of text."""

import codecs
import gzip
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

from kerasnames.errors import InputError
from kerasnames.tables.chunks import CHUNK_BYTES
from kerasnames.tables.limits import MAX_COMPRESSION_RATIO, MAX_DECOMPRESSED_BYTES, MAX_ROW_LENGTH

UTF_8 = "UTF-8"  # as `encoding`, for a file to which --encoding does not apply
# The byte-order mark (BOM) of UTF-32LE starts with that of UTF-16LE, so it is tested first.
_BOM_ENCODINGS = ("UTF-8", "UTF-32LE", "UTF-32BE", "UTF-16LE", "UTF-16BE")
_BOMS = {encoding: "\ufeff".encode(encoding) for encoding in _BOM_ENCODINGS}
_EXCEL_ENCODINGS = "cp1252 (Western), cp1250 (Central European) or cp1251 (Cyrillic)"
_GZIP_MAGIC = b"\x1f\x8b"


class Stream:
    """The decompressed bytes of the file `source`, or of stdin for "-". `stack` closes them."""

    def __init__(
        self, source: str | os.PathLike[str], stack: ExitStack, encoding: str | None = None
    ) -> None:
        self.source_name = "standard input" if source == "-" else os.fspath(source)
        self._stack, self._encoding = stack, encoding
        if (is_path := source != "-") and (path := Path(source)).is_dir():
            raise InputError(f"{path} is a directory. Pass the path of a file.")
        if is_path and not path.exists():
            raise InputError(f"There is no file {path}. Check the path.")
        self._file: Any = stack.enter_context(path.open("rb")) if is_path else sys.stdin.buffer
        self.file_stat: os.stat_result | None = None
        with suppress(OSError):  # an in-memory `sys.stdin` has no file descriptor
            self.file_stat = os.fstat(self._file.fileno())
        self._size = self._compressed_size = 0  # in bytes; 0 for a pipe
        if self._file.seekable() and self._file.tell() == 0:
            self._size = self._file.seek(0, os.SEEK_END)
            self._file.seek(0)
        self.first_block = self._buffered = self._file.read(CHUNK_BYTES)
        if self.first_block.startswith(_GZIP_MAGIC):
            self._open_gzip()

    def _open_gzip(self) -> None:
        # A first pass detects a corrupt or oversized file before any row is used.
        file = self._stack.enter_context(gzip.GzipFile(fileobj=self.open_seekable(), mode="rb"))
        with self.wrap_read_errors("gzip"):
            while file.read(CHUNK_BYTES):
                self.check_decompressed_size(file.tell())
        self._file, self._size, self._compressed_size = file, file.tell(), self._size
        file.seek(0)
        self.first_block = self._buffered = file.read(CHUNK_BYTES)

    def check_decompressed_size(self, byte_count: int) -> None:
        file_size = self._compressed_size or self._size
        if byte_count > (limit := max(MAX_DECOMPRESSED_BYTES, MAX_COMPRESSION_RATIO * file_size)):
            raise InputError(
                f"{self.source_name} decompresses to more than {limit // 2**20:,} MiB, the limit "
                "for a compressed file of its size. If that is expected, save it as plain CSV."
            )

    @contextmanager
    def wrap_read_errors(self, format_name: str) -> Iterator[None]:
        """Convert to `InputError` the many exception types that libraries raise for corruption."""
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise InputError(
                f"{self.source_name} is not a readable {format_name} file ({error!s:.200}). "
                "Save it again, or as CSV."
            ) from error

    def open_seekable(self) -> IO[bytes]:
        """Rewind the stream and return it as a file. A pipe is first copied to a temporary file."""
        if not self._size:
            copy = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            try:
                copy.write(self._buffered)
                shutil.copyfileobj(self._file, copy)
            except OSError as error:
                error.filename = tempfile.gettempdir()
                raise
            self._file, self._size = copy, copy.tell()
        self._buffered = b""
        self._file.seek(0)
        return self._file

    def get_progress(self) -> float | None:
        return self._file.tell() / self._size if self._size else None

    def iter_text(self) -> Iterator[str]:
        """Yield decoded blocks. A BOM takes precedence over `encoding`, whose default is UTF-8."""
        bom_matches = (name for name, bom in _BOMS.items() if self.first_block.startswith(bom))
        encoding = next(bom_matches, self._encoding or UTF_8)
        blocks = chain([self._buffered], iter(lambda: self._file.read(CHUNK_BYTES), b""))
        line_number = 1
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)  # raises LookupError for a non-text codec
            for block_index, text in enumerate(codecs.iterdecode(blocks, encoding)):
                self._check_not_binary(text.count("\0"), len(text))
                yield text if block_index else text.lstrip("\ufeff")
                line_number += count_lines(text)
        except LookupError as error:
            raise InputError(
                f"Unknown encoding {encoding!r}. Set --encoding to a name such as cp1250."
            ) from error
        except UnicodeError as error:
            if encoding == UTF_8:
                self._check_not_binary(self.first_block.count(0), len(self.first_block))
            if isinstance(error, UnicodeDecodeError):
                line_number += count_lines(error.object[: error.start].decode(encoding, "replace"))
            hint = f", or set --encoding. For a file from Excel, try {_EXCEL_ENCODINGS}"
            raise InputError(
                f"Cannot read line {line_number:,} of {self.source_name} as {encoding}. "
                f"Save the file as UTF-8{'' if self._encoding == UTF_8 else hint}."
            ) from error

    def _check_not_binary(self, nul_count: int, length: int) -> None:
        if nul_count > max(2, length // 1000):
            raise InputError(
                f"{self.source_name} is not a text table: it contains many zero bytes. If it is "
                "UTF-16 with no byte-order mark, set --encoding utf-16-le."
            )

    def iter_line_blocks(self) -> Iterator[str]:
        """Yield blocks of about `CHUNK_BYTES` that contain only complete lines."""
        partial_line = ""
        for block in self.iter_text():
            text = partial_line + block
            if len(text) > MAX_ROW_LENGTH and max(map(len, split_lines(text))) > MAX_ROW_LENGTH:
                raise InputError(
                    f"{self.source_name} has a line of more than {MAX_ROW_LENGTH:,} characters, "
                    "the limit for a row. Put each name on a separate line."
                )
            end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1  # a final \r may precede \n
            partial_line = text[end:]
            if end:
                yield text[:end]
        if partial_line:
            yield partial_line


def count_lines(text: str) -> int:
    return text.count("\n") or text.count("\r")


def split_lines(block: str) -> list[str]:
    """Split at LF, CR LF and CR only; `str.splitlines` also splits at U+2028 and others."""
    return block.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
