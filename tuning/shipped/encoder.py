"""Pretrain the name encoder, and write it into the package. It takes 15 minutes on one core.

    python tuning/shipped/encoder.py [--epochs 6] [--output-directory DIRECTORY]

`kerasnames.models.encoder.encoder` describes the network. Training is in NumPy, because the
gradient of the embeddings is a sparse matrix product. They use row-wise Adagrad, and the dense
layers use AdamW.
"""

import argparse
from pathlib import Path

import numpy as np
import safetensors.numpy
from encoder_corpus import ABSENT, HEADS, Corpus, Rows
from scipy import sparse

from kerasnames.models import numpy_ops
from kerasnames.models.encoder import shipped
from kerasnames.models.encoder.corpus_filter import build_corpus_filter
from kerasnames.models.logits import Weights
from kerasnames.models.ngrams import hashing
from kerasnames.models.ngrams.branch import NgramBranch
from kerasnames.text.normaliser import Normaliser

NGRAM_COUNT, HASH_BITS, MAX_NGRAM_LENGTH = 1 << 18, 23, 7
EMBEDDING_SIZE, WORD_VECTOR_SIZE, NAME_VECTOR_SIZE = 48, 192, 256
BATCH_SIZE, WARM_UP_STEPS = 4096, 100
EMBEDDING_LEARNING_RATE, DENSE_LEARNING_RATE, WEIGHT_DECAY = 0.04, 0.003, 0.05
NGRAM_DROPOUT = 0.1
LOSS_WEIGHTS = dict(zip(HEADS, (1, 0.7, 0.7, 0.7, 0.5, 2, 0.5), strict=True))


def select_ngrams(words: list[str], rows: Rows) -> tuple[hashing.NgramVocabulary, sparse.csr_array]:
    """Return the vocabulary of the most frequent n-grams, and their counts [words, table rows]."""
    word_counts = np.bincount(rows.word_ids[rows.word_ids != ABSENT], minlength=len(words))
    word_blocks, bucket_blocks = [], []
    for word_indices, code_points in hashing.group_by_length(words, len(words)):
        buckets = hashing.compute_buckets(code_points, HASH_BITS, MAX_NGRAM_LENGTH).astype(np.int32)
        word_blocks.append(np.tile(word_indices.astype(np.int32), len(buckets)))
        bucket_blocks.append(buckets.ravel())
    word_indices, buckets = np.concatenate(word_blocks), np.concatenate(bucket_blocks)
    # The exponent favours n-grams that many words share over those of one frequent word.
    frequencies = np.bincount(buckets, (word_counts**0.75)[word_indices], 1 << HASH_BITS)
    bucket_ids = np.sort(np.argsort(-frequencies, kind="stable")[:NGRAM_COUNT]).astype(np.int32)
    vocabulary = hashing.NgramVocabulary(HASH_BITS, bucket_ids, MAX_NGRAM_LENGTH)
    table_rows = vocabulary.row_by_bucket[buckets]
    coordinates = word_indices[table_rows > 0], table_rows[table_rows > 0]
    counts = np.ones(len(coordinates[0]), np.float32)
    return vocabulary, sparse.csr_array((counts, coordinates), (len(words), NGRAM_COUNT + 1))


