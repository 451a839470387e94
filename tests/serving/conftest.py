import base64
import json
import shutil
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from kerasnames.serving.export import export
from kerasnames.serving.runtime import GraphSession
from kerasnames.serving.signatures import read_signatures


def to_list(array):
    """Convert an output array to nested lists, with bytes decoded."""
    is_string = array.dtype == object
    return (np.vectorize(bytes.decode, [object])(array) if is_string else array).tolist()


@pytest.fixture(scope="session")
def exported_directory(make_random_model, tmp_path_factory):
    """The version directory of `tiny_model`, shared by all tests. Do not modify it."""
    # A new instance, because other tests call `prepare` on `tiny_model`, which changes rounding.
    model = make_random_model()
    return export(model, tmp_path_factory.mktemp("work") / "saved_models" / "tiny")


@pytest.fixture
def version_directory(exported_directory, tmp_path):
    """A copy of `exported_directory` that the test may modify."""
    return shutil.copytree(exported_directory, tmp_path / "saved_models" / "tiny" / "1")


@pytest.fixture(scope="session")
def load_saved_model():
    """Load a SavedModel as a function from a signature and names to its outputs."""

    def load(directory):
        session, signatures = GraphSession(str(directory)), read_signatures(directory)

        def run(signature, names):
            tensors = signatures[signature].outputs
            values = session.run(
                signatures[signature].input, np.array(names, object), tensors.values()
            )
            return dict(zip(tensors, map(to_list, values), strict=True))

        return run

    return load


@pytest.fixture(scope="session")
def build_saved_model(load_saved_model, tmp_path_factory):
    """Save the graph of `build(model, tables, names)`; return its directory and run function."""
    from kerasnames.serving.graph import save_graph

    def save_and_load(build, model):
        directory = tmp_path_factory.mktemp("graph")
        save_graph(partial(build, model), directory)
        return directory, load_saved_model(directory)

    return save_and_load


@pytest.fixture(scope="session")
def decode_names():
    """Decode the names of a REST request, some of which are in base64."""
    return lambda names: [
        instance if type(instance) is str else base64.b64decode(instance["b64"])
        for instance in names
    ]


@pytest.fixture
def mock_server():
    """An HTTP server that responds with `.respond(request)`, and records each path in `.paths`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.paths.append(self.path)
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            status_code, body = server.respond(request)
            self.send_response(status_code)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        do_GET = do_POST

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
