"""Merge a model's classes for `shares --relabel`, before their prevalence is estimated."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from kerasnames.bundle.model import Model
from kerasnames.datasets.labels import match_labels, normalize_label
from kerasnames.datasets.relabelling import Relabel, build_label_map, read_label_pairs
from kerasnames.errors import InputError
from kerasnames.formatting import format_list
from kerasnames.tables.chunks import format_cell_text
from kerasnames.tables.keywords import is_known_header

_HEADER_WORDS = {"old", "from", "original", "source"}


def build_merge_matrix(model: Model, relabel: Relabel) -> tuple[list[str], np.ndarray]:
    """Return the merged labels, and the matrix [classes, merged labels] that sums probabilities.

    `relabel` is a mapping from old to new labels, a file of such pairs, or the name of a label map
    that is stored in `model`. A class that it does not list keeps its label.
    """
    label_maps = model.metadata.label_maps or {}
    if isinstance(relabel, str) and relabel in label_maps:
        if Path(relabel).is_file():
            raise InputError(
                f"relabel (--relabel) is ambiguous: {relabel!r} is both a label map of the model "
                f"and a file. Pass ./{relabel} for the file, or change the working directory."
            )
        mapping = build_label_map(list(model.classes), list(label_maps[relabel].items()))
    elif isinstance(relabel, str) and not Path(relabel).exists():
        hint = f"The model has the maps {format_list(label_maps)}."
        raise InputError(
            f"There is no file {relabel} of old and new labels. "
            f"{hint if label_maps else 'The model has no maps.'}"
        )
    else:
        mapping = _read_mapping(relabel, list(model.classes))
    if dropped := [old for old, new in mapping.items() if not new]:
        raise InputError(
            f"--relabel gives {dropped[0]!r} no new label, and shares can merge labels but not "
            "drop them. Give it one, such as Other."
        )
    new_labels = [mapping.get(label, label) for label in model.classes]
    merged_labels, merged_indices = match_labels([], new_labels)
    return merged_labels, np.eye(len(merged_labels), dtype=np.float32)[merged_indices]


def _read_mapping(relabel: Relabel, classes: list[str]) -> dict[str, str]:
    """Return the new label by class. Raise InputError if an old label is not in `classes`."""
    if isinstance(relabel, Mapping):
        pairs = [(format_cell_text(old), format_cell_text(new)) for old, new in relabel.items()]
    else:
        pairs = [(old, new) for old, new in read_label_pairs(relabel) if (old + new).strip()]
    if not (mapping := build_label_map(classes, pairs)):
        raise InputError(
            "relabel (--relabel) lists none of the model's labels, which are "
            f"{format_list(classes)}. Put the old label first in each row and the new one second."
        )
    class_keys = set(map(normalize_label, classes))
    if not isinstance(relabel, Mapping) and _is_header_cell(pairs[0][0]):
        pairs = pairs[1:]
    if unknown := [old for old, _ in pairs if normalize_label(old) not in class_keys]:
        raise InputError(
            "relabel (--relabel) lists labels that the model does not predict: "
            f"{format_list(unknown)}. Its labels are {format_list(classes)}. Correct or remove "
            "them; write a header as old,new."
        )
    return mapping


def _is_header_cell(cell: str) -> bool:
    words = re.findall(r"[^\W_]+", cell.casefold())
    return not words or any(word in _HEADER_WORDS or is_known_header(word) for word in words)
