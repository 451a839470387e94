"""Measure how much a model's miscalibration must widen its prevalence intervals, by simulation.

Training samples label-shifted populations from its held-out names, whose true prevalences are
known, and stores the variance that makes 95% of the intervals cover them.
"""

from collections.abc import Iterator

import numpy as np

from kerasnames.evaluation.prevalence.mixture import Z_95, fit_mixture

_POPULATION_COUNT = 24
_MAX_POPULATION_SIZE = 3000
_MIN_NAMES_PER_SAMPLED_NAME = 4  # a population with most of the names could hardly be shifted
_TARGET_COVERAGE = 0.95
_EPSILON = 1e-9


def sample_shifted_populations(
    targets: np.ndarray,
    weights: np.ndarray,
    population_size: int,
    population_count: int,
    seed: int,
    shift_std: float = 1.5,
) -> Iterator[np.ndarray]:
    """Yield the row indices of `population_count` weighted samples without replacement.

    In each sample, the `weights` of every label are scaled by exp(normal(0, `shift_std`)).
    """
    rng = np.random.default_rng(seed)
    for _ in range(population_count):
        label_factors = np.exp(rng.normal(0, shift_std, targets.max() + 1))
        shifted_weights = weights * label_factors[targets]
        # Weighted sampling without replacement, by Efraimidis and Spirakis (2006).
        sort_keys = -shifted_weights / rng.exponential(size=len(targets))
        yield np.argsort(sort_keys)[:population_size]


def estimate_model_error(
    probabilities: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> float:
    """Return the smallest `model_error` with which `compute_intervals` has 95% coverage.

    `probabilities` [names, labels] are of held-out names, and `weights` must give the label
    distribution for which they are calibrated. A model stores the result under `shares_error`.
    """
    label_count = probabilities.shape[1]
    training_prior = np.maximum(np.average(probabilities, 0, weights), _EPSILON)
    name_count = int((weights > 0).sum())
    size = min(_MAX_POPULATION_SIZE, max(1, name_count // _MIN_NAMES_PER_SAMPLED_NAME))
    required_errors, label_weights = [], []
    for indices in sample_shifted_populations(targets, weights, size, _POPULATION_COUNT, seed=0):
        fit = fit_mixture(probabilities[indices].astype(np.float32), np.ones(size), training_prior)
        true_prevalences = np.bincount(targets[indices], minlength=label_count) / size
        nearest_estimates = true_prevalences.clip(fit.min_prevalences, fit.max_prevalences)
        required_variances = ((true_prevalences - nearest_estimates) / Z_95) ** 2
        unit_variances = np.maximum(fit.unit_variances, _EPSILON)
        required_errors.append((required_variances - fit.variances) / unit_variances)
        # Weight labels by prevalence. Otherwise the many labels near 0 would dominate the coverage.
        label_weights.append(true_prevalences + fit.prevalences)
    model_error = np.quantile(
        required_errors, _TARGET_COVERAGE, weights=label_weights, method="inverted_cdf"
    )
    return max(float(model_error), 1 / size)  # populations of this size cannot resolve less
