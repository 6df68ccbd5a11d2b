"""Printing: results to stdout, messages to stderr, and users' text always as text."""

import base64
import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from pcclass.runtime.text import printable


def message(text: object) -> None:
    """One line on stderr."""
    print(printable(str(text)), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    """One JSON document on stdout."""
    print(json.dumps(value, indent=2), flush=True)


def print_table(
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    title: str | None = None,
    right: Sequence[str] = (),
) -> None:
    """A table on stdout. The columns named in `right` are aligned right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    heading = Text(printable(title), style="bold") if title else None
    table = Table(title=heading, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for column in columns:
        table.add_column(column, justify="right" if column in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    # In a pipe, a row stays on one line.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def field_lines(fields: Iterable[tuple[str, object]]) -> str:
    """Lay out (name, value) pairs with the values aligned."""
    return "\n".join(f"{name:<21}{printable(str(value))}" for name, value in fields)


STDIN = "-"


def _as_text(path: str | None) -> str:
    return os.fsencode(STDIN if path is None else path).decode("utf-8", "backslashreplace")


def shown_name(path: str | None, index: int | None = None) -> str:
    """One line of text without tabs. A cloud in a file of many is `path#index`."""
    return printable(_as_text(path)) + ("" if index is None else f"#{index}")


def record(path: str | None, index: int | None = None, **fields: Any) -> dict[str, Any]:
    """A JSON object. JSON cannot hold a name that is not UTF-8, so its bytes are given as well."""
    place: dict[str, Any] = {"path": _as_text(path)}
    if path is not None and place["path"].encode() != os.fsencode(path):
        place["path_base64"] = base64.b64encode(os.fsencode(path)).decode()
    if index is not None:
        place["index"] = index
    return place | fields
