"""A CSV file of paths and labels, with an optional split column."""

import csv
import io
import os
from collections.abc import Callable
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from pcclass.datasets.dataset import Skipped
from pcclass.datasets.layouts import (
    PART_NAMES,
    LabelledFile,
    Listing,
    marked_part,
    part_of_folder,
    read_like_predict,
    read_text,
    words,
)
from pcclass.errors import DatasetError
from pcclass.io import is_supported
from pcclass.io.walking import as_text

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
PATH_HEADINGS = ("path", "filepath", "file", "filename")
LABEL_HEADINGS = ("label", "labels", "labelname", "class", "classname", "category")
SPLIT_HEADINGS = ("split", "subset", "set", "partition")
ROWS_EXAMINED = 50


class Columns(NamedTuple):
    """Where a table keeps what."""

    path: int
    label: int
    split: int | None
    has_headings: bool


def list_table(table: Path) -> Listing:
    """The files that `table` names. Relative paths start at the table's own folder."""
    rows, columns = _parse(table)
    listing = Listing([], read_like_predict, "like predict")
    for line, cells in rows[columns.has_headings :]:
        cell = dict(enumerate(cells)).get
        written, label = cell(columns.path, ""), as_text(cell(columns.label, ""))
        if not written or "\0" in written:
            listing.skipped.append(Skipped(f"{table.name}, line {line}", "it has no path"))
            continue
        name = written.replace("\\", "/")
        if columns.split is None:
            part = _part_in_path(name, label)
        else:
            part = marked_part(cell(columns.split, ""), f"{table}, line {line}")
        path = os.path.normpath(os.path.join(table.parent, os.path.expanduser(name)))
        if os.path.isfile(path):
            listing.files.append(LabelledFile(path, as_text(os.path.normpath(name)), label, part))
        else:
            listing.skipped.append(Skipped(name, f"there is no file at {path}"))
    return listing


def _part_in_path(name: str, label: str) -> str | None:
    """The part that a folder in a path names, unless that is the name of its class."""
    folders = (f for f in reversed(name.lower().split("/")[:-1]) if f != label.lower())
    return next(filter(None, map(part_of_folder, folders)), None)


def _parse(table: Path) -> tuple[list[tuple[int, list[str]]], Columns]:
    """The rows that are not blank, with their line numbers, split by the separator that fits."""
    text = read_text(table)
    for separator in "\t;,":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error:
            continue
        rows = [row for row in rows if any(row[1]) and not row[1][0].lower().startswith("sep=")]
        if columns := _find_columns([cells for _, cells in rows[:ROWS_EXAMINED]]):
            return rows, columns
    raise DatasetError(
        f"{table} is not a table of files and their classes; "
        "head its columns path and label (and split, if there is one)"
    )


def _find_columns(rows: list[list[str]]) -> Columns | None:
    """By their headings or, failing that, by what they hold."""
    columns = list(zip_longest(*rows, fillvalue=""))
    free = [position for position, cells in enumerate(columns) if any(cells)]

    def take(headings: tuple[str, ...], fits: Callable[[tuple[str, ...]], bool]) -> int | None:
        headed = [p for h in headings for p in free if "".join(words(columns[p][0])) == h]
        found = headed or [p for p in free if fits(columns[p][1:] or columns[p])]
        if found:
            free.remove(found[0])
        return found[0] if found else None

    path = take(PATH_HEADINGS, lambda cells: any(map(is_supported, cells)))
    label = take(LABEL_HEADINGS, lambda cells: False)
    if path is None:
        return None
    first_path = columns[path][0]
    has_headings = not is_supported(first_path) and not any(c in first_path for c in "./\\")
    split = None
    if label is not None or len(free) > 1:
        split = take(SPLIT_HEADINGS, _holds_parts)
    if label is None and len(free) == 1:
        label = free[0]
    return None if label is None else Columns(path, label, split, has_headings)


def _holds_parts(cells: tuple[str, ...]) -> bool:
    return any(cells) and all(cell.lower() in PART_NAMES for cell in cells if cell)
