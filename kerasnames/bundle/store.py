"""Write and read the files in a version's `assets.extra` directory, and verify their checksums.

Nothing is pickled, and reading runs no code from the directory. docs/architecture.md describes
the format. Increment FORMAT_VERSION for any change that an earlier release would misread, and
keep reading the earlier formats: tests/bundle/test_frozen.py has models in each.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from kerasnames.bundle.card import render_model_card
from kerasnames.bundle.model import Metadata, Model
from kerasnames.errors import InputError
from kerasnames.models.branch import Branch
from kerasnames.models.custom.branch import GRAPH_FILE_NAME, CustomBranch
from kerasnames.models.custom.frozen import find_disallowed_ops
from kerasnames.models.encoder.branch import EncoderBranch
from kerasnames.models.logits import LogitScaling, Weights
from kerasnames.models.ngrams.branch import NgramBranch
from kerasnames.models.ngrams.hashing import NgramVocabulary
from kerasnames.models.rnn.branch import RnnBranch
from kerasnames.models.rnn.weights import get_weight_shapes
from kerasnames.models.settings import Settings
from kerasnames.records import deserialize_record, serialize_record
from kerasnames.text.normaliser import Normaliser
from kerasnames.text.tokenizer import Tokenizer

FORMAT_VERSION = 3
# These paths are relative to a version directory.
SAVED_MODEL_PATH = "saved_model.pb"
ASSETS_DIRECTORY = "assets.extra"
MANIFEST_PATH = f"{ASSETS_DIRECTORY}/kerasnames.json"
WEIGHTS_PATH = f"{ASSETS_DIRECTORY}/weights.safetensors"
TOKENIZER_PATH = f"{ASSETS_DIRECTORY}/tokenizer.json"
NORMALISER_PATH = f"{ASSETS_DIRECTORY}/normaliser.json"
BLOOM_FILTER_PATH = f"{ASSETS_DIRECTORY}/sketch.bin"  # optional
CARD_PATH = f"{ASSETS_DIRECTORY}/MODEL_CARD.md"
# The SavedModel can be rebuilt from these files and the manifest.
_REQUIRED_PATHS = (WEIGHTS_PATH, TOKENIZER_PATH, NORMALISER_PATH)
_MAX_MANIFEST_BYTES = 1 << 26  # a manifest with 2,000 labels has about 1 MB


def write_assets(model: Model, version_directory: Path) -> None:
    """Write `model` into `version_directory`. The manifest also lists the files already in it."""
    (version_directory / ASSETS_DIRECTORY).mkdir(parents=True, exist_ok=True)
    tensors = {"blend": model.scaling.scales, "offset": model.scaling.offset}
    manifest_entries = {"ngram_bits": None}
    for branch in model.branches:
        serialized = branch.serialize()
        tensors |= serialized.tensors
        manifest_entries |= serialized.manifest_entries
        for file_name, content in serialized.files.items():
            (version_directory / ASSETS_DIRECTORY / file_name).write_bytes(content)
    contiguous_tensors = {name: value.copy(order="C") for name, value in tensors.items()}
    (version_directory / WEIGHTS_PATH).write_bytes(safetensors.numpy.save(contiguous_tensors))
    (version_directory / NORMALISER_PATH).write_bytes(model.normaliser.serialize())
    if model.bloom_filter is not None:
        (version_directory / BLOOM_FILTER_PATH).write_bytes(model.bloom_filter.tobytes())
    (version_directory / CARD_PATH).write_bytes(render_model_card(model).encode())
    _write_manifest(model, manifest_entries, version_directory)


def _write_manifest(
    model: Model, branch_entries: Mapping[str, Any], version_directory: Path
) -> None:
    file_paths = filter(Path.is_file, version_directory.rglob("*"))
    relative_paths = {path.relative_to(version_directory).as_posix() for path in file_paths}
    # The model card has no checksum, so that the user may edit it.
    checksummed_paths = sorted(relative_paths - {MANIFEST_PATH, CARD_PATH})
    manifest: dict[str, Any] = {
        "format": FORMAT_VERSION,
        "settings": model.settings.to_json(),
        "labels": model.classes,
        "reject_labels": model.reject_labels,
        **branch_entries,
        "about": serialize_record(model.metadata, omit_unset=True),
        "files": {
            path: _compute_file_checksum(version_directory / path) for path in checksummed_paths
        },
    }
    # The JSON round trip converts keys to strings, as they will be when the manifest is read.
    manifest["checksum"] = _compute_manifest_checksum(json.loads(json.dumps(manifest)))
    text = json.dumps(manifest, indent=1, ensure_ascii=False, allow_nan=False)
    (version_directory / MANIFEST_PATH).write_bytes(f"{text}\n".encode())


def read_manifest(version_directory: Path) -> dict[str, Any]:
    """Return the parsed manifest. Raise InputError if it is corrupt or its format is too new."""
    try:
        with (version_directory / MANIFEST_PATH).open("rb") as file:
            manifest = json.loads(file.read(_MAX_MANIFEST_BYTES))
        is_newer_format = manifest["format"] > FORMAT_VERSION
    except (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError):
        raise _make_corruption_error(
            version_directory, MANIFEST_PATH, "is missing or unreadable"
        ) from None
    if is_newer_format:
        raise InputError(
            f"{version_directory} is in model format {manifest['format']}, and this release "
            f"reads up to format {FORMAT_VERSION}. Upgrade kerasnames."
        )
    if manifest.get("checksum") != _compute_manifest_checksum(manifest):
        raise _make_corruption_error(
            version_directory, MANIFEST_PATH, "does not match its checksum"
        )
    return manifest


def check_files(
    version_directory: Path, relative_paths: Iterable[str] | None = None
) -> dict[str, Any]:
    """Verify the checksums of `relative_paths` (default: all listed files); return the manifest."""
    manifest = read_manifest(version_directory)
    for relative_path in relative_paths or manifest["files"]:
        _check_file(version_directory, relative_path, manifest)
    return manifest


def read_stored_metadata(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Return the manifest's "about" entry, with its macro-averaged scores corrected.

    Stored scores that list a reject label in `untested_labels` count it as 0 in balanced accuracy
    and macro F1. Both are rescaled here to exclude it.
    """
    about, reject_labels = manifest["about"], manifest.get("reject_labels", ())
    scores = dict(about.get("scores") or {})
    untested_labels = scores.get("untested_labels", ())
    if not (excluded_labels := [label for label in untested_labels if label in reject_labels]):
        return about
    label_count = len(scores["per_class"])
    excluded = [entry for entry in scores["per_class"] if entry["label"] in excluded_labels]
    scale = label_count / (label_count - len(excluded))
    for key, per_class_key in (("balanced_accuracy", "recall"), ("macro_f1", "f1")):
        low, high = scores[f"{key}_interval"]
        high -= sum(entry[per_class_key] is None for entry in excluded) / label_count
        scores[key] *= scale
        scores[f"{key}_interval"] = [low * scale, min(high * scale, 1.0)]
    scores["untested_labels"] = [label for label in untested_labels if label not in reject_labels]
    return about | {"scores": scores}


