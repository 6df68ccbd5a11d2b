"""The colours and textures of a glTF's primitives."""

from contextlib import suppress
from functools import partial

import numpy as np

from pcclass.io.formats.gltf_buffers import Asset, Json
from pcclass.io.materials import BROKEN, Material, Textures, missing_texture, to_srgb
from pcclass.io.meshes import Indexed, Paint

_CLAMPED = 33071
_BLACK = 0.01


class Materials:
    """An asset's materials, each read when first used."""

    def __init__(self, asset: Asset) -> None:
        self._asset, self._textures = asset, Textures()

    def attributes(self, primitive: Json) -> tuple[str, ...]:
        """The names of the primitive's attributes that its paint needs."""
        with suppress(BROKEN):
            if reference := self._base(primitive)[1]:
                return "COLOR_0", _uv_name(reference)
        return ("COLOR_0",)

    def paint(self, primitive: Json, attributes: dict[str, np.ndarray]) -> Paint:
        """The primitive's base colour, given those of its `attributes` that could be read."""
        with suppress(BROKEN):
            return self._paint(primitive, attributes)
        return Paint()

    def _paint(self, primitive: Json, attributes: dict[str, np.ndarray]) -> Paint:
        factor, reference, cutoff = self._base(primitive)
        material, uv = Material(None if factor is None else to_srgb(factor)), None
        if reference:
            material = missing_texture(material.colour)
            with suppress(BROKEN):
                texture = self._asset.item("textures", reference["index"])
                if (image := self._image(texture, cutoff)) is not None:
                    material = Material(None if factor is None else to_srgb(factor), image)
                    uv = Indexed(self._placed(attributes[_uv_name(reference)], reference, texture))
        if (tint := _vertex_colours(attributes)) is None:
            return Paint(None, uv, [material])
        colours = Indexed(to_srgb(tint if factor is None else tint * factor))
        return Paint(colours, uv, [material._replace(colour=None)])

    def _base(self, primitive: Json) -> tuple[np.ndarray | None, Json | None, float | None]:
        """The linear base colour, the reference to its texture, and its cutoff for alpha."""
        if "material" not in primitive:
            return None, None, None
        material = self._asset.item("materials", primitive["material"])
        base = material.get("pbrMetallicRoughness", {})
        factor, reference = base.get("baseColorFactor"), base.get("baseColorTexture")
        if glossy := material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness"):
            factor = glossy.get("diffuseFactor", factor)
            reference = glossy.get("diffuseTexture", reference)
        if not reference and factor is not None and max(factor[:3]) < _BLACK:
            # Scans that are not to be lit often glow instead.
            factor = material.get("emissiveFactor", factor)
            reference = material.get("emissiveTexture")
        cutoffs = {"MASK": material.get("alphaCutoff", 0.5) or None, "BLEND": 0}
        colour = np.array((factor or (1, 1, 1))[:3], np.float32).reshape(3)
        return colour, reference, cutoffs.get(material.get("alphaMode", ""))

    def _image(self, texture: Json, cutoff: float | None) -> np.ndarray | None:
        for choice in texture, *texture.get("extensions", {}).values():  # WebP, for example.
            if (index := choice.get("source")) is not None:
                image = self._textures.get(index, partial(self._asset.image, index), cutoff)
                if image is not None:
                    return image
        return None

    def _placed(self, uv: np.ndarray, reference: Json, texture: Json) -> np.ndarray:
        uv = uv.reshape(len(uv), 2).astype(np.float32)
        if placement := _placement(reference):
            cosine, sine = (f(placement.get("rotation", 0)) for f in (np.cos, np.sin))
            uv = (uv * placement.get("scale", 1)) @ np.array([[cosine, -sine], [sine, cosine]])
            uv += placement.get("offset", 0)
        sampler = self._asset.item("samplers", texture["sampler"]) if "sampler" in texture else {}
        for axis, wrap in enumerate(("wrapS", "wrapT")):
            if sampler.get(wrap) == _CLAMPED:
                uv[:, axis] = uv[:, axis].clip(0, 0.9999)
        return uv


def _placement(reference: Json) -> Json:
    return reference.get("extensions", {}).get("KHR_texture_transform", {})


def _uv_name(reference: Json) -> str:
    return f"TEXCOORD_{_placement(reference).get('texCoord', reference.get('texCoord', 0))}"


def _vertex_colours(attributes: dict[str, np.ndarray]) -> np.ndarray | None:
    """The linear colours (V, 3) of the vertices, if they have any."""
    if "COLOR_0" not in attributes:
        return None
    colours = attributes["COLOR_0"][:, :3].reshape(len(attributes["POSITION"]), 3)
    if colours.dtype.kind != "f":  # Its accessor fails to say that it is normalised.
        colours = colours / np.iinfo(colours.dtype).max
    # Artists also paint masks there for their own shaders: black, with a few whites or greys.
    is_mask = not np.ptp(colours, axis=1).any() and (colours[:, 0] == 0).mean() > 0.5
    return None if is_mask else colours
