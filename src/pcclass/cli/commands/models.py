"""pcclass models"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from pcclass.cli import options
from pcclass.cli.console import field_lines, print_json, print_table
from pcclass.runtime.text import printable

if TYPE_CHECKING:
    from pcclass.models.registry import Entry

# What a file would say of the image-text model, which is not downloaded just to be listed.
_OPEN = {
    "architecture": "image-text",
    "bytes": 815_000_000,
    "terms": "SigLIP (Zhai et al., ICCV 2023), Apache-2.0;"
    " sparse clouds also consult the default model, unless --no-point-help",
}

Names = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[NAME|FILE]...", help="Models to describe in full, with their classes."
    ),
]


def models(names: Names = None, json: options.Json = False) -> None:
    """List the models, with size, accuracy and terms."""
    from pcclass.models import registry

    entries = [registry.find(name) for name in names] if names else registry.catalogue()
    records = [_record(entry) for entry in entries]
    if json:
        print_json(records)
    elif names:
        print("\n\n".join(map(_in_full, records)))
    else:
        _print_list(records)


def _record(entry: "Entry") -> dict[str, Any]:
    from pcclass.models.registry import OPEN
    from pcclass.models.store import read_info

    info = read_info(entry.path) if entry.path else None
    training = info.training if info else {}
    record = {
        "name": entry.name,
        "description": entry.description,
        "architecture": info.architecture if info else "bank",
        "bytes": entry.path.stat().st_size if entry.path else None,
        "pose": info.preprocessing.pose if info else None,
        "data": training.get("data"),
        "terms": training.get("terms") if info else "those of the data it is built from",
        "accuracy": entry.accuracy,
        "validation_accuracy": training.get("validation_accuracy"),
        "labels": info.labels if info else None,
    }
    return record | _OPEN if entry.name == OPEN and not info else record


def _print_list(records: list[dict[str, Any]]) -> None:
    terms = list(dict.fromkeys(record["terms"] or "not recorded" for record in records))
    rows = (
        [
            record["name"],
            record["description"],
            _size(record),
            _accuracy(record),
            f"({terms.index(record['terms'] or 'not recorded') + 1})",
        ]
        for record in records
    )
    print_table(["model", "what", "size", "accuracy", "terms"], rows, right=["size", "accuracy"])
    print("Unless marked, accuracy is on ModelNet40's test split: pcclass eval --model NAME")
    for number, text in enumerate(terms, 1):
        print(f"({number}) {printable(text)}")


def _in_full(record: dict[str, Any]) -> str:
    lines = {
        "Model": f"{record['name']}: {record['description']}",
        "Architecture": record["architecture"],
        "Size": _size(record),
        "Pose": record["pose"],
        "Data": record["data"],
        "Terms": record["terms"],
        "ModelNet40 accuracy": _percent(record["accuracy"]),
        "Validation accuracy": _percent(record["validation_accuracy"]),
        "Classes": ", ".join(record["labels"] or ()),
    }
    return field_lines((name, value) for name, value in lines.items() if value)


def _accuracy(record: dict[str, Any]) -> str:
    if validation := _percent(record["validation_accuracy"]):
        validation += " (validation)"
    return _percent(record["accuracy"]) or validation or "-"


def _size(record: dict[str, Any]) -> str:
    if record["architecture"] == _OPEN["architecture"]:
        return f"{record['bytes'] / 1e6:.0f} MB download"
    return "built on use" if record["bytes"] is None else f"{record['bytes'] / 1e6:.1f} MB"


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"
