"""Write the HTML report of `evaluate`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kerasnames.evaluation import breakdowns
from kerasnames.evaluation.metrics import NO_PREDICTION
from kerasnames.evaluation.predictions import LabelledPredictions
from kerasnames.files import write_text
from kerasnames.formatting import (
    format_count,
    format_difference_rows,
    format_disagreement_rows,
    get_reported_metrics,
    get_score_columns,
)
from kerasnames.inference.explanation import get_letter_strengths
from kerasnames.inference.predictor import Predictor
from kerasnames.reports.charts import (
    BLUE,
    GREY,
    ORANGE,
    PALETTE,
    Axis,
    Chart,
    create_linear_axis,
    format_percent,
    format_tick,
)
from kerasnames.reports.pages import render_page
from kerasnames.text.folding import MAX_NAME_LENGTH

_CORRECT_COLOUR, _ERROR_COLOUR = BLUE, ORANGE
_MAX_LETTER_OPACITY = 2 / 3
_MAX_NGRAM_COUNT = 3  # per explained name
_MAX_LEGEND_LABEL_LENGTH = 30
_MIN_PLOTTED_COVERAGE = 0.02  # accuracy on fewer rows is too noisy to plot

# The confusion matrix.
_MAX_MATRIX_LABELS = 22  # as many as fit the page with a number in each cell
_MAX_FULL_MATRIX_LABELS = 400
_OTHER_LABELS = -2  # the index of the column that pools the omitted labels
_EXTRA_COLUMNS = {_OTHER_LABELS: "(other labels)", NO_PREDICTION: "(no prediction)"}
_MAX_NEGLIGIBLE_FRACTION = 0.005  # it would round to 0%
_OPACITY_EXPONENT = 0.7  # below 1, so that small fractions remain visible
_MAX_OPACITY_FOR_DARK_TEXT = 0.68


def write_evaluation_report(
    path: Path,
    result: dict[str, Any],
    predictions: LabelledPredictions,
    binary_curves: list[dict[str, Any]],
    predictor: Predictor,
) -> None:
    """Write `result`, as `evaluate` returns it, with charts and examples from `predictions`."""
    confusion = ConfusionMatrix(predictions)
    full_matrix = None
    if _MAX_MATRIX_LABELS < len(confusion.true_label_indices) <= _MAX_FULL_MATRIX_LABELS:
        full_matrix = confusion.to_table(_MAX_FULL_MATRIX_LABELS)
    short_model_path = Path(*Path(result["model"]).parts[-2:])  # such as "model/3"
    against = result["against"]
    confident_errors = breakdowns.list_most_confident_errors(predictions)
    page = render_page(
        "evaluation.html",
        title=f"{short_model_path} on {result['data']}",
        properties={
            "Rows": f"{result['rows']:,}",
            "Distinct names": f"{result['distinct_names']:,}",
            "Model labels": f"{len(result['labels']):,}",
        },
        result=result,
        differences=format_difference_rows(against) if against else [],
        disagreements=format_disagreement_rows(against) if against else [],
        metrics=get_reported_metrics(len(result["labels"])),
        scores_by_subset=get_score_columns(result),
        errors=confusion.list_errors(),
        matrix=confusion.to_table(_MAX_MATRIX_LABELS),
        full_matrix=full_matrix,
        calibration_charts=_plot_calibration(predictions),
        binary_charts=_plot_binary_curves(binary_curves),
        name_charts=_plot_accuracy_by_name_property(predictions),
        history_charts=_plot_history(predictor.model.metadata.history or []),
        confident_errors=_add_explanations(confident_errors, predictor),
        least_confident=breakdowns.list_least_confident(predictions),
    )
    write_text(path, page)


class ConfusionMatrix:
    """A sparse confusion matrix, keyed by (true label index, predicted label index)."""

    def __init__(self, predictions: LabelledPredictions) -> None:
        self._labels = dict(enumerate(predictions.labels)) | _EXTRA_COLUMNS
        self._row_counts: Counter[tuple[int, int]] = Counter()
        self._weights: dict[tuple[int, int], float] = defaultdict(float)
        self._label_weights: dict[int, float] = defaultdict(float)  # by true label
        for target, predicted, weight in zip(
            predictions.targets.tolist(),
            predictions.outcomes.top_label_indices.tolist(),
            predictions.weights.tolist(),
            strict=True,
        ):
            if weight:
                self._row_counts[target, predicted] += 1
                self._weights[target, predicted] += weight
                self._label_weights[target] += weight
        self.true_label_indices = sorted(  # by descending weight
            self._label_weights, key=lambda index: (-self._label_weights[index], index)
        )
        predicted_indices = {predicted for _, predicted in self._weights} - {NO_PREDICTION}
        self._only_predicted_indices = sorted(predicted_indices - set(self._label_weights))

    def list_errors(self) -> list[dict[str, Any]]:
        """Return the off-diagonal cells by descending weight. `fraction` is of the true label."""
        cells = sorted(self._weights.items(), key=lambda cell: -cell[1])
        return [
            {
                "label": self._labels[target],
                "prediction": self._labels[predicted],
                "rows": self._row_counts[target, predicted],
                "fraction": weight / self._label_weights[target],
            }
            for (target, predicted), weight in cells
            if target != predicted
        ]

    def to_table(self, max_label_count: int) -> dict[str, Any]:
        """Return the row-normalised table of the `max_label_count` most frequent labels.

        Predictions of all other labels are pooled in one column.
        """
        label_indices = (self.true_label_indices + self._only_predicted_indices)[:max_label_count]
        unpooled_indices = {*label_indices, NO_PREDICTION}
        fractions: dict[tuple[int, int], float] = defaultdict(float)
        row_counts: Counter[tuple[int, int]] = Counter()
        for (target, predicted), weight in self._weights.items():
            if target in unpooled_indices:
                column = predicted if predicted in unpooled_indices else _OTHER_LABELS
                fractions[target, column] += weight / self._label_weights[target]
                row_counts[target, column] += self._row_counts[target, predicted]
        used_columns = {column for _, column in fractions}
        columns = label_indices + [column for column in _EXTRA_COLUMNS if column in used_columns]

        def format_cell(target: int, column: int) -> dict[str, str] | None:
            if (target, column) not in fractions:
                return None
            fraction, is_correct = fractions[target, column], target == column
            opacity = min(fraction, 1) ** _OPACITY_EXPONENT
            is_negligible = fraction <= _MAX_NEGLIGIBLE_FRACTION
            is_dark = is_correct and opacity > _MAX_OPACITY_FOR_DARK_TEXT
            pair = f"{self._labels[target]} → {self._labels[column]}"
            return {
                "text": "·" if is_negligible else f"{100 * fraction:.0f}",
                "tooltip": (
                    f"{pair}: {fraction:.1%}, {format_count(row_counts[target, column], 'row')}"
                ),
                "colour": _add_opacity(_CORRECT_COLOUR if is_correct else _ERROR_COLOUR, opacity),
                "style": "negligible" if is_negligible else "dark" if is_dark else "",
            }

        return {
            "is_truncated": len(self.true_label_indices) > max_label_count,
            "columns": [self._labels[column] for column in columns],
            "rows": [
                (self._labels[target], [format_cell(target, column) for column in columns])
                for target in self.true_label_indices[:max_label_count]
            ],
        }


def _add_opacity(colour: str, opacity: float) -> str:
    """Convert "#rrggbb" to "#rrggbbaa"."""
    return f"{colour}{round(255 * opacity):02x}"


def _add_explanations(errors: list[dict[str, Any]], predictor: Predictor) -> list[dict[str, Any]]:
    """Add each name's letters, coloured by attribution, and the n-grams that support the error."""

    def get_colour(attribution: float) -> str:
        colour = _ERROR_COLOUR if attribution > 0 else _CORRECT_COLOUR
        return _add_opacity(colour, _MAX_LETTER_OPACITY * abs(attribution))

    explanations = predictor.explain([error["name"] for error in errors])
    for error, explanation in zip(errors, explanations, strict=True):
        attributions = get_letter_strengths(explanation) if "letters" in explanation else []
        error["letters"] = [(letter, get_colour(value)) for letter, value in attributions]
        error["runner_up"] = explanation.get("runner_up", "")
        supporting_ngrams = explanation.get("for_prediction", ())[:_MAX_NGRAM_COUNT]
        error["ngrams"] = [entry["ngram"] for entry in supporting_ngrams]
    return errors


