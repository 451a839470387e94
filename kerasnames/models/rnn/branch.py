"""The built-in recurrent networks as a branch, which runs in NumPy without TensorFlow.

Weights are stored as float16 and cast to float32 for use. Calibration, scoring and export all use
the rounded values, so a stored model reproduces its reported scores.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from kerasnames.models import numpy_ops
from kerasnames.models.branch import NameBatch, NetworkBranch, SerializedBranch
from kerasnames.models.logits import Tensor, Weights
from kerasnames.models.rnn import forward
from kerasnames.models.rnn.cells import CELLS
from kerasnames.models.settings import Settings
from kerasnames.text.ragged import Ragged
from kerasnames.threads import map_in_parallel

if TYPE_CHECKING:
    from kerasnames.models.tf_ops import GraphTables

_GATE_VALUES_PER_BLOCK = 1 << 18  # keeps the gates of one time step in the CPU cache
_MIN_NAMES_PER_BLOCK = 64


@dataclass(frozen=True, eq=False)
class RnnBranch(NetworkBranch):
    settings: Settings  # defines the architecture
    weights: Weights  # in the shapes of `rnn.weights`, with a leading axis of members

    @property
    def member_count(self) -> int:
        return len(self.weights["embedding"])

    @cached_property
    def inference_weights(self) -> Weights:
        """The float32 weights that `forward` reads, with all name-independent arithmetic done.

        `token_table` is the embedding times the first layer's kernel. `mean_kernel` and
        `mean_bias` give the mean of the members' logits in one matrix product.
        """
        weights: Weights = {name: value.astype(np.float32) for name, value in self.weights.items()}
        first_layer = (weights.pop(name) for name in ("embedding", "kernel_0", "bias_0"))
        weights["token_table"] = forward.project_inputs(numpy_ops, *first_layer)
        output_kernel = weights.pop("output_kernel")
        output_count = output_kernel.shape[-1]
        weights["mean_kernel"] = output_kernel.reshape(-1, output_count) / self.member_count
        weights["mean_bias"] = weights.pop("output_bias").mean(0)
        return weights

    def quantise(self) -> Self:
        """Return the branch with its weights rounded to float16, except any that would overflow."""
        max_value = np.finfo(np.float16).max
        weights = {
            name: value.astype(np.float16) if np.abs(value).max() < max_value else value
            for name, value in self.weights.items()
        }
        return replace(self, weights=weights)

    def prepare(self, name_count: float = 0) -> None:
        weights, vocabulary_size = self.inference_weights, self.weights["embedding"].shape[1]
        if name_count > vocabulary_size and "first_steps_0" not in weights:
            weights["first_steps_0"] = self._compute_first_steps()

    def compute_token_logits(self, tokens: Ragged) -> np.ndarray:
        weights = self.inference_weights
        order = np.argsort(tokens.lengths, kind="stable")  # `forward` needs the shortest name first
        tokens = tokens.take(order)
        token_offsets = np.concatenate([[0], np.cumsum(tokens.lengths)])
        member_count, direction_count, _, gate_width = weights["recurrent_0"].shape
        gate_values_per_name = member_count * direction_count * gate_width
        block_size = max(_MIN_NAMES_PER_BLOCK, _GATE_VALUES_PER_BLOCK // gate_values_per_name)
        logits = np.empty((len(order), len(weights["mean_bias"])), np.float32)
        for start in range(0, len(order), block_size):
            stop = min(start + block_size, len(order))
            ids = tokens.values[token_offsets[start] : token_offsets[stop]]
            logits[order[start:stop]] = forward.compute_logits(
                numpy_ops, self.settings, weights, ids, tokens.lengths[start:stop]
            )
        return logits

    def compute_member_logits(self, batch: NameBatch) -> np.ndarray:
        tokens = self.tokenize(batch)
        members = [self._select_member(index) for index in range(self.member_count)]
        return np.stack(
            map_in_parallel(lambda member: member.compute_token_logits(tokens), members)
        )

    def get_warm_start_weights(self, member_index: int) -> Weights:
        """Return every layer but the output layer, whose labels may differ. Members are cycled."""
        weights = self._select_member(member_index % self.member_count).weights
        return {name: value for name, value in weights.items() if not name.startswith("output")}

    def build_network_graph(
        self, tables: "GraphTables", ids: Tensor, starts: Tensor, lengths: Tensor
    ) -> Tensor:
        from kerasnames.models.rnn.graph import build_rnn_graph

        weights = dict(self.inference_weights)
        weights.pop("first_steps_0", None)  # it would enlarge the SavedModel for little gain
        return build_rnn_graph(tables, self.settings, weights, ids, starts, lengths)

    def build_keras_layers(self) -> tuple[dict[str, Tensor], Tensor]:
        import keras

        from kerasnames.models.rnn.keras_layers import build_keras_network

        ids = keras.Input((None,), dtype="int32", name="ids")
        member_logits = [
            build_keras_network(self.settings, self.weights, member_index)(ids)
            for member_index in range(self.member_count)
        ]
        logits = keras.layers.average(member_logits) if self.member_count > 1 else member_logits[0]
        return {"ids": ids}, logits

    def serialize(self) -> SerializedBranch:
        return super().serialize()._replace(tensors=self.weights)

    def _select_member(self, index: int) -> Self:
        weights = {name: value[index : index + 1] for name, value in self.weights.items()}
        return replace(self, weights=weights)

    def _compute_first_steps(self) -> np.ndarray:
        """Precompute the first layer's first time step for every token, to save a step per name.

        A row holds the output, the cell state, and the output times the recurrent kernel.
        """
        token_table = self.inference_weights["token_table"]
        recurrent_kernel = self.inference_weights["recurrent_0"]
        cell, units = CELLS[self.settings.cell], self.settings.units
        token_ids = np.arange(token_table.shape[2])
        rows = np.empty((*token_table.shape[:-1], (2 + cell.gate_count) * units), np.float32)
        for rnn_index in np.ndindex(token_table.shape[:2]):  # (member, direction)
            preactivations = numpy_ops.take_gates(
                token_table[rnn_index], token_ids, cell.gate_count
            )
            gates = cell.activate(numpy_ops, list(preactivations))
            output, cell_state = cell.run_step(numpy_ops, gates, None)
            rows[rnn_index][:, : 2 * units] = np.hstack([output, cell_state])
            np.matmul(output, recurrent_kernel[rnn_index], out=rows[rnn_index][:, 2 * units :])
        return rows.reshape(-1, rows.shape[-1])
