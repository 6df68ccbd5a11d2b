"""Geomview's Object File Format, with its colour, normal and texture variants."""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from pcclass.clouds.cloud import GREY, Cloud, join
from pcclass.errors import ReadError
from pcclass.io.fields import unit_colours
from pcclass.io.lines import LineReader, Lines, text_blocks
from pcclass.io.meshes import Paint, Polygons, by_face, mesh_or_points, ranges
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Points, Shape
from pcclass.runtime import limits

# The keyword is optional, and ModelNet fuses it to the first count.
_HEADER = re.compile(r"((?:ST)?[CN]{0,2}OFF ?)?(\d+) (\d+)(?: (\d+))?", re.IGNORECASE)
_FREE_FORM_BYTES = 16 << 20


def read(source: OpenFile) -> Iterator[Shape]:
    """The faces, or the vertices of a file without faces."""
    if re.search(rb"OFF[ \t]+BINARY", source.peek(80)):
        raise ReadError("binary OFF is not supported; save it as text")
    reader = LineReader(source)
    try:
        keyword, vertex_count, face_count, edge_count = _header(reader)
        limits.check_promise(5 * vertex_count, source.size, f"{vertex_count:,} vertices")
        extras = keyword if source.attributes else ""
        vertices = (_vertices(lines, extras) for lines in reader.take(vertex_count, "vertices"))
        shape: Shape = Points(vertices)
        if face_count:
            blocks = list(vertices)
            faces = [_faces(lines, source.attributes) for lines in reader.take(face_count, "faces")]
            fields = join(blocks).attributes if extras and blocks else {}
            shape = mesh_or_points([block.points for block in blocks], faces, fields)
    except ReadError:
        if source.size > _FREE_FORM_BYTES or not (mesh := _free_form(source)):
            raise
        yield mesh
        return
    yield shape
    if not edge_count:
        reader.require_end()


def _free_form(source: OpenFile) -> Shape | None:
    """A plain OFF whose line breaks fall anywhere, if its counts use up its numbers exactly."""
    source.file.seek(0)
    lines = Lines.of(re.sub(r"(?m)^[ \t\ufeff]*OFF", "", "".join(text_blocks(source)), count=1))
    try:
        values = lines.numbers(lines.every_word)
        vertex_count, face_count, _ = map(int, values[:3])
        vertices, rest = np.split(values[3:], [3 * vertex_count])
        heads = [0]
        while heads[-1] < len(rest) and rest[heads[-1]] >= 3:
            heads.append(heads[-1] + 1 + int(rest[heads[-1]]))
    except (ReadError, ValueError, OverflowError):
        return None
    counted = len(vertices), len(heads) - 1, heads[-1]
    if counted != (3 * vertex_count, face_count, len(rest)) or (rest % 1).any():
        return None
    corners = np.delete(rest, heads[:-1]).astype(np.int64)
    return mesh_or_points([vertices.reshape(-1, 3)], [Polygons(corners, np.diff(heads) - 1)])


def _header(reader: LineReader) -> tuple[str, int, int, int]:
    """The keyword, and the counts of vertices, faces and edges."""
    words: list[str] = []
    for _ in range(2):
        if reader.peek():
            words += next(reader.take(1, "lines")).words(0)
        if found := _HEADER.fullmatch(" ".join(words)):
            return (found[1] or "").upper(), int(found[2]), int(found[3]), int(found[4] or 0)
    raise ReadError("this is not a three-dimensional text OFF file: its header is not understood")


def _vertices(lines: Lines, keyword: str) -> Cloud:
    """The vertices, with the normals and colours that an N and a C in the `keyword` announce."""
    fields, start = {}, 3
    for letter, name in ("N", "normal"), ("C", "colour"):
        if letter in keyword:
            with suppress(ReadError):
                fields[name] = lines.columns(range(start, start + 3))
            start += 3
    return Cloud(lines.columns([0, 1, 2]), fields)


def _faces(lines: Lines, with_colours: bool) -> Polygons:
    sizes = lines.integers(lines.first).clip(0)
    lines.require(sizes + 1)  # A colour may follow the corners.
    faces = Polygons(lines.integers(ranges(lines.first + 1, sizes)), sizes)
    with suppress(ReadError):
        if with_colours and (coloured := lines.counts >= sizes + 4).any():
            colours = np.full((len(sizes), 3), GREY, np.float32)
            words = (lines.first + sizes)[coloured, None] + [1, 2, 3]
            colours[coloured] = unit_colours(lines.numbers(words))
            return faces._replace(paint=Paint(by_face(colours, faces)))
    return faces
