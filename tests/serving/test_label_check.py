"""Every export checks the labels of the version that it replaces."""

import pytest

from kerasnames.bundle.store import read_manifest, write_assets
from kerasnames.errors import InputError
from kerasnames.serving import export


@pytest.fixture(autouse=True)
def skip_saved_model(monkeypatch):
    monkeypatch.setattr(export, "_write_verified_version", write_assets)


@pytest.mark.parametrize("has_explicit_out", [False, True])
@pytest.mark.parametrize("source_name", ["1", "unexported-3"])
def test_export_into_own_directory_checks_labels(
    make_random_model, tmp_path, source_name, has_explicit_out
):
    write_assets(make_random_model(("a", "b")), tmp_path / source_name)
    write_assets(make_random_model(("x", "y")), tmp_path / "2")
    output_directory = tmp_path if has_explicit_out else None

    with pytest.raises(InputError, match="would keep only 0 of those 2"):
        export.export_stored_model(tmp_path / source_name, output_directory)
    assert not (tmp_path / "3").exists()
    version = export.export_stored_model(tmp_path / source_name, output_directory, new_labels=True)
    assert (version.name, read_manifest(version)["labels"]) == ("3", ["a", "b"])


def test_rollback_with_same_classes_ignores_reject_labels(make_random_model, tmp_path):
    write_assets(make_random_model(("a", "b")), tmp_path / "1")
    write_assets(make_random_model(("a", "b"), reject_labels=("x", "y", "z")), tmp_path / "2")

    assert export.export_stored_model(tmp_path / "1").name == "3"
