"""From indexed polygons, and from scenes of placed parts, to blocks of triangles."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.clouds.surface import Triangles
from pcclass.errors import ReadError
from pcclass.io.fields import attributes_of
from pcclass.io.materials import Material
from pcclass.io.shapes import Axis, Points, Shape, Surface
from pcclass.runtime import limits
from pcclass.runtime.limits import in_blocks

Node = TypeVar("Node", bound=Hashable)

# A file is a cloud, and its faces are markers, if it has this many points that no face uses.
_LOOSE_POINTS, _LOOSE_POINTS_A_FACE = 100, 20


class Indexed(NamedTuple):
    """A value for each corner of some polygons: `values[rows]`, or else that of its vertex."""

    values: np.ndarray
    rows: np.ndarray | None = None


class Paint(NamedTuple):
    """How some polygons look, and what they are called."""

    colours: Indexed | None = None  # sRGB from 0 to 1. A material's colour multiplies them.
    uv: Indexed | None = None  # Right and down from the texture's top left corner.
    materials: Sequence[Material] = (Material(),)
    material_of: np.ndarray | None = None  # (F,) unless all faces have the first.
    parts: Sequence[str | None] = (None,)
    part_of: np.ndarray | None = None  # (F,) likewise.
    fields: dict[str, Indexed] | None = None


class Polygons(NamedTuple):
    """Faces of any size, one after another."""

    corners: np.ndarray  # (sum of sizes,) vertex indices, from 0.
    sizes: np.ndarray  # (F,)
    paint: Paint | None = None
    clockwise: np.ndarray | None = None  # (F,) as every other triangle of a strip is.


@dataclass(frozen=True)
class Part:
    """(V, 3) vertices in the part's own frame, and the faces over them or else their attributes."""

    vertices: np.ndarray
    faces: list[Polygons] = field(default_factory=list)
    attributes: dict[str, np.ndarray] = field(default_factory=dict)
    name: str | None = None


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
    steps = np.arange(len(triples))
    begun = np.maximum.accumulate(np.where(triples[:, 0] == -1, steps + 1, 0))
    whole = (triples != -1).all(axis=1)
    return separate_triangles(triples[whole])._replace(clockwise=(steps - begun)[whole] % 2 == 1)


def fan(corners: np.ndarray) -> Polygons:
    """The triangles of a fan round the first corner."""
    hub = np.repeat(corners[:1], len(corners[2:]))
    return separate_triangles(np.stack([hub, corners[1:-1], corners[2:]], axis=1))


def with_holes(vertices: np.ndarray, rings: list[np.ndarray]) -> Polygons:
    """The triangles of the polygon whose outline is the first ring and whose holes are the rest.

    Their corners count through the rings, end to end, and not through `vertices`.
    """
    corners = np.concatenate(rings)
    check_indices(corners, len(vertices))
    limits.check(len(corners), limits.POLYGON_CORNERS, "corners in a face")
    spokes = vertices[rings[0]] - vertices[corners[0]]
    normal = np.cross(spokes[:-1], spokes[1:]).sum(axis=0)
    return separate_triangles(_clip_ears(vertices[corners], normal, list(map(len, rings))))


def by_face(values: np.ndarray, faces: Polygons) -> Indexed:
    """Values with a row for each face, for all of its corners."""
    return Indexed(values, np.repeat(np.arange(len(faces.sizes)), faces.sizes))


def mesh_or_points(
    vertices: list[np.ndarray], faces: list[Polygons], fields: dict[str, np.ndarray] | None = None
) -> Shape:
    """The surface of `faces` over blocks of (V, 3) vertices, or else the vertices as a cloud.

    `fields` have a row for each vertex, and are as the file has them.
    """
    face_count = sum(int(np.count_nonzero(block.sizes >= 3)) for block in faces)
    if not face_count and not fields:
        return Points(map(Cloud, vertices))
    cloud = Cloud(np.concatenate(vertices or [np.empty((0, 3))]), fields or {})
    if _outnumber(len(cloud.points), face_count):
        loose = np.ones(len(cloud.points), bool)
        for corners, sizes, *_ in faces:
            used = corners[np.repeat(sizes >= 3, sizes)]
            check_indices(used, len(loose))
            loose[used] = False
        if _outnumber(int(loose.sum()), face_count):
            return Points(map(cloud.take, in_blocks(np.flatnonzero(loose))))
    if fields:
        by_vertex = {name: Indexed(values) for name, values in attributes_of(fields).items()}
        colours = by_vertex["colour"].values if "colour" in by_vertex else np.empty(0)
        varied = bool((colours != colours[:1]).any())
        faces = [_with_vertex_attributes(block, by_vertex, varied) for block in faces]
    return Surface(triangles(cloud.points, faces))


