"""`kerasnames.from_keras`: publish a Keras model that came from `to_keras` or `NameHyperModel`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kerasnames.api.options import PathLike, ReadOptions
from kerasnames.api.publishing import Result, create_output_directory, publish_model
from kerasnames.bundle.bloom_filter import build_bloom_filter
from kerasnames.bundle.model import Metadata, get_library_versions
from kerasnames.datasets.examples import Examples
from kerasnames.datasets.labels import merge_label_spellings
from kerasnames.errors import InputError
from kerasnames.formatting import format_list
from kerasnames.inference.keras_model import KerasModelSource, get_source
from kerasnames.inference.predictor import Predictor, load
from kerasnames.models.encoder.shipped import mark_corpus_names
from kerasnames.text.deduplication import compute_group_ids
from kerasnames.text.folding import fold_case
from kerasnames.training.keras_import import import_keras_model, recalibrate
from kerasnames.training.listener import Listener
from kerasnames.training.summaries import summarise_data
from kerasnames.training.warm_start import mark_possibly_seen, mark_train_only

_MIN_CALIBRATION_NAMES = 30


def from_keras(
    model: Any,
    data: Any,
    *,
    out: PathLike | None = None,
    train: Any = None,
    source: Any = None,
    new_labels: bool = False,
    seed: int = 0,
    repository: PathLike | None = None,
    name_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    weight_column: str | None = None,
    relabel: Any = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Result:
    """Calibrate and score `model` on the labelled names in `data`, and publish it in `out`.

    `data` must be held out from training. Names that may be in the source model's training set
    are excluded, as are the names in `train`, the labelled names on which you fitted `model`.

    `source` is required if `model` was saved and loaded, or wraps another model: pass the original
    Keras model, or the kerasnames model that it came from. The column arguments are those of
    `kerasnames.train`, and default to the columns on which the source model was trained.
    """
    read_options = ReadOptions(name_column, label_column, weight_column, relabel, sheet, encoding)
    model_source = _resolve_source(model, source)
    base_model = model_source.model
    rows = merge_label_spellings(
        read_options.read_rows(data, base_model.metadata), base_model.labels
    )
    if unknown_labels := sorted(set(rows.labels) - set(base_model.labels)):
        raise InputError(
            f"{rows.source} has the label {format_list(unknown_labels, 5)}, which the model lacks. "
            f"Its labels are {format_list(base_model.labels, 8)}. Use `relabel` to map your labels "
            "to them, or to drop those rows."
        )
    training_names = list(model_source.names or ())
    if train is not None:
        training_rows = read_options.read_rows(train, base_model.metadata, is_primary=False)
        training_names += map(fold_case, training_rows.names)
    examples = _select_unseen_examples(
        Examples.from_rows(rows, base_model.labels), training_names, model_source, seed
    )
    output_directory = create_output_directory(rows.source, base_model.classes, out, new_labels)
    imported_model = import_keras_model(model, base_model, examples.names)
    calibrated_model, calibration, scores = recalibrate(imported_model, examples, seed)
    data_summary = summarise_data(rows, examples, base_model)
    data_summary = replace(
        data_summary, source=f"a Keras model, calibrated on {data_summary.source}"
    )
    if base_model.metadata.data and not name_column:
        # The calibration data may have substitute columns or none; the model's input is unchanged.
        data_summary = replace(data_summary, columns=base_model.metadata.data.columns)
    metadata = Metadata(
        data=data_summary,
        seed=seed,
        libraries=get_library_versions(),
        scores=scores,
        calibration=calibration,
        input_name_parts=base_model.metadata.input_name_parts,
        label_maps=base_model.metadata.label_maps,
    )
    # A Bloom filter is stored only if it covers all training names. Without one, `--from` holds
    # out no names.
    can_extend_base_filter = train is not None and base_model.bloom_filter is not None
    bloom_filter = None
    if model_source.names is not None or can_extend_base_filter:
        bloom_filter = build_bloom_filter(training_names, base_model.bloom_filter)
    calibrated_model = replace(calibrated_model, metadata=metadata, bloom_filter=bloom_filter)
    return publish_model(calibrated_model, output_directory, repository, Listener())


def _resolve_source(keras_model: Any, source: Any) -> KerasModelSource:
    """Return the source that `from_keras` received, or else the one attached to `keras_model`."""
    if attached_source := get_source(keras_model if source is None else source):
        return attached_source
    if source is None:
        raise InputError(
            "This Keras model has no tokenizer and labels attached, which happens when a model is "
            "loaded or wrapped. Pass source=: the model that `to_keras` or `NameHyperModel` "
            "returned, or the kerasnames model that it came from. For a custom architecture, use "
            "`train` with build=."
        )
    predictor = source if isinstance(source, Predictor) else load(source)
    return KerasModelSource(predictor.model)


def _select_unseen_examples(
    examples: Examples, training_names: list[str], model_source: KerasModelSource, seed: int
) -> Examples:
    """Return the `examples` that the model accepts and was certainly not trained on."""
    group_ids = compute_group_ids(examples.names + training_names)
    keep_mask = ~np.isin(group_ids[: len(examples)], group_ids[len(examples) :])
    # A name whose status is not ok has an empty normalised form.
    keep_mask &= [bool(model_source.model.normaliser.check(name)[0]) for name in examples.names]
    unseen = examples.take(np.flatnonzero(keep_mask))
    is_seen = np.zeros(len(unseen), bool)
    if len(unseen) and model_source.names is None:  # only the Bloom filter records the names
        is_seen |= mark_possibly_seen(model_source.model, unseen.names)
    if model_source.model.settings.pretrained:
        is_seen |= mark_corpus_names(unseen.names)
    if is_seen.any():
        is_train_only = mark_train_only(is_seen, unseen, seed)
        unseen = unseen.take(np.flatnonzero([] if is_train_only is None else ~is_train_only))
    if (name_count := len(np.unique(unseen.group_ids))) < _MIN_CALIBRATION_NAMES:
        raise InputError(
            f"Calibration requires at least {_MIN_CALIBRATION_NAMES} names that are certainly not "
            f"in the model's training set; `data` has {name_count}. Pass held-out labelled names "
            "as `data`."
        )
    return unseen
