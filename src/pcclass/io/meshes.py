"""Turning indexed polygons into triangles that cover exactly the same area."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.errors import ReadError
from pcclass.io.shapes import Axis, Points, Shape, Surface
from pcclass.runtime import limits
from pcclass.runtime.limits import in_blocks


class Polygons(NamedTuple):
    """Faces of any size, one after another."""

    corners: np.ndarray  # (sum of sizes,) vertex indices, from 0.
    sizes: np.ndarray  # (F,)


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`arange(start, start + size)` for each pair, joined."""
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


def separate_triangles(corners: np.ndarray) -> Polygons:
    """Every three corners as a face."""
    if corners.size % 3:
        raise ReadError("the file is damaged: a list of triangles ends within a triangle")
    return Polygons(corners.ravel(), np.broadcast_to(np.intp(3), corners.size // 3))


def strip(corners: np.ndarray) -> Polygons:
    """The triangles of a strip. An index of -1 begins a new one."""
    triples = np.stack([corners[:-2], corners[1:-1], corners[2:]], axis=1)
    return separate_triangles(triples[(triples != -1).all(axis=1)])


def fan(corners: np.ndarray) -> Polygons:
    """The triangles of a fan round the first corner."""
    hub = np.repeat(corners[:1], len(corners[2:]))
    return separate_triangles(np.stack([hub, corners[1:-1], corners[2:]], axis=1))


def with_holes(vertices: np.ndarray, rings: list[np.ndarray]) -> Polygons:
    """The triangles of the polygon whose outline is the first ring and whose holes are the rest."""
    corners = np.concatenate(rings)
    check_indices(corners, len(vertices))
    limits.check(len(corners), limits.POLYGON_CORNERS, "corners in a face")
    spokes = vertices[rings[0]] - vertices[corners[0]]
    normal = np.cross(spokes[:-1], spokes[1:]).sum(axis=0)
    return separate_triangles(corners[_clip_ears(vertices[corners], normal, list(map(len, rings)))])


def mesh_or_points(vertices: list[np.ndarray], faces: list[Polygons]) -> Shape:
    """The surface of `faces` over blocks of (V, 3) vertices, or the vertices if there is none."""
    if not any((block.sizes >= 3).any() for block in faces):
        return Points(map(Cloud, vertices))
    return Surface(triangles(np.concatenate(vertices or [np.empty((0, 3))]), faces))


def triangles(vertices: np.ndarray, faces: Iterable[Polygons]) -> Iterator[np.ndarray]:
    """Blocks of (T, 3, 3) triangles. Faces of under three corners have no area and are left out."""
    for corners, sizes in faces:
        check_indices(corners, len(vertices))
        limits.check(sizes.max(initial=0), limits.POLYGON_CORNERS, "corners in a face")
        starts = np.cumsum(sizes) - sizes
        present = np.flatnonzero(np.bincount(sizes))
        for size in present[present >= 3]:
            for block in in_blocks(starts[sizes == size]):
                outlines = vertices.take(corners[block[:, None] + np.arange(size)], axis=0)
                yield outlines if size == 3 else _triangulate(outlines.astype(np.float64))


def check_indices(corners: np.ndarray, vertex_count: int) -> None:
    """Refuse indices outside the vertex list. Negative ones would silently wrap around."""
    if corners.size and not 0 <= corners.min() <= corners.max() < vertex_count:
        raise ReadError(
            f"a face refers to a vertex that does not exist (there are {vertex_count:,})"
        )


def _triangulate(outlines: np.ndarray) -> np.ndarray:
    """(F, size, 3) -> (T, 3, 3): a fan where it does not fold over itself, else ear clipping."""
    size = outlines.shape[1]
    spokes = outlines[:, 1:] - outlines[:, :1]
    fan_normals = np.cross(spokes[:, :-1], spokes[:, 1:])
    normals = fan_normals.sum(axis=1)
    slack = 1e-9 * np.einsum("fi,fi->f", normals, normals)[:, None]
    folded = (np.einsum("fti,fi->ft", fan_normals, normals) < -slack).any(axis=1)
    blades = fan(np.arange(size)).corners
    pieces = [outlines[~folded][:, blades].reshape(-1, 3, 3)]
    if size == 4:
        pieces.append(outlines[folded][:, (blades + 1) % 4].reshape(-1, 3, 3))
    else:
        for outline, normal in zip(outlines[folded], normals[folded], strict=True):
            pieces.append(outline[_clip_ears(outline, normal, [size])].reshape(-1, 3, 3))
    return np.concatenate(pieces)


def _clip_ears(points: np.ndarray, normal: np.ndarray, ring_sizes: list[int]) -> np.ndarray:
    from mapbox_earcut import triangulate_float64

    flat = np.ascontiguousarray(np.delete(points - points[0], np.abs(normal).argmax(), axis=1))
    if not np.isfinite(flat).all():
        return np.empty(0, int)
    return triangulate_float64(flat, np.cumsum(ring_sizes, dtype=np.uint32))


Node = TypeVar("Node", bound=Hashable)


@dataclass(frozen=True)
class Part:
    """(V, 3) vertices in the part's own frame, and the faces over them."""

    vertices: np.ndarray
    faces: list[Polygons] = field(default_factory=list)


def walk(
    roots: Iterable[tuple[Node, np.ndarray]],
    children: Callable[[Node], Iterable[tuple[Node, np.ndarray]]],
) -> Iterator[tuple[Node, np.ndarray]]:
    """Each use of a node with its (4, 4) transform to the world, given transforms to parents."""
    waiting = [(node, matrix, 0) for node, matrix in roots][::-1]
    known: dict[Node, list[tuple[Node, np.ndarray]]] = {}
    uses = len(waiting)
    while waiting:
        node, matrix, depth = waiting.pop()
        limits.check(depth, limits.SCENE_DEPTH, "nested levels (or a node contains itself)")
        yield node, matrix
        if node not in known:
            known[node] = list(children(node))[::-1]
        uses += len(known[node])
        limits.check(uses, limits.PLACED_PARTS, "nodes in a scene")
        waiting += [(child, matrix @ local, depth + 1) for child, local in known[node]]


def scene_shape(placed: list[tuple[Part, np.ndarray]], up: Axis) -> Shape:
    """The surface of the placed parts, or their vertices if none has a face."""
    limits.check(len(placed), limits.PLACED_PARTS, "nodes in a scene")
    corners = sum(len(faces.corners) for part, _ in placed for faces in part.faces)
    limits.check(corners // 3, limits.TRIANGLES, "triangles")
    if corners:
        return Surface(
            (
                transformed(block, matrix)
                for part, matrix in placed
                for block in triangles(part.vertices, part.faces)
            ),
            up,
        )
    limits.check(sum(len(part.vertices) for part, _ in placed), limits.POINTS, "points")
    return Points(
        (
            Cloud(transformed(b, matrix))
            for part, matrix in placed
            for b in in_blocks(part.vertices)
        ),
        up,
    )


def transformed(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """(..., 3) points under a (4, 4) transform, in float64."""
    return (points.reshape(-1, 3) @ matrix[:3, :3].T + matrix[:3, 3]).reshape(points.shape)


def transform(
    translation: Iterable[float] = (0, 0, 0),
    rotation: Iterable[float] = (0, 0, 0, 1),
    scale: Iterable[float] = (1, 1, 1),
) -> np.ndarray:
    """The (4, 4) matrix that scales, then turns by the quaternion (x, y, z, w), then moves."""
    x, y, z, w = map(float, rotation)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    turn = np.eye(3) + 2 * (w * cross + cross @ cross) / (x * x + y * y + z * z + w * w or 1)
    matrix = np.eye(4)
    matrix[:3, :3] = turn * list(scale)
    matrix[:3, 3] = list(translation)
    return matrix
