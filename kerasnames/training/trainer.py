"""Train a calibrated, scored model from settings. `train` and `tune` both use this.

1. Train the validation models, and refit the model on all names.
2. Calibrate on the validation names and score the test names; see `validation_models`.
3. Return the refit model with that calibration and those scores.
"""

import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kerasnames.bundle.model import Metadata, Model, get_library_versions
from kerasnames.datasets.audit import audit_rows
from kerasnames.datasets.splits import ALL_NAMES, Split
from kerasnames.errors import InputError
from kerasnames.formatting import format_count
from kerasnames.jobs.pool import WorkerPool
from kerasnames.jobs.runtime import RuntimeEstimator
from kerasnames.jobs.scheduler import Scheduler, Task, TaskGroup
from kerasnames.models.logits import compute_log_prior
from kerasnames.models.settings import Settings
from kerasnames.threads import call_periodically, map_in_parallel, run_in_background
from kerasnames.training.data import TrainingData
from kerasnames.training.linear_branches import LinearBranches, LinearBranchOptions
from kerasnames.training.listener import Listener
from kerasnames.training.specs import Checkpoint
from kerasnames.training.summaries import summarise_data
from kerasnames.training.tasks import Fold, LinearBranchTask, NetworkTask
from kerasnames.training.uncalibrated import UncalibratedModel
from kerasnames.training.validation_models import ValidationModels, get_validation_splits

_MAX_VALIDATION_MEMBERS = 2  # with one validation split; cross-validation uses 1 per fold
_PROGRESS_INTERVAL_SECONDS = 0.5
_SEEN_BY_BASE_MODEL = (
    "There is no held-out score, because the model passed with --from may have trained on these "
    "names. To get one, run `kerasnames evaluate` on labelled names that neither model has seen."
)
_TOO_FEW_TEST_NAMES = (
    "There is no held-out score, because too few names were unused by training and model "
    "selection. To get one, add names, or run `kerasnames evaluate` on other labelled names."
)


class DivergedError(InputError):
    def __init__(
        self, message: str = "Training diverged. Lower the learning rate (--learning-rate)."
    ) -> None:
        super().__init__(message)


@dataclass(frozen=True)
class FitOptions:
    deadline: float = math.inf
    # At the deadline: shorten the learning-rate schedules if true, else raise TimeoutError.
    compress_schedule: bool = True
    on_progress: Callable[[float], None] = lambda fraction: None
    # Called once every task has started, for work that can overlap with training.
    on_tasks_started: Callable[[], None] | None = None
    # Pad embeddings to this size, to reuse the functions that a search has compiled.
    padded_embedding_size: int = 0


class _Component(NamedTuple):
    """One member network on one split or, if `member_index` is None, the linear branches."""

    split: Split
    settings: Settings
    member_index: int | None = None

    @property
    def cache_key(self) -> Hashable:
        """Equal for components that models with different settings can share."""
        if self.member_index is None:
            return (
                self.split,
                self.settings.text_key,
                LinearBranchOptions.from_settings(self.settings),
            )
        return self


