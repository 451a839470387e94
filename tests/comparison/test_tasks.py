import numpy as np
import pytest

from kerasnames.comparison.tasks import FoldResult, Measurements, cross_fit_best_trial
from kerasnames.datasets.examples import Examples
from kerasnames.evaluation.metrics import summarise
from kerasnames.training.calibration import CalibrationData, stack_logit_terms

NAME_COUNT = 1000


def make_examples(targets, labels=("a", "b")):
    count = len(targets)
    return Examples(["x"] * count, targets, np.ones(count), np.arange(count), labels)


def run_cross_fit(logits, targets):
    """Run `cross_fit_best_trial` on binary `logits` [trials, names], with one seed per trial."""
    examples = make_examples(targets)
    models = [
        CalibrationData(stack_logit_terms(row[:, None], None, np.zeros(1)), examples, False)
        for row in logits
    ]
    return cross_fit_best_trial(models, seed_count=1)


def test_cross_fit_best_trial_ignores_labels_of_predicted_half():
    rng = np.random.default_rng(0)
    targets = rng.integers(2, size=NAME_COUNT)
    signs, is_first_half = 2.0 * targets - 1, np.arange(NAME_COUNT) < NAME_COUNT // 2
    logits = np.array([signs, -signs]) + rng.normal(size=NAME_COUNT)
    flipped_targets = np.where(is_first_half, 1 - targets, targets)

    probabilities, trial_indices = run_cross_fit(logits, targets)
    flipped_probabilities, flipped_trial_indices = run_cross_fit(logits, flipped_targets)

    assert (trial_indices, flipped_trial_indices) == ([0, 0], [0, 1])
    np.testing.assert_array_equal(
        probabilities[:, is_first_half], flipped_probabilities[:, is_first_half]
    )


def test_cross_fit_best_trial_corrects_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=NAME_COUNT)
    true_probabilities = 1 / (1 + np.exp(-logits))
    targets = (rng.random(NAME_COUNT) < true_probabilities).astype(int)

    probabilities, _ = run_cross_fit(5 * logits[None], targets)

    assert np.abs(probabilities[0, :, 1] - true_probabilities).mean() < 0.05


@pytest.mark.parametrize("reject_count", [0, 1])
@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy"])
def test_compute_seed_scores_matches_reported_metric(metric, reject_count):
    rng, labels = np.random.default_rng(0), ("a", "b", "junk")
    targets = rng.choice(3, 200, p=[0.6, 0.3, 0.1])
    probabilities = rng.dirichlet([3, 2, 1], size=(2, 200))
    result = FoldResult(probabilities, Measurements(1, 1.0, 1.0))

    scores = result.compute_seed_scores(
        make_examples(targets, labels), metric == "balanced_accuracy", reject_count
    )

    expected = [
        summarise(seed_probabilities, targets, None, labels, reject_count=reject_count)[metric]
        for seed_probabilities in probabilities
    ]
    assert scores == pytest.approx(expected)
