"""Points as rows of text: XYZ, CSV, TSV, PTS, ASC and their kin."""

import itertools
import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.errors import ReadError
from pcclass.io.arrays import array_shapes
from pcclass.io.columns import SPREAD_ROWS
from pcclass.io.lines import scattered_lines, text_blocks
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Points, Shape
from pcclass.io.tables import Table, find_table, is_comment
from pcclass.runtime import limits

_TYPOGRAPHY = {"\u2212": "-", "\ufeff": "", "\x1a": "", "\0": ""}
_NOTES_ALLOWED = 50


def read(source: OpenFile) -> Iterator[Shape]:
    """The file's rows as one cloud."""
    blocks = map(_plain, text_blocks(source))
    opening = next(blocks, "")
    if opening.count("\n") < limits.FEWEST_POINTS:  # A row of all x may outgrow a block.
        opening += "".join(itertools.islice(blocks, limits.FEWEST_POINTS))

    def scattered() -> list[str]:
        length = len(opening) // (opening.count("\n") + 1) + 1
        return list(map(_plain, scattered_lines(source, SPREAD_ROWS, length)))

    table = find_table(opening, source.columns, scattered if source.remaining else None)
    if table.columns is None:
        lines = opening.split("\n")[table.start :]
        rows = list(filter(None, map(table.dialect.numbers, lines)))
        if len(set(map(len, rows))) > 1:
            raise ReadError("the data are not three-dimensional points: rows differ in length")
        yield from array_shapes(np.array(rows), source)
        return
    fields = table.columns.fields if source.attributes else {}
    text = itertools.chain([opening.split("\n", table.start)[-1]], blocks)
    clouds = (
        Cloud(block[:, :3], dict(zip(fields, block.T[3:], strict=True)))
        for block in _rows(text, table, (*table.columns.axes, *fields.values()))
    )
    yield Points(table.columns.projected(clouds))


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text)
    for typeset, plain in _TYPOGRAPHY.items():
        text = text.replace(typeset, plain)
    return text


def _rows(blocks: Iterable[str], table: Table, places: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Each block's columns at `places`, of which x, y and z are the first."""
    number, rows, promised = table.start + 1, 0, table.promised
    notes: list[int] = []
    for block in blocks:
        lines = block.split("\n")
        points = table.dialect.load(block, places)
        if points is None:
            points, counted = _line_by_line(lines, number, table, places, notes)
            promised += counted
        number += len(lines) - 1
        rows += len(points)
        if len(notes) > _NOTES_ALLOWED + rows // 50:
            raise ReadError(f"line {notes[0]:,} and many after it are not rows of x, y and z")
        yield points
    shortfall = f"but it holds {rows:,}; if that line is no count, delete it"
    limits.check_promise(promised, rows, f"{promised:,} points", shortfall)


def _line_by_line(
    lines: list[str], first_number: int, table: Table, places: tuple[int, ...], notes: list[int]
) -> tuple[np.ndarray, int]:
    """Read a block that holds more than plain rows. Also returns the sum of its count lines."""
    rows, counted = [], 0
    for number, line in enumerate(lines, first_number):
        if is_comment(line):
            continue
        fields = table.dialect.split(line)
        if len(fields) == 1 and fields[0].isdecimal() and table.promised:
            counted += int(fields[0])  # PTS counts each scan's points before them.
        elif row := table.dialect.row(fields, places[:3]):
            rows.append(row + table.dialect.cells(fields, places[3:]))
        elif table.dialect.is_faulty_row(fields, places[:3]):
            fault = "is cut short or " if number == first_number + len(lines) - 1 else ""
            raise ReadError(f"line {number:,} {fault}is not x, y and z: {line.strip()[:60]!r}")
        elif any(fields):
            notes.append(number)  # A repeated header, a total or a closing remark.
    return np.array(rows).reshape(-1, len(places)), counted
