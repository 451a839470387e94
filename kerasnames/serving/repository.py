"""Write the files with which TF Serving serves a repository: a directory of model directories.

The first line of each file has a checksum of the rest. A file that does not match its checksum
was edited by the user, and is never overwritten.
"""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path

from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from kerasnames.bundle.store import SAVED_MODEL_PATH
from kerasnames.bundle.versions import DEFAULT_REPOSITORY, find_versions
from kerasnames.files import write_text

MODELS_CONFIG_FILE_NAME = "models.config"
BATCHING_CONFIG_FILE_NAME = "batching.config"
COMPOSE_FILE_NAME = "compose.yaml"
SERVING_IMAGE = (
    "tensorflow/serving:2.22.0"  # the first release that bounds JSON nesting in a request
)
# Matches the image outside a comment. Its groups are the tag, the major and the minor version.
_IMAGE_VERSION_PATTERN = re.compile(
    r"^[^#\n]*tensorflow/serving:((\d+)\.(\d+)[\w.-]*)", re.MULTILINE
)
MOUNT_PATH = "/models"  # the path of the repository in the container

_BATCHING_CONFIG = """\
# A request may hold this many names. It is cut into batches of the execution size.
max_batch_size { value: 65536 }
enable_large_batch_splitting { value: true }
max_execution_batch_size { value: 256 }
max_enqueued_batches { value: 1024 }
# An idle server answers at once; requests share a batch only while all threads are busy.
batch_timeout_micros { value: 0 }
"""

_COMPOSE_CONFIG = f"""\
name: kerasnames
services:
  serving:
    image: {SERVING_IMAGE}
    # TF Serving has no authentication, so only this machine may reach it.
    ports:
      - "127.0.0.1:8500:8500" # gRPC
      - "127.0.0.1:8501:8501" # REST
    volumes:
      - .:{MOUNT_PATH}:ro
    command:
      - --model_config_file={MOUNT_PATH}/{MODELS_CONFIG_FILE_NAME}
      - --model_config_file_poll_wait_seconds=10
      - --allow_version_labels_for_unavailable_models=true
      # Batching suits many small requests from clients that you control. With it, an empty
      # request waits for another, and a tensor of the wrong type fails its whole batch.
      # - --enable_batching=true
      # - --batching_parameters_file={MOUNT_PATH}/{BATCHING_CONFIG_FILE_NAME}
"""


def find_repository(model_directory: Path, repository: Path | None = None) -> Path | None:
    """Return the repository of `model_directory`, or None if it has none.

    That is `repository` if it is set, or else the parent directory if it is named saved_models.
    """
    if repository is not None:
        return repository
    if model_directory.name == "..":
        return None
    parents = (model_directory.parent, model_directory.resolve().parent)
    return next((parent for parent in parents if parent.name == DEFAULT_REPOSITORY.name), None)


def write_repository(repository: Path) -> None:
    """Create or update models.config, batching.config and compose.yaml, unless they are edited."""
    repository.mkdir(parents=True, exist_ok=True)
    _update_file(repository / MODELS_CONFIG_FILE_NAME, lambda: _render_models_config(repository))
    _update_file(repository / BATCHING_CONFIG_FILE_NAME, lambda: _BATCHING_CONFIG)
    _update_file(repository / COMPOSE_FILE_NAME, lambda: _COMPOSE_CONFIG)


def check_serving_config(model_directory: Path, repository: Path | None = None) -> str | None:
    """Return what the user must change to serve the newest version in `model_directory`, if any."""
    repository = find_repository(model_directory, repository)
    if repository is None:
        return None
    notes = (
        _check_models_config(model_directory, repository),
        _check_compose_image(repository / COMPOSE_FILE_NAME),
    )
    return "\n".join(filter(None, notes)) or None


def _check_compose_image(compose_path: Path) -> str | None:
    """Return a note if an edited compose file, which is never rewritten, has an older image."""
    text = compose_path.read_text("utf-8", "replace") if compose_path.is_file() else ""
    (_, *expected_version), *_ = _IMAGE_VERSION_PATTERN.findall(SERVING_IMAGE)
    for tag, *version in _IMAGE_VERSION_PATTERN.findall(text):
        if list(map(int, version)) < list(map(int, expected_version)):
            return (
                f"You have edited {compose_path}, so it still runs TF Serving {tag}, which does "
                f"not bound the nesting of JSON in a request. Set its image to {SERVING_IMAGE}."
            )
    return None


