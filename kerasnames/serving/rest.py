"""Send names to a running TF Serving through its REST API.

Only the address from the user is contacted: no proxy is used and no redirect is followed.
"""

import json
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import quote, urlsplit

from kerasnames.errors import InputError
from kerasnames.serving.reference import Outputs, PredictRequest, encode_instance
from kerasnames.serving.signatures import PROBABILITIES

TIMEOUT_SECONDS = 10.0  # for the connection, and for each read
_MAX_RESPONSE_BYTES = 1 << 26


def build_predict_url(server: str, version_directory: Path) -> str:
    """Return the predict URL of this version, or of the model that the URL `server` names."""
    try:
        parts = urlsplit(server if "://" in server else f"http://{server}")
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or parts.username or parts.query:
        raise InputError(
            "--server takes the plain address of TF Serving's REST port, "
            "such as http://localhost:8501."
        )
    path = quote(parts.path.rstrip("/").removesuffix(":predict"), safe="/%")
    if "/v1/models/" not in path:
        # A numbered version keeps its symlinks, because the server knows it by that path.
        version_directory = (
            version_directory.absolute()
            if version_directory.name.isdigit()
            else version_directory.resolve()
        )
        model_name = quote(version_directory.parent.name, safe="")
        path += f"/v1/models/{model_name}/versions/{quote(version_directory.name)}"
    return f"{parts.scheme}://{parts.netloc}{path}:predict"


def predict(url: str, request: PredictRequest, timeout_seconds: float = TIMEOUT_SECONDS) -> Outputs:
    """Send `request` to `url` and return the outputs. Raise InputError on any other response."""
    body = {
        "signature_name": request.signature,
        "inputs": list(map(encode_instance, request.names)),
    }
    status_code, content = _post(url, json.dumps(body).encode(), timeout_seconds)
    try:
        response = json.loads(content)
        if status_code == HTTPStatus.OK:
            outputs = response["outputs"]  # a signature's only output comes without its name
            return {PROBABILITIES: list(outputs)} if isinstance(outputs, list) else dict(outputs)
        server_error = f"{response['error']!r:.300}"
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(
            f"{url} did not return a TF Serving response (HTTP {status_code}). Check the address."
        ) from None
    message = f"{url} rejected the request (HTTP {status_code}): {server_error}."
    if status_code == HTTPStatus.NOT_FOUND:
        message += " Check that models.config lists the model and serves this version."
    raise InputError(message)


def _post(url: str, body: bytes, timeout_seconds: float) -> tuple[int, bytes]:
    """POST the JSON `body`, and return the status code and content of the response."""
    parts = urlsplit(url)
    connection_class = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    try:
        with closing(connection_class(parts.netloc, timeout=timeout_seconds)) as connection:
            connection.request("POST", parts.path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read(_MAX_RESPONSE_BYTES)
    except TimeoutError:
        problem = f"{url} did not respond within {timeout_seconds:g} s"
    except (OSError, HTTPException, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or type(error).__name__
        problem = f"Cannot reach {url} ({reason})"
    raise InputError(
        f"{problem}. Check that the server is running, and that this is its REST port "
        "(usually 8501)."
    )
