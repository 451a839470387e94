"""Compute the metadata that a model stores about its data, its calibration and its scores."""

from typing import Any

import numpy as np

from kerasnames.bundle.model import CalibrationSummary, DataSummary, Model
from kerasnames.datasets.examples import Examples
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.evaluation.metrics import (
    compute_accuracy_by_script,
    compute_outcomes,
    extend_to_all_labels,
    summarise,
)
from kerasnames.evaluation.prevalence.simulation import estimate_model_error
from kerasnames.models.rejection import apply_reject_labels

_QUANTILE_LEVELS = np.linspace(0, 1, 1001)


def summarise_data(
    rows: LabelledNames, examples: Examples, base_model: Model | None
) -> DataSummary:
    return DataSummary(
        source=rows.source,
        credit=rows.credit,
        fingerprint=examples.compute_fingerprint(),
        row_count=len(rows.names),
        name_count=len(np.unique(examples.group_ids)),
        names_per_label=np.bincount(examples.targets, minlength=len(examples.labels)).tolist(),
        columns=rows.columns or None,
        base_model_data=base_model.metadata.data if base_model else None,
    )


def summarise_calibration(
    probabilities: np.ndarray, examples: Examples, reject_count: int = 0
) -> CalibrationSummary | None:
    """Summarise the calibrated `probabilities` [names, labels] of held-out `examples`.

    Names that are rejected or have a reject label are excluded. Return None if none remains.
    """
    probabilities, is_rejected, _ = apply_reject_labels(probabilities, reject_count)
    keep_mask = ~is_rejected & (examples.targets < probabilities.shape[1])
    if not keep_mask.any():
        return None
    targets, weights = examples.targets[keep_mask], examples.weights[keep_mask]
    probabilities = probabilities[keep_mask]
    target_probabilities = probabilities[np.arange(len(targets)), targets]
    quantiles = np.quantile(
        target_probabilities, _QUANTILE_LEVELS, weights=weights, method="inverted_cdf"
    )
    return CalibrationSummary(
        name_count=len(targets),
        prior=np.average(probabilities, 0, weights).tolist(),
        quantiles=quantiles.tolist(),
        prevalence_error=estimate_model_error(probabilities, targets, weights),
    )


def compute_scores(
    probabilities: np.ndarray, examples: Examples, reject_count: int = 0
) -> dict[str, Any]:
    """Score `probabilities` [names, labels] of held-out `examples`, overall and by script."""
    targets, weights, groups = examples.targets, examples.weights, examples.group_ids
    scores = summarise(probabilities, targets, weights, examples.labels, groups, reject_count)
    is_correct = compute_outcomes(probabilities, targets).is_correct
    per_script = compute_accuracy_by_script(examples.names, is_correct, weights, groups)
    return extend_to_all_labels(scores, reject_count) | {"per_script": per_script}
