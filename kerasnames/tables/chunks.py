"""The types that all table readers and writers share, and conversions of cells to text."""

import datetime
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from kerasnames.errors import InputError

CHUNK_CELLS = 200_000
CHUNK_BYTES = 2**20
SAMPLE_ROWS = 1000  # the dialect, header row and name columns are detected from this many rows

# A sequence of Python values, a NumPy array, or a pyarrow array that keeps Parquet's exact type.
Column = Any
Row = Sequence[str]
# `write(chunk, *added_columns)` writes the rows of `chunk`. None and NaN become empty cells.
WriteChunk = Callable[..., None]


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table, stored column by column."""

    cells: list[Column]  # one entry per column, all of equal length
    progress: float | None = None  # the fraction of the file read so far; None for a pipe
    json_lines: list[str] | None = None  # the source text of each row, for JSON input

    def __len__(self) -> int:
        return len(self.cells[0])

    def split_rows(self, max_row_count: int) -> Iterator["Chunk"]:
        """Yield the rows in chunks of at most `max_row_count`."""
        for start in range(0, len(self), max_row_count):
            rows = slice(start, start + max_row_count)
            json_lines = self.json_lines and self.json_lines[rows]
            yield Chunk([column[rows] for column in self.cells], self.progress, json_lines)


class ParsedTable(NamedTuple):
    columns: list[str]
    chunks: Iterator[Chunk]
    has_header: bool | None = True  # None if ambiguous; the first row is then read as data
    notes: Sequence[str] = ()  # messages for the user, such as which title rows were skipped


def as_values(column: Column) -> Sequence[Any]:
    """Return the cells of `column` as Python values."""
    if hasattr(column, "to_pylist"):
        try:
            return column.to_pylist()
        except (OverflowError, ValueError, KeyError):  # such as a date after the year 9999
            raise InputError(
                f"A Parquet column of type {column.type} has a value that cannot be written in "
                "another format. Write the output as Parquet, or remove that column."
            ) from None
    return column.tolist() if hasattr(column, "tolist") else column


def format_cell_text(value: Any) -> str:
    """Convert `value` to text: None and NaN give "", 7 gives "7", and a list gives JSON."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=format_cell_text)
    return str(value).removesuffix(" 00:00:00" if isinstance(value, datetime.datetime) else "")


def as_text(column: Column) -> Sequence[str]:
    """Apply `format_cell_text` to `column`, with fast paths for all strings and all floats."""
    values = as_values(column)
    with suppress(TypeError):
        "".join(values)  # the fastest check that every value is a string
        return values
    if set(map(type, values)) == {float} and "nan" not in (texts := list(map(repr, values))):
        return texts
    return list(map(format_cell_text, values))


def get_nonempty_cells(row: Row) -> list[str]:
    """Strip whitespace from each cell of `row`, and return the cells that are not empty."""
    return list(filter(None, map(str.strip, row)))


def has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def is_majority(items: Sequence[Any], predicate: Callable[[Any], object]) -> bool:
    return 2 * sum(bool(predicate(item)) for item in items) > len(items)
