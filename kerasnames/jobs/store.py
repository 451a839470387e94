"""The directory of a resumable `tune` or `compare` job.

    ROOT/lock
    ROOT/report.html, ...     copies of the latest job's reports
    ROOT/jobs/ID/job.json     the job's identity and state

ID is a hash of the *identity*: the data and every option that defines the job. A change to either
starts another job. Files are written atomically, so a killed job keeps its last complete state.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from filelock import FileLock, Timeout

from kerasnames.errors import InputError
from kerasnames.files import write_atomically, write_text

FORMAT = 1

Identity = dict[str, Any]


class JobStore:
    def __init__(self, root_directory: Path, identity: Identity) -> None:
        self.root_directory = root_directory
        self.directory = get_job_directory(root_directory, identity)
        self._identity = identity
        state_paths = root_directory.glob("jobs/*/job.json")
        self.has_other_jobs = any(path.parent != self.directory for path in state_paths)
        self.directory.mkdir(parents=True, exist_ok=True)
        for temporary_path in root_directory.rglob(".*.partial"):  # left by a killed process
            temporary_path.unlink()

    @contextmanager
    def read_state(self) -> Iterator[dict[str, Any]]:
        """Yield the saved state, which is empty for a new job.

        A parsing error or a missing key within the block is reported as a corrupt job.
        """
        try:
            path = self.directory / "job.json"
            state = json.loads(path.read_bytes()) if path.exists() else {"format": FORMAT}
            if state["format"] > FORMAT:
                raise InputError(f"A newer kerasnames wrote {self.directory}. Upgrade kerasnames.")
            yield {key: value for key, value in state.items() if key not in ("format", "identity")}
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
            raise InputError(
                f"The job in {self.directory} is corrupt ({error}). "
                "Move that directory away to start the job from scratch."
            ) from None

    def save_state(self, state: dict[str, Any]) -> None:
        self.save_json("job.json", {"format": FORMAT, "identity": self._identity, **state})

    def save_json(self, relative_path: str, content: Any) -> None:
        path = self.directory / relative_path
        path.parent.mkdir(exist_ok=True)
        write_text(path, json.dumps(content))

    def save_tensors(
        self, relative_path: str, tensors: dict[str, np.ndarray], metadata: dict[str, Any]
    ) -> None:
        path = self.directory / relative_path
        path.parent.mkdir(exist_ok=True)
        content = safetensors.numpy.save(tensors, {"facts": json.dumps(metadata)})
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)

    def load_tensors(
        self, relative_path: str
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]] | None:
        """Return what `save_tensors` saved, or None if the file is missing or unreadable."""
        try:
            with safetensors.safe_open(self.directory / relative_path, "numpy") as file:
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                return tensors, json.loads(file.metadata()["facts"])
        except (OSError, safetensors.SafetensorError):
            return None

    def write_report_file(self, file_name: str, text: str) -> None:
        """Write a file for the user into the job's directory and into the root directory."""
        for directory in (self.directory, self.root_directory):
            write_text(directory / file_name, text)

    def change_identity(self, identity: Identity) -> None:
        """Move the job to the directory of `identity`."""
        self.directory = self.directory.rename(get_job_directory(self.root_directory, identity))
        self._identity = identity


def get_job_directory(root_directory: Path, identity: Identity) -> Path:
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return root_directory / "jobs" / digest[:12]


@contextmanager
def open_job_store(root_directory: Path, identity: Identity) -> Iterator[JobStore]:
    """Open the job with `identity`, and lock `root_directory` against other processes."""
    root_directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(root_directory / "lock", blocking=False)  # released if its process is killed
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another process is running a job in {root_directory}. Wait for it to finish, or pass "
            "another --out."
        ) from None
    try:
        yield JobStore(root_directory, identity)
    finally:
        lock.release()
