"""A scikit-learn classifier of raw names."""

import os
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from kerasnames.api.options import parse_overrides
from kerasnames.bundle.versions import check_same_labels
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.errors import InputError
from kerasnames.inference.names import extract_names
from kerasnames.inference.predictor import Predictor, disable_rejection
from kerasnames.jobs.scheduler import Scheduler
from kerasnames.jobs.workers import InProcessWorker
from kerasnames.models.settings import SETTINGS
from kerasnames.serving.export import export
from kerasnames.training.data import TrainingData
from kerasnames.training.trainer import Trainer


class NameClassifier(ClassifierMixin, BaseEstimator):
    """Trains as `kerasnames train` does, in this process. A setting of None uses its default.

    X is a list, array or Series of names, or a table with one column. scikit-learn requires a
    label for every row, which has two consequences:

    - A name without a prediction gets `class_prior_` as its probabilities.
      `predictor_.classify` returns the status that identifies such names.
    - A reject label of `from_model` is in `classes_` if `y` contains it. In `predictor_` and in
      the saved model it remains a status.
    """

    def __init__(
        self,
        *,
        tokenizer: str | None = None,
        vocab_size: int | None = None,
        resegment: bool | None = None,
        ascii: bool | None = None,
        embedding_size: int | None = None,
        cell: str | None = None,
        units: int | None = None,
        layers: int | None = None,
        bidirectional: bool | None = None,
        pooling: str | None = None,
        pretrained: bool | None = None,
        ngrams: bool | None = None,
        ngram_length: int | None = None,
        ngram_mix: bool | None = None,
        ngram_last_word: bool | None = None,
        max_ngrams: int | None = None,
        members: int | None = None,
        dropout: float | None = None,
        token_dropout: float | None = None,
        optimizer: str | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        schedule: str | None = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        patience: int | None = None,
        balance: bool | None = None,
        from_model: str | os.PathLike[str] | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
    ) -> None:
        arguments = locals()  # scikit-learn reads the signature, so `**kwargs` cannot be used
        for name in (*SETTINGS, "from_model", "random_state"):
            setattr(self, name, arguments[name])

    def fit(self, X: Iterable[Any], y: Any, sample_weight: Any = None) -> "NameClassifier":
        """Train a new model on the names `X` and their labels `y`, and return self."""
        names, y = extract_names(X), column_or_1d(y, warn=True)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        check_consistent_length(names, y, weights)
        check_classification_targets(y)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError("sample_weight must be finite and not negative.")
        classes, targets = np.unique(y, return_inverse=True)
        labels = [str(label) for label in classes]
        rows = LabelledNames(names, [labels[target] for target in targets], weights, "names")
        overrides = parse_overrides({name: getattr(self, name) for name in SETTINGS})
        data = TrainingData.from_rows(
            rows,
            seed=_to_seed(self.random_state),
            from_model=self.from_model,
            pretrained=overrides.get("pretrained"),
        )
        with closing(Scheduler([InProcessWorker(data.splits)], data.splits)) as scheduler:
            model = Trainer(data).fit(scheduler, data.resolve_settings(overrides))
        self.predictor_ = Predictor(model)
        self.classes_ = classes
        self.class_prior_ = np.bincount(targets, weights) / weights.sum()
        # The index in `classes_` of each of the model's labels, which have another order.
        self._class_indices = [labels.index(label) for label in model.labels]
        return self

    def predict_proba(self, X: Iterable[Any]) -> np.ndarray:
        """Return probabilities [names, classes] in the order of `classes_`. Each row sums to 1."""
        check_is_fitted(self)
        model_probabilities = disable_rejection(self.predictor_).predict_proba(extract_names(X))
        probabilities = np.zeros((len(model_probabilities), len(self.classes_)))
        probabilities[:, self._class_indices] = model_probabilities
        has_prediction = model_probabilities.any(1)
        probabilities[~has_prediction] = self.class_prior_
        return probabilities / probabilities.sum(1, keepdims=True)

    def predict(self, X: Iterable[Any]) -> np.ndarray:
        """Return the most probable class of each name."""
        most_probable_indices = self.predict_proba(X).argmax(1)
        return self.classes_[most_probable_indices]

    def save(self, out: str | os.PathLike[str], new_labels: bool = False) -> Path:
        """Publish the next version in the model directory `out`, and return the version directory.

        `new_labels` skips the check that the new version keeps the current version's labels.
        """
        check_is_fitted(self)
        if not new_labels:
            check_same_labels(Path(out), self.predictor_.model.classes)
        return export(self.predictor_.model, Path(out))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.one_d_array = True, True
        tags.input_tags.two_d_array = False
        return tags


def _to_seed(random_state: Any) -> Any:
    """Draw a seed from `random_state` if it is a NumPy generator; otherwise return it as it is."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int(random_state.random() * 2**31)
    return random_state
