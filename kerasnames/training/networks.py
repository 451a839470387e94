"""How a network branch is trained: the interface, and its implementation for the built-in RNN.

`custom/trainer.py` implements it for a user's Keras network. No other training code depends on
which of the two it has. Importing this module does not import Keras.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerasnames.datasets.splits import Splits
from kerasnames.deadline import Deadline
from kerasnames.jobs.store import Identity
from kerasnames.models.branch import NetworkBranch
from kerasnames.models.rnn import weights as rnn_weights
from kerasnames.models.rnn.branch import RnnBranch
from kerasnames.models.settings import ARCHITECTURE_SETTINGS, Settings
from kerasnames.text.pipeline import TextPipeline
from kerasnames.training.defaults import get_defaults_by_size, get_subword_defaults
from kerasnames.training.encoding import EncodedExamples
from kerasnames.training.epoch_validation import EpochValidator
from kerasnames.training.specs import Checkpoint, NetworkSpec


class NetworkTrainer(ABC):
    """Trains one kind of network, and constructs its branch. It is pickled with each task."""

    startup_seconds: float  # the fixed cost of one fit, such as compilation

    @property
    def requires_validation(self) -> bool:
        """Whether the validation names influence training even without `patience`."""
        return False

    @property
    def hyperparameter_config(self) -> dict[str, Any] | None:
        """The Keras Tuner `HyperParameters` config of a network that declares its search space."""
        return None

    @abstractmethod
    def get_default_settings(self, splits: Splits, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Return the defaults that suit the data in `splits` and the user's `overrides`."""

    @abstractmethod
    def supports_setting(self, name: str) -> bool: ...

    @abstractmethod
    def get_job_identity(self) -> Identity:
        """Return the entries that this network adds to the identity of a job."""

    @abstractmethod
    def migrate_job(self, root_directory: Path, identity: Identity) -> None:
        """Move a job that an earlier release stored under another identity to `identity`."""

    @abstractmethod
    def get_batch_key(self, spec: NetworkSpec) -> Hashable | None:
        """Return a key that is equal for specs that can share a model batch; None if none can."""

    @abstractmethod
    def train(
        self,
        specs: Sequence[NetworkSpec],
        training: EncodedExamples,
        validator: EpochValidator | None,
        shuffle_seed: int,
        deadline: Deadline,
    ) -> list[Checkpoint]:
        """Train the networks of one model batch, in a worker."""

    @abstractmethod
    def create_branch(
        self, settings: Settings, text: TextPipeline, members: Sequence[Checkpoint]
    ) -> NetworkBranch:
        """Combine trained `members` into an ensemble."""


@dataclass(frozen=True)
class RnnTrainer(NetworkTrainer):
    """Trains the built-in network with the compiled loop in `engine`."""

    startup_seconds = 2.0

    def get_default_settings(self, splits: Splits, overrides: Mapping[str, Any]) -> dict[str, Any]:
        defaults = get_defaults_by_size(splits, allow_small_network=overrides.get("ngrams", True))
        return defaults | get_subword_defaults(splits, overrides)

    def supports_setting(self, name: str) -> bool:
        return True

    def get_job_identity(self) -> Identity:
        return {}

    def migrate_job(self, root_directory: Path, identity: Identity) -> None:
        """Its identity is the same in every release."""

    def get_batch_key(self, spec: NetworkSpec) -> Hashable:
        shared_settings = (*ARCHITECTURE_SETTINGS, "batch_size", "resegment")
        return spec.padded_embedding_size, *(
            getattr(spec.settings, name) for name in shared_settings
        )

    def train(
        self,
        specs: Sequence[NetworkSpec],
        training: EncodedExamples,
        validator: EpochValidator | None,
        shuffle_seed: int,
        deadline: Deadline,
    ) -> list[Checkpoint]:
        from kerasnames.training.engine.model_batch import train_model_batch, train_within_memory

        return train_within_memory(
            specs,
            lambda batch: train_model_batch(batch, training, validator, shuffle_seed, deadline),
        )

    def create_branch(
        self, settings: Settings, text: TextPipeline, members: Sequence[Checkpoint]
    ) -> NetworkBranch:
        weights = rnn_weights.stack_weights([member.weights for member in members])
        return RnnBranch(text.tokenizer, text.max_length, settings, weights).quantise()
