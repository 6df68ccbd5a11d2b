"""From the fields that a file names to coordinates, and to colour, normal and intensity."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from pcclass.io.arrays import no_coordinates
from pcclass.io.columns import Columns, named_columns

# Each spelling is three fields or one, named in lower case and without separators.
_COLOURS = (
    *(
        [prefix + channel for channel in ("red", "green", "blue")]
        for prefix in ("", "diffuse", "color", "colour")
    ),
    *([prefix + channel for channel in "rgb"] for prefix in ("", "color", "colour")),
    ["rf", "gf", "bf"],  # CloudCompare's names for fractions.
    *([name] for name in ("colour", "colours", "color", "colors", "rgb", "rgba")),
)
_NORMALS = (
    *([prefix + axis for axis in "xyz"] for prefix in ("n", "normal", "normals")),
    ["normal"],
    ["normals"],
)
_INTENSITIES = (["intensity"], ["intensities"], ["scalarintensity"])


def axes_among(names: Sequence[str]) -> Columns:
    """Which fields are x, y and z, or else have names such as longitude or easting."""
    folded = [name.lower() for name in names]
    if set(folded) >= set("xyz"):
        return Columns(tuple(map(folded.index, "xyz")))
    if names and (columns := named_columns(names)):
        return columns
    raise no_coordinates()


def attributes_of(fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The attributes of a whole cloud whose fields, other than x, y and z, have a row a point.

    Fields that spell a colour become "colour", (n, 3) float32 from 0 to 1; normals become
    "normal" (n, 3), and an intensity "intensity". The others keep their names and types.
    """
    rest = dict(fields)
    attributes = {}
    if (colour := _take(rest, _COLOURS, 3)) is not None:
        attributes["colour"] = unit_colours(colour[:, :3])
    elif (packed := _take(rest, (["rgb"], ["rgba"]), 1)) is not None:
        attributes["colour"] = _unpacked(packed)
    if "colour" in attributes and not attributes["colour"].any():
        del attributes["colour"]  # Scanners without a camera leave the fields at zero.
    if (normal := _take(rest, _NORMALS, 3)) is not None:
        attributes["normal"] = normal[:, :3].astype(np.float32)
    if (intensity := _take(rest, _INTENSITIES, 1)) is not None:
        attributes["intensity"] = intensity
    for name, values in rest.items():
        # These two names promise three values a point.
        attributes[f"{name}_" if name in ("colour", "normal") else name] = values
    return attributes


def unit_colours(channels: np.ndarray) -> np.ndarray:
    """Colours as float32 from 0 to 1.

    Their largest value tells their depth, since files keep 8-bit colours in fields of any type.
    """
    if channels.dtype == np.int8:
        channels = channels.view(np.uint8)
    values = np.nan_to_num(channels.astype(np.float32), posinf=0, neginf=0)
    largest = values.max(initial=0)
    if channels.dtype.kind != "f" or largest >= 2:
        values /= 255 if largest < 256 else 65535 if largest < 65536 else 2.0**32
    return values.clip(0, 1)


def _take(
    fields: dict[str, np.ndarray], spellings: tuple[list[str], ...], width: int
) -> np.ndarray | None:
    """Remove the first spelling that `fields` has, and give it as (n,), or (n, 3 or 4)."""
    names = {re.sub(r"[\W_]", "", name.lower()): name for name in reversed(fields)}
    for spelling in spellings:
        if not all(name in names for name in spelling):
            continue
        found = [fields[names[name]] for name in spelling]
        values = np.column_stack(found)
        if values.dtype.kind in "fiu" and values.shape[1:] in ([(1,)], [(3,), (4,)])[width > 1]:
            for name in spelling:
                del fields[names[name]]
            return values if width > 1 else values[:, 0]
    return None


def _unpacked(packed: np.ndarray) -> np.ndarray:
    """The Point Cloud Library keeps a colour in the low three bytes of an integer or a float32."""
    if packed.dtype == np.float32 or (packed.dtype.kind == "f" and (packed % 1).any()):
        packed = packed.astype(np.float32).view(np.uint32)
    return unit_colours((packed.astype(np.int64)[:, None] >> [16, 8, 0]) & 255)


def as_declared(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Numbers that were read from text, in the type that their header gives if they fit it."""
    cast = values.astype(dtype)
    return cast if dtype.kind == "f" or (cast == values).all() else values
