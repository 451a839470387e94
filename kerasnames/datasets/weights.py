"""Parse a column of weights, accepting decimal commas and thousands separators if unambiguous."""

import re
from collections.abc import Sequence
from typing import Any

from kerasnames.errors import InputError
from kerasnames.tables.chunks import as_text
from kerasnames.tables.keywords import COUNTS, normalize_header
from kerasnames.tables.limits import MAX_WEIGHT

_GROUPED_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")  # 1,234,567 or 1.234.567
_AMBIGUOUS_COMMA = re.compile(r"[1-9]\d{0,2},\d{3}")  # 1,234 may be 1234 or 1.234


def _parse_weight(text: str, column_name: str, source_name: str) -> float:
    number_text = re.sub(r"[\s'’]", "", text)  # spaces and apostrophes only separate thousands
    if normalize_header(column_name) in COUNTS and _GROUPED_THOUSANDS.fullmatch(number_text):
        number_text = re.sub("[.,]", "", number_text)  # counts are integers
    elif not _AMBIGUOUS_COMMA.fullmatch(number_text):  # `float` rejects an ambiguous comma below
        number_text = number_text.replace(",", ".")
    try:
        if 0 <= (weight := float(number_text)) <= MAX_WEIGHT:
            return weight
    except ValueError:
        pass
    raise InputError(
        f"Column {column_name!r} of {source_name} has the invalid weight {text[:40]!r}. "
        f"Write each weight as a number from 0 to {MAX_WEIGHT:g}, such as 1234.5."
    )


def read_weights(cells: Sequence[Any], column_name: str, source_name: str) -> list[float]:
    """Return `cells` as floats in [0, MAX_WEIGHT], or raise InputError that names `source_name`.

    If `column_name` denotes counts, "1,234" and "1.234" both mean 1234.
    """
    # Exponent notation prevents the point of a float cell from being read as a thousands separator.
    texts = [
        f"{cell:.17e}" if type(cell) is float else text
        for cell, text in zip(cells, as_text(cells), strict=True)
    ]
    weight_by_text = {
        text: _parse_weight(text, column_name, source_name) for text in dict.fromkeys(texts)
    }
    fractional_texts = [text for text, weight in weight_by_text.items() if weight % 1]
    point_grouped_texts = [
        text
        for text, weight in weight_by_text.items()
        if "." in text and text.replace(".", "") == f"{weight:.0f}"
    ]
    if fractional_texts and point_grouped_texts:
        raise InputError(
            f"Column {column_name!r} of {source_name} has both {fractional_texts[0]!r} and "
            f"{point_grouped_texts[0]!r}, so a point may separate decimals or thousands. "
            "If they are decimals, rename the column to `sample_weight`."
        )
    return [weight_by_text[text] for text in texts]
