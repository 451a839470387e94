"""Search spaces over the settings, read from a TOML file or a mapping.

Each entry is a fixed value, a list of choices, or a range:

    batch_size = 32
    optimizer = ["adam", "rmsprop"]
    learning_rate = {min = 0.001, max = 0.1, log = true}
"""

import math
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kerasnames.errors import InputError
from kerasnames.models.settings import SETTINGS, Settings, check_setting, check_setting_name

# All of these trials share one compiled function. The learning rates suit all four optimizers.
DEFAULT_SPACE: dict[str, Any] = {
    "optimizer": ["adamw", "adam", "adamax", "rmsprop"],
    "dropout": [0.1, 0.25, 0.4],
    "embedding_size": [32, 64, 128],
    "learning_rate": {"min": 0.003, "max": 0.025, "log": True},
}
_HIGH_LEARNING_RATES = {"min": 0.03, "max": 3.0, "log": True}  # for SGD, Adagrad and Adadelta
# The default space gains more settings if the budget allows this many fits of the defaults.
_MIN_FITS_TO_SEARCH_EPOCHS, _MIN_FITS_TO_SEARCH_ARCHITECTURE = 20, 60
_TOKEN_DROPOUT_INCREMENT = 0.08
_HIGH_WEIGHT_DECAY = 0.2
_GRID_POINTS_PER_RANGE = 5
_MAX_FILE_BYTES = 1 << 20
_EXAMPLE_ADVICE = "Write one line per setting, such as dropout = [0.1, 0.4]."


@dataclass(frozen=True)
class Space:
    entries: dict[str, Any]  # by setting name; validated and JSON-serialisable
    declared_config: dict[str, Any] | None = (
        None  # the config of a `build` function's `HyperParameters`
    )

    @classmethod
    def from_definition(
        cls,
        definition: str | os.PathLike[str] | Mapping[str, Any] | None,
        overrides: Mapping[str, Any],
    ) -> "Space":
        """Validate `definition`: a TOML file, a mapping, or None for the default space.

        `overrides` fixes settings, and replaces their entries in `definition`.
        """
        if definition is None:
            definition = dict(DEFAULT_SPACE)
            if overrides.get("optimizer", "adam") not in DEFAULT_SPACE["optimizer"]:
                definition["learning_rate"] = _HIGH_LEARNING_RATES
        entries = definition if isinstance(definition, Mapping) else _read_toml(Path(definition))
        normalised = {
            str(name).strip().lower().replace("-", "_"): entry for name, entry in entries.items()
        }
        if len(normalised) < len(entries):
            raise InputError("The space has the same setting twice, in two spellings. Remove one.")
        merged = normalised | dict(overrides)
        validated = {name: _validate_entry(name, merged[name]) for name in sorted(merged)}
        if isinstance(validated.get("balance"), list):
            raise InputError(
                "balance selects the metric, so it cannot be searched. Set it to true or false."
            )
        if isinstance(validated.get("pretrained"), list):
            raise InputError(
                "pretrained decides which names can be held out, so it cannot be searched. "
                "Set it to true or false."
            )
        return cls(validated)

    def widen(self, defaults: Settings, fit_count: float) -> "Space":
        """Extend the default space around `defaults`, for a budget of `fit_count` fits of them.

        Each architecture is compiled separately, so only a large budget searches architectures.
        Fixed settings stay fixed.
        """
        embedding_size, token_dropout = defaults.embedding_size, defaults.token_dropout
        added: dict[str, Any] = {
            "embedding_size": [embedding_size // 2 or 1, embedding_size, 2 * embedding_size],
            "token_dropout": [token_dropout, token_dropout + _TOKEN_DROPOUT_INCREMENT],
        }
        if fit_count >= _MIN_FITS_TO_SEARCH_EPOCHS:
            added["epochs"] = [defaults.epochs, 2 * defaults.epochs]
            added["weight_decay"] = [defaults.weight_decay, _HIGH_WEIGHT_DECAY]
        if fit_count >= _MIN_FITS_TO_SEARCH_ARCHITECTURE:
            added["units"] = [defaults.units, 2 * defaults.units]
            if defaults.tokenizer != "char":
                added["vocab_size"] = [defaults.vocab_size // 4, defaults.vocab_size]
                added["epochs"].append(4 * defaults.epochs)  # the char tokenizer needs more epochs
            added["tokenizer"] = ["char", "bpe"]
        return Space.from_definition(self.entries | added, self.fixed_values)

    @property
    def searched_entries(self) -> dict[str, Any]:
        """The entries that are a list of choices or a range."""
        return {
            name: entry for name, entry in self.entries.items() if isinstance(entry, list | dict)
        }

    @property
    def hyperparameter_types(self) -> dict[str, str]:
        """The Keras Tuner class, such as "Choice", of each hyperparameter of a `build` function."""
        configs = self.declared_config["space"] if self.declared_config else ()
        return {config["config"]["name"]: config["class_name"] for config in configs}

    @property
    def searched_names(self) -> list[str]:
        """The names of the hyperparameters and settings that differ between trials."""
        types = self.hyperparameter_types
        return [*(name for name in types if types[name] != "Fixed"), *self.searched_entries]

    @property
    def fixed_values(self) -> dict[str, Any]:
        """The entries that are a single value."""
        return {
            name: value for name, value in self.entries.items() if name not in self.searched_entries
        }

    @property
    def size(self) -> float:
        """The number of combinations of the settings; infinite with a range of real numbers."""
        return math.prod(
            len(entry) if isinstance(entry, list) else _count_range_values(entry)
            for entry in self.searched_entries.values()
        )

    @property
    def grid_size(self) -> int:
        """The number of combinations of the values of `get_grid`."""
        return math.prod(map(len, self.get_grid().values()))

    def get_max_value(self, name: str, default: int) -> int:
        """Return the maximum of the integer setting `name`, or `default` if it has no entry."""
        entry = self.entries.get(name, default)
        return entry["max"] if isinstance(entry, dict) else int(np.max(entry))

    def get_nearest_value(self, name: str, value: Any) -> Any:
        """Return the value of the searched setting `name` that is closest to `value`.

        A string that is not among the choices gives the first choice.
        """
        entry = self.searched_entries[name]
        if isinstance(entry, dict):
            return min(max(value, entry["min"]), entry["max"])
        if isinstance(value, str):
            return value if value in entry else entry[0]
        return min(entry, key=lambda choice: abs(choice - value))

    def get_grid(self) -> dict[str, list[Any]]:
        """Return each searched setting's values in a grid search, which discretises ranges."""
        return {
            name: entry if isinstance(entry, list) else _compute_grid_points(entry)
            for name, entry in self.searched_entries.items()
        }


def _read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Pass a TOML file of settings as --space.")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(
            f"{path} exceeds the limit of 1 MB for a search space. Pass a TOML file of settings "
            "as --space."
        )
    try:
        entries = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}. {_EXAMPLE_ADVICE}") from None
    if not entries:
        raise InputError(f"{path} has no settings. {_EXAMPLE_ADVICE}")
    return entries


