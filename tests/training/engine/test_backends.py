import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from kerasnames.datasets.splits import Split
from kerasnames.deadline import Deadline
from kerasnames.errors import InputError
from kerasnames.jobs.pool import WorkerOptions, WorkerPool
from kerasnames.jobs.scheduler import TaskGroup
from kerasnames.jobs.workers import call_with_portable_errors, detect_device
from kerasnames.models import backend
from kerasnames.models.settings import DEFAULT_LEARNING_RATES, Settings
from kerasnames.training.engine import model_batch
from kerasnames.training.networks import RnnTrainer
from kerasnames.training.specs import NetworkSpec
from kerasnames.training.tasks import NetworkTask

# Keras imports these libraries if they are installed, which takes seconds. JAX needs none of them.
PYTEST_WITHOUT_TENSORFLOW = """
import sys, pytest
sys.modules.update(dict.fromkeys(["tensorflow", "matplotlib", "sklearn"]))
sys.exit(pytest.main())
"""


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs the extra jax")
def test_engine_tests_pass_on_jax():
    directory = Path(__file__).parent
    tests = [directory / f"test_{name}.py" for name in ("gradients", "optimizers", "model_batch")]
    result = subprocess.run(
        [sys.executable, "-c", PYTEST_WITHOUT_TENSORFLOW, "-q", "-p", "no:cacheprovider", *tests],
        env=os.environ | {"KERAS_BACKEND": "jax", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"},
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor"),
        tf.errors.InternalError(None, None, "Failed copying input: Dst tensor is not initialized."),
    ],
    ids=lambda error: type(error).__name__,
)
def test_model_batch_shrinks_until_it_fits_in_memory(monkeypatch, error):
    monkeypatch.setattr(model_batch, "_max_model_count", 1000)
    model_counts = []

    def train(specs):
        model_counts.append(len(specs))
        if len(specs) > 3:
            raise error
        return [spec * 2 for spec in specs]

    assert model_batch.train_within_memory(list(range(10)), train) == list(range(0, 20, 2))
    assert model_counts == [12, 5, 3, 3, 3, 1]


def test_model_batch_does_not_shrink_after_another_internal_error(monkeypatch):
    monkeypatch.setattr(model_batch, "_max_model_count", 1000)

    def train(specs):
        raise tf.errors.InternalError(None, None, "Blas GEMM launch failed")

    with pytest.raises(tf.errors.InternalError, match="Blas"):
        model_batch.train_within_memory(list(range(10)), train)
    assert model_batch._max_model_count == 1000


def test_out_of_memory_with_one_network_advises_smaller_settings():
    def train(specs):
        raise MemoryError

    with pytest.raises(InputError, match=r"out of memory\. Lower --units"):
        call_with_portable_errors(lambda *_: model_batch.train_within_memory([0], train), None, 1)


def test_detect_device_warns_of_driver_without_usable_gpu(monkeypatch):
    monkeypatch.setattr(backend, "find_gpu", lambda: None)
    monkeypatch.setattr("ctypes.CDLL", lambda name: "a loaded driver library")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    assert "cannot use a GPU" in detect_device(None, 1).warning


@pytest.mark.gpu
def test_model_batch_on_gpu_matches_cpu(training_data, tiny_settings, monkeypatch):
    if not backend.find_gpu():
        pytest.skip("no GPU")
    all_settings = [
        Settings.from_dict(tiny_settings | {"optimizer": name}) for name in DEFAULT_LEARNING_RATES
    ]
    fold = training_data.get_fold(Split(), all_settings[0])
    tasks = [
        NetworkTask(RnnTrainer(), fold, NetworkSpec(settings, seed, 3))
        for seed, settings in enumerate(all_settings)
    ]

    gpu_checkpoints = NetworkTask.run_batch(tasks, training_data.splits, Deadline())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with WorkerPool(training_data.splits, WorkerOptions(worker_count=1)) as pool:
        scheduler = pool.get_scheduler()
        assert not scheduler.device.gpu_bytes
        scheduler.submit([group := TaskGroup(None, tasks)], np.inf)
        cpu_checkpoints = group.get_results()

    for pair in zip(gpu_checkpoints, cpu_checkpoints, strict=True):
        losses = [[entry["validation_loss"] for entry in checkpoint.history] for checkpoint in pair]
        np.testing.assert_allclose(*losses, rtol=0.02)  # a GPU multiplies in TF32
