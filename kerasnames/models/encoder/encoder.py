"""The pretrained name encoder, which maps a normalised name to a feature vector.

    word ─ sum of its n-gram embeddings ─ Dense, ReLU ─ word vector
    name ─ [first, last and mean word vector] ─ Dense, ReLU ─ name vector ─ one softmax per head

Each *head* is a pretraining task, such as nationality or sex. The features are the square roots of
all heads' probabilities, followed by the name vector. A linear classifier on those roots needs few
labels, because it only has to map the heads' classes to the user's.
tuning/shipped/encoder.py trains the weights.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from kerasnames.models import numpy_ops
from kerasnames.models.branch import LogitsFunction, NameBatch
from kerasnames.models.logits import Tensor, Weights
from kerasnames.models.ngrams.hashing import NgramVocabulary
from kerasnames.threads import map_in_parallel, split_evenly

DENSE_LAYERS = ("word", "name", "head")  # each has the tensors LAYER_kernel and LAYER_bias
_NAMES_PER_BLOCK = 512  # keeps the activations in the CPU cache


@dataclass(frozen=True, eq=False)
class Encoder:
    """`tensors` are the stored weights; see "Stored formats" in docs/architecture.md."""

    tensors: Weights

    @cached_property
    def vocabulary(self) -> NgramVocabulary:
        hash_bits, max_length = self.tensors["hashing"].tolist()
        return NgramVocabulary(hash_bits, self.tensors["buckets"], max_length)

    @cached_property
    def embeddings(self) -> np.ndarray:
        """The dequantised n-gram embeddings [rows, width]. Row 0, for unknown n-grams, is zeros."""
        return self.tensors["rows"] * self.tensors["row_scales"][:, None]

    @cached_property
    def dense_weights(self) -> Weights:
        names = [f"{layer}_{part}" for layer in DENSE_LAYERS for part in ("kernel", "bias")]
        return {name: self.tensors[name].astype(np.float32) for name in names}

    @property
    def head_bounds(self) -> list[tuple[int, int]]:
        """The start and stop index of each head's logits."""
        return list(pairwise([0, *np.cumsum(self.tensors["head_sizes"]).tolist()]))

    @property
    def feature_count(self) -> int:
        return len(self.tensors["head_bias"]) + len(self.tensors["name_bias"])

    def apply_word_layer(self, ops: Any, weights: Mapping[str, Tensor], sums: Tensor) -> Tensor:
        """Return word vectors from each word's sum of embeddings.

        `ops` is `numpy_ops` or `tf_ops`, and `weights` are `dense_weights` as its tensors.
        """
        return ops.maximum(ops.matmul(sums, weights["word_kernel"]) + weights["word_bias"], 0.0)

    def apply_name_layers(self, ops: Any, weights: Mapping[str, Tensor], pooled: Tensor) -> Tensor:
        """Return the features from each name's concatenated first, last and mean word vector."""
        vectors = ops.maximum(
            ops.matmul(pooled, weights["name_kernel"]) + weights["name_bias"], 0.0
        )
        logits = ops.matmul(vectors, weights["head_kernel"]) + weights["head_bias"]
        roots = [ops.softmax(logits[:, start:stop]) ** 0.5 for start, stop in self.head_bounds]
        return ops.concatenate([*roots, vectors], 1)

    def make_feature_function(
        self, batch: NameBatch, projection: np.ndarray | None = None
    ) -> LogitsFunction:
        """Hash the words of `batch`, and return a function from name indices to features.

        With `projection` [features, outputs], that function returns features @ projection.
        """
        (words, word_indices), weights = batch.words, self.dense_weights
        embeddings, vocabulary = self.embeddings, self.vocabulary
        word_sums = np.concatenate(
            map_in_parallel(
                lambda word_slice: vocabulary.sum_rows(words[word_slice], embeddings),
                split_evenly(len(words), len(words)),
            )
        )

        def encode_block(indices: np.ndarray) -> np.ndarray:
            name_words = word_indices.take(indices)
            starts, word_counts = name_words.starts, name_words.lengths
            vectors = self.apply_word_layer(numpy_ops, weights, word_sums[name_words.values])
            totals = vectors[starts]
            for position in range(1, word_counts.max()):
                longer_names = np.flatnonzero(word_counts > position)
                totals[longer_names] += vectors[starts[longer_names] + position]
            means = totals / word_counts[:, None].astype(np.float32)
            pooled = np.hstack([vectors[starts], vectors[starts + word_counts - 1], means])
            features = self.apply_name_layers(numpy_ops, weights, pooled)
            return features if projection is None else features @ projection

        def encode(indices: np.ndarray) -> np.ndarray:
            starts = range(0, len(indices), _NAMES_PER_BLOCK)
            return np.concatenate(
                [encode_block(indices[start : start + _NAMES_PER_BLOCK]) for start in starts]
            )

        return encode

    def compute_features(self, batch: NameBatch) -> np.ndarray:
        """Return float32 features [names, feature_count]. `batch` must not be empty."""
        return self.make_feature_function(batch)(np.arange(len(batch.names)))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the tensors without the cached, dequantised copies."""
        return Encoder, (self.tensors,)
