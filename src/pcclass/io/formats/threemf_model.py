"""One model file of a 3MF, parsed as a stream, since a tree would take ten times the memory."""

from array import array
from dataclasses import dataclass, field
from typing import IO
from urllib.parse import unquote
from xml.parsers import expat

import numpy as np

from pcclass.errors import ReadError

Key = tuple[str, str]  # A model file in the archive, and a resource's id in it.
Fields = dict[str, str]

_GROUPS = ("basematerials", "colorgroup", "texture2dgroup", "multiproperties", "texture2d")
_ENTRIES = ("base", "color", "tex2coord", "multi")
# Words in the namespaces of the extensions that are followed, or that leave the geometry alone.
_UNDERSTOOD = ("production", "material", "beamlattice", "slice", "trianglesets", "bambulab")


@dataclass
class Object:
    """An object as the file has it. Each array holds its rows end to end."""

    fields: Fields
    vertices: array = field(default_factory=lambda: array("d"))
    corners: array = field(default_factory=lambda: array("q"))
    # A triangle's group of colours, and its three corners' entries there; -1 for none.
    properties: array = field(default_factory=lambda: array("q"))
    components: list[tuple[Key, np.ndarray]] = field(default_factory=list)
    lattice: Fields = field(default_factory=dict)
    beams: array = field(default_factory=lambda: array("d"))  # Two vertices, and two radii.


@dataclass
class Group:
    """A resource of colours, texture coordinates or mixtures of them, or a texture."""

    tag: str
    fields: Fields
    entries: list[Fields] = field(default_factory=list)


@dataclass
class Slices:
    """The x and y of the vertices of a stack of slices, and the stacks that it includes."""

    vertices: array = field(default_factory=lambda: array("d"))
    included: list[Key] = field(default_factory=list)


class Model:
    """The resources and the build plate of the model file at `path`."""

    def __init__(self, file: IO[bytes], path: str, with_colours: bool) -> None:
        self.objects: dict[str, Object] = {}
        self.groups: dict[int, Group] = {}
        self.stacks: dict[str, Slices] = {}
        self.build: list[tuple[Key, np.ndarray]] = []
        self._path, self._with_colours = path, with_colours
        self._object, self._group, self._stack = Object({}), Group("", {}), Slices()
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._element
        try:
            parser.ParseFile(file)
        except expat.ExpatError as error:
            raise ReadError(f"the XML of {path} is not valid at line {error.lineno}") from None

    def _element(self, tag: str, fields: Fields) -> None:
        tag, current = tag.rpartition(":")[2], self._object
        if tag == "triangle":
            current.corners.extend((int(fields["v1"]), int(fields["v2"]), int(fields["v3"])))
            if self._with_colours and self.groups:
                current.properties.extend(_properties(fields, current.fields))
        elif tag == "vertex" and "z" in fields:
            current.vertices.extend((float(fields["x"]), float(fields["y"]), float(fields["z"])))
        elif tag == "vertex":
            self._stack.vertices.extend((float(fields["x"]), float(fields["y"])))
        elif tag == "beam":
            radius = fields.get("r1", current.lattice["radius"])
            values = fields["v1"], fields["v2"], radius, fields.get("r2", radius)
            current.beams.extend(map(float, values))
        elif tag in _ENTRIES and self._with_colours:
            self._group.entries.append(fields)
        elif tag != "segment":
            self._resource(tag, fields)

    def _resource(self, tag: str, fields: Fields) -> None:
        plain = {name.rpartition(":")[2]: value for name, value in fields.items()}
        if tag == "object":
            self._object = self.objects[fields["id"]] = Object(plain)
        elif tag in ("component", "item"):
            matrix = np.eye(4)
            if "transform" in fields:
                matrix[:3] = np.array(fields["transform"].split(), float).reshape(4, 3).T
            target = self.build if tag == "item" else self._object.components
            target.append(((member_key(plain.get("path", self._path)), fields["objectid"]), matrix))
        elif tag == "beamlattice":
            self._object.lattice = plain
        elif tag == "slicestack":
            self._stack = self.stacks[fields["id"]] = Slices()
        elif tag == "sliceref":
            self._stack.included.append((member_key(plain["slicepath"]), plain["slicestackid"]))
        elif tag in _GROUPS:
            self._group = self.groups[_index(fields.get("id"))] = Group(tag, fields)
        elif tag == "model":
            for prefix in fields.get("requiredextensions", "").split():
                namespace = fields.get(f"xmlns:{prefix}", prefix)
                if not any(word in namespace for word in _UNDERSTOOD):
                    raise ReadError(
                        f"the file requires the 3MF extension {namespace[:100]!r}, which is not "
                        "supported; export it as a plain mesh"
                    )


def member_key(path: str) -> str:
    """One spelling of a path within the archive."""
    return unquote(path).replace("\\", "/").lstrip("/").lower()


def _properties(triangle: Fields, owner: Fields) -> tuple[int, ...]:
    if "p1" not in triangle:
        return _index(owner.get("pid")), *(_index(owner.get("pindex", "0")),) * 3
    entries = (_index(triangle.get(corner, triangle["p1"])) for corner in ("p1", "p2", "p3"))
    return _index(triangle.get("pid", owner.get("pid"))), *entries


def _index(text: str | None) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 12 else -1
