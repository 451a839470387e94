"""Time the hand-written backward pass against each backend's automatic differentiation.

    python benchmarks/gradients.py [SET] [--backends tensorflow jax] [--rounds 9]

Each variant is one XLA function that runs many SGD steps on packed batches of SET's names, as
training does, and its gradients must match the hand-written ones. The variants are interleaved on
one thread, with a worker's environment variables. A result is the median CPU time of a step.

Automatic differentiation is tried with each of the backend's loops. A "hybrid" variant excludes
the recurrent kernel from it, and computes that gradient as one large matrix product.
"""

import argparse
import os
import subprocess
import sys
import time
from functools import partial

import numpy as np
from ratios import record_comparison

from kerasnames.datasets.sources import read_dataset
from kerasnames.jobs.workers import build_worker_environment
from kerasnames.models.rnn.cells import CELLS
from kerasnames.models.rnn.weights import initialize_weights
from kerasnames.models.settings import Settings
from kerasnames.startup import suppress_library_logs
from kerasnames.text.folding import fold_case
from kerasnames.text.pipeline import TextPipeline
from kerasnames.training.engine import batches

SETTINGS_BY_NETWORK = {
    "default": Settings.from_dict({}),
    "classic": Settings.from_dict({"bidirectional": False, "units": 32, "batch_size": 32}),
}
HAND_WRITTEN = "hand-written"
LABEL_COUNT = 18
STEPS_PER_CALL = 30  # enough to amortise the overhead of a call, which is mostly memory allocation
LEARNING_RATE = 0.01
RELATIVE_TOLERANCE = 1e-4  # of a gradient's largest absolute value


def run_unrolled(step, state, inputs):
    """Repeat `state, outputs = step(state, step_inputs)` over time, and stack the outputs.

    Every loop in this module has this signature.
    """
    from keras import ops

    all_outputs = []
    for step_inputs in zip(*map(ops.unstack, inputs), strict=True):
        state, outputs = step(state, step_inputs)
        all_outputs.append(outputs)
    return [ops.stack(sequence) for sequence in zip(*all_outputs, strict=True)]


def get_tensorflow_autodiff():
    """Return the loops by name, and a gradient function.

    That takes a function that returns (loss, auxiliary), and returns (gradients, auxiliary).
    """
    import tensorflow as tf

    def run_scan(step, state, inputs):
        def scan_step(previous, step_inputs):
            return step(previous[0], step_inputs)

        return tf.scan(scan_step, inputs, (state, state[:2]))[1]

    def run_while_loop(step, state, inputs):
        def run_step(index, state, arrays):
            state, outputs = step(state, [tf.gather(sequence, index) for sequence in inputs])
            arrays = [
                array.write(index, output) for array, output in zip(arrays, outputs, strict=True)
            ]
            return index + 1, state, arrays

        step_count = inputs[0].shape[0]
        arrays = [
            tf.TensorArray(tf.float32, step_count, element_shape=tensor.shape)
            for tensor in state[:2]
        ]
        *_, arrays = tf.while_loop(
            lambda index, *_: index < step_count,
            run_step,
            (0, state, arrays),
            maximum_iterations=step_count,
        )
        return [array.stack() for array in arrays]

    def compute_gradients(function, variables):
        with tf.GradientTape() as tape:
            tape.watch(variables)
            loss, auxiliary = function(variables)
        gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
        return tf.nest.map_structure(tf.convert_to_tensor, gradients), auxiliary

    loops = {"scan": run_scan, "while loop": run_while_loop, "unrolled": run_unrolled}
    return loops, compute_gradients


def get_jax_autodiff():
    """Like `get_tensorflow_autodiff`. JAX has no reverse-mode gradient for a while loop."""
    import jax

    def run_scan(step, state, inputs):
        return jax.lax.scan(step, state, inputs)[1]

    def run_checkpointed_scan(step, state, inputs):
        policy = jax.checkpoint_policies.dots_saveable
        return run_scan(jax.checkpoint(step, prevent_cse=False, policy=policy), state, inputs)

    def compute_gradients(function, variables):
        return jax.grad(function, has_aux=True)(variables)

    loops = {
        "scan": run_scan,
        "scan that recomputes gates": run_checkpointed_scan,
        "unrolled": run_unrolled,
    }
    return loops, compute_gradients


