"""Default settings by the size of the data. The reference documentation has the same table."""

import math
from collections.abc import Mapping
from typing import Any

from kerasnames.datasets.splits import LARGE_DATASET_NAME_COUNT, Splits
from kerasnames.models.settings import ARCHITECTURE_SETTINGS, supports_resegmentation

# Beside the n-gram branch, a larger network gains nothing on small data.
_SMALL_NETWORK = {"embedding_size": 32, "units": 64, "learning_rate": 0.02, "epochs": 8}
# On large data, the mixed n-gram branch contributes most of the accuracy.
_LARGE_DATA = _SMALL_NETWORK | {
    "ngram_mix": True,
    "ngram_length": 6,
    "dropout": 0.15,
    "token_dropout": 0.05,
    "batch_size": 256,
}
_LARGE_DATA_SUBWORDS = {
    "tokenizer": "bpe",
    "vocab_size": 16_000,
    "resegment": True,
    "dropout": 0.05,
    "token_dropout": 0.02,
    "batch_size": 512,
    "epochs": 2,
}
_WITHOUT_RESEGMENTING = {"resegment": False, "epochs": 4, "token_dropout": 0.1}
_HUGE_NAME_COUNT = 400_000
_HUGE_DATA = {"tokenizer": "bpe", "vocab_size": 8000, "embedding_size": 96, "dropout": 0.15}

# The first row whose limit exceeds the number of distinct names applies.
_DEFAULTS_BY_SIZE: list[tuple[float, dict[str, Any]]] = [
    (2_000, _SMALL_NETWORK | {"batch_size": 32, "members": 4}),
    (4_000, _SMALL_NETWORK | {"batch_size": 64, "members": 4}),
    (8_000, {"batch_size": 64, "members": 4}),
    (30_000, {"members": 4}),
    (LARGE_DATASET_NAME_COUNT, _LARGE_DATA | {"members": 2}),
    (_HUGE_NAME_COUNT, _LARGE_DATA),
    (math.inf, _HUGE_DATA | {"batch_size": 1024, "epochs": 6}),
]
_FULL_NETWORK_DEFAULTS_BY_SIZE: list[tuple[float, dict[str, Any]]] = [
    (2_000, {"batch_size": 32, "epochs": 24, "members": 4}),
    (4_000, {"batch_size": 64, "members": 4}),
    *_DEFAULTS_BY_SIZE,
]

# Beside the encoder, more members gain too little to be worth their time.
PRETRAINED_DEFAULTS = {"pretrained": True, "members": 1}

# The settings that `train --from` takes from its base model, and its other defaults.
INHERITED_SETTINGS = ("tokenizer", "vocab_size", "ascii", "embedding_size", *ARCHITECTURE_SETTINGS)
FINE_TUNING_DEFAULTS = {"epochs": 8, "learning_rate": 0.004, "weight_decay": 0.0, "dropout": 0.4}


def get_defaults_by_size(splits: Splits, allow_small_network: bool) -> dict[str, Any]:
    """Return the defaults for the number of distinct names in `splits`."""
    table = _DEFAULTS_BY_SIZE if allow_small_network else _FULL_NETWORK_DEFAULTS_BY_SIZE
    defaults = next(
        values for size_limit, values in table if splits.distinct_name_count < size_limit
    )
    if defaults.get("ngram_mix") and splits.has_full_names:
        return defaults | {"ngram_last_word": True}
    return defaults


def get_subword_defaults(splits: Splits, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the further defaults of the built-in network on large data, given `overrides`.

    There, subwords are as accurate as characters on full names and train faster. On single words
    they are less accurate.
    """
    tokenizer = overrides.get("tokenizer", "bpe" if splits.has_full_names else "char")
    if (
        not LARGE_DATASET_NAME_COUNT <= splits.distinct_name_count < _HUGE_NAME_COUNT
        or tokenizer == "char"
    ):
        return {}
    is_resegmented = supports_resegmentation(tokenizer) and overrides.get("resegment", True)
    return _LARGE_DATA_SUBWORDS | ({} if is_resegmented else _WITHOUT_RESEGMENTING)
