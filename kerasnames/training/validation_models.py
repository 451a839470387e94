"""Calibrate and score a model through its validation models.

The exported model is refit on all names, so none is left to calibrate or score it. A *validation
model* has the same settings but fewer members, and trains on the training part of one split. Its
validation names fit the calibration, and the test names give the reported scores.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kerasnames.bundle.model import CalibrationSummary
from kerasnames.datasets.splits import MIN_HELD_OUT_NAME_COUNT, Split, Splits
from kerasnames.inference.predictor import Predictor
from kerasnames.training.calibration import (
    CalibrationData,
    CalibrationParameters,
    cross_fit_probabilities,
    split_in_halves,
)
from kerasnames.training.encoding import EncodedExamples
from kerasnames.training.summaries import compute_scores, summarise_calibration
from kerasnames.training.uncalibrated import UncalibratedModel

_FOLD_COUNT = 5
_MIN_CALIBRATION_NAMES = 800  # with fewer validation names, several folds are pooled
_MIN_TEST_NAMES = 30  # with fewer, no score is reported
# The scores are cross-validated below the first count, or below the second if a label is missing.
_SMALL_TEST_SIZE, _SMALL_INCOMPLETE_TEST_SIZE = 200, 500


class Predictions(NamedTuple):
    """Calibrated probabilities for some examples, from models that did not train on them."""

    indices: np.ndarray  # into `Splits.examples`
    probabilities: np.ndarray  # [indices, labels], reject labels included


def needs_cross_validation(splits: Splits) -> bool:
    """Return whether the test names alone are too few for a reliable score."""
    tested_label_count = len(np.unique(splits.examples.targets[splits.test_indices]))
    has_all_labels = tested_label_count == len(splits.examples.labels)
    return len(splits.test_indices) < (
        _SMALL_TEST_SIZE if has_all_labels else _SMALL_INCOMPLETE_TEST_SIZE
    )


def get_validation_splits(splits: Splits) -> list[Split]:
    """Return the splits on which validation models train: one, or up to five folds."""
    if not len(splits.validation_indices):
        return []
    fold_count = 0
    if needs_cross_validation(splits):
        fold_count = _FOLD_COUNT
    elif (
        len(splits.validation_indices) < _MIN_CALIBRATION_NAMES
        and not splits.has_external_validation
    ):
        movable_count = len(splits.train_validation_indices) - splits.train_only_count
        required_count = math.ceil(_MIN_CALIBRATION_NAMES * _FOLD_COUNT / movable_count)
        fold_count = min(required_count, _FOLD_COUNT)
    single_split = [Split()] if splits.has_external_validation or not fold_count else []
    return single_split + [Split(fold, _FOLD_COUNT) for fold in range(fold_count)]


class ValidationModels:
    """The validation `models` of one set of settings, by split.

    `selection_indices` are the examples that influenced a search or early stopping. They are never
    scored. If it is None, the models may have trained on any name, so nothing is scored.
    """

    def __init__(
        self,
        splits: Splits,
        models: Mapping[Split, UncalibratedModel],
        selection_indices: np.ndarray | None,
        reject_labels: tuple[str, ...],
    ) -> None:
        self._splits, self._models = splits, models
        self._selection_indices, self._reject_labels = selection_indices, reject_labels
        # The user's validation names, if there are any, calibrate without the folds.
        self._calibration_splits = [
            split for split in models if split.fold_count == 1 or not splits.has_external_validation
        ]
        self._member_logits, logit_terms, indices = [], [], []
        for split in self._calibration_splits:
            model = models[split]
            batch = EncodedExamples.from_examples(
                model.text, splits.get_validation_examples(split)
            ).batch
            self._member_logits.append(model.network.compute_member_logits(batch))
            logit_terms.append(model.compute_logit_terms(batch, self._member_logits[-1]))
            indices.append(splits.get_indices(split).validation)
        self.validation_indices = np.concatenate(indices)
        self._split_ids = np.repeat(np.arange(len(indices)), list(map(len, indices)))
        self._data = CalibrationData(
            np.concatenate(logit_terms, 1),
            splits.examples.take(self.validation_indices),
            model.settings.balance,
        )

    @cached_property
    def parameters(self) -> CalibrationParameters:
        return self._data.fit()

    def extrapolate_calibration(self, member_count: int) -> CalibrationParameters:
        """Return the calibration for an ensemble of `member_count` networks.

        The variance of an ensemble's logits falls as 1 / members, so a larger ensemble deserves a
        larger scale. The change from single members to their mean is extended linearly in that
        variance (simulation extrapolation; Cook and Stefanski, 1994).
        """
        member_logits = self._member_logits[0]
        variance = 1 / len(member_logits)
        if len(member_logits) == 1 or len(member_logits) >= member_count:
            return self.parameters
        other_terms = self._data.logit_terms[1:]
        single_member_fits = [
            CalibrationData(
                np.concatenate([logits[None], other_terms]), self._data.examples, self._data.balance
            ).fit()
            for logits in member_logits
        ]
        mean_scales, mean_biases = (
            np.mean(values, 0) for values in zip(*single_member_fits, strict=True)
        )
        factor = (variance - 1 / member_count) / (1 - variance)
        scales, biases = self.parameters
        return CalibrationParameters(
            scales + factor * (scales - mean_scales), biases + factor * (biases - mean_biases)
        )

    def summarise_calibration(self) -> CalibrationSummary | None:
        probabilities = np.exp(self.parameters.compute_log_probabilities(self._data.logit_terms))
        examples = self._data.examples.apply_evaluation_weights(self._data.balance)
        return summarise_calibration(probabilities, examples, len(self._reject_labels))

    def predict_validation_names(self) -> np.ndarray:
        """Return the probabilities [names, labels] of `validation_indices`.

        The calibration is cross-fitted, so that a model with more scales to fit has no advantage.
        """
        return cross_fit_probabilities(self._data, split_in_halves(self._data.examples))

    @cached_property
    def test_predictions(self) -> Predictions | None:
        """The first model's predictions for the test names, or None if there are too few.

        If `needs_cross_validation`, each fold's validation names are added, predicted by that
        fold's model with a calibration from the other folds.
        """
        if self._selection_indices is None:
            return None
        splits = self._splits
        first_model = next(iter(self._models.values())).calibrate(self.parameters)
        scored_parts = [(first_model, splits.test_indices)]
        for split, model in self._models.items():
            indices = np.setdiff1d(splits.get_indices(split).validation, self._selection_indices)
            if split.fold_count > 1 and needs_cross_validation(splits) and len(indices):
                other_ids = [
                    i for i, other in enumerate(self._calibration_splits) if other != split
                ]
                parameters = self._data.select(np.isin(self._split_ids, other_ids)).fit()
                scored_parts.append((model.calibrate(parameters), indices))
        scored_indices = np.concatenate([indices for _, indices in scored_parts])
        if len(scored_indices) < (
            MIN_HELD_OUT_NAME_COUNT if len(scored_parts) > 1 else _MIN_TEST_NAMES
        ):
            return None
        probabilities = [
            Predictor(calibrated_model).predict_proba(splits.examples.take(indices).names)
            for calibrated_model, indices in scored_parts
        ]
        return Predictions(scored_indices, np.concatenate(probabilities))

    def compute_scores(self) -> dict[str, Any] | None:
        if (test := self.test_predictions) is None:
            return None
        examples = self._splits.examples.take(test.indices)
        scores = compute_scores(test.probabilities, examples, len(self._reject_labels))
        return scores | {"cross_validated": len(test.indices) > len(self._splits.test_indices)}
