"""The interface of a model's branches.

    name ─ normalise ─┬─ network branch: tokenizer → RNN or custom network ─┬─ scale, sum, softmax
                      ├─ encoder branch: pretrained features → linear      ─┤
                      └─ n-gram branch: hashed n-grams → table rows        ─┘

A branch maps normalised names to logits in NumPy, in the SavedModel and in Keras, and serialises
itself. Only code that constructs a branch knows its class. Importing this module imports neither
TensorFlow nor Keras.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from kerasnames.models.logits import Tensor, Weights
from kerasnames.text.ragged import Ragged, split_words
from kerasnames.text.tokenizer import UNK_ID, Tokenizer

if TYPE_CHECKING:
    from kerasnames.models.tf_normaliser import SymbolStream
    from kerasnames.models.tf_ops import GraphTables

Span = tuple[int, int]  # start and stop index of characters in a normalised name
# Maps indices into a `NameBatch` to the logits [indices, outputs] of those names. Thread-safe.
LogitsFunction = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class NameBatch:
    """Normalised, non-empty names. Branches share the split into words."""

    names: list[str]

    @cached_property
    def words(self) -> tuple[list[str], Ragged]:
        """The distinct words, and each name as a row of indices into them."""
        return split_words(self.names)


class Attribution(NamedTuple):
    """How the parts of one name contribute to a branch's logits."""

    logits: np.ndarray  # [outputs]
    spans: list[Span]
    contributions: np.ndarray  # [spans, outputs]


class SerializedBranch(NamedTuple):
    """A branch's part of a stored model; see "Stored formats" in docs/architecture.md."""

    tensors: Weights  # entries of weights.safetensors
    files: dict[str, bytes]  # by file name in assets.extra
    manifest_entries: dict[str, Any]  # entries of kerasnames.json

    @property
    def size_bytes(self) -> int:
        tensor_bytes = sum(tensor.nbytes for tensor in self.tensors.values())
        return tensor_bytes + sum(map(len, self.files.values()))


@dataclass(frozen=True, eq=False)
class Branch(ABC):
    name: ClassVar[str]  # its key under "paths" in the output of `explain`
    scaling_layer_name: ClassVar[str]  # of the Keras layer that applies its calibrated scale
    card_note: ClassVar[str] = ""  # a sentence for the model card
    is_fork_safe: ClassVar[bool] = True  # whether a forked process can use it after `prepare`

    @abstractmethod
    def prepare(self, name_count: float = 0) -> None:
        """Fill the caches that speed up predicting about `name_count` names."""

    @abstractmethod
    def make_logits_function(self, batch: NameBatch) -> LogitsFunction:
        """Process the text of `batch`, and return a function that computes its names' logits.

        Text processing holds the GIL. The returned function can run in parallel threads.
        """

    @abstractmethod
    def compute_attribution(self, name: str) -> Attribution:
        """Split the logits of the normalised `name` among its tokens or n-grams."""

    @abstractmethod
    def build_graph(self, tables: "GraphTables", stream: "SymbolStream") -> Tensor:
        """Add the branch to the current TensorFlow graph, and return its [names, outputs]."""

    @abstractmethod
    def build_keras_layers(self) -> tuple[dict[str, Tensor], Tensor]:
        """Return the branch in built-in Keras layers, as its named inputs and its logits."""

    @abstractmethod
    def encode_keras_inputs(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the arrays for the inputs of `build_keras_layers`, from normalised `names`."""

    @abstractmethod
    def serialize(self) -> SerializedBranch: ...

    def quantise(self) -> Self:
        """Return the branch with its weights rounded as they are stored."""
        return self

    def compute_logits(self, batch: NameBatch) -> np.ndarray:
        """Return the uncalibrated logits [names, outputs]."""
        return self.make_logits_function(batch)(np.arange(len(batch.names)))

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the fields without what `prepare` has cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, eq=False)
class NetworkBranch(Branch):
    """An ensemble of networks on token ids. Its logits are the mean of its members' logits."""

    name = "network"
    scaling_layer_name = "calibration"

    tokenizer: Tokenizer
    max_length: int  # the networks read at most this many tokens of a name

    @abstractmethod
    def compute_token_logits(self, tokens: Ragged) -> np.ndarray:
        """Return the members' mean logits [names, outputs]. Every name needs at least one token."""

    @abstractmethod
    def compute_member_logits(self, batch: NameBatch) -> np.ndarray:
        """Return the logits [members, names, outputs]."""

    @abstractmethod
    def get_warm_start_weights(self, member_index: int) -> Weights:
        """Return the weights that initialise a member in `train --from`, or raise InputError."""

    @abstractmethod
    def build_network_graph(
        self, tables: "GraphTables", ids: Tensor, starts: Tensor, lengths: Tensor
    ) -> Tensor:
        """Return the logits of the names whose tokens are `ids[start : start + length]`."""

    def tokenize(self, batch: NameBatch) -> Ragged:
        return self.tokenizer.encode(batch.names, batch.words).truncate(self.max_length)

    def make_logits_function(self, batch: NameBatch) -> LogitsFunction:
        tokens = self.tokenize(batch)
        return lambda indices: self.compute_token_logits(tokens.take(indices))

    def compute_attribution(self, name: str) -> Attribution:
        """Attribute by occlusion (Zeiler and Fergus, 2014).

        A token's contribution is the decrease of the logits when it is replaced by `UNK_ID`.
        """
        ids = self.tokenize(NameBatch([name])).values
        is_masked = np.eye(len(ids) + 1, len(ids), -1, bool)  # row 0 is the unmasked name
        rows = np.where(is_masked, UNK_ID, ids).astype(ids.dtype)
        logits = self.compute_token_logits(Ragged(rows.ravel(), np.full(len(rows), len(ids))))
        spans = self.tokenizer.backend.encode(name).offsets[: len(ids)]
        return Attribution(logits[0], spans, logits[0] - logits[1:])

    def build_graph(self, tables: "GraphTables", stream: "SymbolStream") -> Tensor:
        import tensorflow as tf

        from kerasnames.models.tf_tokenizers import encode

        ids, starts = encode(tables, self.tokenizer, stream)
        lengths = tf.concat([starts[1:], [tf.size(ids)]], 0) - starts
        return self.build_network_graph(tables, ids, starts, tf.minimum(lengths, self.max_length))

    def encode_keras_inputs(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        return {"ids": self.tokenize(NameBatch(list(names))).to_padded()}

    def serialize(self) -> SerializedBranch:
        files = {"tokenizer.json": self.tokenizer.json.encode()}
        return SerializedBranch({}, files, {"max_length": self.max_length})
