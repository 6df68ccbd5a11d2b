"""pcclass download: fetch a named dataset or the model open, or adopt a copy of it."""

from pathlib import Path
from typing import Annotated

import typer

from pcclass.runtime.text import printable


def download(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="open (the image-text model), or a dataset: modelnet40, modelnet40-mesh, "
            "modelnet10, scanobjectnn (PB_T50_RS), scanobjectnn-obj-bg or scanobjectnn-obj-only.",
        ),
    ],
    source: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="PATH",
            help="Copy the dataset or the model from this archive or folder; fetch nothing.",
        ),
    ] = None,
    accept_terms: Annotated[
        bool,
        typer.Option(
            "--accept-terms",
            help="You have accepted ScanObjectNN's terms, at https://forms.gle/ZZRnnmaUdwfRucoy7",
        ),
    ] = False,
) -> None:
    """Fetch a dataset or the model open, or install your copy, and print its folder."""
    import pcclass

    print(printable(str(pcclass.download(name, source=source, accept_terms=accept_terms))))
