"""Read the signatures and ops of a SavedModel from its file, without importing TensorFlow."""

from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from kerasnames.bundle.store import SAVED_MODEL_PATH
from kerasnames.models.custom.frozen import ALLOWED_NETWORK_OPS, iter_nodes

INPUT_NAME = "name"
DEFAULT_SIGNATURE = "serving_default"
PROBABILITIES = "probabilities"  # the name of the second signature, and of its only output
TOP_LABEL_COUNT = 5  # the width of `top_labels`

# Core ops with a CPU kernel in every TF Serving build: no XLA, cuDNN, TF Text or Python.
# Stored versions are also verified against this list, so never remove an op from it.
ALLOWED_OPS = ALLOWED_NETWORK_OPS | frozenset(
    """
    AssignVariableOp MergeV2Checkpoints PlaceholderWithDefault PopulationCount RaggedRange
    ReadVariableOp RestoreV2 SaveV2 ShardedFilename SparseSegmentSum StaticRegexFullMatch StringJoin
    Substr TensorListConcatV2 UnicodeDecode UnsortedSegmentMin VarHandleOp VarIsInitializedOp
    """.split()  # noqa: SIM905
)

_META_GRAPHS_FIELD_NUMBER = 2  # the field number of `meta_graphs` in saved_model.proto


class Signature(NamedTuple):
    input: str  # the name of the input tensor
    outputs: dict[str, str]  # the tensor name of each output
    unbatched_outputs: list[str]  # the outputs that lack a variable batch dimension


def read_ops(version_directory: Path) -> set[str]:
    """Return the op types in the SavedModel, including those in its functions."""
    return {node.op for node in iter_nodes(_read_meta_graph(version_directory).graph_def)}


def read_signatures(version_directory: Path) -> dict[str, Signature]:
    """Return the signatures whose only input is INPUT_NAME, by signature name."""
    return {
        name: Signature(
            signature.inputs[INPUT_NAME].name,
            {key: output.name for key, output in signature.outputs.items()},
            [key for key, output in signature.outputs.items() if not _is_batched(output)],
        )
        for name, signature in _read_meta_graph(version_directory).signature_def.items()
        if set(signature.inputs) == {INPUT_NAME}
    }


def _is_batched(output: Any) -> bool:
    dimensions = output.tensor_shape.dim
    return bool(dimensions) and dimensions[0].size == -1


def _read_meta_graph(version_directory: Path) -> Any:
    # TensorBoard has copies of TensorFlow's protos, all but the outermost: `SavedModel` itself.
    from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

    fields = UnknownFieldSet(Empty.FromString((version_directory / SAVED_MODEL_PATH).read_bytes()))
    meta_graphs = [
        field.data for field in fields if field.field_number == _META_GRAPHS_FIELD_NUMBER
    ]
    # Parsing concatenated messages merges them.
    return MetaGraphDef.FromString(b"".join(meta_graphs))
