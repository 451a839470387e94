"""The steps that recipes share: train, calibrate, score, and write the model into the package.

A recipe generates its training rows from counts and rules, so they are easier than real names.
Its model is therefore calibrated and scored on separate lists, which it never trains on.
"""

import shutil
import tempfile
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from kerasnames.bundle.model import CardText, Metadata, Model, get_library_versions
from kerasnames.bundle.store import ASSETS_DIRECTORY, write_assets
from kerasnames.bundle.versions import PRETRAINED_DIRECTORY
from kerasnames.datasets.examples import Examples
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.datasets.splits import ALL_NAMES, Splits
from kerasnames.inference.predictor import Predictor
from kerasnames.jobs.pool import WorkerOptions, WorkerPool
from kerasnames.models.branch import Branch
from kerasnames.models.logits import LogitScaling
from kerasnames.models.ngrams.branch import NgramBranch
from kerasnames.models.settings import Settings
from kerasnames.text.normaliser import Normaliser
from kerasnames.training.calibration import (
    CalibrationParameters,
    fit_calibration,
    stack_logit_terms,
)
from kerasnames.training.data import TrainingData
from kerasnames.training.encoding import EncodedExamples
from kerasnames.training.summaries import compute_scores, summarise_calibration, summarise_data
from kerasnames.training.trainer import Trainer

type Row = tuple[str, str, float]  # name, label, weight

# The scales of the network, the encoder (unused), the n-gram table and the log prior, until
# `calibrate_model` fits them.
_INITIAL_SCALES_WITH_NGRAMS = (0.5, 0.0, 0.3, 1.0)
_INITIAL_SCALES_WITHOUT_NGRAMS = (1.0, 0.0, 0.0, 1.0)
_DAMPING_BOUNDS = (0, 1)  # 0 sums the n-gram logits of a name's words, and 1 averages them
_DAMPING_TOLERANCE = 0.002


def build_dataset(
    rows: Iterable[Row],
    source: str = "",
    credit: str = "",
    punctuation_map: Mapping[str, str] | None = None,
) -> LabelledNames:
    """Collect `rows`, and replace each key of `punctuation_map` in their names by its value.

    The map encodes punctuation that normalisation drops as characters that it keeps. Give the
    trained model the same map with `add_punctuation_map`.
    """
    names, labels, weights = map(list, zip(*rows, strict=True))
    if punctuation_map:
        translation = {ord(mark): replacement for mark, replacement in punctuation_map.items()}
        names = [name.translate(translation) for name in names]
    return LabelledNames(names, labels, np.array(weights, float), source, credit)


def train_model(
    dataset: LabelledNames, overrides: Mapping[str, Any], reject_labels: Sequence[str] = ()
) -> tuple[Model, EncodedExamples]:
    """Train on all of `dataset`. Return the uncalibrated model and its encoded training names."""
    settings = Settings.from_dict(overrides)
    classes = sorted(set(dataset.labels) - set(reject_labels))
    examples = Examples.from_rows(dataset, (*classes, *reject_labels))
    all_indices = np.arange(len(examples))
    no_indices = all_indices[:0]
    splits = Splits(examples, no_indices, all_indices, no_indices, 0)  # nothing is held out
    data = TrainingData(dataset, splits)
    with WorkerPool(splits, WorkerOptions(worker_count=1)) as pool:
        uncalibrated = Trainer(data).fit_uncalibrated(pool.get_scheduler(), settings)

    scales = _INITIAL_SCALES_WITH_NGRAMS if settings.ngrams else _INITIAL_SCALES_WITHOUT_NGRAMS
    parameters = CalibrationParameters(np.array(scales), np.zeros_like(uncalibrated.log_prior))
    model = replace(
        uncalibrated.calibrate(parameters),
        metadata=Metadata(
            summarise_data(dataset, examples, None), data.seed, get_library_versions()
        ),
        bloom_filter=data.build_bloom_filter(),
        reject_labels=tuple(reject_labels),
    )
    return model, EncodedExamples.from_training_examples(
        model.text_pipeline, splits.get_training_examples(ALL_NAMES)
    )


def add_punctuation_map(model: Model, punctuation_map: Mapping[str, str]) -> Model:
    """Return `model` with a normaliser that replaces punctuation as `build_dataset` does."""
    normaliser = model.normaliser
    # The normaliser maps ranges of code points, so each mark splits the range that contains it.
    outputs_by_start = dict(zip(normaliser.starts, normaliser.outputs, strict=True))
    for mark, replacement in punctuation_map.items():
        next_code_point = ord(mark) + 1
        next_range_index = bisect_right(normaliser.starts, next_code_point) - 1
        outputs_by_start.setdefault(next_code_point, normaliser.outputs[next_range_index])
        outputs_by_start[ord(mark)] = replacement
    starts, outputs = zip(*sorted(outputs_by_start.items()), strict=True)
    return replace(model, normaliser=Normaliser(starts, outputs))


