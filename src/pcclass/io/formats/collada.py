"""COLLADA."""

import functools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from pcclass.errors import ReadError
from pcclass.io import meshes
from pcclass.io.formats.collada_document import Document, integers, numbers
from pcclass.io.materials import BROKEN, Material
from pcclass.io.meshes import Indexed, Paint, Part, Polygons, scene_shape, transform, walk
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Axis, Shape

Bindings = tuple[tuple[str, str], ...]  # A geometry's symbols, and the materials they stand for.

_UP_AXES: dict[str, Axis] = {"X_UP": "x", "Y_UP": "y", "Z_UP": "z"}
_FACES_BY_TAG = {
    "triangles": meshes.separate_triangles,
    "tristrips": meshes.strip,
    "trifans": meshes.fan,
    "polygons": lambda corners: Polygons(corners, np.array([len(corners)])),
}


class _Use(NamedTuple):
    """An element of the scene, with what it inherits from those that place it."""

    element: Element
    name: str | None = None
    bindings: Bindings = ()


def read(source: OpenFile) -> Iterator[Shape]:
    """The scene's meshes, skinned ones in their bind pose."""
    document = Document(source)
    root = document.root
    instance = root.find("scene/instance_visual_scene")
    if instance is not None:
        scenes = [document.target(instance.attrib["url"], "visual_scene")]
    else:
        scenes = root.findall("*/visual_scene")[:1] or root.findall("*/geometry")
    part_of = functools.cache(functools.partial(_part, document))
    roots = [(_Use(scene), np.eye(4)) for scene in scenes]
    placed = [
        (replace(part, name=use.name), matrix)
        for use, matrix in walk(roots, functools.partial(_children, document))
        if use.element.tag == "geometry"
        if (part := part_of(use.element, use.bindings if source.attributes else None))
    ]
    yield scene_shape(placed, _UP_AXES.get(root.findtext("asset/up_axis", "").strip().upper(), "y"))


def _children(document: Document, use: _Use) -> Iterator[tuple[_Use, np.ndarray]]:
    """What a scene, node or controller contains, each with its transform."""
    for child in use.element:
        if child.tag == "node":
            yield _Use(child, child.get("name") or use.name or child.get("id")), _matrix(child)
        elif child.tag in ("instance_node", "instance_geometry", "instance_controller"):
            used = document.target(child.attrib["url"], child.tag.removeprefix("instance_"))
            bound = child.iter("instance_material")
            bindings = tuple((b.get("symbol", ""), b.get("target", "")) for b in bound)
            yield _Use(used, use.name, bindings), _matrix(used)
        elif child.tag in ("skin", "morph"):
            used = document.target(child.attrib["source"], "geometry", "controller")
            yield use._replace(element=used), _matrix(child)


def _matrix(element: Element) -> np.ndarray:
    matrix = np.eye(4)
    for step in element:
        if step.tag in ("matrix", "bind_shape_matrix"):
            matrix = matrix @ numbers(step.text).reshape(4, 4)
        elif step.tag == "translate":
            matrix = matrix @ transform(translation=numbers(step.text))
        elif step.tag == "scale":
            matrix = matrix @ transform(scale=numbers(step.text))
        elif step.tag == "rotate":
            *axis, degrees = numbers(step.text)
            half = np.radians(degrees) / 2
            sine = np.sin(half) * np.array(axis) / (np.linalg.norm(axis) or 1)
            matrix = matrix @ transform(rotation=[*sine, np.cos(half)])
        elif step.tag == "lookat":
            matrix = matrix @ _looking(*numbers(step.text).reshape(3, 3))
        elif step.tag == "skew":
            values = numbers(step.text)
            matrix = matrix @ _skewed(np.radians(values[0]), *values[1:].reshape(2, 3))
    return matrix


