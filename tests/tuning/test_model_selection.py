"""The paired comparison of a candidate with the baseline, on fixed probabilities."""

from types import SimpleNamespace

import numpy as np
import pytest

from kerasnames.training.validation_models import Predictions
from kerasnames.tuning.model_selection import compare_candidate

VALIDATION_INDICES, TEST_INDICES = np.arange(0, 200, 2), np.arange(1, 200, 2)


@pytest.fixture
def compare(training_data):
    targets = training_data.splits.examples.targets

    def create_predictions(indices, target_probability):
        other_probability = np.reshape((1 - target_probability) / 3, (-1, 1))
        probabilities = np.broadcast_to(other_probability, (len(indices), 4)).copy()
        probabilities[np.arange(len(indices)), targets[indices]] = target_probability
        return Predictions(indices, probabilities)

    def run_comparison(
        baseline, candidate, validation_indices=VALIDATION_INDICES, candidate_test=TEST_INDICES
    ):
        """Each model is the target's probability on the validation names, and on the test names."""

        def create_models(on_validation, on_test, test_indices):
            validation = create_predictions(validation_indices, on_validation)
            return SimpleNamespace(
                validation_indices=validation.indices,
                predict_validation_names=lambda: validation.probabilities,
                test_predictions=on_test and create_predictions(test_indices, on_test),
            )

        models = create_models(*candidate, candidate_test), create_models(*baseline, TEST_INDICES)
        return compare_candidate(training_data, *models, balance=False, candidate_name="trial 0007")

    return run_comparison


def test_validation_names_select_and_test_names_only_measure(compare):
    selected, discarded = compare((0.5, 0.9), (0.6, 0.1)), compare((0.6, 0.1), (0.5, 0.9))

    assert (selected.kept, selected.difference) == ("tuned", -1)
    assert (discarded.kept, discarded.difference) == ("defaults", 1)
    assert "-100.0 points (-100.0 to -100.0)" in selected.describe("accuracy")
    assert "trial 0007" in selected.reason


def test_gain_within_sampling_variance_keeps_baseline(compare):
    noisy = np.resize([0.3, 0.86], len(VALIDATION_INDICES))

    assert np.log(noisy).mean() > np.log(0.5)
    assert compare((0.5, 0.5), (noisy, 0.5)).kept == "defaults"


def test_small_gain_on_every_name_is_significant(compare):
    varied = np.random.default_rng(0).uniform(0.05, 0.9, len(VALIDATION_INDICES))

    assert compare((varied, 0.5), (varied * 1.01, 0.5)).kept == "tuned"


def test_lower_log_loss_with_significantly_lower_accuracy_keeps_baseline(compare):
    less_accurate = np.resize([0.24, 0.9], len(VALIDATION_INDICES))

    assert compare((0.26, 0.5), (less_accurate, 0.5)).kept == "defaults"


def test_scored_names_do_not_select(compare):
    result = compare((0.5, 0.5), (0.9, 0.5), validation_indices=TEST_INDICES)

    assert result.kept == "defaults" and "too few validation names" in result.reason


def test_no_difference_is_reported_without_test_names(compare):
    result = compare((0.5, None), (0.9, None))

    assert (result.kept, result.difference, result.interval) == ("tuned", None, None)


def test_difference_is_paired_if_early_stopping_leaves_fewer_test_names(compare):
    result = compare((0.5, 0.1), (0.9, 0.9), candidate_test=TEST_INDICES[::-2])

    assert (result.kept, result.difference) == ("tuned", 1)
