"""Reading a stored model and writing it again loses nothing, whatever its fields are named."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from kerasnames.bundle.model import DataSummary, Metadata, SearchSummary, SelectionResult
from kerasnames.bundle.store import (
    ASSETS_DIRECTORY,
    NORMALISER_PATH,
    WEIGHTS_PATH,
    read_manifest,
    read_model,
    read_stored_metadata,
    write_assets,
)
from kerasnames.bundle.versions import PRETRAINED_DIRECTORY, list_pretrained_models
from kerasnames.records import deserialize_record, serialize_record


def assert_round_trip_is_lossless(version_directory, output_directory):
    write_assets(read_model(version_directory), output_directory)
    original, rewritten = read_manifest(version_directory), read_manifest(output_directory)
    # `read_stored_metadata` corrects two stored means. Every other value must be unchanged.
    corrected_scores = read_stored_metadata(original)["scores"]
    for key in ("balanced_accuracy", "macro_f1", "untested_labels"):
        for score_key in {key, f"{key}_interval"} & corrected_scores.keys():
            original["about"]["scores"][score_key] = corrected_scores[score_key]

    for key in original.keys() - {"files", "checksum", "settings", "format"}:
        assert rewritten[key] == original[key], key
    assert rewritten["settings"].items() >= original["settings"].items()

    rewritten_tensors = load_file(output_directory / WEIGHTS_PATH)
    original_tensors = load_file(version_directory / WEIGHTS_PATH)
    if not original["ngram_bits"] and original["format"] < 3:  # a scale of 0 for the absent branch
        original_tensors["blend"] = original_tensors["blend"][:1]
    for name, tensor in original_tensors.items():
        np.testing.assert_array_equal(rewritten_tensors[name], tensor, name, strict=True)

    # Format 1 stored the same table with other whitespace.
    original_table = json.loads((version_directory / NORMALISER_PATH).read_bytes())
    assert json.loads((output_directory / NORMALISER_PATH).read_bytes()) == original_table

    # Only an export writes the warm-up requests and the reference predictions.
    excluded_suffixes = (
        WEIGHTS_PATH,
        NORMALISER_PATH,
        "warmup_requests",
        "reference_predictions.json",
    )
    for path, checksum in original["files"].items():
        if path.startswith(ASSETS_DIRECTORY) and not path.endswith(excluded_suffixes):
            assert rewritten["files"][path] == checksum, path


def test_write_assets_preserves_frozen_model(frozen_directory, tmp_path):
    assert_round_trip_is_lossless(frozen_directory, tmp_path)


@pytest.mark.parametrize("name", list_pretrained_models())
def test_write_assets_preserves_pretrained_model(name, tmp_path):
    assert_round_trip_is_lossless(PRETRAINED_DIRECTORY / name, tmp_path)


def test_metadata_preserves_every_optional_key():
    """The stored models do not use every key, so this test lists them all."""
    data = {"source": "a", "credit": "b", "fingerprint": "c", "rows": 3, "names": 2}
    data |= {"names_per_label": [1, 1], "columns": {"name": "Kunde"}}
    selection = {"kept": "tuned", "reason": "d", "difference": 0.1, "interval": [0.0, 0.2]}
    card_keys = ("title", "summary", "meaning", "labels", "statuses", "held_out", "gaps", "tables")
    stored = {
        "data": data | {"started_from": data},
        "seed": 1,
        "libraries": {"keras": "3"},
        "device": "CPU",
        "scores": {"rows": 2},
        "unscored": "e",
        "calibration": {"names": 2, "prior": [0.5, 0.5], "quantiles": [0.1], "shares_error": 0.2},
        "history": [{"epoch": 1, "loss": 0.3}],
        "refitted": True,
        "cut_short": False,
        "search": {"trials": 4, "metric": "accuracy", "score": None, "against_defaults": selection},
        "card": {key: key for key in card_keys},
        "takes": ["given"],
        "label_maps": {"regions": {"a": "b"}},
    }

    metadata = deserialize_record(Metadata, stored)

    assert metadata.search == SearchSummary(
        4, "accuracy", None, SelectionResult(*selection.values())
    )
    assert metadata.data == DataSummary(*data.values(), DataSummary(*data.values()))
    assert serialize_record(metadata, omit_unset=True) == stored
