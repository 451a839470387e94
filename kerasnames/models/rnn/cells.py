"""The recurrent cells: the weights, forward step, backward step and Keras layer of each.

The arithmetic takes an `ops` namespace: `keras.ops` in training, `numpy_ops` in the predictor
and `tf_ops` in the SavedModel. `d_x` is the gradient of the loss with respect to `x`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from kerasnames.models.logits import Tensor

Gates = Sequence[Tensor]  # a tensor [..., units] for each gate, in Keras's order


class Cell(ABC):
    keras_layer_name: str  # of the equivalent class in `keras.layers`
    initial_biases: tuple[float, ...]  # one for each gate

    @property
    def gate_count(self) -> int:
        return len(self.initial_biases)

    def get_weight_shapes(self, input_size: int, units: int) -> dict[str, tuple[int, ...]]:
        """Return the shapes of one layer's weights in one direction."""
        width = self.gate_count * units
        return {"kernel": (input_size, width), "recurrent": (units, width), "bias": (width,)}

    @abstractmethod
    def activate(self, ops: Any, preactivations: Gates) -> Gates:
        """Return the gates, given input @ kernel + previous output @ recurrent kernel + bias."""

    @abstractmethod
    def run_step(self, ops: Any, gates: Gates, cell_state: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the output and the next cell state. A `cell_state` of None means zeros."""

    @abstractmethod
    def compute_step_gradients(
        self, ops: Any, gates: Gates, cell_state: Tensor, d_output: Tensor, d_next_state: Tensor
    ) -> tuple[Gates, Tensor]:
        """Backpropagate through `run_step` and `activate`.

        Return the gradients of the preactivations and of `cell_state`, the state before the step.
        """


class LstmCell(Cell):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997), with a forget gate."""

    keras_layer_name = "LSTM"
    initial_biases = (0, 1, 0, 0)  # Keras's `unit_forget_bias`

    def activate(self, ops: Any, preactivations: Gates) -> Gates:
        input, forget, candidate, output = preactivations
        return ops.sigmoid(input), ops.sigmoid(forget), ops.tanh(candidate), ops.sigmoid(output)

    def run_step(self, ops: Any, gates: Gates, cell_state: Tensor | None) -> tuple[Tensor, Tensor]:
        input_gate, forget_gate, candidate, output_gate = gates
        next_state = input_gate * candidate
        if cell_state is not None:
            next_state += forget_gate * cell_state
        return output_gate * ops.tanh(next_state), next_state

    def compute_step_gradients(
        self, ops: Any, gates: Gates, cell_state: Tensor, d_output: Tensor, d_next_state: Tensor
    ) -> tuple[Gates, Tensor]:
        input_gate, forget_gate, candidate, output_gate = gates
        state_tanh = ops.tanh(input_gate * candidate + forget_gate * cell_state)
        d_next_state = d_next_state + d_output * output_gate * (1 - state_tanh * state_tanh)
        d_preactivations = [
            d_next_state * candidate * input_gate * (1 - input_gate),
            d_next_state * cell_state * forget_gate * (1 - forget_gate),
            d_next_state * input_gate * (1 - candidate * candidate),
            d_output * state_tanh * output_gate * (1 - output_gate),
        ]
        return d_preactivations, d_next_state * forget_gate


class SimpleRnnCell(Cell):
    """The Elman (1990) network. Its only "gate" is its output, and its cell state is unused."""

    keras_layer_name = "SimpleRNN"
    initial_biases = (0,)

    def activate(self, ops: Any, preactivations: Gates) -> Gates:
        return [ops.tanh(preactivations[0])]

    def run_step(self, ops: Any, gates: Gates, cell_state: Tensor | None) -> tuple[Tensor, Tensor]:
        return gates[0], gates[0]

    def compute_step_gradients(
        self, ops: Any, gates: Gates, cell_state: Tensor, d_output: Tensor, d_next_state: Tensor
    ) -> tuple[Gates, Tensor]:
        return [d_output * (1 - gates[0] * gates[0])], d_next_state


CELLS: dict[str, Cell] = {"lstm": LstmCell(), "rnn": SimpleRnnCell()}  # by the `cell` setting
