"""A job's digest changes with the network, and with nothing else."""

import json
import linecache
import os
import runpy
import subprocess
import sys

import pytest

from kerasnames.jobs.store import get_job_directory, open_job_store
from kerasnames.training.custom import inspection
from kerasnames.training.custom.builder import Builder
from kerasnames.training.custom.job_migration import _LegacyFingerprint, migrate_build_job

SOURCE = """
import argparse, collections, contextlib, dataclasses, decimal, logging, re, types
from os import environ
from pathlib import Path
from random import randint
import numpy as np
from numpy.random import normal

@dataclasses.dataclass(slots=True)
class Config:
    depth: int = 101
    sizes: list = dataclasses.field(default_factory=lambda: [102])

    def __call__(self):
        return 103

@contextlib.contextmanager
def get_rate():
    yield 104

def make_scale(factor):
    return lambda x: x * factor

VALUES = [
    types.SimpleNamespace(widths=[105]),
    argparse.Namespace(options={"units": (106,)}),
    collections.deque([107]),
    decimal.Decimal(108),
    re.compile("109"),
    Config(depth=110),
    make_scale(111),
    np.zeros((112, 0)),
    (lambda x: x + 1, lambda x: x + 113)[1],
    Path(__file__).parent / "114.txt",
]

def build(hp, vocab_size, outputs):
    import lazy_helper
    from lazy_package.sizes import WIDTH
    logging.getLogger("build"), environ, randint, normal, __file__, {"a", "b", "c"}
    return VALUES, get_rate(), lazy_helper.get_units(), WIDTH
"""
FILES = {
    "network.py": SOURCE,
    "lazy_helper.py": "import functools\n@functools.cache\ndef get_units():\n    return 115\n",
    "lazy_package/sizes.py": "WIDTH = 116\n",
}
KERAS_SOURCE = """
import json, random
from pathlib import Path
import keras
from keras import layers

SCHEDULE = keras.optimizers.schedules.PiecewiseConstantDecay([10], [0.1, 0.01])
HIDDEN = layers.Dense(7)

def build(hp, vocab_size, outputs):
    options = json.loads(Path(__file__).with_name("options.json").read_text())
    ids = keras.Input((None,), dtype="int32")
    x = layers.Embedding(vocab_size, 4, mask_zero=True)(ids)
    x = layers.Dropout(options["dropout"], seed=random.randint(1, 999))(x)
    x = layers.Lambda(lambda x: x * 2)(layers.GlobalAveragePooling1D()(x))
    x = HIDDEN(x + x)
    if hp.Boolean("deep"):
        x = layers.Dense(options["units"])(x)
    model = keras.Model(ids, layers.Dense(outputs)(x))
    loss = keras.losses.BinaryCrossentropy(True, options["smoothing"])
    model.compile(keras.optimizers.SGD(SCHEDULE, options["momentum"]), loss)
    return model
"""
OPTIONS = '{"dropout": 0.25, "units": 33, "smoothing": 0.125, "momentum": 0.5}'


