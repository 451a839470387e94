"""Time a `kerasnames tune` process against unmodified Keras Tuner, on the classic search space.

    python benchmarks/tuning_speed.py TASK [--trials 48] [--stock-trials 20] [--no-hyperband]

TASK is a directory with train.csv and test.csv. First both run a random search. Then, unless
--no-hyperband is given, Hyperband runs with three seeds and a budget of one Keras Tuner trial, and
its median test accuracy is compared with that of Keras Tuner's search.
"""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from processes import run_kerasnames, run_python_json
from ratios import record_comparison

BASELINE_SCRIPT = Path(__file__).with_name("keras_tuner_baseline.py")
BASELINE_NAME = "stock Keras Tuner"
SPACE_PATH = Path(__file__).parents[1] / "tuning" / "classic.toml"
HYPERBAND_SEED_COUNT = 3


class SearchResult(NamedTuple):
    trial_count: int
    seconds: float
    peak_bytes: int
    validation_accuracy: float
    test_accuracy: float

    @property
    def trials_per_minute(self):
        return self.trial_count / self.seconds * 60


def run_search(task, *flags):
    with tempfile.TemporaryDirectory() as model_directory:
        summary, seconds, peak_bytes = run_kerasnames(
            "tune", task / "train.csv", "--space", SPACE_PATH, "--out", model_directory, *flags
        )
        scores = run_kerasnames("evaluate", model_directory, task / "test.csv").output
    best_score = summary["leaderboard"][0]["score"]
    return SearchResult(summary["trials"], seconds, peak_bytes, best_score, scores["accuracy"])


def run_baseline_search(task, trial_count):
    summary, seconds, peak_bytes = run_python_json(
        BASELINE_SCRIPT, task / "train.csv", SPACE_PATH, trial_count, "--test", task / "test.csv"
    )
    return SearchResult(
        trial_count, seconds, peak_bytes, summary["validation_accuracy"], summary["test_accuracy"]
    )


def print_result(name, result):
    print(
        f"{name:<22}{result.trial_count:4} trials {result.seconds:6.1f} s "
        f"{result.trials_per_minute:6.1f} a minute {result.peak_bytes / 1e9:5.2f} GB  "
        f"validation {result.validation_accuracy:.1%}  test {result.test_accuracy:.1%}",
        flush=True,
    )


def compare_hyperband(task, baseline):
    budget_seconds = baseline.seconds / baseline.trial_count
    accuracies = []
    for seed in range(HYPERBAND_SEED_COUNT):
        flags = ("--strategy", "hyperband", "--budget", f"{budget_seconds:.1f}", "--seed", seed)
        result = run_search(task, *flags)
        print_result(f"Hyperband, seed {seed}", result)
        accuracies.append(result.test_accuracy)
    description = f"Accuracy after Hyperband in {budget_seconds:.0f} s, the time of one stock trial"
    accuracy = statistics.median(accuracies)
    record_comparison(description, accuracy, BASELINE_NAME, baseline.test_accuracy, "%")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("--trials", type=int, default=48)
    parser.add_argument("--stock-trials", dest="baseline_trials", type=int, default=20)
    parser.add_argument("--hyperband", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()

    result = run_search(options.task, "--strategy", "random", "--trials", options.trials)
    print_result("kerasnames, random", result)
    baseline = run_baseline_search(options.task, options.baseline_trials)
    print_result("stock RandomSearch", baseline)
    record_comparison(
        "Tuning", result.trials_per_minute, BASELINE_NAME, baseline.trials_per_minute, "trials/min"
    )
    if options.hyperband:
        compare_hyperband(options.task, baseline)


if __name__ == "__main__":
    main()
