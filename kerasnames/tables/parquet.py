"""Read and write Parquet files, preserving the column types."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import compute, parquet

from kerasnames.tables import chunks
from kerasnames.tables.chunks import Chunk, Column, ParsedTable, WriteChunk, as_values
from kerasnames.tables.limits import check_column_count
from kerasnames.tables.streams import Stream

_MAX_EXACT_INTEGER = 2**53  # in float64
_MAX_BATCH_BYTES = 16 * chunks.CHUNK_BYTES
_STREAMING_OPTIONS: Any = {"buffer_size": chunks.CHUNK_BYTES, "pre_buffer": False}
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _get_max_dictionary_bytes(stream: Stream, metadata: Any) -> int:
    """Bound the bytes per row of dictionary-encoded values, which `metadata` counts only once."""
    names = [field.name for field in metadata.schema.to_arrow_schema() if field.type in _TEXT_TYPES]
    file = parquet.ParquetFile(stream.open_seekable(), read_dictionary=names, **_STREAMING_OPTIONS)
    max_bytes = 0
    for group_index in range(file.num_row_groups if names else 0):
        for batch in islice(file.iter_batches(1, [group_index], names), 1):
            arrays = [getattr(column, "dictionary", column) for column in batch.columns]
            sizes = [compute.binary_length(array) for array in arrays if array.type in _TEXT_TYPES]
            max_bytes = max(max_bytes, sum(compute.max(size).as_py() or 0 for size in sizes))
    return max_bytes


def read_parquet(stream: Stream) -> ParsedTable:
    with stream.wrap_read_errors("Parquet"):
        file = parquet.ParquetFile(stream.open_seekable(), **_STREAMING_OPTIONS)
        columns, row_count = file.schema_arrow.names, file.metadata.num_rows
        row_groups = map(file.metadata.row_group, range(file.num_row_groups))
        total_bytes = sum(group.total_byte_size for group in row_groups)
    check_column_count(len(columns), stream.source_name)
    stream.check_decompressed_size(total_bytes)

    def generate_chunks() -> Iterator[Chunk]:
        with stream.wrap_read_errors("Parquet"):
            row_bytes = total_bytes // max(row_count, 1)
            row_bytes += _get_max_dictionary_bytes(stream, file.metadata)
            max_row_count = _MAX_BATCH_BYTES // (row_bytes + 1) + 1
            batch_size, read_count = min(chunks.CHUNK_CELLS // len(columns), max_row_count), 0
            for batch in file.iter_batches(batch_size) if row_count else []:  # for pyarrow 18
                batch.validate(full=True)
                read_count += len(batch)
                yield Chunk(batch.columns, read_count / max(read_count, row_count))
            if read_count != row_count:
                raise ValueError(f"it has {read_count:,} of its {row_count:,} rows")

    return ParsedTable(columns, generate_chunks())


def _to_string_array(column: Column) -> pa.Array:
    texts = [None if cell is None else chunks.format_cell_text(cell) for cell in as_values(column)]
    return pa.array(texts, pa.string())


def _to_arrow_array(column: Column) -> pa.Array:
    """Keep the type of `column` if its values have one scalar type; otherwise use strings."""
    if isinstance(column, pa.Array):
        return column
    if hasattr(column, "dtype") and column.dtype.kind in "fiub":
        return pa.array(column, from_pandas=True)
    values = as_values(column)
    types = set(map(type, values)) - {type(None)}
    if types <= {str}:
        return pa.array(values, pa.string())
    if types == {tuple}:  # prediction sets
        return pa.array(values, pa.list_(pa.string()))
    if types == {int, float} or (len(types) == 1 and not types & {dict, list}):
        with suppress(OverflowError, pa.ArrowInvalid):  # too large for any numeric type
            return pa.array(values, from_pandas=True)
    return _to_string_array(values)


def _choose_type(chunk_types: list[tuple[pa.DataType, bool, bool]]) -> pa.DataType:
    """Return a lossless type for a column, given (type, has_values, fits_float) per chunk."""
    types = {data_type for data_type, has_values, _ in chunk_types if has_values}
    if types == {pa.int64(), pa.float64()} and all(fits_float for _, _, fits_float in chunk_types):
        return pa.float64()
    types = types or {data_type for data_type, _, _ in chunk_types[-1:]}
    return types.pop() if len(types) == 1 else pa.string()


def _cast_array(array: pa.Array, dtype: pa.DataType) -> pa.Array:
    if array.null_count == len(array):
        return pa.nulls(len(array), dtype)
    return _to_string_array(array) if dtype == pa.string() != array.type else array.cast(dtype)


@contextmanager
def open_parquet_writer(
    file: Any, columns: Sequence[str], temporary_directory: Path | None
) -> Iterator[WriteChunk]:
    """Spool the chunks to a temporary file, since the last row can change a column's type."""
    column_types = [list[Any]() for _ in columns]

    def write(chunk: Chunk, *added: Column) -> None:
        batch = pa.record_batch(list(map(_to_arrow_array, (*chunk.cells, *added))), names=columns)
        for chunk_types, array in zip(column_types, batch.columns, strict=True):
            bounds = compute.min_max(array).as_py().values() if array.type == pa.int64() else []
            fits_float = all(abs(bound or 0) <= _MAX_EXACT_INTEGER for bound in bounds)
            chunk_types.append((array.type, array.null_count < len(array), fits_float))
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_stream(spool_file, batch.schema, options=options) as stream:
            stream.write_batch(batch)

    with tempfile.TemporaryFile(dir=temporary_directory) as spool_file:
        yield write
        spool_file.seek(0)
        schema = pa.schema(zip(columns, map(_choose_type, column_types), strict=True))
        with parquet.ParquetWriter(file, schema) as writer:
            for _ in column_types[0]:  # one IPC stream per chunk
                [batch] = pa.ipc.open_stream(spool_file)
                arrays = list(map(_cast_array, batch.columns, schema.types))
                writer.write_batch(pa.record_batch(arrays, schema=schema))