@pytest.fixture
def write_project(write_file, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_project(old="", new="", directory="project", files=FILES):
        paths = [
            write_file(text.replace(old, new), f"{directory}/{name}")
            for name, text in files.items()
        ]
        return paths[0]

    return write_project


def compute_digest(build, callbacks=()):
    return Builder.from_build(build, callbacks, {}).digest


@pytest.mark.parametrize("number", range(101, 117))
def test_digest_changes_with_each_reachable_value(write_project, number):
    original_digest = compute_digest(write_project())

    assert compute_digest(write_project()) == original_digest
    assert compute_digest(write_project(str(number), "9999")) != original_digest


def test_digest_ignores_directory_process_and_docstrings(write_project):
    moved_path = write_project("outputs):\n", 'outputs):\n    """Docstring."""\n\n', "moved")
    code = f"import sys; from {Builder.__module__} import Builder\n"
    code += "print(Builder.from_build(sys.argv[1], (), {}).digest)"

    output = subprocess.check_output([sys.executable, "-c", code, moved_path], text=True)

    assert output.strip() == compute_digest(write_project())


def test_digest_is_the_same_on_every_python_version(write_file):
    path = write_file(
        "RATE = 0.1\ndef build(hp, size, outputs):\n    return f'{size}', RATE\n", "a.py"
    )

    assert compute_digest(path)[:16] == "b3d27f0886c856d3"


@pytest.mark.parametrize("has_source", [True, False])
@pytest.mark.parametrize("expression", ["size - 1", "size + 2", "-size + 1", "outputs + 1"])
def test_digest_follows_notebook_cell(monkeypatch, has_source, expression):
    def run_cell(filename, expression):
        source, namespace = f"def build(hp, size, outputs):\n    return {expression}\n", {}
        if has_source:
            entry = len(source), None, source.splitlines(keepends=True), filename
            monkeypatch.setitem(linecache.cache, filename, entry)
        exec(compile(source, filename, "exec"), namespace)
        return compute_digest(namespace["build"])

    assert run_cell("<cell-1>", "size + 1") == run_cell("<cell-2>", "size + 1")
    assert run_cell("<cell-1>", "size + 1") != run_cell("<cell-3>", expression)


def test_digest_describes_loaded_code_after_its_file_is_edited(write_file):
    source = "def build(hp, size, outputs):\n    return size + 1\n"
    loaded_build = runpy.run_path(write_file(source, "network.py"))["build"]
    edited_build = runpy.run_path(write_file(source.replace("+", "-"), "network.py"))["build"]

    assert compute_digest(loaded_build) != compute_digest(edited_build)


def test_digest_follows_callbacks(build_pooling_model):
    from keras import callbacks

    def make_callbacks(patience=1, rates=(0.1,)):
        scheduler = callbacks.LearningRateScheduler(lambda epoch: rates[epoch])
        return [callbacks.EarlyStopping(patience=patience), scheduler]

    variants = {}, {}, {"patience": 2}, {"rates": [0.2]}
    digests = [
        compute_digest(build_pooling_model, make_callbacks(**options)) for options in variants
    ]

    assert digests[0] == digests[1] and len(set(digests)) == 3


def test_build_imports_modules_beside_its_file_in_another_process(write_project):
    builder = Builder.from_build(write_project(), (), {})
    del sys.modules["lazy_helper"]

    assert builder.build({}, 10, 1)[0][2:] == (115, 116)


def test_digest_follows_compiled_model(write_project, monkeypatch):
    monkeypatch.setattr(inspection, "_check_model", lambda *arguments: None)  # tracing is slow
    files = {"network.py": KERAS_SOURCE, "options.json": OPTIONS}

    def compute_model_digest(*edit, vocabulary_size=30):
        builder = Builder.from_build(write_project(*edit, files=files), (), {})
        dimensions = inspection.ModelDimensions(vocabulary_size, 1, 8)
        _, digest = inspection.inspect_and_hash(builder, dimensions, explore=True)
        return digest

    original_digest = compute_model_digest()
    edits = [("0.01", "0.02"), ("0.25", "0.3"), ("33", "34"), ("0.125", "0.2"), ("0.5", "0.9")]

    assert compute_model_digest("", "", "moved", vocabulary_size=31) == original_digest
    assert original_digest not in [compute_model_digest(*edit) for edit in edits]


@pytest.mark.parametrize(
    ("value", "is_edited", "expected_state"),
    [
        ("8", True, {"space": {}, "done": "1"}),
        ("types.SimpleNamespace(widths=[8])", False, {"space": {}}),
        ("types.SimpleNamespace(widths=[8])", True, None),
    ],
)
def test_migration_reuses_only_results_of_an_unchanged_network(
    training_data, write_file, tmp_path, value, is_edited, expected_state
):
    path = write_file(
        f"import types\nVALUE = {value}\ndef build(*sizes):\n    return VALUE\n", "a.py"
    )
    builder, root_directory = Builder.from_build(path, (), {}), tmp_path / "tuning"
    identity = {"build": builder.digest, "data": training_data.splits.compute_fingerprint()}
    legacy_digest = _LegacyFingerprint(builder.origin.function, [], []).digest
    with open_job_store(root_directory, identity | {"build": legacy_digest}) as store:
        store.save_state({"space": {}, "done": "1"})
    os.utime(path, (0, path.stat().st_mtime + (60 if is_edited else -60)))

    migrate_build_job(builder, root_directory, identity)

    job_file = get_job_directory(root_directory, identity) / "job.json"
    if expected_state is None:
        assert not job_file.exists() and (store.directory / "job.json").exists()
    else:
        assert json.loads(job_file.read_bytes()) == {
            "format": 1,
            "identity": identity,
            **expected_state,
        }
