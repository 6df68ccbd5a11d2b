"""pcclass embed, and the files that it writes."""

import functools
import json
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Annotated

import numpy as np
import typer

from pcclass.cli import inputs, options
from pcclass.cli.console import message, record, shown_name
from pcclass.errors import ReadError, UsageError
from pcclass.inference.answers import Embedding, Failure
from pcclass.runtime.files import OutputKind, atomic_path, errors_naming
from pcclass.runtime.text import printable

_SPOOL_PREFIX = ".pcclass-"
_NARROWEST_VECTOR = 16  # Normals and quaternions have unit length too.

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
        _check_target(output)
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
        for result in results:
            print(_json_line(result), flush=True)
    else:
        _save(results, output)
    if wanted.failed:
        raise typer.Exit(1)


def _json_line(result: Embedding | Failure) -> str:
    if isinstance(result, Failure):
        return json.dumps(record(result.path, error=printable(result.error)))
    vector = result.vector.astype(np.float64).round(8).tolist()
    return json.dumps(record(result.path, result.index, vector=vector))


def _save(results: Iterable[Embedding | Failure], path: Path) -> None:
    """Write the vectors in the format of `path`. An earlier file stays if there is none.

    They gather in files that have no name, so memory stays flat and a kill leaves nothing.
    """
    as_array, count, width = path.suffix.lower() == ".npy", 0, 0
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        errors_naming(path, path.parent.absolute() / _SPOOL_PREFIX),
        TemporaryFile(dir=path.parent, prefix=_SPOOL_PREFIX) as rows,
        TemporaryFile(dir=path.parent, prefix=_SPOOL_PREFIX) as lines,
    ):
        for result in results:
            if isinstance(result, Embedding):
                count, width = count + 1, len(result.vector)
            if not as_array:
                lines.write(f"{_json_line(result)}\n".encode())
            elif isinstance(result, Embedding):
                rows.write(result.vector.astype("<f4").tobytes())
                lines.write(f"{shown_name(result.path, result.index)}\n".encode())
        if not count:
            raise ReadError(f"no input could be read, so {path} was not written")
        _check_target(path)
        with atomic_path(_names_path(path) if as_array else path) as text:
            _copy(lines, text)
            if as_array:
                with atomic_path(path) as array:
                    with array.open("wb") as file:
                        header = {"descr": "<f4", "fortran_order": False, "shape": (count, width)}
                        np.lib.format.write_array_header_1_0(file, header)
                    _copy(rows, array)
    named = f", and their inputs' names to {_names_path(path)}" if as_array else ""
    message(f"Wrote {count:,} {'vector' if count == 1 else 'vectors'} to {path}{named}")


def _copy(spool: IO[bytes], path: Path) -> None:
    spool.seek(0)
    with path.open("ab") as file:
        shutil.copyfileobj(spool, file)


def _names_path(path: Path) -> Path:
    return path.with_suffix(".paths")


def _check_target(path: Path) -> None:
    """Neither format has room for a mark, so our files are known by their whole form."""
    if path.suffix.lower() == ".jsonl":
        OutputKind("a file of vectors", _is_our_json_lines).check(path)
    elif path.suffix.lower() == ".npy":
        OutputKind("a file of vectors", _is_our_array).check(path)
        OutputKind("a list of names", lambda _: _is_our_array(path)).check(_names_path(path))
    else:
        raise UsageError(f"{path}: the output must end in .npy or .jsonl")


def _is_our_json_lines(path: Path) -> bool:
    has_vector = False
    try:
        with path.open("rb") as file:
            for line in map(json.loads, file):
                keys = [key for key in line if key not in ("path_base64", "index")]
                if keys == ["path", "vector"] and _have_unit_length(np.array([line["vector"]])):
                    has_vector = True
                elif keys != ["path", "error"]:
                    return False
    except (ValueError, TypeError):
        return False
    return has_vector


def _is_our_array(path: Path) -> bool:
    """Whether it holds unit vectors, with a name for each in the file beside it."""
    try:
        vectors = np.lib.format.open_memmap(path, "r")
        with _names_path(path).open("rb") as names:
            count = sum(1 for _ in names)
    except (FileNotFoundError, ValueError):
        return False
    return vectors.dtype == "<f4" and _have_unit_length(vectors) and len(vectors) == count


def _have_unit_length(vectors: np.ndarray) -> bool:
    if vectors.ndim != 2 or vectors.shape[1] < _NARROWEST_VECTOR:
        return False
    return np.allclose(np.einsum("nd,nd->n", vectors, vectors), 1, atol=1e-3)
