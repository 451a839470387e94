"""`kerasnames.evaluate`: run a model on labelled names, and compute its metrics."""

import os
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kerasnames.api.evaluation_inputs import read_for_models
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.evaluation.breakdowns import compute_binary_curves
from kerasnames.evaluation.metrics import compute_accuracy_by_script
from kerasnames.evaluation.model_comparison import compare_predictions
from kerasnames.evaluation.predictions import LabelledPredictions
from kerasnames.formatting import format_count, format_list
from kerasnames.inference.predictor import Predictor, disable_rejection, load
from kerasnames.models.encoder.shipped import mark_corpus_names
from kerasnames.reports.evaluation import write_evaluation_report
from kerasnames.reports.pages import validate_report_path

_MAX_PROBABILITIES_PER_BATCH = 1 << 24  # names × labels
_MAX_LABELS_IN_NOTE, _MAX_UNTESTED_LABELS_IN_NOTE = 8, 5
_MAX_NAMESAKE_FRACTION = 0.1  # this many rows can match other people in the encoder's corpus


def evaluate(
    model: str | os.PathLike | Predictor,
    data: Any,
    *,
    train: Any = None,
    against: str | os.PathLike | Predictor | None = None,
    report: str | os.PathLike | None = None,
    name_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    weight_column: str | None = None,
    relabel: Any = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Return the scores of `model` on every row of `data`, as `evaluate --json` prints them.

    `data` and `train` are paths, dataset names or DataFrames. The result counts the names that are
    in `train` or in the pretrained encoder's corpus, and scores the unseen names separately.
    `against` is another model, which is compared with `model` on the unseen rows. `report` is an
    HTML file to write.

    Each model reads the columns that it was trained on, unless an argument selects others.
    A row without a prediction, or with a label that the model lacks, counts as an error.
    """
    report_path = None if report is None else validate_report_path(Path(report))
    predictors = [
        source if isinstance(source, Predictor) else load(source)
        for source in ([model] if against is None else [model, against])
    ]
    read_data = partial(
        read_for_models,
        models=[predictor.model.metadata for predictor in predictors],
        name_column=name_column,
        label_column=label_column,
        sheet=sheet,
        encoding=encoding,
    )
    test_sets = read_data(data, weight_column=weight_column, relabel=relabel)
    # The overlap depends only on the names in `train`, so neither weights nor `relabel` apply.
    training_sets = [] if train is None else read_data(train, weight_column="none", relabel=None)

    predictions_by_model = list(map(predict_labelled_names, predictors, test_sets))
    corpus_masks = list(map(_find_corpus_overlap, predictors, predictions_by_model))
    overlap_masks = list(corpus_masks)
    for index, training_set in enumerate(training_sets):
        is_in_training_set = predictions_by_model[index].find_overlap(training_set.names)
        overlap_masks[index] = corpus_masks[index] | is_in_training_set
    test_set, predictions = test_sets[0], predictions_by_model[0]
    curves = compute_binary_curves(predictions)
    result = {
        "model": _get_model_name(model, default="model"),
        "data": test_set.source,
        **_summarise_predictions(predictions),
        "training_overlap": None,
        "without_training_names": None,
        "against": None,
    }
    if curves:
        result["roc_auc"] = curves[-1]["roc_auc"]
        result["average_precision"] = {
            curve["label"]: curve["average_precision"] for curve in curves
        }
    if training_sets or corpus_masks[0].any():
        result |= _summarise_overlap(predictions, overlap_masks[0])
    result["notes"] = [*test_set.notes, *_create_notes(result, predictions)]
    if corpus_row_count := int(corpus_masks[0].sum()):
        result["notes"].append(
            "The training data includes the pretrained encoder's corpus, which has "
            f"{format_count(corpus_row_count, 'row')} of this data."
        )
    if against is not None:
        other_predictions = predictions_by_model[1]
        other_name = _get_model_name(against, default="the other model")
        row_mask = _select_compared_rows(predictions.weights, overlap_masks)
        comparison = compare_predictions(predictions, other_predictions, row_mask)
        result["against"] = {"model": other_name, **comparison}
        other_notes = [note for note in test_sets[1].notes if note not in test_set.notes]
        result["notes"] += [f"For {other_name}: {note}" for note in other_notes]
        if other_predictions.unknown_labels:
            result["notes"].append(
                f"Counted as errors of {other_name}: rows with a label that it lacks "
                f"({format_list(other_predictions.unknown_labels, _MAX_LABELS_IN_NOTE)})."
            )
    if report_path is not None:
        write_evaluation_report(report_path, result, predictions, curves, predictors[0])
    return result


def predict_labelled_names(predictor: Predictor, data: LabelledNames) -> LabelledPredictions:
    """Run `predictor` on `data`, in batches that bound the memory for probabilities."""
    model = predictor.model
    label_predictor = disable_rejection(predictor)  # log loss needs the reject labels' columns
    batch_size = _MAX_PROBABILITIES_PER_BATCH // len(model.labels)
    batches = (
        label_predictor.predict_with_status(data.names[start : start + batch_size])
        for start in range(0, len(data.names), batch_size)
    )
    return LabelledPredictions.from_batches(data, batches, model.labels, len(model.reject_labels))


def _find_corpus_overlap(predictor: Predictor, predictions: LabelledPredictions) -> np.ndarray:
    """Return a mask of the rows on which the model's pretrained encoder was trained."""
    if predictor.model.settings.pretrained:
        is_in_corpus = mark_corpus_names(predictions.case_folded_names)
        if is_in_corpus.mean() > _MAX_NAMESAKE_FRACTION:
            return is_in_corpus
    return np.zeros(len(predictions.names), bool)


def _get_model_name(model: str | os.PathLike | Predictor, default: str) -> str:
    return default if isinstance(model, Predictor) else os.fspath(model)


def _summarise_predictions(predictions: LabelledPredictions) -> dict[str, Any]:
    unknown_label_counts = Counter(
        predictions.labels[target]
        for target in predictions.targets
        if target >= predictions.model_label_count
    )
    return {
        "labels": predictions.labels[: predictions.class_count],
        "reject_labels": predictions.reject_labels,
        "distinct_names": predictions.count_distinct_names(predictions.has_name),
        **predictions.compute_scores(),
        "statuses": dict(Counter(map(str, predictions.statuses)).most_common()),
        "unknown_labels": dict(unknown_label_counts.most_common()),
        "by_script": compute_accuracy_by_script(
            predictions.names,
            predictions.outcomes.is_correct,
            predictions.weights,
            predictions.groups,
        ),
    }


def _summarise_overlap(
    predictions: LabelledPredictions, overlap_mask: np.ndarray
) -> dict[str, Any]:
    """Count the rows in `overlap_mask`, and score the other rows if any of them has a weight."""
    is_unseen = ~overlap_mask
    has_unseen_rows = predictions.weights[is_unseen].any()
    return {
        "training_overlap": {
            "rows": int(overlap_mask.sum()),
            "names": predictions.count_distinct_names(overlap_mask),
        },
        "without_training_names": predictions.compute_scores(is_unseen)
        if has_unseen_rows
        else None,
    }


def _select_compared_rows(weights: np.ndarray, overlap_masks: list[np.ndarray]) -> np.ndarray:
    """Return a mask of the rows in none of the `overlap_masks`, or of all rows if none remain."""
    is_unseen = np.ones(len(weights), bool)
    for overlap_mask in overlap_masks:
        is_unseen &= ~overlap_mask
    return is_unseen if weights[is_unseen].any() else np.ones_like(is_unseen)


def _create_notes(result: dict[str, Any], predictions: LabelledPredictions) -> list[str]:
    """Return a sentence for each property of the data that affects the scores in `result`."""
    notes = []
    if result["unanswered_rows"]:
        is_error = ~predictions.outcomes.has_prediction & ~predictions.outcomes.is_correct
        status_counts = Counter(predictions.statuses[is_error]).most_common()
        reasons = [f"{status}: {row_count:,}" for status, row_count in status_counts]
        notes.append(
            f"Counted as errors: {format_count(result['unanswered_rows'], 'row')} with no "
            f"prediction ({', '.join(reasons)})."
        )
    if result["unknown_labels"]:
        notes.append(
            f"Counted as errors: {format_count(result['unknown_label_rows'], 'row')} with a label "
            f"that the model lacks ({format_list(result['unknown_labels'], _MAX_LABELS_IN_NOTE)}). "
            f"Its labels are {format_list(result['labels'], _MAX_LABELS_IN_NOTE)}; "
            "--relabel maps the data's labels to them."
        )
    if untested := result["untested_labels"]:
        notes.append(
            f"The data has no row for {len(untested):,} of the model's {len(result['labels']):,} "
            f"labels ({format_list(untested, _MAX_UNTESTED_LABELS_IN_NOTE)}), so balanced accuracy "
            "averages over the other labels only."
        )
    overlap = result["training_overlap"]
    if overlap and overlap["rows"]:
        suffix = "" if result["without_training_names"] else " No unseen name remains to be scored."
        notes.append(
            f"Also in the training data: {overlap['names']:,} of "
            f"{format_count(result['distinct_names'], 'distinct name')}, in {overlap['rows']:,} of "
            f"{format_count(result['rows'], 'row')}.{suffix}"
        )
    elif overlap:
        notes.append("None of these names is in the training data.")
    return notes
