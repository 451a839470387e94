"""Build a model's SavedModel: raw strings in, labels and probabilities out.

The graph contains only core TensorFlow ops, and a custom network is included as its frozen graph.
So the SavedModel depends neither on the Keras backend that trained the model nor on a GPU.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from kerasnames.bundle.model import Model
from kerasnames.bundle.store import ASSETS_DIRECTORY
from kerasnames.models import tf_ops as ops
from kerasnames.models.logits import Tensor
from kerasnames.models.tf_normaliser import normalise
from kerasnames.models.tf_ops import GraphTables
from kerasnames.serving.reference import ReferencePredictions
from kerasnames.serving.signatures import (
    DEFAULT_SIGNATURE,
    INPUT_NAME,
    PROBABILITIES,
    TOP_LABEL_COUNT,
)

WARMUP_PATH = f"{ASSETS_DIRECTORY}/tf_serving_warmup_requests"

_MIN_PROBABILITY_SUM = 1e-30  # avoids division by zero

# Adds ops to the current graph. It maps the input strings to the output tensors, by output name.
OutputBuilder = Callable[[GraphTables, Tensor], dict[str, Tensor]]


def save_graph(build_outputs: OutputBuilder, output_directory: Path) -> None:
    """Save the graph that `build_outputs` creates as a SavedModel in the empty `output_directory`.

    An output named PROBABILITIES gets a separate signature. Both signatures refer to one flat
    graph, which is faster to write and to load than traced functions are.
    """
    tables = GraphTables()
    with tf.Graph().as_default():
        with tf.device("/CPU:0"):
            names = tf.compat.v1.placeholder(tf.string, [None], INPUT_NAME)
            outputs = build_outputs(tables, names)
            signatures = {}
            if PROBABILITIES in outputs:
                probability_outputs = {PROBABILITIES: outputs.pop(PROBABILITIES)}
                signatures[PROBABILITIES] = _build_signature(names, probability_outputs)
            signatures[DEFAULT_SIGNATURE] = _build_signature(names, outputs)
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
        # This session only initialises and saves the variables, so skip graph optimisation.
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        with tf.compat.v1.Session(config=config) as session:
            tables.initialize_variables(session)
            builder = tf.compat.v1.saved_model.Builder(str(output_directory))
            builder.add_meta_graph_and_variables(
                session, [tf.saved_model.SERVING], signatures, strip_default_attrs=True
            )
            builder.save()


def write_warmup_requests(reference: ReferencePredictions, output_directory: Path) -> None:
    """Write the requests that TF Serving replays before it routes traffic to a version."""
    with tf.io.TFRecordWriter(str(output_directory / WARMUP_PATH)) as writer:
        for request in reference.list_requests():
            log = PredictionLog()
            predict_request = log.predict_log.request
            predict_request.model_spec.signature_name = request.signature
            predict_request.inputs[INPUT_NAME].CopyFrom(
                tf.make_tensor_proto(list(request.names), tf.string)
            )
            writer.write(log.SerializeToString())


def _build_signature(names: Tensor, outputs: dict[str, Tensor]) -> Any:
    def build_tensor_info(tensor: Tensor) -> Any:
        return tf.compat.v1.TensorInfo(
            name=tensor.name,
            dtype=tensor.dtype.as_datatype_enum,
            tensor_shape=tensor.shape.as_proto(),
        )

    return tf.compat.v1.saved_model.build_signature_def(
        {INPUT_NAME: build_tensor_info(names)},
        {key: build_tensor_info(tf.identity(tensor, key)) for key, tensor in outputs.items()},
        tf.saved_model.PREDICT_METHOD_NAME,
    )


def build_model_outputs(model: Model, tables: GraphTables, names: Tensor) -> dict[str, Tensor]:
    """Add `model` to the current graph, and return its outputs. They match the `Predictor`'s."""
    stream = normalise(tables, model.normaliser, names)
    branch_logits = [branch.build_graph(tables, stream) for branch in model.branches]
    # `[:-1]` removes the dummy name that ends the stream.
    has_prediction = stream.is_ok[:-1, None]
    probabilities = model.scaling.compute_probabilities(ops, branch_logits)[:-1]
    statuses = stream.statuses[:-1]
    class_count = len(model.classes)

    if model.reject_labels:
        # A name whose most probable label is a reject label gets that label as its status.
        label_indices = tf.argmax(probabilities, 1)
        is_rejected = has_prediction[:, 0] & (label_indices >= class_count)
        most_probable_labels = ops.take(tf.constant(model.labels), label_indices)
        statuses = tf.where(is_rejected, most_probable_labels, statuses)
        has_prediction &= ~is_rejected[:, None]
        class_probabilities = probabilities[:, :class_count]
        probability_sums = tf.reduce_sum(class_probabilities, 1, keepdims=True)
        probabilities = class_probabilities / tf.maximum(probability_sums, _MIN_PROBABILITY_SUM)

    probabilities = tf.where(has_prediction, probabilities, 0.0)
    top_probabilities, top_indices = tf.math.top_k(probabilities, min(TOP_LABEL_COUNT, class_count))
    top_labels = tf.where(has_prediction, ops.take(tf.constant(model.labels), top_indices), "")
    return {
        "prediction": top_labels[:, 0],
        "probability": top_probabilities[:, 0],
        "status": statuses,
        "top_labels": top_labels,
        "top_probabilities": top_probabilities,
        PROBABILITIES: tf.ensure_shape(probabilities, (None, class_count)),
    }
