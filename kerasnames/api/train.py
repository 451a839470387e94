"""`kerasnames.train`: train one model with fixed settings, from a table to a published version."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from kerasnames.api.options import (
    BuildOptions,
    PathLike,
    ReadOptions,
    load_training_data,
    parse_overrides,
)
from kerasnames.api.publishing import Result, create_output_directory, publish_model
from kerasnames.jobs.pool import WorkerOptions, WorkerPool
from kerasnames.serving.export import preload_tensorflow
from kerasnames.training.custom.builder import Build
from kerasnames.training.listener import Listener
from kerasnames.training.trainer import FitOptions, Trainer


def train(
    data: Any = None,
    *,
    out: PathLike | None = None,
    new_labels: bool = False,
    validation: Any = None,
    from_model: PathLike | None = None,
    reject_label: str | Sequence[str] = (),
    build: Build | None = None,
    callbacks: Sequence[Any] = (),
    hp: Mapping[str, Any] | None = None,
    seed: int = 0,
    workers: int | None = None,
    repository: PathLike | None = None,
    listener: Listener | None = None,
    name_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    weight_column: str | None = None,
    relabel: Any = None,
    sheet: str | None = None,
    encoding: str | None = None,
    **settings: Any,
) -> Result:
    """Train on `data`, and publish the model as the next version in `out`.

    `data` is a path, the name of a dataset or a DataFrame. `settings` are fields of `Settings`; the
    others default to values that suit the data's size. On a CPU, equal seeds give equal models. A
    name whose most probable label is a `reject_label` gets that label as its status, and no
    prediction.

    `build(hp, vocab_size, outputs)`, or a file that defines it, returns a compiled Keras model that
    replaces the built-in network. Each fit gets copies of `callbacks`, and `hp` fixes the
    function's hyperparameters by name.
    """
    listener, overrides = listener or Listener(), parse_overrides(settings)
    build_options, worker_options = BuildOptions(build, callbacks, hp), WorkerOptions(workers)
    training_data = load_training_data(
        data,
        ReadOptions(name_column, label_column, weight_column, relabel, sheet, encoding),
        listener,
        seed=seed,
        pretrained=overrides.get("pretrained"),
        reject_label=reject_label,
        validation=validation,
        from_model=from_model,
    )
    build_options.apply(training_data, overrides, listener)
    model_settings = training_data.resolve_settings(overrides)
    output_directory = create_output_directory(
        training_data.rows.source, training_data.classes, out, new_labels
    )
    trainer, on_progress = Trainer(training_data), partial(listener.progress, "Training")
    with WorkerPool(training_data.splits, worker_options) as pool:
        scheduler = trainer.start_workers(pool, model_settings, listener)
        options = FitOptions(on_progress=on_progress, on_tasks_started=preload_tensorflow)
        model = trainer.fit(scheduler, model_settings, options)
    return publish_model(model, output_directory, repository, listener)