def compute_hand_written_gradients(settings, weights, batch):
    """`batch` is one step's slice of the arrays from `create_inputs`."""
    from kerasnames.training.engine import gradients

    ids, state_mask, end_indices, targets, sample_weights = batch
    logits, backward = gradients.compute_logits(
        settings, weights, ids[None], state_mask, end_indices, 1.0
    )
    _, logit_gradients = gradients.compute_loss(logits, targets, sample_weights)
    return backward(logit_gradients)


def compute_autodiff_gradients(settings, run_loop, compute_gradients, is_hybrid, weights, batch):
    """Differentiate the same one-layer network. Its tensors are time-major, as the loops need."""
    from keras import ops

    from kerasnames.training.engine import gradients

    ids, state_mask, end_indices, targets, sample_weights = batch
    cell, units = CELLS[settings.cell], settings.units
    direction_count, step_count, row_count = ids.shape
    directions = ops.arange(direction_count, dtype="int32")[:, None]
    # Each direction has its own block of rows in the table of projected embeddings.
    table_indices = ops.transpose(ids, (1, 0, 2)) + directions * weights["embedding"].shape[1]
    state_mask = ops.transpose(state_mask, (1, 0, 2))[..., None]
    # Where each name ends in the flattened outputs [steps, directions, rows].
    end_steps, end_rows = end_indices // row_count, end_indices % row_count
    output_indices = ops.transpose(
        (end_steps * direction_count + directions) * row_count + end_rows
    )

    def compute_loss(variables):
        """Return the loss, and the hidden state that enters each step."""
        recurrent_kernel = variables["recurrent_0"][0]
        if is_hybrid:
            recurrent_kernel = ops.stop_gradient(recurrent_kernel)

        def run_step(state, step_inputs):
            (hidden, cell_state, pooled), (projected_inputs, keep_state) = state, step_inputs
            previous_hidden = hidden * keep_state
            preactivations = projected_inputs + ops.matmul(previous_hidden, recurrent_kernel)
            gates = cell.activate(ops, ops.split(preactivations, cell.gate_count, -1))
            hidden, cell_state = cell.run_step(ops, gates, cell_state * keep_state)
            output = hidden
            if settings.pooling == "max":
                keeps_maximum = ops.logical_and(keep_state > 0, pooled >= hidden)
                output = pooled = ops.where(keeps_maximum, pooled, hidden)
            return (hidden, cell_state, pooled), (output, ops.stop_gradient(previous_hidden))

        table = ops.matmul(variables["embedding"], variables["kernel_0"][0])
        table = ops.reshape(table + variables["bias_0"][0][:, None], (-1, cell.gate_count * units))
        projected_inputs = ops.take(table, table_indices, 0) + variables.get("probe", 0.0)
        zeros = ops.zeros((direction_count, row_count, units))
        outputs, previous_hiddens = run_loop(
            run_step, (zeros, zeros, zeros), (projected_inputs, state_mask)
        )
        name_outputs = ops.take(ops.reshape(outputs, (-1, units)), output_indices, 0)
        features = ops.reshape(name_outputs, (1, -1, direction_count * units))
        logits = ops.matmul(features, variables["output_kernel"]) + variables["output_bias"]
        losses, _ = gradients.compute_loss(logits, targets, sample_weights)
        return losses[0], previous_hiddens

    if not is_hybrid:
        return compute_gradients(compute_loss, weights)[0]
    # The probe is zeros added to the preactivations, so its gradient equals theirs.
    probe = ops.zeros((step_count, direction_count, row_count, cell.gate_count * units))
    weight_gradients, previous_hiddens = compute_gradients(compute_loss, weights | {"probe": probe})
    preactivation_gradients = weight_gradients.pop("probe")
    kernel_gradient = ops.einsum("tdru,tdrg->dug", previous_hiddens, preactivation_gradients)
    return weight_gradients | {"recurrent_0": kernel_gradient[None]}


def run_sgd(compute_gradients, weights, batch_arrays, step_count):
    """Run `step_count` SGD steps, and return the gradients of the last."""
    from kerasnames.models.backend import read_slice, run_loop

    def run_step(index, state):
        weights, _ = state
        gradients = compute_gradients(weights, [read_slice(array, index) for array in batch_arrays])
        updated = {name: weights[name] - LEARNING_RATE * gradients[name] for name in gradients}
        return updated, gradients

    return run_loop(step_count, run_step, (weights, weights))[1]


