"""Read the `data` argument: a table, a directory, a DataFrame, or a built-in or public dataset."""

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerasnames.datasets import builtin, public
from kerasnames.datasets.labelled import LabelledNames, from_groups
from kerasnames.datasets.labelled_columns import NO_WEIGHTS
from kerasnames.datasets.labelled_tables import check_size_limits, read_directory, read_table
from kerasnames.datasets.relabelling import relabel_rows
from kerasnames.errors import InputError
from kerasnames.tables.chunks import Chunk, ParsedTable, as_values
from kerasnames.tables.header import make_default_headers
from kerasnames.tables.reader import Table, open_table

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_DATASET = "surnames"
DATASET_NAMES = (*builtin.BUILT_IN_DATASETS, *public.PUBLIC_DATASETS)
_DEFAULT_SOURCE = "names"  # `LabelledNames.source` for data without a usable file name
_MAX_SOURCE_LENGTH = 60


def read_dataset(name: str) -> LabelledNames:
    """Return the built-in or public dataset called `name`, downloading it if necessary."""
    if name in builtin.BUILT_IN_DATASETS:
        return from_groups(builtin.BUILT_IN_DATASETS[name].load_names(), name, builtin.CREDIT)
    if name in public.PUBLIC_DATASETS:
        return public.read_public_dataset(name)
    raise InputError(
        f"There is no dataset called {name!r}. The datasets are {', '.join(DATASET_NAMES)}."
    )


def describe_datasets() -> list[dict[str, str]]:
    """Return each dataset's entry for `kerasnames data list --json`, without downloading."""
    entries = [
        (name, "built in", dataset.description, builtin.CREDIT, "")
        for name, dataset in builtin.BUILT_IN_DATASETS.items()
    ]
    for name, dataset in public.PUBLIC_DATASETS.items():
        status = "on disk" if all(map(Path.is_file, public.get_file_paths(name))) else "not fetched"
        entries.append((name, status, dataset.description, dataset.credit, dataset.base_url))
    json_keys = ("name", "status", "description", "credit", "address")
    return [dict(zip(json_keys, entry, strict=True)) for entry in entries]


def _derive_source(path: Path) -> str:
    """Return `LabelledNames.source` for `path`: "my data.v2.csv.gz" gives "my-data.v2"."""
    file_name = Path(os.path.abspath(path)).name  # noqa: PTH100 (`resolve` would follow symlinks)
    stem = file_name if path.is_dir() else Path(file_name.removesuffix(".gz")).stem
    return re.sub(r"[^\w.-]+", "-", stem)[:_MAX_SOURCE_LENGTH].strip(".-") or _DEFAULT_SOURCE


def _wrap_dataframe(frame: Any, name_column: str | Sequence[str] | None) -> Table:
    """Return a pandas DataFrame as a `Table`, with None for missing values."""
    has_default_columns = list(frame.columns) == list(range(frame.shape[1]))
    if has_default_columns and name_column is None:
        columns = make_default_headers(frame.shape[1])
    else:
        columns = list(map(str, frame.columns))
    cells = []
    for _, series in frame.items():
        cells.append(series.astype(object).where(series.notna(), None).tolist())
    chunks = iter([Chunk(cells)] if len(frame) else [])
    return Table(ParsedTable(columns, chunks), "the DataFrame", name_column)


def _wrap_arrow_table(data: Any, name_column: str | Sequence[str] | None) -> Table:
    """Return `data`, which implements the Arrow stream protocol (pyarrow, polars), as a `Table`."""
    import pyarrow as pa

    table = pa.table(data)
    chunks = iter([Chunk(list(map(as_values, table.columns)))] if len(table) else [])
    return Table(ParsedTable(table.column_names, chunks), "the table", name_column)


