"""Decide which spellings are the same name, so that splits and scores treat them as duplicates.

Case, accents, transliteration, punctuation, spacing and word order are ignored: `Anna De Luka`,
`DELUKA, ANNA` and `Анна де Лука` are one name. Anagrams such as `Amy` and `May` are different.
Every function takes names to which `fold_case` has been applied.
"""

from collections.abc import Sequence

import numpy as np

from kerasnames.text.folding import transliterate_to_ascii
from kerasnames.text.ragged import Ragged, deduplicate_texts

_SEPARATORS = " '-&"  # all the punctuation that `fold_case` keeps
_PUNCTUATION_TO_SPACES = str.maketrans("-&", "  ", "'")  # apostrophes are deleted


def compute_group_ids(folded: Sequence[str]) -> np.ndarray:
    """Return an id per name that all its spellings share, from 0 in order of appearance."""
    spellings, spelling_indices = deduplicate_texts(list(map(transliterate_to_ascii, folded)))
    # Only spellings with the same letters can match, and most spellings have a unique hash.
    hashes = _hash_letters(spellings)
    _, hash_indices, hash_counts = np.unique(hashes, return_inverse=True, return_counts=True)
    candidates = np.flatnonzero(hash_counts[hash_indices] > 1).tolist()

    # Union-find over the spellings. The root of a set is its lowest index.
    parents = np.arange(len(spellings))
    index_by_key: dict[str, int] = {}

    def find_root(index: int) -> int:
        while parents[index] != index:
            index = parents[index]
        return index

    for index in candidates:
        for match_key in _make_match_keys(spellings[index]):
            roots = find_root(index), find_root(index_by_key.setdefault(match_key, index))
            parents[[index, *roots]] = min(roots)
    parents[candidates] = list(map(find_root, candidates))
    _, group_ids = np.unique(parents, return_inverse=True)
    return group_ids[spelling_indices]


def compute_legacy_group_ids(folded: Sequence[str]) -> np.ndarray:
    """Like `compute_group_ids`, but sensitive to spacing and word order, as jobs of 0.1.0 need."""
    return deduplicate_texts(list(map(transliterate_to_ascii, folded)))[1]


def compute_letter_hashes(folded: Sequence[str]) -> np.ndarray:
    """Return a uint64 hash per name that all its spellings and anagrams share.

    The Bloom filters of stored models depend on these values, so they must not change.
    """
    return _hash_letters(list(map(transliterate_to_ascii, folded)))


def _make_match_keys(spelling: str) -> set[str]:
    """Concatenate the words in sorted order and in each rotation.

    "a c b" gives {"abc", "acb", "cba", "bac"}. Two spellings with a common key are the same name.
    """
    words = spelling.translate(_PUNCTUATION_TO_SPACES).split()
    rotations = ("".join(words[start:] + words[:start]) for start in range(len(words)))
    return {"".join(sorted(words)), *rotations}


def _hash_letters(spellings: Sequence[str]) -> np.ndarray:
    """Hash the multiset of each spelling's letters, by summing their hashes modulo 2**64."""
    codes, lengths = Ragged.from_texts(spellings)
    is_letter = ~np.isin(codes, list(map(ord, _SEPARATORS)))
    hashes = _apply_splitmix64(codes.astype(np.uint64)) * is_letter
    prefix_sums = np.concatenate([np.zeros(1, np.uint64), hashes.cumsum()])
    ends = lengths.cumsum()
    return _apply_splitmix64(prefix_sums[ends] - prefix_sums[ends - lengths])


def _apply_splitmix64(values: np.ndarray) -> np.ndarray:
    """Mix the bits of uint64 `values` with the finaliser of the SplitMix64 generator."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
