"""Build the encoder into the SavedModel. Its embeddings stay int8 there, which keeps it small."""

import tensorflow as tf

from kerasnames.models import tf_ops as ops
from kerasnames.models.encoder.encoder import Encoder
from kerasnames.models.logits import Tensor
from kerasnames.models.ngrams.graph import find_ngram_rows
from kerasnames.models.tf_normaliser import SPACE, SymbolStream
from kerasnames.models.tf_ops import GraphTables


def build_encoder_graph(tables: GraphTables, encoder: Encoder, stream: SymbolStream) -> Tensor:
    """Return the features [names, features] of the normalised names in `stream`."""
    weights = {name: tables(value) for name, value in encoder.dense_weights.items()}
    is_space = tf.equal(stream.symbols, SPACE)  # every word starts with a space
    word_indices = ops.count_cumulatively(is_space) - 1  # of each stream position
    first_words = ops.take(word_indices, stream.starts)
    word_stops = tf.concat([first_words[1:], word_indices[-1:] + 1], 0)

    row_ids, positions = find_ngram_rows(tables, encoder.vocabulary, stream)
    rows = tf.cast(ops.take(tables(encoder.tensors["rows"]), row_ids), tf.float32)
    embeddings = rows * ops.take(tables(encoder.tensors["row_scales"]), row_ids)[:, None]
    word_sums = tf.math.unsorted_segment_sum(
        embeddings, ops.take(word_indices, positions), word_stops[-1]
    )
    vectors = encoder.apply_word_layer(ops, weights, word_sums)

    name_indices = ops.take(stream.name_indices, ops.nonzero(is_space))  # of each word
    totals = tf.math.unsorted_segment_sum(vectors, name_indices, tf.size(first_words))
    means = totals / tf.cast(word_stops - first_words, tf.float32)[:, None]
    pooled = [ops.take(vectors, first_words), ops.take(vectors, word_stops - 1), means]
    return encoder.apply_name_layers(ops, weights, tf.concat(pooled, 1))
