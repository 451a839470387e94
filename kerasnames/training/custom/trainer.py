"""The `NetworkTrainer` of a user's `build` function. Importing it does not import Keras."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from kerasnames.datasets.splits import Split, Splits
from kerasnames.deadline import Deadline
from kerasnames.errors import InputError
from kerasnames.jobs.store import Identity
from kerasnames.models.branch import NetworkBranch
from kerasnames.models.custom.branch import CustomBranch
from kerasnames.models.logits import count_outputs
from kerasnames.models.settings import BUILT_IN_ONLY_SETTINGS, Settings
from kerasnames.text.pipeline import TextPipeline
from kerasnames.training.custom.builder import Builder
from kerasnames.training.custom.job_migration import migrate_build_job
from kerasnames.training.data import TrainingData
from kerasnames.training.defaults import get_defaults_by_size
from kerasnames.training.encoding import EncodedExamples
from kerasnames.training.epoch_validation import EpochValidator
from kerasnames.training.networks import NetworkTrainer
from kerasnames.training.specs import Checkpoint, NetworkSpec


@dataclass(frozen=True)
class CustomTrainer(NetworkTrainer):
    """Trains the network of `builder` with `Model.fit`, and freezes it."""

    startup_seconds = 7.0  # each fit builds, traces and freezes the network

    builder: Builder
    declared_config: dict[str, Any]  # of the `HyperParameters` that the function declares

    @property
    def requires_validation(self) -> bool:
        return self.builder.has_callbacks

    @property
    def hyperparameter_config(self) -> dict[str, Any]:
        return self.declared_config

    def get_default_settings(self, splits: Splits, overrides: Mapping[str, Any]) -> dict[str, Any]:
        defaults = get_defaults_by_size(splits, allow_small_network=False)
        return defaults | {"members": 1, "hyperparameters": self.declared_config["values"]}

    def supports_setting(self, name: str) -> bool:
        return name not in BUILT_IN_ONLY_SETTINGS

    def get_job_identity(self) -> Identity:
        return {"build": self.builder.digest}

    def migrate_job(self, root_directory: Path, identity: Identity) -> None:
        migrate_build_job(self.builder, root_directory, identity)

    def get_batch_key(self, spec: NetworkSpec) -> Hashable | None:
        return None

    def train(
        self,
        specs: Sequence[NetworkSpec],
        training: EncodedExamples,
        validator: EpochValidator | None,
        shuffle_seed: int,
        deadline: Deadline,
    ) -> list[Checkpoint]:
        from kerasnames.training.custom.fitting import fit_network

        return [fit_network(self.builder, spec, training, validator, deadline) for spec in specs]

    def create_branch(
        self, settings: Settings, text: TextPipeline, members: Sequence[Checkpoint]
    ) -> NetworkBranch:
        graphs = tuple(member.graph for member in members)
        return CustomBranch(text.tokenizer, text.max_length, graphs)


def use_custom_network(
    data: TrainingData,
    builder: Builder,
    overrides: Mapping[str, Any],
    check_all_hyperparameters: bool,
) -> None:
    """Check the network of `builder` on `data`, and make it the network that `data` trains.

    With `check_all_hyperparameters`, every conditional part of its search space is checked too.
    """
    from kerasnames.training.custom.freezing import run_on_cpu_tensorflow
    from kerasnames.training.custom.inspection import ModelDimensions, inspect_and_hash

    if data.base_model:
        raise InputError("--from continues training the base model's network. Omit --build.")
    data.network_trainer = CustomTrainer(builder, {"values": {}})  # enough to select the tokenizer
    text = data.get_fold(Split(), data.resolve_settings(overrides)).text
    output_count = count_outputs(len(data.labels))
    dimensions = ModelDimensions(len(text.tokenizer.vocabulary), output_count, text.max_length)
    inspect = partial(inspect_and_hash, builder, dimensions, check_all_hyperparameters)
    config, digest = run_on_cpu_tensorflow(inspect)
    data.network_trainer = CustomTrainer(replace(builder, digest=digest), config)
