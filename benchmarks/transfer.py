"""Compare fine-tuning a model on 1,000 labelled names with training on them from scratch.

    python benchmarks/transfer.py TASK [--from nationality] [--draws 3]

TASK is a directory with train.csv and test.csv. Each draw samples new training names, and is
scored on the test names that are not in its sample.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from kerasnames import NameClassifier

SAMPLE_SIZE = 1000


def fit_and_score(base_model, train, test):
    classifier = NameClassifier(from_model=base_model, pretrained=False).fit(
        train["name"], train["label"]
    )
    return classifier.score(test["name"], test["label"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("--from", dest="base_model", default="nationality")
    parser.add_argument("--draws", type=int, default=3)
    options = parser.parse_args()
    train = pd.read_csv(options.task / "train.csv", na_filter=False)
    test = pd.read_csv(options.task / "test.csv", na_filter=False)
    gains = []
    for seed in range(options.draws):
        sample = train.sample(SAMPLE_SIZE, random_state=seed)
        unseen = test[~test["name"].isin(sample["name"])]
        scratch_accuracy = fit_and_score(None, sample, unseen)
        fine_tuned_accuracy = fit_and_score(options.base_model, sample, unseen)
        gains.append(fine_tuned_accuracy - scratch_accuracy)
        print(
            f"draw {seed}: from scratch {scratch_accuracy:.1%}, "
            f"from {options.base_model} {fine_tuned_accuracy:.1%}",
            flush=True,
        )
    print(f"Mean gain: {100 * np.mean(gains):.1f} points")


if __name__ == "__main__":
    main()
