"""`pcclass predict`, and the forms in which it prints each answer as soon as that is ready."""

import functools
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pcclass.cli import inputs, options
from pcclass.cli.console import STDIN, message, record, shown_name
from pcclass.errors import UsageError
from pcclass.inference.answers import UNKNOWN, Answer, Failure
from pcclass.runtime.text import printable
from pcclass.runtime.threads import thread_count

if TYPE_CHECKING:
    from pcclass.report.answer_plots import AnswerPlots

Results = Iterable[Answer | Failure]
_WIDEST_NAME = 60
_NEAREST_WIDTH = 28
_INDEX_WIDTH = len("#9999")

Top = Annotated[
    int, typer.Option(min=1, metavar="K", help="How many classes to list in the table and JSON.")
]
JsonLines = Annotated[bool, typer.Option("--jsonl", help="Print one JSON object a line.")]
Print0 = Annotated[
    bool,
    typer.Option(
        "--print0", help="End path, label and confidence each with NUL, for xargs -0 -n 3."
    ),
]
Threshold = Annotated[
    float | None,
    typer.Option(
        min=0,
        max=1,
        metavar="SHARE",
        help="Answer unknown below this familiarity; 0 never does. Default: the model's own.",
    ),
]
Plot = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        dir_okay=False,
        help="Draw each answer: .png, .svg or .pdf, or .ply for PointFormer's attention.",
    ),
]


def predict(
    paths: inputs.Paths = None,
    model: options.Model = None,
    labels: options.Labels = None,
    top: Top = 3,
    json: options.Json = False,
    jsonl: JsonLines = False,
    print0: Print0 = False,
    recursive: inputs.Recursive = False,
    files_from: inputs.FilesFrom = None,
    null: inputs.Null = False,
    format: inputs.Format = None,
    columns: inputs.Columns = None,
    up: inputs.Up = inputs.UpAxis.auto,
    threshold: Threshold = None,
    plot: Plot = None,
    data: options.Examples = None,
    head: options.Head = None,
    point_help: options.PointHelp = True,
    device: options.Device = options.DeviceName.auto,
    threads: options.Threads = None,
    seed: options.Seed = 0,
) -> None:
    """Say what object each 3D file holds.

    Shows a table on a terminal. Piped, prints path, label and confidence between tabs.
    """
    from pcclass.inference.loading import chosen_model, load
    from pcclass.models.registry import OPEN

    if json + jsonl + print0 > 1:
        raise UsageError("choose one of --json, --jsonl and --print0")
    wanted = inputs.Inputs(paths or [], recursive, files_from, null, format)
    names = options.label_list(labels)
    several = wanted.open_ended or len(wanted.paths) > 1
    if plot is not None and chosen_model(model, names) == OPEN:  # Before it is downloaded.
        from pcclass.report.plots import check_plot_format, check_plot_target

        (check_plot_format if several else check_plot_target)(plot)
    classifier = load(
        model,
        data=data,
        head=head and head.value,
        device=device.value,
        labels=names,
        point_help=point_help,
    )
    if len(wanted.paths) == 1 and not wanted.open_ended:
        classifier.threads_an_object = thread_count()
    classify = functools.partial(
        classifier.predict_many,
        top=top,
        up=up.value,
        threshold=threshold,
        format=format,
        columns=columns,
        seed=seed,
        errors="return",
    )
    results = wanted.results(classify, None if sys.stdout.isatty() else "Classifying")
    if plot is not None:
        from pcclass.report.answer_plots import AnswerPlots

        results = _plotted(results, AnswerPlots(classifier, plot, several))

    if json:
        print_json_list(results)
    elif jsonl:
        print_json_lines(results)
    elif print0:
        print_null_fields(results)
    elif sys.stdout.isatty():
        if chosen_model(model, names) is None:
            results = _pointing_to_open(results)
        print_rows(results, wanted.paths, wanted.open_ended, classifier.labels)
    else:
        print_fields(results)
    if wanted.failed:
        raise typer.Exit(1)


def _pointing_to_open(results: Results) -> Iterator[Answer | Failure]:
    any_unknown = False
    for result in results:
        any_unknown |= isinstance(result, Answer) and result.label == UNKNOWN
        yield result
    if any_unknown:
        message("This model knows 40 classes. --model open names over 1,500, after one download.")


