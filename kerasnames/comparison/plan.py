"""The plan of a comparison: its options, its candidates, and the names of each fold."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kerasnames.comparison import COMPARE_SETTINGS, TASK_SETTINGS
from kerasnames.datasets.examples import Examples
from kerasnames.datasets.splits import Split
from kerasnames.errors import InputError
from kerasnames.jobs.pool import WorkerOptions
from kerasnames.jobs.runtime import RuntimeEstimator
from kerasnames.jobs.scheduler import Scheduler
from kerasnames.models.settings import TOKENIZERS, Settings, check_setting
from kerasnames.training.data import TrainingData
from kerasnames.training.specs import NetworkSpec

# The kinds of candidate. The first three are values of `kind` in the JSON output.
TOKENIZER = "tokenizer"  # the ranking network with one tokenizer
BASELINE = "baseline"  # a classifier of `baselines`
DEFAULT = "default"  # the model that `train` builds
FULL_MODEL = "full_model"  # that model with another tokenizer

_RANKING_NETWORK = {"embedding_size": 32, "units": 48, "pooling": "max"}
_MIN_EPOCHS, _MIN_BATCH_SIZE = 8, 32
# Each tokenizer is trained with the first `--trials` of these. Characters tend to underfit and
# large vocabularies to overfit, so the first has weak regularisation and the second strong.
_TRIAL_SETTINGS = [
    {"learning_rate": 0.03, "dropout": 0.1, "token_dropout": 0.02},
    {"learning_rate": 0.015, "dropout": 0.3, "token_dropout": 0.2},
    {"learning_rate": 0.02, "dropout": 0.2, "token_dropout": 0.1},
    {"learning_rate": 0.06, "dropout": 0.1, "token_dropout": 0.05},
    {"learning_rate": 0.005, "dropout": 0.4, "token_dropout": 0.05},
    {"learning_rate": 0.03, "dropout": 0.4, "token_dropout": 0.3},
]
_VOCAB_SIZES, _LARGE_DATA_VOCAB_SIZES = (150, 500, 2000), (1000, 4000, 16000)
_MAX_INTEGER_DIGITS = 9

# A fold's held-out rows are limited to this many probabilities (rows × labels), within two bounds.
_MAX_HELD_OUT_PROBABILITIES = 1_000_000
_MIN_HELD_OUT_LIMIT, _MAX_HELD_OUT_LIMIT = 2000, 20_000
_EXAMPLE_LENGTH_QUANTILES = (0.3, 0.7, 0.95)

_MIN_SAMPLE_SIZE = 500
_MAX_SAMPLE_FRACTION = 0.8  # of the training rows; a larger sample would save too little time
_SETUP_SECONDS = 10.0  # to read the data and start the workers
_FIRST_FOLD_BUDGET_FRACTION = 0.6  # within which the first fold should finish


@dataclass(frozen=True)
class ComparisonOptions:
    """The validated options of `compare`."""

    tokenizers: str | Iterable[str] | None  # None selects all
    vocab_sizes: str | Iterable[int] | None  # None selects three that suit the data's size
    overrides: dict[str, Any]  # settings of the ranking network
    budget_seconds: float
    fold_count: int
    trial_count: int  # per tokenizer
    seed_count: int  # per trial and fold
    workers: WorkerOptions

    def __post_init__(self) -> None:
        for parameter, value, min_value, max_value in (
            ("folds", self.fold_count, 2, 100),
            ("trials", self.trial_count, 1, len(_TRIAL_SETTINGS)),
            ("seeds", self.seed_count, 1, 32),
        ):
            if value not in range(min_value, max_value + 1):
                raise InputError(
                    f"{parameter} must be an integer from {min_value} to {max_value}; "
                    f"received {value!r}."
                )


class ComparisonCandidate(NamedTuple):
    """A model that is trained on each fold."""

    name: str  # it is part of the file names of stored results
    kind: str
    trials: tuple[Settings, ...] = ()  # each is trained with each seed; empty for a baseline
    seed_count: int = 1
    varied_setting_names: tuple[str, ...] = ()  # the settings in which the trials differ

    @property
    def settings(self) -> Settings:
        """The first trial's settings. All trials share their tokenizer and architecture."""
        return self.trials[0]

    def get_varied_settings(self, trial_index: int) -> dict[str, Any]:
        trial = self.trials[trial_index]
        return {name: getattr(trial, name) for name in self.varied_setting_names}


