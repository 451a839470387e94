"""The settings of a model and its training, with their defaults, limits and help texts.

Command-line flags, search spaces and stored models all derive from `Settings`, so its field names
are public keys and cannot be renamed.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

from kerasnames.errors import InputError

TOKENIZERS = ("char", "bpe", "unigram", "wordpiece")
DEFAULT_LEARNING_RATES = {
    "sgd": 0.5,
    "adam": 0.01,
    "adamw": 0.01,
    "rmsprop": 0.005,
    "adagrad": 0.3,
    "adadelta": 2.0,
    "adamax": 0.02,
}


def _make_setting(
    default: Any, help: str, *, choices: tuple[str, ...] = (), **limits: float
) -> Any:
    """Return a dataclass field. `limits` are the inclusive `min` and `max` of a number."""
    return field(default=default, metadata={"help": help, "choices": choices, **limits})


@dataclass(frozen=True)
class Settings:
    """Create with `Settings.from_dict`, which validates values and sets dependent defaults."""

    tokenizer: str = _make_setting("char", "How names are split into tokens.", choices=TOKENIZERS)
    vocab_size: int = _make_setting(
        500, "Maximum vocabulary size of a subword tokenizer.", min=8, max=100_000
    )
    resegment: bool = _make_setting(
        False, "BPE only: also train on two segmentations of each name into smaller tokens."
    )
    ascii: bool = _make_setting(
        False, "Remove accents, and transliterate to ASCII where that is reliable."
    )
    embedding_size: int = _make_setting(64, "Dimension of the token embedding.", min=1, max=2048)
    cell: str = _make_setting("lstm", "Type of recurrent cell.", choices=("lstm", "rnn"))
    units: int = _make_setting(128, "Units in each recurrent layer.", min=1, max=2048)
    layers: int = _make_setting(1, "Number of recurrent layers.", min=1, max=8)
    bidirectional: bool = _make_setting(True, "Read names in both directions.")
    pooling: str = _make_setting(
        "max",
        "Pool over time steps by maximum (the default if bidirectional), or take the last step.",
        choices=("max", "last"),
    )
    # The default of the commands is true. This one applies to stored settings that lack the key.
    pretrained: bool = _make_setting(
        False, "Combine the network with the pretrained name encoder. On by default."
    )
    ngrams: bool = _make_setting(True, "Combine the network with a character n-gram model.")
    # Models that release 0.1.0 stored lack these three, so their defaults must never change.
    ngram_length: int = _make_setting(5, "Maximum n-gram length in characters.", min=2, max=8)
    ngram_mix: bool = _make_setting(
        False, "Add n-gram weights learned by gradient descent to the count-based ones."
    )
    ngram_last_word: bool = _make_setting(
        False, "Also count n-grams separately for the last word, which is usually the surname."
    )
    max_ngrams: int = _make_setting(
        12_000_000,
        "Maximum number of n-grams; fewer give a smaller model.",
        min=100,
        max=12_000_000,
    )
    members: int = _make_setting(1, "Number of networks in the ensemble.", min=1, max=32)
    dropout: float = _make_setting(0.25, "Dropout rate before the output layer.", min=0, max=0.95)
    token_dropout: float = _make_setting(
        0.02, "Fraction of tokens replaced by the unknown token in training.", min=0, max=0.95
    )
    optimizer: str = _make_setting("adamw", "The optimizer.", choices=tuple(DEFAULT_LEARNING_RATES))
    learning_rate: float = _make_setting(
        DEFAULT_LEARNING_RATES["adamw"],
        "Peak learning rate; the default depends on the optimizer.",
        min=1e-9,
        max=1e38,
    )
    weight_decay: float = _make_setting(0.05, "Weight decay of AdamW.", min=0, max=10)
    schedule: str = _make_setting(
        "one_cycle", "Learning-rate schedule.", choices=("one_cycle", "constant")
    )
    batch_size: int = _make_setting(128, "Names in each training step.", min=1, max=65_536)
    epochs: int = _make_setting(16, "Number of training epochs.", min=1, max=10_000)
    patience: int = _make_setting(
        0,
        "Stop after this many epochs without a better validation score; 0 disables early stopping.",
        min=0,
        max=10_000,
    )
    balance: bool = _make_setting(
        False, "Optimise balanced accuracy, in which every label has equal weight."
    )
    # The (name, value) pairs of a custom `build` function; None for the built-in network.
    hyperparameters: tuple[tuple[str, Any], ...] | None = None

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Settings":
        """Validate `values`. `learning_rate` and `pooling` default to what suits the others."""
        validated = {
            name: check_setting(name, value)
            for name, value in values.items()
            if name != "hyperparameters"
        }
        optimizer = validated.get("optimizer", cls.optimizer)
        validated.setdefault("learning_rate", DEFAULT_LEARNING_RATES[optimizer])
        validated.setdefault("pooling", "max" if validated.get("bidirectional", True) else "last")
        return cls.from_json(validated | {"hyperparameters": values.get("hyperparameters")})

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Settings":
        """Invert `to_json`, without validation."""
        hyperparameters = stored.get("hyperparameters")
        pairs = None if hyperparameters is None else tuple(sorted(hyperparameters.items()))
        return cls(**{**stored, "hyperparameters": pairs})

    @classmethod
    def merge_defaults(
        cls, defaults: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> "Settings":
        """Apply `overrides` to `defaults`.

        The learning rate in `defaults` is ignored if `overrides` selects a different optimizer.
        """
        values = dict(defaults)
        if overrides.get("optimizer", cls.optimizer) != values.get("optimizer", cls.optimizer):
            values.pop("learning_rate", None)
        return cls.from_dict(values | dict(overrides))

    def to_json(self) -> dict[str, Any]:
        """Return the input of `from_dict`. A custom network omits `BUILT_IN_ONLY_SETTINGS`."""
        values = {name: getattr(self, name) for name in SETTINGS}
        if self.hyperparameters is None:
            return values
        applicable = {name: values[name] for name in values if name not in BUILT_IN_ONLY_SETTINGS}
        return applicable | {"hyperparameters": dict(self.hyperparameters)}

    def to_flat_dict(self) -> dict[str, Any]:
        """Return the hyperparameters of a `build` function and the settings in one dictionary."""
        values = self.to_json()
        return values.pop("hyperparameters", {}) | values

    @property
    def metric(self) -> str:
        """The name of the score that a search or a comparison reports."""
        return "balanced_accuracy" if self.balance else "accuracy"

    @property
    def text_key(self) -> tuple[str, int, bool]:
        """The arguments of `TextPipeline.fit`, equal for settings that tokenize identically."""
        return self.tokenizer, 0 if self.tokenizer == "char" else self.vocab_size, self.ascii

    @property
    def architecture_key(self) -> tuple[Any, ...]:
        """A key that is equal for settings with the same text pipeline and recurrent layers."""
        return *self.text_key, *(getattr(self, name) for name in ARCHITECTURE_SETTINGS)

    @property
    def direction_count(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def is_resegmented(self) -> bool:
        """Whether `resegment` is set and has an effect."""
        return self.resegment and supports_resegmentation(self.tokenizer)


# The dataclass field of each setting by name. It excludes `hyperparameters`.
SETTINGS = {setting.name: setting for setting in fields(Settings) if setting.metadata}
# The defaults that do not depend on another setting.
DEFAULTS = {
    name: setting.default
    for name, setting in SETTINGS.items()
    if name not in ("learning_rate", "pooling")
}
ARCHITECTURE_SETTINGS = ("cell", "units", "layers", "bidirectional", "pooling")
# A custom `build` function defines these aspects of its network itself.
BUILT_IN_ONLY_SETTINGS = (
    *("embedding_size", *ARCHITECTURE_SETTINGS, "dropout"),
    *("optimizer", "learning_rate", "weight_decay", "schedule"),
)


def supports_resegmentation(tokenizer: str) -> bool:
    """Resegmentation omits the later merges of a tokenizer, and only BPE has merges."""
    return tokenizer == "bpe"


def check_setting_name(name: str) -> None:
    """Raise InputError if `name` is not a setting, suggesting the most similar one."""
    if name not in SETTINGS:
        advice = f"The settings are {', '.join(SETTINGS)}."
        if matches := get_close_matches(name, SETTINGS, n=1):
            advice = f"Did you mean {matches[0]}?"
        raise InputError(f"There is no setting {name!r}. {advice}")


def check_setting(name: str, value: Any) -> Any:
    """Return `value` in its stored form ("Adam" gives "adam"); raise InputError if invalid."""
    check_setting_name(name)
    value_type, constraints = SETTINGS[name].type, SETTINGS[name].metadata
    if value_type is str:
        choice = str(value).strip().lower().replace("-", "_")
        if choice in constraints["choices"]:
            return choice
        expected = f"one of {', '.join(constraints['choices'])}"
    elif value_type is bool:
        if value in (True, False):
            return bool(value)
        expected = "true or false"
    else:
        is_integer = value_type is int
        is_number = isinstance(value, Integral if is_integer else Real)
        number: Any = value if is_number and not isinstance(value, bool) else math.nan
        minimum, maximum = constraints["min"], constraints["max"]
        if minimum <= number <= maximum:
            return int(number) if is_integer else float(number)
        expected = f"a number from {minimum:g} to {maximum:g}"
        if is_integer:
            expected = f"an integer from {minimum} to {maximum}"
    raise InputError(f"{name} must be {expected}; received {value!r}.")
