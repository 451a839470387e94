"""Compare `tune` with `train` on each task's test file, averaged over seeds.

    python benchmarks/tuning_pays.py TASK [TASK ...] [--seeds 3] [--budgets 5m] [--wide] [--compare]

A TASK is a directory with train.csv and test.csv. `--wide` adds a search of tuning/wide.toml with a
budget of 1.5 times the duration of `train`. `--compare` adds the command that `compare` recommends.
"""

import argparse
import shlex
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from processes import run_kerasnames

WIDE_SPACE_PATH = Path(__file__).parents[1] / "tuning" / "wide.toml"
WIDE_BUDGET_FACTOR = 1.5


class RunResult(NamedTuple):
    accuracy: float
    log_loss: float
    seconds: float

    def __str__(self):
        return f"{self.accuracy:.2%}, log loss {self.log_loss:.4f}, {self.seconds:.0f} s"


def run_and_score(task, *command):
    """Run a `train` or `tune` command, and score its model on the test file of `task`."""
    with tempfile.TemporaryDirectory() as model_directory:
        summary, seconds, _ = run_kerasnames(*command, "--out", model_directory)
        scores = run_kerasnames("evaluate", model_directory, task / "test.csv").output
    result = RunResult(scores["accuracy"], scores["log_loss"], seconds)
    print(f"  {shlex.join(map(str, command))}: {result}", flush=True)
    if selection := summary.get("against_defaults"):
        print(
            f"    {summary['trials']} trials, {summary['settings']['members']} members, "
            f"{selection['kept']}. {selection['reason']}",
            flush=True,
        )
    return result


def get_recommended_flags(train_path, seed):
    """Run `compare`, and return the flags of its recommended command, without --out."""
    with tempfile.TemporaryDirectory() as directory:
        comparison = run_kerasnames("compare", train_path, "--seed", seed, "--out", directory)
    recommendation = comparison.output["recommendation"]
    print(f"  compare: {recommendation['text']}", flush=True)
    _program, _command, _data, *flags = shlex.split(recommendation["command"])
    return flags[: flags.index("--out")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--budgets", nargs="*", default=["5m"])
    parser.add_argument("--wide", action="store_true")
    parser.add_argument("--compare", action="store_true")
    options = parser.parse_args()
    for task in options.tasks:
        train_path, results = task / "train.csv", defaultdict(list)
        for seed in range(options.seeds):
            baseline = run_and_score(task, "train", train_path, "--seed", seed)
            results["train"].append(baseline)
            tune_command = ("tune", train_path, "--seed", seed)
            for budget in options.budgets:
                result = run_and_score(task, *tune_command, "--budget", budget)
                results[f"tune, {budget}"].append(result)
            if options.wide:
                budget = f"{WIDE_BUDGET_FACTOR * baseline.seconds:.0f}"
                flags = ["--space", WIDE_SPACE_PATH, "--budget", budget]
                results["tune, wide"].append(run_and_score(task, *tune_command, *flags))
            if options.compare:
                flags = get_recommended_flags(train_path, seed)
                results["compare's command"].append(
                    run_and_score(task, "train", train_path, *flags)
                )
        for name, seed_results in results.items():
            print(f"{task.name}, {name}: {RunResult(*np.mean(seed_results, 0))}", flush=True)


if __name__ == "__main__":
    main()
