"""What the experiments share: arguments, train/test splits, and a table of test scores."""

import argparse

import numpy as np

from kerasnames.datasets.labelled import select_rows
from kerasnames.evaluation.metrics import summarise
from kerasnames.formatting import CAVEAT, METRIC_NAMES, format_interval, format_score
from kerasnames.inference.predictor import Predictor
from kerasnames.jobs.pool import WorkerOptions, WorkerPool
from kerasnames.startup import suppress_library_logs
from kerasnames.training.data import TrainingData
from kerasnames.training.trainer import Trainer

# The network of the classic experiments: one small, unidirectional LSTM without n-grams.
SMALL_LSTM = {
    "units": 32,
    "bidirectional": False,
    "pretrained": False,
    "ngrams": False,
    "members": 1,
}
_ROWS_PER_TEST_ROW = 5
_NAME_COLUMN_WIDTH, _SCORE_COLUMN_WIDTH = 40, 22


def create_parser(description, default_data):
    suppress_library_logs()
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data", nargs="?", default=default_data, help=f"a path or dataset (default: {default_data})"
    )
    parser.add_argument("--seed", type=int, default=0, help="seeds the split and the weights")
    parser.add_argument("--workers", type=int, help="the number of training processes")
    return parser


def split_by_mask(rows, test_mask):
    """Return the training rows and the test rows."""
    return select_rows(rows, (~test_mask).tolist()), select_rows(rows, test_mask.tolist())


def split_randomly(rows, seed):
    """Hold out a random fifth of `rows`. A repeated name can be in both parts."""
    permutation = np.random.default_rng(seed).permutation(len(rows.names))
    return split_by_mask(rows, permutation % _ROWS_PER_TEST_ROW == 0)


def sample_mask_per_label(rows, count, seed):
    """Return a mask that selects `count` random rows of each label."""
    random, labels = np.random.default_rng(seed), np.array(rows.labels)
    mask = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        label_indices = np.flatnonzero(labels == label)
        mask[random.permutation(label_indices)[:count]] = True
    return mask


class Experiment:
    """Fits models on `train_rows`, and prints a table row with each one's test `metrics`."""

    def __init__(self, train_rows, test_rows, arguments, metrics=("accuracy",)):
        self.train_rows = train_rows
        self.test_rows = test_rows
        self.arguments = arguments
        self.metrics = metrics
        self.data = TrainingData.from_rows(train_rows, seed=arguments.seed)
        print(
            f"{len(train_rows.names):,} training rows, {len(test_rows.names):,} test rows. {CAVEAT}"
        )
        _print_row("", [METRIC_NAMES[metric] for metric in metrics])

    def run_baselines(self, baselines):
        rows = self.train_rows
        for baseline in baselines:
            baseline.fit(rows.names, self._encode_labels(rows), rows.weights)
            self._print_scores(baseline.name, baseline)

    def run_networks(self, overrides_by_name):
        """Train a model for each dictionary of settings, as `kerasnames train` does."""
        with WorkerPool(self.data.splits, WorkerOptions(self.arguments.workers)) as pool:
            for name, overrides in overrides_by_name.items():
                settings = self.data.resolve_settings(overrides)
                model = Trainer(self.data).fit(pool.get_scheduler(), settings)
                self._print_scores(name, Predictor(model))

    def run_search(self, name, output_directory, **tune_arguments):
        from kerasnames import tune
        from kerasnames.cli.progress import show_progress

        with show_progress() as listener:
            result = tune(
                self.train_rows,
                out=output_directory,
                listener=listener,
                seed=self.arguments.seed,
                workers=self.arguments.workers,
                pretrained=False,
                **tune_arguments,
            )
        self._print_scores(f"{name} ({len(result.trials):,} trials)", result.predictor)

    def _encode_labels(self, rows):
        """Return each row's label index, or -1 for a label that is not in the training rows."""
        indices = {label: index for index, label in enumerate(self.data.labels)}
        return [indices.get(label, -1) for label in rows.labels]

    def _print_scores(self, name, model):
        rows = self.test_rows
        probabilities, targets = model.predict_proba(rows.names), self._encode_labels(rows)
        scores = summarise(probabilities, targets, rows.weights, list(self.data.labels), rows.names)
        cells = [
            f"{format_score(scores, metric)} ({format_interval(scores, metric)})"
            for metric in self.metrics
        ]
        _print_row(name, cells)


def _print_row(name, cells):
    padded_cells = "".join(cell.ljust(_SCORE_COLUMN_WIDTH) for cell in cells)
    print(name.ljust(_NAME_COLUMN_WIDTH) + padded_cells.rstrip(), flush=True)