def _plotted(results: Results, plots: "AnswerPlots") -> Iterator[Answer | Failure]:
    for result in results:
        yield result
        if isinstance(result, Answer):
            plots.save(result)


def print_fields(results: Results) -> None:
    """Path, label and confidence, between tabs."""
    for answer in _answers(results):
        name = shown_name(answer.path, answer.index)
        print(f"{name}\t{printable(answer.label)}\t{answer.confidence:.4f}", flush=True)


def print_null_fields(results: Results) -> None:
    """The same fields, unescaped and each ended by NUL, for `xargs -0 -n 3`."""
    for answer in _answers(results):
        fields = answer.path or STDIN, answer.label, f"{answer.confidence:.4f}"
        sys.stdout.buffer.write(b"".join(os.fsencode(field) + b"\0" for field in fields))
        sys.stdout.buffer.flush()


def print_json_lines(results: Results) -> None:
    """One JSON object a line."""
    for result in results:
        print(json.dumps(_record(result)), flush=True)


def print_json_list(results: Results) -> None:
    """One JSON list."""
    opening = "["
    for result in results:
        print(opening, json.dumps(_record(result)), sep="\n  ", end="", flush=True)
        opening = ","
    print("[]" if opening == "[" else "\n]", flush=True)


def print_rows(results: Results, paths: Sequence[str], more: bool, labels: Sequence[str]) -> None:
    """A table for people. Its widths are fixed beforehand from `paths`, and `more` may follow."""
    from rich.cells import cell_len

    label_width = min(max(cell_len(printable(label)) for label in (*labels, UNKNOWN)), 24)
    room = shutil.get_terminal_size().columns - label_width - len("confidence") - 6
    longest = max((cell_len(shown_name(path)) for path in paths), default=0) + _INDEX_WIDTH
    name_width = min(_WIDEST_NAME if more else longest, max(room - _NEAREST_WIDTH, room // 2, 8))
    for row, answer in enumerate(_answers(results)):
        if row == 0:
            heading = f"{'file':{name_width}}  {'label':{label_width}}  confidence  nearest classes"
            print(_styled(heading, bold=True))
        known = answer.label != UNKNOWN
        label = _fitted(printable(answer.label), label_width)
        others = [f"{printable(g.label)} {g.confidence:.1%}" for g in answer.top[known:]]
        below = "\n" + " " * (name_width + label_width + len("confidence") + 6)
        cells = (
            _fitted(shown_name(answer.path, answer.index), name_width),
            _styled(label, fg="green" if known else "yellow", bold=True),
            f"{answer.confidence:10.1%}" if known else f"{'-':>10}",
            _styled(below.join(_listed(others, room - name_width)), dim=known),
        )
        print("  ".join(cells), flush=True)


def _fitted(text: str, width: int) -> str:
    """`text` in exactly `width` cells. A longer one keeps its end, where a path names its file."""
    from rich.cells import cell_len

    if cell_len(text) > width:
        mark = "..."
        while cell_len(mark + text) > width:
            text = text[1:]
        text = mark + text
    return text + " " * (width - cell_len(text))


def _listed(items: Sequence[str], width: int) -> list[str]:
    """`items` between commas, in lines of at most `width` cells."""
    from rich.cells import cell_len

    lines: list[str] = []
    for item in items:
        if lines and cell_len(f"{lines[-1]}, {item}") <= width:
            lines[-1] += f", {item}"
        else:
            lines.append(_fitted(item, max(width, 8)).rstrip())
    return lines


def _styled(text: str, **style: Any) -> str:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else typer.style(text, **style)


def _answers(results: Results) -> Iterator[Answer]:
    return (result for result in results if isinstance(result, Answer))


def _record(result: Answer | Failure) -> dict[str, Any]:
    if isinstance(result, Failure):
        return record(result.path, error=printable(result.error))
    return record(
        result.path,
        result.index,
        label=result.label,
        confidence=round(result.confidence, 6),
        top=[{"label": g.label, "confidence": round(g.confidence, 6)} for g in result.top],
        familiarity=round(result.familiarity, 6),
    )
