"""Calibrate a model on held-out names, by vector scaling of its logits (Guo et al., 2017).

The calibrated logits are a weighted sum of *logit terms*, plus a bias for each output. The terms
are, in order: the network branch, the encoder branch, each n-gram table, and the log prior.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize

from kerasnames.datasets.examples import Examples
from kerasnames.models.logits import to_log_probabilities
from kerasnames.threads import limit_blas_threads

# Standard deviations of a normal prior around the initial values. It regularises small data.
_SCALE_PRIOR_STD = 0.5
_CORRECTION_PRIOR_STD = 0.15  # for the scales of the n-gram tables after the first
_BIAS_PRIOR_STD = 0.25
# The initial scales of the network, the encoder and the first n-gram table.
_SCALES_WITH_ENCODER = np.array([0.15, 0.8, 0.1])
_SCALES_WITHOUT_ENCODER = np.array([1, 0, 0.7])  # divided by the number of branches
BRANCH_TERM_COUNT = 3


class CalibrationParameters(NamedTuple):
    scales: np.ndarray  # [terms]
    biases: np.ndarray  # [outputs]

    def compute_log_probabilities(self, logit_terms: np.ndarray) -> np.ndarray:
        """Return [names, labels] from `logit_terms` [terms, names, outputs]."""
        return to_log_probabilities(np.tensordot(self.scales, logit_terms, 1) + self.biases)


@dataclass(frozen=True)
class CalibrationData:
    """The logit terms [terms, names, outputs] of `examples` that the model did not train on."""

    logit_terms: np.ndarray
    examples: Examples
    balance: bool

    def select(self, mask: np.ndarray) -> Self:
        indices = np.flatnonzero(mask)
        return replace(
            self, logit_terms=self.logit_terms[:, indices], examples=self.examples.take(indices)
        )

    def fit(self, initial_scales: np.ndarray | None = None) -> CalibrationParameters:
        weights = self.examples.apply_evaluation_weights(self.balance).weights
        targets = self.examples.targets
        return fit_calibration(self.logit_terms, targets, weights, self.balance, initial_scales)


CalibrationFit = Callable[[CalibrationData], CalibrationParameters]


def stack_logit_terms(
    network_logits: np.ndarray | None,
    ngram_logits: np.ndarray | None,
    log_prior: np.ndarray,
    encoder_logits: np.ndarray | None = None,
) -> np.ndarray:
    """Return [terms, names, outputs], with zeros for an absent branch.

    `ngram_logits` is [tables, names, outputs], and the other logits are [names, outputs].
    """
    network_term = 0 if network_logits is None else network_logits
    encoder_term = 0 if encoder_logits is None else encoder_logits
    ngram_terms = [0] if ngram_logits is None else ngram_logits
    return np.stack(np.broadcast_arrays(network_term, encoder_term, *ngram_terms, log_prior))


def split_in_halves(examples: Examples) -> np.ndarray:
    """Return a fold id, 0 or 1, for each of the `examples` of a split. No name is in both halves.

    Any contiguous slice of a split is stratified, so the halves are too.
    """
    name_indices = np.cumsum(np.r_[0, np.diff(examples.group_ids) != 0])
    return (name_indices > name_indices[-1] // 2).astype(int)


def iter_cross_fits(
    data: CalibrationData, fold_ids: np.ndarray, fit: CalibrationFit = CalibrationData.fit
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each fold's mask, and all names' log probabilities as calibrated on the other folds."""
    for fold_id in np.unique(fold_ids):
        fold_mask = fold_ids == fold_id
        yield fold_mask, fit(data.select(~fold_mask)).compute_log_probabilities(data.logit_terms)


def cross_fit_probabilities(
    data: CalibrationData, fold_ids: np.ndarray, fit: CalibrationFit = CalibrationData.fit
) -> np.ndarray:
    """Return probabilities [names, labels], each from a calibration that excluded its fold."""
    probabilities = np.empty((len(data.examples), len(data.examples.labels)), np.float32)
    for fold_mask, log_probabilities in iter_cross_fits(data, fold_ids, fit):
        probabilities[fold_mask] = np.exp(log_probabilities[fold_mask])
    return probabilities


