"""pcclass export"""

from pathlib import Path
from typing import Annotated

import typer

from pcclass.cli import console


def export(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", dir_okay=False, help="The .onnx file."),
    ],
    model: Annotated[
        str,
        typer.Option(
            "--model",
            "-m",
            metavar="NAME|FILE",
            help="A network that `pcclass models` lists, or a file from `pcclass train`.",
        ),
    ] = "point-simp",
) -> None:
    """Write a network as an ONNX graph, from points to class scores.

    Needs the export extra. Banks and models for any pose, such as the default, cannot be exported.
    """
    from pcclass.models.export import export_onnx

    export_onnx(model, output)
    console.message(f"Wrote {output}")
