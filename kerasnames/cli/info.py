"""`kerasnames info`: describe a model, or the installation."""

from typing import Annotated, Any

import typer

from kerasnames import formatting
from kerasnames.cli.console import print_json, print_note, stdout_console
from kerasnames.cli.data_options import JsonFlag

_MAX_PRINTED_LABELS = 60
_TITLE_WIDTH = 18


def info(
    model: Annotated[
        str | None,
        typer.Argument(
            metavar="[MODEL]", help="A pretrained model, a model directory or a version directory."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Describe a model. Without MODEL, list the library versions and pretrained models."""
    from kerasnames.bundle.model import get_library_versions
    from kerasnames.bundle.store import (
        CARD_PATH,
        SAVED_MODEL_PATH,
        check_files,
        read_stored_metadata,
    )
    from kerasnames.bundle.versions import list_pretrained_models, locate_version

    if model is None:
        result: dict[str, Any] = {
            "libraries": get_library_versions(),
            "shipped": list_pretrained_models(),
        }
        pretrained_names = ", ".join(result["shipped"]) or "none"
        lines = result["libraries"] | {"Pretrained models": pretrained_names}
    else:
        version_directory = locate_version(model)
        manifest = check_files(version_directory)
        result = {
            "version": str(version_directory),
            "servable": SAVED_MODEL_PATH in manifest["files"],
            "format": manifest["format"],
            "labels": manifest["labels"],
            "settings": manifest["settings"],
            "reject_labels": manifest.get("reject_labels", []),
            **read_stored_metadata(manifest),  # the metadata, under its stored keys
        }
        lines = _describe_model(result) | {"Model card": version_directory / CARD_PATH}
    if as_json:
        print_json(result)
        return
    for title, text in lines.items():
        stdout_console.print(f"{title:<{_TITLE_WIDTH}} {text}", soft_wrap=True)
    print_note(formatting.CAVEAT)


def _describe_model(result: dict[str, Any]) -> dict[str, Any]:
    """Return the lines to print, by title, for the `result` of `info --json`."""
    labels = [label if label.isprintable() else repr(label) for label in result["labels"]]
    label_list = ", ".join(labels[:_MAX_PRINTED_LABELS])
    if len(labels) > _MAX_PRINTED_LABELS:
        label_list += ", ... (--json lists all)"
    settings = [f"{name}={str(value).lower()}" for name, value in result["settings"].items()]
    lines = {
        "Model": result["version"],
        "TF Serving": "ready" if result["servable"] else "run `kerasnames export` first",
        "Labels": f"{len(labels):,}: {label_list}",
        "Settings": ", ".join(settings),
    }
    if result["reject_labels"]:
        lines["Reject labels"] = ", ".join(
            map(formatting.escape_control_characters, result["reject_labels"])
        )
    if data := result.get("data"):
        lines["Data"] = f"{data['source']}, {data['names']:,} distinct names. {data['credit']}"
    if scores := result.get("scores"):
        for metric in ("accuracy", "balanced_accuracy", "ece"):
            score = formatting.format_score(scores, metric)
            interval = formatting.format_interval(scores, metric)
            test_set = formatting.describe_held_out_data(scores)
            lines[formatting.METRIC_NAMES[metric]] = f"{score} ({interval}) on {test_set}"
    if reason := result.get("unscored"):
        lines["Scores"] = reason
    return lines
