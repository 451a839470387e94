"""Verify a version: its checksums, its compatibility with TF Serving, and its predictions."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kerasnames.bundle.store import SAVED_MODEL_PATH, check_files
from kerasnames.errors import InputError
from kerasnames.serving import rest
from kerasnames.serving.reference import Outputs, PredictRequest, ReferencePredictions
from kerasnames.serving.signatures import (
    ALLOWED_OPS,
    DEFAULT_SIGNATURE,
    PROBABILITIES,
    read_ops,
    read_signatures,
)

_LIBRARY_FILE_NAMES = ("libtensorflow_cc.so.2", "libtensorflow_cc.2.dylib")
_TIMEOUT_SECONDS = 300


def find_tensorflow_directory() -> Path | None:
    """Return TensorFlow's package directory without importing it, or None if it is missing."""
    spec = find_spec("tensorflow")
    return Path(spec.origin).parent if spec and spec.origin else None


def find_c_library() -> Path | None:
    """Return the path of libtensorflow_cc, or None if this platform's TensorFlow lacks it."""
    package_directory = find_tensorflow_directory()
    if package_directory is None:
        raise InputError("Running a SavedModel needs TensorFlow. Install it, or use --server.")
    return next(
        filter(Path.exists, (package_directory / name for name in _LIBRARY_FILE_NAMES)), None
    )


class VerificationProcess:
    """A subprocess that runs a SavedModel once; see `serving.runtime`.

    It starts to load TensorFlow's C library on construction, so create it early.
    """

    def __init__(self, library_path: Path | None = None) -> None:
        script_path = Path(__file__).with_name("runtime.py")
        self._process = subprocess.Popen(
            [sys.executable, "-P", script_path, library_path or find_c_library() or ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"},
        )

    def __enter__(self) -> "VerificationProcess":
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()

    def run(
        self, version_directory: Path, requests: Sequence[PredictRequest]
    ) -> tuple[str, list[Outputs]]:
        """Return a description of the runtime, and the outputs for each of `requests`."""
        signatures_by_name = read_signatures(version_directory)
        signatures = [signatures_by_name[request.signature] for request in requests]
        encoded_requests = [
            {
                "input": signature.input,
                "outputs": list(signature.outputs.values()),
                "names": [name.hex() for name in request.names],
            }
            for request, signature in zip(requests, signatures, strict=True)
        ]
        report = self._submit_job(
            {"directory": str(version_directory.resolve()), "requests": encoded_requests}
        )
        if "error" in report:
            raise InputError(f"TensorFlow cannot run {version_directory}: {report['error']}")
        return report["runtime"], [
            dict(zip(signature.outputs, values, strict=True))
            for signature, values in zip(signatures, report["results"], strict=True)
        ]

    def _submit_job(self, job: dict[str, Any]) -> dict[str, Any]:
        try:
            stdout, _ = self._process.communicate(json.dumps(job).encode(), _TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            return {"error": f"it did not respond within {_TIMEOUT_SECONDS} s."}
        if self._process.returncode:
            return {"error": f"its process exited with code {self._process.returncode}."}
        return json.loads(stdout.splitlines()[-1])


def verify(version_directory: Path, process: VerificationProcess | None = None) -> dict[str, Any]:
    """Replay the reference predictions in a subprocess, and return the report of `verify --json`.

    Raise InputError if any check fails.
    """
    report = _check_static_properties(version_directory)
    reference = ReferencePredictions.read(version_directory)
    requests = [*reference.list_requests(), PredictRequest(DEFAULT_SIGNATURE, [])]
    with process or VerificationProcess() as running_process:
        runtime, outputs = running_process.run(version_directory, requests)
    return report | _compare_outputs(version_directory, runtime, reference, requests, outputs)


def verify_server(
    version_directory: Path, server: str, timeout_seconds: float = rest.TIMEOUT_SECONDS
) -> dict[str, Any]:
    """Replay the reference predictions against a running TF Serving."""
    report, url = (
        _check_static_properties(version_directory),
        rest.build_predict_url(server, version_directory),
    )
    reference = ReferencePredictions.read(version_directory)
    requests = reference.list_requests()
    outputs = [rest.predict(url, request, timeout_seconds) for request in requests]
    return report | _compare_outputs(
        version_directory, f"the server at {url}", reference, requests, outputs
    )


def _check_static_properties(version_directory: Path) -> dict[str, Any]:
    """Check the checksums, ops and signatures, which does not need TensorFlow."""
    manifest = check_files(version_directory)
    if SAVED_MODEL_PATH not in manifest["files"]:
        raise InputError(
            f"{version_directory} has no SavedModel yet. Create it with `kerasnames export`."
        )
    ops, signatures = read_ops(version_directory), read_signatures(version_directory)
    problems = [f"it uses the op {op}, which is not allowed" for op in sorted(ops - ALLOWED_OPS)]
    for name in (DEFAULT_SIGNATURE, PROBABILITIES):
        if name not in signatures:
            problems.append(f"it has no signature {name} that takes names")
        else:
            unbatched_outputs = signatures[name].unbatched_outputs
            problems += [f"{key} lacks the batch dimension" for key in unbatched_outputs]
    if problems:
        raise InputError(
            f"{version_directory} is incompatible with TF Serving: {'; '.join(problems)}."
        )
    return {"version": str(version_directory), "files": len(manifest["files"]), "ops": sorted(ops)}


def _compare_outputs(
    version_directory: Path,
    runtime: str,
    reference: ReferencePredictions,
    requests: Sequence[PredictRequest],
    outputs: Sequence[Outputs],
) -> dict[str, Any]:
    """Compare `outputs` with `reference`. `runtime` describes the runtime that produced them."""
    try:
        max_error = max(map(reference.check_outputs, requests, outputs))
    except (ValueError, KeyError, TypeError) as error:
        problem = f"it returns no {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"The reference predictions of {version_directory} are not reproduced by {runtime}: "
            f"{problem}."
        ) from None
    name_count = len(reference.predictions)
    return {"runtime": runtime, "names": name_count, "largest_difference": max_error}
