"""Locate and publish the numbered versions in a model directory.

Publishing is atomic: a version is written to a hidden staging directory, which is then renamed.
"""

import os
import shutil
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from kerasnames.bundle.store import ASSETS_DIRECTORY, SAVED_MODEL_PATH, read_manifest
from kerasnames.datasets.labels import match_labels
from kerasnames.errors import InputError
from kerasnames.files import flush_to_disk, remap_error_path
from kerasnames.formatting import format_list

PRETRAINED_DIRECTORY = Path(__file__).parent.parent / "pretrained"
DEFAULT_REPOSITORY = Path("saved_models")
UNEXPORTED_PREFIX = "unexported-"  # the prefix of a version that has no SavedModel yet
_STAGING_PREFIX = ".draft-"
_MAX_STAGING_AGE_SECONDS = 24 * 3600


def list_pretrained_models() -> list[str]:
    """Return the names of the pretrained models in the package."""
    return sorted(path.parent.name for path in PRETRAINED_DIRECTORY.glob(f"*/{ASSETS_DIRECTORY}"))


def find_versions(model_directory: Path, prefix: str = "") -> dict[int, Path]:
    """Return the subdirectories that are named `prefix` plus a number, keyed by that number."""
    paths_by_suffix = {
        path.name.removeprefix(prefix): path for path in model_directory.glob(f"{prefix}*/")
    }
    return {
        int(suffix): path
        for suffix, path in paths_by_suffix.items()
        if suffix.isascii() and suffix.isdigit()
    }


def locate_version(model: str | os.PathLike[str]) -> Path:
    """Return the version directory that `model` refers to, or raise InputError.

    `model` is a version directory, a model directory or the name of a pretrained model. A model
    directory refers to its highest version number, whether or not that version is exported.
    """
    path = Path(model)
    if (path / ASSETS_DIRECTORY).is_dir():
        return path
    if versions := find_versions(path, UNEXPORTED_PREFIX) | find_versions(path):
        return versions[max(versions)]
    if str(model) in list_pretrained_models():
        return PRETRAINED_DIRECTORY / path
    if (path / SAVED_MODEL_PATH).exists():
        problem = f"{path} is a SavedModel without kerasnames' {ASSETS_DIRECTORY} directory"
    elif path.exists():
        problem = f"{path} holds no model"
    else:
        problem = f"There is no model at {path}"
    if not path.is_absolute() and find_versions(DEFAULT_REPOSITORY / path):
        raise InputError(f"{problem}. Did you mean {DEFAULT_REPOSITORY / path}?")
    advice = "Pass a directory that `kerasnames tune` or `train` wrote"
    if pretrained_names := list_pretrained_models():
        advice += f", or a pretrained model: {', '.join(pretrained_names)}"
    raise InputError(f"{problem}. {advice}.")


def create_model_directory(model_directory: Path) -> None:
    """Create `model_directory`, or raise InputError if versions cannot be written to it."""
    if (model_directory / ASSETS_DIRECTORY).exists() or (
        model_directory / SAVED_MODEL_PATH
    ).exists():
        raise InputError(
            f"{model_directory} is one version of a model. Pass its parent directory as --out."
        )
    if model_directory.is_file():
        raise InputError(f"{model_directory} is a file. Pass a directory as --out.")
    model_directory.mkdir(parents=True, exist_ok=True)
    if not os.access(model_directory, os.W_OK):
        raise InputError(f"{model_directory} is read-only. Pass another directory as --out.")


def check_same_labels(model_directory: Path, labels: Sequence[str]) -> None:
    """Raise InputError if the new classes `labels` include under half of the current classes.

    A running server would otherwise switch to an unrelated model. `labels` are compared with the
    newest version, which `load` reads, and with the newest exported version, which a server runs.
    """
    exported_versions = find_versions(model_directory)
    for versions in (
        find_versions(model_directory, UNEXPORTED_PREFIX) | exported_versions,
        exported_versions,
    ):
        for _, version_directory in sorted(versions.items(), reverse=True):
            try:
                current_labels = read_manifest(version_directory)["labels"]
            except InputError:
                continue  # a corrupt version must not prevent training its replacement
            _check_label_overlap(version_directory, current_labels, labels)
            break


def _check_label_overlap(
    version_directory: Path, current_labels: Sequence[str], new_labels: Sequence[str]
) -> None:
    # A current label that is not among `new_labels` gets an index past their end.
    new_label_indices = match_labels(new_labels, current_labels)[1]
    shared_count = int((new_label_indices < len(new_labels)).sum())
    if 2 * shared_count < len(current_labels):
        raise InputError(
            f"{version_directory} has the labels {format_list(current_labels, 5)}, and the new "
            f"model would keep only {shared_count} of those {len(current_labels):,}. A running "
            "server would switch to it. Pass another directory as --out, or add --new-labels if "
            "this is intended."
        )


def publish_version(
    model_directory: Path,
    write: Callable[[Path], object],
    prefix: str = "",
    number: int | None = None,
) -> Path:
    """Call `write` on a staging directory, and rename that to the next version. Return its path.

    The version is named `prefix` plus `number` if that is free, or else plus the next unused
    number. A rename onto a non-empty directory fails, so no version is ever replaced: of two
    concurrent writers, the slower one retries with the following number.
    """
    create_model_directory(model_directory)
    _remove_stale_staging_directories(model_directory)
    staging_directory = model_directory / f"{_STAGING_PREFIX}{uuid.uuid4().hex[:12]}"
    try:
        with remap_error_path(staging_directory, model_directory):
            staging_directory.mkdir()
            write(staging_directory)
            for path in filter(Path.is_file, staging_directory.rglob("*")):
                flush_to_disk(path)
        number = number or _get_next_version_number(model_directory)
        while not _try_rename(
            staging_directory, version_directory := model_directory / f"{prefix}{number}"
        ):
            number = max(number + 1, _get_next_version_number(model_directory))
        return version_directory
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _get_next_version_number(model_directory: Path) -> int:
    return (
        max(
            find_versions(model_directory) | find_versions(model_directory, UNEXPORTED_PREFIX),
            default=0,
        )
        + 1
    )


def _try_rename(staging_directory: Path, version_directory: Path) -> bool:
    """Rename `staging_directory`. Return False if `version_directory` already exists."""
    try:
        staging_directory.rename(version_directory)
    except OSError:
        if version_directory.exists():
            return False
        raise
    return True


def _remove_stale_staging_directories(model_directory: Path) -> None:
    """Remove what killed exports left behind. A recent directory may belong to a running export."""
    for staging_directory in model_directory.glob(f"{_STAGING_PREFIX}*"):
        with suppress(OSError):
            if time.time() - staging_directory.stat().st_mtime > _MAX_STAGING_AGE_SECONDS:
                shutil.rmtree(staging_directory)
