"""Reading a model fails with the name of any corrupt or edited file."""

import json
import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasnames.bundle import store
from kerasnames.bundle.model import Metadata
from kerasnames.bundle.store import (
    MANIFEST_PATH,
    check_files,
    read_manifest,
    read_model,
    write_assets,
)
from kerasnames.errors import InputError

REQUIRED_PATHS = [MANIFEST_PATH, store.WEIGHTS_PATH, store.TOKENIZER_PATH, store.NORMALISER_PATH]
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda children: (
        st.lists(children, max_size=2) | st.dictionaries(st.text(max_size=3), children)
    ),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def intact_directory(tiny_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("intact")
    write_assets(tiny_model, directory)
    return directory


@pytest.fixture
def version_directory(intact_directory, tmp_path):
    return shutil.copytree(intact_directory, tmp_path / "1")


@pytest.mark.parametrize("relative_path", REQUIRED_PATHS)
@pytest.mark.parametrize(
    "corrupt_file",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(path.read_bytes() * 2),
        lambda path: path.write_bytes(b"[" * 100_000),
    ],
    ids=["missing", "empty", "truncated", "doubled", "nested"],
)
def test_read_model_names_corrupt_file(version_directory, relative_path, corrupt_file):
    corrupt_file(version_directory / relative_path)

    with pytest.raises(InputError, match=f"corrupt: {relative_path}"):
        read_model(version_directory)


@given(st.data())
def test_read_manifest_rejects_any_edit(intact_directory, tmp_path_factory, data):
    original = read_manifest(intact_directory)
    container = edited = read_manifest(intact_directory)
    while True:  # descend to a random entry
        key = data.draw(
            st.sampled_from([*container] if type(container) is dict else range(len(container)))
        )
        if not (
            container[key] and type(container[key]) in (dict, list) and data.draw(st.booleans())
        ):
            break
        container = container[key]
    container[key] = data.draw(JSON_VALUES.filter(lambda value: value != container[key]))
    if data.draw(st.booleans()):
        del container[key]
    directory = tmp_path_factory.getbasetemp() / "edited"
    (directory / store.ASSETS_DIRECTORY).mkdir(parents=True, exist_ok=True)
    (directory / MANIFEST_PATH).write_text(json.dumps(edited))

    assert edited != original
    with pytest.raises(InputError, match=r"corrupt|Upgrade"):
        read_manifest(directory)


def test_read_model_rejects_reordered_labels(version_directory):
    manifest = read_manifest(version_directory)
    manifest["labels"].reverse()
    (version_directory / MANIFEST_PATH).write_text(json.dumps(manifest))

    with pytest.raises(InputError, match="does not match its checksum"):
        read_model(version_directory)


def test_check_files_accepts_windows_line_endings(version_directory, intact_directory):
    for path in (*version_directory.glob("*/*.json"), version_directory / store.CARD_PATH):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))

    assert check_files(version_directory) == check_files(intact_directory)


def test_read_model_accepts_scores_with_non_string_keys(tiny_model, tmp_path):
    metadata = Metadata(scores={"rows": 2, "by_length": {2: 0.5, 10: (1, 2)}})
    write_assets(replace(tiny_model, metadata=metadata), tmp_path)

    assert read_model(tmp_path).metadata.scores == {
        "rows": 2,
        "by_length": {"2": 0.5, "10": [1, 2]},
    }


def test_read_model_requests_upgrade_for_unknown_setting(version_directory):
    manifest = read_manifest(version_directory)
    manifest["settings"]["optimizer"] = "lion"
    manifest["checksum"] = store._compute_manifest_checksum(manifest)
    (version_directory / MANIFEST_PATH).write_text(json.dumps(manifest))

    with pytest.raises(InputError, match="Upgrade kerasnames"):
        read_model(version_directory)
