"""A Bloom filter of a model's training names, with which `--from` avoids scoring on them.

It has one hash function and one or two bits per name. Every training name matches, and the false
positive rate is about 50%. So it can prove that a name was not in the training data, but it can
neither list the training names nor confirm one.
"""

from collections.abc import Sequence

import numpy as np

from kerasnames.text.deduplication import compute_letter_hashes

_BITS_PER_BYTE = 8


def build_bloom_filter(
    folded_names: Sequence[str], base_filter: np.ndarray | None = None
) -> np.ndarray:
    """Return a filter that matches `folded_names` and every name that `base_filter` matches.

    The filter is an array of packed bits. Its bit count is a power of two.
    """
    hashes = np.unique(compute_letter_hashes(folded_names))
    bit_count = max(_BITS_PER_BYTE, 1 << len(hashes).bit_length())
    if base_filter is None:
        bits = np.zeros(bit_count, np.uint8)
    else:
        # Both sizes are powers of two, so tiling the base filter preserves all its matches.
        bit_count = max(bit_count, _BITS_PER_BYTE * len(base_filter))
        bits = np.resize(np.unpackbits(base_filter), bit_count)
    bits[hashes % np.uint64(bit_count)] = 1
    return np.packbits(bits)


def match_bloom_filter(bloom_filter: np.ndarray, folded_names: Sequence[str]) -> np.ndarray:
    """Return a boolean mask that is False for each name that is certainly not in the filter."""
    bits = np.unpackbits(bloom_filter).astype(bool)
    return bits[compute_letter_hashes(folded_names) % np.uint64(len(bits))]
