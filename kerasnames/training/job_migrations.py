"""Open the store of a `tune` or `compare` job, also if an earlier release began the job."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kerasnames.datasets.splits import Splits, make_splits
from kerasnames.jobs.store import Identity, JobStore, get_job_directory, open_job_store
from kerasnames.text.deduplication import compute_legacy_group_ids
from kerasnames.training.data import TrainingData

_WITHOUT_ENCODER_NOTE = (
    "An earlier release began this job, so it resumes without the pretrained encoder. To start a "
    "job with the encoder, pass another --out."
)
_LEGACY_SPLIT_NOTE = (
    "This job keeps the split that it began with, in which one name in two word orders can be on "
    "both sides and bias the score upward. To start from scratch, pass another --out."
)


@contextmanager
def open_training_job(
    data: TrainingData,
    root_directory: Path,
    get_options_identity: Callable[[TrainingData], Identity],
) -> Iterator[tuple[JobStore, TrainingData]]:
    """Yield the job that `data` and the options define, and the data as that job uses it.

    The stored scores of a job depend on its split and its branches. So a job of release 0.2.0 or
    earlier resumes without the encoder, and one of release 0.1.0 keeps its split too.
    """

    def get_legacy_identity(job_data: TrainingData) -> Identity:
        network_identity = job_data.network_trainer.get_job_identity()
        data_identity = {"data": job_data.splits.compute_fingerprint()}
        return get_options_identity(job_data) | network_identity | data_identity

    identity = get_legacy_identity(data) | {"pretrained": data.uses_encoder}
    is_new = not get_job_directory(root_directory, identity).exists()
    if is_new and (root_directory / "jobs").exists():
        for legacy_data in _iter_legacy_data(data):
            legacy_identity = get_legacy_identity(legacy_data)
            data.network_trainer.migrate_job(root_directory, legacy_identity)
            if get_job_directory(root_directory, legacy_identity).exists():
                data, identity = legacy_data, legacy_identity
                break
    with open_job_store(root_directory, identity) as store:
        yield store, data


def omit_pretrained(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Omit `pretrained` if it is false, so that `settings` match those of an earlier release."""
    return {name: value for name, value in settings.items() if name != "pretrained" or value}


def _iter_legacy_data(data: TrainingData) -> Iterator[TrainingData]:
    """Yield `data` as release 0.2.0 split it, and then as release 0.1.0 did."""
    if data.uses_encoder:
        scratch_data = TrainingData.from_rows(
            data.rows, data.validation_rows, data.seed, reject_labels=data.reject_labels
        )
        notes = [*scratch_data.notes, _WITHOUT_ENCODER_NOTE]
        data = replace(scratch_data, network_trainer=data.network_trainer, notes=notes)
    yield data
    yield replace(data, splits=_split_as_release_0_1(data), notes=[*data.notes, _LEGACY_SPLIT_NOTE])


def _split_as_release_0_1(data: TrainingData) -> Splits:
    """Release 0.1.0 treated names that differ in spacing or word order as different names."""
    all_examples, source_examples = data.splits.examples, data.splits.source_examples
    validation = None
    if data.splits.has_external_validation:
        validation = all_examples.take(np.arange(len(source_examples), len(all_examples)))
    groups = compute_legacy_group_ids(all_examples.names[: len(source_examples)])
    examples = replace(source_examples, group_ids=groups)
    return make_splits(examples, data.seed, validation, group_names=compute_legacy_group_ids)
