"""Check the graph's token ids against the `tokenizers` library, and time each tokenizer.

    python benchmarks/graph_tokenizers.py SET [--vocab-size 500] [--batches 30]

Every distinct name of the public dataset SET is checked. A tokenizer's time is the time to
normalise and tokenize a batch, minus the time to normalise it. The last column gives it as a
fraction of the default model's total time.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from serving import BATCH_SIZE, bind_batches, build_random_model, measure_median_seconds
from tasks import read_distinct_names

from kerasnames.models.settings import TOKENIZERS
from kerasnames.serving.runtime import GraphSession
from kerasnames.serving.signatures import DEFAULT_SIGNATURE, read_signatures
from kerasnames.startup import suppress_library_logs

CHECK_BATCH_SIZE = 4096
NORMALISER_OUTPUTS = ("symbols", "symbol_starts")
TOKENIZER_OUTPUTS = ("ids", "id_starts")
MODEL_OUTPUTS = ("prediction", "probability", "status")


def build_text_graph(model, tables, names):
    """Return the output tensors of the normaliser and of the tokenizer."""
    from kerasnames.models.tf_normaliser import normalise
    from kerasnames.models.tf_tokenizers import encode

    stream = normalise(tables, model.normaliser, names)
    ids, id_starts = encode(tables, model.text_pipeline.tokenizer, stream)
    return {
        "symbols": stream.symbols,
        "symbol_starts": stream.starts,
        "ids": ids,
        "id_starts": id_starts,
    }


def export_and_load(build_graph, directory):
    """Return a function that computes the named outputs of the graph for a batch of names."""
    from kerasnames.serving.graph import save_graph

    save_graph(build_graph, directory)
    session, signature = GraphSession(str(directory)), read_signatures(directory)[DEFAULT_SIGNATURE]

    def run_graph(output_names, names):
        return session.run(signature.input, names, [signature.outputs[key] for key in output_names])

    return run_graph


def count_mismatches(model, run_text_graph, encoded_names):
    """Return the number of names for which the graph's ids differ from the library's."""
    mismatch_count = 0
    for start in range(0, len(encoded_names), CHECK_BATCH_SIZE):
        batch = encoded_names[start : start + CHECK_BATCH_SIZE]
        ids, id_starts = run_text_graph(TOKENIZER_OUTPUTS, batch)
        texts = [model.normaliser.check(name.decode())[0] for name in batch]
        encodings = model.text_pipeline.tokenizer.backend.encode_batch_fast(texts)
        rows = zip(texts, encodings, np.split(ids, id_starts[1:]), strict=False)
        mismatch_count += sum(
            actual_ids.tolist() != expected.ids for text, expected, actual_ids in rows if text
        )
    return mismatch_count


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set")
    parser.add_argument("--vocab-size", type=int, default=500)
    parser.add_argument("--batches", type=int, default=30)
    options = parser.parse_args()
    suppress_library_logs()
    from kerasnames.serving.graph import build_model_outputs

    names = read_distinct_names(options.set)
    encoded_names = np.array([name.encode() for name in names], object)
    print(f"{len(names):,} distinct names; times are for a batch of {BATCH_SIZE}")
    print("tokenizer  tokens  mismatches  names/s  normalise  tokenize  fraction of total")
    total_mismatch_count = 0
    for tokenizer in TOKENIZERS:
        model = build_random_model(names, tokenizer=tokenizer, vocab_size=options.vocab_size)
        with tempfile.TemporaryDirectory() as directory:
            run_text = export_and_load(partial(build_text_graph, model), Path(directory, "text"))
            run_model = export_and_load(
                partial(build_model_outputs, model), Path(directory, "model")
            )
        mismatch_count = count_mismatches(model, run_text, encoded_names)
        total_mismatch_count += mismatch_count

        stages = {
            "cache warm-up": partial(run_text, TOKENIZER_OUTPUTS),  # the model evicts CPU caches
            "normaliser": partial(run_text, NORMALISER_OUTPUTS),
            "normaliser and tokenizer": partial(run_text, TOKENIZER_OUTPUTS),
            "model": partial(run_model, MODEL_OUTPUTS),
        }
        runners = {name: bind_batches(run, encoded_names) for name, run in stages.items()}
        seconds = measure_median_seconds(runners, options.batches)
        tokenizer_seconds = seconds["normaliser and tokenizer"] - seconds["normaliser"]
        print(
            f"{tokenizer:9} {len(model.text_pipeline.tokenizer.vocabulary):7,} {mismatch_count:11} "
            f"{BATCH_SIZE / seconds['model']:8,.0f} {seconds['normaliser'] * 1000:7.2f} ms "
            f"{tokenizer_seconds * 1000:6.2f} ms {tokenizer_seconds / seconds['model']:18.0%}"
        )
    raise SystemExit(1 if total_mismatch_count else 0)


if __name__ == "__main__":
    main()
