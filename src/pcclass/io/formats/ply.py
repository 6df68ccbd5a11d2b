"""Stanford PLY."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from pcclass.clouds.cloud import Cloud, join
from pcclass.errors import ReadError
from pcclass.io.fields import attributes_of, axes_among
from pcclass.io.formats import ply_splats
from pcclass.io.formats.ply_body import BinaryBody, Element, Property, Rows, TextBody
from pcclass.io.lines import read_header
from pcclass.io.materials import Folder, Material, Textures
from pcclass.io.meshes import Indexed, Paint, Polygons, by_face, mesh_or_points, strip
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Points, Shape

_TYPES = {
    "bool": "u1",
    **dict(zip(("char", "short", "int", "long"), ("i1", "i2", "i4", "i8"), strict=True)),
    **dict(zip(("uchar", "ushort", "uint", "ulong"), ("u1", "u2", "u4", "u8"), strict=True)),
    **dict(zip(("half", "float", "double"), ("f2", "f4", "f8"), strict=True)),
    **{
        f"{kind}{8 * n}": f"{kind[0]}{n}" for kind in ("int", "uint", "float") for n in (1, 2, 4, 8)
    },
}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_FACE_ELEMENTS = ("face", "faces", "polygon", "triangle", "tristrips")
_UV_NAMES = (("s", "t"), ("u", "v"), ("texture_u", "texture_v"), ("texture_s", "texture_t"))


def read(source: OpenFile) -> Iterator[Shape]:
    """The faces, or the vertices of a file without faces."""
    encoding, elements, images = _header(source)
    body = TextBody(source) if encoding == "ascii" else BinaryBody(source)
    vertex = min(elements, key=_unlike_vertices, default=Element("", 0, []))
    is_mesh = any(map(_corner_list, elements))
    materials = _materials(source, images) if source.attributes and is_mesh else []
    vertices: list[Cloud] = []
    faces: list[Polygons] = []
    chunks: dict[str, np.ndarray] = {}
    for element in elements or [vertex]:
        if element is vertex:
            if chunks and vertex.find("packed_position"):
                blocks = ply_splats.unpacked(body.rows(vertex), vertex, chunks, source.attributes)
            else:
                blocks = _points(body.rows(vertex), vertex, source.attributes, is_mesh)
            if is_mesh:
                vertices = list(blocks)
            else:
                yield Points(blocks)
        elif corner_list := _corner_list(element):
            for rows in body.rows(element):
                polygons = Polygons(rows.indices(corner_list), rows.places[corner_list][1])
                if element.name == "tristrips":
                    polygons = _strips(polygons)
                elif source.attributes:
                    polygons = polygons._replace(paint=_paint(rows, element, polygons, materials))
                faces.append(polygons)
        elif element.name == "chunk" and element.rows:
            tables = [_fields(rows, element.scalars) for rows in body.rows(element)]
            chunks = {name.lower(): np.concatenate([t[name] for t in tables]) for name in tables[0]}
        elif element.properties:
            body.skip(element)
    body.require_end()
    if is_mesh:
        fields = join(vertices).attributes if source.attributes and vertices else {}
        faces = _with_vertex_uv(faces, fields)
        yield mesh_or_points([block.points for block in vertices], faces, fields)


def _header(source: OpenFile) -> tuple[str, list[Element], list[str]]:
    """The encoding, the elements, and the names of the textures' files."""
    encoding = "ascii"
    elements: list[Element] = []
    images = []
    for words in read_header(source, "(?i:end_header)"):
        keyword, *rest = (word.lower() for word in words)
        try:
            if keyword == "format":
                encoding = rest[0]
            elif keyword == "element":
                elements.append(Element(rest[0], int(np.uint64(int(rest[1]))), []))
            elif keyword == "property":
                types = rest[1:3] if rest[0] == "list" else rest[:1]
                *length, value = (np.dtype(_BYTE_ORDERS[encoding] + _TYPES[t]) for t in types)
                name = " ".join(words[1 + len(types) + len(length) :])
                elements[-1].properties.append(Property(name.lower(), name, value, *length))
            elif keyword == "comment" and rest[:1] == ["texturefile"]:
                images.append(" ".join(words[2:]))
        except (LookupError, ValueError, TypeError, OverflowError):
            raise ReadError(
                f"the header's line {' '.join(words)[:60]!r} is not valid PLY"
            ) from None
    return encoding, elements, images


def _unlike_vertices(element: Element) -> tuple[bool, bool]:
    return not all(map(element.find, "xyz")), element.name != "vertex"


def _points(
    blocks: Iterable[Rows], vertex: Element, with_fields: bool, is_mesh: bool
) -> Iterator[Cloud]:
    columns = axes_among([field.spelt for field in vertex.scalars])
    axes = [vertex.scalars[place] for place in columns.axes]
    wanted = [field for field in vertex.scalars if with_fields and field not in axes]
    clouds = (
        (rows, Cloud(np.array([rows.numbers(axis) for axis in axes]).T, _fields(rows, wanted)))
        for rows in blocks
    )
    if ply_splats.are_splats(vertex) and not is_mesh:
        return ply_splats.visible(clouds, vertex)
    return columns.projected(cloud for _, cloud in clouds)


def _fields(rows: Rows, wanted: list[Property]) -> dict[str, np.ndarray]:
    return {field.spelt: rows.values(field) for field in wanted}


def _materials(source: OpenFile, images: list[str]) -> list[Material]:
    folder, textures = Folder(source.folder), Textures()
    return [Material(None, textures.get(name, partial(folder.read, name))) for name in images]


def _paint(rows: Rows, face: Element, polygons: Polygons, materials: list[Material]) -> Paint:
    """The faces' own colours, fields and texture coordinates."""
    own = attributes_of(_fields(rows, face.scalars))
    numbers = own.pop("texnumber", None)
    colours = by_face(own["colour"], polygons) if "colour" in own else None
    fields = {n: by_face(v, polygons) for n, v in own.items() if n not in ("colour", "normal")}
    if all(material.texture is None for material in materials):
        return Paint(colours, fields=fields)
    uv = None
    if (lists := face.find("texcoord")) and (rows.places[lists][1] == 2 * polygons.sizes).all():
        uv = Indexed(_downwards(rows.values(lists)), np.arange(len(polygons.corners)))
    if numbers is not None:
        numbers = numbers.astype(np.intp).clip(0, len(materials) - 1)
    return Paint(None, uv, materials, numbers, fields=fields)


def _with_vertex_uv(faces: list[Polygons], fields: dict[str, np.ndarray]) -> list[Polygons]:
    for names in _UV_NAMES:
        if all(name in fields for name in names):
            uv = Indexed(_downwards(np.column_stack([fields.pop(name) for name in names])))
            return [
                block._replace(paint=block.paint._replace(uv=uv))
                if block.paint and block.paint.uv is None
                else block
                for block in faces
            ]
    return faces


def _downwards(uv: np.ndarray) -> np.ndarray:
    return (uv.reshape(-1, 2) * [1, -1] + [0, 1]).astype(np.float32)


def _corner_list(element: Element) -> Property | None:
    """The list that holds a face's vertex indices, among others for colours or textures."""
    if element.name not in _FACE_ELEMENTS or not element.rows:
        return None
    lists = [field for field in element.properties if field.length is not None]
    return min(lists, key=lambda field: not field.name.startswith("vert"), default=None)


def _strips(lists: Polygons) -> Polygons:
    return strip(np.insert(lists.corners.astype(np.int64), np.cumsum(lists.sizes), -1))
