"""The generated deployment in real TF Serving. Skipped without its binary or a Docker engine."""

import re
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager

import pytest

from kerasnames.errors import InputError
from kerasnames.serving import rest
from kerasnames.serving.export import export_stored_model
from kerasnames.serving.reference import PredictRequest
from kerasnames.serving.repository import (
    COMPOSE_FILE_NAME,
    MODELS_CONFIG_FILE_NAME,
    MOUNT_PATH,
    SERVING_IMAGE,
    write_repository,
)
from kerasnames.serving.signatures import DEFAULT_SIGNATURE
from kerasnames.serving.verify import verify_server

SERVER_BINARY = shutil.which("tensorflow_model_server")


def has_docker():
    command = ["docker", "image", "inspect", SERVING_IMAGE]  # the suite never downloads
    return shutil.which("docker") and not subprocess.run(command, capture_output=True).returncode


pytestmark = [
    pytest.mark.service,
    pytest.mark.skipif(
        not (SERVER_BINARY or has_docker()),
        reason=f"needs tensorflow_model_server, or Docker with {SERVING_IMAGE}",
    ),
]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def start_server(repository, batching):
    """Start the server with the compose file's flags, on a free port."""
    flag_pattern = r"^[ #]*- (--.*)" if batching else r"^ *- (--.*)"
    flags, port = (
        re.findall(flag_pattern, (repository / COMPOSE_FILE_NAME).read_text(), re.M),
        find_free_port(),
    )
    name = f"kerasnames-test-{uuid.uuid4().hex[:8]}"
    if SERVER_BINARY:
        config = repository / MODELS_CONFIG_FILE_NAME
        config.write_text(config.read_text().replace(f'"{MOUNT_PATH}/', f'"{repository}/'))
        flags = [flag.replace(f"={MOUNT_PATH}/", f"={repository}/") for flag in flags]
        command = [SERVER_BINARY, f"--port={find_free_port()}", f"--rest_api_port={port}"]
    else:
        options = [f"--publish=127.0.0.1:{port}:8501", f"--volume={repository}:{MOUNT_PATH}:ro"]
        command = ["docker", "run", "--rm", f"--name={name}", *options, SERVING_IMAGE]
    with subprocess.Popen([*command, *flags]) as process:
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            if not SERVER_BINARY:
                subprocess.run(["docker", "rm", "--force", name])
            process.kill()


def verify_once_loaded(version_directory, server):
    for _ in range(60):
        try:
            return verify_server(version_directory, server)
        except InputError:
            time.sleep(1)
    return verify_server(version_directory, server)


@pytest.mark.parametrize("batching", [False, True])
def test_server_predicts_raw_names_and_loads_new_version(version_directory, batching):
    repository = version_directory.parent.parent
    write_repository(repository)

    with start_server(repository, batching) as server:
        assert verify_once_loaded(version_directory, server)["largest_difference"] < 1e-4

        large_request = PredictRequest(
            DEFAULT_SIGNATURE, [b"Nowak", b"\xff", b"a" * 2**20] + [b"Ng"] * 1000
        )
        statuses = rest.predict(rest.build_predict_url(server, version_directory), large_request)[
            "status"
        ]
        assert statuses == ["ok", "no_letters", "too_long"] + ["ok"] * 1000

        assert verify_once_loaded(export_stored_model(version_directory), server)[
            "version"
        ].endswith("2")
