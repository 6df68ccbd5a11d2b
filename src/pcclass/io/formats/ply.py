"""Stanford PLY."""

from collections.abc import Iterator

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.errors import ReadError
from pcclass.io.arrays import no_coordinates
from pcclass.io.formats.ply_body import BinaryBody, Element, Property, TextBody
from pcclass.io.lines import read_header
from pcclass.io.meshes import Polygons, mesh_or_points, strip
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Points, Shape

_TYPES = {
    **dict(zip(("char", "short", "int", "long"), ("i1", "i2", "i4", "i8"), strict=True)),
    **dict(zip(("uchar", "ushort", "uint", "ulong"), ("u1", "u2", "u4", "u8"), strict=True)),
    **dict(zip(("half", "float", "double"), ("f2", "f4", "f8"), strict=True)),
    **{
        f"{kind}{8 * n}": f"{kind[0]}{n}" for kind in ("int", "uint", "float") for n in (1, 2, 4, 8)
    },
}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_FACE_ELEMENTS = ("face", "faces", "polygon", "triangle", "tristrips")


def read(source: OpenFile) -> Iterator[Shape]:
    """The faces, or the vertices of a file without faces."""
    encoding, elements = _header(source)
    body = TextBody(source) if encoding == "ascii" else BinaryBody(source)
    located = [e for e in elements if {field.name for field in e.properties} >= set("xyz")]
    vertex = min(located, key=lambda element: element.name != "vertex", default=None)
    if vertex is None:
        raise no_coordinates()
    is_mesh = any(map(_corner_list, elements))
    vertices: list[np.ndarray] = []
    faces: list[Polygons] = []
    for element in elements:
        if element is vertex and is_mesh:
            vertices = list(body.coordinates(element))
        elif element is vertex:
            yield Points(map(Cloud, body.coordinates(element)))
        elif corner_list := _corner_list(element):
            for polygons in body.lists(element, corner_list):
                faces.append(_strips(polygons) if element.name == "tristrips" else polygons)
        elif element.properties:
            body.skip(element)
    body.require_end()
    if is_mesh:
        yield mesh_or_points(vertices, faces)


def _header(source: OpenFile) -> tuple[str, list[Element]]:
    encoding = "ascii"
    elements: list[Element] = []
    for words in read_header(source, "(?i:end_header)"):
        keyword, *rest = (word.lower() for word in words)
        try:
            if keyword == "format":
                encoding = rest[0]
            elif keyword == "element":
                elements.append(Element(rest[0], int(np.uint64(int(rest[1]))), []))
            elif keyword == "property":
                spelt = rest[1:3] if rest[0] == "list" else rest[:1]
                *length, value = (np.dtype(_BYTE_ORDERS[encoding] + _TYPES[t]) for t in spelt)
                name = " ".join(rest[len(spelt) + len(length) :])
                elements[-1].properties.append(Property(name, value, *length))
        except (LookupError, ValueError, TypeError, OverflowError):
            raise ReadError(
                f"the header's line {' '.join(words)[:60]!r} is not valid PLY"
            ) from None
    return encoding, elements


def _corner_list(element: Element) -> Property | None:
    """The list that holds a face's vertex indices, among others for colours or textures."""
    if element.name not in _FACE_ELEMENTS or not element.rows:
        return None
    lists = [field for field in element.properties if field.length is not None]
    return min(lists, key=lambda field: not field.name.startswith("vert"), default=None)


def _strips(lists: Polygons) -> Polygons:
    return strip(np.insert(lists.corners.astype(np.int64), np.cumsum(lists.sizes), -1))
