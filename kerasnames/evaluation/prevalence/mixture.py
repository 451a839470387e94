"""Estimate the prevalence of each label in a set of names, from their calibrated probabilities.

The assumption is label shift: P(name | label) is the same as in training, and only P(label)
differs. The names are then a mixture, whose proportions expectation-maximisation finds (EM;
Saerens, Latinne and Decaestecker, 2002). A Dirichlet prior, given as pseudo-counts, regularises it.

In this module `training_prior` [labels] is the label distribution for which the probabilities are
calibrated, and `likelihoods` [names, labels] is P(name | label), up to a factor per name.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kerasnames.threads import limit_blas_threads

Z_95 = 1.96  # standard errors in half of a 95% interval
_PROBABILITY_EPSILON = np.float32(1e-12)
# The weak prior adds Jeffreys' pseudo-count to each label, so that a prevalence near 0 has an
# interval. In total it adds at most a fraction of the sample size.
_JEFFREYS_PSEUDO_COUNT, _MAX_WEAK_PRIOR_FRACTION = 0.5, 0.1

# The search for the prior's strength, which is the sum of its pseudo-counts.
_MAX_CROSS_VALIDATION_NAMES = 8192
_INITIAL_STRENGTH_PER_NAME, _STRENGTH_DIVISOR = 10, 5
_FALLBACK_STRENGTH = 1e6  # for too few names to cross-validate; it keeps the training prior

_EM_TOLERANCE = 0.02  # in standard errors of a prevalence
_MAX_EM_ITERATIONS = 200
_MAX_SQUAREM_STEP_LENGTH = 100
_MAX_SQUAREM_SHRINK_FACTOR = 10  # keeps an extrapolated prevalence positive


class MixtureFit(NamedTuple):
    """The fitted prevalences and their uncertainty. Each array has one value per label."""

    sample_size: float
    prevalences: np.ndarray
    # The range of the point estimates under the strong and the weak prior.
    min_prevalences: np.ndarray
    max_prevalences: np.ndarray
    variances: np.ndarray  # due to the unknown true labels; they decrease with more names
    unit_variances: np.ndarray  # the variances for a sample size of 1


@limit_blas_threads()  # the matrix products are many and small
def fit_mixture(
    probabilities: np.ndarray, counts: np.ndarray, training_prior: np.ndarray
) -> MixtureFit:
    """Fit the `probabilities` [names, labels] of distinct names.

    `counts` [names] is each name's row count or total weight.
    """
    # A repeated name repeats the model's error on it, so use Kish's effective sample size.
    fractions = counts / counts.sum()
    effective_size = 1 / (fractions @ fractions)
    weights = fractions * effective_size
    likelihoods = (probabilities + _PROBABILITY_EPSILON) / training_prior.astype(np.float32)
    pseudo_counts = _select_prior_strength(likelihoods, weights, training_prior) * training_prior
    mixture = _run_em(likelihoods, weights, pseudo_counts, training_prior)
    prevalences = _compute_expected_counts(likelihoods, weights, mixture) / effective_size

    # The intervals come from a second fit with a weak prior, so they do not rely on the first.
    max_pseudo_count = _MAX_WEAK_PRIOR_FRACTION * effective_size / len(training_prior)
    weak_pseudo_counts = training_prior + min(_JEFFREYS_PSEUDO_COUNT, max_pseudo_count)
    initial_mixture = (mixture * effective_size + weak_pseudo_counts) / effective_size
    weak_mixture = _run_em(likelihoods, weights, weak_pseudo_counts, initial_mixture)
    label_counts, count_variances = _estimate_label_counts(
        likelihoods, weights, weak_pseudo_counts, weak_mixture
    )
    variances = count_variances / effective_size**2
    min_prevalences, max_prevalences = np.sort([prevalences, label_counts / effective_size], 0)
    continuity_correction = 1 / effective_size  # one name more or fewer
    return MixtureFit(
        sample_size=float(counts.sum()),
        prevalences=prevalences,
        min_prevalences=min_prevalences - continuity_correction,
        max_prevalences=max_prevalences + continuity_correction,
        variances=variances,
        unit_variances=variances * effective_size,
    )


def combine_fits(fits: Sequence[MixtureFit]) -> MixtureFit:
    """Return the average of `fits` to disjoint parts of one population, weighted by sample size."""
    sample_sizes = np.array([fit.sample_size for fit in fits])
    fractions = sample_sizes / sample_sizes.sum()
    return MixtureFit(
        sample_size=sample_sizes.sum(),
        prevalences=fractions @ [fit.prevalences for fit in fits],
        min_prevalences=fractions @ [fit.min_prevalences for fit in fits],
        max_prevalences=fractions @ [fit.max_prevalences for fit in fits],
        variances=fractions**2 @ [fit.variances for fit in fits],
        unit_variances=fractions @ [fit.unit_variances for fit in fits],
    )


def compute_intervals(
    fit: MixtureFit, model_error: float, population: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper bounds [labels] of the 95% intervals of `fit.prevalences`.

    `model_error` adds variance for miscalibration, which more names do not reduce: with 0.001, no
    interval is narrower than a perfectly calibrated model's on 1,000 names. With `population`, the
    rows are a random sample, and their binomial variance is added (Agresti and Coull, 1998).
    """
    variances = fit.variances + model_error * fit.unit_variances
    if population:
        adjusted_size = fit.sample_size + 4  # add two successes and two failures
        adjusted = (fit.prevalences * fit.sample_size + 2) / adjusted_size
        variances = variances + adjusted * (1 - adjusted) / adjusted_size
    margins = Z_95 * np.sqrt(variances)
    # As for a Poisson count, a small prevalence's variance grows with it: extend the upper bound.
    skew = margins**2 / (4 * fit.max_prevalences) * np.maximum(1 - 2 * fit.max_prevalences, 0)
    low, high = fit.min_prevalences - margins, fit.max_prevalences + margins + skew
    return low.clip(0, 1), high.clip(0, 1)


