"""Time prediction on NaNa's distinct names, against Keras and fastText in the same run.

    python benchmarks/prediction.py MODEL [--only start fasttext keras file]
    python benchmarks/prediction.py MODEL --only stream --stream-rows 10000000

fastText's prediction speed does not depend on its training, so by default it trains for one epoch
on a sample. To also compare accuracy, pass --fasttext-sample 0 --fasttext-epochs 5.
"""

import argparse
import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from processes import run_python
from ratios import record_comparison
from tasks import read_dataframe, read_distinct_names
from threadpoolctl import threadpool_info, threadpool_limits

from kerasnames.inference.predictor import load
from kerasnames.startup import suppress_library_logs
from kerasnames.threads import get_thread_count

EXECUTABLE = str(Path(sys.executable).with_name("kerasnames"))
KERAS_NAME_COUNT, KERAS_BATCH_SIZES = 32_768, (128, 512, 2048)
WARM_UP_NAME_COUNT, LATENCY_NAME_COUNT = 2000, 1000
TOP_K = 5


def measure_seconds(function, repeat_count=1):
    """Return the median duration of `repeat_count` calls of `function`."""
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def measure_names_per_second(predict, names):
    return len(names) / measure_seconds(partial(predict, names), repeat_count=3)


def run_predict_command(model_name, names):
    """Write `names` to a CSV file, and return the `Measurement` of `kerasnames predict` on it."""
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "in.csv"), Path(directory, "out.csv")
        with input_path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["id", "name"])
            writer.writerows(enumerate(names))
        flags = ("--input", input_path, "--output", output_path)
        return run_python("-m", "kerasnames", "predict", model_name, *flags)


def measure_latency(options, predictor, names):
    command = [EXECUTABLE, "predict", options.model, "Nakamura"]
    run_command = partial(subprocess.run, command, capture_output=True, check=True)
    print(f"Process start to exit, one name: {measure_seconds(run_command, repeat_count=7):.2f} s")
    for method in (predictor.predict, predictor.predict_proba):
        durations = [
            measure_seconds(partial(method, [name])) for name in names[:LATENCY_NAME_COUNT]
        ]
        print(f"{method.__name__}, one name: {statistics.median(durations) * 1000:.2f} ms")


def format_fasttext_label(label):
    return f"__label__{label.replace(' ', '_')}"


def train_fasttext(sample_size, epoch_count):
    """Train on `sample_size` rows of NaNa's training split, or on all of them if it is 0."""
    import fasttext

    rows = list(read_dataframe("nana-train").itertuples(index=False, name=None))
    sample_indices = np.random.default_rng(0).permutation(len(rows))[: sample_size or None]
    # Add one row of every label, so that the output layer is as wide as with the full dataset.
    name_by_label = {label: name for name, label in rows}
    training_rows = [(name, label) for label, name in name_by_label.items()]
    training_rows += [rows[index] for index in sample_indices]
    lines = (f"{format_fasttext_label(label)} {name.lower()}\n" for name, label in training_rows)
    settings = {"minn": 2, "maxn": 5, "lr": 0.5, "dim": 64, "epoch": epoch_count}
    with tempfile.TemporaryDirectory() as directory:
        text_path = Path(directory, "train.txt")
        text_path.write_text("".join(lines), encoding="utf-8")
        return fasttext.train_supervised(
            str(text_path), thread=get_thread_count(), verbose=0, **settings
        )


