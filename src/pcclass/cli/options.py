"""Options that several commands share. Each takes its name from the parameter that it annotates."""

import os
import re
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from pcclass.errors import UsageError
from pcclass.runtime import threads

_LIST_ENDINGS = ("txt", "csv", "tsv", "names", "labels", "lst")


class DeviceName(str, Enum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


class HeadName(str, Enum):
    vote = "vote"
    ridge = "ridge"


def _apply_threads(count: int | None) -> int | None:
    threads.set_threads(count)
    return count


Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        "-m",
        metavar="NAME|FILE",
        help="A name that `pcclass models` lists, or a model file. "
        "Default: $PCCLASS_MODEL, or else the bundled model.",
    ),
]
Labels = Annotated[
    str | None,
    typer.Option(
        "--labels",
        metavar="NAMES|FILE",
        help="The names to choose from: between commas, or one a line in a file. "
        "Implies --model open.",
    ),
]
PointHelp = Annotated[
    bool,
    typer.Option(
        "--point-help/--no-point-help",
        help="Let open consult the default model, which is for research only, on sparse clouds.",
    ),
]
Data = Annotated[str, typer.Option("--data", metavar="NAME|PATH", help="A dataset's name or path.")]
Examples = Annotated[
    str | None,
    typer.Option(
        "--data",
        metavar="NAME|PATH",
        help="The examples that a training-free model (point-sim) uses. Default: modelnet40.",
    ),
]
Head = Annotated[
    HeadName | None,
    typer.Option(
        "--head",
        help="How a training-free model scores its stored examples. "
        "Default: vote on a benchmark, else chosen by cross-validation.",
    ),
]
Device = Annotated[
    DeviceName,
    typer.Option(
        "--device", help="Where to compute. auto uses a GPU when the job is large enough."
    ),
]
Threads = Annotated[
    int | None,
    typer.Option(
        "--threads",
        min=1,
        metavar="N",
        callback=_apply_threads,
        help="CPU threads. Default: every core.",
    ),
]
Seed = Annotated[
    int, typer.Option("--seed", min=0, metavar="N", help="Seeds everything that is random.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def label_list(labels: str | None) -> list[str] | None:
    """The names that `--labels` gives: one a line, or between the commas of a single line."""
    if labels is None:
        return None
    if os.path.exists(labels) and not os.path.isdir(labels):
        labels = _text_of_labels(labels)
    elif re.fullmatch(rf"[^,\n]*(\.({'|'.join(_LIST_ENDINGS)})|/\S*)", labels):
        raise UsageError(f"{labels}: there is no such file of labels")
    lines = labels.strip().splitlines()
    return lines[0].split(",") if len(lines) == 1 else lines


def _text_of_labels(path: str) -> str:
    from pcclass.io.formats import READERS, extension

    # A call that forgot its labels would take every line of its first input for one.
    if extension(path) in READERS.keys() - _LIST_ENDINGS:
        raise UsageError(f"--labels takes names or a file of them, and {path} is a 3D file")
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
