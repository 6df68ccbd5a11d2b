"""Surfaces as triangles with their appearance, and drawing points uniformly from them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from pcclass.clouds.cleaning import with_spares, without_strays
from pcclass.clouds.cloud import Cloud, join
from pcclass.errors import ReadError
from pcclass.runtime import limits


@dataclass(frozen=True)
class Triangles:
    """A block of a mesh, with at most one texture and one name."""

    corners: np.ndarray  # (T, 3 corners, 3) in the file's units.
    colours: np.ndarray | None = None  # (T, 3 corners, 3) float32 sRGB from 0 to 1.
    texture: np.ndarray | None = None  # (H, W, 4) uint8 RGBA. It multiplies `colours`.
    uv: np.ndarray | None = None  # (T, 3 corners, 2) float32: right and down, repeating.
    part: str | None = None  # The name of its node, object or group.
    fields: dict[str, np.ndarray] = field(default_factory=dict)  # Each (T, 3 corners, ...).
    clockwise: np.ndarray | None = None  # (T,) which wind the other way round their normal.
    # Where a block was split by texture or name: (T,) positions in the whole. The piece that holds
    # position 0 comes first. Sampling joins the pieces, so that appearance never moves a sample.
    rows: np.ndarray | None = None


@dataclass(frozen=True)
class Mesh:
    """The surface of one object. `index` and `upright` are as in a `Cloud`."""

    blocks: list[Triangles]
    index: int | None = None
    upright: bool = False


def sample_mesh(mesh: Mesh, count: int, seed: int = 0, *, attributes: bool = True) -> Cloud:
    """`count` points of the surface, with normals and any colours unless `attributes` is off."""
    cloud = sample_surface(mesh.blocks, count, seed, attributes=attributes)
    return replace(cloud, index=mesh.index, upright=mesh.upright)


def sample_surface(
    blocks: Iterable[Triangles], count: int, seed: int, *, attributes: bool = False
) -> Cloud:
    """`count` points in random order, drawn by area in one pass over the blocks."""
    rng = np.random.default_rng(seed)
    drawn = with_spares(count)
    samples: Cloud | None = None
    total_area, seen = 0.0, 0
    for pieces in _split_blocks(blocks):
        corners, order = _joined(pieces)
        seen += len(corners)
        limits.check(seen, limits.TRIANGLES, "triangles")
        triangles = _corner_and_edges(corners)
        areas = np.cumsum(_doubled_areas(triangles))
        if areas[-1] == 0:
            continue
        total_area += areas[-1]
        # The block takes over its share, by area, of the samples drawn so far.
        share = min(drawn, int(drawn * (areas[-1] / total_area) + rng.random()))
        if not share:
            continue
        kept = _spread(len(samples.points) if samples else 0, drawn - share, rng)
        counts, first, second = _stratified(areas, share, rng)
        corner, first_edge, second_edge = triangles.repeat(counts, axis=2)
        new = Cloud((corner + first * first_edge + second * second_edge).T)
        if attributes:
            weights = np.stack([1 - first - second, first, second], axis=1)
            chosen = (np.arange(len(counts)) if order is None else order).repeat(counts)
            new = Cloud(new.points, _attributes_in(pieces, chosen, weights))
        samples = join([samples.take(kept), new]) if samples else new
    if samples is None:
        raise no_surface()
    samples = without_strays(samples)
    samples = samples.take(rng.permutation(_spread(len(samples.points), count, rng)))
    return Cloud(np.ascontiguousarray(samples.points), samples.attributes)


def with_area(block: Triangles) -> np.ndarray:
    """Which of the triangles have a finite area above zero, (T,)."""
    return _doubled_areas(_corner_and_edges(block.corners)) > 0


def no_surface() -> ReadError:
    """The error for a mesh whose faces are all flat or not finite."""
    return ReadError("the mesh has no surface: no face has a finite area above zero")


def _split_blocks(blocks: Iterable[Triangles]) -> Iterator[list[Triangles]]:
    """The pieces of each block as it was read."""
    pieces: list[Triangles] = []
    for block in blocks:
        if not len(block.corners):
            continue
        if pieces and (block.rows is None or block.rows[0] == 0):
            yield pieces
            pieces = []
        if block.rows is None:
            yield [block]
        else:
            pieces.append(block)
    if pieces:
        yield pieces


def _joined(pieces: list[Triangles]) -> tuple[np.ndarray, np.ndarray | None]:
    """The pieces' corners in the file's order, and where each lies among the pieces, end to end."""
    if len(pieces) == 1:
        return pieces[0].corners, None
    order = np.argsort(np.concatenate([p.rows for p in pieces if p.rows is not None]))
    return np.concatenate([piece.corners for piece in pieces]).take(order, axis=0), order


def _corner_and_edges(corners: np.ndarray) -> np.ndarray:
    """(T, 3, 3) -> (3, 3, T): a corner of each triangle, and the two edges that leave it."""
    triangles = corners.transpose(1, 2, 0).astype(np.float64, order="C")
    triangles[1:] -= triangles[0]
    return triangles


def _doubled_areas(triangles: np.ndarray) -> np.ndarray:
    _, (ax, ay, az), (bx, by, bz) = triangles
    areas = np.sqrt((ay * bz - az * by) ** 2 + (az * bx - ax * bz) ** 2 + (ax * by - ay * bx) ** 2)
    return np.where(np.isfinite(areas), areas, 0.0)


def _stratified(
    cumulative_areas: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A point from each of `count` equal slices of the area, so no part is missed by chance.

    Gives how many each triangle has, (T,), and how far each lies along the two edges, (count,).
    """
    # Each slice draws its own position: equal steps would fall in line with a regular mesh's rows.
    positions = (np.arange(count) + rng.random(count)) * (cumulative_areas[-1] / count)
    ends = np.searchsorted(positions, cumulative_areas)
    ends[cumulative_areas == cumulative_areas[-1]] = count  # Whatever the rounding.
    reach, side = np.sqrt(rng.random(count)), rng.random(count)
    side *= reach
    ends[1:] -= ends[:-1].copy()
    return ends, reach - side, side


