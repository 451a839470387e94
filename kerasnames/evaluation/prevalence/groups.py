"""The values of the `by` columns of `shares`: convert dates to years, format and sort groups."""

import re
from collections.abc import Sequence
from typing import Any

from kerasnames.errors import InputError
from kerasnames.tables.chunks import format_cell_text
from kerasnames.tables.keywords import MISSING_VALUES, normalize_header

# A year from 1000 to 2199: either four digits between non-digits, or the start of YYYYMMDD.
_YEAR = re.compile(r"(?<!\d)(1\d|2[01])\d\d(?=((0[1-9]|1[0-2])[0-3]\d)?(?!\d))")
_DATE = re.compile(r"\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}\d{4}")
# Placeholders for a missing date: text without a non-zero digit, or the year 0001 or 9999.
_DATE_PLACEHOLDER = re.compile(r"[^1-9]*|(.*\D)?(0001|9999)(1231|0101)?(\D.*)?")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def extract_years(dates: Sequence[Any]) -> list[str]:
    """Return each date's year as text: "3 May 2024" gives "2024", and "NULL" or None gives ""."""
    texts = {date: format_cell_text(date).strip() for date in dict.fromkeys(dates)}
    year_by_date = {
        date: match[0] if (match := _YEAR.search(text)) else "" for date, text in texts.items()
    }
    has_years = any(year_by_date.values())
    for text in (texts[date] for date, year in year_by_date.items() if not year):
        # In a column with dates, any word is a placeholder. Without dates, it is the wrong column.
        is_word = normalize_header(text).isalpha() and normalize_header(text) not in MISSING_VALUES
        if not _DATE_PLACEHOLDER.fullmatch(text) or (is_word and not has_years):
            raise InputError(
                f"yearly (--yearly) finds no year in {text[:60]!r}. Write each date with a year of "
                "four digits, such as 2024-03-01, or leave its cell empty."
            )
    return [year_by_date[date] for date in dates]


class YearConverter:
    """Replaces dates with years in the `by` columns that hold dates, batch by batch.

    A single `by` column must hold dates. With several, a column is a date column if most of its
    values contain a year, in the first batch in which it is not empty.
    """

    def __init__(self) -> None:
        self._is_date_column: dict[int, bool] = {}

    def convert_columns(self, columns: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
        for index, column in enumerate(columns):
            if len(columns) == 1:
                self._is_date_column[index] = True
            elif index not in self._is_date_column:
                texts = [
                    text
                    for text in map(format_cell_text, column)
                    if normalize_header(text) not in MISSING_VALUES
                ]
                if texts:
                    year_count = sum(bool(_YEAR.search(text)) for text in texts)
                    self._is_date_column[index] = 2 * year_count > len(texts)
        if not any(self._is_date_column.get(index, True) for index in range(len(columns))):
            raise InputError("yearly (--yearly) needs a column of dates. Name it with by (--by).")
        return [
            extract_years(column) if self._is_date_column.get(index) else column
            for index, column in enumerate(columns)
        ]


def format_group(group: Sequence[Any]) -> str:
    """Join a group's values for a message or a chart: ("first", None) gives "first, (blank)"."""
    return ", ".join(format_cell_text(value) or "(blank)" for value in group)


def is_date(value: Any) -> bool:
    return bool(_DATE.match(format_cell_text(value)))


def is_number(value: Any) -> bool:
    return bool(_NUMBER.fullmatch(format_cell_text(value)))


def get_sort_key(value: Any) -> tuple[int, float, str]:
    """Return a key that sorts numbers first, in numeric order, then text, then missing values."""
    text = format_cell_text(value)
    if is_number(text):
        return 0, float(text), text
    return 1 if text else 2, 0, text.casefold()
