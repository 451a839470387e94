"""Read names, labels and weights from a table, or from a directory with one file per label."""

import re
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from kerasnames.datasets.labelled import LabelledNames, from_groups
from kerasnames.datasets.labelled_columns import (
    NO_WEIGHTS,
    LabelledColumns,
    select_labelled_columns,
)
from kerasnames.datasets.labels import normalize_label, parse_label, strip_label
from kerasnames.datasets.weights import read_weights
from kerasnames.errors import InputError
from kerasnames.formatting import format_count, format_list
from kerasnames.tables.chunks import as_values
from kerasnames.tables.delimited import split_names
from kerasnames.tables.header import make_ambiguous_header_error
from kerasnames.tables.keywords import COUNTS, FREQUENCIES, normalize_header
from kerasnames.tables.limits import MAX_LABEL_LENGTH, MAX_LABELLED_ROWS, MAX_LABELS
from kerasnames.tables.reader import Table
from kerasnames.tables.streams import Stream, split_lines

_IGNORED_FILE_STEMS = {"license", "licence", "readme", "copying", "notice", "changelog", "credits"}


def check_size_limits(row_count: int, labels: Collection[str], source_name: str) -> None:
    """Raise InputError if `row_count`, the number of `labels` or a label's length is too large."""
    if len(labels) > MAX_LABELS:
        raise InputError(
            f"{source_name} exceeds the limit of {MAX_LABELS:,} distinct labels: "
            f"{format_list(labels, 3)}. Check that --label-column holds the labels."
        )
    if len(longest_label := max(labels, key=len, default="")) > MAX_LABEL_LENGTH:
        raise InputError(
            f"{source_name} has a label of {len(longest_label):,} characters, and the limit is "
            f"{MAX_LABEL_LENGTH}: {longest_label[:40]!r}. "
            "Check that --label-column holds the labels."
        )
    if row_count > MAX_LABELLED_ROWS:
        raise InputError(
            f"{source_name} exceeds the limit of {MAX_LABELLED_ROWS:,} labelled rows. "
            "Merge duplicate rows into a column of counts, and set --weight-column."
        )


class _WeightReader:
    """Accumulates the weights in a table's column `column_index`, one chunk at a time.

    `is_explicit` is whether the user specified the column. A column that was only detected by its
    header can prove not to hold weights; `column_index` then becomes None and `notes` says why.
    """

    def __init__(self, table: Table, column_index: int | None, *, is_explicit: bool) -> None:
        self._source_name, self._is_explicit = table.source_name, is_explicit
        self._column_name = "" if column_index is None else table.columns[column_index]
        self._weights: list[float] = []
        self.column_index = column_index
        self.notes: list[str] = []

    def _reject_column(self, reason: str) -> None:
        self.column_index = None
        self.notes.append(f"Did not use column {self._column_name!r} as weights, because {reason}.")

    def add_cells(self, cells: Sequence[Any]) -> None:
        try:
            self._weights += read_weights(cells, self._column_name, self._source_name)
        except InputError as error:
            if self._is_explicit:
                raise
            # Only a header such as `frequency` can mean something else: "weekly", "monthly".
            if normalize_header(self._column_name) not in FREQUENCIES:
                raise InputError(f"{error} --weight-column {NO_WEIGHTS} ignores it.") from None
            self._reject_column("not all of its cells are counts")

    def finish_reading(self, labels: list[str]) -> np.ndarray:
        """Return one weight per row of `labels`; all are 1 if there is no weight column."""
        if self.column_index is None:
            return np.ones(len(labels))
        zero_weight_labels = sorted(set(labels) - set(compress(labels, self._weights)))
        has_count_header = normalize_header(self._column_name) in COUNTS | FREQUENCIES
        if zero_weight_labels and has_count_header and not self._is_explicit:
            self._reject_column(f"it is 0 in every row of {format_list(zero_weight_labels, 5)}")
            return np.ones(len(labels))
        if zero_count := self._weights.count(0):
            message = f"Excluded {format_count(zero_count, 'row')} with weight 0"
            if zero_weight_labels:
                message += f", including every row of {format_list(zero_weight_labels, 5)}"
            self.notes.append(f"{message}.")
        return np.array(self._weights, dtype=np.float64)


def _describe_label_changes(label_by_cell: dict[str, str], unlabelled_count: int) -> list[str]:
    """Return notes on the rows without a label, and on cells whose text differs from its label."""
    notes = []
    if unlabelled_count:
        has_nan = any(cell.strip() and not label for cell, label in label_by_cell.items())
        reason = "no label or NaN" if has_nan else "no label"
        notes.append(f"Excluded {format_count(unlabelled_count, 'row')} with {reason}.")
    changed_cells = [cell for cell, label in label_by_cell.items() if label and cell != label]
    integer_cells = [cell for cell in changed_cells if label_by_cell[cell] != strip_label(cell)]
    if integer_cells:
        notes.append(f"Read {format_list(integer_cells, 5)} as integers.")
    merged_cells = [
        cell
        for cell in changed_cells
        if cell not in integer_cells and label_by_cell[cell] in label_by_cell
    ]
    if merged_cells:
        notes.append(
            "Merged labels that differ only in spacing or Unicode form: "
            f"{format_list(merged_cells, 5)}."
        )
    return notes


