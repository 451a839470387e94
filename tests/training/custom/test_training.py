"""A custom Keras model end to end, from its `build` function to a served prediction."""

import itertools
import json
import os
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import kerasnames
from kerasnames.bundle.store import read_model, write_assets
from kerasnames.datasets.splits import Split
from kerasnames.deadline import Deadline
from kerasnames.errors import InputError
from kerasnames.inference.predictor import Predictor
from kerasnames.jobs.scheduler import Scheduler
from kerasnames.jobs.workers import InProcessWorker
from kerasnames.models.custom.frozen import FrozenNetworks
from kerasnames.serving.verify import verify
from kerasnames.text.ragged import Ragged
from kerasnames.training.custom.builder import Builder
from kerasnames.training.custom.fitting import _is_padding_invariant
from kerasnames.training.custom.freezing import freeze_model
from kerasnames.training.custom.inspection import ModelDimensions, build_model
from kerasnames.training.custom.trainer import use_custom_network
from kerasnames.training.tasks import NetworkTask
from kerasnames.training.trainer import Trainer

EXAMPLE_PATHS = sorted((Path(__file__).parents[3] / "tuning" / "networks").glob("*.py"))
pytestmark = pytest.mark.usefixtures("single_validation_split")
FAST_SETTINGS = {"epochs": 3, "batch_size": 32}
RECURRENT_DROPOUT_SOURCE = """
import keras
from keras import layers

def build(hp, vocab_size, outputs):
    from rates import DROPOUT

    gru = layers.GRU(hp.Choice("units", [4, 8]), dropout=DROPOUT, recurrent_dropout=DROPOUT)
    embedding = layers.Embedding(vocab_size, 8, mask_zero=True)
    model = keras.Sequential([embedding, gru, layers.Dense(outputs)])
    optimizer = keras.optimizers.Adam(0.01, use_ema=True)
    model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True))
    return model
"""


@pytest.fixture
def in_process_options(in_process_training):
    return {"workers": 1, **FAST_SETTINGS}


@pytest.fixture(scope="module")
def trained(names_file, tmp_path_factory):
    """Train in this process, and export a SavedModel. The JAX test covers worker processes."""
    focal_path = next(path for path in EXAMPLE_PATHS if path.stem == "focal")
    options = {"build": focal_path, "tokenizer": "bpe", "members": 2, "workers": 1, **FAST_SETTINGS}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(
            "kerasnames.jobs.pool.SubprocessWorker",
            lambda shared_data, *_: InProcessWorker(shared_data),
        )
        return kerasnames.train(names_file, out=tmp_path_factory.mktemp("custom"), **options)


def test_custom_layer_and_focal_loss_train_and_verify(trained):
    assert trained.scores["accuracy"] > 0.7
    assert len(trained.model.network.graphs) == 2
    assert verify(trained.version)["largest_difference"] < 1e-4


def test_load_requires_neither_build_function_nor_keras(trained):
    code = (
        "import sys; sys.modules['keras'] = sys.modules['jax'] = None; import kerasnames; "
        "print(kerasnames.load(sys.argv[1]).predict(['Wiśniewski'])[0])"
    )
    assert subprocess.check_output([sys.executable, "-c", code, trained.version]) == b"Polish\n"


def test_custom_model_supports_shares_explain_and_evaluate(trained, names_file, surnames, tmp_path):
    predictor = trained.predictor
    report = tmp_path / "report.html"

    assert predictor.shares(surnames["Polish"])["label"][0] == "Polish"
    assert predictor.explain(["Wiśniewski"])[0]["paths"]["network"]["evidence"] > 0
    assert kerasnames.evaluate(predictor, names_file, report=report)["accuracy"] > 0.8
    with pytest.raises(InputError, match="stored as a frozen graph"):
        predictor.to_keras()


