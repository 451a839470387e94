"""Time an epoch of a 128-unit LSTM at batch size 256, against an optimised Keras `fit`.

    python benchmarks/epoch_speed.py TRAIN

Keras uses `steps_per_execution` and every core, with and without XLA. kerasnames is timed with one
network on one core, and with one network per core, as in a search. Both report their fastest epoch.
"""

import sys
import time

import keras
import numpy as np
from keras_tuner_baseline import build_keras_model, encode_split
from ratios import record_comparison

from kerasnames.datasets.sources import read_labelled
from kerasnames.datasets.splits import Split
from kerasnames.jobs.pool import WorkerPool
from kerasnames.jobs.scheduler import TaskGroup
from kerasnames.models.settings import Settings
from kerasnames.training.data import TrainingData
from kerasnames.training.specs import NetworkSpec
from kerasnames.training.tasks import NetworkTask

EPOCHS = 6
STEPS_PER_EXECUTION = 16
SETTINGS = Settings.from_dict(
    {"units": 128, "batch_size": 256, "bidirectional": False, "optimizer": "adam"}
)


def measure_keras_epoch(data, **compile_options):
    """Return the seconds of the fastest epoch of `keras.Model.fit`."""
    text, (ids, targets), _ = encode_split(data, Split())
    vocabulary_size = len(text.tokenizer.vocabulary)
    model = build_keras_model(SETTINGS, vocabulary_size, len(data.labels), **compile_options)
    end_times = []
    timer = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: end_times.append(time.monotonic())
    )
    model.fit(ids, targets, SETTINGS.batch_size, EPOCHS, verbose=0, callbacks=[timer])
    return np.diff(end_times).min()


def measure_concurrent_epochs(scheduler, task, network_count):
    """Train `network_count` copies of `task` at once, and return 1 / their epochs per second."""
    group = TaskGroup(None, [task] * network_count)
    scheduler.submit([group])
    return 1 / sum(1 / checkpoint.seconds_per_epoch for checkpoint in group.get_results())


def main():
    data = TrainingData.from_rows(read_labelled(sys.argv[1]))
    fold, spec = data.get_fold(Split(), SETTINGS), NetworkSpec(SETTINGS, seed=0, last_epoch=EPOCHS)
    task = NetworkTask(data.network_trainer, fold, spec, validate=False)
    with WorkerPool(data.splits) as pool:
        scheduler = pool.get_scheduler()
        all_cores_seconds = measure_concurrent_epochs(scheduler, task, len(scheduler.workers))
        single_core_seconds = measure_concurrent_epochs(scheduler, task, 1)
    keras_seconds = {
        "XLA and steps_per_execution": measure_keras_epoch(
            data, jit_compile=True, steps_per_execution=STEPS_PER_EXECUTION
        ),
        "steps_per_execution": measure_keras_epoch(data, steps_per_execution=STEPS_PER_EXECUTION),
    }
    for name, seconds in keras_seconds.items():
        print(f"stock Keras, {name}: {seconds:.3f} s")
    best_keras_seconds = min(keras_seconds.values())
    for name, seconds in (
        ("one network, one core", single_core_seconds),
        ("a network on each core", all_cores_seconds),
    ):
        record_comparison(f"An epoch, {name}", seconds, "stock Keras", best_keras_seconds, "s")


if __name__ == "__main__":
    main()
