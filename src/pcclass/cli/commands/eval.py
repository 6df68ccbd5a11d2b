"""pcclass eval"""

import re
import runpy
import sys
from contextlib import redirect_stdout
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pcclass.cli import options
from pcclass.cli.console import field_lines, message, print_json, print_table
from pcclass.errors import UsageError

if TYPE_CHECKING:
    from pcclass.evaluation import Evaluation, FewShotResult
    from pcclass.evaluation.results import Estimate

_CLASSES_SHOWN = 50
_PAIRS_SHOWN = 8


class Rotation(str, Enum):
    none = "none"
    up = "up"
    so3 = "so3"
    z_up = "z-up"


Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        "-m",
        metavar="NAME|FILE",
        help="A name that `pcclass models` lists, a model file, or your own network as FILE.onnx "
        "or FILE.py:NAME. Default: $PCCLASS_MODEL, or else the bundled model.",
    ),
]
Labels = Annotated[
    str | None,
    typer.Option(
        metavar="NAMES|FILE",
        help="The names that open chooses from, or your own network's classes in order. "
        "Default: the data's.",
    ),
]
InputPoints = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="The points that your own network takes. Default: 1024."),
]
Rotate = Annotated[
    Rotation, typer.Option(help="Turn each test cloud: about y, any way, or from Y-up to Z-up.")
]
Corrupt = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KIND[:AMOUNT]",
        help="noise, dropout, occlusion, single-view or outliers, as in noise:0.02. Repeatable.",
    ),
]
Points = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Thin each test cloud to this many points.")
]
Scales = Annotated[
    str | None,
    typer.Option(
        metavar="K,K,...",
        help="PointFormer's graph sizes to average over (GMPF). One size turns it off.",
    ),
]
FewShot = Annotated[
    str | None,
    typer.Option(metavar="NxK", help="Score N-way K-shot episodes, as in 5x10, with point-sim."),
]
Episodes = Annotated[
    int | None, typer.Option(min=2, metavar="N", help="Few-shot episodes. Default: 100.")
]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE.html", dir_okay=False, help="Write a report page.")
]
Csv = Annotated[
    Path | None,
    typer.Option(metavar="FILE.csv", dir_okay=False, help="Write each object's answer."),
]


def evaluate(
    model: Model = None,
    data: options.Data = "modelnet40",
    labels: Labels = None,
    input_points: InputPoints = None,
    head: options.Head = None,
    rotate: Rotate = Rotation.none,
    corrupt: Corrupt = None,
    points: Points = None,
    scales: Scales = None,
    few_shot: FewShot = None,
    episodes: Episodes = None,
    report: Report = None,
    csv: Csv = None,
    json: options.Json = False,
    device: options.Device = options.DeviceName.auto,
    threads: options.Threads = None,
    seed: options.Seed = 0,
) -> None:
    """Measure a model's accuracy on a labelled dataset."""
    from pcclass import evaluation
    from pcclass.report.page import save_report

    settings: dict[str, Any] = {
        "data": data,
        "head": head.value if head else None,
        "rotate": rotate.value,
        "corrupt": corrupt or (),
        "points": points,
        "seed": seed,
        "device": device.value,
    }
    result: Evaluation | FewShotResult
    if few_shot is not None:
        if report or csv or scales or labels or input_points:
            raise UsageError(
                "--few-shot does not go with --report, --csv, --scales, --labels or --input-points"
            )
        settings |= _ways_and_shots(few_shot) | ({"episodes": episodes} if episodes else {})
        result = evaluation.evaluate_few_shot(model or "point-sim", **settings)
        _show(result, json)
    else:
        if episodes:
            raise UsageError("--episodes needs --few-shot")
        _check_outputs(report, csv)
        settings |= {
            "labels": options.label_list(labels),
            "input_points": input_points,
            "scales": _sizes(scales),
        }
        result = evaluation.evaluate(_named(model), **settings)
        try:
            if csv:
                result.save_csv(csv)
                message(f"Wrote {csv}")
            if report:
                save_report(result, report)
                message(f"Wrote {report}")
        finally:  # A full disk does not cost the figures, nor a closed pipe the files.
            _show(result, json)
    if result.skipped:
        raise typer.Exit(1)


def _named(model: str | None) -> Any:
    """`model` itself, or for FILE.py:NAME what running that file defines as NAME."""
    if not (match := re.fullmatch(r"(.+\.py)(?::(\w+))?", model or "")):
        return model
    script, name = Path(match[1]), match[2]
    if name is None:
        raise UsageError(f"name the network that {script} defines, as in {script}:model")
    sys.path.insert(0, str(script.resolve().parent))  # For its imports, as `python FILE` does.
    with redirect_stdout(sys.stderr):  # Stdout may be JSON.
        found = runpy.run_path(str(script)).get(name)
    if not callable(found) or isinstance(found, type):
        raise UsageError(f"{script} must set {name} to a network, or to a function of clouds")
    return found


def _ways_and_shots(text: str) -> dict[str, int]:
    if not (match := re.fullmatch(r"(\d{1,6})x(\d{1,6})", text)):
        raise UsageError(f"--few-shot takes ways x shots, as in 5x10, not {text!r}")
    return {"ways": int(match[1]), "shots": int(match[2])}


def _sizes(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(size) for size in text.split(",")]
    except ValueError:
        raise UsageError(f"--scales takes whole numbers, as in 15,20,28, not {text!r}") from None


def _check_outputs(report: Path | None, csv: Path | None) -> None:
    from pcclass.evaluation.results import ANSWER_TABLE
    from pcclass.report.page import REPORT

    if report and csv and report.resolve() == csv.resolve():
        raise UsageError(f"--report and --csv cannot both write {csv}")
    if report:
        REPORT.check(report)
    if csv:
        ANSWER_TABLE.check(csv)


def _show(result: "Evaluation | FewShotResult", as_json: bool) -> None:
    from pcclass.evaluation import Evaluation

    if as_json:
        for note in result.notes:
            message(note)
        print_json(result.summary())
        return
    lines = result.facts()
    if isinstance(result, Evaluation):
        _print_classes(result)
        lines["Calibration error"] = f"{result.calibration_error:.3f}"
        lines["Mean class accuracy"] = _with_interval(result.mean_class_estimate)
    else:
        lines["Spread of episodes"] = f"± {100 * result.spread:.1f} points"
    lines["Accuracy"] = _with_interval(result.accuracy_estimate)
    print(field_lines([*lines.items(), *(("Note", note) for note in result.notes)]))


def _print_classes(result: "Evaluation") -> None:
    """The tables come first, so that the summary is what stays on the screen."""
    shown = result.classes[:_CLASSES_SHOWN]
    print_table(
        ["class", "objects", "accuracy", "95% interval"],
        ([label, count, f"{share.value:.1%}", share.range_text] for label, count, share in shown),
        title="Classes" if shown == result.classes else f"The {len(shown)} least accurate classes",
        right=["objects", "accuracy", "95% interval"],
    )
    if pairs := result.confusions[:_PAIRS_SHOWN]:
        print_table(
            ["class", "taken for", "objects", "of the class"],
            ([label, predicted, count, f"{share:.0%}"] for label, predicted, count, share in pairs),
            title="Most confused",
            right=["objects", "of the class"],
        )


def _with_interval(estimate: "Estimate") -> str:
    return f"{estimate.value:.2%}  (95% interval {estimate.range_text})"
