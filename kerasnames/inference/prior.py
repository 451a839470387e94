"""Read `prior` (--prior): the prevalence of each class in the user's population."""

import os
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from kerasnames.datasets.labels import match_labels, normalize_label
from kerasnames.errors import InputError
from kerasnames.formatting import format_list
from kerasnames.tables.chunks import as_text, as_values
from kerasnames.tables.keywords import normalize_header
from kerasnames.tables.limits import MAX_LABELS, MAX_WEIGHT

Prior = Mapping[Any, float] | str | os.PathLike[str]

_WILDCARD_LABEL = "*"
_MAX_ROW_COUNT = MAX_LABELS + 2  # with the wildcard and an undetected header
_MAX_QUOTED_LENGTH = 60  # characters of a value in an error message


def read_prior(
    prior: Prior, labels: Sequence[str], model_prior: np.ndarray, reject_labels: Sequence[str] = ()
) -> np.ndarray:
    """Return the prevalence of each of `labels`, normalised to sum to 1.

    `prior` is a mapping or the path of a table, from labels to fractions or counts. It must list
    every label, because an accidentally omitted one would never be predicted. The wildcard `*`
    matches all unlisted labels, and its value is divided in proportion to `model_prior`.
    """
    if isinstance(prior, str | os.PathLike):
        source_name, entries = os.fspath(prior), _read_prior_table(prior, labels)
    elif hasattr(prior, "items"):
        source_name, entries = "The prior", [(str(label), value) for label, value in prior.items()]
    else:
        raise InputError(
            "prior must be a file path or a mapping from labels to shares; "
            f"received {prior!r:.{_MAX_QUOTED_LENGTH}}."
        )
    value_by_index, wildcard_value = _match_entries(entries, labels, reject_labels, source_name)
    missing_labels = [label for index, label in enumerate(labels) if index not in value_by_index]
    if missing_labels and wildcard_value is None:
        raise InputError(
            f"{source_name} has no share for {format_list(missing_labels)}. Add these labels, or "
            "add the wildcard label * with their total share; a share of 0 excludes them."
        )
    explicit_indices = list(value_by_index)
    prevalences = model_prior.astype(float)
    prevalences[explicit_indices] = 0
    prevalences *= (wildcard_value or 0) / (prevalences.sum() or 1)
    prevalences[explicit_indices] = list(value_by_index.values())
    if not prevalences.any():
        raise InputError(
            f"{source_name} gives every label a share of 0. At least one share must be positive."
        )
    return prevalences / prevalences.sum()


def _match_entries(
    entries: list[tuple[str, Any]],
    labels: Sequence[str],
    reject_labels: Sequence[str],
    source_name: str,
) -> tuple[dict[int, float], Any]:
    """Validate `entries`. Return their values by index in `labels`, and the wildcard's or None."""
    label_indices = match_labels(labels, [label for label, _ in entries])[1].tolist()
    value_by_index: dict[int, float] = {}
    wildcard_value = None
    for (label, value), label_index in zip(entries, label_indices, strict=True):
        if not (isinstance(value, int | float | np.number) and 0 <= value <= MAX_WEIGHT):
            raise InputError(
                f"{source_name} gives {label!r} the share {value!r}. "
                f"A share must be a number in [0, {MAX_WEIGHT:g}]."
            )
        if label_index in value_by_index:
            raise InputError(f"{source_name} lists {label!r} twice. Keep one row for each label.")
        if label_index < len(labels):
            value_by_index[label_index] = float(value)
        elif label == _WILDCARD_LABEL:
            wildcard_value = value
        else:
            raise _make_unknown_label_error(label, labels, reject_labels, source_name)
    return value_by_index, wildcard_value


def _make_unknown_label_error(
    label: str, labels: Sequence[str], reject_labels: Sequence[str], source_name: str
) -> InputError:
    if normalize_label(label) in map(normalize_label, reject_labels):
        return InputError(
            f"{source_name} lists the reject label {label!r}. A prior applies to the classes and "
            "does not change which names are rejected; remove that label from it."
        )
    close_matches = get_close_matches(label, labels, n=1)
    hint = (
        f"Did you mean {close_matches[0]!r}?" if close_matches else f"It has {format_list(labels)}."
    )
    return InputError(
        f"{source_name} lists the label {label[:_MAX_QUOTED_LENGTH]!r}, which the model does not "
        f"have. {hint}"
    )


def _read_prior_table(
    path: str | os.PathLike[str], model_labels: Sequence[str]
) -> list[tuple[str, Any]]:
    """Return the (label, value) rows of the table at `path`. "25%" is read as 0.25."""
    from kerasnames.datasets.weights import read_weights
    from kerasnames.tables.reader import open_table
    from kerasnames.tables.streams import UTF_8

    with open_table(path, labelled=True, other_columns=["share"], encoding=UTF_8) as table:
        headers = list(map(normalize_header, table.columns))
        if "label" in headers and "share" in headers:  # the output of `kerasnames shares`
            label_index, value_index = headers.index("label"), headers.index("share")
        elif len(headers) == 2:
            label_index, value_index = 0, 1
        else:
            raise InputError(
                f"{table.source_name} must have two columns, a label and its share; its columns "
                f"are {format_list(table.columns)}. "
                "To use the result of `shares`, save it with --output."
            )
        labels: list[str] = []
        cells: list[Any] = []
        for chunk in table:
            labels += [text.strip() for text in as_text(chunk.cells[label_index])]
            cells += as_values(chunk.cells[value_index])
            if len(labels) > _MAX_ROW_COUNT:
                raise InputError(
                    f"{table.source_name} has too many rows for a prior: a model has at most "
                    f"{MAX_LABELS:,} labels."
                )
    label_header, value_header = table.columns[label_index], table.columns[value_index]
    is_header_a_label = normalize_label(label_header) in map(normalize_label, model_labels)
    if table.has_header and "share" not in headers and is_header_a_label:
        # The first row was detected as a header only because its value is not numeric.
        labels, cells = [label_header, *labels], [value_header, *cells]
    percentage_mask = [isinstance(cell, str) and cell.rstrip().endswith("%") for cell in cells]
    numeric_cells = [
        cell.rstrip("% ") if is_percentage else cell
        for cell, is_percentage in zip(cells, percentage_mask, strict=True)
    ]
    values = np.array(read_weights(numeric_cells, value_header, table.source_name))
    return list(zip(labels, np.where(percentage_mask, values / 100, values), strict=True))