def _spread(total: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` evenly spaced indices below `total`."""
    positions = (np.arange(count) + rng.random()) * (total / max(count, 1))
    return np.minimum(positions.astype(np.intp), total - 1)


def _attributes_in(
    pieces: list[Triangles], chosen: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """The attributes of points in the triangles `chosen` (n,) of the pieces laid end to end."""
    order = np.argsort(chosen, kind="stable")
    starts = np.cumsum([0, *(len(piece.corners) for piece in pieces)])
    groups = np.split(order, np.searchsorted(chosen[order], starts[1:-1]))
    blocks = [
        Cloud(weights[group], _attributes_at(piece, chosen[group] - start, weights[group]))
        for piece, start, group in zip(pieces, starts, groups, strict=False)
    ]
    return join(blocks).take(np.argsort(order)).attributes


def _attributes_at(
    block: Triangles, rows: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """The attributes in the triangles `rows` (n,), at the corners' `weights` (n, 3)."""

    def blended(values: np.ndarray) -> np.ndarray:
        return np.einsum("nc,nci->ni", weights, values.take(rows, axis=0))

    # Labels cannot be blended, so a point has the fields of its nearest corner.
    attributes = {name: v[rows, weights.argmax(axis=1)] for name, v in block.fields.items()}
    _, first, second = _corner_and_edges(block.corners.take(rows, axis=0))
    normals = np.cross(first, second, axis=0).T
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    if block.clockwise is not None:
        normals[block.clockwise[rows]] *= -1
    attributes["normal"] = normals.astype(np.float32)
    colour = None if block.colours is None else blended(block.colours)
    if block.texture is not None and block.uv is not None:
        size = np.array(block.texture.shape[1::-1])
        column, row = (np.floor(blended(block.uv) % 1 * size).astype(np.intp) % size).T
        colour = block.texture[row, column, :3] / 255 * (1 if colour is None else colour)
    if colour is not None:
        attributes["colour"] = colour.clip(0, 1).astype(np.float32)
    return attributes