class EncoderTrainer:
    """Holds the weights and the optimizers' state. `ngram_counts` comes from `select_ngrams`."""

    def __init__(self, ngram_counts: sparse.csr_array, head_sizes: list[int]) -> None:
        self._ngram_counts, self._random = ngram_counts, np.random.default_rng(0)
        self._head_bounds = np.cumsum([0, *head_sizes])
        self.embeddings = self._draw_normal(0.02, NGRAM_COUNT + 1, EMBEDDING_SIZE)
        self.embeddings[0] = 0
        self._squared_gradient_sums = np.full(NGRAM_COUNT + 1, 1e-8, np.float32)
        pooled_size = 3 * WORD_VECTOR_SIZE
        kernels = {
            "word": self._draw_normal(
                (2 / EMBEDDING_SIZE) ** 0.5, EMBEDDING_SIZE, WORD_VECTOR_SIZE
            ),
            "name": self._draw_normal((2 / pooled_size) ** 0.5, pooled_size, NAME_VECTOR_SIZE),
            "head": self._draw_normal(0.02, NAME_VECTOR_SIZE, sum(head_sizes)),
        }
        self.weights: Weights = {f"{layer}_kernel": kernel for layer, kernel in kernels.items()}
        self.weights |= {f"{layer}_bias": 0 * kernel[0] for layer, kernel in kernels.items()}
        self._moments = {
            name: np.zeros((2, *w.shape), np.float32) for name, w in self.weights.items()
        }
        self._step_count = 0

    def train_step(self, rows: Rows, rate_factor: float) -> list[float]:
        """Update the weights on one batch, and return each head's log loss."""
        weights, is_word = self.weights, rows.word_ids != ABSENT
        word_ids, word_indices = np.unique(rows.word_ids[is_word], return_inverse=True)
        table_rows, ngram_counts = self._gather_ngrams(word_ids)
        pooling = _build_pooling_matrix(word_indices, is_word.sum(1))

        sums = ngram_counts @ self.embeddings[table_rows]
        word_vectors = np.maximum(sums @ weights["word_kernel"] + weights["word_bias"], 0)
        pooled = (pooling @ word_vectors).reshape(len(is_word), -1)
        name_vectors = np.maximum(pooled @ weights["name_kernel"] + weights["name_bias"], 0)

        losses, gradients, name_gradient = self._backpropagate_heads(name_vectors, rows.targets)
        name_gradient *= name_vectors > 0
        pooled_gradient = name_gradient @ weights["name_kernel"].T
        word_gradient = pooling.T @ pooled_gradient.reshape(-1, WORD_VECTOR_SIZE)
        word_gradient *= word_vectors > 0
        gradients |= {"name_kernel": pooled.T @ name_gradient, "name_bias": name_gradient.sum(0)}
        gradients |= {"word_kernel": sums.T @ word_gradient, "word_bias": word_gradient.sum(0)}
        row_gradients = ngram_counts.T @ (word_gradient @ weights["word_kernel"].T)

        self._squared_gradient_sums[table_rows] += np.square(row_gradients).mean(1)
        row_rates = (
            EMBEDDING_LEARNING_RATE * rate_factor / self._squared_gradient_sums[table_rows] ** 0.5
        )
        self.embeddings[table_rows] -= row_rates[:, None] * row_gradients
        self._apply_adamw(gradients, DENSE_LEARNING_RATE * rate_factor)
        return losses

    def _draw_normal(self, std: float, *shape: int) -> np.ndarray:
        return self._random.normal(0, std, shape).astype(np.float32)

    def _gather_ngrams(self, word_ids: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
        """Return the table rows that these words use, and their counts after dropout."""
        counts = self._ngram_counts[word_ids]
        is_used = np.zeros(NGRAM_COUNT + 1, bool)
        is_used[counts.indices] = True
        column_indices = (is_used.cumsum(dtype=np.int32) - 1)[counts.indices]
        keep_mask = self._random.random(counts.nnz, np.float32) > NGRAM_DROPOUT
        values = counts.data * keep_mask / (1 - NGRAM_DROPOUT)
        shape = len(word_ids), int(is_used.sum())
        return np.flatnonzero(is_used), sparse.csr_array(
            (values, column_indices, counts.indptr), shape
        )

    def _backpropagate_heads(
        self, name_vectors: np.ndarray, targets: np.ndarray
    ) -> tuple[list[float], Weights, np.ndarray]:
        """Return each head's loss, the gradients of the head layer, and those of `name_vectors`."""
        kernel, bias = self.weights["head_kernel"], self.weights["head_bias"]
        gradients = {"head_kernel": np.zeros_like(kernel), "head_bias": np.zeros_like(bias)}
        losses, name_gradient = [], np.zeros_like(name_vectors)
        for head_index, head in enumerate(HEADS):
            columns = slice(*self._head_bounds[head_index : head_index + 2])
            indices = np.flatnonzero(targets[:, head_index] != ABSENT)
            inputs = name_vectors[indices]
            # The floor avoids subnormal floats, which are slow.
            errors = numpy_ops.softmax(inputs @ kernel[:, columns] + bias[columns]).clip(1e-12)
            target_cells = np.arange(len(indices)), targets[indices, head_index]
            losses.append(float(-np.log(errors[target_cells]).mean()))
            errors[target_cells] -= 1
            errors *= LOSS_WEIGHTS[head] / BATCH_SIZE
            gradients["head_kernel"][:, columns] = inputs.T @ errors
            gradients["head_bias"][columns] = errors.sum(0)
            name_gradient[indices] += errors @ kernel[:, columns].T
        return losses, gradients, name_gradient

    def _apply_adamw(self, gradients: Weights, learning_rate: float) -> None:
        self._step_count += 1
        for name, gradient in gradients.items():
            first_moment, second_moment = self._moments[name]
            first_moment += 0.1 * (gradient - first_moment)
            second_moment += 0.01 * (np.square(gradient) - second_moment)
            gradient_scale = (second_moment / (1 - 0.99**self._step_count)) ** 0.5 + 1e-8
            update = first_moment / gradient_scale + WEIGHT_DECAY * self.weights[name]
            self.weights[name] -= learning_rate * update


def _build_pooling_matrix(word_indices: np.ndarray, word_counts: np.ndarray) -> sparse.csr_array:
    """Return [3 × names, words], whose rows select each name's first, last and mean word."""
    stops, first_rows = word_counts.cumsum(), 3 * np.arange(len(word_counts))
    values = np.r_[np.ones(2 * len(word_counts)), np.repeat(1 / word_counts, word_counts)]
    rows = np.r_[first_rows, first_rows + 1, np.repeat(first_rows + 2, word_counts)]
    columns = np.r_[word_indices[stops - word_counts], word_indices[stops - 1], word_indices]
    return sparse.csr_array((values.astype(np.float32), (rows, columns)))


def pretrain(corpus: Corpus, epoch_count: int) -> Weights:
    """Return the tensors of an `Encoder`."""
    epoch, head_sizes = corpus.draw_epoch(), corpus.count_classes()
    vocabulary, ngram_counts = select_ngrams(corpus.words, epoch)
    trainer = EncoderTrainer(ngram_counts, head_sizes)
    steps_per_epoch = len(epoch.word_ids) // BATCH_SIZE
    for step in range(epoch_count * steps_per_epoch):
        start = step % steps_per_epoch * BATCH_SIZE
        if step and not start:
            epoch = corpus.draw_epoch()
        batch = Rows(*(column[start : start + BATCH_SIZE] for column in epoch))
        decay = max(1 - step / (epoch_count * steps_per_epoch), 0.01)
        losses = trainer.train_step(batch, min((step + 1) / WARM_UP_STEPS, decay))
        if step % 200 == 0:
            print(step, *(f"{head} {loss:.2f}" for head, loss in zip(HEADS, losses, strict=True)))

    table = NgramBranch.from_table(vocabulary, trainer.embeddings, np.zeros(0)).quantise()
    return {
        "hashing": np.array([HASH_BITS, MAX_NGRAM_LENGTH], np.int32),
        "buckets": vocabulary.bucket_ids,
        "rows": table.rows,
        "row_scales": table.row_scales,
        "head_sizes": np.array(head_sizes, np.int32),
        **{name: value.astype(np.float16) for name, value in trainer.weights.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--output-directory", type=Path, default=shipped.DIRECTORY)
    options = parser.parse_args()
    corpus, directory = Corpus(), options.output_directory
    tensors = pretrain(corpus, options.epochs)
    normaliser = Normaliser.fit(corpus.words)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / shipped.WEIGHTS_FILE).write_bytes(safetensors.numpy.save(tensors))
    build_corpus_filter(corpus.full_names).tofile(directory / shipped.CORPUS_FILTER_FILE)
    (directory / shipped.NORMALISER_FILE).write_bytes(normaliser.serialize())


if __name__ == "__main__":
    main()
