"""The four tokenizers in core TensorFlow ops, giving the ids of the `tokenizers` library.

Each processes all words of a batch at once, and returns the token ids and their positions in the
stream (see `tf_normaliser`). A space in the stream represents the tokenizer's word-start marker.
"""

import json
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from kerasnames.models import tf_ops as ops
from kerasnames.models.logits import Tensor
from kerasnames.models.tf_normaliser import SPACE, SymbolStream
from kerasnames.models.tf_ops import GraphTables
from kerasnames.text.tokenizer import CONTINUATION_PREFIX, PAD_ID, UNK_ID, WORD_START, Tokenizer

_UNKNOWN_PENALTY = 10.0  # Unigram scores the unknown token this far below the rarest token


def encode(
    tables: GraphTables, tokenizer: Tokenizer, stream: SymbolStream
) -> tuple[Tensor, Tensor]:
    """Return all token ids, and the index of each name's first. Every name has at least one."""
    tokenize = {
        "char": _tokenize_characters,
        "bpe": _tokenize_bpe,
        "unigram": _tokenize_unigram,
        "wordpiece": _tokenize_wordpiece,
    }[tokenizer.kind]
    ids, positions = tokenize(tables, tokenizer, stream)
    return ids, ops.searchsorted(positions, stream.starts)


def _tokenize_characters(
    tables: GraphTables, tokenizer: Tokenizer, stream: SymbolStream
) -> tuple[Tensor, Tensor]:
    # A name's leading space is a token only if the name has no other symbol.
    is_token = ops.put(stream.symbols >= SPACE, stream.starts, ~stream.is_ok)
    positions = ops.nonzero(is_token)
    return ops.take(_look_up_character_ids(tables, tokenizer, stream), positions), positions


