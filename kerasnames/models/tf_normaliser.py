"""Normalise a batch of raw strings and compute their statuses, with core TensorFlow ops.

The result equals that of `text.normaliser`. It is one *stream* of symbols (character indices)
with a space before every word: " jo ng li" with `starts` [0, 6] holds the names "jo ng" and "li".
A *position* is an index into the stream. A name whose status is not ok is a single space. Every
batch ends with an empty dummy name, so no tensor is empty and a space follows the last word.
"""

import unicodedata
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from kerasnames.models import tf_ops as ops
from kerasnames.models.logits import Tensor
from kerasnames.models.tf_ops import GraphTables
from kerasnames.text import folding as rules
from kerasnames.text.folding import MAX_NAME_LENGTH
from kerasnames.text.normaliser import Normaliser

SPACE = 0  # the symbol of the space character
# A UTF-8 character has at most 4 bytes, so further bytes cannot change a name's status.
_MAX_INPUT_BYTES = 4 * (MAX_NAME_LENGTH + 1)
_COMBINING_CLASS_COUNT = 256
_BASIC_PLANE_SIZE = 0x10000  # all of Unicode's whitespace is below this code point


class SymbolStream(NamedTuple):
    characters: list[str]  # the character of each symbol
    symbols: Tensor  # [positions]
    name_indices: Tensor  # [positions]: the index of the name at each position
    starts: Tensor  # [names + 1]: the first position of each name, including the dummy name
    statuses: Tensor  # [names + 1]
    is_ok: Tensor  # [names + 1]: whether the status is ok


def normalise(tables: GraphTables, normaliser: Normaliser, names: Tensor) -> SymbolStream:
    """Normalise the raw strings `names`, and compute the status of each."""
    characters = [" ", rules.UNKNOWN, *normaliser.alphabet]
    names = tf.concat([tf.strings.substr(names, 0, _MAX_INPUT_BYTES), [""]], 0)
    name_splits, code_points = tf.raw_ops.UnicodeDecode(
        input=" " + names, input_encoding="UTF-8", errors="replace", Tsplits=tf.int32
    )
    code_point_splits, symbols = _translate(tables, normaliser, characters, code_points)
    starts = ops.take(code_point_splits, name_splits[:-1])
    symbols = _sort_combining_marks(tables, characters, symbols)
    start_flags = ops.put(tf.zeros_like(symbols), starts, tf.ones_like(starts))
    name_indices = tf.cumsum(start_flags) - 1
    keep_mask = symbols + shift_left(symbols, 1) > SPACE  # a space is kept only before a word

    # Summing these rows counts each name's symbols, unknown letters and known letters.
    indicators = [
        (1, character == rules.UNKNOWN, bool(rules.LETTER.match(character)))
        for character in characters
    ]
    counts = tf.math.unsorted_segment_sum(
        ops.take(tables(indicators, np.int32), symbols),
        tf.where(keep_mask, name_indices, -1),  # segment -1 is ignored
        tf.size(starts),
    )
    symbol_counts, unknown_counts, letter_counts = tf.unstack(counts, axis=1)
    raw_lengths = name_splits[1:] - name_splits[:-1]
    # Both lengths include the leading space.
    is_too_long = tf.maximum(symbol_counts, raw_lengths) > MAX_NAME_LENGTH + 1
    is_blank = tf.strings.regex_full_match(names, _build_blank_pattern())
    statuses = tf.where(is_blank, rules.EMPTY, rules.NO_LETTERS)
    statuses = tf.where(letter_counts > 0, rules.OK, statuses)
    statuses = tf.where(unknown_counts > letter_counts, rules.UNKNOWN_SCRIPT, statuses)
    statuses = tf.where(is_too_long, rules.TOO_LONG, statuses)
    is_ok = tf.equal(statuses, rules.OK)

    # A name whose status is not ok keeps only its leading space.
    positions = ops.nonzero(tf.where(ops.take(is_ok, name_indices), keep_mask, start_flags > 0))
    symbols, name_indices = ops.take(symbols, positions), ops.take(name_indices, positions)
    starts = ops.searchsorted(positions, starts)
    return SymbolStream(characters, symbols, name_indices, starts, statuses, is_ok)


def shift_left(symbols: Tensor, distance: int) -> Tensor:
    """Return the symbol that is `distance` after each position, or a space past the end."""
    return tf.pad(symbols, [(0, distance)])[distance:] if distance else symbols


def _translate(
    tables: GraphTables, normaliser: Normaliser, characters: list[str], code_points: Tensor
) -> tuple[Tensor, Tensor]:
    """Apply the normaliser's table. Return the row splits by code point, and the symbols."""
    symbol_by_character = {character: symbol for symbol, character in enumerate(characters)}
    output_text = "".join(normaliser.outputs)
    output_symbols = tables([symbol_by_character[character] for character in output_text], np.int32)
    output_splits = tables(np.cumsum([0, *map(len, normaliser.outputs)]), np.int32)
    # The index of the first range of the table that starts after each code point.
    next_ranges = ops.searchsorted(tables(normaliser.starts, np.int32), code_points, "right")
    row_splits, output_indices = ops.concatenate_ranges(
        ops.take(output_splits, next_ranges - 1), ops.take(output_splits, next_ranges)
    )
    return row_splits, ops.take(output_symbols, output_indices)


def _sort_combining_marks(tables: GraphTables, characters: list[str], symbols: Tensor) -> Tensor:
    """Sort each run of combining marks by combining class, the last step of Unicode's NFD."""
    class_by_symbol = list(map(unicodedata.combining, characters))
    if len(set(class_by_symbol) - {0}) < 2:
        return symbols
    combining_classes = ops.take(tables(class_by_symbol, np.int32), symbols)
    mark_positions = ops.nonzero(combining_classes > 0)
    run_ids = mark_positions - tf.range(tf.size(mark_positions))  # equal for adjacent marks
    mark_classes = tf.cast(ops.take(combining_classes, mark_positions), tf.int64)
    sort_keys = tf.cast(run_ids, tf.int64) * _COMBINING_CLASS_COUNT + mark_classes
    sorted_positions = ops.take(mark_positions, ops.argsort(sort_keys))
    return ops.put(symbols, mark_positions, ops.take(symbols, sorted_positions))


def _build_blank_pattern() -> str:
    """Return a regular expression for the strings that `str.strip` makes empty."""
    spaces = filter(str.isspace, map(chr, range(_BASIC_PLANE_SIZE)))
    return "[" + "".join(rf"\x{{{ord(space):x}}}" for space in spaces) + "]*"
