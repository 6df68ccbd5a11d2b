"""The files that `embed` writes. Vectors go to disk as they come, so memory stays flat."""

import functools
import json
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, TextIO

import numpy as np
import typer

from pcclass.cli import inputs, options
from pcclass.cli.console import message, record, shown_name
from pcclass.errors import ReadError, UsageError
from pcclass.inference.answers import Embedding, Failure
from pcclass.runtime.files import atomic_path
from pcclass.runtime.text import printable

Results = Iterable[Embedding | Failure]


def check_target(path: Path) -> None:
    """Refuse a name of another format, and a slip such as `-o *.npy` that would replace a cloud."""
    if path.suffix.lower() not in (".npy", ".jsonl"):
        raise UsageError(f"{path}: the output must end in .npy or .jsonl")
    if path.suffix.lower() == ".npy":
        existing = [each for each in (path, _names_path(path)) if each.exists()]
        if len(existing) == 1:  # Ours come in pairs.
            raise UsageError(
                f"{existing[0]} exists and was not written by embed: choose another name"
            )


def write_json_lines(results: Results, file: TextIO) -> int:
    """Write an object for each input, and return how many hold a vector."""
    count = 0
    for result in results:
        if isinstance(result, Failure):
            line = record(result.path, error=printable(result.error))
        else:
            vector = result.vector.astype(np.float64).round(8).tolist()
            line, count = record(result.path, result.index, vector=vector), count + 1
        print(json.dumps(line), file=file, flush=True)
    return count


def save(results: Results, path: Path) -> None:
    """Write the vectors in the format of `path`. An earlier file stays if there is none."""
    as_array = path.suffix.lower() == ".npy"
    with atomic_path(_names_path(path) if as_array else path) as text_path:
        with text_path.open("w", encoding="utf-8") as text:
            count = (
                _write_array(results, path, text) if as_array else write_json_lines(results, text)
            )
        if not count:
            raise ReadError(f"no input could be read, so {path} was not written")
    named = f", and their inputs' names to {_names_path(path)}" if as_array else ""
    message(f"Wrote {count:,} {'vector' if count == 1 else 'vectors'} to {path}{named}")


def _names_path(path: Path) -> Path:
    return path.with_suffix(".paths")


def _write_array(results: Results, path: Path, names: TextIO) -> int:
    count = width = 0
    with TemporaryFile() as rows:
        for result in results:
            if isinstance(result, Embedding):
                rows.write(result.vector.astype("<f4").tobytes())
                print(shown_name(result.path, result.index), file=names)
                count, width = count + 1, len(result.vector)
        if count:
            with atomic_path(path) as target, target.open("wb") as file:
                header = {"descr": "<f4", "fortran_order": False, "shape": (count, width)}
                np.lib.format.write_array_header_1_0(file, header)
                rows.seek(0)
                shutil.copyfileobj(rows, file)
    return count


Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        dir_okay=False,
        help="FILE.npy, with each row's input named in FILE.paths, or FILE.jsonl. "
        "Default: JSON Lines on stdout.",
    ),
]


def embed(
    paths: inputs.Paths = None,
    model: options.Model = None,
    output: Output = None,
    recursive: inputs.Recursive = False,
    files_from: inputs.FilesFrom = None,
    null: inputs.Null = False,
    format: inputs.Format = None,
    columns: inputs.Columns = None,
    up: inputs.Up = inputs.UpAxis.auto,
    data: options.Examples = None,
    head: options.Head = None,
    device: options.Device = options.DeviceName.auto,
    threads: options.Threads = None,
    seed: options.Seed = 0,
) -> None:
    """Describe each 3D file as a vector, for search and clustering.

    Vectors have unit length, so their dot product is their cosine similarity.
    """
    from pcclass.inference.loading import load

    wanted = inputs.Inputs(paths or [], recursive, files_from, null, format, written=output)
    if output is not None:
        check_target(output)
    classifier = load(model, data=data, head=head and head.value, device=device.value)
    describe = functools.partial(
        classifier.embed_many,
        up=up.value,
        format=format,
        columns=columns,
        seed=seed,
        errors="return",
    )
    on_screen = output is None and sys.stdout.isatty()
    results = wanted.results(describe, None if on_screen else "Embedding")
    if output is None:
        write_json_lines(results, sys.stdout)
    else:
        save(results, output)
    if wanted.failed:
        raise typer.Exit(1)