def _tokenize_bpe(
    tables: GraphTables, tokenizer: Tokenizer, stream: SymbolStream
) -> tuple[Tensor, Tensor]:
    """Byte-pair encoding: each round merges every word's lowest-ranked pair, leftmost first."""
    id_by_token = tokenizer.backend.get_vocab()
    merges = json.loads(tokenizer.json)["model"]["merges"]
    vocabulary_size, no_merge_rank = len(id_by_token), len(merges)
    pair_keys = [id_by_token[left] * vocabulary_size + id_by_token[right] for left, right in merges]
    look_up_ranks = tables.lookup({key: rank for rank, key in enumerate(pair_keys)}, no_merge_rank)
    merged_ids = tables([*(id_by_token[left + right] for left, right in merges), PAD_ID], np.int32)
    word_indices = ops.count_cumulatively(tf.equal(stream.symbols, SPACE)) - 1

    def merge_pairs(_: Tensor, ids: Tensor, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Merge one pair per word. Return whether any merged, and the new ids and positions."""
        int64_ids, token_count = tf.cast(ids, tf.int64), tf.size(ids, tf.int64)
        ranks = look_up_ranks(int64_ids * vocabulary_size + tf.roll(int64_ids, -1, 0))
        # These keys order the pairs by rank, then by index.
        sort_keys = tf.cast(ranks, tf.int64) * token_count + tf.range(token_count)
        best_keys = tf.math.unsorted_segment_min(
            sort_keys, ops.take(word_indices, positions), word_indices[-1] + 1
        )
        merge_keys = ops.take(best_keys, ops.nonzero(best_keys < no_merge_rank * token_count))
        left_indices = tf.cast(merge_keys % token_count, tf.int32)
        # The left token of each pair becomes the merged token, and the right token is removed.
        ids = ops.put(ids, left_indices, ops.take(merged_ids, ops.take(ranks, left_indices)))
        kept_indices = ops.nonzero(ops.put(ids, left_indices + 1, tf.zeros_like(left_indices)))
        has_merged = tf.size(left_indices) > 0
        return has_merged, ops.take(ids, kept_indices), ops.take(positions, kept_indices)

    ids = _look_up_character_ids(tables, tokenizer, stream)
    initial_state = (tf.constant(True), ids, tf.range(tf.size(ids)))
    _, ids, positions = ops.run_while_loop(
        lambda has_merged, *_: has_merged, merge_pairs, *initial_state
    )
    return ids, positions


def _tokenize_unigram(
    tables: GraphTables, tokenizer: Tokenizer, stream: SymbolStream
) -> tuple[Tensor, Tensor]:
    """Viterbi in float64. The longest last token wins a tie; adjacent unknown tokens are fused."""
    scores = np.array([score for _, score in json.loads(tokenizer.json)["model"]["vocab"]])
    scores[UNK_ID], scores[PAD_ID] = scores.min() - _UNKNOWN_PENALTY, -np.inf
    reversed_tokens = {text[::-1]: id for text, id in _get_ids_by_text(tokenizer).items()}
    character_ids, *longer_ids = _match_tokens(tables, reversed_tokens, stream, direction=-1)
    max_token_length = len(longer_ids) + 1
    # The ids of the tokens that end at each position: [positions, lengths from longest to 1].
    candidate_ids = tf.stack([*longer_ids[::-1], tf.maximum(character_ids, UNK_ID)], 1)
    candidate_scores = ops.take(tables(scores), candidate_ids)
    is_word_start = tf.equal(stream.symbols, SPACE)
    is_word_end = tf.roll(is_word_start, -1, 0)

    # `prefix_scores[position + max_token_length - 1]` is the best score of the word's symbols
    # before `position`. The offset lets every position read `max_token_length` earlier scores.
    def gather_prefix_scores(prefix_scores: Tensor, positions: Tensor) -> Tensor:
        return ops.take(prefix_scores, positions[:, None] + tf.range(max_token_length))

    def extend_prefixes(positions: Tensor, prefix_scores: Tensor) -> tuple[Tensor, Tensor]:
        """Advance by one symbol in every word that has not ended."""
        positions = ops.take(positions, ops.nonzero(~ops.take(is_word_end, positions)))
        earlier_scores = gather_prefix_scores(prefix_scores, positions)
        best_scores = tf.reduce_max(earlier_scores + ops.take(candidate_scores, positions), 1)
        return positions + 1, ops.put(prefix_scores, positions + max_token_length, best_scores)

    all_positions = tf.range(tf.size(is_word_start))
    prefix_scores = tf.zeros([tf.size(is_word_start) + max_token_length], tf.float64)
    _, prefix_scores = ops.run_while_loop(
        _has_positions, extend_prefixes, ops.nonzero(is_word_start), prefix_scores
    )

    # Backtrack from each word's end through the best token that ends at each position.
    total_scores = gather_prefix_scores(prefix_scores, all_positions) + candidate_scores
    best_candidates = tf.argmax(total_scores, 1, tf.int32)
    token_starts = all_positions + best_candidates - (max_token_length - 1)
    is_first_token = ops.take(is_word_start, token_starts)
    positions = _follow_links(ops.nonzero(is_word_end), token_starts - 1, is_first_token)
    flat_indices = positions * max_token_length + ops.take(best_candidates, positions)
    ids = ops.take(tf.reshape(candidate_ids, (-1,)), flat_indices)
    # Remove each unknown token that follows another.
    kept_indices = ops.nonzero(tf.maximum(ids, tf.roll(ids, 1, 0)) > UNK_ID)
    return ops.take(ids, kept_indices), ops.take(positions, kept_indices)


def _tokenize_wordpiece(
    tables: GraphTables, tokenizer: Tokenizer, stream: SymbolStream
) -> tuple[Tensor, Tensor]:
    """Greedy longest match. A word in which a match fails becomes one unknown token."""
    # The id and length of the longest token that starts at each position.
    ids, lengths = tf.zeros_like(stream.symbols), tf.ones_like(stream.symbols)
    ids_by_length = _match_tokens(tables, _get_ids_by_text(tokenizer), stream, direction=1)
    for length, matched_ids in enumerate(ids_by_length, 1):
        ids = tf.where(matched_ids > 0, matched_ids, ids)
        lengths = tf.where(matched_ids > 0, length, lengths)

    is_word_start = tf.equal(stream.symbols, SPACE)
    word_starts = ops.nonzero(is_word_start)
    next_positions = tf.range(tf.size(ids)) + lengths
    is_last_token = ops.take(tf.concat([is_word_start, [True]], 0), next_positions)
    positions = _follow_links(word_starts, next_positions, is_last_token)
    ids, is_first_token = ops.take(ids, positions), ops.take(is_word_start, positions)

    word_indices = ops.count_cumulatively(is_first_token) - 1
    is_word_matched = tf.math.unsorted_segment_min(ids, word_indices, tf.size(word_starts)) > 0
    is_in_matched_word = ops.take(is_word_matched, word_indices)
    kept_indices = ops.nonzero(is_in_matched_word | is_first_token)
    ids = tf.where(is_in_matched_word, ids, UNK_ID)
    return ops.take(ids, kept_indices), ops.take(positions, kept_indices)


def _get_ids_by_text(tokenizer: Tokenizer) -> dict[str, int]:
    """Return the id of each token but padding and unknown, by its text in the stream."""

    def to_stream_text(token: str) -> str:
        if tokenizer.kind != "wordpiece":
            return token.replace(WORD_START, " ")
        return (
            token.removeprefix(CONTINUATION_PREFIX)
            if token.startswith(CONTINUATION_PREFIX)
            else f" {token}"
        )

    return {
        to_stream_text(token): id for id, token in enumerate(tokenizer.vocabulary) if id > UNK_ID
    }


def _look_up_character_ids(
    tables: GraphTables, tokenizer: Tokenizer, stream: SymbolStream
) -> Tensor:
    """Return the id of the single-character token at each position."""
    id_by_text = _get_ids_by_text(tokenizer)
    id_by_symbol = [id_by_text.get(character, UNK_ID) for character in stream.characters]
    return ops.take(tables(id_by_symbol, np.int32), stream.symbols)


def _match_tokens(
    tables: GraphTables, id_by_text: Mapping[str, int], stream: SymbolStream, direction: int
) -> list[Tensor]:
    """Return, for each token length from 1, the id of the token at each position, or 0.

    `direction` is 1 to read the stream forwards from the position, or -1 to read it backwards.
    All positions descend a trie together. Its node 0 means no match, and node 1 is the root.
    """
    symbol_by_character = {character: symbol for symbol, character in enumerate(stream.characters)}
    symbol_count = len(symbol_by_character)
    prefixes = sorted({text[:stop] for text in id_by_text for stop in range(len(text) + 1)})
    node_by_prefix = {prefix: node for node, prefix in enumerate(prefixes, 1)}
    child_by_edge = {}
    for prefix in prefixes[1:]:
        parent, symbol = node_by_prefix[prefix[:-1]], symbol_by_character[prefix[-1]]
        child_by_edge[parent * symbol_count + symbol] = node_by_prefix[prefix]
    look_up_children = tables.lookup(child_by_edge, 0)
    id_by_node = tables([0, *(id_by_text.get(prefix, 0) for prefix in prefixes)], np.int32)

    symbols, nodes = tf.cast(stream.symbols, tf.int64), tf.ones_like(stream.symbols)
    ids_by_length = []
    for distance in range(max(map(len, id_by_text))):
        # Wrapping around is harmless: no token crosses the space at either end of the stream.
        next_symbols = tf.roll(symbols, -direction * distance, 0)
        nodes = look_up_children(tf.cast(nodes, tf.int64) * symbol_count + next_symbols)
        ids_by_length.append(ops.take(id_by_node, nodes))
    return ids_by_length


def _follow_links(start_positions: Tensor, next_positions: Tensor, is_last: Tensor) -> Tensor:
    """Follow `next_positions` from each start until `is_last`. Return the visited positions."""

    def run_step(positions: Tensor, visited: Tensor) -> tuple[Tensor, Tensor]:
        active_positions = ops.take(positions, ops.nonzero(~ops.take(is_last, positions)))
        visited = ops.put(visited, positions, tf.ones_like(positions))
        return ops.take(next_positions, active_positions), visited

    _, visited = ops.run_while_loop(
        _has_positions, run_step, start_positions, tf.zeros_like(next_positions)
    )
    return ops.nonzero(visited)


def _has_positions(positions: Tensor, _: Tensor) -> Tensor:
    return tf.size(positions) > 0
