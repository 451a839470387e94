"""Freeze a Keras model into the graph that `models.custom.frozen` runs.

Keras selects its ops during tracing: cuDNN ops if a GPU is visible, and XLA ops on JAX. Standard
TF Serving runs neither, so tracing always uses the TensorFlow backend with no visible GPU.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import keras
import numpy as np

from kerasnames.errors import InputError
from kerasnames.jobs.workers import SubprocessWorker
from kerasnames.models.custom.frozen import (
    INPUT_NODE_NAME,
    OUTPUT_NODE_NAME,
    FrozenNetworks,
    find_disallowed_ops,
    iter_nodes,
    prune_graph,
)
from kerasnames.text.ragged import Ragged
from kerasnames.text.tokenizer import UNK_ID
from kerasnames.training.custom.builder import wrap_user_errors

_CPU_TENSORFLOW_ENVIRONMENT = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1"}
_MAX_CAUSE_LENGTH = 400


def run_on_cpu_tensorflow[Result](
    function: Callable[[], Result], keep_process: bool = False
) -> Result:
    """Call the picklable `function` on the TensorFlow backend with no visible GPU.

    It runs in this process if that qualifies, and otherwise in a subprocess, which `keep_process`
    keeps alive for the next call.
    """
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        if not tf.config.get_visible_devices("GPU"):
            return function()
    try:
        return _get_cpu_worker().run(partial(_call_in_worker, function), math.inf)
    finally:
        if not keep_process:
            _get_cpu_worker().close()
            _get_cpu_worker.cache_clear()


@cache
def _get_cpu_worker() -> SubprocessWorker:
    return SubprocessWorker(None, 1, _CPU_TENSORFLOW_ENVIRONMENT)


def _call_in_worker[Result](
    function: Callable[[], Result], shared_data: None, seconds: float
) -> Result:
    """Adapt `function` to the signature of a `WorkerCall`."""
    return function()


def get_input_length(model: keras.Model, max_length: int) -> int:
    """Return the sequence length that the `Input` of `model` fixes, or else `max_length`."""
    inputs = getattr(model, "inputs", None) or ()
    if len(inputs) > 1 or any(len(tensor.shape) != 2 for tensor in inputs):
        raise InputError(
            "The model must have one input, a batch of token ids: "
            'keras.Input((None,), dtype="int32").'
        )
    return (inputs and inputs[0].shape[1]) or max_length


def ensure_built(model: keras.Model, max_length: int) -> keras.Model:
    """Create the weights of `model` if it has no `Input`, and return it.

    It is built for a variable sequence length if its layers allow that, else for `max_length`.
    """
    if not model.built and isinstance(model, keras.Sequential):
        with suppress(Exception):
            model.build((None, None))
    if not model.built:
        with wrap_user_errors("Calling the model"):
            model(keras.Input((max_length,), dtype="int32"))
    return model


def freeze_model(model: keras.Model, max_length: int, log_prior: np.ndarray) -> bytes:
    """Return a serialised GraphDef from ids [names, max_length] to `model(ids) - log_prior`.

    Raise InputError if the model cannot be served. Call this through `run_on_cpu_tensorflow`.
    """
    traced_graph = _trace_model(model, max_length, log_prior)
    graph = traced_graph.as_graph_def()
    prune_graph(graph)  # a Keras RNN generates unused dropout masks even at inference
    _freeze_captured_tensors(graph, traced_graph.captures)
    for node_or_function in (*iter_nodes(graph), *graph.library.function):
        node_or_function.attr.pop("_XlaMustCompile", None)
    for node in iter_nodes(graph):
        node.device = ""
    frozen_graph = graph.SerializeToString()
    _check_ops(frozen_graph)
    _check_runs_on_cpu(frozen_graph, max_length)
    return frozen_graph


def _trace_model(model: keras.Model, max_length: int, log_prior: np.ndarray) -> Any:
    """Return the `tf.Graph` of `model` at inference, with its weights as constants."""
    import tensorflow as tf

    input_length = get_input_length(model, max_length)
    trainable_values = [variable.numpy() for variable in model.trainable_variables]
    non_trainable_values = [variable.numpy() for variable in model.non_trainable_variables]

    def compute_logits(ids: Any) -> Any:
        padding_length = max(input_length - max_length, 0)
        ids = tf.pad(ids, [(0, 0), (0, padding_length)])[:, :input_length]
        trainable = list(map(tf.constant, trainable_values))
        non_trainable = list(map(tf.constant, non_trainable_values))
        logits = model.stateless_call(trainable, non_trainable, ids, training=False)[0]
        _check_logits(logits, len(log_prior))
        return tf.subtract(tf.cast(logits, tf.float32), log_prior, OUTPUT_NODE_NAME)

    with wrap_user_errors("Calling the model"):
        input_spec = tf.TensorSpec([None, max_length], tf.int32, INPUT_NODE_NAME)
        return tf.function(compute_logits, autograph=False).get_concrete_function(input_spec).graph


def _freeze_captured_tensors(graph: Any, captures: Any) -> None:
    """Replace the placeholders of tensors that layers created before tracing with constants."""
    import tensorflow as tf

    captured_values = {placeholder.op.name: value for value, placeholder in captures}
    for node in graph.node:
        if (value := captured_values.get(node.name)) is not None and value.dtype != tf.resource:
            node.op = "Const"
            node.attr.pop("shape", None)
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))


def _check_ops(graph: bytes) -> None:
    if ops := find_disallowed_ops(graph):
        advice = "Write that layer with keras.ops, and use random numbers only in training."
        if any("Variable" in op or "Resource" in op for op in ops):
            advice = "Create a layer's variables with self.add_weight."
        raise InputError(
            f"The model uses the op {', '.join(ops)}. A served model may use only the arithmetic "
            f"ops of standard TF Serving, and no files, network, Python or random numbers. {advice}"
        )


def _check_runs_on_cpu(graph: bytes, max_length: int) -> None:
    """Run `graph` once, because an allowed op may lack a CPU kernel for its layout or dtype."""
    import tensorflow as tf

    lengths = np.array([1, max_length])
    tokens = Ragged(np.full(lengths.sum(), UNK_ID, np.int32), lengths)
    try:
        FrozenNetworks([graph], max_length)(tokens)
    except tf.errors.OpError as error:
        message = error.message.rpartition("Node: ")[2].partition("[[")[0]  # without the trace
        cause = " ".join(message.split())[:_MAX_CAUSE_LENGTH]
        advice = f"It must accept any number of names, padded to {max_length} tokens."
        if b"NCHW" in graph:
            advice = 'Replace data_format="channels_first" with "channels_last".'
        raise InputError(
            f"The model's frozen graph fails on the CPU, where it is served: {cause} {advice}"
        ) from error


def _check_logits(logits: Any, output_count: int) -> None:
    """Raise InputError unless the symbolic `logits` are [names, `output_count`] and unactivated."""
    shape = getattr(logits, "shape", None)
    if shape is None:
        raise InputError("The model has several outputs. Return only the logits.")
    if len(shape) != 2:
        raise InputError(
            f"The model's output must have the shape (names, outputs); it has {tuple(shape)}. "
            "Pool over the tokens before the last layer, for example with GlobalMaxPooling1D."
        )
    if shape[1] != output_count:
        reason = " Two labels have one logit." if output_count == 1 else ""
        raise InputError(
            f"The model outputs {shape[1]} values for each name; expected {output_count}.{reason} "
            "End it with Dense(outputs)."
        )
    last_op = logits.op
    while last_op.type in ("Identity", "Cast", "Reshape"):
        last_op = last_op.inputs[0].op
    if last_op.type in ("Softmax", "Sigmoid"):
        raise InputError(
            f"The model ends in a {last_op.type.lower()}, but must output logits. Remove that "
            "activation, and pass from_logits=True to the loss."
        )