@dataclass(frozen=True)
class ComparisonPlan:
    data: TrainingData
    candidates: Sequence[ComparisonCandidate]  # the default model is the last
    fold_count: int
    sample_size: int | None = None  # training rows per fold; None for all rows

    @property
    def default_candidate(self) -> ComparisonCandidate:
        return self.candidates[-1]

    @property
    def default_tokenizer_name(self) -> str:
        return format_tokenizer_name(self.default_candidate.settings)

    @property
    def tokenizer_candidates(self) -> list[ComparisonCandidate]:
        return [candidate for candidate in self.candidates if candidate.kind == TOKENIZER]

    @property
    def balance(self) -> bool:
        return self.default_candidate.settings.balance

    @property
    def shared_setting_names(self) -> tuple[str, ...]:
        return _get_shared_setting_names(self.data)

    def create_full_model_candidate(self, tokenizer: ComparisonCandidate) -> ComparisonCandidate:
        """Return the model that `train` would build with the tokenizer of candidate `tokenizer`."""
        default_settings = self.default_candidate.settings
        overrides = {name: getattr(default_settings, name) for name in self.shared_setting_names}
        overrides["tokenizer"] = tokenizer.settings.tokenizer
        overrides["vocab_size"] = tokenizer.settings.vocab_size
        settings = self.data.resolve_settings(overrides)
        return ComparisonCandidate(f"full model with {tokenizer.name}", FULL_MODEL, (settings,))

    def scale_batch_size(self, settings: Settings) -> Settings:
        """Shrink `settings.batch_size` in proportion to the sample, to preserve the step count."""
        if not self.sample_size:
            return settings
        scaled_size = (
            settings.batch_size * self.sample_size // len(self.data.splits.train_validation_indices)
        )
        min_size = min(settings.batch_size, _MIN_BATCH_SIZE)
        return replace(settings, batch_size=max(scaled_size, min_size))

    def get_split(self, fold_index: int) -> Split:
        return Split(fold_index, self.fold_count, self.sample_size)

    def get_training_examples(self, fold_index: int) -> Examples:
        return self.data.splits.get_training_examples(self.get_split(fold_index))

    def get_held_out_indices(self, fold_index: int) -> np.ndarray:
        """Return the indices of the examples that score a fold, whatever the `sample_size`."""
        splits = self.data.splits
        row_limit = _MAX_HELD_OUT_PROBABILITIES // len(splits.examples.labels)
        row_limit = min(max(row_limit, _MIN_HELD_OUT_LIMIT), _MAX_HELD_OUT_LIMIT)
        _, held_out_indices = splits.get_indices(Split(fold_index, self.fold_count))
        return held_out_indices[:row_limit]

    def get_held_out_examples(self, fold_index: int) -> Examples:
        """Return the examples that score a fold. Raise InputError if they are all one name."""
        examples = self.data.splits.examples.take(self.get_held_out_indices(fold_index))
        if examples.group_ids[0] == examples.group_ids[-1]:
            raise InputError(f"There are too few names for {self.fold_count} folds. Lower --folds.")
        return examples

    def select_example_names(self) -> list[str]:
        """Return a short, a medium and a long held-out name of the first fold, to show tokens."""
        names = sorted(dict.fromkeys(self.get_held_out_examples(0).names), key=len)
        selected = [names[int(quantile * len(names))] for quantile in _EXAMPLE_LENGTH_QUANTILES]
        return list(dict.fromkeys(selected))

    def choose_sample_size(self, budget_seconds: float, scheduler: Scheduler) -> int | None:
        """Return the training row count with which one fold fits the budget; None for all rows.

        A fold's cost is modelled as a fixed time for compilation, plus a time per training row.
        """
        examples = self.get_training_examples(0)
        estimator = RuntimeEstimator(examples, scheduler, self.data.network_trainer.startup_seconds)
        wall_seconds = _FIRST_FOLD_BUDGET_FRACTION * budget_seconds - _SETUP_SECONDS
        device_seconds = wall_seconds * estimator.device_count
        training_seconds = device_seconds - self._count_compilations() * estimator.startup_seconds
        affordable_row_count = training_seconds / self._estimate_seconds_per_row(estimator)
        sample_size = max(affordable_row_count, _MIN_SAMPLE_SIZE)
        if sample_size >= _MAX_SAMPLE_FRACTION * len(examples):
            return None
        return int(round(sample_size, -2))

    def _estimate_seconds_per_row(self, estimator: RuntimeEstimator) -> float:
        """Return the seconds that one training row adds to a fold, over all candidates."""
        seconds = estimator.estimate_linear_model_seconds(row_count=1)
        for candidate in self.candidates:
            for settings in candidate.trials:
                epoch_count = candidate.seed_count * settings.members * settings.epochs
                seconds += epoch_count * estimator.estimate_epoch_seconds(settings, row_count=1)
        return seconds

    def _count_compilations(self) -> int:
        """Return how often a fold compiles a network. Seeds in one model batch compile once."""
        compilation_count = 0
        for candidate in self.candidates:
            if candidate.kind != BASELINE:
                spec = NetworkSpec(candidate.settings, 0, 0)  # seed and epoch are not in the key
                is_batched = self.data.network_trainer.get_batch_key(spec) is not None
                compilation_count += 1 if is_batched else candidate.seed_count
        return compilation_count


