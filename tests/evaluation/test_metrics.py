import json

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics as sklearn_metrics

from kerasnames.errors import InputError
from kerasnames.evaluation.metrics import UNKNOWN_LABEL, paired_difference, summarise

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def sample_calibrated_predictions(row_count, class_count, seed=0):
    """Return probabilities, targets that are drawn from them, and label names."""
    rng = np.random.default_rng(seed)
    probabilities = softmax(2 * rng.normal(size=(row_count, class_count)), axis=1).astype(
        np.float32
    )
    targets = (np.log(probabilities) + rng.gumbel(size=(row_count, class_count))).argmax(axis=1)
    return probabilities, targets, [f"label {index}" for index in range(class_count)]


def get_width(interval):
    return interval[1] - interval[0]


@pytest.mark.parametrize("class_count", [2, 7])
def test_summarise_matches_scikit_learn_with_weights(class_count):
    probabilities, targets, labels = sample_calibrated_predictions(500, class_count)
    weights = np.random.default_rng(1).integers(0, 5, 500)
    true_and_predicted, weighted = (
        (targets, probabilities.argmax(axis=1)),
        {"sample_weight": weights},
    )

    scores = summarise(probabilities, targets, weights, labels)

    expected = {
        "accuracy": sklearn_metrics.accuracy_score(*true_and_predicted, **weighted),
        "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(
            *true_and_predicted, **weighted
        ),
        "macro_f1": sklearn_metrics.f1_score(*true_and_predicted, average="macro", **weighted),
        "log_loss": sklearn_metrics.log_loss(targets, probabilities, **weighted),
    }
    for k in range(1, 6) if class_count > 5 else ():
        expected[f"top_{k}"] = sklearn_metrics.top_k_accuracy_score(
            targets, probabilities, k=k, **weighted
        )
    for name, value in expected.items():
        assert scores[name] == pytest.approx(value, abs=1e-6)
        assert scores[f"{name}_interval"][0] < value < scores[f"{name}_interval"][1]
    per_class = sklearn_metrics.precision_recall_fscore_support(
        *true_and_predicted, average=None, **weighted
    )
    for name, values in zip(["precision", "recall", "f1"], per_class, strict=False):
        assert [entry[name] for entry in scores["per_class"]] == pytest.approx(values)


def test_ece_is_mean_gap_between_confidence_and_accuracy():
    probabilities = np.array([[0.9, 0.1]] * 4 + [[0.45, 0.55]] * 4)
    scores = summarise(probabilities, [0, 0, 1, 1, 1, 1, 1, 0], None, ["a", "b"])
    assert scores["ece"] == pytest.approx((0.4 + 0.2) / 2)


@pytest.mark.parametrize("missing_value", [0.0, np.nan])
def test_summarise_counts_missing_predictions_and_unknown_labels_as_errors(missing_value):
    probabilities = np.array([[0.8, 0.2], [0.2, 0.8], [missing_value] * 2, [0.2, 0.8]])

    scores = summarise(probabilities, [0, 1, 0, -1], None, ["a", "b"])

    assert (scores["rows"], scores["unanswered_rows"], scores["unknown_label_rows"]) == (4, 1, 1)
    assert scores["accuracy"] == scores["top_5"] == 0.5
    assert scores["balanced_accuracy"] == pytest.approx((0.5 + 1 + 0) / 3)
    assert scores["log_loss"] == pytest.approx((-np.log(0.8) + 15.9424) / 2, abs=1e-4)
    assert [(entry["label"], entry["precision"]) for entry in scores["per_class"]] == [
        ("a", 1.0),
        ("b", 0.5),
        (UNKNOWN_LABEL, None),
    ]
    json.dumps(scores, allow_nan=False)


def test_macro_averages_exclude_label_that_is_neither_true_nor_predicted():
    scores = summarise(np.eye(3)[:2], [0, 1], None, ["a", "b", "c"])
    assert scores["balanced_accuracy"] == scores["macro_f1"] == 1
    assert scores["per_class"][2]["f1"] is None


def test_top_k_accuracy_breaks_ties_by_label_order():
    scores = summarise(np.full((4, 4), 0.25), [0, 1, 2, 3], None, list("abcd"))
    assert [scores[f"top_{k}"] for k in range(1, 6)] == [0.25, 0.5, 0.75, 1, 1]


@pytest.mark.parametrize(
    "row_count, correct_count", [(1, 1), (10, 10), (10, 0), (200, 150), (9000, 8000)]
)
def test_accuracy_interval_matches_wilson_for_independent_rows(row_count, correct_count):
    targets = (np.arange(row_count) >= correct_count).astype(int)
    interval = summarise(np.tile([0.9, 0.1], (row_count, 1)), targets, None, "ab")[
        "accuracy_interval"
    ]
    expected = binomtest(correct_count, row_count).proportion_ci(method="wilson")
    assert interval == pytest.approx(expected, abs=0.05 * get_width(expected))


def test_intervals_stay_wide_for_few_correct_rows():
    scores = summarise(np.eye(2).repeat(3, axis=0), [0, 0, 0, 1, 1, 1], None, ["a", "b"])
    for name in ["accuracy", "balanced_accuracy", "macro_f1"]:
        assert scores[f"{name}_interval"][0] < 0.8


def test_ece_interval_includes_zero_only_for_calibrated_model():
    probabilities, targets, labels = sample_calibrated_predictions(2000, 5)
    overconfident = softmax(3 * np.log(probabilities), axis=1)
    assert summarise(probabilities, targets, None, labels)["ece_interval"][0] == 0
    assert summarise(overconfident, targets, None, labels)["ece_interval"][0] > 0.1


def test_intervals_are_unchanged_by_repeated_names():
    probabilities, targets, labels = sample_calibrated_predictions(200, 3)
    rows = np.repeat(np.arange(200), 9)

    unrepeated = summarise(probabilities, targets, None, labels)
    grouped = summarise(probabilities[rows], targets[rows], None, labels, groups=rows)

    for name in ["accuracy", "balanced_accuracy", "macro_f1", "log_loss", "ece"]:
        assert grouped[f"{name}_interval"] == pytest.approx(unrepeated[f"{name}_interval"])


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "macro_f1", "log_loss"])
def test_paired_difference_detects_gain_within_unpaired_interval(metric):
    first, targets, labels = sample_calibrated_predictions(1000, 3)
    second = first.copy()
    corrupted_indices = np.flatnonzero(first.argmax(axis=1) == targets)[:12]
    second[corrupted_indices] = np.roll(second[corrupted_indices], 1, axis=1)
    scores = [summarise(probabilities, targets, None, labels) for probabilities in (first, second)]

    paired = paired_difference(first, second, targets, metric=metric)

    assert paired["difference"] == pytest.approx(scores[0][metric] - scores[1][metric])
    assert paired["clear"]
    assert abs(paired["difference"]) < get_width(scores[0][f"{metric}_interval"])


def test_paired_difference_is_zero_for_equal_probabilities():
    probabilities, targets, _ = sample_calibrated_predictions(50, 3)
    paired = paired_difference(probabilities, probabilities, targets)
    assert paired == {"difference": 0, "difference_interval": [0, 0], "clear": False}


def test_summarise_rejects_all_zero_weights():
    with pytest.raises(InputError, match="nothing to score"):
        summarise(np.eye(2), [0, 1], [0, 0], ["a", "b"])