def _create_percent_axis(title: str, values: ArrayLike = (0, 1)) -> Axis:
    return create_linear_axis(title, values, format_percent)


def _add_accuracy_points(chart: Chart, points: np.ndarray) -> None:
    """Plot `points` [bins, 4], whose columns are x, the accuracy and its interval bounds."""
    x, accuracies, low, high = points.T
    chart.add_vertical_bars(x, low, high, BLUE)
    chart.add_line(x, accuracies)
    chart.add_points(x, accuracies, tooltips=[f"{value:.1%} correct" for value in accuracies])


def _plot_calibration(predictions: LabelledPredictions) -> list[Chart]:
    coverages, accuracies = breakdowns.compute_coverage_curve(predictions)
    if not len(coverages):
        return []
    reliability_chart = Chart(
        "Reliability",
        _create_percent_axis("Predicted probability"),
        _create_percent_axis("Accuracy"),
        "On the dashed line, predictions with a probability of 80% are correct 80% of the time. "
        "Below it, the model is overconfident. Error bars are 95% intervals.",
    )
    reliability_chart.add_line([0, 1], [0, 1], GREY, style="dashed")
    _add_accuracy_points(reliability_chart, breakdowns.compute_reliability_curve(predictions))

    is_plotted = coverages >= min(_MIN_PLOTTED_COVERAGE, coverages[-1])
    coverage_chart = Chart(
        "Accuracy against coverage",
        _create_percent_axis("Rows with a prediction, most confident first"),
        _create_percent_axis("Accuracy on those rows", [*accuracies[is_plotted], 1]),
        "The accuracy if the model abstains on its least confident names.",
    )
    coverage_chart.add_line(coverages[is_plotted], accuracies[is_plotted])
    return [reliability_chart, coverage_chart]


