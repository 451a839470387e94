"""`kerasnames verify`: check that TF Serving can run a model and reproduces its predictions."""

from pathlib import Path
from typing import Annotated

import typer

from kerasnames.cli.console import print_json, stdout_console
from kerasnames.cli.data_options import JsonFlag, ModelArgument
from kerasnames.errors import InputError


def verify(
    model: ModelArgument,
    server_url: Annotated[
        str | None,
        typer.Option(
            "--server",
            metavar="URL",
            help="Query a running TF Serving, such as http://localhost:8501. "
            "Add /v1/models/NAME if it serves the model under another name or version.",
        ),
    ] = None,
    library_path: Annotated[
        Path | None,
        typer.Option(
            "--library",
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help="Run the model with this libtensorflow_cc, to test another TensorFlow release.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a version's files and ops, and replay its reference predictions as a server would."""
    from kerasnames.bundle.versions import locate_version
    from kerasnames.serving import verify as verification
    from kerasnames.serving.verify import VerificationProcess

    if server_url is not None and library_path:
        raise InputError("--server and --library both select a runtime. Pass only one of them.")
    version_directory = locate_version(model)
    if server_url is not None:
        report = verification.verify_server(version_directory, server_url)
    else:
        with VerificationProcess(library_path.absolute() if library_path else None) as process:
            report = verification.verify(version_directory, process)
    if as_json:
        print_json(report)
        return
    stdout_console.print(
        f"{version_directory} passed.\n"
        f"  Files        {report['files']} match their checksums\n"
        f"  Ops          {len(report['ops'])} types, all core TensorFlow; "
        "every output is batched\n"
        f"  Predictions  {report['names']} reference names agree; probabilities differ by "
        f"{report['largest_difference']:.0e} at most\n"
        f"  Runtime      {report['runtime']}",
        soft_wrap=True,
    )
