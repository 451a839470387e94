"""Run a SavedModel the way TF Serving does: in a session of TensorFlow's C++ core, with XLA off.

`tf.saved_model.load` accepts models that a server cannot run, so it cannot verify one. This file
runs as a script in a new process: it reads requests from stdin and prints their outputs, as JSON.
"""

import ctypes
import json
import os
import sys
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

_STRING_DTYPE = 7  # TF_STRING in the enum TF_DataType
_STRING_BYTES = 24  # sizeof(TF_TString)
_DISABLE_XLA_SYMBOL = (
    "_ZN10tensorflow21DisableXlaCompilationEv"  # tensorflow::DisableXlaCompilation()
)

_POINTER = c_void_p
# The result type and argument types of each C API function, by its name without "TF_".
_FUNCTION_TYPES: dict[str, tuple[Any, ...]] = {
    "Version": (c_char_p,),
    "NewStatus": (_POINTER,),
    "GetCode": (c_int, _POINTER),
    "Message": (c_char_p, _POINTER),
    "NewGraph": (_POINTER,),
    "NewSessionOptions": (_POINTER,),
    "LoadSessionFromSavedModel": (
        _POINTER,
        _POINTER,
        _POINTER,
        c_char_p,
        _POINTER,
        c_int,
        _POINTER,
        _POINTER,
        _POINTER,
    ),
    "GraphOperationByName": (_POINTER, _POINTER, c_char_p),
    "SessionRun": (
        None,
        _POINTER,
        _POINTER,
        _POINTER,
        _POINTER,
        c_int,
        _POINTER,
        _POINTER,
        c_int,
        _POINTER,
        c_int,
        _POINTER,
        _POINTER,
    ),
    "AllocateTensor": (_POINTER, c_int, _POINTER, c_int, c_size_t),
    "DeleteTensor": (None, _POINTER),
    "TensorData": (_POINTER, _POINTER),
    "TensorType": (c_int, _POINTER),
    "TensorByteSize": (c_size_t, _POINTER),
    "NumDims": (c_int, _POINTER),
    "Dim": (c_int64, _POINTER, c_int),
    "StringInit": (None, _POINTER),
    "StringAssignView": (None, _POINTER, c_char_p, c_size_t),
    "StringGetDataPointer": (_POINTER, _POINTER),
    "StringGetSize": (c_size_t, _POINTER),
}


class _Output(ctypes.Structure):
    """The C struct TF_Output, which identifies a tensor in a graph."""

    _fields_ = (("operation", c_void_p), ("index", c_int))


