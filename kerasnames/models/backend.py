"""Operations that `keras.ops` lacks or runs slowly, implemented for TensorFlow and for JAX.

Importing this module imports Keras, and so the backend that KERAS_BACKEND names.
"""

from collections.abc import Callable
from typing import Any

from kerasnames.errors import InputError
from kerasnames.models.logits import Tensor

_BACKEND_ADVICE = "Set KERAS_BACKEND to tensorflow, or to jax if that is installed."

try:
    import keras
except (ModuleNotFoundError, ValueError) as error:  # the backend is not installed, or unknown
    raise InputError(f"Keras cannot start: {error}. {_BACKEND_ADVICE}") from error

NAME = keras.backend.backend()

if NAME == "tensorflow":
    import tensorflow as tf
    from tensorflow.compiler.tf2xla.python import xla

    def compile_with_xla(function: Callable[..., Any]) -> Callable[..., Any]:
        """Return `function` compiled with XLA, once for each combination of argument shapes."""
        return tf.function(function, jit_compile=True, autograph=False)

    def run_loop(iteration_count: Any, body: Callable[[Tensor, Any], Any], state: Any) -> Any:
        """Run `state = body(index, state)` for each index below `iteration_count`."""
        _, final_state = tf.while_loop(
            lambda index, _: index < iteration_count,
            lambda index, state: (index + 1, body(index, state)),
            (0, state),
        )
        return final_state

    def read_slice(values: Tensor, index: Tensor, axis: int = 0) -> Tensor:
        """Return the slice of `values` at `index` along `axis`, without that axis."""
        shape = list(values.shape)
        start = [index if dimension == axis else 0 for dimension in range(len(shape))]
        selected = xla.dynamic_slice(values, start, [*shape[:axis], 1, *shape[axis + 1 :]])
        return tf.reshape(selected, shape[:axis] + shape[axis + 1 :])

    def write_slice(values: Tensor, index: Tensor, update: Tensor, axis: int = 0) -> Tensor:
        """Return a copy of `values` that has `update` at `index` along `axis`."""
        start = [index if dimension == axis else 0 for dimension in range(len(values.shape))]
        result = xla.dynamic_update_slice(values, tf.expand_dims(update, axis), start)
        return tf.ensure_shape(result, values.shape)

    def sum_segments(rows: Tensor, segment_ids: Tensor, segment_count: int) -> Tensor:
        """Return `segment_count` rows; row i is the sum of the `rows` whose segment id is i."""
        return tf.math.unsorted_segment_sum(rows, segment_ids, segment_count)

    def find_gpu() -> tuple[str, int] | None:
        """Return the name and the memory in bytes of the first usable GPU, or None."""
        from tensorflow.python.client import device_lib

        if not (gpus := tf.config.list_physical_devices("GPU")):
            return None
        name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU")
        local_devices = device_lib.list_local_devices()
        local_gpus = [device for device in local_devices if device.device_type == "GPU"]
        return name, local_gpus[0].memory_limit

    def is_out_of_memory(error: Exception) -> bool:
        """Return whether `error` reports that the host or the GPU ran out of memory."""
        if isinstance(error, tf.errors.InternalError):  # raised when copying to a full GPU
            return "Dst tensor is not initialized" in error.message
        return isinstance(error, tf.errors.ResourceExhaustedError | MemoryError)

elif NAME == "jax":
    import jax

    def compile_with_xla(function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(function)

    def run_loop(iteration_count: Any, body: Callable[[Tensor, Any], Any], state: Any) -> Any:
        return jax.lax.fori_loop(0, iteration_count, body, state)

    def read_slice(values: Tensor, index: Tensor, axis: int = 0) -> Tensor:
        return jax.lax.dynamic_index_in_dim(values, index, axis, keepdims=False)

    def write_slice(values: Tensor, index: Tensor, update: Tensor, axis: int = 0) -> Tensor:
        return jax.lax.dynamic_update_index_in_dim(values, update, index, axis)

    def sum_segments(rows: Tensor, segment_ids: Tensor, segment_count: int) -> Tensor:
        return jax.ops.segment_sum(rows, segment_ids, segment_count)

    def find_gpu() -> tuple[str, int] | None:
        device = jax.devices()[0]
        is_gpu = device.platform == "gpu"
        return (device.device_kind, device.memory_stats()["bytes_limit"]) if is_gpu else None

    def is_out_of_memory(error: Exception) -> bool:
        return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)

else:
    raise InputError(f"kerasnames cannot train on the Keras backend {NAME}. {_BACKEND_ADVICE}")
