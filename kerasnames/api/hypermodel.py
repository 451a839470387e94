"""The built-in recurrent network as a `keras_tuner.HyperModel`, for use with any Keras tuner.

It consists of built-in Keras layers and is trained by `Model.fit`, so it is slower than `tune`
and has no n-gram branch, token dropout, learning-rate schedule or calibration. `from_keras`
publishes the best model.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import keras
import keras_tuner as kt
import numpy as np

from kerasnames.bundle.model import Model
from kerasnames.errors import InputError
from kerasnames.inference.keras_model import KerasModelSource, attach_source
from kerasnames.inference.names import to_name_strings
from kerasnames.models.logits import LogitScaling, count_outputs
from kerasnames.models.rnn.branch import RnnBranch
from kerasnames.models.rnn.keras_layers import build_keras_network
from kerasnames.models.rnn.weights import initialize_weights
from kerasnames.models.settings import Settings
from kerasnames.text.folding import UNKNOWN, fold_case
from kerasnames.text.pipeline import TextPipeline
from kerasnames.tuning.oracle import register_hyperparameters
from kerasnames.tuning.space import Space

_MIN_CLASS_WEIGHT = 1e-30  # avoids division by zero


class NameHyperModel(kt.HyperModel):
    """A hypermodel whose tokenizer and classes are fitted on the training `names` and `labels`.

    `space` is the search space, and `settings` fixes any other setting. `tuner.search` accepts raw
    names and labels, also in `validation_data`. The built models take `encode(names, hp)` as
    input, and return logits.
    """

    def __init__(
        self,
        names: Iterable[Any],
        labels: Iterable[Any],
        space: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.classes_ = np.unique(list(labels))
        self._space = Space.from_definition(space, settings)
        self._folded_names = list(filter(None, map(fold_case, to_name_strings(names))))
        self._fit_text_pipeline = cache(partial(TextPipeline.fit, self._folded_names))

    def _get_settings(self, hp: kt.HyperParameters) -> Settings:
        return Settings.from_dict(
            self._space.fixed_values | register_hyperparameters(self._space, hp)
        )

    def _get_text_pipeline(self, settings: Settings) -> TextPipeline:
        return self._fit_text_pipeline(settings.tokenizer, settings.vocab_size, settings.ascii)

    def encode(self, names: Iterable[Any], hp: kt.HyperParameters) -> np.ndarray:
        """Return padded token ids, for the model that was built from `hp`."""
        text_pipeline = self._get_text_pipeline(self._get_settings(hp))
        normalised_names = [
            text_pipeline.normaliser(name) or UNKNOWN for name in to_name_strings(names)
        ]
        return text_pipeline.encode(normalised_names).to_padded()

    def build(self, hp: kt.HyperParameters) -> keras.Model:
        """Return a compiled Keras model for the hyperparameters `hp`."""
        settings = self._get_settings(hp)
        text_pipeline = self._get_text_pipeline(settings)
        vocabulary_size, class_count = len(text_pipeline.tokenizer.vocabulary), len(self.classes_)
        seed = int(np.random.randint(2**31))  # follows keras.utils.set_random_seed
        initial_weights = initialize_weights(settings, vocabulary_size, class_count, seed)
        model = build_keras_network(settings, initial_weights)

        optimizer_config = {"learning_rate": settings.learning_rate}
        if settings.optimizer == "adamw":
            optimizer_config["weight_decay"] = settings.weight_decay
        optimizer = keras.optimizers.get(
            {"class_name": settings.optimizer, "config": optimizer_config}
        )
        if class_count == 2:
            loss = keras.losses.BinaryCrossentropy(from_logits=True)
            accuracy = keras.metrics.BinaryAccuracy("accuracy", threshold=0.0)
        else:
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
            accuracy = keras.metrics.SparseCategoricalAccuracy("accuracy")
        model.compile(optimizer, loss, weighted_metrics=[accuracy])

        # `from_keras` reads the tokenizer, settings and labels from this source model.
        settings, labels = (
            replace(settings, members=1, pretrained=False),
            tuple(map(str, self.classes_)),
        )
        network = RnnBranch(
            text_pipeline.tokenizer, text_pipeline.max_length, settings, initial_weights
        )
        scaling = LogitScaling(
            np.ones(1, np.float32), np.zeros(count_outputs(class_count), np.float32)
        )
        source_model = Model(settings, labels, text_pipeline.normaliser, (network,), scaling)
        return attach_source(model, KerasModelSource(source_model, self._folded_names))

    def fit(
        self, hp: kt.HyperParameters, model: keras.Model, x: Any, y: Any, **fit_options: Any
    ) -> Any:
        """Encode the raw names `x` and labels `y`, and call `model.fit` with `fit_options`."""
        settings = self._get_settings(hp)
        if validation_data := fit_options.get("validation_data"):
            fit_options["validation_data"] = self._prepare_arrays(hp, *validation_data)
        elif settings.balance and fit_options.get("validation_split"):
            raise InputError("balance needs validation_data instead of validation_split.")
        if settings.patience:
            if not (validation_data or fit_options.get("validation_split")):
                raise InputError("patience needs validation_data, to monitor the accuracy.")
            early_stopping = keras.callbacks.EarlyStopping(
                "val_accuracy", patience=settings.patience, mode="max", restore_best_weights=True
            )
            fit_options["callbacks"] = [*(fit_options.get("callbacks") or ()), early_stopping]
        ids, targets, weights = self._prepare_arrays(
            hp, x, y, fit_options.pop("sample_weight", None)
        )
        fit_options = {"batch_size": settings.batch_size, "epochs": settings.epochs, **fit_options}
        return model.fit(ids, targets, sample_weight=weights, **fit_options)

    def _prepare_arrays(self, hp: kt.HyperParameters, x: Any, y: Any, weights: Any = None) -> Any:
        """Return the token ids, class indices and sample weights for Keras.

        With `balance`, every class gets the same total weight in the loss and the accuracy.
        """
        targets = self._encode_labels(y)
        if self._get_settings(hp).balance:
            weights = np.ones(len(targets)) if weights is None else np.asarray(weights, float)
            class_totals = np.bincount(targets, weights).clip(_MIN_CLASS_WEIGHT)
            weights = weights / class_totals[targets]
            weights /= weights.mean()
        return self.encode(x, hp), targets, weights

    def _encode_labels(self, labels: Iterable[Any]) -> np.ndarray:
        values = np.array(list(labels))
        if unknown_labels := set(values.tolist()) - set(self.classes_.tolist()):
            raise InputError(
                f"The label {unknown_labels.pop()!r} is not among the training labels."
            )
        return np.searchsorted(self.classes_, values)
