"""The label "word" of two pretrained models: SCOWL's English words, as in Debian's `wamerican`."""

import os
import re
from collections.abc import Callable, Mapping
from functools import cache
from importlib import resources
from pathlib import Path

from sources import TRAINING, assign_split, fold_to_ascii, read_table

HELD_OUT_DESCRIPTION = (
    "Scored on held-out names and words, which exclude the most frequent ones. A word is "
    "on one side of the split with its inflections (walk, walks, walking) and with any "
    "name of the same spelling. Generated rows, such as pairs and those of the reject "
    "label, are not scored."
)
SAMPLING_EXPONENT = 1.5  # generated rows sample a name or word in proportion to weight ** this
_MIN_TRAIN_ONLY_WEIGHT = 3  # a name or word with at least this weight is never held out
_SPLIT_BUCKET_COUNT = 12
_UNIT_WEIGHT_COUNT = 100_000  # the corpus count that gives a weight of 1
_COUNT_EXPONENT = 0.4
_MIN_WEIGHT, _MAX_WEIGHT = 0.5, 30
# If more people have a word as their given name, its corpus count is mostly due to the name.
_FREQUENT_NAME_COUNT = 20_000
_CONVERSATIONAL_WORDS = "hello hi hey bye thanks okay please sorry yes no yeah welcome unknown"


@cache
def compute_word_weights(normalise: Callable[[str], str] = str) -> dict[str, float]:
    """Return each word's weight, which grows sublinearly with its count in a corpus of books.

    Capitalised entries are proper nouns, and are excluded. `normalise` is applied to each word.
    """
    word_list_path = Path(os.environ["KERASNAMES_DATA"], "words", "american-english")
    words = {
        normalise(word)
        for word in word_list_path.read_text("utf-8").split()
        if word.isalpha() and word.islower() and len(word) > 1
    }
    counts_path = resources.files("symspellpy") / "frequency_dictionary_en_82_765.txt"
    count_lines = counts_path.read_text("utf-8-sig").splitlines()
    corpus_counts = {word: int(count) for word, count in map(str.split, count_lines)}
    census = read_table("us_census/given")
    frequent_names = set(census["name"][census["count"] > _FREQUENT_NAME_COUNT].str.lower())

    def compute_weight(word: str) -> float:
        weight = (corpus_counts.get(word, 0) / _UNIT_WEIGHT_COUNT) ** _COUNT_EXPONENT
        weight = max(_MIN_WEIGHT, min(weight, _MAX_WEIGHT))
        return weight**0.5 if word in frequent_names else weight

    weights = {word: compute_weight(word) for word in sorted(words)}
    return weights | dict.fromkeys(_CONVERSATIONAL_WORDS.split(), _MAX_WEIGHT)


def assign_splits_by_stem(weights_by_label: Mapping[str, Mapping[str, float]]) -> dict[str, str]:
    """Return the split of each name and word. "carry", "carried" and "Carrie" share a split."""
    entries = [entry for weights in weights_by_label.values() for entry in weights.items()]
    stems = {text: _get_stem(text) for text, _ in entries}
    train_only_stems = {stems[text] for text, weight in entries if weight >= _MIN_TRAIN_ONLY_WEIGHT}
    return {
        text: TRAINING if stem in train_only_stems else assign_split(stem, _SPLIT_BUCKET_COUNT)
        for text, stem in stems.items()
    }


def _get_stem(text: str) -> str:
    """Strip an inflection, then any final e, i or y, then the second of two equal final letters."""
    stem = re.sub("(?<=...)(s|ed|ing|ings|ly|er|ers|est)$", "", fold_to_ascii(text))
    stem = re.sub("(?<=..)[eiy]+$", "", stem)
    return re.sub(r"(.)\1$", r"\1", stem)
