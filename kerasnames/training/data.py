"""The input of `train`, `tune` and `compare`: split names, their defaults and text pipelines."""

import os
import secrets
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from kerasnames.bundle.bloom_filter import build_bloom_filter
from kerasnames.bundle.model import Model
from kerasnames.datasets.examples import Examples
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.datasets.labels import match_labels, parse_label
from kerasnames.datasets.splits import ALL_NAMES, Split, Splits, make_splits
from kerasnames.errors import InputError
from kerasnames.formatting import format_count, format_list
from kerasnames.models.encoder.shipped import mark_corpus_names
from kerasnames.models.settings import Settings
from kerasnames.tables.keywords import parse_name_header
from kerasnames.text.folding import OK, UNSURE
from kerasnames.text.pipeline import TextPipeline
from kerasnames.training import warm_start
from kerasnames.training.defaults import (
    FINE_TUNING_DEFAULTS,
    INHERITED_SETTINGS,
    PRETRAINED_DEFAULTS,
    get_defaults_by_size,
)
from kerasnames.training.linear_branches import LinearBranchOptions
from kerasnames.training.networks import NetworkTrainer, RnnTrainer
from kerasnames.training.specs import Checkpoint, NetworkSpec
from kerasnames.training.tasks import Fold

_MAX_CACHED_PIPELINES = 64
_NOTABLE_OVERLAP = 0.01  # a smaller fraction can be false positives of the corpus filter


class SeedStream(IntEnum):
    """The purpose of a derived seed. Stored jobs depend on these numbers."""

    MEMBERS = 0
    TRIALS = 1
    ORACLE = 2
    COMPARISON = 3


