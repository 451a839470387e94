from dataclasses import replace

import numpy as np
import pytest

from kerasnames.bundle.model import CalibrationSummary, Metadata
from kerasnames.errors import InputError
from kerasnames.inference.output_columns import OutputColumns
from kerasnames.inference.predictor import Predictor


def make_calibrated_model(model, true_label_probabilities):
    """Return `model` with eight labels, calibrated under a uniform prior."""
    quantiles = np.quantile(true_label_probabilities, np.linspace(0, 1, 1001)).tolist()
    calibration = CalibrationSummary(len(true_label_probabilities), [1 / 8] * 8, quantiles, 0.001)
    return replace(model, labels=tuple("abcdefgh"), metadata=Metadata(calibration=calibration))


def compute_coverage(true_labels, label_sets):
    pairs = zip(true_labels, label_sets, strict=True)
    return np.mean([label in label_set for label, label_set in pairs])


@pytest.mark.parametrize("top_k", [2, 12, 13, 99])
def test_classify_top_k_ranks_labels_by_probability(make_random_model, names, top_k):
    predictor = Predictor(make_random_model(labels=tuple("abcdefghijklmno")))
    result = predictor.classify([*names[:50], ""], top_k=top_k)
    probabilities = predictor.predict_proba(names[:50])
    order = np.argsort(-probabilities)[:, :top_k]

    assert (
        result.filter(like="prediction")[:50].values.tolist() == predictor.classes_[order].tolist()
    )
    expected = np.take_along_axis(probabilities, order, 1)
    np.testing.assert_allclose(result.filter(like="probability")[:50], expected, atol=1e-6)
    assert set(result.iloc[50]) == {"", 0.0, "empty"}


def test_classify_threshold_changes_only_rows_below_it(predictor, names):
    baseline = predictor.classify([*names, "123"], top_k=2)
    is_below_threshold = (baseline["probability"] < 0.6) & (baseline["status"] == "ok")
    result = predictor.classify([*names, "123"], top_k=2, threshold=0.6)

    assert 0 < is_below_threshold.sum() < len(names)
    assert set(result["status"][is_below_threshold]) == {"unsure"}
    assert (
        set(result["prediction"][is_below_threshold])
        == set(result["prediction_2"][is_below_threshold])
        == {""}
    )
    assert result[~is_below_threshold].equals(baseline[~is_below_threshold])


@pytest.mark.parametrize("coverage", [0.8, 0.9, 0.99])
def test_label_sets_reach_requested_coverage(tiny_model, sample_calibrated_predictions, coverage):
    calibration_probabilities, targets = sample_calibrated_predictions([1 / 8] * 8, 20_000)
    model = make_calibrated_model(tiny_model, calibration_probabilities[np.arange(20_000), targets])
    probabilities, targets = sample_calibrated_predictions([1 / 8] * 8, 20_000, seed=1)
    predictions, *_, label_sets = OutputColumns(model, coverage=coverage)(
        probabilities, np.full(20_000, "ok", object)
    )

    actual_coverage = compute_coverage(np.array(model.labels)[targets], label_sets)
    assert actual_coverage == pytest.approx(coverage, abs=0.01)
    assert [label_set[0] for label_set in label_sets] == predictions.tolist()


def test_label_sets_reach_coverage_under_user_prior(tiny_model, sample_calibrated_predictions):
    prevalences = [0.5, 0.3, 0.1, 0.04, 0.03, 0.02, 0.01, 0]
    probabilities, targets = sample_calibrated_predictions(prevalences, 20_000)
    model = make_calibrated_model(tiny_model, [0.5] * 100)
    columns = OutputColumns(
        model, coverage=0.9, prior=dict(zip(model.labels, prevalences, strict=True))
    )
    predictions, top_probabilities, _, label_sets = columns(
        probabilities, np.full(20_000, "ok", object)
    )
    true_labels = np.array(model.labels)[targets]

    assert 0.9 <= compute_coverage(true_labels, label_sets) < 0.98
    assert top_probabilities.mean() == pytest.approx((predictions == true_labels).mean(), abs=0.01)
    assert not any("h" in label_set for label_set in label_sets)


def test_conformal_threshold_is_zero_with_too_few_calibration_names(tiny_model):
    model = make_calibrated_model(tiny_model, np.arange(1, 20) / 20)

    assert model.metadata.calibration.compute_conformal_threshold(0.99) == 0
    assert (
        0.099 < model.metadata.calibration.compute_conformal_threshold(0.9) <= 0.1
    )  # the second lowest of 19


def test_classify_is_unchanged_by_prior_equal_to_model_prior(predictor, names):
    prior = dict(zip(predictor.classes_, predictor.model.metadata.calibration.prior, strict=True))
    baseline, result = (predictor.classify([*names, ""], prior=value) for value in (None, prior))

    np.testing.assert_allclose(result["probability"], baseline["probability"], atol=1e-6)


@pytest.mark.parametrize(
    "option",
    [{"top_k": 0}, {"top_k": 1.5}, {"threshold": 80}, {"threshold": np.nan}, {"coverage": 1}],
)
def test_classify_rejects_invalid_option(predictor, option):
    with pytest.raises(InputError, match=f"{next(iter(option))} .* must be"):
        predictor.classify(["Sato"], **option)


@pytest.mark.parametrize("option", [{"coverage": 0.9}, {"prior": {"*": 1}}])
def test_classify_rejects_coverage_and_prior_without_calibration(tiny_model, option):
    with pytest.raises(InputError, match="no calibration"):
        Predictor(tiny_model).classify(["Sato"], **option)