def compare_with_fasttext(options, predictor, names):
    fasttext_model = train_fasttext(options.fasttext_sample, options.fasttext_epochs)

    def predict_with_fasttext(names):
        return fasttext_model.predict([name.lower() for name in names], k=TOP_K)[0]

    fasttext_speed = measure_names_per_second(predict_with_fasttext, names)

    def record_speed(core_description):
        speed = measure_names_per_second(partial(predictor.classify, top_k=TOP_K), names)
        description = f"Top five labels, {core_description}"
        record_comparison(description, speed, "fastText on one core", fasttext_speed, "names/s")

    record_speed(f"{get_thread_count()} cores")
    single_thread_variables = {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    with patch.dict(os.environ, single_thread_variables), threadpool_limits(1):
        record_speed("one core")
    if not options.fasttext_sample:
        test_names, test_labels = read_dataframe("nana-test").to_numpy().T.tolist()
        fasttext_labels = np.array([labels[0] for labels in predict_with_fasttext(test_names)])
        fasttext_accuracy = np.mean(
            fasttext_labels == list(map(format_fasttext_label, test_labels))
        )
        accuracy = np.mean(predictor.predict(test_names) == test_labels)
        record_comparison("Accuracy on NaNa", accuracy, "fastText", fasttext_accuracy, "%")


def compare_with_keras(options, predictor, names):
    suppress_library_logs()
    keras_model, names = predictor.to_keras(), names[:KERAS_NAME_COUNT]
    inputs, keras_speeds = predictor.keras_inputs(names), {}
    for batch_size in KERAS_BATCH_SIZES:
        predict = partial(keras_model.predict, batch_size=batch_size, verbose=0)
        predict({key: array[: 2 * batch_size] for key, array in inputs.items()})  # warm-up
        keras_speeds[batch_size] = len(names) / measure_seconds(partial(predict, inputs))
    best_batch_size = max(keras_speeds, key=lambda batch_size: keras_speeds[batch_size])
    record_comparison(
        "Probabilities",
        measure_names_per_second(predictor.predict_proba, names),
        f"stock Keras at batch {best_batch_size}",
        keras_speeds[best_batch_size],
        "names/s",
    )


def measure_file_overhead(options, predictor, _):
    """Compare `classify` in memory with the command that reads and writes CSV files."""
    names = read_distinct_names("nana-train", "nana-dev", "nana-test")[: options.rows]
    classify_seconds = measure_seconds(partial(predictor.classify, names))
    _, command_seconds, peak_bytes = run_predict_command(options.model, names)
    print(
        f"{len(names):,} rows: classify {classify_seconds:.1f} s; "
        f"CSV to CSV {command_seconds:.1f} s"
        f" ({command_seconds / classify_seconds:.2f} times as long), peak {peak_bytes / 1e6:.0f} MB"
    )


def generate_name_pairs(names, count):
    """Yield `count` mostly distinct names: one name's first word with another's last word."""
    word_lists = [name.split() for name in names if name.strip()]
    for index in range(count):
        shift, first_index = divmod(index, len(word_lists))
        last_index = (first_index + shift) % len(word_lists)
        yield f"{word_lists[first_index][0]} {word_lists[last_index][-1]}"


def measure_streaming(options, _, names):
    """Show whether peak memory grows with the number of rows."""
    for row_count in (options.stream_rows // 10, options.stream_rows):
        _, seconds, peak_bytes = run_predict_command(
            options.model, generate_name_pairs(names, row_count)
        )
        print(f"{row_count:,} rows streamed: {seconds:.1f} s, peak {peak_bytes / 1e6:.0f} MB")


BENCHMARKS = {
    "start": measure_latency,
    "fasttext": compare_with_fasttext,
    "file": measure_file_overhead,
    "stream": measure_streaming,
    "keras": compare_with_keras,  # last, so that TensorFlow's threads affect no other timing
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument(
        "--only", nargs="+", choices=BENCHMARKS, default=set(BENCHMARKS) - {"stream"}
    )
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--stream-rows", type=int, default=10_000_000)
    parser.add_argument("--fasttext-epochs", type=int, default=1)
    parser.add_argument("--fasttext-sample", type=int, default=100_000, help="0 uses every name")
    options = parser.parse_args()
    predictor, names = load(options.model), read_distinct_names("nana-test")
    predictor.classify(names[:WARM_UP_NAME_COUNT])
    blas_kernels = {
        str(library.get("architecture"))
        for library in threadpool_info()
        if library["user_api"] == "blas"
    }
    print(f"{options.model}: {get_thread_count()} threads, BLAS kernel {', '.join(blas_kernels)}")
    for name, run_benchmark in BENCHMARKS.items():
        if name in options.only:
            run_benchmark(options, predictor, names)


if __name__ == "__main__":
    main()
