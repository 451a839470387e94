import json
import os
import subprocess
import sys
from contextlib import contextmanager, nullcontext

import pytest
import tensorflow as tf
import typer
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog
from typer.testing import CliRunner

from kerasnames.bundle.store import SAVED_MODEL_PATH, read_manifest, read_model, write_assets
from kerasnames.bundle.versions import locate_version
from kerasnames.cli.export import export as export_command
from kerasnames.errors import InputError
from kerasnames.serving import export as export_module
from kerasnames.serving import verify as verify_module
from kerasnames.serving.graph import WARMUP_PATH
from kerasnames.serving.reference import REFERENCE_PATH, ReferencePredictions
from kerasnames.serving.signatures import DEFAULT_SIGNATURE, PROBABILITIES
from kerasnames.tables.limits import MAX_LABELS


def list_file_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_export_writes_and_checksums_all_files(exported_directory):
    assert list_file_names(exported_directory.parent) == ["1"]
    assert list_file_names(exported_directory.parent.parent) == [
        "batching.config",
        "compose.yaml",
        "models.config",
        "tiny",
    ]
    assert {SAVED_MODEL_PATH, WARMUP_PATH, REFERENCE_PATH, "variables/variables.index"} <= {
        *read_manifest(exported_directory)["files"]
    }


def test_reference_names_cover_every_status(exported_directory):
    statuses = {
        status for status, _ in ReferencePredictions.read(exported_directory).predictions.values()
    }

    assert statuses == {"ok", "empty", "no_letters", "unknown_script", "too_long"}


def test_warmup_requests_cover_both_signatures(exported_directory, load_saved_model):
    run, signatures = load_saved_model(exported_directory), set()
    for record in tf.data.TFRecordDataset(
        str(exported_directory / WARMUP_PATH)
    ).as_numpy_iterator():
        request = PredictionLog.FromString(record).predict_log.request
        names = tf.make_ndarray(request.inputs["name"])
        signatures.add(request.model_spec.signature_name)
        outputs = run(request.model_spec.signature_name, names)
        assert {len(column) for column in outputs.values()} == {len(names)}

    assert signatures == {DEFAULT_SIGNATURE, PROBABILITIES}


def test_export_command_completes_unexported_version(tiny_model, tmp_path, monkeypatch):
    output_directory = tmp_path / "names [é] *"
    with monkeypatch.context() as patch:
        patch.setattr(export_module, "find_tensorflow_directory", lambda: None)
        assert (
            export_module.export(tiny_model, output_directory)
            == locate_version(output_directory)
            == output_directory / "unexported-1"
        )
        with pytest.raises(InputError, match="needs TensorFlow"):
            export_module.export_stored_model(output_directory)
    with pytest.raises(InputError, match="kerasnames export"):
        verify_module.verify(locate_version(output_directory))
    app = typer.Typer()
    app.command()(export_command)

    result = CliRunner().invoke(app, [str(output_directory), "--json"], catch_exceptions=False)

    assert json.loads(result.stdout) == {"version": str(output_directory / "1"), "repository": None}
    assert locate_version(output_directory) == output_directory / "1"
    assert list_file_names(tmp_path) == [output_directory.name]


