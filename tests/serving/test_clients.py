"""The clients in docs/serving.md, run against mocks on loopback that hold a real SavedModel."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc
from tensorflow_serving.config.model_server_config_pb2 import ModelConfigList

import kerasnames
from kerasnames.serving.signatures import DEFAULT_SIGNATURE, INPUT_NAME

PAGE = (Path(__file__).parents[2] / "docs" / "serving.md").read_text("utf-8")
BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```", PAGE, re.M | re.S)
[CONFIG] = text_format.Parse(dict(BLOCKS)[""], ModelConfigList()).config
ROUTE = re.compile(r"/v1/models/(?P<name>[^/:]+)(/versions/1|/labels/(?P<label>\w+))?(:predict)?")


def find_client_examples(language):
    return [
        code
        for block_language, code in BLOCKS
        if block_language == language and "localhost:" in code
    ]


@pytest.fixture
def rest_address(mock_server, exported_directory, load_saved_model, decode_names, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    run = load_saved_model(exported_directory)

    def respond(request):
        route = ROUTE.fullmatch(mock_server.paths[-1])
        if not route or route["name"] != CONFIG.name:
            return 404, {"error": "Servable not found"}
        if route["label"] and route["label"] not in CONFIG.version_labels:
            return 400, {"error": "Unrecognized servable version label"}
        if not mock_server.paths[-1].endswith(":predict"):
            return 200, {"model_version_status": [{"version": "1", "state": "AVAILABLE"}]}
        names = decode_names(request.get("inputs") or request["instances"])
        outputs = run(request.get("signature_name", DEFAULT_SIGNATURE), names)
        key = "outputs" if "inputs" in request else "predictions"
        if len(outputs) == 1:  # TF Serving omits the name of a single output
            return 200, {key: outputs.popitem()[1]}
        rows = [dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True)]
        return 200, {key: outputs if "inputs" in request else rows}

    mock_server.respond = respond
    return f"127.0.0.1:{mock_server.server_port}"


@pytest.fixture
def grpc_address(exported_directory, load_saved_model):
    run = load_saved_model(exported_directory)

    class Service(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            assert (request.model_spec.name, list(request.inputs)) == (CONFIG.name, [INPUT_NAME])
            assert request.inputs[INPUT_NAME].dtype == tf.string
            signature = request.model_spec.signature_name or DEFAULT_SIGNATURE
            outputs = run(signature, tf.make_ndarray(request.inputs[INPUT_NAME]))
            tensors = {key: tf.make_tensor_proto(column) for key, column in outputs.items()}
            return predict_pb2.PredictResponse(outputs=tensors)

    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{port}"
    server.stop(None).wait()


def test_version_labels_refer_to_loaded_versions():
    assert {*CONFIG.version_labels.values()} <= {*CONFIG.model_version_policy.specific.versions}


def test_python_clients_print_predictions(exported_directory, rest_address, grpc_address, capsys):
    for code in find_client_examples("python"):
        exec(code.replace("localhost:8501", rest_address).replace("localhost:8500", grpc_address))

    expected = kerasnames.load(exported_directory).predict(["Kowalski", "Nguyễn"]).tolist()
    assert capsys.readouterr().out.splitlines() == [str(expected)] * 2


def test_grpc_client_sends_string_tensor_for_empty_batch(grpc_address, capsys):
    (code,) = [code for code in find_client_examples("python") if "grpc" in code]
    exec(code.replace("localhost:8500", grpc_address).replace('["Kowalski", "Nguyễn"]', "[]"))

    assert capsys.readouterr().out == "[]\n"


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_shell_clients_match_predictor(exported_directory, rest_address, tmp_path):
    shutil.copytree(exported_directory, tmp_path / "saved_models" / CONFIG.name / "1")
    script = "".join(find_client_examples("sh")).replace("localhost:8501", rest_address)
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    result = subprocess.run(
        ["sh", "-ec", 'curl() { command curl --fail -w "\\n" "$@"; }\n' + script],
        cwd=tmp_path,
        env=os.environ | {"PATH": search_path},
        capture_output=True,
        encoding="utf-8",
    )

    assert result.returncode == 0, result.stderr
    assert "saved_models/names/1 passed" in result.stdout
    status, prediction_response, probability_response, labelled = map(
        json.loads, re.findall(r"^\{.*", result.stdout, re.M)
    )
    predictor = kerasnames.load(exported_directory)
    assert status["model_version_status"]
    assert [row["status"] for row in prediction_response["predictions"]] == ["ok", "no_letters"]
    assert probability_response["predictions"] == pytest.approx(
        predictor.predict_proba(["Nguyễn"]), abs=1e-4
    )
    assert labelled["predictions"][0]["prediction"] == predictor.predict(["Kowalski"])[0]