def _check_models_config(model_directory: Path, repository: Path) -> str | None:
    """Return a note if models.config will not serve the newest version in `model_directory`."""
    config_path = repository / MODELS_CONFIG_FILE_NAME
    if not config_path.exists():
        return None
    # The repository may contain the directory under its own name or under that of a symlink.
    candidates = (
        repository / name for name in (model_directory.name, model_directory.resolve().name) if name
    )
    entry_directory = next(
        (path for path in candidates if path.resolve() == model_directory.resolve()), None
    )
    if entry_directory is None:
        return (
            f"{model_directory} is not directly inside {repository}, so "
            f"{MODELS_CONFIG_FILE_NAME} does not list it."
        )
    config_text = config_path.read_text("utf-8", "replace")
    if _is_unedited(config_text):
        problem = _find_load_problem(entry_directory)
        return problem and f"{MODELS_CONFIG_FILE_NAME} does not list {entry_directory}: {problem}"
    change = _describe_required_change(config_text, entry_directory)
    return change and f"You have edited {config_path}, so it was not updated. {change}"


def _find_load_problem(model_directory: Path) -> str | None:
    """Return why TF Serving cannot load `model_directory`, or None if it can.

    The server does not start if models.config lists a model that it cannot load.
    """
    if not model_directory.name.isprintable() or re.search(r"\[.*\]|\\", model_directory.name):
        return "TF Serving cannot load from a name with [ ], \\ or a control character. Rename it."
    if model_directory.name.startswith("."):
        return "it is hidden. Rename it."
    if model_directory.is_symlink() and len(model_directory.readlink().parts) > 1:
        return "the container cannot follow that symlink. Move the directory itself there."
    return None


def _describe_required_change(config_text: str, model_directory: Path) -> str | None:
    """Return the edit that `config_text` needs to serve the newest version, or None."""
    try:
        entries = text_format.Parse(config_text, ModelServerConfig()).model_config_list.config
    except text_format.ParseError as error:
        return f"Fix it, because it does not parse: {error!s:.200}"
    policies = [
        entry.model_version_policy
        for entry in entries
        if Path(entry.base_path).name == model_directory.name
    ]
    if not policies:
        return f"Add {model_directory.name} to it."
    newest_number = max(find_versions(model_directory), default=0)
    if all(
        policy.HasField("specific") and newest_number not in policy.specific.versions
        for policy in policies
    ):
        return (
            f"To serve version {newest_number}, add it to the versions of {model_directory.name}."
        )
    return None


def _render_models_config(repository: Path) -> str:
    """Return a models.config that lists every loadable model with an exported version."""
    config = ModelServerConfig()
    config.model_config_list.SetInParent()
    for model_directory in sorted(repository.glob("*/")):
        has_saved_model = any(
            (path / SAVED_MODEL_PATH).exists() for path in find_versions(model_directory).values()
        )
        if has_saved_model and not _find_load_problem(model_directory):
            config.model_config_list.config.add(
                name=model_directory.name,
                base_path=f"{MOUNT_PATH}/{model_directory.name}",
                model_platform="tensorflow",
            )
    return text_format.MessageToString(config, as_utf8=True)


def _update_file(path: Path, render_content: Callable[[], str]) -> None:
    """Write `render_content()` to `path`, unless the user has edited that file.

    The loop checks the file again after writing, in case a concurrent export has changed it.
    """
    while True:
        current_text = path.read_text("utf-8", "replace") if path.exists() else None
        expected_text = _add_checksum_header(render_content())
        is_edited = current_text is not None and not _is_unedited(current_text)
        if is_edited or current_text == expected_text:
            return
        write_text(path, expected_text)


def _add_checksum_header(content: str) -> str:
    # Existing files are compared with this exact header, so its wording must not change.
    checksum = hashlib.sha256(content.encode()).hexdigest()[:12]
    return f"# kerasnames keeps this file up to date until you edit it. [{checksum}]\n{content}"


def _is_unedited(text: str) -> bool:
    return text == _add_checksum_header(text.partition("\n")[2])
