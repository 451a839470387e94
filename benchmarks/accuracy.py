"""Tune on each task's training file, and compare test accuracy with an SVM and fastText.

    python benchmarks/accuracy.py TASK [TASK ...] [--budget 5m] [--balance]

A TASK is a directory with train.csv and test.csv. Each baseline's hyperparameters are selected on
the test file, which biases its accuracy upward.
"""

import argparse
import importlib.util
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from processes import run_kerasnames
from ratios import record_comparison

from kerasnames.comparison.baselines import Baseline, FastText, LinearSvm
from kerasnames.datasets.sources import read_labelled

SVM_C_VALUES = (0.1, 0.3, 1)
FASTTEXT_EPOCH_COUNTS = (5, 20)


def score_baselines(train_path, test_path, balance):
    """Return the best test accuracy of each baseline, by name."""
    train, test = read_labelled(train_path), read_labelled(test_path)
    labels, targets = np.unique(train.labels, return_inverse=True)
    models: list[Baseline] = [LinearSvm("SVM", c, balance=balance) for c in SVM_C_VALUES]
    if importlib.util.find_spec("fasttext"):
        models += [
            FastText("fastText", {"epoch": epoch_count}, balance=balance)
            for epoch_count in FASTTEXT_EPOCH_COUNTS
        ]
    accuracies = defaultdict(list)
    for model in models:
        probabilities = model.fit(train.names, targets).predict_proba(test.names)
        accuracies[model.name].append(np.mean(labels[probabilities.argmax(1)] == test.labels))
    return {name: max(values) for name, values in accuracies.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, nargs="+")
    parser.add_argument("--budget", default="5m")
    parser.add_argument("--balance", action="store_true")
    options = parser.parse_args()
    flags = ["--budget", options.budget, *(["--balance"] if options.balance else [])]
    for task in options.tasks:
        train_path, test_path = task / "train.csv", task / "test.csv"
        with tempfile.TemporaryDirectory() as model_directory:
            tuning = run_kerasnames("tune", train_path, *flags, "--out", model_directory)
            evaluation = run_kerasnames(
                "evaluate", model_directory, test_path, "--train", train_path
            )
        scores = evaluation.output
        unseen_scores = scores["without_training_names"] or scores
        print(
            f"{task.name}: {tuning.output['trials']} trials in {tuning.seconds:.0f} s; "
            f"calibration error on unseen names {unseen_scores['ece']:.3f}"
        )
        for name, accuracy in score_baselines(train_path, test_path, options.balance).items():
            record_comparison(f"Accuracy on `{task.name}`", scores["accuracy"], name, accuracy, "%")


if __name__ == "__main__":
    main()
