"""The resumable state of a `tune` job. Beside job.json, its directory holds:

trials/N.json    a finished trial; written once
checkpoints/     the weights of trials that Hyperband may resume
trials.csv       every finished trial, for the user
"""

import hashlib
import json
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerasnames.bundle.store import MANIFEST_PATH, read_manifest
from kerasnames.jobs.store import Identity, JobStore
from kerasnames.models.logits import Weights
from kerasnames.models.settings import DEFAULTS, SETTINGS, Settings
from kerasnames.records import deserialize_record, map_to_key, serialize_record
from kerasnames.tables.csv_escaping import escape_csv_cells
from kerasnames.training.data import TrainingData
from kerasnames.training.job_migrations import omit_pretrained, open_training_job
from kerasnames.training.specs import Checkpoint
from kerasnames.training.tasks import Fold
from kerasnames.tuning.options import TuningOptions
from kerasnames.tuning.space import Space
from kerasnames.tuning.trial import Trial, rank_trials

_TABLE_COLUMNS = (
    "trial",
    "status",
    "score",
    "loss",
    "epochs_run",
    "finished_at",
    "parent",
    "error",
)


@dataclass(frozen=True)
class PublishedModel:
    """The model version that a finished job exported."""

    version: str = map_to_key("version")
    checksum: str = map_to_key("checksum")  # of its manifest
    stop_reason: str = map_to_key("reason")  # why the search ended
    limits: list[float | None] = map_to_key("limits")  # see `TuningOptions.limits`

    def is_within_limits(self, limits: list[float | None]) -> bool:
        """Return whether the job already ran with `limits` or larger ones."""
        pairs = zip(limits, self.limits, strict=True)
        return all((new or math.inf) <= (old or math.inf) for new, old in pairs)


