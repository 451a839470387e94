import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from kerasnames.bundle.store import SAVED_MODEL_PATH
from kerasnames.serving.graph import build_model_outputs
from kerasnames.serving.reference import REFERENCE_NAMES, PredictRequest, ReferencePredictions
from kerasnames.serving.signatures import ALLOWED_OPS, DEFAULT_SIGNATURE, PROBABILITIES, read_ops

SETTINGS = [
    {"units": 64, "ngram_last_word": True, "damping": 0.5, "labels": tuple("abcdefé")},
    {"tokenizer": "bpe", "layers": 2, "members": 3, "pooling": "last", "ngram_length": 8},
    {
        "tokenizer": "unigram",
        "ngram_length": 2,
        "pretrained": True,
        "cell": "rnn",
        "bidirectional": False,
        "labels": ("name", "word"),
    },
    {
        "tokenizer": "wordpiece",
        "labels": ("a", "b"),
        "reject_labels": ("c", "d", "e"),
        "ngrams": False,
        "ascii": True,
        "members": 2,
        "bidirectional": False,
    },
]
EDGE_CASE_NAMES = [
    b"",
    b"\xff\xfe",
    b"<pad>",
    b"a" * 2**20,
    b"\x80" * 2**20,
    "\ufdfa".encode() * 200,
]


@pytest.fixture(scope="module", params=SETTINGS, ids=lambda values: values.get("tokenizer", "char"))
def served_model(request, make_random_model, build_saved_model):
    model = make_random_model(**request.param)
    return model, *build_saved_model(build_model_outputs, model)


def assert_matches_predictor(served_model, names):
    model, _, run = served_model
    reference = ReferencePredictions.from_model(model, names)
    for signature in (DEFAULT_SIGNATURE, PROBABILITIES):
        assert (
            reference.check_outputs(PredictRequest(signature, names), run(signature, names)) < 1e-5
        )


@pytest.mark.parametrize(
    "names",
    [REFERENCE_NAMES, [], [b""], [b"x"], [b"Max Muster", *EDGE_CASE_NAMES, b"Ng"]],
    ids=["reference", "no names", "only empty", "one letter", "edge cases"],
)
def test_graph_matches_predictor(served_model, names):
    assert_matches_predictor(served_model, names)


def test_graph_preserves_order_of_large_batch(served_model, surnames):
    assert_matches_predictor(
        served_model, [name.encode() for names in surnames.values() for name in names]
    )


@settings(max_examples=25)
@given(st.lists(st.text().map(str.encode) | st.binary(), max_size=6))
def test_graph_matches_predictor_on_arbitrary_strings(served_model, names):
    assert_matches_predictor(served_model, names)


def test_read_ops_matches_tensorflow_and_finds_only_allowed_ops(served_model):
    _, directory, _ = served_model
    [meta_graph] = SavedModel.FromString((directory / SAVED_MODEL_PATH).read_bytes()).meta_graphs
    function_nodes = [
        node for function in meta_graph.graph_def.library.function for node in function.node_def
    ]
    nodes = [*meta_graph.graph_def.node, *function_nodes]

    assert {node.op for node in nodes} == read_ops(directory) <= ALLOWED_OPS
    assert not [node.name for node in nodes if "GPU" in node.device]
    assert max(node.ByteSize() for node in nodes) < 17_000  # large tables are variables


def test_signatures_load_with_tf_saved_model_load(exported_directory):
    loaded = tf.saved_model.load(str(exported_directory))
    names = tf.constant(["Nowak", ""])

    outputs = loaded.signatures[DEFAULT_SIGNATURE](name=names)
    [(key, probabilities)] = loaded.signatures[PROBABILITIES](name=names).items()

    assert {key: (value.dtype, value.shape) for key, value in outputs.items()} == {
        "prediction": (tf.string, [2]),
        "probability": (tf.float32, [2]),
        "status": (tf.string, [2]),
        "top_labels": (tf.string, [2, 3]),
        "top_probabilities": (tf.float32, [2, 3]),
    }
    assert outputs["status"].numpy().tolist() == [b"ok", b"empty"]
    assert key == "probabilities"
    np.testing.assert_allclose(probabilities.numpy().sum(1), [1, 0], atol=1e-6)