def read_model(version_directory: Path) -> Model:
    """Read the model and verify its checksums. `serving.verify` checks the SavedModel's files."""
    manifest = check_files(version_directory, _REQUIRED_PATHS)
    try:
        settings = Settings.from_dict(manifest["settings"])
    except InputError as error:
        raise InputError(
            f"{version_directory} has a setting that this release does not support. "
            "Upgrade kerasnames."
        ) from error
    tensors = safetensors.numpy.load((version_directory / WEIGHTS_PATH).read_bytes())
    normaliser = Normaliser.deserialize((version_directory / NORMALISER_PATH).read_bytes())
    branches = _read_branches(version_directory, manifest, settings, tensors)
    # Formats 1 and 2 store a scale for the n-gram branch even if there is none.
    scaling = LogitScaling(tensors["blend"][: len(branches)], tensors["offset"])
    reject_labels = tuple(manifest.get("reject_labels", ()))
    labels = (*manifest["labels"], *reject_labels)
    metadata = deserialize_record(Metadata, read_stored_metadata(manifest))
    bloom_filter = None
    if BLOOM_FILTER_PATH in manifest["files"]:
        _check_file(version_directory, BLOOM_FILTER_PATH, manifest)
        bloom_filter = np.frombuffer((version_directory / BLOOM_FILTER_PATH).read_bytes(), np.uint8)
    return Model(
        settings, labels, normaliser, branches, scaling, metadata, bloom_filter, reject_labels
    )


