"""Wavefront OBJ."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from pcclass.errors import ReadError
from pcclass.io.lines import Lines, opening, text_blocks
from pcclass.io.meshes import Polygons, mesh_or_points, ranges
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Points, Shape
from pcclass.runtime import limits

# Only geometry is continued: a comment or a name may end in a backslash by accident, as Windows
# paths and Shift-JIS characters do.
_CONTINUED = re.compile(r"^[ \t]*(?:v|fo?)[ \t](?:[^\n#]*\\[ \t]*\n)+", re.MULTILINE)
_DECLARED_FACES = re.compile(r"^# Faces: *(\d{1,18})", re.MULTILINE)


def read(source: OpenFile) -> Iterator[Shape]:
    """The faces of all groups as one surface, or the vertices of a file without faces."""
    declared = _DECLARED_FACES.search(opening(source, 1024))
    vertices, faces = [], []
    vertex_count, free_form, text = 0, False, ""
    for text in _joined(text_blocks(source)):
        lines = Lines.of(text)
        is_vertex, is_face = lines.are(lines.first, b"v"), lines.are(lines.first, b"f")
        if not (is_vertex | is_face).all():
            is_face |= lines.are(lines.first, b"fo")  # "Face outline", an obsolete spelling.
        vertices.append(lines[is_vertex].columns([1, 2, 3]))
        faces.append(_faces(lines[is_face], (vertex_count + np.cumsum(is_vertex))[is_face]))
        vertex_count += len(vertices[-1])
        free_form = free_form or (not is_face.any() and "cstype " in text)
    shape = mesh_or_points(vertices, faces)
    if isinstance(shape, Points) and free_form:
        raise ReadError("the file holds NURBS surfaces and no faces; export it as a mesh")
    ends_in_a_face = text and not text.endswith("\n") and is_face[-1:].any()
    if ends_in_a_face:
        lines[-1:].require(4)
    # The count in MeshLab's comment goes stale with hand edits, so it only confirms a suspicion.
    if declared and (ends_in_a_face or isinstance(shape, Points)):
        found = sum(len(block.sizes) for block in faces)
        limits.check_promise(int(declared[1]), found, f"{declared[1]} faces")
    yield shape


def _faces(lines: Lines, vertices_before: np.ndarray) -> Polygons:
    sizes = lines.counts - 1
    indices = lines.integers(ranges(lines.first + 1, sizes))
    if indices.min(initial=0) < 0:
        # A negative index counts back from the vertices defined so far, not from the file's last.
        indices = np.where(indices < 0, indices + 1 + np.repeat(vertices_before, sizes), indices)
    return Polygons(indices - 1, sizes)


def _joined(blocks: Iterable[str]) -> Iterator[str]:
    """The blocks, with lines that a backslash continues made whole."""
    carried = ""
    for block in blocks:
        block, carried = carried + block, ""
        if "\\" in block:
            block = _CONTINUED.sub(lambda found: re.sub(r"\\[ \t]*\n", " ", found[0]), block)
            whole, line_end, carried = block.rpartition("\n")
            block = whole + line_end
            limits.check(len(carried), limits.LINE_CHARACTERS, "characters in a line")
        yield block
    if carried:
        yield carried
