import dataclasses
import json

import pytest
import typer
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from typer.testing import CliRunner

from kerasnames.bundle.store import MANIFEST_PATH, SAVED_MODEL_PATH, write_assets
from kerasnames.cli.verify import verify as verify_command
from kerasnames.errors import InputError
from kerasnames.serving import verify as verify_module
from kerasnames.serving.reference import PredictRequest, ReferencePredictions
from kerasnames.serving.signatures import DEFAULT_SIGNATURE
from kerasnames.serving.verify import verify


def test_verify_command_reports_runtime(exported_directory):
    app = typer.Typer()
    app.command()(verify_command)

    result = CliRunner().invoke(
        app, [str(exported_directory.parent), "--json"], catch_exceptions=False
    )

    report = json.loads(result.stdout)
    assert report["version"] == str(exported_directory)
    assert report["largest_difference"] < 1e-5
    assert ("XLA off" if verify_module.find_c_library() else "graph-mode") in report["runtime"]


def test_verify_falls_back_to_graph_session_without_c_library(exported_directory, monkeypatch):
    monkeypatch.setattr(verify_module, "find_c_library", lambda: None)

    assert "graph-mode session" in verify(exported_directory)["runtime"]


def test_verify_names_invalid_library(exported_directory):
    with pytest.raises(InputError, match=r"cannot run.*saved_model\.pb"):
        verify(
            exported_directory,
            verify_module.VerificationProcess(exported_directory / SAVED_MODEL_PATH),
        )


@pytest.mark.parametrize("name", [SAVED_MODEL_PATH, "variables/variables.index"])
def test_verify_names_corrupt_file(version_directory, name):
    (version_directory / name).write_bytes((version_directory / name).read_bytes()[:-1])

    with pytest.raises(InputError, match=f"corrupt: {name}"):
        verify(version_directory)


def test_verify_rejects_newer_format(version_directory):
    (version_directory / MANIFEST_PATH).write_text('{"format": 99}')

    with pytest.raises(InputError, match="format 99"):
        verify(version_directory)


def add_op(meta_graph):
    meta_graph.graph_def.library.function[0].node_def.add(op="XlaCallModule")


def set_fixed_batch_size(meta_graph):
    meta_graph.signature_def[DEFAULT_SIGNATURE].outputs["top_labels"].tensor_shape.dim[0].size = 3


def drop_signature(meta_graph):
    del meta_graph.signature_def["probabilities"]


def replace_prediction_output(meta_graph):
    outputs = meta_graph.signature_def[DEFAULT_SIGNATURE].outputs
    outputs["prediction"].name = outputs["status"].name


@pytest.mark.parametrize(
    ("modify_graph", "message"),
    [
        (add_op, "uses the op XlaCallModule"),
        (set_fixed_batch_size, "top_labels lacks the batch dimension"),
        (drop_signature, "no signature probabilities"),
        (replace_prediction_output, "for 'Smith' it returns the wrong prediction, 'ok'"),
    ],
)
def test_verify_rejects_invalid_graph_with_valid_checksums(
    version_directory, tiny_model, modify_graph, message
):
    saved_model = SavedModel.FromString((version_directory / SAVED_MODEL_PATH).read_bytes())
    modify_graph(saved_model.meta_graphs[0])
    (version_directory / SAVED_MODEL_PATH).write_bytes(saved_model.SerializeToString())
    write_assets(tiny_model, version_directory)

    with pytest.raises(InputError, match=message):
        verify(version_directory)


@pytest.mark.parametrize("probabilities", [[0.5002, 0.4998], [float("nan"), 0.5], [0.5]])
def test_check_outputs_rejects_probability_outside_tolerance(probabilities):
    reference = ReferencePredictions(["a", "b"], {b"x": ("ok", [0.5, 0.5])})

    with pytest.raises(ValueError, match="wrong probabilities"):
        reference.check_outputs(
            PredictRequest("probabilities", [b"x"]), {"probabilities": [probabilities]}
        )


def test_reference_predictions_round_trip(tiny_model, version_directory):
    reference = ReferencePredictions.from_model(tiny_model)
    reference.write(version_directory)

    assert ReferencePredictions.read(version_directory) == dataclasses.replace(
        reference, labels=list(reference.labels)
    )
