"""Run a custom network from its *frozen graph*: TensorFlow ops with the weights as constants.

A frozen graph contains no Python, so loading it runs no user code. Its input is always padded to
the model's `max_length`, so a name's logits cannot depend on the other names in its batch.
Importing this module does not import TensorFlow.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kerasnames.models.logits import Tensor
from kerasnames.text.ragged import Ragged

INPUT_NODE_NAME, OUTPUT_NODE_NAME = "kerasnames_ids", "kerasnames_logits"
_NAMES_PER_CALL = 1024

# The allowlist: deterministic core ops that have a CPU kernel in standard TF Serving and cannot
# access files, sockets or Python. Loading a model checks it against this list, so never remove one.
ALLOWED_NETWORK_OPS = frozenset(
    """
    Abs Acos Acosh Add AddN AddV2 All Any ArgMax ArgMin Asin Asinh Assert Atan Atan2 Atanh AvgPool
    BatchMatMul BatchMatMulV2 BatchMatMulV3 BatchToSpaceND BiasAdd BitwiseAnd BitwiseOr BitwiseXor
    BroadcastArgs BroadcastTo Case Cast Ceil ClipByValue Complex ComplexAbs ConcatV2 Const Conv
    Conv2D Conv2DBackpropInput Cos Cosh Cumprod Cumsum CumulativeLogsumexp DepthwiseConv2dNative
    Diag DiagPart DivNoNan Einsum Elu EnsureShape Equal Erf Erfc Exp ExpandDims Expm1 FFT FFT2D Fill
    Floor FloorDiv FloorMod FusedBatchNormV3 GatherNd GatherV2 Greater GreaterEqual IFFT IFFT2D
    IRFFT Identity IdentityN If Imag InvertPermutation IsFinite IsInf IsNan LeakyRelu LeftShift Less
    LessEqual LinSpace Log Log1p LogSoftmax LogicalAnd LogicalNot LogicalOr LowerBound MatMul
    MatrixBandPart MatrixDiagPartV3 MatrixDiagV3 MatrixSetDiagV3 Max MaxPool Maximum Mean Min
    Minimum MirrorPad Mod Mul MulNoNan Neg NoOp NotEqual OneHot OnesLike OptionalFromValue
    OptionalNone Pack Pad PadV2 PartitionedCall Placeholder Pow Prod RFFT Range Rank Real RealDiv
    Reciprocal Relu Relu6 Reshape ReverseSequence ReverseV2 RightShift Rint Roll Round Rsqrt
    ScatterNd Select SelectV2 Selu Shape ShapeN Sigmoid Sign Sin Sinh Size Slice Softmax Softplus
    Softsign SpaceToBatchND Split SplitV Sqrt Square SquaredDifference Squeeze
    StatefulPartitionedCall StatelessCase StatelessIf StatelessWhile StopGradient StridedSlice Sub
    Sum Tan Tanh TensorListFromTensor TensorListGetItem TensorListLength TensorListReserve
    TensorListSetItem TensorListStack TensorScatterAdd TensorScatterUpdate Tile TopKV2 Transpose
    TruncateDiv Unpack UnsortedSegmentMax UnsortedSegmentSum UpperBound Where While Xdivy Xlogy
    ZerosLike
    """.split()  # noqa: SIM905
)


def iter_nodes(graph: Any) -> Iterator[Any]:
    """Yield every node of the GraphDef `graph`, including those in its function library."""
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def prune_graph(graph: Any) -> None:
    """Remove the nodes and functions of a GraphDef that the logits do not depend on."""
    _prune_nodes(graph.node, [INPUT_NODE_NAME, OUTPUT_NODE_NAME])
    functions = {function.signature.name: function for function in graph.library.function}
    pending_nodes = list(graph.node)
    while pending_nodes:
        node = pending_nodes.pop()
        references = _get_function_references(node)
        for name in (node.op, *(reference.name for reference in references)):
            if (function := functions.pop(name, None)) is not None:
                outputs = [*function.ret.values(), *function.control_ret.values()]
                _prune_nodes(function.node_def, outputs)
                pending_nodes += function.node_def
    for index in reversed(range(len(graph.library.function))):
        if graph.library.function[index].signature.name in functions:
            del graph.library.function[index]


def _get_function_references(node: Any) -> list[Any]:
    """Return the attributes of `node` that name a function, such as the body of a While op."""
    return [
        reference
        for attribute in node.attr.values()
        for reference in (attribute.func, *attribute.list.func)
        if reference.name
    ]


def _prune_nodes(node_list: Any, outputs: Sequence[str]) -> None:
    """Delete from `node_list` the nodes on which `outputs` do not depend."""
    unused_nodes = {node.name: node for node in node_list}
    pending_inputs = list(outputs)  # each is "node", "node:output" or "^node"
    while pending_inputs:
        name = pending_inputs.pop().removeprefix("^").partition(":")[0]
        if (node := unused_nodes.pop(name, None)) is not None:
            pending_inputs += node.input
    for index in reversed(range(len(node_list))):
        if node_list[index].name in unused_nodes:
            del node_list[index]


def find_disallowed_ops(graph: bytes) -> list[str]:
    """Return the sorted ops of the serialised GraphDef `graph` that are not in the allowlist."""
    from tensorboard.compat.proto.graph_pb2 import GraphDef  # does not import TensorFlow

    return sorted(
        {node.op for node in iter_nodes(GraphDef.FromString(graph))} - ALLOWED_NETWORK_OPS
    )


def import_graphs(graphs: Sequence[bytes], ids: Tensor) -> Tensor:
    """Import `graphs` into the current graph. Return logits [members, names, outputs] of `ids`."""
    import tensorflow as tf

    member_logits = []
    for member_index, serialized_graph in enumerate(graphs):
        graph, prefix = tf.compat.v1.GraphDef.FromString(serialized_graph), f"member_{member_index}"
        # Functions share one namespace, and members frozen in different processes may reuse a name.
        for node in iter_nodes(graph):
            for reference in _get_function_references(node):
                reference.name = f"{prefix}_{reference.name}"
        for function in graph.library.function:
            function.signature.name = f"{prefix}_{function.signature.name}"
        member_logits += tf.graph_util.import_graph_def(
            graph, {INPUT_NODE_NAME: ids}, [f"{OUTPUT_NODE_NAME}:0"], prefix
        )
    return tf.stack(member_logits)


class FrozenNetworks:
    """Runs the frozen graphs of an ensemble's members in one TensorFlow session on the CPU."""

    def __init__(self, graphs: Sequence[bytes], max_length: int) -> None:
        import tensorflow as tf

        self._max_length = max_length
        with tf.Graph().as_default():
            self._ids = tf.compat.v1.placeholder(tf.int32, [None, max_length])
            self._logits = import_graphs(graphs, self._ids)
            config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
            self._session = tf.compat.v1.Session(config=config)

    def __call__(self, tokens: Ragged) -> np.ndarray:
        """Return the logits [members, names, outputs] of `tokens`."""
        ids = tokens.to_padded(self._max_length)
        batches = np.array_split(ids, 1 + len(ids) // _NAMES_PER_CALL)
        batch_logits = [self._session.run(self._logits, {self._ids: batch}) for batch in batches]
        return np.concatenate(batch_logits, 1)
