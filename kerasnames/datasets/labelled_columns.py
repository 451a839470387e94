"""Select the name, label and weight columns of a table. An ambiguous table raises InputError."""

import re
from collections.abc import Collection
from typing import NamedTuple

from kerasnames.errors import InputError
from kerasnames.formatting import format_list
from kerasnames.tables import keywords
from kerasnames.tables.chunks import (
    SAMPLE_ROWS,
    as_text,
    get_nonempty_cells,
    has_letters,
    is_majority,
)
from kerasnames.tables.keywords import normalize_header
from kerasnames.tables.name_columns import detect_name_columns
from kerasnames.tables.reader import Table

NO_WEIGHTS = "none"  # the value of `weight_column` that gives every row the weight 1
_MIN_NAME_TO_LABEL_RATIO = 3  # of distinct values, to infer that the second column has the names


class LabelledColumns(NamedTuple):
    """Indices into `Table.columns`. The cells of several name columns are joined."""

    name_indices: list[int]
    label_index: int
    weight_index: int | None


def _find_name_columns(table: Table, unassigned_indices: list[int], has_label: bool) -> list[int]:
    """Return the name columns that the user specified, or detect them in `unassigned_indices`.

    `has_label` is whether the label column is already assigned.
    """
    if table.requested_name_columns:
        return table.name_columns
    headers = list(map(normalize_header, table.columns))
    name_headers = keywords.FULL_NAME | keywords.GIVEN_NAME
    name_indices = [index for index in unassigned_indices if headers[index] in name_headers]
    if len(unassigned_indices) == 2 and len(name_indices) == 1 and not has_label:
        return table.select_name_columns(name_indices)  # the other column must be the label
    assigned_indices = set(range(len(table.columns))) - set(unassigned_indices)
    if matches := detect_name_columns(
        table.columns, table.sample, table.source_name, assigned_indices
    ):
        return table.select_name_columns(matches)

    candidates = [
        index for index in unassigned_indices if headers[index] not in keywords.NAME_ATTRIBUTES
    ]
    if len(candidates) == 2 and not has_label:
        # Assume the order (name, label), unless the sampled values contradict it.
        first_values, second_values = (set(as_text(table.sample[index])) for index in candidates)
        is_second_more_varied = len(second_values) > _MIN_NAME_TO_LABEL_RATIO * len(first_values)
        is_swapped = is_second_more_varied or not has_letters("".join(first_values))
        return table.select_name_columns([candidates[1] if is_swapped else candidates[0]])
    if len(candidates) != 1:
        raise table.make_no_name_column_error()
    return table.select_name_columns(candidates)


def _find_label_column(table: Table, assigned_indices: Collection[int | None]) -> int:
    """Return the index of the label column, which is not in `assigned_indices`.

    Prefers a header such as `label`, then one such as `language`, then any column that does not
    hold weights, row numbers or names.
    """
    headers = {
        index: normalize_header(column_name)
        for index, column_name in enumerate(table.columns)
        if index not in assigned_indices
    }
    fallback_indices = [
        index
        for index, header in headers.items()
        if header not in keywords.WEIGHTS | keywords.ROW_NUMBERS
        and not keywords.is_definite_name_header(table.columns[index])
    ]
    candidates = (
        [index for index, header in headers.items() if header in keywords.LABELS]
        or [index for index, header in headers.items() if header in keywords.LABEL_TOPICS]
        or fallback_indices
    )
    if len(candidates) > 1:
        raise InputError(
            f"{table.source_name} has several possible label columns: "
            f"{format_list([table.columns[index] for index in candidates])}. "
            "Set --label-column to the name or number of one."
        )
    if not candidates:
        raise InputError(
            f"{table.source_name} has no label column; its columns are "
            f"{format_list(table.columns)}. Add one, or set --label-column."
        )
    return candidates[0]


def find_weight_column(table: Table, label_index: int, name_indices: Collection[int]) -> int | None:
    """Return the index of the only numeric column with a header such as `count`, or None.

    The header `weight` may mean body weight, so it matches only if it is the last unassigned
    column and the label column has a generic header such as `label`.
    """
    headers = list(map(normalize_header, table.columns))
    unassigned_indices = [
        index
        for index, header in enumerate(headers)
        if index not in (label_index, *name_indices) and header not in keywords.ROW_NUMBERS
    ]
    is_generic_table = len(unassigned_indices) == 1 and headers[label_index] in keywords.LABELS
    weight_headers = keywords.WEIGHTS
    if not is_generic_table:
        weight_headers = weight_headers - {"weight", "weights"}
    candidates = [
        index
        for index in unassigned_indices
        if headers[index] in weight_headers and _is_numeric_column(table, index)
    ]
    return candidates[0] if len(candidates) == 1 else None


def _is_numeric_column(table: Table, column_index: int) -> bool:
    """Return whether most of the column's sampled, non-empty cells end in a digit."""
    cells = get_nonempty_cells(as_text(table.sample[column_index][:SAMPLE_ROWS]))
    return is_majority(cells, lambda cell: re.search(r"\d$", cell))


def select_labelled_columns(
    table: Table, label_column: str | None, weight_column: str | None
) -> LabelledColumns:
    """Resolve `label_column` and `weight_column` in `table`, and detect whichever is None."""
    if not len(table.sample[0]):
        raise InputError(f"{table.source_name} has no rows. Each row must have a name and a label.")
    if len(table.columns) == 1:
        raise InputError(
            f"{table.source_name} has only one column, so its names have no labels. Write each row "
            "as `name, label`, or pass a directory with one file of names per label."
        )
    label_index = (
        None if label_column is None else table.get_column_index(label_column, "--label-column")
    )
    weight_index = None
    if weight_column is not None and str(weight_column).lower() != NO_WEIGHTS:
        weight_index = table.get_column_index(weight_column, "--weight-column")
    unassigned_indices = [
        index for index in range(len(table.columns)) if index not in (label_index, weight_index)
    ]
    name_indices = _find_name_columns(table, unassigned_indices, has_label=label_index is not None)
    if label_index is None:
        label_index = _find_label_column(table, {*name_indices, weight_index})
    if label_index in name_indices or weight_index in (*name_indices, label_index):
        raise InputError(
            f"A column of {table.source_name} was selected twice. "
            "Set --name-column, --label-column and --weight-column to different columns."
        )
    if weight_column is None:
        weight_index = find_weight_column(table, label_index, name_indices)
    return LabelledColumns(name_indices, label_index, weight_index)
