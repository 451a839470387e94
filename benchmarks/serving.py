"""Time a SavedModel on raw names, against a plain Keras export that receives token ids.

    python benchmarks/serving.py SET [--members 4] [--batches 30]

SET is a public dataset, such as surnames18. No model receives a name twice. All models run in
graph-mode sessions, as in TF Serving, and their batches are interleaved so that other load affects
them equally. The weights are random, which does not change the speed.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from ratios import record_comparison
from tasks import read_distinct_names

from kerasnames.bundle.model import Model
from kerasnames.models.branch import Branch
from kerasnames.models.logits import LogitScaling
from kerasnames.models.ngrams import hashing
from kerasnames.models.ngrams.branch import NgramBranch
from kerasnames.models.ngrams.fit import LEARNED_TABLE_WIDTH
from kerasnames.models.rnn import weights as rnn_weights
from kerasnames.models.rnn.branch import RnnBranch
from kerasnames.models.settings import Settings
from kerasnames.serving.export import export
from kerasnames.serving.runtime import GraphSession
from kerasnames.serving.signatures import DEFAULT_SIGNATURE, read_signatures
from kerasnames.startup import suppress_library_logs
from kerasnames.text.folding import fold_case
from kerasnames.text.pipeline import TextPipeline

BATCH_SIZE = 256
PADDED_LENGTH = 20  # of the Keras export's input
WARM_UP_CALL_COUNT = 3
LATENCY_CALL_COUNT = 1000
LABELS = tuple(f"label {index}" for index in range(18))
NGRAM_HASH_BITS = 23
VOCABULARY_NAME_COUNT = 20_000


def build_random_ngram_branch(names, ngram_length):
    """Return a branch with a random row for each n-gram of `names`."""
    words = " ".join(names).split()
    buckets = [
        hashing.compute_buckets(code_points, NGRAM_HASH_BITS, ngram_length).ravel()
        for _, code_points in hashing.group_by_length(words, VOCABULARY_NAME_COUNT)
    ]
    bucket_ids = np.unique(np.concatenate(buckets)).astype(np.int32)
    random = np.random.default_rng(0)
    table = random.normal(size=(len(bucket_ids) + 1, LEARNED_TABLE_WIDTH))
    kernel = random.normal(size=(LEARNED_TABLE_WIDTH, len(LABELS))) / LEARNED_TABLE_WIDTH
    vocabulary = hashing.NgramVocabulary(NGRAM_HASH_BITS, bucket_ids, ngram_length)
    return NgramBranch.from_table(vocabulary, table, kernel).quantise()


def build_random_model(names, **overrides):
    """Return a model with random weights, whose tokens and n-grams come from the last `names`."""
    settings = Settings.from_dict(overrides)
    folded_names = list(map(fold_case, names[-VOCABULARY_NAME_COUNT:]))
    text = TextPipeline.fit(folded_names, settings.tokenizer, settings.vocab_size)
    members = [
        rnn_weights.initialize_weights(settings, len(text.tokenizer.vocabulary), len(LABELS), seed)
        for seed in range(settings.members)
    ]
    network = RnnBranch(
        text.tokenizer, text.max_length, settings, rnn_weights.stack_weights(members)
    )
    branches: list[Branch] = [network]
    if settings.ngrams:
        branches.append(build_random_ngram_branch(folded_names, settings.ngram_length))
    scaling = LogitScaling(np.ones(len(branches), np.float32), np.zeros(len(LABELS), np.float32))
    return Model(settings, LABELS, text.normaliser, tuple(branches), scaling)


def bind_batches(run, inputs, batch_size=BATCH_SIZE):
    """Return a function that takes a batch index, and calls `run` on that batch of `inputs`."""
    return lambda index: run(inputs[index * batch_size : (index + 1) * batch_size])


def measure_durations(runners, batch_count):
    """Call the `runners` alternately on each batch index. Return their seconds after warm-up."""
    durations: dict[str, list[float]] = {name: [] for name in runners}
    for batch_index in range(WARM_UP_CALL_COUNT + batch_count):
        for name, run_batch in runners.items():
            start = time.perf_counter()
            run_batch(batch_index)
            durations[name].append(time.perf_counter() - start)
    return {name: seconds[WARM_UP_CALL_COUNT:] for name, seconds in durations.items()}


def measure_median_seconds(runners, batch_count):
    durations = measure_durations(runners, batch_count)
    return {name: np.median(seconds) for name, seconds in durations.items()}


def load_saved_model(directory):
    """Return a function that runs the default signature on a batch."""
    session, signature = GraphSession(str(directory)), read_signatures(directory)[DEFAULT_SIGNATURE]
    output_names = list(signature.outputs.values())
    return lambda inputs: session.run(signature.input, inputs, output_names)


def export_with_kerasnames(model, output_directory):
    start = time.perf_counter()
    version_directory = export(model, output_directory)
    print(f"Exported and verified {output_directory.name} in {time.perf_counter() - start:.1f} s")
    return load_saved_model(version_directory)


def export_with_keras(model, output_directory):
    """Export the networks of `model` in built-in Keras layers, with padded ids as the input."""
    import keras

    from kerasnames.models.rnn.keras_layers import build_keras_network

    ids = keras.Input((PADDED_LENGTH,), dtype="int32", name="name")
    member_logits = [
        build_keras_network(model.settings, model.network.weights, member_index)(ids)
        for member_index in range(model.settings.members)
    ]
    logits = keras.layers.average(member_logits) if len(member_logits) > 1 else member_logits[0]
    keras.Model(ids, keras.layers.Softmax()(logits)).export(str(output_directory), verbose=False)
    return load_saved_model(output_directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set")
    parser.add_argument("--members", type=int, default=1)
    parser.add_argument("--batches", type=int, default=30)
    options = parser.parse_args()
    suppress_library_logs()

    names = read_distinct_names(options.set)
    batched_count = (options.batches + WARM_UP_CALL_COUNT) * BATCH_SIZE
    required_count = batched_count + LATENCY_CALL_COUNT + WARM_UP_CALL_COUNT
    if len(names) < required_count:
        parser.error(
            f"--batches {options.batches} needs {required_count:,} distinct names; "
            f"{options.set} has {len(names):,}."
        )
    default_model = build_random_model(names, members=options.members)
    network_model = build_random_model(names, members=options.members, ngrams=False)
    tokens = network_model.text_pipeline.encode(
        list(map(network_model.normaliser, names[:batched_count]))
    )
    ids = tokens.truncate(PADDED_LENGTH).to_padded()
    ids = np.pad(ids, [(0, 0), (0, PADDED_LENGTH - ids.shape[1])])
    encoded_names = np.array([name.encode() for name in names], object)
    print(f"{tokens.lengths.mean():.1f} characters per name, members = {options.members}")

    with tempfile.TemporaryDirectory() as directory:
        run_keras = export_with_keras(network_model, Path(directory, "keras"))
        run_network = export_with_kerasnames(network_model, Path(directory, "network"))
        run_default = export_with_kerasnames(default_model, Path(directory, "default"))

    runners = {
        "keras": bind_batches(run_keras, ids),
        "the same network": bind_batches(run_network, encoded_names),
        "with the n-gram branch": bind_batches(run_default, encoded_names),
    }
    batch_seconds = measure_median_seconds(runners, options.batches)
    keras_speed = BATCH_SIZE / batch_seconds.pop("keras")
    for name, seconds in batch_seconds.items():
        title = f"SavedModel, `{options.set}`, {options.members} in the ensemble, {name}"
        record_comparison(title, BATCH_SIZE / seconds, "plain Keras export", keras_speed, "names/s")

    run_single_name = bind_batches(run_default, encoded_names[batched_count:], batch_size=1)
    latencies = measure_durations({"default": run_single_name}, LATENCY_CALL_COUNT)["default"]
    p50, p99 = np.percentile(latencies, [50, 99]) * 1000
    print(f"One name, default model: p50 {p50:.2f} ms, p99 {p99:.2f} ms")


if __name__ == "__main__":
    main()
