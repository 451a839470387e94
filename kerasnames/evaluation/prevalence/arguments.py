"""Convert the `by` and `weights` arguments of `Predictor.shares` to lists with a value per name."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from kerasnames.datasets.weights import read_weights
from kerasnames.errors import InputError


def parse_group_columns(by: Any, name_count: int) -> tuple[list[str], list[list[Any]]]:
    """Return the headers and values of `by`: a column, or a DataFrame, mapping or list of them."""
    if by is None:
        return [], []
    columns: list[tuple[Any, Any]]
    if isinstance(by, pd.DataFrame | Mapping):
        columns = list(by.items())
    else:
        is_nested = isinstance(by, list | tuple) and len(by) > 0 and all(map(_is_column, by))
        columns = [
            (getattr(column, "name", None), column) for column in (by if is_nested else [by])
        ]
    error_message = (
        f'by must have one value for each of the {name_count:,} names, such as table["year"], or '
        'table[["year", "city"]] for several columns.'
    )
    headers = ["group" if header in (None, "") else str(header) for header, _ in columns]
    return headers, [_convert_column(column, name_count, error_message) for _, column in columns]


def parse_weights(weights: Any, name_count: int) -> list[float] | None:
    if weights is None:
        return None
    error_message = (
        f"weights must have one number for each of the {name_count:,} names, such as "
        'table["count"].'
    )
    values = _convert_column(weights, name_count, error_message)
    return read_weights(values, str(getattr(weights, "name", None) or "weights"), "the input")


def _is_column(value: Any) -> bool:
    """Return whether `value` is a list, an array or a Series. A tuple is one name's group."""
    is_series = hasattr(value, "to_list") or hasattr(value, "to_pylist")
    return is_series or isinstance(value, list | np.ndarray)


def _convert_column(column: Any, name_count: int, error_message: str) -> list[Any]:
    """Return the `name_count` values of `column` as Python objects, with None if missing."""
    is_flat = len(getattr(column, "shape", [0])) == 1
    if isinstance(column, str) or not isinstance(column, Iterable) or not is_flat:
        raise InputError(error_message)
    series = pd.Series(
        column.to_pylist() if hasattr(column, "to_pylist") else list(column), dtype=object
    )
    if len(series) != name_count:
        raise InputError(error_message)
    values = series.where(series.notna(), None).tolist()
    return [value.item() if isinstance(value, np.number) else value for value in values]