def create_inputs(names, settings):
    """Return initial weights, and the arrays of STEPS_PER_CALL batches with random targets."""
    random = np.random.default_rng(0)
    text = TextPipeline.fit(names, settings.tokenizer, settings.vocab_size)
    tokens = text.encode(list(map(text.normaliser, names)))
    layout = batches.plan_layout(tokens.lengths, settings.batch_size, text.max_length)
    ids, state_mask, end_indices, name_indices = batches.pack_batches(
        tokens, layout, settings.direction_count, random
    )
    targets = random.integers(LABEL_COUNT, size=name_indices.shape, dtype=np.int32)
    sample_weights = (name_indices >= 0).astype(np.float32) / settings.batch_size
    weights = initialize_weights(settings, len(text.tokenizer.vocabulary), LABEL_COUNT, 0)
    batch_indices = np.resize(np.arange(len(targets)), STEPS_PER_CALL)
    arrays = (ids, state_mask, end_indices, targets, sample_weights)
    return weights, [array[batch_indices] for array in arrays]


def compare_variants(network_name, names, round_count):
    from keras import ops, tree

    from kerasnames.models import backend

    settings = SETTINGS_BY_NETWORK[network_name]
    weights, batch_arrays = tree.map_structure(
        ops.convert_to_tensor, create_inputs(names, settings)
    )
    get_autodiff = get_jax_autodiff if backend.NAME == "jax" else get_tensorflow_autodiff
    loops, compute_gradients = get_autodiff()
    variants = {HAND_WRITTEN: partial(compute_hand_written_gradients, settings)}
    for name, run_loop in loops.items():
        autodiff = partial(compute_autodiff_gradients, settings, run_loop, compute_gradients)
        variants[name] = partial(autodiff, False)
        if run_loop is not run_unrolled:  # which is slow to run and to compile in either form
            variants[f"{name}, hybrid"] = partial(autodiff, True)
    compiled = {
        name: backend.compile_with_xla(partial(run_sgd, variant))
        for name, variant in variants.items()
    }

    def run_variant(name, step_count):
        """Return the last gradients, and the CPU seconds per step."""
        start = time.process_time()
        gradients = compiled[name](
            weights, batch_arrays, ops.convert_to_tensor(step_count, "int32")
        )
        return tree.map_structure(np.asarray, gradients), (time.process_time() - start) / step_count

    first_gradients, compile_seconds = {}, {}
    for name in variants:
        first_gradients[name], compile_seconds[name] = run_variant(name, 1)
        for key, expected in first_gradients[HAND_WRITTEN].items():
            tolerance = RELATIVE_TOLERANCE * np.abs(expected).max()
            actual = first_gradients[name][key]
            np.testing.assert_allclose(actual, expected, atol=tolerance, err_msg=f"{name}: {key}")

    rounds = [
        [run_variant(name, STEPS_PER_CALL)[1] for name in variants] for _ in range(round_count)
    ]
    step_seconds = dict(zip(variants, np.median(rounds, 0), strict=True))
    print(f"{backend.NAME}, {network_name} network, ids {tuple(batch_arrays[0].shape[1:])}")
    for name, seconds in step_seconds.items():
        print(
            f"  {name:36}{1000 * seconds:6.2f} ms {seconds / step_seconds[HAND_WRITTEN]:5.2f}×  "
            f"compiled in {compile_seconds[name]:.1f} s"
        )
    fastest_loop = min(loops, key=lambda name: step_seconds[name])
    record_comparison(
        f"A gradient on {backend.NAME}, {network_name} network",
        1 / step_seconds[HAND_WRITTEN],
        f"automatic differentiation ({fastest_loop})",
        1 / step_seconds[fastest_loop],
        "steps/s",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", nargs="?", default="surnames")
    parser.add_argument("--backends", nargs="+", default=["tensorflow", "jax"])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--here", dest="in_process", action="store_true", help="run in this process's environment"
    )
    options = parser.parse_args()
    if options.in_process:
        suppress_library_logs()
        names = sorted(set(map(fold_case, read_dataset(options.set).names)) - {""})
        for network_name in SETTINGS_BY_NETWORK:
            compare_variants(network_name, names, options.rounds)
        return
    for backend_name in options.backends:  # Keras reads KERAS_BACKEND once per process
        environment = os.environ | build_worker_environment(1) | {"KERAS_BACKEND": backend_name}
        subprocess.run([sys.executable, *sys.argv, "--here"], env=environment, check=True)


if __name__ == "__main__":
    main()