@dataclass
class TrainingData:
    rows: LabelledNames
    splits: Splits
    seed: int = 0
    notes: list[str] = field(default_factory=list)  # for the user, about reading and splitting
    reject_labels: tuple[str, ...] = ()  # the last of `labels`
    base_model: Model | None = None  # the model to fine-tune
    # The base model may have trained on the held-out names, so they cannot score its successor.
    base_model_overlaps_held_out: bool = False
    # Whether models may have the encoder branch. Then no held-out name is in the encoder's corpus.
    uses_encoder: bool = False
    validation_rows: LabelledNames | None = None  # as the user passed them
    network_trainer: NetworkTrainer = field(default_factory=RnnTrainer)
    _text_pipelines: dict[Hashable, TextPipeline] = field(default_factory=dict, init=False)

    @classmethod
    def from_rows(
        cls,
        rows: LabelledNames,
        validation_rows: LabelledNames | None = None,
        seed: int | None = 0,
        from_model: str | os.PathLike[str] | None = None,
        reject_labels: Sequence[str] = (),
        pretrained: bool | None = False,
    ) -> Self:
        """Merge repeated `rows` and split them. A `seed` of None is random.

        If `pretrained` is None, the encoder is used unless its corpus leaves too few names to hold
        out. If it is True, that raises InputError.
        """
        seed = secrets.randbits(31) if seed is None else seed
        if not isinstance(seed, Integral) or seed < 0:
            raise InputError(f"seed must be an integer of at least 0; received {seed!r}.")
        examples, notes = Examples.from_rows(rows), list(rows.notes)
        base_model = warm_start.load_base_model(from_model, examples) if from_model else None
        if base_model:
            inherited, missing = warm_start.match_reject_labels(base_model, examples.labels)
            reject_labels = (*reject_labels, *inherited)
            if inherited:
                notes.append(f"Reject labels, as in {from_model}: {format_list(inherited)}.")
            if missing:
                notes.append(
                    f"The new model will not reject names as {format_list(missing)}, as "
                    f"{from_model} does: the data has no rows with that label."
                )
        if reject_labels := _resolve_reject_labels(reject_labels, examples.labels):
            classes = [label for label in examples.labels if label not in reject_labels]
            examples = Examples.from_rows(rows, (*classes, *reject_labels))

        def note_exclusion(count: int, noun: str, reason: str) -> None:
            if count:
                notes.append(f"Excluded from validation: {format_count(count, noun)} {reason}.")

        validation = (
            Examples.from_rows(validation_rows, examples.labels) if validation_rows else None
        )
        is_seen, is_train_only = np.zeros(len(examples), bool), None
        if base_model:
            is_seen = warm_start.mark_possibly_seen(base_model, examples.names)
            is_train_only = warm_start.mark_train_only(is_seen, examples, seed)
        base_model_overlaps_held_out = bool(base_model) and is_train_only is None
        uses_encoder = pretrained is not False
        if uses_encoder and (is_in_corpus := mark_corpus_names(examples.names)).any():
            is_seen = is_in_corpus if base_model_overlaps_held_out else is_seen | is_in_corpus
            encoder_train_only = warm_start.mark_train_only(is_seen, examples, seed)
            uses_encoder = encoder_train_only is not None
            is_train_only = encoder_train_only if uses_encoder else is_train_only
            notes += _describe_corpus_overlap(is_in_corpus, uses_encoder, pretrained)

        def exclude_from_validation(
            mark_seen: Callable[[list[str]], np.ndarray], model: str
        ) -> None:
            nonlocal validation
            if validation:
                is_excluded = mark_seen(validation.names)
                note_exclusion(int(is_excluded.sum()), "name", f"that {model} may have trained on")
                validation = validation.take(np.flatnonzero(~is_excluded)) or None

        if base_model and not base_model_overlaps_held_out:
            exclude_from_validation(
                partial(warm_start.mark_possibly_seen, base_model), str(from_model)
            )
        if uses_encoder:
            exclude_from_validation(mark_corpus_names, "the pretrained encoder")
        splits = make_splits(examples, seed, validation, is_train_only)
        if validation:
            note_exclusion(
                len(validation) - len(splits.validation_indices), "name", "also in training"
            )
        if validation_rows:
            unknown_labels = set(validation_rows.labels) - set(examples.labels)
            note_exclusion(len(unknown_labels), "label", "not in training")
        return cls(
            rows,
            splits,
            int(seed),
            notes,
            reject_labels,
            base_model,
            base_model_overlaps_held_out,
            uses_encoder,
            validation_rows,
        )

    @property
    def labels(self) -> tuple[str, ...]:
        return self.splits.examples.labels

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels that a model can predict, which excludes the reject labels."""
        return self.labels[: len(self.labels) - len(self.reject_labels)]

    @property
    def input_name_parts(self) -> list[str] | None:
        """["given"] or ["family"] if the header of the data's only name column says so."""
        header = self.rows.columns.get("name", "")
        match = None if " + " in header else parse_name_header(header)
        return [match.part] if match and match.part in ("given", "family") else None

    def get_default_settings(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Return the defaults that suit the data, the user's `overrides` and any base model."""
        if self.base_model:
            defaults = get_defaults_by_size(self.splits, overrides.get("ngrams", True))
            inherited = {
                name: getattr(self.base_model.settings, name) for name in INHERITED_SETTINGS
            }
            defaults = defaults | FINE_TUNING_DEFAULTS | inherited
        else:
            defaults = self.network_trainer.get_default_settings(self.splits, overrides)
        if self.uses_encoder and overrides.get("pretrained", True):
            return defaults | PRETRAINED_DEFAULTS
        return defaults

    def check_supported_settings(self, names: Iterable[str]) -> None:
        for name in names:
            if not self.network_trainer.supports_setting(name):
                raise InputError(
                    f"{name} is a setting of the built-in network. With --build, set or search it "
                    "in the function. --hp NAME=VALUE fixes one of the function's hyperparameters."
                )

    def resolve_settings(self, overrides: Mapping[str, Any]) -> Settings:
        """Return the defaults with `overrides` applied."""
        self.check_supported_settings(overrides)
        defaults = self.get_default_settings(overrides)
        settings = Settings.merge_defaults(defaults, overrides)
        for name in INHERITED_SETTINGS if self.base_model else ():
            if (value := getattr(settings, name)) != defaults[name]:
                raise InputError(
                    f"With --from, {name} must be {defaults[name]!r}, as in the base model; "
                    f"received {value!r}. Omit either {name} or --from."
                )
        return settings

    def derive_seed(self, stream: SeedStream, *indices: int) -> int:
        """Return a positive seed. Adjacent `indices` give independent seeds."""
        sequence = np.random.SeedSequence((self.seed, stream, *indices))
        return int(sequence.generate_state(1)[0]) // 2 + 1

    def get_fold(self, split: Split, settings: Settings) -> Fold:
        """Return `split` with the base model's text pipeline, or one fitted on its names."""
        text = (
            self.base_model.text_pipeline
            if self.base_model
            else self._get_text_pipeline(split, settings)
        )
        return Fold(
            split, text, settings.balance, self.seed, LinearBranchOptions.from_settings(settings)
        )

    def create_member_spec(
        self, settings: Settings, split: Split, member_index: int
    ) -> NetworkSpec:
        """Return the spec of one member of an ensemble.

        It starts from the base model, unless that would leak the held-out names of `split`.
        """
        weights = {}
        if self.base_model and not (split.has_validation and self.base_model_overlaps_held_out):
            weights = self.base_model.network.get_warm_start_weights(member_index)
        seed = self.derive_seed(SeedStream.MEMBERS, member_index)
        return NetworkSpec(settings, seed, settings.epochs, Checkpoint(weights))

    def build_bloom_filter(self) -> np.ndarray | None:
        """Return a Bloom filter of these names and the base model's; None if it has no filter."""
        base_filter = self.base_model.bloom_filter if self.base_model else None
        if self.base_model and base_filter is None:
            return None
        return build_bloom_filter(self.splits.get_training_examples(ALL_NAMES).names, base_filter)

    def _get_text_pipeline(self, split: Split, settings: Settings) -> TextPipeline:
        cache = self._text_pipelines
        if (key := (split, settings.text_key)) not in cache:
            if len(cache) >= _MAX_CACHED_PIPELINES:
                del cache[next(iter(cache))]
            cache[key] = TextPipeline.fit(
                self.splits.get_training_examples(split).names, *settings.text_key
            )
        return cache[key]


def _describe_corpus_overlap(
    is_in_corpus: np.ndarray, uses_encoder: bool, pretrained: bool | None
) -> list[str]:
    """Return a note on the examples in the encoder's corpus, unless they are negligible."""
    fraction = is_in_corpus.mean()
    overlap = f"The pretrained encoder was trained on {fraction:.0%} of these full names"
    if uses_encoder:
        return [f"{overlap}, so those are not held out."] if fraction >= _NOTABLE_OVERLAP else []
    problem = f"{overlap}, which leaves too few in some label for an unbiased score."
    if pretrained:
        raise InputError(f"{problem} Omit pretrained (--pretrained), or add other names.")
    return [f"{problem} This model does not use it."]


def _resolve_reject_labels(requested: Sequence[str], labels: tuple[str, ...]) -> tuple[str, ...]:
    """Return the `requested` reject labels in the spelling and order of `labels`."""
    all_labels, indices = match_labels(labels, list(map(parse_label, requested)))
    if unknown_labels := all_labels[len(labels) :]:
        raise InputError(
            f"reject_label (--reject-label) is {unknown_labels[0]!r}, which no name has. "
            f"The labels are {format_list(labels)}."
        )
    reject_labels = tuple(labels[index] for index in sorted(set(indices.tolist())))
    if len(reject_labels) == len(labels):
        raise InputError("Every label is a reject label. Leave at least one to be predicted.")
    if reserved_labels := [label for label in reject_labels if label in (OK, UNSURE)]:
        raise InputError(
            f"The status {reserved_labels[0]!r} is reserved, so it cannot be a reject label. "
            "Rename that label with --relabel."
        )
    return reject_labels
