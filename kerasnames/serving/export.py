"""Export a model as the next version in a model directory. TensorFlow is imported only on use."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from kerasnames.bundle.model import Model
from kerasnames.bundle.store import ASSETS_DIRECTORY, read_model, write_assets
from kerasnames.bundle.versions import (
    DEFAULT_REPOSITORY,
    UNEXPORTED_PREFIX,
    check_same_labels,
    find_versions,
    locate_version,
    publish_version,
)
from kerasnames.errors import InputError
from kerasnames.serving.reference import ReferencePredictions
from kerasnames.serving.verify import VerificationProcess, find_tensorflow_directory, verify


def export(model: Model, model_directory: Path, repository: Path | None = None) -> Path:
    """Publish a newly trained `model` in `model_directory`, and return the version directory.

    Without TensorFlow, the version is `unexported-N`, which `kerasnames export` can complete on
    another machine. If the SavedModel cannot be built, written or verified, the model is also
    stored as `unexported-N`, and InputError is raised.
    """
    if find_tensorflow_directory() is None:
        return publish_version(model_directory, partial(write_assets, model), UNEXPORTED_PREFIX)
    try:
        version_directory = publish_version(
            model_directory, partial(_write_verified_version, model)
        )
    except Exception as error:
        unexported_directory = publish_version(
            model_directory, partial(write_assets, model), UNEXPORTED_PREFIX
        )
        reason = str(error).rstrip(".") or type(error).__name__
        raise InputError(
            f"{reason}. The model was saved to {unexported_directory}: `kerasnames predict` "
            "can read it, and `kerasnames export` can add its SavedModel."
        ) from None
    return _add_to_repository(version_directory, repository)


def preload_tensorflow() -> None:
    """Import TensorFlow ahead of time. If the import fails, `export` reports the error."""
    with suppress(ImportError):
        import tensorflow  # noqa: F401


def export_stored_model(
    model: str | os.PathLike[str],
    model_directory: Path | None = None,
    repository: Path | None = None,
    new_labels: bool = False,
) -> Path:
    """Export the stored `model` as a new version, and return the version directory.

    `model_directory` defaults to the one that contains `model`, where `unexported-N` becomes
    version N. `new_labels` skips the check that the new version keeps the current labels.
    """
    if find_tensorflow_directory() is None:
        raise InputError("Export needs TensorFlow. Install it, or export on another machine.")
    version_directory = locate_version(model)
    stored_model = read_model(version_directory)
    version_name = version_directory.resolve().name
    parent_directory = version_directory.resolve().parent
    unexported_numbers = {
        path.name: number
        for number, path in find_versions(parent_directory, UNEXPORTED_PREFIX).items()
    }
    if model_directory is None and (version_name in unexported_numbers or version_name.isdigit()):
        # Messages show this path, so prefer the unresolved path if it ends in a directory name.
        unresolved_parent = version_directory.parent
        is_same_directory = unresolved_parent.resolve() == parent_directory
        has_name = unresolved_parent.name not in ("", "..")
        model_directory = unresolved_parent if is_same_directory and has_name else parent_directory
    if model_directory is None:  # a pretrained model, or a version copied elsewhere
        model_directory = (repository or DEFAULT_REPOSITORY) / version_name
    if not new_labels:
        check_same_labels(model_directory, stored_model.classes)
    is_in_source_directory = model_directory.resolve() == parent_directory
    number = unexported_numbers.get(version_name) if is_in_source_directory else None
    new_version_directory = publish_version(
        model_directory, partial(_write_verified_version, stored_model), number=number
    )
    return _add_to_repository(new_version_directory, repository)


def _add_to_repository(version_directory: Path, repository: Path | None) -> Path:
    """Update TF Serving's files if `version_directory` is in a repository, and return it."""
    from kerasnames.serving.repository import find_repository, write_repository

    if repository := find_repository(version_directory.parent, repository):
        try:
            write_repository(repository)
        except OSError as error:
            raise InputError(
                f"{version_directory} is ready, but TF Serving's files cannot be written in "
                f"{repository} ({error.strerror}). The next export writes them."
            ) from None
    return version_directory


def _write_verified_version(model: Model, staging_directory: Path) -> None:
    """Write all files of a version into `staging_directory`, and verify them."""
    # The process starts first, so that it loads TensorFlow while the graph is built here.
    with VerificationProcess() as process:
        reference = ReferencePredictions.from_model(model)
        _write_saved_model(model, reference, staging_directory)
        reference.write(staging_directory)
        write_assets(model, staging_directory)
        verify(staging_directory, process)


def _write_saved_model(
    model: Model, reference: ReferencePredictions, staging_directory: Path
) -> None:
    """Write the SavedModel and its warm-up requests into `staging_directory`."""
    try:
        import tensorflow as tf
    except ImportError as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"TensorFlow is installed but cannot be imported ({reason}).") from error

    # Building a `while_loop` would initialise a visible GPU, and hold it until the process exits.
    if tf.config.get_visible_devices("GPU"):
        from joblib.externals.loky import ProcessPoolExecutor

        with ProcessPoolExecutor(1, env={"CUDA_VISIBLE_DEVICES": "-1"}) as executor:
            return executor.submit(_write_saved_model, model, reference, staging_directory).result()

    from kerasnames.serving.graph import build_model_outputs, save_graph, write_warmup_requests

    # TensorFlow can write only to a UTF-8 path in a UTF-8 locale, so the files are copied from a
    # temporary directory.
    with TemporaryDirectory(prefix="kerasnames-") as directory_name:
        temporary_directory = Path(directory_name)
        try:
            save_graph(partial(build_model_outputs, model), temporary_directory)
            (temporary_directory / ASSETS_DIRECTORY).mkdir()
            write_warmup_requests(reference, temporary_directory)
        except tf.errors.OpError as error:  # how TensorFlow reports a full disk
            raise OSError(
                f"Cannot write a SavedModel in {temporary_directory.parent}. "
                "Free disk space there, or set TMPDIR."
            ) from error
        for path in filter(Path.is_file, temporary_directory.rglob("*")):
            target_path = staging_directory / path.relative_to(temporary_directory)
            target_path.parent.mkdir(exist_ok=True)
            target_path.write_bytes(path.read_bytes())
