import keras
import numpy as np
import pytest

from kerasnames.inference.predictor import Predictor

NAMES = ["Ng", "Müller-Lang", "von der Heide", "田中", "Łukasz ᏣᎳ", "12345", None, "abc " * 40]


@pytest.mark.filterwarnings("error:.*masking")
@pytest.mark.parametrize(
    "settings",
    [
        {"damping": 0.5, "reject_labels": ("a", "b", "c"), "pretrained": True},
        {"tokenizer": "bpe", "layers": 2, "members": 2, "pooling": "last", "ngram_last_word": True},
        {"cell": "rnn", "bidirectional": False, "layers": 2, "labels": ("name", "word")},
        {"bidirectional": False, "pooling": "max", "ngrams": False},
    ],
    ids=str,
)
def test_to_keras_matches_predictor_probabilities(make_random_model, settings):
    predictor = Predictor(make_random_model(**settings))

    probabilities = predictor.to_keras()(predictor.keras_inputs(NAMES))

    np.testing.assert_allclose(probabilities, predictor.predict_proba(NAMES), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*masking")
def test_to_keras_model_loads_without_kerasnames(make_random_model, tmp_path):
    predictor = Predictor(make_random_model(layers=2))
    predictor.to_keras().save(tmp_path / "model.keras")

    loaded = keras.saving.load_model(tmp_path / "model.keras", safe_mode=True)

    assert "kerasnames." not in loaded.to_json()
    probabilities = loaded(predictor.keras_inputs(NAMES))
    np.testing.assert_allclose(probabilities, predictor.predict_proba(NAMES), atol=1e-5)


def test_to_keras_model_is_trainable(make_random_model):
    predictor = Predictor(make_random_model(bidirectional=False, dropout=0))
    model, inputs = predictor.to_keras(), predictor.keras_inputs(NAMES[:3])
    model.compile(keras.optimizers.SGD(0.01), "sparse_categorical_crossentropy", run_eagerly=True)

    first_loss, second_loss = (model.train_on_batch(inputs, np.arange(3)) for _ in range(2))

    assert second_loss < first_loss