def _looking(eye: np.ndarray, interest: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The placement of something at `eye` whose -z points at `interest`."""
    back = _unit(eye - interest)
    right = _unit(np.cross(up, back))
    matrix = transform(translation=eye)
    if right.any():
        matrix[:3, :3] = np.column_stack([right, np.cross(back, right), back])
    return matrix


def _skewed(angle: float, turned: np.ndarray, along: np.ndarray) -> np.ndarray:
    """The shear that moves points parallel to `along`, until `turned` has turned by `angle`."""
    along = _unit(along)
    across = _unit(turned - (turned @ along) * along)
    before = np.arctan2(turned @ along, turned @ across)
    matrix = np.eye(4)
    matrix[:3, :3] += (np.tan(before + angle) - np.tan(before)) * np.outer(along, across)
    return matrix


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1)


def _part(document: Document, geometry: Element, bindings: Bindings | None) -> Part | None:
    """A geometry's mesh, painted unless `bindings` is None; or None for a curve."""
    shared = {field.get("semantic"): field for field in geometry.iterfind("mesh/vertices/input")}
    if "POSITION" not in shared:
        return None
    vertices, faces = document.values(shared["POSITION"], 3), []
    for element in geometry.iterfind("mesh/*"):
        # The first of each kind, since later sets of coordinates are for light maps and the like.
        inputs = {field.get("semantic"): field for field in element.findall("input")[::-1]}
        if "VERTEX" not in inputs:
            continue
        symbol, painter = element.get("material", ""), None
        if bindings is not None:
            material = document.material(dict(bindings).get(symbol, symbol))
            painter = _painter(document, shared | inputs, material)
        for slots, indices in _faces(element, inputs["VERTEX"], vertices):
            rows = indices[slots.corners]
            paint = painter(rows) if painter else None
            faces.append(slots._replace(corners=rows[:, _offset(inputs["VERTEX"])], paint=paint))
    attributes = {}
    with suppress(BROKEN):
        if bindings is not None and not faces:
            attributes["colour"] = document.values(shared["COLOR"], 3).reshape(vertices.shape)
    return Part(vertices, faces, attributes)


def _offset(field: Element) -> int:
    return int(field.get("offset", 0))


def _faces(
    element: Element, vertex: Element, vertices: np.ndarray
) -> Iterator[tuple[Polygons, np.ndarray]]:
    """The faces of a list of primitives, as rows of its indices: (n, one for each input)."""
    stride = 1 + max(map(_offset, element.iterfind("input")))

    def rows(element: Element) -> np.ndarray:
        values = integers(element.text)
        return values[: len(values) // stride * stride].reshape(-1, stride)

    for indices in map(rows, element.iterfind("p")):
        slots = np.arange(len(indices))
        if element.tag in _FACES_BY_TAG:
            yield _FACES_BY_TAG[element.tag](slots), indices
        elif element.tag == "polylist":
            sizes = integers(element.findtext("vcount"))
            if sizes.sum() != len(slots):
                raise ReadError("the file is damaged: a polylist's counts do not match its indices")
            yield Polygons(slots, sizes), indices
    for holed in element.iterfind("ph"):
        rings = list(map(rows, holed))
        outlines = [ring[:, _offset(vertex)] for ring in rings]
        yield meshes.with_holes(vertices, outlines), np.concatenate(rings)


def _painter(
    document: Document, inputs: dict[str | None, Element], material: Material
) -> Callable[[np.ndarray], Paint]:
    """What gives the paint of a list's faces from their corners' rows of indices."""
    is_textured = material.texture is not None
    with suppress(BROKEN):
        field = inputs["TEXCOORD" if is_textured else "COLOR"]
        values = np.nan_to_num(document.values(field, 2 if is_textured else 3))
        varied = np.ptp(values, axis=0).any()
        values = values * [1, -1] + [0, 1] if is_textured else values.clip(0, 1)

        def indexed(rows: np.ndarray) -> Indexed:
            # An input without an offset belongs to the vertices.
            return Indexed(values, rows[:, _offset(field)] if "offset" in field.attrib else None)

        if is_textured:
            return lambda rows: Paint(None, indexed(rows), [material])
        if varied or material.colour is None:
            return lambda rows: Paint(indexed(rows))
    return lambda _: Paint(materials=[material])
