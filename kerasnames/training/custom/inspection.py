"""Inspect a `build` function before training: discover its search space, and check its models."""

import random
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from kerasnames.errors import InputError
from kerasnames.formatting import format_list
from kerasnames.models.settings import BUILT_IN_ONLY_SETTINGS, SETTINGS
from kerasnames.training.custom.builder import Builder, wrap_user_errors
from kerasnames.training.custom.fingerprint import Fingerprint, get_config_or_none, normalize_config
from kerasnames.training.custom.freezing import ensure_built, freeze_model, get_input_length

_MAX_VARIANTS = 40  # the number of non-default hyperparameter combinations that are built
# Models are hashed at this size, because a tokenizer's vocabulary size can differ between runs.
_HASHED_VOCABULARY_SIZE = 1000
_SAMPLE_NAME_COUNT = 5


class ModelDimensions(NamedTuple):
    vocabulary_size: int
    output_count: int
    max_length: int


def build_model(
    builder: Builder, values: Mapping[str, Any], dimensions: ModelDimensions
) -> tuple[keras.Model, Any]:
    """Return the compiled, built model for hyperparameter `values`, and its `HyperParameters`."""
    model, hp = builder.build(values, dimensions.vocabulary_size, dimensions.output_count)
    if not isinstance(model, keras.Model):
        raise InputError(f"build() returned {model!r:.60}. Return the compiled keras.Model.")
    if not model.compiled or model.optimizer is None:
        raise InputError(
            "The model is not compiled. Call model.compile(optimizer, loss) before build() returns."
        )
    return ensure_built(model, dimensions.max_length), hp


def encode_targets(model: keras.Model, targets: np.ndarray, output_count: int) -> np.ndarray:
    """Return the label indices `targets` in the form that the loss of `model` expects.

    That is a float column for one output, one-hot rows for a non-sparse Keras loss, else integers.
    """
    if output_count == 1:
        return targets[..., None].astype(np.float32)
    loss_name = _get_keras_loss_name(model)
    if loss_name and "sparse" not in loss_name:
        return np.eye(output_count, dtype=np.float32)[targets]
    return targets.astype(np.int32)


def inspect_builder(builder: Builder, dimensions: ModelDimensions, explore: bool) -> dict[str, Any]:
    """Check the model of `builder`, and return its `HyperParameters` config with default values.

    With `explore`, also build a variant for each choice and for each integer's maximum, to find
    conditional hyperparameters and ops. Call this through `run_on_cpu_tensorflow`.
    """
    model, hp = build_model(builder, {}, dimensions)
    _check_model(model, dimensions)
    _check_on_sample_batch(model, dimensions)
    if explore:
        _inspect_variants(builder, hp, dimensions)
    _check_hyperparameter_names([entry.name for entry in hp.space], builder)
    config = hp.get_config()
    for entry in config["space"]:
        if (name := entry["config"]["name"]) in builder.fixed_values:
            conditions, value = entry["config"]["conditions"], builder.fixed_values[name]
            entry["class_name"] = "Fixed"
            entry["config"] = {"name": name, "conditions": conditions, "value": value}
    return config


def inspect_and_hash(
    builder: Builder, dimensions: ModelDimensions, explore: bool
) -> tuple[dict[str, Any], str]:
    """Return the result of `inspect_builder`, and a digest of the source and the compiled models.

    The models reveal changes outside the source, such as a width that is read from a file.
    """
    from keras_tuner import HyperParameters

    config = inspect_builder(builder, dimensions, explore)
    hp = HyperParameters.from_config(config)
    variants = _list_variants(hp.space, hp.values, builder)[:_MAX_VARIANTS] if explore else []
    with warnings.catch_warnings(action="ignore"):  # `inspect_builder` has already shown them
        models = [_describe_model(builder, values, dimensions) for values in ({}, *variants)]
    fingerprint = Fingerprint(builder.digest, config["space"], models, directory=builder.directory)
    return config, fingerprint.digest


def _inspect_variants(builder: Builder, hp: Any, dimensions: ModelDimensions) -> None:
    """Check variants of the model breadth-first, and add their new hyperparameters to `hp`."""
    pending_variants = _list_variants(hp.space, hp.values, builder)
    for _ in range(_MAX_VARIANTS):
        if not pending_variants:
            break
        values = pending_variants.pop(0)
        try:
            model, variant_hp = builder.build(
                values, dimensions.vocabulary_size, dimensions.output_count
            )
        except InputError:
            continue  # as in Keras Tuner, a combination that cannot be built fails only its trial
        _check_model(ensure_built(model, dimensions.max_length), dimensions)
        known_count = len(hp.space)
        for entry in variant_hp.space:
            if not hp._exists(entry.name, entry.conditions):
                hp._register(entry)
        discovered = hp.space[known_count:]
        activated = [
            entry
            for entry in variant_hp.space
            if variant_hp.is_active(entry) and not hp.is_active(entry)
        ]
        unexplored = {
            entry.name: entry for entry in (*discovered, *activated) if entry.name not in values
        }
        pending_variants += _list_variants(list(unexplored.values()), variant_hp.values, builder)