def _estimate_label_counts(
    likelihoods: np.ndarray, weights: np.ndarray, pseudo_counts: np.ndarray, mixture: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior mean and variance of each label's count, at the fitted `mixture`."""
    posteriors = likelihoods * mixture.astype(np.float32)
    posteriors *= (np.sqrt(weights) / posteriors.sum(1)).astype(np.float32)[:, None]
    # Louis (1982): observed information = complete-data information − missing information.
    observed_information = (posteriors.T @ posteriors).astype(float)
    label_counts = observed_information.sum(1)
    missing_information = np.diag(label_counts) - observed_information
    # By the law of total variance, add the variance given the mixture and that due to the mixture.
    sensitivity = np.linalg.solve(
        observed_information + np.diag(pseudo_counts), missing_information
    )
    mixture_variances = np.einsum("ij,ij->j", missing_information, sensitivity)
    return label_counts, np.maximum(np.diag(missing_information) + mixture_variances, 0)


def _select_prior_strength(
    likelihoods: np.ndarray, weights: np.ndarray, training_prior: np.ndarray
) -> float:
    """Return the number of names that `training_prior` counts as, by two-fold cross-validation.

    Names that are distributed like the training data get a strong prior, which reduces the
    variance between similar labels. A very different distribution gets almost none.
    """
    stride = 2 * math.ceil(len(weights) / _MAX_CROSS_VALIDATION_NAMES)
    folds = [(likelihoods[start::stride].copy(), weights[start::stride]) for start in (0, 1)]
    mixtures = [training_prior, training_prior]
    strength = _INITIAL_STRENGTH_PER_NAME * weights.sum()
    best_score, best_strength = -np.inf, _FALLBACK_STRENGTH
    while strength >= 1 and len(weights) > 1:
        mixtures = [
            _run_em(*fold, strength * training_prior, mixture)
            for fold, mixture in zip(folds, mixtures, strict=True)
        ]
        held_out_score = _compute_log_likelihood(*folds[0], mixtures[1])
        held_out_score += _compute_log_likelihood(*folds[1], mixtures[0])
        if held_out_score < best_score:
            break
        best_score, best_strength = held_out_score, strength
        strength /= _STRENGTH_DIVISOR
    return best_strength


def _compute_log_likelihood(
    likelihoods: np.ndarray, weights: np.ndarray, mixture: np.ndarray
) -> float:
    return weights @ np.log(likelihoods @ mixture.astype(np.float32), dtype=float)


def _compute_expected_counts(
    likelihoods: np.ndarray, weights: np.ndarray, mixture: np.ndarray
) -> np.ndarray:
    """The E-step: return the weighted sum [labels] of the names' posteriors under `mixture`."""
    marginal_likelihoods = likelihoods @ mixture.astype(np.float32)
    return ((weights / marginal_likelihoods).astype(np.float32) @ likelihoods) * mixture


def _run_em(
    likelihoods: np.ndarray,
    weights: np.ndarray,
    pseudo_counts: np.ndarray,
    initial_mixture: np.ndarray,
) -> np.ndarray:
    """Return the MAP mixture [labels], by EM with SQUAREM (Varadhan and Roland, 2008)."""

    def apply_em_step(mixture: np.ndarray) -> np.ndarray:
        counts = _compute_expected_counts(likelihoods, weights, mixture) + pseudo_counts
        return counts / counts.sum()

    def compute_log_posterior(mixture: np.ndarray) -> float:
        log_prior = pseudo_counts @ np.log(mixture)
        return _compute_log_likelihood(likelihoods, weights, mixture) + log_prior

    mixture, sample_size = initial_mixture, weights.sum()
    for _ in range(_MAX_EM_ITERATIONS):
        previous = mixture
        first_step = apply_em_step(previous)
        second_step = apply_em_step(first_step)

        # Extrapolate along the two steps, and accept the result unless the posterior decreases.
        change, curvature = first_step - previous, second_step - 2 * first_step + previous
        change_norm = (change**2 / second_step).sum()
        curvature_norm = max((curvature**2 / second_step).sum(), 1e-30)
        step_length = np.sqrt(change_norm / curvature_norm).clip(1, _MAX_SQUAREM_STEP_LENGTH)
        extrapolated = previous + 2 * step_length * change + step_length**2 * curvature
        lower_bounds = second_step / _MAX_SQUAREM_SHRINK_FACTOR
        extrapolated = apply_em_step(np.maximum(extrapolated, lower_bounds))
        is_accepted = compute_log_posterior(extrapolated) >= compute_log_posterior(second_step)
        mixture = extrapolated if is_accepted else second_step

        count_changes = np.abs(mixture - previous) * sample_size
        count_standard_errors = np.sqrt(mixture * sample_size + 1)
        if np.max(count_changes / count_standard_errors) < _EM_TOLERANCE:
            break
    return mixture