def format_tokenizer_name(settings: Settings) -> str:
    """Return "char", or a subword tokenizer with its vocabulary size, such as "bpe 500"."""
    if settings.tokenizer == "char":
        return "char"
    return f"{settings.tokenizer} {settings.vocab_size}"


def create_tokenizer_candidates(
    data: TrainingData, options: ComparisonOptions
) -> list[ComparisonCandidate]:
    """Return the ranking network with each tokenizer, in ascending order of vocabulary size."""
    if unsupported := [name for name in options.overrides if name not in COMPARE_SETTINGS]:
        raise InputError(
            f"compare does not accept the setting {unsupported[0]}. "
            f"It accepts {', '.join(COMPARE_SETTINGS)}."
        )
    default_sizes = _LARGE_DATA_VOCAB_SIZES if data.splits.is_large else _VOCAB_SIZES
    tokenizers = _parse_setting_values("tokenizer", options.tokenizers, TOKENIZERS)
    vocab_sizes = _parse_setting_values("vocab_size", options.vocab_sizes, default_sizes)
    ranking_settings = _get_ranking_settings(data, options.overrides)
    # A network that does not accept the trials' settings has one trial, with its defaults.
    trials = _TRIAL_SETTINGS[: options.trial_count]
    trials = [trial for trial in trials if _supports_settings(data, trial)] or [{}]
    candidates = {}  # by name, so that "char" appears once whatever the vocabulary sizes
    for vocab_size in sorted(vocab_sizes):
        for tokenizer in tokenizers:
            values = ranking_settings | {"tokenizer": tokenizer, "vocab_size": vocab_size}
            trial_settings = tuple(data.resolve_settings(values | trial) for trial in trials)
            name = format_tokenizer_name(trial_settings[0])
            candidates[name] = ComparisonCandidate(
                name, TOKENIZER, trial_settings, options.seed_count, tuple(trials[0])
            )
    return list(candidates.values())


def create_default_candidate(
    data: TrainingData, overrides: Mapping[str, Any]
) -> ComparisonCandidate:
    shared_names = _get_shared_setting_names(data)
    shared_overrides = {name: value for name, value in overrides.items() if name in shared_names}
    return ComparisonCandidate("default model", DEFAULT, (data.resolve_settings(shared_overrides),))


def _get_ranking_settings(data: TrainingData, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that are equal for all tokenizers."""
    # On large data the default schedule depends on the tokenizer, so fix it explicitly.
    defaults = data.resolve_settings({"ngrams": False})
    return {
        **(_RANKING_NETWORK if _supports_settings(data, _RANKING_NETWORK) else {}),
        "epochs": max(defaults.epochs, _MIN_EPOCHS),
        "batch_size": defaults.batch_size,
        **overrides,
        # The other branches would mask the differences between tokenizers.
        "pretrained": False,
        "ngrams": False,
        "members": 1,
        "resegment": False,
    }


def _supports_settings(data: TrainingData, setting_names: Iterable[str]) -> bool:
    return all(map(data.network_trainer.supports_setting, setting_names))


def _get_shared_setting_names(data: TrainingData) -> tuple[str, ...]:
    """Return the names of the overrides that apply to the full models too.

    The other overrides only configure the ranking network. A network that does not accept the
    `_RANKING_NETWORK` settings is the same in both roles, so it also shares its training schedule.
    """
    if _supports_settings(data, _RANKING_NETWORK):
        return TASK_SETTINGS
    return (*TASK_SETTINGS, "batch_size", "epochs")


def _parse_setting_values(
    setting_name: str, values: str | int | Iterable[Any] | None, default_values: Iterable[Any]
) -> list[Any]:
    """Return the distinct, validated `values`. A string is split at commas and spaces."""
    if values is None:
        values = default_values
    elif isinstance(values, str | int):
        values = [
            int(word) if word.isdecimal() and len(word) <= _MAX_INTEGER_DIGITS else word
            for word in str(values).replace(",", " ").split()
        ]
    # An empty list becomes one empty value, for which `check_setting` raises the error.
    validated = [check_setting(setting_name, value) for value in list(values) or [""]]
    return list(dict.fromkeys(validated))