def _list_variants(
    hyperparameters: list[Any], values: dict[str, Any], builder: Builder
) -> list[dict[str, Any]]:
    """Return copies of `values` in which one of `hyperparameters` has another non-float value."""

    def get_alternatives(hyperparameter: Any) -> Any:
        class_name = type(hyperparameter).__name__
        if class_name == "Int":
            return [hyperparameter.max_value]
        return [] if class_name == "Float" else hyperparameter.values

    return [
        values | {hyperparameter.name: value}
        for hyperparameter in hyperparameters
        if hyperparameter.name in values and hyperparameter.name not in builder.fixed_values
        for value in get_alternatives(hyperparameter)
        if value != values[hyperparameter.name] and not isinstance(value, float)
    ]


def _describe_model(
    builder: Builder, values: Mapping[str, Any], dimensions: ModelDimensions
) -> Any:
    """Return the normalised configuration of the compiled model, or None if `build` fails."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        for vocabulary_size in (_HASHED_VOCABULARY_SIZE, dimensions.vocabulary_size):
            random.seed(0)  # `build` may draw a seed or a constant initializer
            np.random.seed(0)
            hashed_dimensions = dimensions._replace(vocabulary_size=vocabulary_size)
            try:
                model, _ = build_model(builder, values, hashed_dimensions)
            except InputError:
                continue
            compile_config = get_config_or_none(model.get_compile_config) or {}
            compile_config.pop("jit_compile", None)  # its default depends on the machine
            layer_configs = [
                [type(layer).__name__, get_config_or_none(layer.get_config)]
                for layer in model._flatten_layers()  # a subclassed model's config omits its layers
            ]
            weight_shapes = [tuple(weight.shape) for weight in model.weights]
            optimizer_config = get_config_or_none(model.optimizer.get_config)
            return normalize_config(
                [layer_configs, weight_shapes, optimizer_config, compile_config]
            )
        return None
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _get_keras_loss_name(model: keras.Model) -> str:
    """Return the lower-case name of the model's built-in loss, or "" for a custom loss."""
    loss = model.loss
    if isinstance(loss, str):
        return loss.lower()
    name = getattr(loss, "__name__", type(loss).__name__)
    return name.lower() if getattr(loss, "__module__", "").startswith("keras.") else ""


def _check_hyperparameter_names(declared_names: list[str], builder: Builder) -> None:
    for name in declared_names:
        if name in SETTINGS and name not in BUILT_IN_ONLY_SETTINGS:
            raise InputError(
                f"build() declares {name!r}, which is a setting of kerasnames. Pass it as a "
                "setting, search it in a space (--space), or rename the hyperparameter."
            )
    for name in builder.fixed_values:
        if name not in declared_names:
            raise InputError(
                f"hp (--hp) sets {name!r}, which build() does not declare. "
                f"It declares {format_list(declared_names) or 'no hyperparameters'}."
            )


def _check_model(model: keras.Model, dimensions: ModelDimensions) -> None:
    """Raise InputError unless `model` can be frozen and its loss accepts logits."""
    freeze_model(model, dimensions.max_length, np.zeros(dimensions.output_count, np.float32))
    loss_name, is_binary = _get_keras_loss_name(model), dimensions.output_count == 1
    expected_loss = "BinaryCrossentropy" if is_binary else "SparseCategoricalCrossentropy"
    advice = f"Use keras.losses.{expected_loss}(from_logits=True)."
    if is_binary and "categorical" in loss_name:
        raise InputError(f"Two labels have one logit, but the loss expects one per label. {advice}")
    loss_config = model.loss.get_config() if isinstance(model.loss, keras.Loss) else {}
    if "crossentropy" in loss_name and not loss_config.get("from_logits"):
        raise InputError(f"The loss expects probabilities, but the model outputs logits. {advice}")


def _check_on_sample_batch(model: keras.Model, dimensions: ModelDimensions) -> None:
    """Run `model` and its loss on random ids. Raise InputError if a row depends on its batch."""
    vocabulary_size, output_count, max_length = dimensions
    # If the two counts were equal, targets of the wrong shape could broadcast without an error.
    name_count = _SAMPLE_NAME_COUNT + (output_count == _SAMPLE_NAME_COUNT)
    shape = name_count, get_input_length(model, max_length)
    ids = np.random.default_rng(0).integers(1, vocabulary_size, shape, np.int32)
    ids[0, 0] = vocabulary_size - 1  # detects an embedding that is too small
    with wrap_user_errors("Calling the model", f"The names have up to {max_length} tokens."):
        batch_logits, single_logits = model(ids, training=False), model(ids[:1], training=False)
    if not np.allclose(batch_logits[:1], single_logits, atol=1e-4, rtol=1e-2):
        raise InputError(
            "A name's logits depend on the other names in its batch. Compute means and norms over "
            "the tokens or the features, never over axis 0."
        )
    label_count = max(output_count, 2)
    targets = encode_targets(model, np.arange(name_count) % label_count, output_count)
    target_format = "a column of 0 and 1" if output_count == 1 else "integers, not one-hot rows"
    with wrap_user_errors("The loss", f"A custom loss receives the labels as {target_format}."):
        model.compute_loss(ids, keras.ops.convert_to_tensor(targets), batch_logits, training=False)
