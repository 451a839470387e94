from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from kerasnames.datasets.examples import Examples
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.datasets.splits import Split, Splits
from kerasnames.models.logits import to_log_probabilities
from kerasnames.training.calibration import (
    CalibrationData,
    cross_fit_probabilities,
    fit_calibration,
    stack_logit_terms,
)
from kerasnames.training.encoding import EncodedExamples
from kerasnames.training.epoch_validation import EpochValidator
from kerasnames.training.linear_branches import LinearBranches
from kerasnames.training.uncalibrated import UncalibratedModel
from kerasnames.training.validation_models import ValidationModels


def sample_examples(logits, seed=1):
    """Return one example for each row of `logits`, with a target drawn from its probabilities."""
    log_probabilities, count = to_log_probabilities(logits), len(logits)
    noise = np.random.default_rng(seed).gumbel(size=log_probabilities.shape)
    labels = tuple("abcde"[: log_probabilities.shape[1]])
    targets = (log_probabilities + noise).argmax(1)
    return Examples(["x"] * count, targets, np.ones(count), np.arange(count), labels)


@pytest.mark.parametrize("output_count", [1, 5])
def test_fit_calibration_recovers_true_scales(output_count):
    network, *ngrams = np.random.default_rng(0).normal(0, 2, (3, 20_000, output_count))
    examples = sample_examples(0.3 * network + 1.2 * ngrams[0] - 0.2 * ngrams[1])
    logit_terms = stack_logit_terms(network, ngrams, np.zeros(output_count))

    parameters = CalibrationData(logit_terms, examples, balance=False).fit()
    np.testing.assert_allclose(parameters.scales[:4], [0.3, 0, 1.2, -0.2], atol=0.04)


def test_fit_calibration_is_regularised_on_few_correct_names():
    logit_terms = stack_logit_terms(np.eye(3), None, np.zeros(3))

    assert fit_calibration(logit_terms, np.arange(3), np.ones(3), False).scales[0] < 2


def test_fit_calibration_keeps_offset_without_fit_offset():
    logits = np.random.default_rng(0).normal(size=(5000, 3))
    examples = sample_examples(2 * logits + [1, 0, 0])
    logit_terms = stack_logit_terms(logits, None, np.array([0, 0.1, 0]))

    scales, biases = fit_calibration(
        logit_terms, examples.targets, examples.weights, False, fit_offset=False
    )
    assert scales[0] > 1.5 and scales[-1] == pytest.approx(1) and not biases.any()


def test_cross_fit_probabilities_ignore_targets_of_same_fold():
    logits = np.random.default_rng(0).normal(size=(200, 3))
    examples, fold_ids = sample_examples(logits), np.arange(200) % 2
    changed = replace(examples, targets=np.where(fold_ids == 0, 0, examples.targets))
    logit_terms = stack_logit_terms(logits, None, np.zeros(3))

    before, after = (
        cross_fit_probabilities(CalibrationData(logit_terms, version, False), fold_ids)
        for version in (examples, changed)
    )
    np.testing.assert_array_equal(before[fold_ids == 0], after[fold_ids == 0])
    assert np.abs(before - after)[fold_ids == 1].max() > 0.1


def test_calibrated_loss_does_not_penalise_overconfidence():
    logits = np.random.default_rng(0).normal(size=(5000, 3))
    encoded = EncodedExamples(None, sample_examples(logits))
    validator = EpochValidator.from_examples(encoded, np.zeros(3), None, False)
    calibrated_loss, overconfident_loss = validator.score(np.array([logits, 3 * logits]))[0]

    assert overconfident_loss > calibrated_loss + 0.2
    assert validator.compute_calibrated_loss(3 * logits) == pytest.approx(
        calibrated_loss, abs=0.005
    )


@pytest.mark.parametrize(
    ("header", "expected"), [(None, [1, 0.75, 0.25]), ("Count", [1, 0.75, 0.25]), ("w", [9, 3, 1])]
)
def test_evaluation_weights_ignore_counts_but_keep_importance(header, expected):
    names, labels, weights = np.array(["Ali", "Lee", "Lee"]), np.array(list("aab")), [9, 3, 1]
    if header is None:
        names, labels, weights = names.repeat(weights), labels.repeat(weights), np.ones(13)
    columns = {"weight": header} if header else {}
    rows = LabelledNames(names.tolist(), labels.tolist(), np.array(weights), "", columns=columns)

    assert (
        Examples.from_rows(rows).apply_evaluation_weights(balance=False).weights.tolist()
        == expected
    )


def test_evaluation_weights_treat_equal_weights_as_no_weights():
    rows = LabelledNames(["Ali", "Ali", "Lee"], list("aab"), np.full(3, 2.0), "")

    assert Examples.from_rows(rows).apply_evaluation_weights(balance=False).weights.tolist() == [
        1,
        1,
    ]


def test_extrapolated_calibration_matches_fit_on_all_members(tiny_model):
    random = np.random.default_rng(0)
    true_logits = random.normal(0, 1.5, (30_000, 3))
    member_logits = true_logits + random.normal(0, 0.6, (8, *true_logits.shape))
    examples, indices = sample_examples(true_logits, random), np.arange(len(true_logits))
    two_members = SimpleNamespace(compute_member_logits=lambda batch: member_logits[:2])
    model = UncalibratedModel(
        tiny_model.settings,
        examples.labels,
        tiny_model.text_pipeline,
        two_members,
        LinearBranches(),
        np.zeros(3),
    )
    splits = Splits(examples, indices[:0], indices, indices, 0)
    validation_models = ValidationModels(splits, {Split(): model}, None, ())

    logit_terms = stack_logit_terms(member_logits.mean(0), None, np.zeros(3))
    expected_scale = CalibrationData(logit_terms, examples, False).fit().scales[0]
    assert validation_models.parameters.scales[0] < expected_scale - 0.04
    extrapolated = validation_models.extrapolate_calibration(8)
    assert extrapolated.scales[0] == pytest.approx(expected_scale, abs=0.015)
    assert validation_models.extrapolate_calibration(2) is validation_models.parameters