def test_read_model_rejects_graph_with_disallowed_op(trained, tmp_path):
    graph = tf.compat.v1.GraphDef.FromString(trained.model.network.graphs[0])
    graph.node.add(name="extra", op="ReadFile")
    network = replace(trained.model.network, graphs=(graph.SerializeToString(),) * 2)
    write_assets(replace(trained.model, branches=(network, *trained.model.branches[1:])), tmp_path)

    with pytest.raises(InputError, match="uses the op ReadFile"):
        read_model(tmp_path)


@pytest.mark.parametrize("example_path", EXAMPLE_PATHS, ids=lambda path: path.stem)
def test_example_network_is_short_padding_invariant_and_freezes(example_path):
    dimensions = ModelDimensions(20, 3, 8)
    model = build_model(Builder.from_build(example_path, (), {}), {}, dimensions)[0]
    tokens = Ragged(np.arange(2, 14, dtype=np.int32), np.array([1, 8, 3]))
    graph = freeze_model(model, 8, np.zeros(3, np.float32))

    assert len(example_path.read_text().splitlines()) < 30
    assert _is_padding_invariant(model, dimensions)
    np.testing.assert_allclose(
        FrozenNetworks([graph] * 2, 8)(tokens)[1], model(tokens.to_padded()), atol=1e-5
    )


def test_freeze_supports_fixed_length_captured_tensor_and_xla():
    class Positions(layers.Layer):
        def build(self, shape):
            self.table = keras.ops.convert_to_tensor(
                np.random.default_rng(0).normal(size=(16, 32)), "float32"
            )

        def call(self, x):
            return tf.function(tf.sin, jit_compile=True)(x + self.table)

    model = keras.Sequential(
        [
            keras.Input((16,)),
            layers.Embedding(9, 32),
            Positions(),
            layers.Flatten(),
            layers.Dense(3),
        ]
    )
    tokens = Ragged(np.arange(2, 9, dtype=np.int32), np.array([2, 5]))

    graph = freeze_model(model, 8, np.zeros(3, np.float32))

    assert b"_XlaMustCompile" not in graph
    assert not _is_padding_invariant(model, ModelDimensions(9, 3, 8))
    np.testing.assert_allclose(
        FrozenNetworks([graph], 8)(tokens)[0], model(tokens.to_padded(16)), atol=1e-5
    )


def create_custom_data(training_data, build, callbacks=()):
    data = replace(training_data)
    use_custom_network(
        data, Builder.from_build(build, callbacks, {}), {}, check_all_hyperparameters=False
    )
    return data


def test_prediction_is_batch_independent_without_masking(training_data, build_pooling_model):
    data = create_custom_data(training_data, build_pooling_model)
    with closing(Scheduler([InProcessWorker(data.splits)], data.splits)) as scheduler:
        model = Trainer(data).fit(
            scheduler, data.resolve_settings(FAST_SETTINGS | {"ngrams": False})
        )
    single, batched = (
        Predictor(model).predict_proba(["Ng", *other_names])[0]
        for other_names in ([], ["x" * 90, ""])
    )

    np.testing.assert_allclose(single, batched, atol=1e-6)
    assert {"accuracy", "val_accuracy"} <= model.metadata.history[0].keys()


def test_resumed_trial_keeps_weights_and_optimizer_state(training_data, build_pooling_model):
    data = create_custom_data(training_data, build_pooling_model)
    settings = data.resolve_settings(FAST_SETTINGS)
    spec = replace(data.create_member_spec(settings, Split(), 0), last_epoch=1, is_trial=True)

    def run(spec):
        task = NetworkTask(data.network_trainer, data.get_fold(Split(), settings), spec)
        return task.run_batch([task], data.splits, Deadline())[0]

    first = run(spec)
    second = run(replace(spec, last_epoch=2, initial_checkpoint=first))

    assert second.history[1]["loss"] < first.history[0]["loss"]
    # The optimizer's first variable is its step count.
    assert second.resume_state[1]["0"] == 2 * first.resume_state[1]["0"] > 0
    np.testing.assert_array_equal(run(spec).validation_logits, first.validation_logits)


