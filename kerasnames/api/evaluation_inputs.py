"""Read labelled data once for each model, with that model's columns, and keep the rows paired."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from kerasnames.bundle.model import Metadata
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.errors import InputError
from kerasnames.inference.input_columns import read_labelled_for_model


def read_for_models(data: Any, models: Sequence[Metadata], **options: Any) -> list[LabelledNames]:
    """Return `data` as each of `models` reads it. `options` are those of `read_labelled`.

    Index i is the same row of `data` in every result. Raises InputError if the models' label or
    weight columns would select different rows or weights.
    """
    if len(models) == 1:
        return [read_labelled_for_model(data, models[0], **options)]
    with _StreamCopies() as copies:
        data, options["relabel"] = copies.add(data), copies.add(options.get("relabel"))
        try:
            results = [read_labelled_for_model(data, metadata, **options) for metadata in models]
            _check_paired(data, models, results, options)
        except InputError as error:
            raise InputError(copies.restore_names(str(error))) from None
        return [
            replace(rows, notes=tuple(map(copies.restore_names, rows.notes))) for rows in results
        ]


def _check_paired(
    data: Any, models: Sequence[Metadata], results: list[LabelledNames], options: dict[str, Any]
) -> None:
    first, second = results
    label_columns = [rows.columns.get("label") for rows in results]
    if label_columns[0] != label_columns[1]:
        # Rows without a label are skipped, so both label columns must yield the same names.
        for metadata, rows, other_column in zip(models, results, label_columns[::-1], strict=True):
            other_options = options | {"label_column": other_column}
            if read_labelled_for_model(data, metadata, **other_options).names != rows.names:
                raise InputError(
                    f"The two models read their labels from {label_columns[0]!r} and "
                    f"{label_columns[1]!r}, which label different rows. Choose one column for "
                    "both with label_column (--label-column)."
                )
    if not np.array_equal(first.weights, second.weights):
        raise InputError(
            "The two models detect different weight columns. Choose one for both with "
            "weight_column (--weight-column), or set it to none."
        )


class _StreamCopies(ExitStack):
    """Temporary copies of standard input and named pipes, which can be read only once."""

    def __init__(self) -> None:
        super().__init__()
        self._source_names: dict[str, str] = {}  # by the path of the copy

    def add(self, source: Any) -> Any:
        """Return the path of a copy if `source` is a stream, and otherwise `source` itself."""
        if not isinstance(source, str | os.PathLike):
            return source
        path = Path(source)
        if source == "-":
            stream, source_name = sys.stdin.buffer, "standard input"
        elif path.is_fifo() or path.is_char_device():
            stream, source_name = self.enter_context(path.open("rb")), os.fspath(source)
        else:
            return source
        copy_path = Path(self.enter_context(TemporaryDirectory(prefix="kerasnames-")), path.name)
        with copy_path.open("wb") as file:
            shutil.copyfileobj(stream, file)
        self._source_names[str(copy_path)] = source_name
        return copy_path

    def restore_names(self, message: str) -> str:
        """Replace the paths of the copies in `message` with the names of their sources."""
        for copy_path, source_name in self._source_names.items():
            message = message.replace(copy_path, source_name)
        return message
