"""The worker tasks that train one candidate on one fold, and the measurement of their results."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kerasnames.comparison.baselines import Baseline, create_baselines
from kerasnames.comparison.plan import BASELINE, ComparisonCandidate, ComparisonPlan
from kerasnames.datasets.examples import Examples
from kerasnames.datasets.splits import Split, Splits
from kerasnames.deadline import Deadline
from kerasnames.evaluation.metrics import MIN_PROBABILITY
from kerasnames.inference.predictor import Predictor
from kerasnames.jobs.scheduler import Task
from kerasnames.models.logits import compute_log_prior, to_logits
from kerasnames.records import map_to_key
from kerasnames.text.pipeline import TextPipeline
from kerasnames.text.tokenizer import UNK_ID
from kerasnames.training.calibration import (
    CalibrationData,
    CalibrationParameters,
    cross_fit_probabilities,
    iter_cross_fits,
    split_in_halves,
    stack_logit_terms,
)
from kerasnames.training.data import SeedStream
from kerasnames.training.encoding import EncodedExamples
from kerasnames.training.linear_branches import LinearBranches
from kerasnames.training.specs import Checkpoint, NetworkSpec
from kerasnames.training.tasks import LinearBranchTask, NetworkTask
from kerasnames.training.uncalibrated import UncalibratedModel

_TIMING_REPEAT_COUNT = 2  # the first call also fills the predictor's caches
_MIN_MEASURED_SECONDS = 1e-6  # a duration is a divisor, so it must not be 0
_BASELINE_SEED_LIMIT = 2**31  # fastText takes a signed 32-bit seed


@dataclass(frozen=True)
class Measurements:
    size_bytes: int = map_to_key("size_bytes")
    training_seconds: float = map_to_key("training_seconds")
    names_per_second: float = map_to_key("names_per_second")
    # The remaining fields are unset for a baseline.
    vocabulary_size: int | None = map_to_key("pieces", None)
    tokens_per_name: float | None = map_to_key("tokens_per_name", None)
    unknown_token_rate: float | None = map_to_key("unknown_token_rate", None)
    # The trial that predicted each half of the held-out names.
    selected_trial_indices: list[int] = map_to_key("chosen", default_factory=list)
    # The tokens of each name of `ComparisonPlan.select_example_names`.
    example_tokens: list[list[str]] = map_to_key("cuts", default_factory=list)


class FoldResult(NamedTuple):
    """The result of one candidate on one fold."""

    probabilities: np.ndarray  # [seeds, held-out names, labels], calibrated
    measurements: Measurements

    def compute_seed_scores(
        self, held_out: Examples, balance: bool, reject_count: int = 0
    ) -> np.ndarray:
        """Return each seed's accuracy on `held_out`; with `balance`, its balanced accuracy."""
        weights = held_out.weights
        if balance:  # as in `summarise`, the mean is over the classes and omits the reject labels
            has_class_target = held_out.targets < len(held_out.labels) - reject_count
            weights = held_out.balance_class_weights().weights * has_class_target
        is_correct = self.probabilities.argmax(-1) == held_out.targets
        return is_correct @ weights / (weights.sum() or 1)


ResultKey = tuple[int, ComparisonCandidate]  # a fold index and a candidate
FoldResults = Mapping[ResultKey, FoldResult]