def calibrate_model(model: Model, rows: Iterable[Row], fit_damping: bool = False) -> Model:
    """Fit the scale of each branch on the held-out `rows`.

    With `fit_damping`, also search the exponent `NgramBranch.damping`; otherwise it becomes 0. The
    offset stays the training rows' log prior, because no held-out list has representative labels.
    """
    encoded = EncodedExamples.from_examples(model.text_pipeline, _to_examples(rows, model.labels))
    targets, weights = encoded.examples.targets, encoded.examples.weights
    word_counts = encoded.batch.words[1].lengths[:, None].astype(np.float32)
    network_logits = model.network.compute_token_logits(encoded.tokens)
    undamped_logits = np.zeros_like(network_logits)
    if ngram_branch := model.find_branch(NgramBranch):
        undamped_logits = replace(ngram_branch, damping=0.0).compute_logits(encoded.batch)
    ngram_scale = model.scaling.scales[1] if ngram_branch else 0
    # Of the network, an encoder that these models do not have, the n-gram table and the offset.
    initial_scales = np.array([model.scaling.scales[0], 0, ngram_scale, 1])

    def fit_scales(damping: float) -> tuple[np.ndarray, float]:
        """Return the best scales for `damping`, and their log loss."""
        ngram_logits = undamped_logits * word_counts**-damping
        logit_terms = stack_logit_terms(network_logits, ngram_logits[None], model.scaling.offset)
        parameters = fit_calibration(
            logit_terms,
            targets,
            weights,
            balance=False,
            initial_scales=initial_scales,
            fit_offset=False,
        )
        log_probabilities = parameters.compute_log_probabilities(logit_terms)
        losses = -log_probabilities[np.arange(len(targets)), targets]
        return parameters.scales, float(np.average(losses, weights=weights))

    best_damping = 0.0
    if fit_damping:
        search_result = minimize_scalar(
            lambda damping: fit_scales(damping)[1],
            bounds=_DAMPING_BOUNDS,
            options={"xatol": _DAMPING_TOLERANCE},
        )
        best_damping = float(np.float32(search_result.x))  # the precision in which it is stored
    branches: list[Branch] = [model.network]
    if ngram_branch:
        branches.append(replace(ngram_branch, damping=best_damping))
    network_scale, _, ngram_scale, _ = fit_scales(best_damping)[0]
    scales = np.array([network_scale, ngram_scale][: len(branches)], np.float32)
    scaling = LogitScaling(scales, model.scaling.offset)
    return replace(model, branches=tuple(branches), scaling=scaling)


def add_scores(model: Model, validation_rows: Iterable[Row], test_rows: Iterable[Row]) -> Model:
    """Store the calibration summary of `validation_rows` and the scores of `test_rows`."""
    reject_count = len(model.reject_labels)
    predictor = Predictor(replace(model, reject_labels=()))  # returns a column for every label

    validation = _to_examples(validation_rows, model.labels)
    probabilities = predictor.predict_proba(validation.names)
    predicted_indices = np.flatnonzero(probabilities.any(1))  # an unreadable name gets zeros
    calibration = summarise_calibration(
        probabilities[predicted_indices], validation.take(predicted_indices), reject_count
    )

    test = _to_examples(test_rows, model.labels)
    scores = compute_scores(predictor.predict_proba(test.names), test, reject_count)
    return replace(model, metadata=replace(model.metadata, scores=scores, calibration=calibration))


def save_pretrained(
    model_name: str, model: Model, card: Mapping[str, Any], **metadata_fields: Any
) -> None:
    """Overwrite the pretrained model `model_name`. `card` holds the fields of `CardText`."""
    metadata = replace(model.metadata, card=CardText(model_name, **card), **metadata_fields)
    assets_directory = PRETRAINED_DIRECTORY / model_name / ASSETS_DIRECTORY
    with tempfile.TemporaryDirectory() as staging_directory:
        write_assets(replace(model, metadata=metadata), Path(staging_directory))
        shutil.copytree(
            Path(staging_directory, ASSETS_DIRECTORY), assets_directory, dirs_exist_ok=True
        )
    size_bytes = sum(path.stat().st_size for path in assets_directory.iterdir())
    print(f"{model_name}: {size_bytes / 1e6:.1f} MB")


def _to_examples(rows: Iterable[Row], labels: tuple[str, ...]) -> Examples:
    return Examples.from_rows(build_dataset(rows), labels)
