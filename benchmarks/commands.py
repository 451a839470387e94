"""Time every command on a small and a large table, from the shell and from Python.

    python benchmarks/commands.py [--rows 2000 200000]

A shell time includes process start-up. A Python time is that of one call, after `import
kerasnames`. The baseline is a fastText process that reads a CSV file and writes a model or a CSV.
"""

import argparse
import tempfile
import time
from pathlib import Path

import pandas as pd
from processes import run_python
from ratios import record_comparison
from tasks import read_dataframe, select_top_labels

import kerasnames

FASTTEXT_SCRIPT = Path(__file__).with_name("fasttext_files.py")
LABEL_COUNT = 40
FIRST_YEAR, YEAR_COUNT = 2000, 20  # of the synthetic column by which `shares` groups


def list_commands(directory):
    """Return {name: (command-line arguments, equivalent Python call or None)}."""
    train_path, test_path = directory / "train.csv", directory / "test.csv"
    model_directory, tuned_directory = directory / "model", directory / "tuned"
    python_directory = directory / "python"

    def predict():
        rows = pd.read_csv(test_path, na_filter=False)
        predictions = kerasnames.load(model_directory).classify(rows["name"])
        rows.join(predictions).to_csv(directory / "python.csv")

    def estimate_shares():
        rows = pd.read_csv(test_path, na_filter=False)
        kerasnames.load(model_directory).shares(rows["name"], by=rows["year"])

    compare_flags = ["--tokenizers=char,bpe", "--vocab-sizes=500", "--budget=1m"]
    predict_flags = ["--input", test_path, "--output", directory / "out.csv"]
    return {
        "data audit": (["data", "audit", train_path], None),
        "train": (
            ["train", train_path, "--out", model_directory],
            lambda: kerasnames.train(train_path, out=python_directory),
        ),
        "tune, 1 minute": (
            ["tune", train_path, "--budget", "1m", "--out", tuned_directory],
            lambda: kerasnames.tune(train_path, budget="1m", out=python_directory),
        ),
        "compare, 1 minute": (
            ["compare", train_path, *compare_flags, "--out", tuned_directory],
            lambda: kerasnames.compare(
                train_path,
                tokenizers="char,bpe",
                vocab_sizes="500",
                budget="1m",
                out=python_directory,
            ),
        ),
        "evaluate": (
            ["evaluate", model_directory, test_path],
            lambda: kerasnames.evaluate(model_directory, test_path),
        ),
        "predict": (["predict", model_directory, *predict_flags], predict),
        "shares": (
            ["shares", model_directory, "--input", test_path, "--by", "year"],
            estimate_shares,
        ),
        "export": (["export", model_directory, "--out", directory / "exported"], None),
        "verify": (["verify", model_directory], None),
        "info": (["info", model_directory], None),
    }


def compute_accuracy(predictions_path):
    rows = pd.read_csv(predictions_path)
    return (rows["prediction"] == rows["label"]).mean()


def measure_commands(directory, row_count):
    """Time the commands on train.csv and test.csv in `directory`, which have `row_count` rows."""
    shell_seconds = {}
    for name, (arguments, python_call) in list_commands(directory).items():
        _, seconds, peak_bytes = run_python("-m", "kerasnames", *arguments)
        shell_seconds[name] = seconds
        line = f"{row_count:,} rows, {name}: shell {seconds:.1f} s, {peak_bytes / 1e6:,.0f} MB"
        if python_call:
            start = time.monotonic()
            python_call()
            line += f"; Python {time.monotonic() - start:.2f} s"
        print(line, flush=True)
    for name in ("train", "predict"):
        fasttext_seconds = run_python(FASTTEXT_SCRIPT, name, directory).seconds
        description = f"`{name}`, {row_count:,} rows"
        record_comparison(description, shell_seconds[name], "fastText", fasttext_seconds, "s")
    accuracy = compute_accuracy(directory / "out.csv")
    fasttext_accuracy = compute_accuracy(directory / "fasttext.csv")
    description = f"Accuracy after `train`, {row_count:,} rows"
    record_comparison(description, accuracy, "fastText", fasttext_accuracy, "%")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 200_000])
    options = parser.parse_args()
    rows = select_top_labels(read_dataframe("nana-train"), LABEL_COUNT)
    rows = rows.sample(frac=1, random_state=1)
    rows["year"] = FIRST_YEAR + rows.index % YEAR_COUNT
    for row_count in options.rows:
        with tempfile.TemporaryDirectory() as directory:
            rows[:row_count].to_csv(Path(directory, "train.csv"), index=False)
            rows[-row_count:].to_csv(Path(directory, "test.csv"), index=False)
            measure_commands(Path(directory), row_count)


if __name__ == "__main__":
    main()
