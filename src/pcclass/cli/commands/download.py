"""pcclass download: fetch a named dataset, or adopt a copy of it."""

from pathlib import Path
from typing import Annotated

import typer

from pcclass.runtime.text import printable


def download(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="modelnet40, modelnet40-mesh, modelnet10, scanobjectnn (PB_T50_RS), "
            "scanobjectnn-obj-bg or scanobjectnn-obj-only.",
        ),
    ],
    source: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="PATH",
            help="Copy the dataset from this archive or folder instead of downloading it.",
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
    """Fetch a dataset, or install a copy that you have, and print its folder."""
    from pcclass import datasets

    print(printable(str(datasets.download(name, source=source, accept_terms=accept_terms))))