class Trainer:
    """Fits models on one dataset. A component that several models share is fitted once.

    The validation names of `search_splits` chose the settings, so they are excluded from scores.
    """

    def __init__(self, data: TrainingData, search_splits: Sequence[Split] = ()) -> None:
        self.data = data
        self.validation_splits = get_validation_splits(data.splits)
        self._search_splits = search_splits
        self._task_groups: dict[Hashable, TaskGroup[_Component]] = {}
        self._folds: dict[Hashable, Fold] = {}
        self._validation_models: dict[Settings, ValidationModels] = {}

    def start_workers(
        self,
        pool: WorkerPool,
        settings: Settings,
        listener: Listener,
        limit_worker_count: bool = True,
    ) -> Scheduler:
        """Start `pool` for a fit with `settings`, and meanwhile fit tokenizers and audit the data.

        If `limit_worker_count`, no more workers start than this fit has tasks.
        """
        components = self._list_components(settings, [*self.validation_splits, ALL_NAMES])
        network_count = sum(component.member_index is not None for component in components)
        pool.start(
            task_count=len(components) if limit_worker_count else None,
            large_network_count=network_count if self.data.splits.is_large else 0,
        )
        with run_in_background(lambda: self._fit_tokenizers(settings)):
            return wait_for_workers(pool, self.data, listener)

    def fit(
        self, scheduler: Scheduler, settings: Settings, options: FitOptions | None = None
    ) -> Model:
        """Return the model that is refit on all names, with its calibration and scores."""
        options = options or FitOptions()
        components = self._list_components(settings, [*self.validation_splits, ALL_NAMES])
        with self._report_progress(scheduler, components, options):
            validation_checkpoints: list[Checkpoint] = []
            if self._uses_validation_in_training(settings):
                # The refit has no validation names, so it stops where the validation models did.
                first_components = self._list_components(settings, self.validation_splits)
                now, time_fraction = time.monotonic(), len(first_components) / len(components)
                first_deadline = now + time_fraction * (options.deadline - now)
                self._submit(scheduler, first_components, replace(options, deadline=first_deadline))
                validation_checkpoints = self._get_checkpoints(first_components)
            futures = self._submit(scheduler, components, options, validation_checkpoints)
            if options.on_tasks_started:
                scheduler.wait_until_started(futures)
                options.on_tasks_started()
            return self._finish_model(settings, components, scheduler.device.name)

    def fit_validation_models(
        self, scheduler: Scheduler, settings: Settings, options: FitOptions
    ) -> ValidationModels:
        """Fit only the validation models. A later `fit` with equal `settings` reuses them."""
        components = self._list_components(settings, self.validation_splits)
        with self._report_progress(scheduler, components, options):
            self._submit(scheduler, components, options)
            return self.get_validation_models(settings)

    def get_validation_models(self, settings: Settings) -> ValidationModels:
        """Wait for the validation models of `settings`, which a fit must have started."""
        if settings not in self._validation_models:
            splits = self.data.splits
            models = {
                split: self._assemble_model(settings, split) for split in self.validation_splits
            }
            selection_splits = list(self._search_splits)
            if self._uses_validation_in_training(settings):
                selection_splits += self.validation_splits
            selection_indices = np.concatenate(
                [
                    np.empty(0, int),
                    *(splits.get_indices(split).validation for split in selection_splits),
                ]
            )
            self._validation_models[settings] = ValidationModels(
                splits,
                models,
                None if self.data.base_model_overlaps_held_out else selection_indices,
                self.data.reject_labels,
            )
        return self._validation_models[settings]

    def fit_uncalibrated(self, scheduler: Scheduler, settings: Settings) -> UncalibratedModel:
        """Fit only on all names, for a caller that calibrates on other data."""
        self._submit(scheduler, self._list_components(settings, [ALL_NAMES]), FitOptions())
        return self._assemble_model(settings, ALL_NAMES)

    def record_runtimes(self, estimator: RuntimeEstimator, thread_count: int) -> None:
        """Record the finished fits, each of which used `thread_count` threads, in `estimator`."""
        for group in self._task_groups.values():
            (split, settings, member_index), (result,) = group.key, group.get_results()
            row_count = self._count_training_rows(split)
            if member_index is None:
                estimator.record_linear_branches(settings, result.cpu_seconds / row_count)
            else:
                estimator.record_network(
                    settings, thread_count * result.seconds_per_epoch / row_count
                )

    def estimate_seconds(
        self, estimator: RuntimeEstimator, settings: Settings, splits: Sequence[Split]
    ) -> float:
        """Return the time to fit the components of `settings` on `splits` that are not fitted."""
        network_fits, branch_row_counts = [], []
        for split in splits:
            row_count = self._count_training_rows(split)
            missing = self._find_missing(self._list_components(settings, [split]))
            network_count = sum(component.member_index is not None for component in missing)
            network_fits.append((row_count, network_count))
            branch_row_counts += [row_count] * (len(missing) - network_count)
        return estimator.estimate_fit_seconds(settings, network_fits, branch_row_counts)

    def _finish_model(
        self, settings: Settings, components: Sequence[_Component], device_name: str
    ) -> Model:
        """Wait for `components`. The validation models are scored while the refit still trains."""
        data = self.data
        bloom_filter = data.build_bloom_filter()
        data_summary = summarise_data(data.rows, data.splits.source_examples, data.base_model)
        validation_models = self.get_validation_models(settings)
        scores = validation_models.compute_scores()
        unscored_reason = (
            _SEEN_BY_BASE_MODEL if data.base_model_overlaps_held_out else _TOO_FEW_TEST_NAMES
        )
        calibration = validation_models.summarise_calibration()
        parameters = validation_models.extrapolate_calibration(settings.members)
        checkpoints = self._get_checkpoints(components)
        metadata = Metadata(
            data=data_summary,
            seed=data.seed,
            libraries=get_library_versions(),
            device=device_name,
            scores=scores,
            unscored=None if scores else unscored_reason,
            calibration=calibration,
            history=checkpoints[0].history,
            is_refit=True,
            input_name_parts=data.input_name_parts,
            is_schedule_compressed=any(
                checkpoint.is_schedule_compressed for checkpoint in checkpoints
            ),
        )
        model = self._assemble_model(settings, ALL_NAMES).calibrate(parameters)
        return replace(
            model, metadata=metadata, bloom_filter=bloom_filter, reject_labels=data.reject_labels
        )

    def _list_components(self, settings: Settings, splits: Sequence[Split]) -> list[_Component]:
        """List the linear branches first: unlike a network, their fit cannot be shortened."""
        has_branches = LinearBranchOptions.from_settings(settings).has_branches
        components = [_Component(split, settings) for split in splits if has_branches]
        validation_limit = _MAX_VALIDATION_MEMBERS if len(self.validation_splits) == 1 else 1
        for split in splits:
            member_count = (
                settings.members if split == ALL_NAMES else min(settings.members, validation_limit)
            )
            components += [_Component(split, settings, index) for index in range(member_count)]
        return components

    def _find_missing(self, components: Iterable[_Component]) -> list[_Component]:
        return [
            component for component in components if component.cache_key not in self._task_groups
        ]

    def _count_training_rows(self, split: Split) -> int:
        return len(self.data.splits.get_indices(split).training)

    def _uses_validation_in_training(self, settings: Settings) -> bool:
        """Return whether the validation names influence the training of a network."""
        return settings.patience > 0 or self.data.network_trainer.requires_validation

    def _fit_tokenizers(self, settings: Settings) -> None:
        splits = [*self.validation_splits, ALL_NAMES]
        if self.data.splits.is_large and settings.tokenizer != "char":  # `tokenizers` frees the GIL
            map_in_parallel(lambda split: self.data.get_fold(split, settings), splits)
        for split in splits:
            self._get_fold(split, settings)

    def _get_fold(self, split: Split, settings: Settings) -> Fold:
        """Return a fold with the first split's `max_length`, so that all share compiled functions.

        It is cached because subword training is not deterministic, and `data` may evict its copy.
        """
        if (key := (split, settings.text_key)) not in self._folds:
            fold, first_split = (
                self.data.get_fold(split, settings),
                [*self.validation_splits, ALL_NAMES][0],
            )
            first_fold = fold if split == first_split else self._get_fold(first_split, settings)
            text = replace(fold.text, max_length=first_fold.text.max_length)
            self._folds[key] = fold._replace(text=text)
        return self._folds[key]._replace(branch_options=LinearBranchOptions.from_settings(settings))

    def _submit(
        self,
        scheduler: Scheduler,
        components: Sequence[_Component],
        options: FitOptions,
        validation_checkpoints: Sequence[Checkpoint] = (),
    ) -> set[Any]:
        """Queue the `components` that are not fitted yet, and return their futures."""
        groups = [
            TaskGroup(component, [self._create_task(component, options, validation_checkpoints)])
            for component in self._find_missing(components)
        ]
        self._task_groups |= {group.key.cache_key: group for group in groups}
        return scheduler.submit(groups, options.deadline, options.compress_schedule)

    @contextmanager
    def _report_progress(
        self, scheduler: Scheduler, components: Sequence[_Component], options: FitOptions
    ) -> Iterator[None]:
        """Report the progress of the `components` that are not fitted yet, during the block."""
        keys = [component.cache_key for component in self._find_missing(components)]

        def report() -> None:
            groups = [self._task_groups[key] for key in keys if key in self._task_groups]
            if futures := {future for group in groups for future in group.futures}:
                submitted_fraction = len(groups) / len(keys)
                finished_fraction = min(scheduler.count_finished(futures) / len(futures), 1)
                options.on_progress(submitted_fraction * finished_fraction)

        options.on_progress(0)
        with call_periodically(report, _PROGRESS_INTERVAL_SECONDS):
            yield

    def _create_task(
        self,
        component: _Component,
        options: FitOptions,
        validation_checkpoints: Sequence[Checkpoint],
    ) -> Task:
        """A network copies the epoch count and learning rates of any `validation_checkpoints`."""
        split, settings, member_index = component
        fold = self._get_fold(split, settings)
        if member_index is None:
            return LinearBranchTask(fold)
        spec = self.data.create_member_spec(settings, split, member_index)
        spec = replace(spec, padded_embedding_size=options.padded_embedding_size)
        if validation_checkpoints:
            mean_best_epoch = np.mean(
                [checkpoint.best_epoch for checkpoint in validation_checkpoints]
            )
            history = max((checkpoint.history for checkpoint in validation_checkpoints), key=len)
            rates = tuple(epoch.get("learning_rate", 0.0) for epoch in history)
            spec = replace(
                spec,
                last_epoch=min(math.ceil(mean_best_epoch), settings.epochs),
                learning_rates=rates if len(set(rates)) > 1 else (),
            )
        return NetworkTask(
            self.data.network_trainer,
            fold,
            spec,
            # The first validation model's history is stored with the model.
            validate=split in self.validation_splits[:1]
            or self._uses_validation_in_training(settings),
            validate_with_linear_branches=settings.patience > 0,
        )

    def _get_checkpoints(self, components: Iterable[_Component]) -> list[Checkpoint]:
        """Wait for the networks among `components`. Raise DivergedError if any diverged."""
        checkpoints = [
            self._task_groups[component.cache_key].get_results()[0]
            for component in components
            if component.member_index is not None
        ]
        if not all(checkpoint.weights for checkpoint in checkpoints):
            raise DivergedError
        return checkpoints

    def _assemble_model(self, settings: Settings, split: Split) -> UncalibratedModel:
        splits, text = self.data.splits, self._get_fold(split, settings).text
        members = self._get_checkpoints(self._list_components(settings, [split]))
        branches = LinearBranches()
        if group := self._task_groups.get(_Component(split, settings).cache_key):
            branches = group.get_results()[0].branches
        settings = replace(settings, members=len(members))
        network = self.data.network_trainer.create_branch(settings, text, members)
        log_prior = compute_log_prior(
            splits.examples.sum_weights_by_label(splits.get_indices(split).training)
        )
        return UncalibratedModel(settings, self.data.labels, text, network, branches, log_prior)


def wait_for_workers(pool: WorkerPool, data: TrainingData, listener: Listener) -> Scheduler:
    """Report a summary and an audit of `data` while the workers start, and then their device."""
    listener.note(
        f"{data.rows.source}: {len(data.rows.names):,} rows, {data.splits.distinct_name_count:,} "
        f"distinct names, {len(data.labels):,} labels. {data.rows.credit}".strip()
    )
    for message in (*data.notes, *audit_rows(data.rows).format_summary()):
        listener.note(message)
    listener.progress("Starting workers")
    scheduler = pool.get_scheduler()
    listener.note(
        f"Device: {scheduler.device.name}, {format_count(len(scheduler.workers), 'worker')}."
    )
    if scheduler.device.warning:
        listener.note(scheduler.device.warning)
    return scheduler