@dataclass(frozen=True)
class BaselineTask(Task):
    """Fits `baseline` on the training names of `split`, and calibrates it like a network."""

    baseline: Baseline
    split: Split
    held_out: Examples

    def run(self, splits: Splits, deadline: Deadline) -> FoldResult:
        baseline, held_out = self.baseline, self.held_out
        training = splits.get_training_examples(self.split).clip_weights()
        _, training_seconds = _call_with_timer(
            baseline.fit, training.names, training.targets, training.weights, len(training.labels)
        )
        probabilities, prediction_seconds = _call_with_timer(baseline.predict_proba, held_out.names)
        log_prior = compute_log_prior(training.sum_weights_by_label())
        logits = to_logits(np.log(probabilities.clip(MIN_PROBABILITY)))
        if not baseline.balance:  # calibration adds the log prior, which a network's logits lack
            logits = logits - log_prior
        logit_terms = stack_logit_terms(logits, None, log_prior)
        calibration_data = CalibrationData(logit_terms, held_out, baseline.balance)
        calibrated = cross_fit_probabilities(calibration_data, split_in_halves(held_out))
        measurements = Measurements(
            baseline.measure_size_bytes(), training_seconds, len(held_out) / prediction_seconds
        )
        return FoldResult(calibrated[None], measurements)


def tokenize_names(text_pipeline: TextPipeline, names: list[str]) -> list[list[str]]:
    """Return the tokens of each raw name, as strings."""
    return text_pipeline.tokenizer.tokenize(text_pipeline.normaliser.normalise_batch(names))


def create_baseline_candidates() -> list[ComparisonCandidate]:
    # Any `tokenize` function adds the subword baseline. Only the baselines' names are used here.
    baselines = create_baselines(tokenize=lambda names: [])
    return [ComparisonCandidate(baseline.name, BASELINE) for baseline in baselines]


def create_tasks(
    plan: ComparisonPlan, candidate: ComparisonCandidate, fold_index: int
) -> list[Task]:
    """Return the tasks that train `candidate` on a fold.

    A baseline has one task. Any other candidate has a task for each trial, seed and ensemble
    member, nested in that order, and then one for its other branches if it has any.
    """
    if candidate.kind == BASELINE:
        return [_create_baseline_task(plan, candidate.name, fold_index)]
    data = plan.data
    fold = data.get_fold(plan.get_split(fold_index), candidate.settings)
    tasks: list[Task] = []
    for settings in candidate.trials:
        for network_index in range(candidate.seed_count * settings.members):
            seed = data.derive_seed(SeedStream.COMPARISON, fold_index, network_index)
            spec = NetworkSpec(plan.scale_batch_size(settings), seed, settings.epochs)
            tasks.append(NetworkTask(data.network_trainer, fold, spec, validate=False))
    if fold.branch_options.has_branches:
        tasks.append(LinearBranchTask(fold))
    return tasks


def evaluate_networks(
    plan: ComparisonPlan,
    candidate: ComparisonCandidate,
    fold_index: int,
    task_results: list[Any],
    models_per_batch: int,
) -> FoldResult:
    """Predict the fold's held-out names with the `task_results` of `create_tasks`.

    The measurements are of one model, whose members train `models_per_batch` at a time.
    """
    settings, held_out = candidate.settings, plan.get_held_out_examples(fold_index)
    text_pipeline = plan.data.get_fold(plan.get_split(fold_index), settings).text
    encoded = EncodedExamples.from_examples(text_pipeline, held_out)
    log_prior = compute_log_prior(plan.get_training_examples(fold_index).sum_weights_by_label())
    checkpoints = [result for result in task_results if isinstance(result, Checkpoint)]
    has_branches = len(task_results) > len(checkpoints)
    branches, branch_seconds = task_results[-1] if has_branches else (LinearBranches(), 0.0)
    calibration_data = []  # for each trial and seed
    for start in range(0, len(checkpoints), settings.members):
        members = checkpoints[start : start + settings.members]
        network = plan.data.network_trainer.create_branch(settings, text_pipeline, members)
        uncalibrated = UncalibratedModel(
            settings, held_out.labels, text_pipeline, network, branches, log_prior
        )
        logit_terms = uncalibrated.compute_logit_terms(encoded.batch)
        calibration_data.append(CalibrationData(logit_terms, held_out, plan.balance))
    probabilities, trial_indices = cross_fit_best_trial(calibration_data, candidate.seed_count)

    # Size and speed are equal for all trials and calibrations, so measure the last model.
    identity = CalibrationParameters(np.ones(len(logit_terms)), np.zeros_like(log_prior))
    model = uncalibrated.calibrate(identity)
    predictor = Predictor(model)
    prediction_seconds = min(
        _call_with_timer(predictor.predict_proba, held_out.names)[1]
        for _ in range(_TIMING_REPEAT_COUNT)
    )
    epoch_seconds = float(np.mean([checkpoint.seconds_per_epoch for checkpoint in checkpoints]))
    model_batch_count = math.ceil(settings.members / models_per_batch)
    token_ids = text_pipeline.tokenizer.encode(encoded.examples.names)
    measurements = Measurements(
        size_bytes=sum(branch.serialize().size_bytes for branch in model.branches),
        training_seconds=branch_seconds + epoch_seconds * settings.epochs * model_batch_count,
        names_per_second=len(held_out) / prediction_seconds,
        vocabulary_size=len(text_pipeline.tokenizer.vocabulary),
        tokens_per_name=float(token_ids.lengths.mean()),
        unknown_token_rate=float(np.mean(token_ids.values == UNK_ID)),
        selected_trial_indices=trial_indices,
        example_tokens=tokenize_names(text_pipeline, plan.select_example_names()),
    )
    return FoldResult(probabilities, measurements)


