"""pcclass build-bank"""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pcclass.cli import console, options
from pcclass.errors import UsageError
from pcclass.runtime import distributed
from pcclass.runtime.text import printable, some_of

if TYPE_CHECKING:
    from pcclass.models.store import ModelInfo

_POSES = {
    "any": "ignored: files may lie at any angle",
    "as-saved": "used: save new files the same way up as these",
    "upright": "upright: predict finds each file's up axis",
}
_SIZES = {
    False: "ignored: files may be in any unit",
    True: "used: save new files in the same unit as these",
}
_BUILDING_OPTIONS = {"data", "add", "label", "head", "pose", "size", "squash", "simam", "points"}


class PoseName(str, Enum):
    any = "any"
    as_saved = "as-saved"
    upright = "upright"


def build_bank(
    context: typer.Context,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="With --add: files or folders to add."),
    ] = None,
    model: Annotated[
        str,
        typer.Option(
            "--model", "-m", metavar="NAME", help="point-sim, point-sim-paper, point-nn or open."
        ),
    ] = "point-sim",
    data: Annotated[
        str,
        typer.Option(
            metavar="NAME|PATH",
            help="A dataset's name, a folder with one subfolder a class, or a CSV, HDF5 or NPZ.",
        ),
    ] = "modelnet40",
    head: options.Head = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The bank's file. Default: the cache, where eval and predict find it by name.",
        ),
    ] = None,
    add: Annotated[
        bool, typer.Option("--add", help="Add the data's new objects to the bank named by -o.")
    ] = False,
    label: Annotated[
        str | None,
        typer.Option(
            "--class", metavar="NAME", help="With --add: the objects' class. Default: their folder."
        ),
    ] = None,
    remove: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE|NAME", help="Take this object out of the bank named by -o. Repeatable."
        ),
    ] = None,
    remove_class: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Take this class out of the bank named by -o. Repeatable."
        ),
    ] = None,
    pose: Annotated[
        PoseName | None,
        typer.Option(help="How objects lie; upright is Y-up. Default: worked out from the data."),
    ] = None,
    size: Annotated[
        bool | None,
        typer.Option(
            "--size/--no-size", help="Use absolute size. Default: worked out from the data."
        ),
    ] = None,
    squash: Annotated[bool, typer.Option(help="Use Squash; turn it off for an ablation.")] = True,
    simam: Annotated[bool, typer.Option(help="Use ResSimAM; turn it off for an ablation.")] = True,
    points: Annotated[int, typer.Option(metavar="N", help="Points taken from each object.")] = 1024,
    as_json: options.Json = False,
    device: options.Device = options.DeviceName.auto,
    threads: options.Threads = None,
    seed: Annotated[
        int, typer.Option(help="Has no effect: the same data gives the same bank.", metavar="N")
    ] = 0,
) -> None:
    """Build a classifier from labelled examples, with no training.

    Example: pcclass build-bank --data my-parts/ -o parts.safetensors
    """
    from pcclass import banks
    from pcclass.models.store import read_info

    given = {
        name
        for name in context.params
        if getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE"
    }
    if remove or remove_class:
        if output is None or given & _BUILDING_OPTIONS or paths:
            raise UsageError(
                "to remove, give the bank as -o, one --remove an object, and no data or settings"
            )
        path = banks.remove_from_bank(output, objects=remove or (), classes=remove_class or ())
    else:
        if add and "data" not in given and not paths:
            raise UsageError("--add needs --data or files: the objects to add")
        if paths and not add:
            raise UsageError("a new bank is built from one --data; further paths go with --add")
        path = banks.build_bank(
            [data, *(paths or ())] if "data" in given or not paths else paths,
            model=model,
            head=head.value if head else None,
            output=output,
            pose=pose.value if pose else None,
            size=size,
            squash=squash,
            simam=simam,
            points=points,
            add=add,
            label=label,
            device=device.value,
        )
    if distributed.rank() > 0:
        return
    summary = _summary(path, read_info(path))
    if as_json:
        console.print_json(summary)
    else:
        print("\n".join(map(printable, _lines(summary))))
    if summary["skipped"]:
        console.message(f"The bank was built without {summary['skipped']} skipped files or objects")
        raise typer.Exit(1)


def _summary(path: Path, info: "ModelInfo") -> dict[str, Any]:
    return {
        "path": str(path),
        "objects": info.training["objects"],
        "distinct_objects": info.training["distinct"],
        "classes": list(info.labels),
        "head": info.config["head"],
        "pose": info.preprocessing.pose,
        "size": "size" in info.config["weights"],
        "accuracy": info.training["validation_accuracy"],
        "mean_class_accuracy": info.training["validation_mean_class_accuracy"],
        "count": info.training["validation_objects"],
        "skipped": info.training["skipped"],
    }


def _lines(summary: dict[str, Any]) -> list[str]:
    accuracy = "not measured: no class has two distinct objects"
    if summary["count"]:
        accuracy = (
            f"{summary['accuracy']:.1%} (class mean {summary['mean_class_accuracy']:.1%}), "
            f"leaving out each of {summary['count']:,} objects in turn"
        )
    copies = summary["objects"] - summary["distinct_objects"]
    return [
        f"Bank: {summary['path']}",
        f"Objects: {summary['objects']:,} in {len(summary['classes'])} classes"
        + (f" ({copies:,} are copies of others)" if copies else ""),
        f"Classes: {some_of(summary['classes'], 10)}",
        f"Head: {summary['head']}",
        f"Pose: {_POSES[summary['pose']]}",
        f"Size: {_SIZES[summary['size']]}",
        f"Cross-validated accuracy: {accuracy}",
    ]
