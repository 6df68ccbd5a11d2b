"""Wavefront MTL: the materials of an OBJ."""

import posixpath
import re
from contextlib import suppress
from functools import partial

import numpy as np

from pcclass.io.lines import decoded
from pcclass.io.materials import BROKEN, Folder, Material, Textures, missing_texture, to_srgb

_STATEMENT = re.compile(r"(?im)^[ \t]*(newmtl|Kd|map_Kd|map_d)\b[ \t]*([^\r\n]*)")
_OPTION = re.compile(r"-(\w+)((?:\s+(?:[-+.\d]+(?:e[-+]?\d+)?|on|off|[rgbmlz])(?=\s))+)\s+")


class Library:
    """The materials of the MTL files that an OBJ names. Images are read when first used."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._textures = folder, Textures()
        self._statements: dict[str, dict[str, str]] = {}

    def add(self, name: str) -> bool:
        """Take in an MTL file, and say whether it was found."""
        try:
            text = decoded(self._folder.read(name)).replace("\r", "\n")
        except BROKEN:
            return False
        shared = {"folder": posixpath.dirname(name.replace("\\", "/"))}
        if text.startswith("# Blender"):  # It writes linear colours, and other programs sRGB.
            shared["linear"] = "yes"
        statements: dict[str, str] = {}
        for keyword, rest in _STATEMENT.findall(text):
            if keyword.lower() == "newmtl":
                statements = self._statements.setdefault(rest.strip(), dict(shared))
            else:
                statements.setdefault(keyword.lower(), rest.strip())
        return True

    def material(self, name: str | None) -> tuple[Material, np.ndarray]:
        """A material, and its texture's scale and offset, (2, 2). None names the only material."""
        if name is None and len(self._statements) == 1:
            (name,) = self._statements
        statements = self._statements.get(name or "", {})
        colour, placement = None, np.array([[1.0, 1.0], [0.0, 0.0]])
        with suppress(KeyError, ValueError):
            channels = np.broadcast_to(_numbers(statements["kd"].partition("#")[0])[:3], 3)
            channels = channels / (255 if channels.max() >= 2 else 1)
            colour = to_srgb(channels) if "linear" in statements else channels.clip(0, 1)
        if not statements.get("map_kd"):
            return Material(colour), placement
        texture, options = self._image(statements, "map_kd")
        if texture is None:
            return missing_texture(colour), placement
        for row, option in enumerate("so"):
            with suppress(KeyError, ValueError):
                values = _numbers(options[option])[:2]
                placement[row, : len(values)] = values
        # Exporters write a default grey or a black beside a texture, which is not to dim it.
        return Material(None, texture), placement

    def _image(
        self, statements: dict[str, str], keyword: str
    ) -> tuple[np.ndarray | None, dict[str, str]]:
        name, options = statements[keyword], {}
        while option := _OPTION.match(name):
            name, options[option[1]] = name[option.end() :], option[2]
        path = f"{statements['folder']}/{name.strip(chr(34))}"
        cutoff = 0 if "map_d" in statements else None
        return self._textures.get(path, partial(self._folder.read, path), cutoff), options


def _numbers(text: str) -> np.ndarray:
    return np.nan_to_num(np.array(text.replace(",", ".").split(), np.float64))