def _read_branches(
    version_directory: Path, manifest: dict[str, Any], settings: Settings, tensors: Weights
) -> tuple[Branch, ...]:
    tokenizer = Tokenizer(
        settings.tokenizer, (version_directory / TOKENIZER_PATH).read_bytes().decode()
    )
    max_length = manifest["max_length"]
    network: Branch
    if settings.hyperparameters is None:
        weight_names = get_weight_shapes(settings, 0, 0)
        weights = {name: tensors[name] for name in weight_names}
        network = RnnBranch(tokenizer, max_length, settings, weights)
    else:
        paths = (
            f"{ASSETS_DIRECTORY}/{GRAPH_FILE_NAME.format(index)}"
            for index in range(settings.members)
        )
        graphs = tuple(_read_graph(version_directory, path, manifest) for path in paths)
        network = CustomBranch(tokenizer, max_length, graphs)
    branches = (
        network,
        EncoderBranch.from_tensors(tensors),
        _read_ngram_branch(manifest, settings, tensors),
    )
    return tuple(filter(None, branches))


def _read_ngram_branch(
    manifest: dict[str, Any], settings: Settings, tensors: Weights
) -> NgramBranch | None:
    if not manifest["ngram_bits"]:
        return None
    return NgramBranch(
        NgramVocabulary(manifest["ngram_bits"], tensors["ngram_buckets"], settings.ngram_length),
        tensors["ngram_rows"],
        tensors["ngram_scales"],
        tensors["ngram_kernel"],
        damping=float(tensors["ngram_damping"][0]) if "ngram_damping" in tensors else 0.0,
    )


def _read_graph(version_directory: Path, relative_path: str, manifest: dict[str, Any]) -> bytes:
    """Return the frozen graph of a custom network, if it uses only allowed ops."""
    _check_file(version_directory, relative_path, manifest)
    graph = (version_directory / relative_path).read_bytes()
    if disallowed_ops := find_disallowed_ops(graph):
        raise InputError(
            f"The network in {version_directory} uses the op {', '.join(disallowed_ops)}, which "
            "this release does not allow. If a newer release wrote the model, upgrade "
            "kerasnames; otherwise do not trust the model."
        )
    return graph


def _check_file(version_directory: Path, relative_path: str, manifest: dict[str, Any]) -> None:
    if not (version_directory / relative_path).is_file():
        raise _make_corruption_error(version_directory, relative_path, "is missing")
    if _compute_file_checksum(version_directory / relative_path) != manifest["files"].get(
        relative_path
    ):
        raise _make_corruption_error(
            version_directory, relative_path, "does not match its checksum"
        )


def _compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _compute_manifest_checksum(manifest: Mapping[str, Any]) -> str:
    """Return the SHA-256 of all entries but "checksum", independent of order and whitespace."""
    entries = {key: value for key, value in manifest.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(entries, sort_keys=True).encode()).hexdigest()


def _make_corruption_error(version_directory: Path, relative_path: str, problem: str) -> InputError:
    is_custom_graph = relative_path.startswith(f"{ASSETS_DIRECTORY}/network")
    if is_custom_graph or relative_path in (MANIFEST_PATH, BLOOM_FILTER_PATH, *_REQUIRED_PATHS):
        advice = "Restore the directory from a backup, use another version, or train again."
    else:
        advice = "Run `kerasnames export` to write a new version from this version's weights."
    return InputError(
        f"The model in {version_directory} is corrupt: {relative_path} {problem}. {advice}"
    )
