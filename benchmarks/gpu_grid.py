"""Time the full classic grid of 1,728 fits, against a sample of them in unmodified Keras Tuner.

    python benchmarks/gpu_grid.py TRAIN [--stock-fits 3]

Both use the same device and backend (KERAS_BACKEND). The time of kerasnames includes start-up and
export; Keras Tuner's is the search alone. Other options are passed to `kerasnames tune`. For a
quick run on a CPU: --trials 8 --cohort 4 --stock-fits 1.
"""

import argparse
import tempfile
from pathlib import Path

from processes import run_kerasnames, run_python_json

BASELINE_SCRIPT = Path(__file__).with_name("keras_tuner_baseline.py")
SPACE_PATH = Path(__file__).parents[1] / "tuning" / "classic-grid.toml"
FOLD_COUNT = 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("--stock-fits", dest="baseline_fit_count", type=int, default=3)
    parser.add_argument("--space", default=SPACE_PATH)
    options, tune_flags = parser.parse_known_args()

    grid_flags = ("--space", options.space, "--strategy", "grid", "--folds", FOLD_COUNT)
    with tempfile.TemporaryDirectory() as output_directory:
        result, seconds, _ = run_kerasnames(
            "tune", options.train, *grid_flags, "--out", output_directory, *tune_flags
        )
    fit_count = result["trials"] * FOLD_COUNT
    print(f"kerasnames on {result['device']}: {fit_count:,} fits in {seconds:.0f} s", flush=True)

    baseline = run_python_json(
        BASELINE_SCRIPT,
        options.train,
        options.space,
        options.baseline_fit_count,
        "--folds",
        FOLD_COUNT,
    )
    baseline_seconds = baseline.output["search_seconds"]
    print(f"stock Keras Tuner: {options.baseline_fit_count} fits in {baseline_seconds:.0f} s")
    speedup = (fit_count / seconds) / (options.baseline_fit_count / baseline_seconds)
    print(f"Fits a minute: {speedup:.0f} times stock")


if __name__ == "__main__":
    main()
