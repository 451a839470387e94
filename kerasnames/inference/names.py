"""Convert the `names` argument of the Python API, such as a list or a Series, to strings."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from kerasnames.errors import InputError
from kerasnames.tables.chunks import as_values

_MAX_QUOTED_LENGTH = 60  # characters of a value in an error message


def to_name_strings(names: Iterable[Any]) -> list[str]:
    """Return `names` as strings, with "" for a missing value (None, NaN, NA or NaT).

    Raises InputError unless `names` is a one-dimensional iterable other than a string.
    """
    if isinstance(names, str | bytes):
        raise InputError(
            f"Expected a list of names, not one string. Pass [{names[:_MAX_QUOTED_LENGTH]!r}]."
        )
    dimension_count = len(getattr(names, "shape", [0]))
    if dimension_count != 1 or isinstance(names, Mapping):
        raise InputError(
            f"Expected a list of names, not a {type(names).__name__}. "
            'Pass one column, such as table["name"], or join several columns with spaces.'
        )
    if not isinstance(names, Iterable):
        raise InputError(f"Expected a list of names, not {names!r:.{_MAX_QUOTED_LENGTH}}.")
    values = as_values(names)
    return [value if type(value) is str else _convert_to_string(value) for value in values]


def _convert_to_string(value: Any) -> str:
    if hasattr(value, "as_py"):  # a pyarrow scalar
        return _convert_to_string(value.as_py())
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | tuple | dict | set):
        raise InputError(
            f"Expected a name, not {value!r:.{_MAX_QUOTED_LENGTH}}. Pass a flat list of names."
        )
    is_pandas_na = type(value).__name__ == "NAType"  # avoids importing pandas
    is_missing = value is None or is_pandas_na or value != value  # NaN and NaT are self-unequal
    return "" if is_missing else str(value)


def extract_names(X: Any) -> list[str]:
    """Return the names in scikit-learn's `X`: a sequence of names, or a table with one column."""
    is_single_column = getattr(X, "shape", ())[1:] == (1,)
    return to_name_strings(np.asarray(X, object)[:, 0] if is_single_column else X)