def test_refit_stops_at_the_epoch_where_callbacks_stopped_validation(
    training_data, build_pooling_model, tmp_path
):
    log = tmp_path / "epochs.csv"
    stopping = keras.callbacks.EarlyStopping(min_delta=9, patience=3)
    plateau = keras.callbacks.ReduceLROnPlateau(min_delta=9, patience=1, factor=0.5)
    data = create_custom_data(
        training_data, build_pooling_model, [stopping, plateau, keras.callbacks.CSVLogger(log)]
    )
    with closing(Scheduler([InProcessWorker(data.splits)], data.splits)) as scheduler:
        history = (
            Trainer(data).fit(scheduler, data.resolve_settings({"epochs": 50})).metadata.history
        )

    assert [entry["learning_rate"] for entry in history] == pytest.approx(
        [0.05, 0.05, 0.025, 0.0125]
    )
    assert len(log.read_text().splitlines()) == 1 + len(history)
    assert stopping.stopped_epoch == 0  # each fit had a copy


def test_model_trained_on_jax_is_published(surnames, write_file, tmp_path):
    # Enough names to avoid cross-validation.
    pairs = itertools.product(surnames["German"][:80], surnames["Polish"][:80])
    names_file = write_file("name,label\n" + "".join(f"{a} {b},{a < 'B'}\n" for a, b in pairs))
    write_file("DROPOUT = 0.1\n", "network/rates.py")
    build_path = write_file(RECURRENT_DROPOUT_SOURCE, "network/gru.py")
    flags = [
        "--build",
        build_path,
        "--hp",
        "units=8",
        "--epochs=2",
        "--workers=1",
        "--out",
        tmp_path,
    ]
    command = [sys.executable, "-m", "kerasnames", "train", names_file, "--json", *flags]
    output = subprocess.check_output(
        command, env=os.environ | {"KERAS_BACKEND": "jax", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    )

    result = json.loads(output)
    assert "jax" in result["device"] and result["settings"]["hyperparameters"]["units"] == 8
    assert result["version"] == str(tmp_path / "1")  # publishing implies verification


def test_tune_resumes_unless_build_function_changes(
    names_file, build_pooling_model, in_process_options, tmp_path
):
    options = {
        "out": tmp_path,
        "validation": None,
        "strategy": "grid",
        **in_process_options,
        "epochs": 1,
    }
    first = kerasnames.tune(names_file, build=build_pooling_model, **options)
    resumed = kerasnames.tune(names_file, build=build_pooling_model, **options)
    kerasnames.tune(
        names_file,
        build=lambda *arguments: build_pooling_model(*arguments),
        **options | {"budget": 1},
    )

    assert [trial.settings["width"] for trial in first.trials] == [8, 12]
    assert resumed.version == first.version
    assert len(list(tmp_path.glob("tuning/jobs/*"))) == 2
    stored = json.loads((first.version / "assets.extra/kerasnames.json").read_text())["settings"]
    assert stored["hyperparameters"].keys() == {"width"} and "units" not in stored


def test_compare_ranks_tokenizers_with_custom_network(
    names_file, build_pooling_model, in_process_options, tmp_path
):
    options = {
        "tokenizers": "char,bpe",
        "vocab_sizes": [300],
        "folds": 2,
        "seeds": 1,
        "hp": {"width": 12},
    }
    result = kerasnames.compare(
        names_file, out=tmp_path, build=build_pooling_model, **in_process_options, **options
    )

    assert [row["name"] for row in result["results"][:2]] == ["char", "bpe 300"]
    assert result["network"]["width"] == 12
    assert "--build FILE --hp width=12" in result["recommendation"]["command"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"units": 8}, "units is a setting of the built-in network"),
        ({"space": {"dropout": [0.1, 0.2]}}, "dropout is a setting of the built-in network"),
        ({"build": None, "callbacks": [keras.callbacks.TerminateOnNaN()]}, "Pass build"),
    ],
)
def test_tune_rejects_inapplicable_options(
    names_file, build_pooling_model, tmp_path, options, message
):
    with pytest.raises(InputError, match=message):
        kerasnames.tune(names_file, out=tmp_path, **{"build": build_pooling_model} | options)
