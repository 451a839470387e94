"""Benchmark custom Keras models: their accuracy, their SavedModels, and the speed of a search.

    python benchmarks/own_networks.py TASK [--only accuracy|serving|search]

TASK is a directory with train.csv and test.csv. The models are those in tuning/networks.
"""

import argparse
import json
import runpy
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd
from processes import run_kerasnames, run_python_json

NETWORKS_DIRECTORY = Path(__file__).parents[1] / "tuning" / "networks"
BUILD_PATHS = sorted(NETWORKS_DIRECTORY.glob("*.py"))
SEARCH_BUILD_PATH = NETWORKS_DIRECTORY / "gru.py"
SEARCH_EPOCHS, SEARCH_BATCH_SIZE, SEARCH_UNITS = 8, 128, 64
SEARCH_WORKER_COUNT = 2


def train_and_verify(task, *flags):
    """Return the test accuracy, the seconds of `train`, and the largest difference in `verify`."""
    with tempfile.TemporaryDirectory() as directory:
        seconds = run_kerasnames("train", task / "train.csv", "--out", directory, *flags).seconds
        accuracy = run_kerasnames("evaluate", directory, task / "test.csv").output["accuracy"]
        difference = run_kerasnames("verify", directory).output["largest_difference"]
    return accuracy, seconds, difference


def measure_accuracy(task):
    """Print a table row for each network: its results with n-grams, then without."""
    custom_flags = {path.stem: ("--build", path) for path in BUILD_PATHS}
    for name, flags in {"built-in": ("--members", 1), **custom_flags}.items():
        cells = []
        for ngram_flag in ("--ngrams", "--no-ngrams"):
            accuracy, seconds, difference = train_and_verify(
                task, *flags, ngram_flag, "--no-pretrained"
            )
            cells += [f"{accuracy:.1%}", f"{seconds:.0f} s", f"{difference:.0e}"]
        print(name, *cells, sep=" | ", flush=True)


def check_serving(task):
    for path in BUILD_PATHS:
        *_, difference = train_and_verify(
            task, "--build", path, "--tokenizer", "bpe", "--epochs", 2
        )
        print(f"{path.stem} with BPE: the C API differs by {difference:.0e}", flush=True)


def measure_search(task, trial_count, baseline_trial_count):
    """Search the GRU's dropout and learning rate. `units` is fixed, so all trials cost the same."""
    flags = ["--build", SEARCH_BUILD_PATH, "--hp", f"units={SEARCH_UNITS}", "--trials", trial_count]
    flags += ["--epochs", SEARCH_EPOCHS, "--batch-size", SEARCH_BATCH_SIZE, "--no-pretrained"]
    with tempfile.TemporaryDirectory() as directory:
        total_seconds = run_kerasnames(
            "tune", task / "train.csv", *flags, "--out", directory
        ).seconds
        trials = pd.read_csv(Path(directory, "tuning", "trials.csv"))
    # Start timing when each worker has finished its first trial, which includes compilation.
    end_times = pd.to_datetime(trials["finished_at"])
    search_duration = end_times.max() - end_times.nsmallest(SEARCH_WORKER_COUNT).mean()
    trial_seconds = search_duration.total_seconds() / (trial_count - SEARCH_WORKER_COUNT)

    baseline = run_python_json(__file__, task, "--stock", "--stock-trials", baseline_trial_count)
    baseline_trial_seconds = baseline.output["search_seconds"] / baseline_trial_count
    print(f"Seconds per trial: {trial_seconds:.1f}; stock Keras Tuner {baseline_trial_seconds:.1f}")
    print(f"kerasnames process: {trial_count} trials in {total_seconds:.0f} s")
    print(f"Stock Keras Tuner process: {baseline_trial_count} trials in {baseline.seconds:.0f} s")


def run_baseline_search(task, trial_count):
    """Run the same build function and data in `keras_tuner.RandomSearch`, and print JSON."""
    import keras_tuner
    from keras_tuner_baseline import encode_split

    from kerasnames.datasets.sources import read_labelled
    from kerasnames.datasets.splits import Split
    from kerasnames.models.logits import count_outputs
    from kerasnames.training.data import TrainingData

    data = TrainingData.from_rows(read_labelled(task / "train.csv"))
    text, training, validation = encode_split(data, Split())
    build_model = partial(
        runpy.run_path(str(SEARCH_BUILD_PATH))["build"],
        vocab_size=len(text.tokenizer.vocabulary),
        outputs=count_outputs(len(data.labels)),
    )
    start = time.monotonic()
    fixed = keras_tuner.HyperParameters()
    fixed.Fixed("units", SEARCH_UNITS)
    with tempfile.TemporaryDirectory() as directory:
        tuner = keras_tuner.RandomSearch(
            build_model, "val_loss", trial_count, seed=1, hyperparameters=fixed, directory=directory
        )
        tuner.search(
            *training, SEARCH_BATCH_SIZE, SEARCH_EPOCHS, validation_data=validation, verbose=0
        )
    print(json.dumps({"search_seconds": time.monotonic() - start}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("--only", choices=("accuracy", "serving", "search"))
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--stock-trials", dest="baseline_trials", type=int, default=4)
    parser.add_argument("--stock", dest="is_baseline", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.is_baseline:
        run_baseline_search(options.task, options.baseline_trials)
        return
    if options.only in (None, "accuracy"):
        measure_accuracy(options.task)
    if options.only in (None, "serving"):
        check_serving(options.task)
    if options.only in (None, "search"):
        measure_search(options.task, options.trials, options.baseline_trials)


if __name__ == "__main__":
    main()