def _read_path_or_dataset(
    data: str | os.PathLike[str],
    name_column: str | Sequence[str] | None,
    other_columns: Sequence[Any],
    encoding: str | None,
    sheet: str | None,
    read_rows: Callable[[Table, str], LabelledNames],
) -> LabelledNames:
    """Read the dataset, directory, file or standard input ("-") that `data` names.

    For a table, `other_columns` help to identify the header, and `read_rows(table, source)` reads.
    """
    path = Path(data)
    if isinstance(data, str) and data in DATASET_NAMES:
        if path.exists():
            raise InputError(
                f"{data!r} is both a dataset name and a path in the working directory. "
                f"Write ./{data} for the path, or set:{data} for the dataset."
            )
        return read_dataset(data)
    if data != "-" and (data == "" or not path.exists()):
        raise InputError(
            f"There is no file, directory or dataset called {os.fspath(data)!r}. "
            f"Check the path, or use one of the datasets {', '.join(DATASET_NAMES)}."
        )
    if path.is_dir():
        return read_directory(path, _derive_source(path), encoding)
    with open_table(
        data,
        name_column=name_column,
        other_columns=[column for column in other_columns if str(column).lower() != NO_WEIGHTS],
        labelled=True,
        encoding=encoding,
        sheet=sheet,
    ) as table:
        return read_rows(table, _derive_source(path))


def read_labelled(
    data: "str | os.PathLike[str] | pd.DataFrame | LabelledNames | None",
    *,
    name_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    weight_column: str | None = None,
    relabel: str | os.PathLike[str] | Mapping[str, str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    input_name_parts: Sequence[str] | None = None,
    select_columns: Callable[[Table], str | None] | None = None,
    header_hints: Sequence[str] = (),
    strict_relabel: bool = True,
) -> LabelledNames:
    """Return every labelled row of `data`, in order. None reads the built-in surnames.

    `data` may also be a pyarrow or polars table. Rows without a label are excluded and counted in
    the result's `notes`. Arguments that do not apply to `data`, such as `sheet` for a CSV file or
    `name_column` for a directory, are ignored, so the same flags work for training and test data.

    `input_name_parts` lists the name parts that a model accepts ("given", "family"), for tables
    with one column per part.
    `select_columns` may set the open table's name columns, and returns a default `label_column`.
    `header_hints` are further column names that identify a file's header row.
    Set `strict_relabel` to false if `relabel` has already been validated against other data.
    """

    def read_rows(table: Table, source: str) -> LabelledNames:
        default_column = select_columns(table) if select_columns else None
        selected_column = default_column if label_column is None else label_column
        return read_table(table, source, selected_column, weight_column, input_name_parts)

    pandas = sys.modules.get("pandas")  # if pandas is not imported, `data` is not a DataFrame
    source_name = os.fspath(data) if isinstance(data, str | os.PathLike) else "The data"
    if data is None:
        rows = read_dataset(DEFAULT_DATASET)
    elif isinstance(data, LabelledNames):
        rows = data
    elif isinstance(data, str) and data.startswith("set:"):
        rows = read_dataset(data.removeprefix("set:"))
    elif isinstance(data, str | os.PathLike):
        other_columns = (label_column, weight_column, *header_hints)
        rows = _read_path_or_dataset(data, name_column, other_columns, encoding, sheet, read_rows)
    elif pandas and isinstance(data, pandas.DataFrame):
        rows = read_rows(_wrap_dataframe(data, name_column), _DEFAULT_SOURCE)
    elif hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        rows = read_rows(_wrap_arrow_table(data, name_column), _DEFAULT_SOURCE)
    else:
        raise InputError(
            "data must be a path, a dataset name or a DataFrame of names and labels; "
            f"received type {type(data).__name__}."
        )
    if not rows.names:
        raise InputError(
            f"{source_name} has no rows with a label. Each row must have a name and a label."
        )
    if relabel is not None:
        rows = relabel_rows(rows, relabel, is_strict=strict_relabel)
        if not rows.names:
            raise InputError("--relabel dropped every row. Map some labels to a non-empty label.")
        check_size_limits(len(rows.names), set(rows.labels), "The relabelled data")
    if not rows.weights.any():
        raise InputError(f"{source_name} has the weight 0 in every row. Check --weight-column.")
    return rows
