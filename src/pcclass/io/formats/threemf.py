"""3D Manufacturing Format."""

import re
from array import array
from collections.abc import Iterator
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import ZipFile

import numpy as np

from pcclass.errors import ReadError
from pcclass.io.meshes import Part, scene_shape, separate_triangles, walk
from pcclass.io.opening import OpenFile, open_archive
from pcclass.io.shapes import Shape
from pcclass.runtime import limits

Key = tuple[str, str]  # A model file in the archive, and an object's id in it.
_NOT_THE_OBJECT = ("support", "solidsupport", "other")
_PRUSA_VOLUMES = "metadata/slic3r_pe_model.config"


class _Model:
    """One model file, parsed as a stream: a tree would take ten times the geometry's memory."""

    def __init__(self, archive: ZipFile, members: dict[str, str], path: str) -> None:
        if path not in members:
            raise ReadError(f"the file is damaged: the archive lacks {path}")
        size = archive.getinfo(members[path]).file_size
        limits.check(size, limits.LOADED_BYTES, "bytes after decompression")
        self.path = path
        self.meshes: dict[str, tuple[array, array]] = {}
        self.components: dict[str, list[tuple[Key, np.ndarray]]] = {}
        self.build: list[tuple[Key, np.ndarray]] = []
        self._vertices, self._corners, self._placed = array("d"), array("q"), self.build
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._element
        with archive.open(members[path]) as file:
            parser.ParseFile(file)

    def _element(self, tag: str, fields: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        if tag == "triangle":
            self._corners.extend((int(fields["v1"]), int(fields["v2"]), int(fields["v3"])))
        elif tag == "vertex":
            self._vertices.extend((float(fields["x"]), float(fields["y"]), float(fields["z"])))
        elif tag == "object":
            self._vertices, self._corners, self._placed = array("d"), array("q"), []
            self.components[fields["id"]] = self._placed
            if fields.get("type") not in _NOT_THE_OBJECT:
                self.meshes[fields["id"]] = self._vertices, self._corners
        elif tag in ("component", "item"):
            path = next((v for name, v in fields.items() if name.endswith(":path")), self.path)
            matrix = np.eye(4)
            if "transform" in fields:
                matrix[:3] = np.array(fields["transform"].split(), float).reshape(4, 3).T
            target = self.build if tag == "item" else self._placed
            target.append(((_member_key(path), fields["objectid"]), matrix))


def read(source: OpenFile) -> Iterator[Shape]:
    """The objects on the build plate, without supports and modifiers. The format is Z-up."""
    with open_archive(source) as archive:
        members = {_member_key(name): name for name in archive.namelist()}
        root = _root_path(archive, members)
        models = {root: _Model(archive, members, root)}
        modifiers = _modifiers(archive, members)

        def model_of(key: Key) -> _Model:
            if key[0] not in models:
                models[key[0]] = _Model(archive, members, key[0])
            if key[1] not in models[key[0]].components:
                raise ReadError(
                    f"the file is damaged: it refers to object {key[1]}, which it lacks"
                )
            return models[key[0]]

        uses = list(walk(models[root].build, lambda key: model_of(key).components[key[1]]))
    parts = {}
    for key in dict(uses):
        if mesh := models[key[0]].meshes.get(key[1]):
            vertices, faces = (np.asarray(values).reshape(-1, 3) for values in mesh)
            kept = np.ones(len(faces), bool)
            for span in modifiers.get(key[1], ()):
                kept[span] = False
            parts[key] = Part(vertices, [separate_triangles(faces[kept])])
    yield scene_shape([(parts[key], matrix) for key, matrix in uses if key in parts], "z")


def _member_key(path: str) -> str:
    return unquote(path).replace("\\", "/").lstrip("/").lower()


def _small_xml(archive: ZipFile, name: str) -> ElementTree.Element:
    size = archive.getinfo(name).file_size
    limits.check(size, limits.EXPANSION_FREE_BYTES, "bytes after decompression")
    return ElementTree.fromstring(archive.read(name))


def _root_path(archive: ZipFile, members: dict[str, str]) -> str:
    for relation in _small_xml(archive, members["_rels/.rels"]) if "_rels/.rels" in members else ():
        if re.search(r"/3dmodel$", relation.get("Type", "")):
            return _member_key(relation.attrib["Target"])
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
