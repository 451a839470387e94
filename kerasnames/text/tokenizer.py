"""Convert normalised names to rows of token ids, using the Hugging Face `tokenizers` library.

Id 0 is padding and id 1 is the unknown token. Neither is registered as a special token, and
normalisation removes "<", "#" and "▁", so no name can produce either token or a word marker.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import tokenizers

from kerasnames.text.ragged import Ragged, split_words

PAD, UNK = "<pad>", "<unk>"
PAD_ID, UNK_ID = 0, 1
WORD_START = "▁"  # SentencePiece's marker, on the first token of a word
CONTINUATION_PREFIX = "##"  # WordPiece's marker, on every token of a word but the first
_TEXTS_PER_STRING = 500


def join_texts(texts: Sequence[str]) -> list[str]:
    """Join `texts` with spaces, `_TEXTS_PER_STRING` at a time.

    The overhead of `tokenizers` per input string exceeds the time that it needs for one name.
    """
    starts = range(0, len(texts), _TEXTS_PER_STRING)
    return [" ".join(texts[start : start + _TEXTS_PER_STRING]) for start in starts]


@dataclass(frozen=True)
class Tokenizer:
    kind: str  # "char", "bpe", "wordpiece" or "unigram"
    json: str  # the content of tokenizer.json

    @cached_property
    def backend(self) -> tokenizers.Tokenizer:
        return tokenizers.Tokenizer.from_str(self.json)

    @cached_property
    def vocabulary(self) -> list[str]:
        """The tokens, indexed by id."""
        id_by_token = self.backend.get_vocab()
        return sorted(id_by_token, key=id_by_token.__getitem__)

    def encode(self, names: Sequence[str], words: tuple[list[str], Ragged] | None = None) -> Ragged:
        """Return the ids of `backend.encode` for each name. Unique words are encoded once.

        `words` is the result of `split_words(names)`, if the caller has already computed it.
        """
        if self.kind == "char":
            codes = Ragged.from_texts(names)
            return Ragged(self._character_ids.take(codes.values, mode="clip"), codes.lengths)
        unique_words, word_indices = words or split_words(names)
        ids_per_word = self._encode_words(unique_words).take(word_indices.values)
        return ids_per_word.merge_rows(word_indices.lengths)

    def tokenize(self, names: Sequence[str]) -> list[list[str]]:
        """Return the tokens of each name as strings."""
        return [[self.vocabulary[id] for id in row] for row in self.encode(names).tolist()]

    def with_first_merges(self, fraction: float) -> "Tokenizer":
        """Return a BPE tokenizer with the first `fraction` of the merges and the same ids."""
        config = json.loads(self.json)
        merges = config["model"]["merges"]
        del merges[round(fraction * len(merges)) :]
        return Tokenizer(self.kind, json.dumps(config))

    def _encode_words(self, words: list[str]) -> Ragged:
        encodings = self.backend.encode_batch_fast(join_texts(words))
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32)
        word_starts = np.flatnonzero(self._is_word_start[ids])
        return Ragged(ids, np.diff(word_starts, append=len(ids)))

    @cached_property
    def _is_word_start(self) -> np.ndarray:
        if self.kind == "wordpiece":
            return np.array(
                [not token.startswith(CONTINUATION_PREFIX) for token in self.vocabulary]
            )
        return np.array([token.startswith(WORD_START) for token in self.vocabulary])

    @cached_property
    def _character_ids(self) -> np.ndarray:
        """The token id by code point. The last entry is `UNK_ID`, for all higher code points."""
        first_id = UNK_ID + 1
        codes = [ord(token) for token in self.vocabulary[first_id:]]
        ids = np.full(max(codes) + 2, UNK_ID, np.int32)
        ids[codes] = np.arange(first_id, len(self.vocabulary))
        return ids

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self.kind, self.json)  # omits the cached properties