class CApiSession:
    """A SavedModel loaded through the C API of `library_path`, for the life of the process."""

    def __init__(self, library_path: str, version_directory: str) -> None:
        self._tf = tf = load_library(library_path)
        self.description = f"the C API of TensorFlow {tf.TF_Version().decode()}, with XLA off"
        self._status, self._graph = tf.TF_NewStatus(), tf.TF_NewGraph()
        options, tags = tf.TF_NewSessionOptions(), (c_char_p * 1)(b"serve")
        self._session = tf.TF_LoadSessionFromSavedModel(
            options, None, os.fsencode(version_directory), tags, 1, self._graph, None, self._status
        )
        self._check_status()

    def run(
        self, input_name: str, names: Sequence[bytes], output_names: Sequence[str]
    ) -> list[np.ndarray]:
        """Feed `names` to the tensor `input_name`, and return the tensors `output_names`."""
        tf, name_count = self._tf, len(names)
        shape = (c_int64 * 1)(name_count)
        input_tensor = tf.TF_AllocateTensor(_STRING_DTYPE, shape, 1, name_count * _STRING_BYTES)
        data_address = tf.TF_TensorData(input_tensor)
        for index, name in enumerate(names):
            string_address = data_address + index * _STRING_BYTES
            tf.TF_StringInit(string_address)
            tf.TF_StringAssignView(string_address, name, len(name))
        output_tensors = (c_void_p * len(output_names))()
        feeds = (self._find_tensors([input_name]), (c_void_p * 1)(input_tensor), 1)
        fetches = (self._find_tensors(output_names), output_tensors, len(output_names))
        tf.TF_SessionRun(self._session, None, *feeds, *fetches, None, 0, None, self._status)
        self._check_status()
        arrays = list(map(self._copy_to_array, output_tensors))
        for tensor in (input_tensor, *output_tensors):
            tf.TF_DeleteTensor(tensor)
        return arrays

    def _find_tensors(self, names: Sequence[str]) -> Any:
        """Return a C array of TF_Output for tensor `names` of the form "operation:index"."""
        tensors = (_Output * len(names))()
        for tensor, name in zip(tensors, names, strict=True):
            operation, index = name.split(":")
            tensor.operation = self._tf.TF_GraphOperationByName(self._graph, operation.encode())
            tensor.index = int(index)
        return tensors

    def _copy_to_array(self, tensor: int) -> np.ndarray:
        """Copy the float32 or string TF_Tensor at the address `tensor`."""
        tf = self._tf
        shape = [tf.TF_Dim(tensor, axis) for axis in range(tf.TF_NumDims(tensor))]
        data_address, size_bytes = tf.TF_TensorData(tensor) or 0, tf.TF_TensorByteSize(tensor)
        if tf.TF_TensorType(tensor) != _STRING_DTYPE:
            return np.frombuffer(ctypes.string_at(data_address, size_bytes), np.float32).reshape(
                shape
            )
        strings = [
            ctypes.string_at(tf.TF_StringGetDataPointer(address), tf.TF_StringGetSize(address))
            for address in range(data_address, data_address + size_bytes, _STRING_BYTES)
        ]
        return np.array(strings, object).reshape(shape)

    def _check_status(self) -> None:
        if self._tf.TF_GetCode(self._status):
            raise RuntimeError(self._tf.TF_Message(self._status).decode(errors="replace"))


class GraphSession:
    """The fallback on a platform whose TensorFlow has no C library."""

    def __init__(self, version_directory: str) -> None:
        import tensorflow as tf

        self.description = f"a graph-mode session of TensorFlow {tf.__version__}"
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        tf.compat.v1.saved_model.load(self._session, ["serve"], version_directory)

    def run(
        self, input_name: str, names: Sequence[Any], output_names: Sequence[str]
    ) -> list[np.ndarray]:
        return self._session.run(list(output_names), {input_name: names})


def load_library(path: str) -> ctypes.CDLL:
    """Load libtensorflow_cc, declare its function types, and disable XLA as TF Serving does."""
    library = ctypes.CDLL(path)
    for name, (result_type, *argument_types) in _FUNCTION_TYPES.items():
        function = getattr(library, f"TF_{name}")
        function.restype, function.argtypes = result_type, argument_types
    library[_DISABLE_XLA_SYMBOL]()
    return library


def _replay_requests(library_path: str) -> dict[str, Any]:
    """Run the requests from stdin. An empty `library_path` selects `GraphSession`."""
    if library_path:
        load_library(library_path)  # slow, so it overlaps with the parent process's export
    job = json.load(sys.stdin)
    os.chdir(job["directory"])  # TensorFlow reads a path with [ or * in it as a glob pattern
    session = CApiSession(library_path, ".") if library_path else GraphSession(".")
    results = []
    for request in job["requests"]:
        names = list(map(bytes.fromhex, request["names"]))
        results.append(session.run(request["input"], names, request["outputs"]))
    return {"runtime": session.description, "results": results}


def _to_json_value(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value.tolist()


if __name__ == "__main__":
    try:
        report = _replay_requests(sys.argv[1])
    except Exception as error:
        report = {"error": str(error)}
    print(json.dumps(report, default=_to_json_value), flush=True)
    os._exit(0)  # unloading TensorFlow would take longer than all the requests
