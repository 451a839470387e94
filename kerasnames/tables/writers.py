"""Write a table's chunks, with added columns, to a file or standard output in any format.

with open_writer("out.csv", [*table.columns, "p"], protected_inputs=[table.file_stat]) as write:
    for chunk in table:
        write(chunk, probabilities)
"""

import gzip
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, count, repeat
from pathlib import Path
from typing import Any

from kerasnames.errors import InputError
from kerasnames.tables.chunks import Chunk, Column, WriteChunk, as_text, as_values, format_cell_text
from kerasnames.tables.csv_escaping import escape_csv_cells
from kerasnames.tables.destinations import InputStats, open_destination

FORMATS = ("csv", "tsv", "jsonl", "json", "parquet", "xlsx")
SUFFIXES = {f".{name}": name for name in FORMATS} | {".txt": "csv", ".ndjson": "jsonl", "": "csv"}
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=format_cell_text)


def infer_output_format(destination: str | os.PathLike[str] | None) -> str:
    """Return the format for the suffix of `destination`, or "csv" for standard output."""
    suffix = Path(os.fspath(destination or "").lower().removesuffix(".gz")).suffix
    if suffix not in SUFFIXES:
        raise InputError(
            f"Cannot tell which format {destination} should have. "
            f"Use one of the suffixes {', '.join(f'.{name}' for name in FORMATS)}."
        )
    return SUFFIXES[suffix]


def _deduplicate_headers(headers: Sequence[str]) -> list[str]:
    """Number repeated headers, for formats that need unique keys: a, a gives a, a_2."""
    reserved, unique_headers = set(headers), dict[str, None]()
    for header in headers:
        numbered = (name for number in count(2) if (name := f"{header}_{number}") not in reserved)
        reserved.add(unique_header := next(numbered) if header in unique_headers else header)
        unique_headers[unique_header] = None
    return list(unique_headers)


def _to_json(value: Any) -> str:
    if type(value) is float and -1e308 < value < 1e308:
        return repr(value)  # equals the encoder's output, without its overhead per call
    if value is None or value != value:
        return "null"
    try:
        return _ENCODER.encode(value)
    except ValueError:  # JSON has no infinity, so it is written as a string
        return _ENCODER.encode(format_cell_text(value))


def _format_json_rows(headers: Sequence[str], chunk: Chunk, added: Sequence[Column]) -> list[str]:
    # Rows that were read from JSON keep their source text, preserving 1.10 and absent fields.
    columns = added if chunk.json_lines else (*chunk.cells, *added)
    keys = [f"{_to_json(header)}: " for header in headers[len(headers) - len(columns) :]]
    fields = [
        [key + _to_json(value) for value in as_values(column)]
        for key, column in zip(keys, columns, strict=True)
    ]
    if chunk.json_lines:
        fields.insert(0, [line[1:-1].strip() for line in chunk.json_lines])
    return [f"{{{', '.join(filter(None, row))}}}" for row in zip(*fields, strict=True)]


def _make_delimited_writer(file: Any, headers: Sequence[str], separator: str) -> WriteChunk:
    def write(chunk: Chunk, *added: Column) -> None:
        cells = [escape_csv_cells(as_text(column), separator) for column in (*chunk.cells, *added)]
        if len(chunk):
            file.write("\n".join(map(separator.join, zip(*cells, strict=True))).encode() + b"\n")

    write(Chunk([[header] for header in headers]))
    return write


@contextmanager
def _open_json_writer(file: Any, headers: Sequence[str], is_array: bool) -> Iterator[WriteChunk]:
    """Write JSON Lines or an array. Only success closes the array, so partial output is invalid."""
    prefixes = chain(["[\n"], repeat(",\n"))

    def write(chunk: Chunk, *added: Column) -> None:
        rows = _format_json_rows(headers, chunk, added)
        lines = (next(prefixes) + row if is_array else f"{row}\n" for row in rows)
        file.write("".join(lines).encode())

    yield write
    if is_array:
        file.write(b"[]\n" if next(prefixes) == "[\n" else b"\n]\n")


@contextmanager
def open_writer(
    destination: str | os.PathLike[str] | None,
    columns: Sequence[str],
    *,
    format: str | None = None,
    protected_inputs: InputStats = (),
) -> Iterator[WriteChunk]:
    """Open `destination`, or standard output for None or "-". A file is written atomically.

    `format` is one of `FORMATS`. A destination among `protected_inputs` raises `InputError`.
    """
    format = format or infer_output_format(destination)
    if format in ("parquet", "json", "jsonl"):
        columns = _deduplicate_headers(columns)
    with ExitStack() as stack:
        file, directory = stack.enter_context(open_destination(destination, protected_inputs))
        if os.fspath(destination or "").lower().endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", 3, file, mtime=0))
        if format == "parquet":
            from kerasnames.tables.parquet import open_parquet_writer

            yield stack.enter_context(open_parquet_writer(file, columns, directory))
        elif format == "xlsx":
            from kerasnames.tables.workbooks import open_xlsx_writer

            yield stack.enter_context(open_xlsx_writer(file, columns))
        elif format in ("json", "jsonl"):
            yield stack.enter_context(_open_json_writer(file, columns, format == "json"))
        else:
            yield _make_delimited_writer(file, columns, "\t" if format == "tsv" else ",")