def _describe_columns(table: Table, selection: LabelledColumns) -> tuple[dict[str, str], str]:
    """Return `LabelledNames.columns` for `selection`, and a note that lists those columns."""
    indices_by_role = {"name": selection.name_indices, "label": [selection.label_index]}
    if selection.weight_index is not None:
        indices_by_role["weight"] = [selection.weight_index]
    columns = {
        role: " + ".join(table.columns[index] for index in indices)
        for role, indices in indices_by_role.items()
    }
    description = ", ".join(
        f"{role}s from {table.describe_columns(indices)}"
        for role, indices in indices_by_role.items()
    )
    return columns, f"Read {description}{'' if table.has_header else '; there is no header'}."


def read_table(
    table: Table,
    source: str,
    label_column: str | None = None,
    weight_column: str | None = None,
    input_name_parts: Sequence[str] | None = None,
) -> LabelledNames:
    """Return the rows of `table` that have a label. `read_labelled` describes the arguments."""
    table.input_name_parts = input_name_parts
    selection = select_labelled_columns(table, label_column, weight_column)
    weight_reader = _WeightReader(
        table, selection.weight_index, is_explicit=weight_column is not None
    )
    names: list[str] = []
    labels: list[str] = []
    label_by_cell: dict[str, str] = {}  # "" for a cell without a label
    unlabelled_count = 0
    for chunk in table:
        label_cells = table.get_texts(chunk.cells, selection.label_index)
        for cell in dict.fromkeys(label_cells):
            if cell not in label_by_cell:
                label_by_cell[cell] = parse_label(cell)
        check_size_limits(
            len(names) + len(chunk), set(label_by_cell.values()) - {""}, table.source_name
        )
        # `chunk_labels` is also the mask for `compress`, which skips the rows whose label is "".
        chunk_labels = [label_by_cell[cell] for cell in label_cells]
        unlabelled_count += chunk_labels.count("")
        names += compress(table.join_names(chunk.cells, selection.name_indices), chunk_labels)
        labels += filter(None, chunk_labels)
        if weight_reader.column_index is not None:
            weight_cells = as_values(chunk.cells[weight_reader.column_index])
            weight_reader.add_cells(list(compress(weight_cells, chunk_labels)))
    if table.has_header is None and _is_first_label_unique(labels):
        raise make_ambiguous_header_error(table.source_name, table.get_first_row())

    weights = weight_reader.finish_reading(labels)
    selection = selection._replace(weight_index=weight_reader.column_index)
    columns, columns_note = _describe_columns(table, selection)
    label_notes = _describe_label_changes(label_by_cell, unlabelled_count)
    notes = (columns_note, *table.notes, *label_notes, *weight_reader.notes)
    if table.has_header and (column_name := table.columns[selection.label_index]) in labels:
        notes += (
            f"The column name {column_name!r} is also a label. Delete any repeated header row.",
        )
    return LabelledNames(names, labels, weights, source, notes=notes, columns=columns)


def _is_first_label_unique(labels: list[str]) -> bool:
    """Return whether `labels[0]` occurs only once, which suggests that row 0 is a header."""
    return not labels or normalize_label(labels[0]) not in map(normalize_label, set(labels[1:]))


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    """Return the lines of the text file at `path`, including blank lines."""
    lines: list[str] = []
    with ExitStack() as stack:
        stream = Stream(path, stack, encoding)
        for block in stream.iter_line_blocks():
            lines += split_lines(block)
            check_size_limits(len(lines), [], stream.source_name)
    return lines


def read_directory(directory: Path, source: str, encoding: str | None = None) -> LabelledNames:
    """Read each `LABEL.txt` or `LABEL.txt.gz` in `directory` as one name per line.

    Skips blank lines, hidden files, files such as README.txt, and other file types.
    """
    names_by_label: dict[str, list[str]] = {}
    notes: list[str] = []
    skipped_file_names = []
    for path in sorted(directory.iterdir()):
        if (
            path.name.startswith(".")
            or normalize_header(path.name.split(".")[0]) in _IGNORED_FILE_STEMS
        ):
            continue
        match = re.fullmatch(r"(?P<label>.*\S.*)\.txt(\.gz)?", path.name, re.IGNORECASE)
        if not match or not path.is_file():
            skipped_file_names.append(path.name)
            continue
        text = "\n".join(read_lines(path, encoding))
        names = list(filter(str.strip, split_names(text)))
        if not names:
            notes.append(f"{path} is empty.")
        names_by_label.setdefault(strip_label(match["label"]), []).extend(names)
        check_size_limits(sum(map(len, names_by_label.values())), names_by_label, str(directory))
    if not names_by_label:
        raise InputError(
            f"The directory {directory} has no .txt files. Pass a table, or a directory with one "
            "file of names per label, such as French.txt."
        )
    if skipped_file_names:
        notes.append(f"Skipped {format_list(skipped_file_names, 5)}: only .txt files are read.")
    return from_groups(names_by_label, source, notes=notes)