def _plot_binary_curves(curves: list[dict[str, Any]]) -> list[Chart]:
    if not curves:
        return []
    roc_chart = Chart(
        "ROC curve",
        _create_percent_axis("False positive rate"),
        _create_percent_axis("True positive rate"),
    )
    roc_chart.add_line([0, 1], [0, 1], GREY, style="dashed")
    precision_chart = Chart(
        "Precision against recall",
        _create_percent_axis("Recall"),
        _create_percent_axis("Precision"),
    )
    for curve, colour in zip(curves, PALETTE, strict=False):
        label = curve["label"][:_MAX_LEGEND_LABEL_LENGTH]
        false_positive_rates, true_positive_rates = curve["roc"]
        legend_label = f"{label}: AUC {curve['roc_auc']:.3f}"
        roc_chart.add_line(false_positive_rates, true_positive_rates, colour, legend_label)
        recalls, precisions = curve["precision_recall"]
        legend_label = f"{label}: average precision {curve['average_precision']:.3f}"
        precision_chart.add_line(recalls, precisions, colour, legend_label)
    return [roc_chart, precision_chart]


def _plot_accuracy_by_name_property(predictions: LabelledPredictions) -> list[Chart]:
    lengths = np.array(
        [min(len(name.strip()), MAX_NAME_LENGTH) or np.nan for name in predictions.names], float
    )
    vowel_fractions = breakdowns.compute_vowel_fractions(predictions.case_folded_names)
    vowel_axis_title = "Fraction of a, e, i, o and u among Latin letters"
    charts = []
    for property_name, axis_title, values, formatter, bin_width in [
        ("name length", "Characters", lengths, format_tick, 1),
        ("vowel fraction", vowel_axis_title, vowel_fractions, format_percent, 0.1),
    ]:
        if np.isnan(values).all():
            continue
        points = breakdowns.compute_accuracy_by_value(predictions, values, bin_width)
        chart = Chart(
            f"Accuracy by {property_name}",
            create_linear_axis(axis_title, points[:, 0], formatter, min_step=bin_width),
            _create_percent_axis("Accuracy", points[:, 1:]),
            "Each point is a bin of names, with its 95% interval.",
        )
        _add_accuracy_points(chart, points)
        charts.append(chart)
    return charts


def _plot_history(history: Sequence[Mapping[str, Any]]) -> list[Chart]:
    """Plot the loss and the validation score by epoch, if `history` records them."""
    epochs = [entry["epoch"] for entry in history]
    charts = []
    for title, formatter, key_by_split in [
        ("Loss", format_tick, {"training": "loss", "validation": "validation_loss"}),
        ("Score", format_percent, {"validation": "validation_score"}),
    ]:
        curves = {
            split: [entry.get(key) for entry in history] for split, key in key_by_split.items()
        }
        values = [value for curve in curves.values() for value in curve if value is not None]
        if not values:
            continue
        chart = Chart(
            f"{title} by epoch",
            create_linear_axis("Epoch", epochs, min_step=1),
            create_linear_axis(title, values, formatter),
        )
        for split, curve in curves.items():
            colour = ORANGE if split == "validation" else BLUE
            chart.add_line(epochs, np.array(curve, dtype=float), colour, split)
        charts.append(chart)
    return charts
