"""Measure calibration, label sets and `shares` on labelled names that a model has not seen.

    python benchmarks/uncertainty.py MODEL DATA [--populations 30]

DATA is a labelled file or a dataset such as nana-test. Populations with label shift are sampled
from its rows: each label's prevalence is multiplied by exp(spread × a standard normal value). The
error of an estimate is its total variation distance from the true prevalences.
"""

import argparse

import numpy as np

from kerasnames.datasets.sources import read_labelled
from kerasnames.evaluation.metrics import assign_calibration_bins
from kerasnames.evaluation.prevalence.simulation import sample_shifted_populations
from kerasnames.inference.predictor import load

THRESHOLDS = (0.5, 0.8, 0.9)
COVERAGES = (0.8, 0.9, 0.95)
SCENARIOS = [(5000, 0.0), (500, 1.5), (5000, 1.5), (500, 3.0), (5000, 3.0)]  # (names, spread)
MIN_FREQUENT_PREVALENCE = 0.01


def report_calibration(predictor, names, labels):
    predictions = predictor.classify(names)
    confidences = predictions["probability"].to_numpy()
    is_correct = predictions["prediction"].to_numpy() == labels
    bin_errors = np.bincount(assign_calibration_bins(confidences), is_correct - confidences)
    calibration_error = np.abs(bin_errors).sum() / len(names)
    print(
        f"{len(names):,} rows: accuracy {is_correct.mean():.1%}, "
        f"calibration error {calibration_error:.4f}"
    )
    for threshold in THRESHOLDS:
        if (keep_mask := confidences >= threshold).any():
            print(
                f"--threshold {threshold}: keeps {keep_mask.mean():.1%}, "
                f"{is_correct[keep_mask].mean():.1%} correct"
            )
    for coverage in COVERAGES:
        label_sets = predictor.classify(names, coverage=coverage)["label_set"]
        is_covered = [
            label in label_set for label, label_set in zip(labels, label_sets, strict=True)
        ]
        print(
            f"--coverage {coverage}: covers {np.mean(is_covered):.1%} "
            f"with {label_sets.map(len).mean():.2f} labels"
        )


def compute_total_variation(estimate, expected):
    return np.abs(estimate - expected).sum() / 2


def report_shares(predictor, names, labels, population_count):
    """Compare `shares` with counting the predicted labels, and check its intervals' coverage."""
    class_indices = {label: index for index, label in enumerate(predictor.classes_)}
    probabilities, statuses = predictor.predict_with_status(names)
    keep_mask = (statuses == "ok") & np.array([label in class_indices for label in labels])
    names, predictions = names[keep_mask], probabilities.argmax(1)[keep_mask]
    targets = np.array([class_indices[label] for label in labels[keep_mask]])
    weights, seed = np.ones(len(names)), 1

    def count_prevalences(indices):
        return np.bincount(indices, minlength=len(class_indices)) / len(indices)

    print("\nNames  Spread  Counting  shares  Ratio  Covered  Of 1% or more  Their width")
    for requested_size, spread in SCENARIOS:
        size = min(requested_size, len(names) // 4)
        counting_errors, shares_errors, is_covered, is_frequent, widths = [], [], [], [], []
        for rows in sample_shifted_populations(
            targets, weights, size, population_count, seed, spread
        ):
            expected, counted = (
                count_prevalences(targets[rows]),
                count_prevalences(predictions[rows]),
            )
            estimate = predictor.shares(names[rows]).set_index("label").loc[predictor.classes_]
            counting_errors.append(compute_total_variation(counted, expected))
            shares_errors.append(compute_total_variation(estimate["share"], expected))
            is_covered.append((estimate["low"] <= expected) & (expected <= estimate["high"]))
            is_frequent.append(expected >= MIN_FREQUENT_PREVALENCE)
            widths.append(estimate["high"] - estimate["low"])
        counting_error, shares_error = np.mean(counting_errors), np.mean(shares_errors)
        print(
            f"{size:5}  {spread:6}  {counting_error:8.1%}  {shares_error:6.1%}  "
            f"{shares_error / counting_error:5.2f}  {np.mean(is_covered):7.1%}  "
            f"{np.mean(is_covered, where=is_frequent):13.1%}  "
            f"{np.mean(widths, where=is_frequent):11.1%}"
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--populations", type=int, default=30)
    options = parser.parse_args()
    predictor, rows = load(options.model), read_labelled(options.data)
    names, labels = np.array(rows.names, object), np.array(rows.labels, object)
    report_calibration(predictor, names, labels)
    report_shares(predictor, names, labels, options.populations)


if __name__ == "__main__":
    main()
