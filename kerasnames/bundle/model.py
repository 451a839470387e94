"""A trained model in memory, and the metadata that is stored with it.

`map_to_key` gives the key of each metadata field in the manifest. A field may be renamed, but its
key is part of the stored format. `bundle.store` reads and writes the files.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from kerasnames.errors import InputError
from kerasnames.formatting import METRIC_NAMES, format_difference
from kerasnames.models.branch import Branch, NetworkBranch
from kerasnames.models.logits import LogitScaling
from kerasnames.models.settings import Settings
from kerasnames.records import map_to_key
from kerasnames.text.normaliser import Normaliser
from kerasnames.text.pipeline import TextPipeline

_LIBRARIES = ("kerasnames", "keras", "tensorflow", "jax", "tokenizers", "unidecode", "numpy")
_MIN_PRIOR = 1e-9
_ROUNDING_EPSILON = 1e-9  # keeps a product that should be an integer from being rounded down


class EpochLogs(TypedDict):
    """The logs of one training epoch. A custom model adds its Keras logs, such as its metrics."""

    epoch: int
    loss: float
    learning_rate: NotRequired[float]
    validation_loss: NotRequired[float]
    validation_score: NotRequired[float]
    calibrated_loss: NotRequired[float]  # on the validation names, at a trial's best epoch


@dataclass(frozen=True)
class DataSummary:
    """The source and size of a model's training data."""

    source: str = map_to_key("source")
    credit: str = map_to_key("credit")
    fingerprint: str = map_to_key("fingerprint")
    row_count: int = map_to_key("rows")
    # The number of distinct names.
    name_count: int = map_to_key("names")
    names_per_label: list[int] = map_to_key("names_per_label")
    # The column that was read for each role: "name", "label" and "weight".
    columns: dict[str, str] | None = map_to_key("columns", None)
    # The training data of the base model, if this model was fine-tuned.
    base_model_data: "DataSummary | None" = map_to_key("started_from", None)


@dataclass(frozen=True)
class CalibrationSummary:
    """Statistics of the held-out calibration names, for `--prior`, `--coverage` and `shares`."""

    name_count: int = map_to_key("names")
    # The class prevalences that the calibrated probabilities assume.
    prior: list[float] = map_to_key("prior")
    # Quantiles of the true label's probability, at evenly spaced levels from 0 to 1.
    quantiles: list[float] = map_to_key("quantiles")
    # The variance that model error adds to a prevalence estimate, measured by simulation.
    prevalence_error: float = map_to_key("shares_error")

    @property
    def positive_prior(self) -> np.ndarray:
        """`prior`, clipped to positive values so that it can be used as a divisor."""
        return np.maximum(self.prior, _MIN_PRIOR)

    @property
    def model_error(self) -> float:
        """The part of a prevalence estimate's variance that a larger sample does not reduce."""
        return self.prevalence_error + 1 / self.name_count

    def compute_conformal_threshold(self, coverage: float) -> float:
        """Return the probability threshold of split conformal prediction (Vovk et al., 2005).

        The true label's probability reaches it for a fraction `coverage` of unseen names.
        """
        # The threshold's rank among the calibration names, in ascending order from 1.
        rank = math.floor((1 - coverage) * (self.name_count + 1) + _ROUNDING_EPSILON)
        if rank < 1:  # there are too few calibration names to exclude any label
            return 0.0
        quantile_level = (rank - 1) / max(self.name_count - 1, 1)
        last_index = len(self.quantiles) - 1
        quantile_index = min(int(quantile_level * last_index + _ROUNDING_EPSILON), last_index)
        return float(self.quantiles[quantile_index])


@dataclass(frozen=True)
class SelectionResult:
    """The result of model selection: whether the tuned or the default settings were published."""

    # The selected settings: "tuned" or "defaults".
    kept: str = map_to_key("kept")
    # One or two sentences for the user.
    reason: str = map_to_key("reason")
    # The tuned model's held-out score minus the baseline's, and its 95% confidence interval.
    difference: float | None = map_to_key("difference")
    interval: list[float] | None = map_to_key("interval")

    def describe(self, metric: str) -> str:
        """Return the selection, its reason and the difference in `metric`, as sentences."""
        selected = "tuned" if self.kept == "tuned" else "default"
        summary = f"Kept the {selected} settings. {self.reason}"
        if self.difference is None or self.interval is None:
            return summary
        difference = format_difference(self.difference, self.interval, metric)
        metric_name = METRIC_NAMES[metric].lower()
        return f"{summary} Held-out {metric_name}, tuned minus default: {difference}."


