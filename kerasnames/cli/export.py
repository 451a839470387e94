"""`kerasnames export`: write a model as a new version for TF Serving."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from kerasnames.cli.console import print_json, print_note, stdout_console
from kerasnames.cli.data_options import JsonFlag, ModelArgument
from kerasnames.cli.training_options import NewLabelsFlag, RepositoryOption


def export(
    model: ModelArgument,
    output_directory: Annotated[
        Path | None,
        typer.Option(
            "--out",
            metavar="DIR",
            help="The model directory to write to. Default: that of MODEL, or saved_models/NAME.",
        ),
    ] = None,
    repository: RepositoryOption = None,
    new_labels: NewLabelsFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a model as a new, verified version for TF Serving."""
    from kerasnames.serving.export import export_stored_model
    from kerasnames.serving.repository import (
        COMPOSE_FILE_NAME,
        check_serving_config,
        find_repository,
    )
    from kerasnames.startup import block_imports

    # TensorFlow starts faster without these optional imports.
    with block_imports("jax", "keras", "scipy"):
        version_directory = export_stored_model(model, output_directory, repository, new_labels)
    repository_directory = find_repository(version_directory.parent, repository)
    if as_json:
        repository_text = str(repository_directory) if repository_directory else None
        print_json({"version": str(version_directory), "repository": repository_text})
    else:
        stdout_console.print(str(version_directory), soft_wrap=True)
    if message := check_serving_config(version_directory.parent, repository):
        print_note(message)
    elif repository_directory and not as_json:
        compose_path = shlex.quote(str(repository_directory / COMPOSE_FILE_NAME))
        print_note(f"Serve it: docker compose -f {compose_path} up")
