"""A Bloom filter of the full names in the encoder's corpus, to keep them out of held-out scores.

The encoder may have memorised those people with their labels. A single given name or surname is
general knowledge, and never matches.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from kerasnames.text.folding import transliterate_to_ascii

# These give 0.2% false positives.
_BITS_PER_KEY = 13
_HASH_COUNT = 9


def build_corpus_filter(folded_names: Sequence[str]) -> np.ndarray:
    """Return the packed bits of a filter that matches the full names among `folded_names`.

    It also matches each name without its middle words.
    """
    short_names = [
        " ".join([words[0], words[-1]]) for words in map(str.split, folded_names) if words[2:]
    ]
    keys = sorted(set(map(_get_key, [*folded_names, *short_names])) - {""})
    bits = np.zeros(8 * (len(keys) * _BITS_PER_KEY // 8 + 1), bool)
    bits[_get_bit_indices(keys, len(bits))] = True
    return np.packbits(bits, bitorder="little")


def match_corpus_filter(corpus_filter: np.ndarray, folded_names: Sequence[str]) -> np.ndarray:
    """Return a mask of the `folded_names` that are probably in the corpus."""
    keys = list(map(_get_key, folded_names))
    bit_indices = _get_bit_indices(keys, 8 * len(corpus_filter))
    is_present = (corpus_filter[bit_indices // 8] >> (bit_indices % 8) & 1).all(1)
    return is_present & np.array(list(map(bool, keys)), bool)


def _get_key(folded_name: str) -> str:
    """Ignore accents, word order and initials: "zoë j ash" gives "ash zoe". One word gives ""."""
    if " " not in folded_name:
        return ""
    words = transliterate_to_ascii(folded_name).replace("-", " ").split()
    words = sorted(word for word in words if len(word) > 1)
    return " ".join(words) if len(words) > 1 else ""


def _get_bit_indices(keys: Sequence[str], bit_count: int) -> np.ndarray:
    """Return [keys, hashes], by double hashing (Kirsch and Mitzenmacher, 2006)."""
    digests = b"".join(hashlib.blake2b(key.encode(), digest_size=8).digest() for key in keys)
    first, second = np.frombuffer(digests, "<u4").astype(np.int64).reshape(-1, 2, 1).swapaxes(0, 1)
    return (first + second * np.arange(_HASH_COUNT)) % bit_count
