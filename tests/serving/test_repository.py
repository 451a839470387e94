import re
from pathlib import Path

import pytest
import yaml
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from kerasnames.serving import repository as repository_module
from kerasnames.serving.repository import (
    BATCHING_CONFIG_FILE_NAME,
    COMPOSE_FILE_NAME,
    MODELS_CONFIG_FILE_NAME,
    check_serving_config,
    find_repository,
    write_repository,
)


def add_model(repository, name, version="1"):
    (repository / name / version).mkdir(parents=True)
    (repository / name / version / "saved_model.pb").touch()
    write_repository(repository)


def read_listed_models(repository):
    config = text_format.Parse(
        (repository / MODELS_CONFIG_FILE_NAME).read_bytes().decode(), ModelServerConfig()
    )
    return {entry.name: entry.base_path for entry in config.model_config_list.config}


def test_write_repository_lists_every_servable_model(tmp_path):
    names = ["origin", "prénoms", "it's } #1 $x"]
    for name in names:
        add_model(tmp_path, name)
    add_model(tmp_path, "waiting", "unexported-1")

    assert read_listed_models(tmp_path) == {name: f"/models/{name}" for name in names}
    assert check_serving_config(tmp_path / names[2], tmp_path) is None


@pytest.mark.parametrize(
    "file", [MODELS_CONFIG_FILE_NAME, BATCHING_CONFIG_FILE_NAME, COMPOSE_FILE_NAME]
)
@pytest.mark.parametrize("edit", [lambda text: text + b"# mine\n", lambda text: b"\xff"])
def test_write_repository_preserves_edited_file(tmp_path, file, edit):
    add_model(tmp_path, "first")
    edited = edit((tmp_path / file).read_bytes())
    (tmp_path / file).write_bytes(edited)

    add_model(tmp_path, "second")

    assert (tmp_path / file).read_bytes() == edited
    assert bool(check_serving_config(tmp_path / "second", tmp_path)) == (
        file == MODELS_CONFIG_FILE_NAME
    )


@pytest.mark.parametrize("name", ["names [old]", "a\\b", "a\nb", ".hidden"])
def test_write_repository_omits_unloadable_name_with_note(tmp_path, name):
    add_model(tmp_path, name)

    assert not read_listed_models(tmp_path)
    assert "Rename it" in check_serving_config(tmp_path / name, tmp_path)


def test_write_repository_lists_only_symlinks_inside_repository(tmp_path):
    repository = tmp_path / "saved_models"
    add_model(tmp_path / "elsewhere", "far")
    add_model(repository, "near")
    (repository / "alias").symlink_to("near")
    (repository / "away").symlink_to("../elsewhere/far")
    write_repository(repository)

    assert set(read_listed_models(repository)) == {"alias", "near"}
    assert "cannot follow" in check_serving_config(repository / "away")


@pytest.mark.parametrize(
    ("entry", "note"),
    [
        ('base_path: "/srv/first/"', None),
        ('# base_path: "/models/first"', "Add first"),
        ('base_path: "/models/first" {', "does not parse"),
        ('base_path: "/first" model_version_policy { specific { versions: 2 } }', None),
        ('base_path: "/first" model_version_policy { specific { versions: 1 } }', "version 2"),
    ],
)
def test_note_parses_edited_models_config(tmp_path, entry, note):
    add_model(tmp_path, "first", "2")
    (tmp_path / MODELS_CONFIG_FILE_NAME).write_text(
        f"model_config_list {{ config {{\n{entry}\n}} }}"
    )

    actual_note = check_serving_config(tmp_path / "first", tmp_path)

    assert note in actual_note if note else actual_note is None


def test_write_repository_ignores_windows_line_endings(tmp_path):
    add_model(tmp_path, "first")
    (tmp_path / MODELS_CONFIG_FILE_NAME).write_bytes(
        (tmp_path / MODELS_CONFIG_FILE_NAME).read_bytes().replace(b"\n", b"\r\n")
    )

    add_model(tmp_path, "second")

    assert set(read_listed_models(tmp_path)) == {"first", "second"}


def test_note_reports_model_outside_repository(tmp_path):
    add_model(tmp_path / "repository", "first")

    assert "not directly inside" in check_serving_config(
        tmp_path / "other", tmp_path / "repository"
    )


def test_find_repository_requires_saved_models_or_explicit_directory():
    assert find_repository(Path("saved_models/a")) == Path("saved_models")
    assert find_repository(Path("saved_models/a/b")) is None
    assert find_repository(Path("models/a")) is None
    assert find_repository(Path("models/a"), Path("models")) == Path("models")


def test_compose_binds_loopback_and_references_existing_files(tmp_path):
    add_model(tmp_path, "first")
    compose = (tmp_path / COMPOSE_FILE_NAME).read_text()

    assert re.findall(r'"(.*):\d+:\d+"', compose) == ["127.0.0.1"] * 2
    assert re.findall(r"=/models/(.*)", compose) == [
        MODELS_CONFIG_FILE_NAME,
        BATCHING_CONFIG_FILE_NAME,
    ]
    # Compose would make the name from the directory's ASCII letters, and rejects an empty one.
    assert re.search(r"^name: [a-z]+$", compose, re.M)


def test_batching_queue_holds_largest_request(tmp_path):
    write_repository(tmp_path)
    pairs = re.findall(
        r"^(\w+) \{ value: (\d+) \}$", (tmp_path / BATCHING_CONFIG_FILE_NAME).read_text(), re.M
    )
    sizes = {name: int(value) for name, value in pairs}

    queue = sizes["max_execution_batch_size"] * sizes["max_enqueued_batches"]
    assert sizes["max_execution_batch_size"] <= sizes["max_batch_size"] <= queue


def test_compose_disables_batching_by_default(tmp_path):
    write_repository(tmp_path)
    flags = yaml.safe_load((tmp_path / COMPOSE_FILE_NAME).read_text())["services"]["serving"][
        "command"
    ]

    assert flags and not any("batching" in flag for flag in flags)


def test_export_updates_image_in_unedited_compose_file(tmp_path):
    older_compose = repository_module._COMPOSE_CONFIG.replace("2.22.0", "2.19.0")
    (tmp_path / COMPOSE_FILE_NAME).write_text(repository_module._add_checksum_header(older_compose))
    add_model(tmp_path, "names")

    services = yaml.safe_load((tmp_path / COMPOSE_FILE_NAME).read_text())["services"]
    assert services["serving"]["image"] == "tensorflow/serving:2.22.0"
    assert check_serving_config(tmp_path / "names", tmp_path) is None


@pytest.mark.parametrize(
    ("tag", "is_outdated"), [("2.19.0", True), ("2.9.3-gpu", True), ("2.23.0", False)]
)
def test_edited_compose_file_with_older_image_gets_note(tmp_path, tag, is_outdated):
    content = (
        f"# tensorflow/serving:1.0\nservices:\n  serving:\n    image: tensorflow/serving:{tag}\n"
    )
    (tmp_path / COMPOSE_FILE_NAME).write_text(content)
    add_model(tmp_path, "names")
    note = check_serving_config(tmp_path / "names", tmp_path) or ""

    assert (tmp_path / COMPOSE_FILE_NAME).read_text() == content
    assert (f"still runs TF Serving {tag}," in note) == bool(note) == is_outdated
