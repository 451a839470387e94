"""The tuning baseline: unmodified `keras_tuner.RandomSearch` over built-in Keras layers.

    python benchmarks/keras_tuner_baseline.py TRAIN SPACE TRIALS [--test TEST] [--folds K]

It uses the same training and validation names as `kerasnames tune`, with Keras's default learning
rates and initialisers, and prints its results as JSON.
"""

import argparse
import json
import tempfile
import time

import keras
import keras_tuner
import numpy as np
from keras import layers

from kerasnames.datasets.sources import read_labelled
from kerasnames.datasets.splits import Split
from kerasnames.models.settings import Settings
from kerasnames.text.folding import fold_case
from kerasnames.training.data import TrainingData
from kerasnames.tuning.oracle import register_hyperparameters
from kerasnames.tuning.space import Space

EVALUATION_BATCH_SIZE = 1024


def build_keras_model(settings, vocabulary_size, label_count, **compile_options):
    is_binary = label_count == 2
    model = keras.Sequential(
        [
            layers.Embedding(vocabulary_size, settings.embedding_size, mask_zero=True),
            layers.LSTM(settings.units),
            layers.Dropout(settings.dropout),
            layers.Dense(1, "sigmoid") if is_binary else layers.Dense(label_count, "softmax"),
        ]
    )
    loss = "binary_crossentropy" if is_binary else "sparse_categorical_crossentropy"
    model.compile(settings.optimizer, loss, metrics=["accuracy"], **compile_options)
    return model


def encode_names(text, folded_names):
    """Return the padded token ids [names, tokens]."""
    return text.encode(list(map(text.normaliser, folded_names))).to_padded()


def encode_split(data, split):
    """Return the text pipeline, then (ids, targets) for training and for validation."""
    text = data.get_fold(split, Settings()).text
    training, validation = map(data.splits.examples.take, data.splits.get_indices(split))
    return (
        text,
        (encode_names(text, training.names), training.targets),
        (encode_names(text, validation.names), validation.targets),
    )


class LstmHyperModel(keras_tuner.HyperModel):
    def __init__(self, space, vocabulary_size, label_count):
        super().__init__()
        self.space = space
        self.vocabulary_size = vocabulary_size
        self.label_count = label_count

    def build(self, hp):
        settings = Settings.from_dict(
            self.space.fixed_values | register_hyperparameters(self.space, hp)
        )
        return build_keras_model(settings, self.vocabulary_size, self.label_count)

    def fit(self, hp, model, *arguments, **options):
        values = self.space.fixed_values | hp.values
        return model.fit(
            *arguments, batch_size=values["batch_size"], epochs=values["epochs"], **options
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("space")
    parser.add_argument("trials", type=int)
    parser.add_argument("--test")
    parser.add_argument("--folds", type=int, default=1, help="use the first of this many folds")
    options = parser.parse_args()

    keras.utils.set_random_seed(1)
    data = TrainingData.from_rows(read_labelled(options.train))
    text, training, validation = encode_split(data, Split(0, options.folds))
    space = Space.from_definition(options.space, {})
    hypermodel = LstmHyperModel(space, len(text.tokenizer.vocabulary), len(data.labels))
    with tempfile.TemporaryDirectory() as directory:
        tuner = keras_tuner.RandomSearch(
            hypermodel, "val_accuracy", options.trials, seed=1, directory=directory
        )
        start = time.monotonic()
        tuner.search(*training, validation_data=validation, verbose=0)
        result = {"search_seconds": time.monotonic() - start}
        result["validation_accuracy"] = tuner.oracle.get_best_trials()[0].score
        if options.test:
            test = read_labelled(options.test)
            ids = encode_names(text, map(fold_case, test.names))
            targets = np.array(list(map(data.labels.index, test.labels)))
            best_model = tuner.get_best_models()[0]
            _, result["test_accuracy"] = best_model.evaluate(
                ids, targets, EVALUATION_BATCH_SIZE, verbose=0
            )
    print(json.dumps(result))


if __name__ == "__main__":
    main()
