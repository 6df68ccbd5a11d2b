"""Gaussian splats in a PLY file, plain or in SuperSplat's compressed form, as points."""

from collections.abc import Iterable, Iterator

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.errors import ReadError
from pcclass.io.formats.ply_body import Element, Rows

_FAINTEST = 0.08  # Fainter splats are haze and no surface. Training starts them all at 0.1.
_ZERO_ORDER = 0.28209479  # The constant spherical harmonic.
_CHUNK_ROWS = 256
_POSITION_BITS = (11, 10, 11)


def are_splats(vertex: Element) -> bool:
    """Whether the vertices are uncompressed splats."""
    return bool(vertex.find("opacity") and (vertex.find("f_dc_0") or vertex.find("scale_0")))


def visible(blocks: Iterable[tuple[Rows, Cloud]], vertex: Element) -> Iterator[Cloud]:
    """The splats that can be seen. Their colour is the part that no viewpoint changes."""
    opacity = next(field for field in vertex.properties if field.name == "opacity")

    def with_opacity(rows: Rows, cloud: Cloud) -> tuple[Cloud, np.ndarray]:
        fields, names = dict(cloud.attributes), [f"f_dc_{channel}" for channel in range(3)]
        if all(name in fields for name in names):
            harmonics = np.column_stack([fields.pop(name) for name in names])
            fields["colour"] = (0.5 + _ZERO_ORDER * harmonics).clip(0, 1)
        return Cloud(cloud.points, fields), 1 / (1 + np.exp(-rows.numbers(opacity).astype("f4")))

    return _without_haze(with_opacity(*block) for block in blocks)


def unpacked(
    blocks: Iterable[Rows], vertex: Element, chunks: dict[str, np.ndarray], with_colour: bool
) -> Iterator[Cloud]:
    """The visible ones of compressed splats, whose values are fractions of their chunk's range."""
    position = next(field for field in vertex.properties if field.name == "packed_position")
    colour = vertex.find("packed_color")

    def within(fractions: np.ndarray, names: str, chunk: np.ndarray) -> np.ndarray:
        if f"min_{names[0]}" not in chunks:  # Older files have no ranges for colours.
            return fractions
        low, high = (
            np.column_stack([chunks[f"{end}_{name}"][chunk] for name in names])
            for end in ("min", "max")
        )
        return low + fractions * (high - low)

    def with_opacity() -> Iterator[tuple[Cloud, np.ndarray]]:
        start = 0
        for rows in blocks:
            fractions = _fractions(rows.values(position), _POSITION_BITS)
            chunk = np.arange(start, start + len(fractions)) // _CHUNK_ROWS
            start += len(fractions)
            rgba = _fractions(rows.values(colour), (8,) * 4) if colour else np.ones((len(chunk), 4))
            fields = {"colour": within(rgba[:, :3], "rgb", chunk).clip(0, 1)} if with_colour else {}
            yield Cloud(within(fractions, "xyz", chunk), fields), rgba[:, 3]

    return _without_haze(with_opacity())


def _fractions(packed: np.ndarray, bits: tuple[int, ...]) -> np.ndarray:
    """Words (n,) -> (n, len(bits)) from 0 to 1, the first from the highest bits."""
    largest = (1 << np.array(bits)) - 1
    return ((packed.astype(np.int64)[:, None] >> (32 - np.cumsum(bits))) & largest) / largest


def _without_haze(blocks: Iterable[tuple[Cloud, np.ndarray]]) -> Iterator[Cloud]:
    total = seen = 0
    for cloud, opacity in blocks:
        kept = np.flatnonzero(opacity >= _FAINTEST)
        total, seen = total + len(opacity), seen + len(kept)
        yield cloud.take(kept)
    if total and not seen:
        raise ReadError("all of the file's splats are transparent")
