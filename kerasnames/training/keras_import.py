"""Import a Keras model from `to_keras` or `NameHyperModel`, and calibrate and score it again.

If it still computes what the built-in RNN does, its weights are copied. Otherwise it is frozen.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasnames.bundle.model import CalibrationSummary, Model
from kerasnames.datasets.examples import Examples
from kerasnames.errors import InputError
from kerasnames.inference.keras_model import encode_keras_inputs
from kerasnames.inference.predictor import Predictor
from kerasnames.models.branch import Branch
from kerasnames.models.custom.branch import CustomBranch
from kerasnames.models.encoder.branch import EncoderBranch
from kerasnames.models.encoder.keras_layers import read_encoder_layers
from kerasnames.models.logits import LogitScaling, Weights, to_log_probabilities, to_logits
from kerasnames.models.ngrams.branch import NgramBranch
from kerasnames.models.rnn.branch import RnnBranch
from kerasnames.models.rnn.weights import get_weight_shapes, stack_weights
from kerasnames.training.calibration import (
    CalibrationData,
    CalibrationFit,
    CalibrationParameters,
    cross_fit_probabilities,
    fit_calibration,
    stack_logit_terms,
)
from kerasnames.training.custom.freezing import freeze_model, run_on_cpu_tensorflow
from kerasnames.training.encoding import EncodedExamples
from kerasnames.training.summaries import compute_scores, summarise_calibration

_CHECKED_NAME_COUNT = 256
_PROBABILITY_TOLERANCE = 0.002  # above the rounding error of a GPU
_FOLD_COUNT = 5
_MIN_LOGIT_SCALE = 0.01  # a scale of 0 would erase the reject labels' logits
_TERM_BRANCH_NAMES = (RnnBranch.name, EncoderBranch.name, NgramBranch.name)
_UNCHANGED_SCALES = np.ones(len(_TERM_BRANCH_NAMES) + 1)  # the last is the offset's
_CHANGED_BRANCH_LAYERS = (
    "The model must still add the encoder and n-gram logits of `to_keras` to the logits of its "
    "network. Undo the change to those layers, or remove that branch's inputs altogether."
)


def import_keras_model(keras_model: keras.Model, source: Model, names: list[str]) -> Model:
    """Return a model with the text pipeline of `source` that matches `keras_model` on `names`."""
    names, text = names[:: 1 + len(names) // _CHECKED_NAME_COUNT], source.text_pipeline
    inputs = keras_model.input if isinstance(getattr(keras_model, "input", None), dict) else {}
    outputs_probabilities = "answered" in inputs  # as from `to_keras`; otherwise it outputs logits
    if outputs_probabilities:
        scales, offset = source.scaling
        expected = keras_model.predict_on_batch(encode_keras_inputs(source, names))
    else:
        scales, offset = np.ones(1, np.float32), np.zeros_like(source.scaling.offset)
        ids = text.encode(text.normaliser.normalise_batch(names)).to_padded(text.max_length)
        expected = np.exp(to_log_probabilities(keras_model.predict_on_batch(ids)))
    if expected.shape[1:] != (len(source.classes),):
        raise InputError(
            "The model no longer has an output for each of its labels. To train a model on other "
            "labels, use `train` with from_model (--from)."
        )
    other_branches, branch_scales = _read_other_branches(keras_model, source, inputs)
    branch_names = [branch.name for branch in other_branches]
    settings = replace(
        source.settings,
        pretrained=EncoderBranch.name in branch_names,
        ngrams=NgramBranch.name in branch_names,
    )
    scaling = LogitScaling(np.array([scales[0], *branch_scales], np.float32), offset)
    model = replace(source, settings=settings, scaling=scaling)

    def has_expected_output(candidate: Model, network: Branch) -> bool:
        candidate = replace(candidate, branches=(network, *other_branches))
        probabilities = Predictor(candidate).predict_proba(names)
        errors = np.abs(probabilities - expected)[probabilities.any(1)]
        return bool(errors.max(initial=0) < _PROBABILITY_TOLERANCE)

    stored_branches = [branch.quantise() for branch in other_branches]
    if (rnn := _read_rnn_branch(keras_model, source)) and has_expected_output(model, rnn):
        return replace(model, branches=(rnn.quantise(), *stored_branches))
    if source.reject_labels:
        raise InputError(
            "A model with reject labels must keep the layers that `to_keras` created, because its "
            "output omits those labels. For other layers, use `train` with build=."
        )
    network = _extract_network(keras_model) if outputs_probabilities else keras_model
    graph = run_on_cpu_tensorflow(partial(freeze_model, network, text.max_length, offset))
    custom = CustomBranch(text.tokenizer, text.max_length, (graph,))
    model = replace(
        model,
        settings=replace(settings, members=1, hyperparameters=()),
        # The frozen graph includes the network's scale.
        scaling=LogitScaling(np.array([1, *scaling.scales[1:]], np.float32), offset),
    )
    if not has_expected_output(model, custom):
        raise InputError(_CHANGED_BRANCH_LAYERS)
    return replace(model, branches=(custom, *stored_branches))


def recalibrate(
    model: Model, examples: Examples, seed: int
) -> tuple[Model, CalibrationSummary | None, dict[str, Any]]:
    """Return `model` calibrated on `examples`, its calibration summary, and cross-fitted scores."""
    batch = EncodedExamples.from_examples(model.text_pipeline, examples).batch
    scales, offset = model.scaling
    logits_by_branch = {
        branch.name: scale * branch.compute_logits(batch)
        for scale, branch in zip(scales, model.branches, strict=True)
    }
    network_logits, encoder_logits, ngram_logits = map(logits_by_branch.get, _TERM_BRANCH_NAMES)
    ngram_terms = None if ngram_logits is None else ngram_logits[None]
    logit_terms = stack_logit_terms(network_logits, ngram_terms, offset, encoder_logits)
    data = CalibrationData(logit_terms, examples, model.settings.balance)
    fit: CalibrationFit = partial(CalibrationData.fit, initial_scales=_UNCHANGED_SCALES)
    if model.reject_labels:
        fit = partial(_fit_temperature, class_count=len(model.classes))

    shuffled_groups = np.random.default_rng(seed).permutation(examples.group_ids.max() + 1)
    probabilities = cross_fit_probabilities(
        data, shuffled_groups[examples.group_ids] % _FOLD_COUNT, fit
    )
    parameters = fit(data)
    term_indices = [_TERM_BRANCH_NAMES.index(branch.name) for branch in model.branches]
    scaling = LogitScaling(
        (parameters.scales[term_indices] * scales).astype(np.float32),
        (parameters.scales[-1] * offset + parameters.biases).astype(np.float32),
    )
    reject_count = len(model.reject_labels)
    weighted_examples = examples.apply_evaluation_weights(data.balance)
    calibration = summarise_calibration(probabilities, weighted_examples, reject_count)
    if calibration and model.reject_labels:
        prior = _estimate_assumed_prior(data, len(model.classes))
        calibration = replace(calibration, prior=prior.tolist())
    scores = compute_scores(probabilities, examples, reject_count) | {"cross_validated": True}
    return replace(model, scaling=scaling), calibration, scores


def _fit_temperature(data: CalibrationData, class_count: int) -> CalibrationParameters:
    """Fit one scale for all logit terms, which changes no prediction and no status.

    The output of `to_keras` omits the reject labels, so `data` cannot say how often to reject.
    Biases or a scale for each branch would change that.
    """
    scale, _ = _fit_class_calibration(data, class_count)
    return CalibrationParameters(scale * _UNCHANGED_SCALES, np.zeros(data.logit_terms.shape[-1]))


def _fit_class_calibration(data: CalibrationData, class_count: int) -> tuple[float, np.ndarray]:
    """Fit one scale, and a bias for each class, to the examples that have no reject label."""
    examples = data.examples.apply_evaluation_weights(data.balance)
    has_class_target = examples.targets < class_count
    if class_count == 1 or not has_class_target.any():
        return 1.0, np.zeros(class_count)
    targets, weights = examples.targets[has_class_target], examples.weights[has_class_target]
    class_logits = data.logit_terms.sum(0)[has_class_target, :class_count]
    logit_terms = stack_logit_terms(class_logits, None, np.zeros(class_count))
    scales, biases = fit_calibration(logit_terms, targets, weights, False, _UNCHANGED_SCALES)
    return max(float(scales[0]), _MIN_LOGIT_SCALE), biases


def _estimate_assumed_prior(data: CalibrationData, class_count: int) -> np.ndarray:
    """Return the class prior that the scaled logits assume, which need not be that of `data`.

    By Bayes' rule, the biases that fit `data` are the log ratios of the two priors.
    """
    if class_count == 1:
        return np.ones(1)
    scale, biases = _fit_class_calibration(data, class_count)
    class_logits = data.logit_terms.sum(0)[:, :class_count]
    probabilities = np.exp(to_log_probabilities(scale * class_logits + biases))
    examples = data.examples.apply_evaluation_weights(data.balance)
    weights = examples.weights * (examples.targets < class_count)
    prior = weights @ probabilities * np.exp(-biases)
    return prior / prior.sum()


def _get_layer_weights(keras_model: keras.Model) -> dict[str, list[np.ndarray]]:
    return {layer.name: layer.get_weights() for layer in keras_model.layers}


def _read_rnn_branch(keras_model: keras.Model, source: Model) -> RnnBranch | None:
    """Return None unless `keras_model` has the layers of `rnn.keras_layers`, in their shapes."""
    settings, text, members = source.settings, source.text_pipeline, []
    expected_shapes = get_weight_shapes(
        settings, len(text.tokenizer.vocabulary), len(source.labels)
    )
    nested_models = [layer for layer in keras_model.layers if isinstance(layer, keras.Model)]
    for member in nested_models or [keras_model]:
        by_layer = _get_layer_weights(member)
        weights: Weights = dict(zip(["embedding"], by_layer.get("embedding", ()), strict=False))
        weights |= zip(["output_kernel", "output_bias"], by_layer.get("output", ()), strict=False)
        for layer_index in range(settings.layers):
            # Keras lists a kernel, a recurrent kernel and a bias for each direction.
            layer_weights = by_layer.get(f"recurrent_{layer_index}", ())
            for position, prefix in enumerate(("kernel", "recurrent", "bias")):
                weights[f"{prefix}_{layer_index}"] = np.array(layer_weights[position::3])
        if {name: value.shape for name, value in weights.items()} != expected_shapes:
            return None
        members.append({name: value[None] for name, value in weights.items()})
    if len(members) != settings.members:
        return None
    return RnnBranch(text.tokenizer, text.max_length, settings, stack_weights(members))


def _read_other_branches(
    keras_model: keras.Model, source: Model, inputs: dict[str, Any]
) -> tuple[list[Branch], list[float]]:
    """Return the linear branches whose `inputs` the model has kept, and their scales."""
    branches, scales, weights_by_layer = [], [], _get_layer_weights(keras_model)
    for branch, scale in zip(source.branches[1:], source.scaling.scales[1:], strict=True):
        if branch.encode_keras_inputs(["a"]).keys() <= inputs.keys():
            try:
                branches.append(_read_branch(branch, weights_by_layer))
            except KeyError:
                raise InputError(_CHANGED_BRANCH_LAYERS) from None
            scales.append(scale)
    return branches, scales


def _read_branch(source: Branch, weights_by_layer: dict[str, list[np.ndarray]]) -> Branch:
    if isinstance(source, EncoderBranch):
        return read_encoder_layers(weights_by_layer, source)
    assert isinstance(source, NgramBranch)
    table, kernel = weights_by_layer["ngram_rows"][0], weights_by_layer["ngram_output"][0]
    return replace(NgramBranch.from_table(source.vocabulary, table, kernel), damping=source.damping)


def _extract_network(keras_model: keras.Model) -> keras.Model:
    """Wrap a model from `to_keras` into one from token ids to logits, with other branches off."""
    ids = keras.Input((None,), dtype="int32")
    ones = ops.ones_like(ids[:, :1], "float32")
    inputs = {"ids": ids, "answered": ones}
    if "ngrams" in keras_model.input:
        separates_last_word = len(keras_model.input["counts"].shape) == 3
        counts = ops.stack([0 * ones, 0 * ones], -1) if separates_last_word else 0 * ones
        inputs |= {"ngrams": ops.zeros_like(ids[:, :1]), "counts": counts}
    if "encoder_ngrams" in keras_model.input:
        inputs["encoder_ngrams"] = ops.zeros_like(ids[:, :1, None])
        inputs["encoder_pooling"] = ops.stack([0 * ones] * 3, 1)
    return keras.Model(ids, to_logits(ops.log(ops.maximum(keras_model(inputs), 1e-30))))