# Workers occupy the other cores, and L-BFGS would wait for them at every step.
@limit_blas_threads()
def fit_calibration(
    logit_terms: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    balance: bool,
    initial_scales: np.ndarray | None = None,
    fit_offset: bool = True,
) -> CalibrationParameters:
    """Return the parameters that minimise the weighted log loss of `targets`.

    `logit_terms` comes from `stack_logit_terms`. The scales are regularised towards
    `initial_scales`, whose default suits newly trained branches; with `balance` it omits the log
    prior. Without `fit_offset`, the log prior keeps its initial scale and the biases stay 0.
    """
    term_count, name_count, output_count = logit_terms.shape
    correction_count = term_count - BRANCH_TERM_COUNT - 1
    if initial_scales is None:
        _, has_encoder, _ = has_branch = logit_terms[:BRANCH_TERM_COUNT].any((1, 2))
        branch_scales = _SCALES_WITHOUT_ENCODER * has_branch / max(has_branch.sum(), 1)
        if has_encoder:
            branch_scales = _SCALES_WITH_ENCODER * has_branch
        initial_scales = np.r_[branch_scales, np.zeros(correction_count), 0 if balance else 1]
    initial_values = np.r_[initial_scales, np.zeros(output_count)]  # the scales, then the biases
    prior_stds = np.repeat(
        [_SCALE_PRIOR_STD, _CORRECTION_PRIOR_STD, _SCALE_PRIOR_STD, _BIAS_PRIOR_STD],
        [BRANCH_TERM_COUNT, correction_count, 1, output_count],
    )
    weights = weights / weights.sum()
    # The squared weights add up to 1 / the effective sample size, which scales the prior.
    precisions = np.square(weights).sum() / prior_stds**2
    weights = weights.astype(np.float32)
    if output_count == 1:
        logit_terms = np.concatenate([np.zeros_like(logit_terms), logit_terms], -1)
    terms = np.ascontiguousarray(logit_terms.swapaxes(1, 2), np.float32)  # [terms, labels, names]
    flat_terms, name_indices = terms.reshape(term_count, -1), np.arange(name_count)

    def predict_with_losses(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities [labels, names], and each name's log loss."""
        logits = (values[:term_count].astype(np.float32) @ flat_terms).reshape(terms.shape[1:])
        logits[-output_count:] += values[term_count:, None].astype(np.float32)
        logits -= logits.max(0)
        exponentials = np.exp(logits.clip(-50, 0))  # avoids subnormal floats, which are slow
        totals = exponentials.sum(0)
        losses = np.log(totals, dtype=np.float64) - logits[targets, name_indices]
        return exponentials / totals, losses

    # Precondition with the Hessian's diagonal, which saves most of the iterations.
    initial_probabilities = predict_with_losses(initial_values)[0]
    scale_variances = [
        (initial_probabilities * np.square(term - (initial_probabilities * term).sum(0))).sum(0)
        for term in terms
    ]
    bias_variances = (initial_probabilities * (1 - initial_probabilities))[-output_count:]
    step_sizes = (np.vstack([scale_variances, bias_variances]) @ weights + precisions) ** -0.5

    def compute_loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
        values = steps * step_sizes
        logit_gradients, losses = predict_with_losses(values)
        logit_gradients[targets, name_indices] -= 1
        logit_gradients *= weights
        prior_gradient = precisions * (values - initial_values)
        loss = prior_gradient @ (values - initial_values) / 2 + weights @ losses
        scale_gradient = flat_terms @ logit_gradients.ravel()
        bias_gradient = logit_gradients[-output_count:].sum(1)
        return loss, (np.r_[scale_gradient, bias_gradient] + prior_gradient) * step_sizes

    initial_steps = initial_values / step_sizes
    bounds = [(0, None)] * BRANCH_TERM_COUNT + [(None, None)] * correction_count
    bounds += [
        (None, None) if fit_offset else (step, step) for step in initial_steps[len(bounds) :]
    ]
    options = {"maxiter": 20 * term_count, "ftol": 1e-7, "gtol": 1e-4}  # near float32's precision
    result = minimize(
        compute_loss_and_gradient, initial_steps, jac=True, bounds=bounds, options=options
    )
    values = result.x * step_sizes
    return CalibrationParameters(values[:term_count], values[term_count:])
