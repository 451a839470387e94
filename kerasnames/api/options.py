"""Typed forms of the arguments that `train`, `tune` and `compare` share, and loading their data."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kerasnames.bundle.model import Metadata
from kerasnames.bundle.store import read_model
from kerasnames.bundle.versions import locate_version
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.datasets.labels import merge_label_spellings
from kerasnames.errors import InputError
from kerasnames.inference.input_columns import read_labelled_for_model
from kerasnames.models.settings import check_setting
from kerasnames.serving.verify import find_tensorflow_directory
from kerasnames.tables.reader import as_tuple
from kerasnames.training.custom.builder import Build, Builder
from kerasnames.training.custom.trainer import use_custom_network
from kerasnames.training.data import TrainingData
from kerasnames.training.listener import Listener

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table of labelled names. None detects a value."""

    name_column: str | Sequence[str] | None = None
    label_column: str | None = None
    weight_column: str | None = None
    relabel: Any = None
    sheet: str | None = None
    encoding: str | None = None

    def read_rows(self, data: Any, metadata: Metadata, is_primary: bool = True) -> LabelledNames:
        """Read `data`, by default with the columns that a model's `metadata` records.

        Only the primary table must have every label that `relabel` maps.
        """
        return read_labelled_for_model(data, metadata, **vars(self), strict_relabel=is_primary)


@dataclass(frozen=True)
class BuildOptions:
    """The user's Keras network, if `build` is not None."""

    build: Build | None = None
    callbacks: Sequence[Any] = ()
    hyperparameters: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.build is None and (self.callbacks or self.hyperparameters):
            parameter = "callbacks" if self.callbacks else "hp (--hp)"
            raise InputError(
                f"{parameter} requires a custom Keras model. Pass build (--build) too."
            )

    def apply(
        self,
        data: TrainingData,
        overrides: Mapping[str, Any],
        listener: Listener,
        check_all_hyperparameters: bool = False,
    ) -> None:
        """Make `data` train the user's network, if there is one; see `use_custom_network`."""
        if self.build is None:
            return
        if find_tensorflow_directory() is None:
            raise InputError(
                "build (--build) requires TensorFlow, also to train on JAX. Install it."
            )
        listener.progress("Checking the model")
        builder = Builder.from_build(self.build, self.callbacks or (), self.hyperparameters or {})
        use_custom_network(data, builder, overrides, check_all_hyperparameters)


def parse_overrides(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `settings` that are not None, validated and in their stored form."""
    return {
        name: check_setting(name, value) for name, value in settings.items() if value is not None
    }


def load_training_data(
    data: Any,
    read_options: ReadOptions,
    listener: Listener,
    *,
    seed: int,
    pretrained: bool | None = None,
    reject_label: str | Sequence[str] = (),
    validation: Any = None,
    from_model: PathLike | None = None,
) -> TrainingData:
    """Read and split `data`. The keyword arguments are those of `train`."""
    listener.progress("Reading names")
    # A fine-tuned model reads its base model's columns, but may take other parts of a name.
    metadata = Metadata(
        read_model(locate_version(from_model)).metadata.data if from_model else None
    )
    rows, validation_rows = merge_label_spellings(read_options.read_rows(data, metadata)), None
    if validation is not None:
        validation_rows = read_options.read_rows(validation, metadata, is_primary=False)
        validation_rows = merge_label_spellings(validation_rows, sorted(set(rows.labels)))
    return TrainingData.from_rows(
        rows, validation_rows, seed, from_model, as_tuple(reject_label), pretrained
    )
