"""`verify --server` against a mock on loopback that returns canned responses."""

import socket

import pytest

from kerasnames.errors import InputError
from kerasnames.serving.rest import build_predict_url
from kerasnames.serving.verify import verify_server


@pytest.fixture(scope="module")
def respond_correctly(exported_directory, load_saved_model, decode_names):
    run = load_saved_model(exported_directory)

    def respond(request):
        outputs = run(request["signature_name"], decode_names(request["inputs"]))
        return 200, {"outputs": outputs.get("probabilities", outputs)}

    return respond


def test_verify_server_accepts_matching_model(
    exported_directory, mock_server, respond_correctly, monkeypatch
):
    monkeypatch.setenv("http_proxy", mock_server.url)  # a proxy would be sent the absolute URL
    mock_server.respond = respond_correctly

    report = verify_server(exported_directory, mock_server.url)

    assert set(mock_server.paths) == {"/v1/models/tiny/versions/1:predict"}
    assert mock_server.url in report["runtime"]
    assert report["largest_difference"] < 1e-5


def test_verify_server_rejects_other_model(exported_directory, mock_server, respond_correctly):
    mock_server.respond = lambda request: respond_correctly(
        request | {"inputs": request["inputs"][::-1]}
    )

    with pytest.raises(InputError, match="for 'Smith' it returns the wrong probabilities"):
        verify_server(exported_directory, mock_server.url)


@pytest.mark.parametrize(
    ("status_code", "body", "message"),
    [
        (404, {"error": "Servable not found"}, r"Servable not found.*models\.config"),
        (400, {"error": "Bad\x1b[2J"}, r"HTTP 400\): 'Bad\\x1b"),
        (200, b"<html>", "did not return a TF Serving response"),
        (307, b"", "HTTP 307"),
        (200, {"outputs": 3}, "did not return a TF Serving response"),
        (200, {"outputs": {}}, "returns no 'probabilities'"),
        (200, {"outputs": [[0.5]]}, "has 1 rows for"),
    ],
)
def test_verify_server_explains_invalid_response(
    exported_directory, mock_server, status_code, body, message
):
    mock_server.respond = lambda request: (status_code, body)

    with pytest.raises(InputError, match=message):
        verify_server(exported_directory, mock_server.url)
    assert "/elsewhere" not in mock_server.paths


def test_verify_server_explains_refused_connection_and_timeout(exported_directory):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises(InputError, match="Check that the server is running"):
            verify_server(exported_directory, address, timeout_seconds=0.2)
        listener.listen()
        with pytest.raises(InputError, match=r"did not respond within 0\.2 s"):
            verify_server(exported_directory, address, timeout_seconds=0.2)


@pytest.mark.parametrize(
    ("server", "url"),
    [
        ("localhost:8501", "http://localhost:8501/v1/models/my%20names/versions/3:predict"),
        ("https://host/tf/", "https://host/tf/v1/models/my%20names/versions/3:predict"),
        ("http://host/v1/models/b/labels/live", "http://host/v1/models/b/labels/live:predict"),
        ("http://host/v1/models/b:predict", "http://host/v1/models/b:predict"),
    ],
)
def test_build_predict_url_appends_version_unless_url_names_model(tmp_path, server, url):
    assert build_predict_url(server, tmp_path / "my names" / "3") == url


@pytest.mark.parametrize("server", ["", "file:///a", "http://host:port", "http://me:secret@host"])
def test_build_predict_url_rejects_invalid_address_without_echoing_it(tmp_path, server):
    with pytest.raises(InputError, match=r"^--server takes .*8501\.$"):
        build_predict_url(server, tmp_path / "1")