def test_export_keeps_model_unexported_if_verification_fails(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(verify_module, "ALLOWED_OPS", verify_module.ALLOWED_OPS - {"Tanh"})

    with pytest.raises(InputError, match=r"Tanh.*was saved to"):
        export_module.export(tiny_model, tmp_path)

    assert list_file_names(tmp_path) == ["unexported-1"]
    assert read_model(locate_version(tmp_path)).labels == tiny_model.labels


@contextmanager
def limit_file_size(max_bytes):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_export_names_directory_and_cleans_up_when_disk_is_full(tiny_model, tmp_path):
    with limit_file_size(20_000), pytest.raises(OSError) as raised:
        export_module.export(tiny_model, tmp_path)

    assert raised.value.filename == str(tmp_path)
    assert not list_file_names(tmp_path)


def test_export_keeps_model_unexported_if_saved_model_does_not_fit(
    tiny_model, exported_directory, tmp_path
):
    max_asset_bytes = max(path.stat().st_size for path in exported_directory.glob("assets.extra/*"))

    with (
        limit_file_size(max_asset_bytes),
        pytest.raises(InputError, match=r"TMPDIR\. The model was saved"),
    ):
        export_module.export(tiny_model, tmp_path)

    assert list_file_names(tmp_path) == ["unexported-1"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a name that is not UTF-8")
def test_export_accepts_non_utf8_directory(tiny_model, tmp_path):
    output_directory = tmp_path / os.fsdecode(b"pr\xe9noms")

    assert export_module.export(tiny_model, output_directory) == output_directory / "1"


def test_export_reports_tensorflow_import_error(exported_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(export_module, "find_tensorflow_directory", lambda: tmp_path)
    monkeypatch.setattr(export_module, "VerificationProcess", nullcontext)
    monkeypatch.setitem(sys.modules, "tensorflow", None)

    with pytest.raises(InputError, match="cannot be imported"):
        export_module.export_stored_model(exported_directory, tmp_path)


def test_export_keeps_version_if_repository_is_unwritable(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(export_module, "_write_verified_version", write_assets)
    (tmp_path / "models.config").mkdir()

    with pytest.raises(InputError, match="1 is ready, but"):
        export_module.export(tiny_model, tmp_path / "tiny", tmp_path)

    assert list_file_names(tmp_path / "tiny") == ["1"]


def test_export_preserves_unusual_labels_at_max_label_count(
    make_random_model, load_saved_model, tmp_path
):
    unusual_labels = [
        "a\0",
        "a",
        "NA",
        '"\\',
        "é\n\t",
        "🙂" * 200,
        "[b]",
        "%s {0}",
        "ok",
        "1",
        "1.0",
    ]
    labels = [
        *unusual_labels,
        *(f"label {index}" for index in range(len(unusual_labels), MAX_LABELS)),
    ]
    model = make_random_model(labels)
    model.scaling.offset[0] += 100

    version_directory = export_module.export(model, tmp_path)

    assert (
        load_saved_model(version_directory)(DEFAULT_SIGNATURE, ["Nowak"])["prediction"]
        == unusual_labels[:1]
    )
    assert list(read_model(version_directory).labels) == labels


def test_export_on_jax_backend_is_silent_and_equivalent(exported_directory, tmp_path):
    pytest.importorskip("jax")
    script = (
        "import sys, pathlib, kerasnames.startup, kerasnames.serving.export as exporting\n"
        "assert 'tensorflow' not in sys.modules\n"
        "kerasnames.startup.suppress_library_logs()\n"
        "import keras\n"
        "exporting.export_stored_model(sys.argv[1], pathlib.Path(sys.argv[2]))"
    )
    environment = os.environ | {"KERAS_BACKEND": "jax", "TF_CPP_MIN_LOG_LEVEL": "1"}

    process = subprocess.run(
        [sys.executable, "-c", script, exported_directory, tmp_path],
        env=environment,
        capture_output=True,
    )

    assert (process.returncode, process.stdout, process.stderr) == (0, b"", b"")
    tensorflow_report, jax_report = (
        verify_module.verify(version_directory)
        for version_directory in (exported_directory, tmp_path / "1")
    )
    assert tensorflow_report["ops"] == jax_report["ops"]
    assert ReferencePredictions.read(exported_directory) == ReferencePredictions.read(
        tmp_path / "1"
    )


@pytest.mark.parametrize(
    ("working_directory", "model", "output_directory"),
    [
        (".", "saved_models/tiny", "saved_models/tiny"),
        (".", "saved_models/tiny/1", "saved_models/tiny"),
        ("saved_models/tiny", ".", "saved_models/tiny"),
        ("saved_models/tiny/1", ".", "saved_models/tiny"),
    ],
)
def test_export_stored_defaults_to_source_model_directory(
    version_directory, tmp_path, monkeypatch, working_directory, model, output_directory
):
    monkeypatch.setattr(
        export_module,
        "_write_verified_version",
        lambda model, directory: (directory / SAVED_MODEL_PATH).touch(),
    )
    monkeypatch.chdir(tmp_path / working_directory)

    assert (
        export_module.export_stored_model(model).resolve()
        == (tmp_path / output_directory / "2").resolve()
    )
    assert "/models/tiny" in (tmp_path / "saved_models" / "models.config").read_text()


def test_export_builds_graph_in_subprocess_if_gpu_is_visible(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("tensorflow.config.get_visible_devices", lambda kind: ["a GPU"])
    monkeypatch.setattr("kerasnames.serving.graph.save_graph", None)  # it must not be called here

    assert export_module.export(tiny_model, tmp_path) == tmp_path / "1"