def _validate_entry(name: str, entry: Any) -> Any:
    """Return `entry` in its stored form. A list or range of only one value becomes that value."""
    check_setting_name(name)
    if isinstance(entry, list | tuple):
        choices = list(dict.fromkeys(check_setting(name, choice) for choice in entry))
        if not choices:
            raise InputError(f"{name} has an empty list of choices. Add at least one value.")
        return choices if len(choices) > 1 else choices[0]
    if not isinstance(entry, Mapping):
        return check_setting(name, entry)
    entry = {str(key).lower(): value for key, value in entry.items()}
    if SETTINGS[name].type not in (int, float) or set(entry) - {"log"} != {"min", "max"}:
        raise InputError(
            f"{name} has the invalid range {entry}. A range requires a numeric setting and the "
            "form {min = 0.001, max = 0.1, log = true}; write other choices as a list."
        )
    minimum, maximum = check_setting(name, entry["min"]), check_setting(name, entry["max"])
    is_log = entry.get("log", False)
    if minimum > maximum or not isinstance(is_log, bool) or (is_log and minimum <= 0):
        raise InputError(
            f"{name} has the invalid range {entry}. Set min no higher than max, log to true or "
            "false, and min above 0 if log is true."
        )
    return minimum if minimum == maximum else {"min": minimum, "max": maximum, "log": is_log}


def _count_range_values(entry: dict[str, Any]) -> float:
    return entry["max"] - entry["min"] + 1 if isinstance(entry["min"], int) else math.inf


def _compute_grid_points(entry: dict[str, Any]) -> list[Any]:
    """Return distinct values that are evenly spaced over the range `entry`, on its scale."""
    spacing: Any = np.geomspace if entry["log"] else np.linspace
    points = spacing(entry["min"], entry["max"], _GRID_POINTS_PER_RANGE).tolist()
    if isinstance(entry["min"], int):
        points = map(round, points)
    return list(dict.fromkeys(points))
