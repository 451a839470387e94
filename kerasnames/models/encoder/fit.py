"""Fit the linear classifier of the encoder branch, by L2-regularised logistic regression."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from kerasnames.datasets.examples import Examples
from kerasnames.models.branch import NameBatch
from kerasnames.models.encoder.branch import EncoderBranch
from kerasnames.models.encoder.shipped import load_encoder
from kerasnames.models.logits import compute_log_prior, to_log_probabilities, to_logits
from kerasnames.threads import limit_blas_threads

_L2_PENALTY = 0.2  # beside the summed loss, so it matters less as the data grows
_NAME_VECTOR_SCALE = 0.5  # relative to the heads' features, which generalise from fewer labels
_MAX_ITERATIONS = 30
# More rows would take time and memory, and the branches trained from scratch learn from them all.
_MAX_ROW_COUNT, _MAX_CELL_COUNT = 50_000, 4_000_000  # a cell is one row and one label


class LinearClassifier(NamedTuple):
    """The trained part of an `EncoderBranch`. Workers return it without the large encoder."""

    kernel: np.ndarray  # [features, outputs]
    bias: np.ndarray  # [outputs]

    def to_branch(self) -> EncoderBranch:
        return EncoderBranch(load_encoder(), self.kernel, self.bias)


@limit_blas_threads()  # the result must not depend on the number of threads
def fit_linear_classifier(examples: Examples, seed: int) -> LinearClassifier:
    """Fit on the normalised `examples`. The logits exclude the log prior, as in every branch."""
    examples, encoder = _subsample(examples, seed), load_encoder()
    features = encoder.compute_features(NameBatch(examples.names))
    means = features.mean(0)
    features -= means
    # Scale the heads' features, and the name vector, each to a fixed total variance.
    scales, root_count = np.empty_like(means), encoder.head_bounds[-1][1]
    for block, target_std in (np.s_[:root_count], 1), (np.s_[root_count:], _NAME_VECTOR_SCALE):
        total_variance = np.einsum("ij,ij->", features[:, block], features[:, block]) / len(
            features
        )
        scales[block] = target_std / max(total_variance, 1e-6) ** 0.5
    features *= scales

    label_count, name_indices = len(examples.labels), np.arange(len(examples))
    weights = examples.weights.astype(np.float32)
    log_prior = compute_log_prior(examples.sum_weights_by_label())
    offset = to_log_probabilities(log_prior)

    def compute_loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = values.astype(np.float32).reshape(-1, label_count)  # the last row is the bias
        log_probabilities = log_softmax(features @ parameters[:-1] + parameters[-1] + offset, 1)
        errors = np.exp(log_probabilities.clip(-30))  # avoids subnormal floats, which are slow
        errors[name_indices, examples.targets] -= 1
        errors *= weights[:, None]
        loss = -log_probabilities[name_indices, examples.targets] @ examples.weights
        gradient = np.vstack([features.T @ errors, errors.sum(0)]).ravel()
        return loss + _L2_PENALTY * (values @ values) / 2, gradient + _L2_PENALTY * values

    initial_values = np.zeros((encoder.feature_count + 1) * label_count)
    options = {"maxiter": _MAX_ITERATIONS}
    result = minimize(
        compute_loss_and_gradient, initial_values, jac=True, method="L-BFGS-B", options=options
    )
    parameters = to_logits(result.x.reshape(-1, label_count))
    kernel = parameters[:-1] * scales[:, None]
    return LinearClassifier(
        kernel.astype(np.float32), (parameters[-1] - means @ kernel).astype(np.float32)
    )


def _subsample(examples: Examples, seed: int) -> Examples:
    """Return at most about the maximum number of rows. Rare labels lose the fewest.

    That changes the label prior, which the logits exclude.
    """
    max_row_count = min(_MAX_ROW_COUNT, _MAX_CELL_COUNT // len(examples.labels))
    if len(examples) <= max_row_count:
        return examples
    label_sizes = np.bincount(examples.targets)[examples.targets]
    keep_probabilities = np.minimum(
        max_row_count * label_sizes**-0.5 / (label_sizes**-0.5).sum(), 1
    )
    indices = np.flatnonzero(np.random.default_rng(seed).random(len(examples)) < keep_probabilities)
    sample = examples.take(indices)
    return replace(sample, weights=sample.weights / sample.weights.mean())
