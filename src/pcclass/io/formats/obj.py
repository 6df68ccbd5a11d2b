"""Wavefront OBJ."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pcclass.errors import ReadError
from pcclass.io.formats.mtl import Library
from pcclass.io.lines import Lines, opening, text_blocks
from pcclass.io.materials import Folder
from pcclass.io.meshes import Indexed, Paint, Polygons, mesh_or_points, ranges
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Points, Shape
from pcclass.runtime import limits

# Only geometry is continued: a comment or a name may end in a backslash by accident, as Windows
# paths and Shift-JIS characters do.
_CONTINUED = re.compile(r"^[ \t]*(?:v|fo?)[ \t](?:[^\n#]*\\[ \t]*\n)+", re.MULTILINE)
_DECLARED_FACES = re.compile(r"^# Faces: *(\d{1,18})", re.MULTILINE)
_NAMING = re.compile(r"\n[ \t]*(?i:usemtl|mtllib|o|g)(?=\s)[ \t]*([^\n]*)")
_NAMING_KEYWORDS = (b"usemtl", b"mtllib", b"o", b"g")


def read(source: OpenFile) -> Iterator[Shape]:
    """The faces of all groups as one surface, or the vertices of a file without faces."""
    declared = _DECLARED_FACES.search(opening(source, 1024))
    vertices, faces = [], []
    appearance = _Appearance(source) if source.attributes else None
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
        if appearance:
            appearance.add(text, lines, is_vertex, is_face)
    if appearance:
        shape = mesh_or_points(vertices, appearance.painted(faces), appearance.fields())
    else:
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
    return Polygons(_from_zero(indices, vertices_before, sizes), sizes)


def _from_zero(indices: np.ndarray, defined: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    if indices.min(initial=0) < 0:
        # A negative index counts back from those defined before its face, not from the file's last.
        indices = np.where(indices < 0, indices + 1 + np.repeat(defined, sizes), indices)
    return indices - 1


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


class _Appearance:
    """What an OBJ says besides its geometry, gathered block by block."""

    def __init__(self, source: OpenFile) -> None:
        self._library = Library(Folder(source.folder))
        self._own_library = re.sub(r"(?i)(\.\w+)?(\.gz)?$", ".mtl", source.name, count=1)
        self._libraries: dict[str, None] = {}
        self._colours: list[np.ndarray | None] = []
        self._normals: list[np.ndarray] = []
        self._uv: list[np.ndarray] = []
        self._uv_count = self._vertex_count = 0
        self._materials: dict[str | None, int] = {None: 0}
        self._parts: dict[str | None, int] = {None: 0}
        self._material, self._part = 0, 0
        self._object: str | None = None
        # For each block: its faces' materials and parts, and its corners' rows of `_uv` or -1.
        self._blocks: list[tuple[np.ndarray, np.ndarray, np.ndarray | None]] = []

    def add(self, text: str, lines: Lines, is_vertex: np.ndarray, is_face: np.ndarray) -> None:
        """Take in a block of the file."""
        vertices, faces = lines[is_vertex], lines[is_face]
        self._vertex_count += len(vertices)
        if len(vertices):
            self._colours.append(_vertex_colours(vertices))
        if not len(faces):  # A mesh's normals are those of its faces.
            with suppress(ReadError):
                self._normals.append(lines[lines.are(lines.first, b"vn")].columns([1, 2, 3]))
        material_of, part_of = self._names(text, lines, ~(is_vertex | is_face), is_face)
        is_uv = lines.are(lines.first, b"vt")
        uv_rows = None
        if self._uv_count or is_uv.any():
            defined = (self._uv_count + np.cumsum(is_uv))[is_face]
            uv_rows = _from_zero(_second_indices(faces), defined, faces.counts - 1).astype(np.int32)
            self._uv_count += int(is_uv.sum())
            try:
                self._uv.append(lines[is_uv].columns([1, 2]).astype(np.float32))
            except ReadError:
                self._uv.append(np.zeros((is_uv.sum(), 2), np.float32))
        self._blocks.append((material_of, part_of, uv_rows))

    def _names(
        self, text: str, lines: Lines, is_other: np.ndarray, is_face: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The material and the part of each face."""
        others = np.flatnonzero(is_other)
        kinds = np.array([lines.are(lines.first[others], word) for word in _NAMING_KEYWORDS])
        naming = kinds.any(axis=0)
        # `lines` holds ASCII only, so names come from the text.
        names = _NAMING.findall("\n" + text.replace("\ufeff", "") + "\n") if naming.any() else []
        if len(names) != naming.sum():
            names = [" ".join(lines.words(line)[1:]) for line in others[naming]]
        states = [(self._material, self._part)]
        for kind, name in zip(kinds.argmax(axis=0)[naming], map(str.strip, names), strict=True):
            keyword = _NAMING_KEYWORDS[kind]
            if keyword == b"usemtl":
                self._material = self._materials.setdefault(name, len(self._materials))
            elif keyword == b"mtllib":
                self._libraries[name] = None
            elif keyword == b"o" or self._object is None:  # A group within an object is no part.
                self._object = (name or None) if keyword == b"o" else None
                self._part = self._parts.setdefault(name or None, len(self._parts))
            states.append((self._material, self._part))
        by_face = np.array(states, np.int32)[
            np.searchsorted(others[naming], np.flatnonzero(is_face))
        ]
        return by_face[:, 0], by_face[:, 1]

    def fields(self) -> dict[str, np.ndarray]:
        """The vertices' colours and, in a cloud, their normals."""
        fields = {}
        colours = [block for block in self._colours if block is not None]
        if colours and len(colours) == len(self._colours):
            fields["colour"] = np.concatenate(colours)
        if sum(map(len, self._normals)) == self._vertex_count > 0:
            fields["normal"] = np.concatenate(self._normals)
        return fields

    def painted(self, faces: list[Polygons]) -> list[Polygons]:
        """The blocks' faces with their paint."""
        found = False
        for name in self._libraries:  # One name with blanks, or several names.
            found |= self._library.add(name) or any([*map(self._library.add, name.split())])
        if not found and (self._libraries or len(self._materials) > 1):
            self._library.add(self._own_library)  # The pair of files was renamed.
        # Scanners' files often name a library of one material, and never say to use it.
        names = [name if len(self._materials) == 1 else name or "" for name in self._materials]
        materials, placements = zip(*map(self._library.material, names), strict=True)
        # Faces without texture coordinates use a twin of their material.
        materials += tuple(material.without_uv() for material in materials)
        scale, offset = np.array(placements, np.float32).transpose(1, 0, 2)
        is_placed = (scale != 1).any() or offset.any()
        uv = np.concatenate(self._uv or [np.empty((0, 2), np.float32)])
        downwards = np.column_stack([uv[:, 0], 1 - uv[:, 1]])
        parts, painted = list(self._parts), []
        for block, (material_of, part_of, rows) in zip(faces, self._blocks, strict=True):
            indexed = None
            if rows is not None and len(rows) and len(uv):
                indexed = Indexed(downwards, rows)
                if is_placed:
                    used = material_of.repeat(block.sizes)
                    placed = uv.take(rows, axis=0, mode="clip") * scale[used] + offset[used]
                    indexed = Indexed(placed * [1, -1] + [0, 1], np.arange(len(rows)))
                bare = rows.take(np.cumsum(block.sizes) - 1, mode="clip") < 0
                material_of = material_of + len(names) * bare
            paint = Paint(None, indexed, materials, material_of, parts, part_of)
            painted.append(block._replace(paint=paint))
        return painted


def _vertex_colours(vertices: Lines) -> np.ndarray | None:
    """The three numbers that may follow x, y and z."""
    with suppress(ReadError):
        if (vertices.counts >= 7).all():
            values = vertices.columns([4, 5, 6]).astype(np.float32)
            return values if values.min() >= 0 else None  # Some scripts put normals there.
    return None


def _second_indices(faces: Lines) -> np.ndarray:
    """For each corner, the number after its first slash, or 0."""
    words = ranges(faces.first + 1, faces.counts - 1)
    slashes = np.append(np.flatnonzero(faces.codes == ord("/")), len(faces.codes))
    after = slashes[np.searchsorted(slashes, faces.starts[words])] + 1
    present = np.flatnonzero(after < faces.starts[words + 1])
    indices = np.zeros(len(words), np.int64)
    with suppress(ReadError, ValueError, IndexError):
        indices[present] = replace(faces, starts=after[present]).integers(np.arange(len(present)))
    return indices
