"""The character n-gram model as a branch: logits = (sum of a name's n-gram rows) @ kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from kerasnames.models.branch import (
    Attribution,
    Branch,
    LogitsFunction,
    NameBatch,
    SerializedBranch,
    Span,
)
from kerasnames.models.keras_weights import call_with_weights
from kerasnames.models.logits import Tensor
from kerasnames.models.ngrams.hashing import NgramVocabulary
from kerasnames.text.ragged import Ragged
from kerasnames.threads import map_in_parallel, split_evenly

if TYPE_CHECKING:
    from kerasnames.models.tf_normaliser import SymbolStream
    from kerasnames.models.tf_ops import GraphTables

_INT8_MAX = 127
_MIN_ROW_MAGNITUDE = 1e-12  # avoids dividing a row of zeros by zero


@dataclass(frozen=True, eq=False)
class NgramBranch(Branch):
    name = "ngrams"
    scaling_layer_name = "ngram_blend"

    vocabulary: NgramVocabulary  # maps an n-gram to its row
    rows: np.ndarray  # [rows, width]; int8 after `quantise`. Row 0, for unknown n-grams, is zeros
    row_scales: np.ndarray  # [rows]
    kernel: np.ndarray  # [width, outputs], or [2 × width, outputs] if `separates_last_word`
    # A name's sum is divided by its word count to this power, because its words are correlated.
    damping: float = 0.0

    @classmethod
    def from_table(cls, vocabulary: NgramVocabulary, table: np.ndarray, kernel: np.ndarray) -> Self:
        """Return an unquantised branch with the float `table` [rows, width]."""
        return cls(vocabulary, table, np.ones(len(table), np.float32), kernel.astype(np.float32))

    @cached_property
    def table(self) -> np.ndarray:
        """The dequantised rows."""
        return self.rows * self.row_scales[:, None]

    @property
    def separates_last_word(self) -> bool:
        """Whether `kernel` takes two concatenated sums: the other words', then the last word's."""
        return len(self.kernel) > self.rows.shape[1]

    def quantise(self) -> Self:
        """Return the branch in its stored form: each row as int8 values and one float32 scale."""
        row_scales = np.maximum(np.abs(self.table).max(1), _MIN_ROW_MAGNITUDE) / _INT8_MAX
        rows = np.rint(self.table / row_scales[:, None]).astype(np.int8)
        return replace(self, rows=rows, row_scales=row_scales.astype(np.float32))

    def compute_damping_factors(self, word_counts: Tensor) -> Tensor:
        """Return the factor on the n-gram sum of each name, from its float32 word count."""
        return word_counts**-self.damping if self.damping else 1

    def prepare(self, name_count: float = 0) -> None:
        _ = self.table

    def make_logits_function(self, batch: NameBatch) -> LogitsFunction:
        words, word_indices = batch.words
        table, slices = self.table, split_evenly(len(words), len(words))
        word_sums = np.concatenate(
            map_in_parallel(
                lambda word_slice: self.vocabulary.sum_rows(words[word_slice], table), slices
            )
        )
        return lambda indices: self._combine_word_sums(word_sums, word_indices.take(indices))

    def compute_attribution(self, name: str) -> Attribution:
        """The contributions are exact, because the logits are their sum.

        A span includes the space on each side of a word, so it can start at -1.
        """
        words = name.split()
        kernels = np.split(self.kernel, 2) if self.separates_last_word else [self.kernel]
        spans: list[Span] = []
        word_contributions, word_start = [], -1
        for word_index, word in enumerate(words):
            kernel = kernels[-1] if word_index == len(words) - 1 else kernels[0]
            word_contributions.append(self.table[self.vocabulary.get_word_rows(word)] @ kernel)
            for length in range(1, self.vocabulary.max_length + 1):
                starts = range(word_start, word_start + len(word) + 3 - length)
                spans += [(start, start + length) for start in starts]
            word_start += len(word) + 1
        damping_factor = self.compute_damping_factors(len(words))
        contributions = np.concatenate(word_contributions) * damping_factor
        return Attribution(contributions.sum(0), spans, contributions)

    def build_graph(self, tables: "GraphTables", stream: "SymbolStream") -> Tensor:
        from kerasnames.models.ngrams.graph import build_ngram_graph

        return build_ngram_graph(tables, self, stream)

    def build_keras_layers(self) -> tuple[dict[str, Tensor], Tensor]:
        import keras
        from keras import layers

        row_ids = keras.Input((None,), dtype="int32", name="ngrams")
        counts = keras.Input((None, 2) if self.separates_last_word else (None,), name="counts")
        embedding = layers.Embedding(*self.table.shape, name="ngram_rows")
        rows = call_with_weights(embedding, row_ids, self.table)
        sums = layers.Flatten()(layers.dot([counts, rows], 1))
        output_layer = layers.Dense(self.kernel.shape[1], use_bias=False, name="ngram_output")
        logits = call_with_weights(output_layer, sums, self.kernel)
        return {"ngrams": row_ids, "counts": counts}, logits

    def encode_keras_inputs(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Return each name's padded row ids as "ngrams", and their weights as "counts"."""
        rows_by_name = [list(map(self.vocabulary.get_word_rows, name.split())) for name in names]
        lengths = np.array([sum(map(len, word_rows)) for word_rows in rows_by_name], np.int64)
        all_rows = [rows for word_rows in rows_by_name for rows in word_rows]
        row_ids = Ragged(np.concatenate([np.zeros(0, np.int32), *all_rows]), lengths).to_padded()
        counts = Ragged(np.ones(lengths.sum(), np.float32), lengths).to_padded()
        word_counts = np.array(list(map(len, rows_by_name)), np.float32)
        counts *= self.compute_damping_factors(word_counts[:, None])
        if self.separates_last_word:
            last_word_lengths = np.array([len(word_rows[-1]) for word_rows in rows_by_name], int)
            is_last_word = np.arange(counts.shape[1]) >= (lengths - last_word_lengths)[:, None]
            counts = counts[..., None] * np.stack([~is_last_word, is_last_word], -1)
        return {"ngrams": row_ids, "counts": counts}

    def serialize(self) -> SerializedBranch:
        tensors = {
            "ngram_buckets": self.vocabulary.bucket_ids,
            "ngram_rows": self.rows,
            "ngram_scales": self.row_scales,
            "ngram_kernel": self.kernel,
        }
        if self.damping:
            tensors["ngram_damping"] = np.array([self.damping], np.float32)
        return SerializedBranch(tensors, {}, {"ngram_bits": self.vocabulary.hash_bits})

    def _combine_word_sums(self, word_sums: np.ndarray, word_indices: Ragged) -> np.ndarray:
        """Return logits [names, outputs], for names given as rows of indices into `word_sums`."""
        starts, word_counts = word_indices.starts, word_indices.lengths
        sums = word_sums[word_indices.values[starts]]
        for position in range(1, word_counts.max(initial=0)):
            longer_names = np.flatnonzero(word_counts > position)
            sums[longer_names] += word_sums[word_indices.values[starts[longer_names] + position]]
        if self.separates_last_word:
            last_word_sums = word_sums[word_indices.values[starts + word_counts - 1]]
            sums = np.hstack([sums - last_word_sums, last_word_sums])
        sums *= self.compute_damping_factors(word_counts[:, None].astype(np.float32))
        return sums @ self.kernel