def _outnumber(loose_points: int, faces: int) -> bool:
    """Whether the points are the object, as in a scan saved with markers for its cameras."""
    return not faces or loose_points >= max(_LOOSE_POINTS, _LOOSE_POINTS_A_FACE * faces)


def _with_vertex_attributes(
    faces: Polygons, attributes: dict[str, Indexed], varied: bool
) -> Polygons:
    paint = faces.paint or Paint()
    fields = {name: v for name, v in attributes.items() if name not in ("colour", "normal")}
    paint = paint._replace(fields=fields | (paint.fields or {}))
    # Programs save a default in each place that can hold a colour, so one place must win: a
    # texture, then vertex colours that vary, then the faces' own.
    is_bare = paint.colours is None and all(m.colour is None for m in paint.materials)
    is_textured = any(material.texture is not None for material in paint.materials)
    if "colour" in attributes and not is_textured and (varied or is_bare):
        paint = paint._replace(
            colours=attributes["colour"], materials=[Material()], material_of=None
        )
    return faces._replace(paint=paint)


def triangles(vertices: np.ndarray, faces: Iterable[Polygons]) -> Iterator[Triangles]:
    """Blocks that cover exactly the faces' area. Faces of under three corners are left out."""
    for polygons in faces:
        corners, sizes = polygons.corners, polygons.sizes
        check_indices(corners, len(vertices))
        limits.check(sizes.max(initial=0), limits.POLYGON_CORNERS, "corners in a face")
        starts = np.cumsum(sizes) - sizes
        present = np.flatnonzero(np.bincount(sizes))
        for size in present[present >= 3]:
            for block in in_blocks(starts[sizes == size]):
                slots = block[:, None] + np.arange(size)  # Positions in `corners`.
                points = vertices.take(corners[slots], axis=0)
                if size > 3:
                    points = points.astype(np.float64)
                    chosen = _triangulate(points)
                    points, slots = points.reshape(-1, 3).take(chosen, axis=0), slots.take(chosen)
                if polygons.paint is None:
                    yield Triangles(points)
                elif len(points):
                    face_of = np.searchsorted(starts, slots[:, 0], "right") - 1
                    yield from _painted(points, slots, face_of, polygons, polygons.paint)


def check_indices(corners: np.ndarray, vertex_count: int) -> None:
    """Refuse indices outside the vertex list. Negative ones would silently wrap around."""
    if corners.size and not 0 <= corners.min() <= corners.max() < vertex_count:
        raise ReadError(
            f"a face refers to a vertex that does not exist (there are {vertex_count:,})"
        )


def _painted(
    points: np.ndarray, slots: np.ndarray, face_of: np.ndarray, faces: Polygons, paint: Paint
) -> Iterator[Triangles]:
    """Triangles (T, 3, 3) in a piece for each texture and name.

    `slots` (T, 3) are their positions in `faces.corners`, and `face_of` (T,) their faces.
    """

    def at(indexed: Indexed, rows: np.ndarray | slice) -> np.ndarray:
        indices = faces.corners if indexed.rows is None else indexed.rows
        return indexed.values.take(indices[slots[rows]], axis=0, mode="clip")

    zeros = np.zeros(len(points), np.intp)
    part_of = zeros if paint.part_of is None else paint.part_of[face_of]
    materials, material_of = paint.materials[:1], zeros
    if paint.material_of is not None:
        used, material_of = np.unique(paint.material_of[face_of], return_inverse=True)
        materials = [paint.materials[index] for index in used]
    has_uv = paint.uv is not None and len(paint.uv.values) > 0
    materials = [material if has_uv else material.without_uv() for material in materials]
    # Materials that differ only in colour share a piece.
    kinds: dict[tuple[int, bool], int] = {}
    kind_of = np.array(
        [kinds.setdefault((id(m.texture), m.colour is None), len(kinds)) for m in materials]
    )
    factors = np.array([np.ones(3) if m.colour is None else m.colour for m in materials], "f4")
    groups = _groups(part_of * len(kinds) + kind_of[material_of])
    for rows in groups:
        material = materials[material_of[rows][0]]
        colours = None if paint.colours is None else at(paint.colours, rows).astype(np.float32)
        if material.colour is not None:
            factor = factors[material_of[rows], None]
            colours = factor.repeat(3, axis=1) if colours is None else colours * factor
        uv = None
        if paint.uv is not None and material.texture is not None:
            uv = np.nan_to_num(at(paint.uv, rows).astype(np.float32), posinf=0, neginf=0)
        yield Triangles(
            points[rows],
            colours,
            material.texture,
            uv,
            paint.parts[part_of[rows][0]],
            {name: at(values, rows) for name, values in (paint.fields or {}).items()},
            None if faces.clockwise is None else faces.clockwise[face_of[rows]],
            rows if isinstance(rows, np.ndarray) else None,
        )


