"""Stream rows to stdout in aligned columns. A later chunk can widen a column, never narrow it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.cells import cell_len

from kerasnames.formatting import escape_control_characters
from kerasnames.tables.chunks import Chunk, Column, WriteChunk, as_text, as_values

MAX_COLUMN_WIDTH = 40  # a longer cell overflows its column; it is not truncated
_COLUMN_GAP = "  "


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        is_nan = value != value
        return "" if is_nan else f"{value:.3f}"
    return escape_control_characters(", ".join(value) if isinstance(value, tuple) else str(value))


@contextmanager
def open_aligned_writer(headers: Sequence[str]) -> Iterator[WriteChunk]:
    """Yield a function that prints a chunk and its added columns. `headers` are printed first."""
    widths = [0] * len(headers)
    is_header_printed = False

    def write_chunk(chunk: Chunk, *added_columns: Column) -> None:
        nonlocal is_header_printed
        columns = [*map(as_text, chunk.cells), *map(as_values, added_columns)]
        padded_columns = []
        for index, column in enumerate(columns):
            cells = list(map(_format_cell, column))
            if not is_header_printed:
                cells.insert(0, escape_control_characters(headers[index]))
            cell_widths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
            width = widths[index] = min(max(widths[index], *cell_widths), MAX_COLUMN_WIDTH)
            padded_cells = [
                cell + " " * (width - cell_width)
                for cell, cell_width in zip(cells, cell_widths, strict=True)
            ]
            padded_columns.append(padded_cells)
        is_header_printed = True
        lines = (_COLUMN_GAP.join(row).rstrip() for row in zip(*padded_columns, strict=True))
        print("".join(f"{line}\n" for line in lines), end="", flush=True)

    yield write_chunk
    if not is_header_printed:  # the input had no rows
        write_chunk(Chunk([[] for _ in headers]))
