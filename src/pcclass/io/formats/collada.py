"""COLLADA."""

import functools
from collections.abc import Iterator
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from pcclass.errors import ReadError
from pcclass.io import meshes
from pcclass.io.lines import Lines, opening
from pcclass.io.meshes import Part, scene_shape, transform, walk
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Axis, Shape
from pcclass.runtime import limits

_UP_AXES: dict[str, Axis] = {"X_UP": "x", "Y_UP": "y", "Z_UP": "z"}
_FACES_BY_TAG = {
    "triangles": meshes.separate_triangles,
    "tristrips": meshes.strip,
    "trifans": meshes.fan,
    "polygons": lambda corners: meshes.Polygons(corners, np.array([len(corners)])),
}


class _Document:
    def __init__(self, source: OpenFile) -> None:
        limits.check(source.size, limits.LOADED_BYTES, "bytes in a file of this format")
        try:
            # As text, because names often do not keep to the encoding that the file declares.
            self.root = ElementTree.fromstring(opening(source, source.size).strip("\0 \t\r\n"))
        except ElementTree.ParseError as error:
            raise ReadError(f"the file is cut short or is not COLLADA: {error}") from None
        # Exporters reuse an id for things of different kinds, such as a node and its geometry.
        self.by_id: dict[tuple[str, str], Element] = {}
        for element in self.root.iter():
            element.tag = element.tag.rpartition("}")[2]
            if "id" in element.attrib:
                self.by_id.setdefault((element.tag, element.attrib["id"]), element)

    def target(self, url: str, *tags: str) -> Element:
        """The element, of one of `tags`, that `url` names."""
        if "#" in url[1:] and not url.startswith("#"):
            raise ReadError(f"the file refers to another file, which is not read: {url[:100]}")
        name = url.removeprefix("#")
        for key in ((tag, spelt) for tag in tags for spelt in (name, unquote(name))):
            if key in self.by_id:
                return self.by_id[key]
        raise ReadError(f"the file is damaged: it refers to {url[:100]}, which it lacks")

    def children(self, element: Element) -> Iterator[tuple[Element, np.ndarray]]:
        """What a scene, node or controller contains, each with its transform."""
        for child in element:
            if child.tag == "node":
                yield child, _matrix(child)
            elif child.tag in ("instance_node", "instance_geometry", "instance_controller"):
                used = self.target(child.attrib["url"], child.tag.removeprefix("instance_"))
                yield used, _matrix(used)
            elif child.tag in ("skin", "morph"):
                yield self.target(child.attrib["source"], "geometry", "controller"), _matrix(child)

    def part(self, geometry: Element) -> Part | None:
        """A geometry's mesh, or None for a curve."""
        positions = geometry.find("mesh/vertices/input[@semantic='POSITION']")
        if positions is None:
            return None
        source = self.target(positions.attrib["source"], "source")
        accessor = source.find("technique_common/accessor")
        layout = {} if accessor is None else accessor.attrib
        values = _numbers(source.findtext("float_array"))[int(layout.get("offset", 0)) :]
        vertices = values.reshape(-1, int(layout.get("stride", 3)))[:, :3]
        lists = geometry.iterfind("mesh/*")
        return Part(vertices, [faces for element in lists for faces in _faces(element, vertices)])


def read(source: OpenFile) -> Iterator[Shape]:
    """The scene's meshes, skinned ones in their bind pose."""
    document = _Document(source)
    root = document.root
    instance = root.find("scene/instance_visual_scene")
    if instance is not None:
        scenes = [document.target(instance.attrib["url"], "visual_scene")]
    else:
        scenes = root.findall("*/visual_scene")[:1] or root.findall("*/geometry")
    part = functools.cache(document.part)
    uses = walk([(scene, np.eye(4)) for scene in scenes], document.children)
    placed = [(part(element), matrix) for element, matrix in uses if element.tag == "geometry"]
    up = _UP_AXES.get(root.findtext("asset/up_axis", "").strip().upper(), "y")
    yield scene_shape([(mesh, matrix) for mesh, matrix in placed if mesh is not None], up)


def _numbers(text: str | None) -> np.ndarray:
    lines = Lines.of(text or "")
    return lines.numbers(lines.every_word)


def _integers(text: str | None) -> np.ndarray:
    lines = Lines.of(text or "")
    return lines.integers(lines.every_word)


def _matrix(element: Element) -> np.ndarray:
    matrix = np.eye(4)
    for step in element:
        if step.tag in ("matrix", "bind_shape_matrix"):
            matrix = matrix @ _numbers(step.text).reshape(4, 4)
        elif step.tag == "translate":
            matrix = matrix @ transform(translation=_numbers(step.text))
        elif step.tag == "scale":
            matrix = matrix @ transform(scale=_numbers(step.text))
        elif step.tag == "rotate":
            *axis, degrees = _numbers(step.text)
            half = np.radians(degrees) / 2
            sine = np.sin(half) * np.array(axis) / (np.linalg.norm(axis) or 1)
            matrix = matrix @ transform(rotation=[*sine, np.cos(half)])
    return matrix


def _faces(element: Element, vertices: np.ndarray) -> Iterator[meshes.Polygons]:
    """The faces of a list of primitives, whose indices interleave positions, normals and more."""
    vertex = element.find("input[@semantic='VERTEX']")
    if vertex is None:
        return
    stride = 1 + max(int(field.get("offset", 0)) for field in element.iterfind("input"))

    def corners(indices: Element) -> np.ndarray:
        return _integers(indices.text)[int(vertex.get("offset", 0)) :: stride]

    for indices in element.iterfind("p"):
        if element.tag in _FACES_BY_TAG:
            yield _FACES_BY_TAG[element.tag](corners(indices))
        elif element.tag == "polylist":
            faces = meshes.Polygons(corners(indices), _integers(element.findtext("vcount")))
            if faces.sizes.sum() != len(faces.corners):
                raise ReadError("the file is damaged: a polylist's counts do not match its indices")
            yield faces
    for holed in element.iterfind("ph"):
        rings = [corners(ring) for ring in holed]
        slots = meshes.with_holes(vertices, rings).corners
        yield meshes.separate_triangles(np.concatenate(rings)[slots])
