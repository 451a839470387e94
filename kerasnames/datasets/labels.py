"""Define when two labels are equivalent.

`German`, `german` and `GER MAN` are equivalent, as are `1` and `1.0`. Codes such as `01`, `1.1`
and `1.10` are all distinct.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kerasnames.datasets.labelled import LabelledNames, add_note
from kerasnames.formatting import format_list

_INTEGER_AS_FLOAT = re.compile(r"(-?[1-9][0-9]*|0)\.0")  # "1.0", as Python and pandas write it
_INTEGER_AS_DECIMAL = re.compile(r"(-?[1-9][0-9]*|0)[.,]00?")  # also a spreadsheet's "1,00"
_NAN_TEXTS = ("nan", "NaN")  # `Nan` and `NA` are valid labels


def strip_label(label: str) -> str:
    """Return `label` without surrounding whitespace, in Unicode form NFC."""
    return unicodedata.normalize("NFC", label.strip())


def parse_label(text: str) -> str:
    """Return the label in a cell's `text`, or "" if none: "1.0" gives "1", and "NaN" gives ""."""
    label = strip_label(text)
    if match := _INTEGER_AS_FLOAT.fullmatch(label):
        return match[1]
    return "" if label in _NAN_TEXTS else label


def normalize_label(label: str) -> str:
    """Return a comparison key that ignores case, spacing, Unicode form and an integer's `.0`."""
    text = "".join(unicodedata.normalize("NFKC", label).casefold().split())
    return match[1] if (match := _INTEGER_AS_DECIMAL.fullmatch(text)) else text


def merge_label_spellings(rows: LabelledNames, known_labels: Sequence[str] = ()) -> LabelledNames:
    """Give equivalent labels their spelling in `known_labels`, or else their most frequent one.

    If only one label would remain, the spellings are the classes, so `rows` is returned unchanged.
    """
    row_counts = Counter(rows.labels)
    spellings = sorted(row_counts, key=lambda label: (-row_counts[label], label))
    labels, label_indices = match_labels(known_labels, spellings)
    replacements = {
        spelling: labels[index]
        for spelling, index in zip(spellings, label_indices, strict=True)
        if spelling != labels[index]
    }
    if not replacements or len(labels) < 2:
        return rows
    return add_note(
        replace(rows, labels=[replacements.get(label, label) for label in rows.labels]),
        f"Read {format_list(replacements, 5)} as {format_list(list(replacements.values()), 5)}. "
        "To keep such labels distinct, rename each with --relabel.",
    )


def match_labels(
    known_labels: Sequence[str], query_labels: Sequence[str]
) -> tuple[list[str], np.ndarray]:
    """Return `known_labels` plus the unmatched `query_labels`, and each query's index in that list.

    A query matches an identical label, or else the only label with the same `normalize_label` key.
    `match_labels(["a", "b"], ["B", "c"])` gives `(["a", "b", "c"], [1, 2])`.
    """
    labels = list(known_labels)
    index_by_label = {label: index for index, label in enumerate(known_labels)}
    indices_by_key = defaultdict(list)
    for label, index in index_by_label.items():
        indices_by_key[normalize_label(label)].append(index)
    for label in dict.fromkeys(query_labels):
        if label in index_by_label:
            continue
        normalized = normalize_label(label)
        if len(indices_by_key[normalized]) != 1:  # no match, or an ambiguous one
            indices_by_key[normalized] = [len(labels)]
            labels.append(label)
        index_by_label[label] = indices_by_key[normalized][0]
    return labels, np.array([index_by_label[label] for label in query_labels], dtype=np.int64)
