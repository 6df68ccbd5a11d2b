"""3D Manufacturing Format."""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np

from pcclass.clouds.cloud import GREY
from pcclass.errors import ReadError
from pcclass.io.formats.threemf_model import Group, Key, Model, Object, member_key
from pcclass.io.materials import BROKEN, Material, Textures
from pcclass.io.meshes import (
    Indexed,
    Paint,
    Part,
    Polygons,
    check_indices,
    scene_shape,
    separate_triangles,
    walk,
)
from pcclass.io.opening import OpenFile, open_archive
from pcclass.io.shapes import Shape
from pcclass.runtime import limits

# The colours (n, 3) and texture coordinates (n, 2) of a group's entries, and its material.
Palette = tuple[np.ndarray, np.ndarray, Material]

_NOT_THE_OBJECT = ("support", "solidsupport", "other")
_PRUSA_VOLUMES = "metadata/slic3r_pe_model.config"
_BEAM_SIDES = 6
_BOX_TRIANGLES = 12


def read(source: OpenFile) -> Iterator[Shape]:
    """The objects on the build plate, without supports and modifiers. The format is Z-up."""
    with open_archive(source) as archive:
        members = {member_key(name): name for name in archive.namelist()}
        root, modifiers = _root_path(archive, members), _modifiers(archive, members)
        textures = Textures()

        @functools.cache
        def model(path: str) -> Model:
            if path not in members:
                raise ReadError(f"the file is a ZIP archive without the 3MF model {path}")
            size = archive.getinfo(members[path]).file_size
            limits.check(size, limits.LOADED_BYTES, "bytes after decompression")
            with archive.open(members[path]) as file:
                return Model(file, path, source.attributes)

        def object_of(key: Key) -> Object:
            if key[1] not in model(key[0]).objects:
                raise ReadError(f"the file refers to object {key[1]}, which it lacks")
            return model(key[0]).objects[key[1]]

        def texture(path: str) -> np.ndarray | None:
            member = archive.getinfo(members[member_key(path)])
            limits.check(member.file_size, 4 * limits.TEXTURE_PIXELS, "bytes in an image")
            return textures.get(path, functools.partial(archive.read, member))

        @functools.cache
        def palette(path: str, group: int) -> Palette:
            return _palette(model(path).groups, group, texture)

        uses = list(walk(model(root).build, lambda key: object_of(key).components))
        parts = {}
        for key in dict(uses):
            found = object_of(key)
            if found.fields.get("type") not in _NOT_THE_OBJECT:
                _refuse_a_stand_in(found, key[0], model)
                palettes = functools.partial(palette, key[0]) if source.attributes else None
                parts[key] = _part(found, modifiers.get(key[1], []), palettes)
    yield scene_shape([(parts[key], matrix) for key, matrix in uses if key in parts], "z")


def _part(found: Object, modifiers: list[slice], palettes: Callable[[int], Palette] | None) -> Part:
    vertices, corners = (np.asarray(a).reshape(-1, 3) for a in (found.vertices, found.corners))
    kept = np.ones(len(corners), bool)
    for span in modifiers:
        kept[span] = False
    faces = [separate_triangles(corners[kept])]
    if palettes:
        properties = np.asarray(found.properties).reshape(-1, 4)
        paint = _paint(properties[kept], palettes) if (properties >= 0).any() else Paint()
        faces = [faces[0]._replace(paint=paint)]
    if found.beams and found.lattice.get("clippingmode", "none") == "none":
        rims, sides = _tubes(vertices, np.asarray(found.beams).reshape(-1, 4))
        faces.append(sides._replace(corners=sides.corners + len(vertices)))
        vertices = np.concatenate([vertices, rims])
    elif found.beams and not len(corners):
        raise ReadError("a clipped beam lattice is not supported; export it as a mesh")
    return Part(vertices, faces, name=found.fields.get("name"))