def cross_fit_best_trial(
    models: Sequence[CalibrationData], seed_count: int
) -> tuple[np.ndarray, list[int]]:
    """Select a trial and calibrate it on half of the names, and predict the other half; then swap.

    `models` holds `seed_count` consecutive entries for each trial. Return the probabilities
    [seeds, names, labels], and the index of the trial that predicted each half.
    """
    examples, balance = models[0].examples, models[0].balance
    probabilities = np.empty((seed_count, len(examples), len(examples.labels)), np.float32)
    selected_trial_indices = []
    half_ids = split_in_halves(examples)
    for fits in zip(*(iter_cross_fits(model, half_ids) for model in models), strict=True):
        masks, model_log_probabilities = zip(*fits, strict=True)
        is_predicted = masks[0]  # equal for all models
        # [trials, seeds, names, labels]
        log_probabilities = np.reshape(model_log_probabilities, (-1, *probabilities.shape))
        selection_indices = np.flatnonzero(~is_predicted)
        selection = examples.take(selection_indices).apply_evaluation_weights(balance)
        # Select by log loss, which separates two trials on fewer names than accuracy does.
        target_log_probabilities = log_probabilities[:, :, selection_indices, selection.targets]
        log_likelihoods = target_log_probabilities @ selection.weights  # [trials, seeds]
        trial_index = int(log_likelihoods.sum(1).argmax())
        probabilities[:, is_predicted] = np.exp(log_probabilities[trial_index][:, is_predicted])
        selected_trial_indices.append(trial_index)
    return probabilities, selected_trial_indices


def _create_baseline_task(plan: ComparisonPlan, name: str, fold_index: int) -> BaselineTask:
    """The subword baseline uses BPE with the largest of the compared vocabulary sizes."""
    data, split = plan.data, plan.get_split(fold_index)
    vocab_size = max(candidate.settings.vocab_size for candidate in plan.tokenizer_candidates)
    bpe_settings = replace(plan.default_candidate.settings, tokenizer="bpe", vocab_size=vocab_size)
    tokenize = partial(tokenize_names, data.get_fold(split, bpe_settings).text)
    seed = data.seed % _BASELINE_SEED_LIMIT
    baselines = create_baselines(tokenize, balance=plan.balance, seed=seed)
    baseline = next(baseline for baseline in baselines if baseline.name == name)
    return BaselineTask(baseline, split, plan.get_held_out_examples(fold_index))


def _call_with_timer(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Return the result and the CPU seconds, which other workers on the cores do not inflate."""
    start_time = time.process_time()
    result = function(*arguments)
    return result, max(time.process_time() - start_time, _MIN_MEASURED_SECONDS)
