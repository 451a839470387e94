"""Train a tokenizer's vocabulary on the training names.

Every character of the alphabet is a token, so only `UNKNOWN` gives the unknown token. A longer
token must occur in `MIN_NAME_COUNT` unique names, so that a vocabulary does not leak a rare name.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tokenizers
from tokenizers import models, pre_tokenizers, trainers

from kerasnames.text.folding import MAX_NAME_LENGTH
from kerasnames.text.ragged import Ragged
from kerasnames.text.tokenizer import (
    CONTINUATION_PREFIX,
    PAD,
    UNK,
    UNK_ID,
    WORD_START,
    Tokenizer,
    join_texts,
)

MIN_NAME_COUNT = 3
MAX_TOKEN_LENGTH = 16
_RESERVED_TOKENS = (PAD, UNK)
# Longer lists of names are subsampled, since more names would give nearly the same vocabulary.
_MIN_SAMPLE_SIZE, _MIN_NAMES_PER_TOKEN = 200_000, 25
_FIRST_PASS_NAME_COUNT = 50_000
_CODE_POINT_BITS = 21
_UNIGRAM_SCORE_STEP = 1 / 64


def train_tokenizer(
    kind: str, names: Sequence[str], alphabet: Sequence[str], vocab_size: int
) -> Tokenizer:
    """Train on unique normalised `names`. A large `alphabet` can exceed `vocab_size`."""
    sample_size = max(_MIN_SAMPLE_SIZE, _MIN_NAMES_PER_TOKEN * vocab_size)
    names = names[:: len(names) // sample_size or 1]
    token_count = max(vocab_size - len(_RESERVED_TOKENS), 0)
    if kind == "char":
        backend = tokenizers.Tokenizer(models.BPE(_assign_ids([" ", *alphabet]), [], unk_token=UNK))
    elif kind == "wordpiece":
        backend = tokenizers.Tokenizer(_train_wordpiece(names, alphabet, token_count))
        backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    else:
        train_model = _train_bpe if kind == "bpe" else _train_unigram
        backend = tokenizers.Tokenizer(train_model(names, [WORD_START, *alphabet], token_count))
        backend.pre_tokenizer = pre_tokenizers.Metaspace()
    return Tokenizer(kind, backend.to_str())


def _assign_ids(tokens: Sequence[str]) -> dict[str, int]:
    unique_tokens = dict.fromkeys([*_RESERVED_TOKENS, *tokens])
    return {token: token_id for token_id, token in enumerate(unique_tokens)}


def _run_trainer(model: Any, trainer: Any, names: Sequence[str]) -> dict[str, Any]:
    """Train `model` on `names`, and return the "model" object of its tokenizer.json."""
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.train_from_iterator(join_texts(names), trainer)
    return json.loads(backend.to_str())["model"]


def _find_frequent_tokens(tokens: Sequence[str], names: Sequence[str]) -> set[str]:
    """Return the `tokens` that occur in at least `MIN_NAME_COUNT` of `names`."""
    frequent: set[str] = set()
    # Most tokens reach the count in a sample, so all names are searched only for the others.
    sample = names[:: 1 + len(names) // _FIRST_PASS_NAME_COUNT]
    for searched_names in (sample, names):
        remaining = [token for token in tokens if token not in frequent]
        counts = _count_names_per_prefix(remaining, searched_names)
        frequent |= {prefix for prefix, name_count in counts if name_count >= MIN_NAME_COUNT}
    return frequent.intersection(tokens)


def _count_names_per_prefix(
    tokens: Sequence[str], names: Sequence[str]
) -> Iterator[tuple[str, int]]:
    """Yield each prefix of `tokens`, and the number of `names` that contain it.

    A trie of the tokens is traversed from every character position at once, one level per
    iteration. A node's id is the index of its prefix among the sorted prefixes of that length.
    """
    codes, lengths = Ragged.from_texts([f" {name}\n" for name in names])
    codes = np.where(codes == ord(" "), ord(WORD_START), codes)
    name_indices = np.repeat(np.arange(len(names)), lengths)
    positions, nodes = np.arange(len(codes)), np.zeros(len(codes), np.int64)
    node_ids = {"": 0}
    for depth in range(1, max(map(len, tokens), default=0) + 1):
        prefixes = sorted({token[:depth] for token in tokens if len(token) >= depth})
        # An edge is the id of its parent node and a code point, packed into one integer.
        edges = np.array(
            [node_ids[prefix[:-1]] << _CODE_POINT_BITS | ord(prefix[-1]) for prefix in prefixes]
        )
        queries = nodes << _CODE_POINT_BITS | codes[positions + depth - 1]
        nodes = np.searchsorted(edges[:-1], queries)
        is_match = edges[nodes] == queries
        positions, nodes = positions[is_match], nodes[is_match]
        node_ids = {prefix: node_id for node_id, prefix in enumerate(prefixes)}

        # Count each (node, name) pair once, however often the name contains the prefix.
        pairs = np.sort(nodes * len(names) + name_indices[positions])
        unique_pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        name_counts = np.bincount(unique_pairs // len(names), minlength=len(prefixes))
        yield from zip(prefixes, name_counts.tolist(), strict=True)


def _train_merges(
    names: Sequence[str], alphabet: Sequence[str], token_count: int
) -> list[tuple[str, str]]:
    """Return the BPE merges whose result occurs in at least `MIN_NAME_COUNT` of `names`."""
    trainer = trainers.BpeTrainer(
        vocab_size=token_count,
        min_frequency=MIN_NAME_COUNT,
        initial_alphabet=list(alphabet),
        max_token_length=MAX_TOKEN_LENGTH,
        show_progress=False,
    )
    merges = _run_trainer(models.BPE(), trainer, names)["merges"]
    frequent = _find_frequent_tokens([left + right for left, right in merges], names)
    return [(left, right) for left, right in merges if left + right in frequent]


def _train_bpe(names: Sequence[str], alphabet: Sequence[str], token_count: int) -> models.BPE:
    merges = _train_merges(names, alphabet, token_count)
    return models.BPE(_assign_ids([*alphabet, *map("".join, merges)]), merges, unk_token=UNK)


def _train_wordpiece(
    names: Sequence[str], alphabet: Sequence[str], token_count: int
) -> models.WordPiece:
    # `WordPieceTrainer` is `BpeTrainer` with other markers, but it breaks ties differently on
    # each run. Converting the markers of a BPE vocabulary makes the result deterministic.
    merged = map("".join, _train_merges(names, [WORD_START, *alphabet], token_count))
    characters = [marker + character for marker in (WORD_START, "") for character in alphabet]
    bpe_tokens = list(dict.fromkeys([*characters, *merged]))[: max(token_count, len(characters))]
    tokens = [
        token[1:] if token[0] == WORD_START else CONTINUATION_PREFIX + token for token in bpe_tokens
    ]
    return models.WordPiece(
        _assign_ids(tokens), unk_token=UNK, max_input_chars_per_word=MAX_NAME_LENGTH
    )


def _train_unigram(
    names: Sequence[str], alphabet: Sequence[str], token_count: int
) -> models.Unigram:
    trainer = trainers.UnigramTrainer(
        vocab_size=max(token_count, len(alphabet) + 1),
        initial_alphabet=list(alphabet),
        max_piece_length=MAX_TOKEN_LENGTH,
        show_progress=False,
    )
    # The trainer is not deterministic in its token order, in the last digits of its scores, or in
    # the scores of the characters that it adds, which are 1e-4 apart. So the tokens are sorted,
    # the scores are rounded, and those characters all get `min_score`.
    scores = dict(_run_trainer(models.Unigram(), trainer, names)["vocab"])
    subwords = [token for token in scores if len(token) > 1]
    min_score = min(scores.values()) + 1e-4 * len(alphabet)
    vocabulary = [(token, 0.0) for token in _RESERVED_TOKENS]
    for token in (*alphabet, *sorted(_find_frequent_tokens(subwords, names))):
        score = max(scores.get(token, min_score), min_score)
        vocabulary.append((token, round(score / _UNIGRAM_SCORE_STEP) * _UNIGRAM_SCORE_STEP))
    return models.Unigram(vocabulary, UNK_ID)
