"""Points as rows of text: XYZ, CSV, TSV, PTS, ASC and their kin."""

import itertools
import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.errors import ReadError
from pcclass.io.dialects import is_comment
from pcclass.io.headings import Table, find_table
from pcclass.io.labels import SAMPLE_ROWS
from pcclass.io.layouts import point_rows
from pcclass.io.lines import scattered_lines, text_blocks
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Points, Shape
from pcclass.runtime import limits

_EARTH_METRES_A_DEGREE = 111_320.0
_TYPOGRAPHY = {"\u2212": "-", "\ufeff": "", "\x1a": "", "\0": ""}
_NOTES_ALLOWED = 50


def read(source: OpenFile) -> Iterator[Shape]:
    """The file's rows as one cloud."""
    blocks = map(_plain, text_blocks(source))
    opening = next(blocks, "")
    if opening.count("\n") < 8:  # Three long rows of x, y and z may outgrow a block each.
        opening += "".join(itertools.islice(blocks, 3))

    def scattered() -> list[str]:
        length = len(opening) // (opening.count("\n") + 1) + 1
        return list(map(_plain, scattered_lines(source, SAMPLE_ROWS, length)))

    table = find_table(opening, scattered if source.remaining else None)
    if table.transposed:
        rows = [table.dialect.numbers(line) for line in opening.split("\n")[table.start :]]
        yield Points(map(Cloud, [point_rows(np.array([row for row in rows if row]))]))
        return
    points = _rows(itertools.chain([opening.split("\n", table.start)[-1]], blocks), table)
    yield Points(map(Cloud, _projected(points) if table.in_degrees else points))


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text)
    for typeset, plain in _TYPOGRAPHY.items():
        text = text.replace(typeset, plain)
    return text


def _rows(blocks: Iterable[str], table: Table) -> Iterator[np.ndarray]:
    number, rows, promised = table.start + 1, 0, table.promised
    notes: list[int] = []
    for block in blocks:
        lines = block.split("\n")
        points = table.dialect.load(block, table.columns)
        if points is None:
            points, counted = _line_by_line(lines, number, table, notes)
            promised += counted
        number += len(lines) - 1
        rows += len(points)
        if len(notes) > _NOTES_ALLOWED + rows // 50:
            raise ReadError(f"line {notes[0]:,} and many after it are not rows of x, y and z")
        yield points
    shortfall = f"but it holds {rows:,}; if that line is no count, delete it"
    limits.check_promise(promised, rows, f"{promised:,} points", shortfall)


def _line_by_line(
    lines: list[str], first_number: int, table: Table, notes: list[int]
) -> tuple[np.ndarray, int]:
    """Read a block that holds more than plain rows. Also returns the sum of its count lines."""
    rows, counted = [], 0
    for number, line in enumerate(lines, first_number):
        if is_comment(line):
            continue
        fields = table.dialect.split(line)
        if len(fields) == 1 and fields[0].isdecimal() and table.promised:
            counted += int(fields[0])  # PTS counts each scan's points before them.
        elif row := table.dialect.row(fields, table.columns):
            rows.append(row)
        elif table.dialect.is_faulty_row(fields, table.columns):
            fault = "is cut short or " if number == first_number + len(lines) - 1 else ""
            raise ReadError(f"line {number:,} {fault}is not x, y and z: {line.strip()[:60]!r}")
        elif any(fields):
            notes.append(number)  # A repeated header, a total or a closing remark.
    return np.array(rows).reshape(-1, 3), counted


def _projected(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Longitude, latitude and height as metres east and north of the first point, and height."""
    origin = None
    for block in blocks:
        block = block[np.isfinite(block).all(axis=1)]
        if origin is None and len(block):
            origin = np.median(block, axis=0) * (1, 1, 0)
        if origin is not None:
            east = _EARTH_METRES_A_DEGREE * np.cos(np.radians(origin[1]))
            yield (block - origin) * (east, _EARTH_METRES_A_DEGREE, 1)
