"""The two tasks from which a model is built: train a network, and fit the other branches.

They run in a worker, which holds the data's `Splits` and caches the last few encoded folds.
Importing this module does not import Keras.
"""

import math
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

from kerasnames.datasets.splits import Split, Splits
from kerasnames.deadline import Deadline
from kerasnames.jobs.scheduler import Task, TaskGroup
from kerasnames.models.rnn.weights import get_weight_shapes
from kerasnames.text.pipeline import TextPipeline
from kerasnames.training.encoding import EncodedExamples
from kerasnames.training.epoch_validation import EpochValidator
from kerasnames.training.linear_branches import (
    LinearBranches,
    LinearBranchOptions,
    fit_linear_branches,
)
from kerasnames.training.networks import NetworkTrainer
from kerasnames.training.specs import Checkpoint, NetworkSpec

_MAX_ERROR_LENGTH = 500


class Fold(NamedTuple):
    """A split of the names, with the text pipeline that was fitted on its training part."""

    split: Split
    text: TextPipeline
    balance: bool
    seed: int
    branch_options: LinearBranchOptions


class LinearBranchResult(NamedTuple):
    branches: LinearBranches
    cpu_seconds: float


@dataclass(frozen=True)
class NetworkTask(Task):
    """Trains one network on `fold`. Its result is a `Checkpoint`."""

    network_trainer: NetworkTrainer
    fold: Fold
    spec: NetworkSpec
    validate: bool = True  # score the validation names after each epoch
    validate_with_linear_branches: bool = False  # score them together with the other branches

    def get_batch_key(self) -> Hashable:
        spec = self.spec
        network_key = self.network_trainer.get_batch_key(spec) or id(self)
        start = len(spec.initial_checkpoint.history), spec.is_finished
        # A batch returns when its longest trial ends, so short trials get separate batches.
        length_class = spec.is_trial and spec.last_epoch.bit_length()
        return (
            self.fold,
            network_key,
            self.validate,
            self.validate_with_linear_branches,
            start,
            length_class,
        )

    def estimate_gpu_bytes(self, splits: Splits) -> int:
        settings, text = self.spec.settings, self.fold.text
        label_count = len(splits.examples.labels)
        weight_shapes = get_weight_shapes(settings, len(text.tokenizer.vocabulary), label_count)
        weight_count = sum(map(math.prod, weight_shapes.values()))
        token_count = max(settings.batch_size, 256) * text.max_length * settings.direction_count
        activation_count = token_count * settings.units * settings.layers
        validation_logit_count = 20_000 * label_count
        return 4 * (8 * weight_count + 16 * activation_count + validation_logit_count)

    @classmethod
    def run_batch(
        cls, tasks: Sequence[Self], splits: Splits, deadline: Deadline
    ) -> list[Checkpoint]:
        task, specs = tasks[0], [task.spec for task in tasks]
        if task.spec.is_finished:
            return [spec.initial_checkpoint for spec in specs]
        fold, settings = task.fold, task.spec.settings
        encode = _encode_resegmented if settings.is_resegmented else encode_training_names
        training = encode(splits, fold)
        validator = None
        if task.validate:
            validator = _create_validator(splits, fold, task.validate_with_linear_branches)
        checkpoints = task.network_trainer.train(specs, training, validator, fold.seed, deadline)
        for spec, checkpoint in zip(specs, checkpoints, strict=True):
            # A resumed trial has no logits if its best epoch precedes this run.
            if spec.is_trial and validator and checkpoint.validation_logits is not None:
                loss = validator.compute_calibrated_loss(checkpoint.validation_logits)
                checkpoint.history[checkpoint.best_epoch - 1]["calibrated_loss"] = loss
        return checkpoints


@dataclass(frozen=True)
class LinearBranchTask(Task):
    fold: Fold

    def run(self, splits: Splits, deadline: Deadline) -> LinearBranchResult:
        start_cpu_time = time.process_time()
        examples = encode_training_names(splits, self.fold).examples
        branches = fit_linear_branches(examples, self.fold.seed, self.fold.branch_options, deadline)
        return LinearBranchResult(branches, time.process_time() - start_cpu_time)


def describe_failure(group: TaskGroup[Any]) -> str:
    """Return one line on why the finished `group` failed, or "" if it succeeded."""
    for error in group.get_errors():
        return " ".join(str(error).split())[:_MAX_ERROR_LENGTH] or type(error).__name__
    results = group.get_results()
    has_diverged = any(isinstance(result, Checkpoint) and not result.weights for result in results)
    return "The loss became NaN or infinite." if has_diverged else ""


@lru_cache(maxsize=6)
def encode_training_names(splits: Splits, fold: Fold) -> EncodedExamples:
    return EncodedExamples.from_training_examples(
        fold.text, splits.get_training_examples(fold.split)
    )


@lru_cache(maxsize=2)
def _encode_resegmented(splits: Splits, fold: Fold) -> EncodedExamples:
    return encode_training_names(splits, fold).add_segmentations()


@lru_cache(maxsize=6)
def _create_validator(splits: Splits, fold: Fold, with_branches: bool) -> EpochValidator | None:
    """Return None if `fold` has no validation names."""
    encoded = EncodedExamples.from_examples(fold.text, splits.get_validation_examples(fold.split))
    if not len(encoded.examples):
        return None
    branches = None
    if with_branches and fold.branch_options.has_branches:
        branches = LinearBranchTask(fold).run(splits, Deadline()).branches
    log_prior = encode_training_names(splits, fold).log_prior
    return EpochValidator.from_examples(encoded, log_prior, branches, fold.balance)
