"""Time the commands `train` and `predict` against an earlier checkout and fastText.

    git worktree add ../earlier COMMIT
    python benchmarks/releases.py ../earlier [--labels 2 40 173] [--rows 2000 200000]

The names are NaNa's; with two labels, the task is American or other. Every model predicts the same
200,000 test rows, from CSV to CSV, which also gives its accuracy. The runs of the three systems are
interleaved, and each result is the median time of a process.
"""

import argparse
import itertools
import statistics
import tempfile
from pathlib import Path

import pandas as pd
from processes import run_python
from ratios import record_comparison
from tasks import read_dataframe, select_top_labels

FASTTEXT_SCRIPT = Path(__file__).with_name("fasttext_files.py")
CURRENT_CHECKOUT = Path(__file__).parents[1]
BASELINE_NAMES = {"earlier": "the earlier release", "fasttext": "fastText"}
SYSTEMS = ("current", *BASELINE_NAMES)
TEST_ROW_COUNT = 200_000


def measure_command(command, system, directory, earlier_checkout):
    """Return the seconds of `command`, "train" or "predict", in one of SYSTEMS."""
    if system == "fasttext":
        return run_python(FASTTEXT_SCRIPT, command, directory).seconds
    model_directory, output_path = directory / system, directory / f"{system}.csv"
    if command == "train":
        arguments = [directory / "train.csv", "--out", model_directory]
        if system == "current":  # these names are in the encoder's corpus
            arguments.append("--no-pretrained")
    else:
        arguments = [model_directory, "-i", directory / "test.csv", "-o", output_path]
    checkout = CURRENT_CHECKOUT if system == "current" else earlier_checkout
    environment = {"PYTHONPATH": str(checkout.resolve())}
    # -P keeps the working directory off sys.path, so that PYTHONPATH selects the checkout.
    return run_python(
        "-P", "-m", "kerasnames", command, *arguments, environment=environment
    ).seconds


def compare_systems(directory, earlier_checkout, task_description, predict_repeat_count):
    def record_results(description, values, unit):
        for system, baseline_name in BASELINE_NAMES.items():
            title = f"{description}, {task_description}"
            record_comparison(title, values["current"], baseline_name, values[system], unit)

    for command, repeat_count in (("train", 1), ("predict", predict_repeat_count)):
        durations: dict[str, list[float]] = {system: [] for system in SYSTEMS}
        for system in SYSTEMS * repeat_count:
            durations[system].append(measure_command(command, system, directory, earlier_checkout))
        medians = {system: statistics.median(durations[system]) for system in SYSTEMS}
        record_results(f"`{command}`", medians, "s")
    accuracies = {}
    for system in SYSTEMS:
        rows = pd.read_csv(directory / f"{system}.csv", na_filter=False)
        accuracies[system] = (rows["prediction"] == rows["label"]).mean()
    record_results("Accuracy", accuracies, "%")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path, help="a checkout of the earlier release")
    parser.add_argument("--labels", type=int, nargs="+", default=[2, 40, 173])
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 200_000])
    options = parser.parse_args()
    nana = read_dataframe("nana-train").sample(frac=1, random_state=2)
    for label_count, row_count in itertools.product(options.labels, options.rows):
        if label_count == 2:
            rows = nana.assign(label=nana["label"].where(nana["label"] == "American", "other"))
        else:
            rows = select_top_labels(nana, label_count)
        # Small datasets get larger ensembles, which predict slowly enough for one run to suffice.
        repeat_count = 3 if row_count >= TEST_ROW_COUNT else 1
        with tempfile.TemporaryDirectory() as directory:
            rows[:row_count].to_csv(Path(directory, "train.csv"), index=False)
            rows[-TEST_ROW_COUNT:].to_csv(Path(directory, "test.csv"), index=False)
            description = f"{label_count} labels, {row_count:,} rows"
            compare_systems(Path(directory), options.earlier, description, repeat_count)


if __name__ == "__main__":
    main()