def _groups(keys: np.ndarray) -> list[np.ndarray] | list[slice]:
    """The positions of each key, in the order in which the keys first appear."""
    if (keys == keys[0]).all():
        return [slice(None)]
    order = np.argsort(keys, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    return sorted(groups, key=lambda rows: rows[0])


def _triangulate(outlines: np.ndarray) -> np.ndarray:
    """(F, size, 3) -> (T, 3) of its corners: a fan unless that folds over, else ear clipping."""
    size = outlines.shape[1]
    spokes = outlines[:, 1:] - outlines[:, :1]
    fan_normals = np.cross(spokes[:, :-1], spokes[:, 1:])
    normals = fan_normals.sum(axis=1)
    slack = 1e-9 * np.einsum("fi,fi->f", normals, normals)[:, None]
    folded = (np.einsum("fti,fi->ft", fan_normals, normals) < -slack).any(axis=1)
    blades = fan(np.arange(size)).corners
    pieces = [size * np.flatnonzero(~folded)[:, None] + blades]
    if size == 4:
        pieces.append(size * np.flatnonzero(folded)[:, None] + (blades + 1) % 4)
    else:
        for face in np.flatnonzero(folded):
            pieces.append(size * face + _clip_ears(outlines[face], normals[face], [size]))
    return np.concatenate([piece.reshape(-1, 3) for piece in pieces])


def _clip_ears(points: np.ndarray, normal: np.ndarray, ring_sizes: list[int]) -> np.ndarray:
    from mapbox_earcut import triangulate_float64

    flat = np.ascontiguousarray(np.delete(points - points[0], np.abs(normal).argmax(), axis=1))
    if not np.isfinite(flat).all():
        return np.empty(0, int)
    return triangulate_float64(flat, np.cumsum(ring_sizes, dtype=np.uint32)).astype(np.intp)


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
    """The surface of the placed parts, or the points of those without faces if they are many."""
    limits.check(len(placed), limits.PLACED_PARTS, "nodes in a scene")
    face_count = sum(len(faces.corners) for part, _ in placed for faces in part.faces) // 3
    limits.check(face_count, limits.TRIANGLES, "triangles")
    loose = [(part, matrix) for part, matrix in placed if not face_count or not part.faces]
    point_count = sum(len(part.vertices) for part, _ in loose)
    if not _outnumber(point_count, face_count):
        return Surface((b for part, matrix in placed for b in _placed_surface(part, matrix)), up)
    limits.check(point_count, limits.POINTS, "points")
    return Points((block for part, matrix in loose for block in _placed_points(part, matrix)), up)


def _placed_surface(part: Part, matrix: np.ndarray) -> Iterator[Triangles]:
    painted = any(faces.paint is not None for faces in part.faces)
    mirrored = painted and np.linalg.det(matrix[:3, :3]) < 0
    for block in triangles(part.vertices, part.faces):
        corners, clockwise = transformed(block.corners, matrix), block.clockwise
        if mirrored:
            clockwise = np.ones(len(corners), bool) if clockwise is None else ~clockwise
        if painted:
            yield replace(block, corners=corners, clockwise=clockwise, part=part.name)
        else:
            yield Triangles(corners)


def _placed_points(part: Part, matrix: np.ndarray) -> Iterator[Cloud]:
    for start in range(0, len(part.vertices), limits.BLOCK_ROWS):
        rows = slice(start, start + limits.BLOCK_ROWS)
        attributes = {name: values[rows] for name, values in part.attributes.items()}
        if "normal" in attributes:
            normals = attributes["normal"] @ np.linalg.pinv(matrix[:3, :3])
            lengths = np.linalg.norm(normals, axis=1, keepdims=True)
            attributes["normal"] = normals / np.where(lengths > 0, lengths, 1)
        yield Cloud(transformed(part.vertices[rows], matrix), attributes)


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