@dataclass(frozen=True)
class SearchSummary:
    """The hyperparameter search that produced a model."""

    trial_count: int = map_to_key("trials")
    metric: str = map_to_key("metric")
    # The best trial's validation score.
    best_score: float | None = map_to_key("score")
    against_defaults: SelectionResult | None = map_to_key("against_defaults", None)


@dataclass(frozen=True)
class CardText:
    """Markdown that the training script of a pretrained model adds to its model card."""

    title: str | None = map_to_key("title", None)
    summary: str | None = map_to_key("summary", None)
    # What a predicted label means, and what it does not mean.
    label_meaning: str | None = map_to_key("meaning", None)
    # A description of each label.
    label_descriptions: dict[str, str] | None = map_to_key("labels", None)
    # The advice that is printed for each reject label, as plain text.
    status_advice: dict[str, str] | None = map_to_key("statuses", None)
    # A description of the test set.
    test_set_description: str | None = map_to_key("held_out", None)
    limitations: list[str] | None = map_to_key("gaps", None)
    # Additional score tables by heading. The first row of each table is its header.
    tables: dict[str, list[Any]] | None = map_to_key("tables", None)


@dataclass(frozen=True)
class Metadata:
    """The manifest's "about" entry. It contains no names. An unrecorded field is None."""

    data: DataSummary | None = map_to_key("data", None)
    seed: int | None = map_to_key("seed", None)
    libraries: dict[str, str] | None = map_to_key("libraries", None)
    device: str | None = map_to_key("device", None)
    # The scores on held-out names, from `evaluation.metrics.summarise`
    scores: dict[str, Any] | None = map_to_key("scores", None)
    # If `scores` is None: the reason, and how to obtain scores.
    unscored: str | None = map_to_key("unscored", None)
    calibration: CalibrationSummary | None = map_to_key("calibration", None)
    history: list[EpochLogs] | None = map_to_key("history", None)
    # Whether the model was refit on the full dataset after calibration and scoring.
    is_refit: bool | None = map_to_key("refitted", None)
    # Whether the learning-rate schedule was compressed to meet a time budget.
    is_schedule_compressed: bool | None = map_to_key("cut_short", None)
    search: SearchSummary | None = map_to_key("search", None)
    card: CardText | None = map_to_key("card", None)
    # The name parts that the model accepts, of "given", "family" and "full". None accepts all.
    input_name_parts: list[str] | None = map_to_key("takes", None)
    # Built-in label mappings, by the name that `shares --relabel` accepts.
    label_maps: dict[str, dict[str, str]] | None = map_to_key("label_maps", None)

    def require_calibration(self, purpose: str) -> CalibrationSummary:
        """Return `calibration`, or raise an InputError which says that `purpose` needs it."""
        if self.calibration is None:
            raise InputError(
                f"{purpose} needs a calibrated model, and this one has no calibration. "
                "Train it with more names of each label."
            )
        return self.calibration


@dataclass(frozen=True)
class Model:
    """A normaliser, the branches that map its output to logits, and their calibrated scaling."""

    settings: Settings
    labels: tuple[str, ...]  # the classes, then the reject labels
    normaliser: Normaliser
    branches: tuple[Branch, ...]  # the network first
    scaling: LogitScaling
    metadata: Metadata = field(default_factory=Metadata)
    bloom_filter: np.ndarray | None = None  # a Bloom filter of the training names
    reject_labels: tuple[str, ...] = ()  # reported as statuses, never as predictions

    @property
    def network(self) -> NetworkBranch:
        return cast(NetworkBranch, self.branches[0])

    @property
    def text_pipeline(self) -> TextPipeline:
        """The text pipeline of the network branch."""
        return TextPipeline(self.normaliser, self.network.tokenizer, self.network.max_length)

    def find_branch[BranchType: Branch](self, branch_class: type[BranchType]) -> BranchType | None:
        """Return the first branch that is an instance of `branch_class`, or None."""
        return next((branch for branch in self.branches if isinstance(branch, branch_class)), None)

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels that can be predicted: `labels` without the reject labels."""
        return self.labels[: len(self.labels) - len(self.reject_labels)]


def get_library_versions() -> dict[str, str]:
    """Return the version of each installed library that can affect a model."""
    from importlib import metadata

    versions = {}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
