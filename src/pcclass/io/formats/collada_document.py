"""A COLLADA document: its references, its arrays of numbers and its materials."""

from contextlib import suppress
from functools import partial
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from pcclass.errors import ReadError
from pcclass.io.lines import Lines, opening
from pcclass.io.materials import BROKEN, Folder, Material, Textures, to_srgb
from pcclass.io.opening import OpenFile
from pcclass.runtime import limits


class Document:
    """An opened .dae, without the namespaces of its tags."""

    def __init__(self, source: OpenFile) -> None:
        limits.check(source.size, limits.LOADED_BYTES, "bytes in a file of this format")
        try:
            # As text, because names often do not keep to the encoding that the file declares.
            self.root = ElementTree.fromstring(opening(source, source.size).strip("\0 \t\r\n"))
        except ElementTree.ParseError as error:
            raise ReadError(
                f"the file is cut short or is not COLLADA: see its line {error.position[0]}"
            ) from None
        # Exporters reuse an id for things of different kinds, such as a node and its geometry.
        self._by_id: dict[tuple[str, str], Element] = {}
        for element in self.root.iter():
            element.tag = element.tag.rpartition("}")[2]
            if "id" in element.attrib:
                self._by_id.setdefault((element.tag, element.attrib["id"]), element)
        self._folder, self._textures = Folder(source.folder), Textures()
        self._sources: dict[Element, np.ndarray] = {}

    def target(self, url: str, *tags: str) -> Element:
        """The element, of one of `tags`, that `url` names."""
        if "#" in url[1:] and not url.startswith("#"):
            raise ReadError(f"the file refers to another file, which is not read: {url[:100]}")
        name = url.removeprefix("#")
        for key in ((tag, spelt) for tag in tags for spelt in (name, unquote(name))):
            if key in self._by_id:
                return self._by_id[key]
        raise ReadError(f"the file refers to {url[:100]}, which it lacks")

    def values(self, field: Element, width: int) -> np.ndarray:
        """The rows (n, width) of the source that an input names."""
        source = self.target(field.attrib["source"], "source")
        if source not in self._sources:
            self._sources[source] = self._rows(source, width)
        return self._sources[source]

    def _rows(self, source: Element, width: int) -> np.ndarray:
        accessor = source.find("technique_common/accessor")
        layout = {} if accessor is None else accessor.attrib
        array = next((child for child in source if child.tag.endswith("_array")), None)
        if array is None and "source" in layout:
            array = self.target(layout["source"], "float_array", "int_array")
        values = numbers(None if array is None else array.text)[int(layout.get("offset", 0)) :]
        # A param without a name is one to pass over, unless the writer names none of them.
        params = source.findall("technique_common/accessor/param")
        named = [place for place, param in enumerate(params) if param.get("name")]
        places = named[:width] if len(named) > 1 else list(range(width))
        stride = int(layout.get("stride", 0)) or max(len(params), width)
        rows = values[np.arange(0, len(values) - places[-1], stride)[:, None] + places]
        return np.pad(rows, [(0, 0), (0, width - len(places))])

    def material(self, url: str) -> Material:
        """The diffuse colour or texture of the material that `url` names."""
        with suppress(BROKEN):
            (instance,) = self.target(url, "material").iterfind("instance_effect")
            effect = self.target(instance.attrib["url"], "effect")
            shading = effect.findall("profile_COMMON/technique/*/diffuse/*")
            (base, *_) = shading or effect.findall("profile_COMMON/technique/constant/emission/*")
            if base.tag == "texture":
                return Material(None, self._texture(effect, base.attrib["texture"]))
            colour = np.nan_to_num(numbers(base.text)[:3].reshape(3)).clip(0, 1)
            # Blender writes linear colours, and other programs sRGB.
            is_linear = "Blender" in self.root.findtext("asset/contributor/authoring_tool", "")
            return Material(to_srgb(colour) if is_linear else colour)
        return Material()

    def _texture(self, effect: Element, sampler: str) -> np.ndarray | None:
        # A sampler names a surface, which names an image. Writers leave out either step.
        name, params = sampler, {param.get("sid"): param for param in effect.iter("newparam")}
        for _ in range(2):
            for step in params[name].iterfind("*/*") if name in params else ():
                if step.tag in ("source", "init_from", "instance_image"):
                    name = step.get("url") or (step.text or "").strip()
        image = self.target(name, "image")
        path = (image.findtext("init_from/ref") or image.findtext("init_from", "")).strip()
        cuts_out = effect.find(".//transparent/texture") is not None
        return self._textures.get(path, partial(self._folder.read, path), 0 if cuts_out else None)


def numbers(text: str | None) -> np.ndarray:
    """The numbers in an element's text, as float64."""
    lines = Lines.of(text or "")
    return lines.numbers(lines.every_word)


def integers(text: str | None) -> np.ndarray:
    """The whole numbers in an element's text, as int64."""
    lines = Lines.of(text or "")
    return lines.integers(lines.every_word)
