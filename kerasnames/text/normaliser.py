"""The normalisation table that a model stores: a map from each code point to a string.

Python and the SavedModel apply the same table, so neither depends on the installed version
of Unidecode. The table's output contains only the model's alphabet, spaces and `UNKNOWN`.
"""

import json
import string
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import chain
from typing import Any

import numpy as np

from kerasnames.text.folding import (
    NON_LETTERS,
    UNKNOWN,
    CharacterMap,
    check_name,
    check_names,
    fold_character,
    is_mark,
    normalise_ascii_names,
    normalize_whitespace,
    transliterate_character,
)

_PLANES_IN_USE = (range(0x40000), range(0xE0000, 0xF0000))  # the others are unassigned or private
_NON_CHARACTER_CATEGORIES = ("Cn", "Co", "Cs")  # unassigned, private use and surrogate


@dataclass(frozen=True)
class Normaliser:
    """A run-length table: code points in `range(starts[i], starts[i + 1])` map to `outputs[i]`."""

    starts: tuple[int, ...]
    outputs: tuple[str, ...]

    @classmethod
    def fit(cls, folded: Iterable[str], ascii: bool = False) -> "Normaliser":
        """Build a table whose alphabet is the characters of `folded` and their transliterations.

        With `ascii`, the alphabet contains only the transliterations.
        """
        seen = set("".join(folded))
        alphabet = set("".join(map(transliterate_character, seen))) | (set() if ascii else seen)
        if not alphabet.isdisjoint(string.ascii_lowercase):
            alphabet.update(string.ascii_lowercase)
        return _build_normaliser(frozenset(alphabet | {" "}))

    @classmethod
    def deserialize(cls, content: bytes) -> "Normaliser":
        table = json.loads(content)
        return cls(tuple(table["starts"]), tuple(table["outputs"]))

    def serialize(self) -> bytes:
        """Return the content of normaliser.json."""
        table = {"starts": self.starts, "outputs": self.outputs}
        return json.dumps(table, separators=(",", ":")).encode()

    @cached_property
    def alphabet(self) -> list[str]:
        """The sorted output characters, excluding the space and `UNKNOWN`."""
        return sorted(set("".join(self.outputs)) - {" ", UNKNOWN})

    def __call__(self, name: str) -> str:
        return normalize_whitespace(name.translate(self._table))

    def check(self, name: str) -> tuple[str, str]:
        """Return the normalised `name` and its status. The name is "" unless the status is `OK`."""
        return check_name(name, self._table)

    def normalise_batch(self, names: Sequence[str]) -> list[str]:
        """Return `[self(name) for name in names]`, with a vectorised path for ASCII names."""
        normalised, remaining_indices = normalise_ascii_names(names, self._table)
        for index in remaining_indices:
            normalised[index] = self(names[index])
        return normalised

    def check_batch(self, names: Sequence[str]) -> tuple[list[str], np.ndarray]:
        """Return the normalised names and their statuses: a vectorised `check`."""
        return check_names(names, self._table)

    @cached_property
    def _table(self) -> CharacterMap:
        def look_up(character: str) -> str:
            return self.outputs[bisect_right(self.starts, ord(character)) - 1]

        return CharacterMap(look_up)

    def __reduce__(self) -> tuple[Any, ...]:
        return Normaliser, (self.starts, self.outputs)  # omits `_table`, which cannot be pickled


def _is_ideograph(character: str) -> bool:
    return unicodedata.name(character, "").startswith("CJK UNIFIED")


@cache
def _compute_folded_runs() -> dict[int, str]:
    """Fold all of Unicode, and return the output for each code point at which it changes.

    Ideographs map to `UNKNOWN`, so that they form long runs. `_build_normaliser` then maps those
    in the model's alphabet to themselves.
    """
    runs, previous = {0: " "}, " "
    for character in map(chr, chain(*_PLANES_IN_USE)):
        folded = " "
        if unicodedata.category(character) not in _NON_CHARACTER_CATEGORIES:
            folded = UNKNOWN if _is_ideograph(character) else fold_character(character)
        if folded != previous:
            runs[ord(character)] = previous = folded
    return runs


@lru_cache(maxsize=8)
def _build_normaliser(alphabet: frozenset[str]) -> Normaliser:
    def map_to_alphabet(character: str) -> str:
        if character in alphabet:
            return character
        if character in NON_LETTERS:
            return " "
        if is_mark(character):
            return ""
        transliterated = transliterate_character(character)
        output = "".join(
            part for part in transliterated if part in alphabet or part not in NON_LETTERS
        )
        return output if alphabet.issuperset(output) else UNKNOWN

    table, ideographs = CharacterMap(map_to_alphabet), list(filter(_is_ideograph, alphabet))
    # The `UNKNOWN` run resumes after each ideograph of `alphabet`, unless another run starts there.
    runs = {ord(ideograph) + 1: UNKNOWN for ideograph in ideographs} | _compute_folded_runs()
    runs |= {ord(ideograph): ideograph for ideograph in ideographs}
    starts, outputs = [0], [" "]
    for start, folded in sorted(runs.items()):
        output = folded.translate(table)
        if output != outputs[-1]:
            starts.append(start)
            outputs.append(output)
    return Normaliser(tuple(starts), tuple(outputs))