class TuningJob:
    """A stored job keeps its `space` and `defaults`, even if a later release changes them."""

    def __init__(
        self,
        store: JobStore,
        space: Space,
        defaults: dict[str, Any],
        is_default_space: bool = False,
    ) -> None:
        self.store, self.is_default_space = store, is_default_space
        trial_paths = sorted(store.directory.glob("trials/*.json"), key=lambda path: int(path.stem))
        with store.read_state() as state:
            self.space = Space(state.get("space", space.entries), space.declared_config)
            self._defaults = state.get("defaults", defaults)
            self.oracle_state: dict[str, Any] | None = state.get("oracle")
            self.published = None
            if state.get("done"):
                self.published = deserialize_record(PublishedModel, state["done"])
            self.finished_trials = [
                Trial.from_json(json.loads(path.read_bytes())) for path in trial_paths
            ]
            finished_ids = {trial.trial_id for trial in self.finished_trials}
            created_trials = map(Trial.from_json, state.get("waiting", ()))
            self.pending_trials = [
                trial for trial in created_trials if trial.trial_id not in finished_ids
            ]
            created_ids = self.oracle_state["start_order"] if self.oracle_state else ()
            if len(finished_ids) + len(self.pending_trials) != len(created_ids):
                raise KeyError("a trial's file is missing")

    @property
    def best_trial(self) -> Trial | None:
        return next(iter(rank_trials(self.finished_trials)), None)

    def resolve_settings(self, values: Mapping[str, Any]) -> Settings:
        """Return the settings of a trial with the oracle's `values`."""
        space = self.space
        overrides = space.fixed_values | {
            name: values[name] for name in values if name in space.searched_entries
        }
        hyperparameters = {
            name: values[name] for name in space.hyperparameter_types if name in values
        }
        if hyperparameters:
            overrides["hyperparameters"] = hyperparameters
        return Settings.merge_defaults(self._defaults, overrides)

    def get_baseline_settings(self) -> Settings:
        """Return the settings of `train`, or the nearest ones within a space that the user gave."""
        values: dict[str, Any] = {}
        for name in SETTINGS:  # in this order, because the optimizer determines the learning rate
            if name in self.space.searched_entries and not self.is_default_space:
                default = getattr(self.resolve_settings(values), name)
                values[name] = self.space.get_nearest_value(name, default)
        return self.resolve_settings(values)

    def get_max_value(self, setting: str) -> int:
        """Return the largest value of `setting` that any trial can have."""
        return self.space.get_max_value(setting, getattr(self.resolve_settings({}), setting))

    def save(self) -> None:
        state = {
            "space": self.space.entries,
            "defaults": self._defaults,
            "oracle": self.oracle_state,
            "waiting": [trial.to_json() for trial in self.pending_trials],
            "done": self.published and serialize_record(self.published),
        }
        self.store.save_state(state)

    def find_published_version(
        self, output_directory: Path, limits: list[float | None]
    ) -> Path | None:
        """Return the version that this job published, unless it changed or `limits` are larger."""
        if not (self.published and self.published.is_within_limits(limits)):
            return None
        version = output_directory / self.published.version
        checksum = (
            read_manifest(version)["checksum"] if (version / MANIFEST_PATH).exists() else None
        )
        return version if checksum == self.published.checksum else None

    def record_published_version(
        self, version: Path, stop_reason: str, limits: list[float | None]
    ) -> None:
        checksum = read_manifest(version)["checksum"]
        self.published = PublishedModel(version.name, checksum, stop_reason, limits)
        self.save()

    def finish_trial(self, trial: Trial) -> None:
        self.store.save_json(f"trials/{trial.trial_id}.json", trial.to_json())
        self.pending_trials = [other for other in self.pending_trials if other is not trial]
        self.finished_trials.append(trial)

    def write_trial_table(self) -> None:
        baseline_names = self.get_baseline_settings().to_flat_dict()
        setting_names = list(dict.fromkeys([*baseline_names, *self.space.searched_names]))
        rows: list[Any] = [(*_TABLE_COLUMNS, *setting_names)]
        for trial in self.finished_trials:
            fields = serialize_record(trial) | {"parent": trial.parent_id}
            rows.append([*map(fields.get, _TABLE_COLUMNS), *map(trial.settings.get, setting_names)])
        lines = [
            ",".join(escape_csv_cells(["" if cell is None else str(cell) for cell in row], ","))
            for row in rows
        ]
        self.store.write_report_file("trials.csv", "\n".join(lines) + "\n")

    def save_checkpoint(self, trial_id: str, fold: Fold, checkpoint: Checkpoint) -> None:
        """Store the best weights as "0/NAME", and `resume_state` as "1/NAME" and up."""
        weight_sets = (checkpoint.weights, *(checkpoint.resume_state or ()))
        tensors = {
            f"{index}/{name}": value
            for index, weights in enumerate(weight_sets)
            for name, value in weights.items()
        }
        metadata = {
            "history": checkpoint.history,
            "best_epoch": checkpoint.best_epoch,
            "is_stopped": checkpoint.is_stopped,
        }
        self.store.save_tensors(_get_checkpoint_path(trial_id, fold), tensors, metadata)

    def load_checkpoint(self, trial_id: str, fold: Fold) -> Checkpoint:
        """Return an empty checkpoint, to train from scratch, if the file is missing or corrupt."""
        if not (stored := self.store.load_tensors(_get_checkpoint_path(trial_id, fold))):
            return Checkpoint()
        tensors, metadata = stored
        weight_sets: dict[str, Weights] = {}
        for key, value in sorted(tensors.items()):
            index, _, name = key.partition("/")
            weight_sets.setdefault(index, {})[name] = value
        weights, *resume_state = weight_sets.values()
        return Checkpoint(
            weights,
            tuple(resume_state) or None,
            history=metadata["history"],
            best_epoch=metadata["best_epoch"],
            is_stopped=metadata["is_stopped"],
        )

    def prune_checkpoints(self, required_trial_ids: Collection[str]) -> None:
        for path in self.store.directory.glob("checkpoints/*.safetensors"):
            if path.name.partition("-")[0] not in required_trial_ids:
                path.unlink()


@contextmanager
def open_tuning_job(
    data: TrainingData, space: Space, options: TuningOptions, root_directory: Path
) -> Iterator[tuple[TuningJob, TrainingData]]:
    """Yield the new or stored job for these arguments, and `data` in that job's split."""
    is_default_space = options.space is None
    identity: Identity = {
        "space": omit_pretrained(options.overrides if is_default_space else space.entries),
        "is_default_space": is_default_space,
        "strategy": options.strategy,
        "folds": options.fold_count,
        "sample": options.get_search_splits(data.splits)[0].sample_size,
        "seed": data.seed,
    }
    if data.reject_labels:
        identity["reject_labels"] = data.reject_labels
    with open_training_job(data, root_directory, lambda _: identity) as (store, job_data):
        defaults = DEFAULTS | job_data.get_default_settings(space.fixed_values)
        yield TuningJob(store, space, defaults, is_default_space), job_data


def _get_checkpoint_path(trial_id: str, fold: Fold) -> str:
    """Weights are valid only for the fold and the vocabulary that they were trained with."""
    vocabulary_hash = hashlib.sha256(fold.text.tokenizer.json.encode()).hexdigest()[:12]
    return f"checkpoints/{trial_id}-{fold.split.fold_index}-{vocabulary_hash}.safetensors"
