"""A user's Keras networks as a branch. Running it imports TensorFlow."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from kerasnames.errors import InputError
from kerasnames.models.branch import NameBatch, NetworkBranch, SerializedBranch
from kerasnames.models.custom import frozen
from kerasnames.models.logits import Tensor, Weights
from kerasnames.text.ragged import Ragged

if TYPE_CHECKING:
    from kerasnames.models.tf_ops import GraphTables

GRAPH_FILE_NAME = "network-{}.pb"  # formatted with the member's index


@dataclass(frozen=True, eq=False)
class CustomBranch(NetworkBranch):
    card_note = "The network is a custom Keras model."
    is_fork_safe = False  # TensorFlow's threads do not survive a fork

    graphs: tuple[bytes, ...]  # a frozen GraphDef for each member

    @cached_property
    def _networks(self) -> frozen.FrozenNetworks:
        return frozen.FrozenNetworks(self.graphs, self.max_length)

    def prepare(self, name_count: float = 0) -> None:
        _ = self._networks

    def compute_token_logits(self, tokens: Ragged) -> np.ndarray:
        return self._networks(tokens).mean(0)

    def compute_member_logits(self, batch: NameBatch) -> np.ndarray:
        return self._networks(self.tokenize(batch))

    def get_warm_start_weights(self, member_index: int) -> Weights:
        raise InputError(
            "from_model (--from) has a custom network, which is stored as a frozen graph and "
            "cannot be trained further. Omit --from, and train with its --build file."
        )

    def build_network_graph(
        self, tables: "GraphTables", ids: Tensor, starts: Tensor, lengths: Tensor
    ) -> Tensor:
        import tensorflow as tf

        from kerasnames.models import tf_ops

        positions = tf.range(self.max_length)
        is_token = positions < lengths[:, None]
        token_indices = tf.where(is_token, starts[:, None] + positions, 0)
        padded_ids = tf.where(is_token, tf_ops.take(ids, token_indices), 0)
        return tf.reduce_mean(frozen.import_graphs(self.graphs, padded_ids), 0)

    def build_keras_layers(self) -> tuple[dict[str, Tensor], Tensor]:
        raise InputError(
            "This model has a custom network, which is stored as a frozen graph. To continue "
            "training it in Keras, call its build function."
        )

    def serialize(self) -> SerializedBranch:
        serialized = super().serialize()
        for member_index, graph in enumerate(self.graphs):
            serialized.files[GRAPH_FILE_NAME.format(member_index)] = graph
        return serialized
