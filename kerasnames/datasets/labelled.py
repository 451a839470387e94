"""Labelled names as read from their source: one entry per row, not normalised or deduplicated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np


@dataclass(frozen=True)
class LabelledNames:
    """Parallel `names`, `labels` and `weights`, with their provenance."""

    names: list[str]  # raw text; "" for an empty cell
    labels: list[str]  # no label is ""
    weights: np.ndarray  # float64 [rows], finite and >= 0; all 1 if there is no weight column
    source: str  # a dataset's name or a file's stem; short, and valid as a directory name
    credit: str = ""  # the authors and licence of a built-in or public dataset
    notes: tuple[str, ...] = ()  # messages for the user, such as the number of excluded rows
    # The source column of each role: "name", "label" and, if weights were read, "weight".
    columns: dict[str, str] = field(default_factory=dict)


def from_groups(
    names_by_label: Mapping[str, Sequence[str]],
    source: str,
    credit: str = "",
    notes: Sequence[str] = (),
) -> LabelledNames:
    """Return one row of weight 1 for each name in `names_by_label`."""
    names = [name for label_names in names_by_label.values() for name in label_names]
    labels = [label for label, label_names in names_by_label.items() for _ in label_names]
    return LabelledNames(names, labels, np.ones(len(names)), source, credit, tuple(notes))


def select_rows(rows: LabelledNames, keep_mask: Sequence[bool]) -> LabelledNames:
    """Return the `rows` for which `keep_mask` is true."""
    return replace(
        rows,
        names=list(compress(rows.names, keep_mask)),
        labels=list(compress(rows.labels, keep_mask)),
        weights=rows.weights[np.asarray(keep_mask, dtype=bool)],
    )


def add_note(rows: LabelledNames, note: str) -> LabelledNames:
    """Return a copy of `rows` with `note` appended to its `notes`."""
    return replace(rows, notes=(*rows.notes, note))
