"""Read a table's row weights for `shares`, chunk by chunk, with the same rules as `train`."""

from collections.abc import Collection

from kerasnames.datasets.labelled_columns import NO_WEIGHTS, find_weight_column
from kerasnames.datasets.weights import read_weights
from kerasnames.errors import InputError
from kerasnames.formatting import format_count, format_list
from kerasnames.tables.chunks import Chunk, as_values
from kerasnames.tables.keywords import COUNTS, FREQUENCIES, WEIGHTS, normalize_header
from kerasnames.tables.reader import Table


class WeightReader:
    """Reads the column `weight_column` of `table`, or one that it detects by its header.

    `index` is the column's index, or None if there is none. A detected column is discarded if its
    values turn out not to be weights: `index` becomes None, `read_chunk` returns None, and the
    weights of earlier chunks are invalid too.
    """

    def __init__(
        self, table: Table, weight_column: str | None, group_indices: Collection[int]
    ) -> None:
        self._table, self._is_explicit = table, weight_column is not None
        self._row_count = self._zero_count = 0
        self.notes: list[str] = []
        self.index: int | None = None
        used_indices = [*table.name_columns, *group_indices]
        if weight_column is None:
            self.index = find_weight_column(table, used_indices[0], used_indices)
            candidates = [
                header
                for index, header in enumerate(table.columns)
                if normalize_header(header) in WEIGHTS and index not in used_indices
            ]
            if self.index is None and candidates:
                self.notes.append(
                    f"Rows are not weighted by {format_list(candidates)}; --weight-column selects "
                    "a weight column."
                )
        elif weight_column.lower() != NO_WEIGHTS:
            self.index = table.get_column_index(weight_column, "--weight-column")
            if self.index in table.name_columns:
                raise InputError(
                    f"--weight-column {weight_column} is the name column of {table.source_name}. "
                    "Give --name-column and --weight-column different columns."
                )

    def read_chunk(self, chunk: Chunk) -> list[float] | None:
        if self.index is None:
            return None
        header = self._table.columns[self.index]
        try:
            weights = read_weights(
                as_values(chunk.cells[self.index]), header, self._table.source_name
            )
        except InputError as error:
            if self._is_explicit:
                raise
            if normalize_header(header) not in FREQUENCIES:
                raise InputError(f"{error} --weight-column {NO_WEIGHTS} ignores it.") from None
            self._discard_column(header, "not all of its cells are counts")
            return None
        self._row_count += len(weights)
        self._zero_count += weights.count(0)
        return weights

    def finish_reading(self) -> bool:
        """Complete `notes` after the last chunk, and return whether the weights apply."""
        if self.index is None:
            return False
        header = self._table.columns[self.index]
        is_detected_count = (
            not self._is_explicit and normalize_header(header) in COUNTS | FREQUENCIES
        )
        if is_detected_count and self._zero_count == self._row_count:
            self._discard_column(header, "it is 0 in every row")
            return False
        self.notes.append(
            f"Read weights from {self._table.describe_columns([self.index])}; "
            f"--weight-column {NO_WEIGHTS} counts each row once."
        )
        if self._zero_count:
            self.notes.append(
                f"Excluded {format_count(self._zero_count, 'row')} with the weight 0."
            )
        return True

    def _discard_column(self, header: str, reason: str) -> None:
        self.index = None
        self.notes.append(f"Did not use {header!r} as weights, since {reason}.")