def _tubes(vertices: np.ndarray, beams: np.ndarray) -> tuple[np.ndarray, Polygons]:
    """The vertices and the sides of a prism round each beam (B, two vertices and two radii)."""
    limits.check(2 * _BEAM_SIDES * len(beams), limits.TRIANGLES // 10, "triangles in beams")
    indices = beams[:, :2].astype(np.intp)
    check_indices(indices, len(vertices))
    ends = vertices[indices]
    along = ends[:, 1] - ends[:, 0]
    first = np.cross(along, np.eye(3)[np.abs(along).argmin(axis=1)])
    across = np.stack([first, np.cross(along, first)], axis=1)
    across /= np.linalg.norm(across, axis=2, keepdims=True)
    side = np.arange(_BEAM_SIDES)
    angles = side * (2 * np.pi / _BEAM_SIDES)
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) @ across  # (B, sides, 3)
    rims = ends[:, :, None] + beams[:, 2:, None, None] * ring[:, None]
    following = (side + 1) % _BEAM_SIDES
    quads = np.column_stack([side, following, following + _BEAM_SIDES, side + _BEAM_SIDES])
    corners = (2 * _BEAM_SIDES * np.arange(len(beams))[:, None] + quads.ravel()).ravel()
    return rims.reshape(-1, 3), Polygons(corners, np.full(len(corners) // 4, 4))


def _refuse_a_stand_in(found: Object, path: str, model: Callable[[str], Model]) -> None:
    """Refuse an object whose true shape is in its slices, and whose mesh only marks its place."""
    if "slicestackid" not in found.fields or found.components:
        return
    stands_in = found.fields.get("meshresolution") == "lowres" or not found.corners
    if not stands_in and len(found.corners) <= 3 * _BOX_TRIANGLES:
        stack = model(path).stacks[found.fields["slicestackid"]]
        stacks = [stack, *(model(file).stacks[name] for file, name in stack.included)]
        outlines = np.concatenate([stack.vertices for stack in stacks]).reshape(-1, 2)
        box = np.asarray(found.vertices).reshape(-1, 3)[:, :2]
        gaps = np.minimum(outlines - box.min(axis=0), box.max(axis=0) - outlines).min(axis=1)
        stands_in = gaps.max(initial=0) > 0.01 * np.ptp(box, axis=0).max()  # Or it is a true box.
    if stands_in:
        raise ReadError(
            "the object is held as slices, which are not supported, and its mesh is only a "
            "stand-in; export the full mesh"
        )


def _paint(properties: np.ndarray, palettes: Callable[[int], Palette]) -> Paint:
    """The paint of triangles that each name a group, and three entries in it: (T, 4)."""
    groups, group_of = np.unique(properties[:, 0], return_inverse=True)
    if not len(groups):
        return Paint()
    colours, uv, materials = zip(*map(palettes, groups.tolist()), strict=True)
    sizes = np.array(list(map(len, colours)))
    starts = np.cumsum(sizes) - sizes
    rows = (properties[:, 1:].clip(0, sizes[group_of, None] - 1) + starts[group_of, None]).ravel()
    indexed = (Indexed(np.concatenate(values), rows) for values in (colours, uv))
    return Paint(next(indexed), next(indexed), materials, group_of)


def _palette(
    groups: dict[int, Group], index: int, texture: Callable[[str], np.ndarray | None]
) -> Palette:
    with suppress(BROKEN):
        group = groups[index]
        entries = group.entries
        if group.tag == "multiproperties":  # Layers, of which the last lies on top.
            layers = group.fields["pids"].split()
            group = groups[int(layers[-1])]
            chosen = ([*entry["pindices"].split(), *"0" * len(layers)] for entry in entries)
            entries = [group.entries[int(indices[len(layers) - 1])] for indices in chosen]
        if entries and group.tag != "texture2dgroup":
            codes = (entry.get("color") or entry["displaycolor"] for entry in entries)
            colours = np.array([list(bytes.fromhex(code[1:7])) for code in codes]).reshape(-1, 3)
            return colours / 255, np.zeros((len(entries), 2)), Material()
        image = texture(groups[int(group.fields["texid"])].fields["path"])
        if entries and image is not None:
            uv = np.array([(float(entry["u"]), 1 - float(entry["v"])) for entry in entries])
            return np.ones((len(entries), 3)), uv, Material(None, image)
    return np.full((1, 3), GREY), np.zeros((1, 2)), Material()


def _small_xml(archive: ZipFile, name: str) -> ElementTree.Element:
    size = archive.getinfo(name).file_size
    limits.check(size, limits.EXPANSION_FREE_BYTES, "bytes after decompression")
    return ElementTree.fromstring(archive.read(name))


def _root_path(archive: ZipFile, members: dict[str, str]) -> str:
    for relation in _small_xml(archive, members["_rels/.rels"]) if "_rels/.rels" in members else ():
        if re.search(r"/3dmodel$", relation.get("Type", "")):
            return member_key(relation.attrib["Target"])
    return "3d/3dmodel.model"


def _modifiers(archive: ZipFile, members: dict[str, str]) -> dict[str, list[slice]]:
    """PrusaSlicer adds the boxes that only steer slicing to an object's own triangles."""
    if _PRUSA_VOLUMES not in members:
        return {}
    return {
        item.attrib["id"]: [
            slice(int(volume.attrib["firstid"]), int(volume.attrib["lastid"]) + 1)
            for volume in item.iterfind("volume")
            for kind in volume.iterfind("metadata[@key='volume_type']")
            if kind.get("value") != "ModelPart"
        ]
        for item in _small_xml(archive, members[_PRUSA_VOLUMES]).iterfind("object")
    }
