"""From raw points to a usable cloud: finite, distinct, free of strays and of bounded size."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from pcclass.clouds.cloud import Cloud, join
from pcclass.clouds.thinning import even_rows, without_crowding
from pcclass.errors import ReadError
from pcclass.runtime import limits

POOL = 1 << 19  # Points kept while reading, from which the final ones are chosen.
_LARGEST = 1e30  # Beyond any real coordinate, and below FLT_MAX, which marks "no return".
_NEEDLE = 2000
_MIXERS = np.array([[0x9E3779B97F4A7C15], [0xC2B2AE3D27D4EB4F], [0xD6E8FEB86659FD93]], np.uint64)
_HALF_WORD = np.uint64(32)

OUTER_SHARE = 0.05  # Only the outermost points can be strays.
FAR_GAP = 3.0  # Whatever lies this many times farther out than all nearer points is dropped.
LINK = 0.4  # Points within this share of the body's radius of each other are connected.
PART_SHARE = 0.01  # A detached group with this share of the points is a part of the object.
LINKED_POINTS = 10_000  # Connections take quadratic time, so larger clouds are thinned first.


def clean_blocks(blocks: Iterable[Cloud], count: int) -> Cloud:
    """At most `count` distinct points that cover a cloud evenly, with their attributes.

    Rows that are not finite and a few far strays are dropped.
    """
    cloud = without_strays(_distinct_pool(_finite(blocks), max(POOL, 4 * count)))
    if (rows := without_crowding(cloud.points.T)) is not None:
        cloud = without_strays(cloud.take(rows))
    if len(cloud.points) > LINKED_POINTS:
        wanted = with_spares(max(count, 1024))
        if len(cloud.points) > wanted:
            cloud = without_strays(cloud.take(even_rows(cloud.points.T, wanted)))
            cloud = cloud.take(np.arange(min(count, len(cloud.points))))
    _check_extent(cloud.points.T)
    if len(cloud.points) > count:
        cloud = cloud.take(even_rows(cloud.points.T, count))
    return replace(cloud, points=np.ascontiguousarray(cloud.points))


def finite_points(blocks: Iterable[Cloud]) -> Cloud:
    """All points of a cloud that are finite, in their order."""
    cloud = join(list(_finite(blocks, limits.HELD_POINTS)))
    return replace(cloud, points=np.ascontiguousarray(cloud.points))


def _finite(blocks: Iterable[Cloud], most: int | None = None) -> Iterator[Cloud]:
    """Each block's usable points as float64, axis by axis in memory: numpy reduces that fastest."""
    rows = usable = 0
    for block in blocks:
        rows += len(block.points)
        limits.check(rows, most or limits.POINTS, "points")
        columns = block.points.T.astype(np.float64, order="C")
        columns += 0.0  # -0.0 becomes 0.0, so that equal points have equal bits.
        block = Cloud(columns.T, block.attributes)
        if not np.abs(columns).max(initial=0) < _LARGEST:
            block = block.take(np.flatnonzero((np.abs(columns) < _LARGEST).all(axis=0)))
        usable += len(block.points)
        if len(block.points):
            yield block
    if rows == 0:
        raise ReadError("the data hold no points or faces")
    if usable == 0:
        raise ReadError("no point has finite coordinates")


def _distinct_pool(blocks: Iterable[Cloud], size: int) -> Cloud:
    """The `size` distinct points of lowest hash: a fair sample that ignores the file's order."""
    held: list[tuple[Cloud, np.ndarray]] = []
    seen, held_count, ceiling = 0, 0, None
    for block in blocks:
        seen += len(block.points)
        hashes = _hashes(block.points.T)
        if ceiling is not None:
            low = np.flatnonzero(hashes < ceiling)
            block, hashes = block.take(low), hashes[low]
        held.append((block, hashes))
        held_count += len(hashes)
        if held_count > 2 * size:
            held = [_lowest(held, size)]
            held_count = len(held[0][1])
            ceiling = held[0][1].max() if held_count == size else None
    if seen < limits.FEWEST_POINTS:
        raise _too_few(seen)
    pool = _lowest(held, size)[0]
    if len(pool.points) == 1:
        raise ReadError("all points are at one place")
    if len(pool.points) < limits.FEWEST_POINTS:
        raise _too_few(len(pool.points))
    return pool


def _hashes(columns: np.ndarray) -> np.ndarray:
    bits = columns.view(np.uint64)
    mixed = (bits ^ (bits >> _HALF_WORD)) * _MIXERS
    mixed ^= mixed >> _HALF_WORD
    mixed *= _MIXERS
    return mixed[0] + mixed[1] + mixed[2]


def _lowest(held: list[tuple[Cloud, np.ndarray]], size: int) -> tuple[Cloud, np.ndarray]:
    cloud = join([part[0] for part in held])
    hashes = np.concatenate([part[1] for part in held])
    ranked = np.sort(hashes)
    if (repeats := ranked[1:] == ranked[:-1]).any():
        # Each point's first occurrence. np.unique would find it with a far slower, stable sort.
        runs = np.flatnonzero(np.concatenate([[True], ~repeats]))
        kept = np.sort(np.minimum.reduceat(np.argsort(hashes), runs)[:size])
    elif len(hashes) > size:
        kept = np.flatnonzero(hashes < ranked[size])
    else:
        return cloud, hashes
    return cloud.take(kept), hashes[kept]


def _check_extent(columns: np.ndarray) -> None:
    _, middle, longest = sorted((columns.max(axis=1) - columns.min(axis=1)).tolist())
    if longest < 1 / _LARGEST:
        raise ReadError("all points are at one place")
    if longest > _NEEDLE * middle and columns.shape[1] >= limits.FEWEST_POINTS:
        raise ReadError(
            "the points lie along one axis: a column is not a coordinate, or its units differ from "
            "the others' (longitude and latitude must be projected first, or named in a table "
            "with --columns lon,lat,height)"
        )


def _too_few(count: int) -> ReadError:
    return ReadError(f"too few points: {count}, where at least {limits.FEWEST_POINTS} are needed")


def with_spares(count: int) -> int:
    """How many points to take so that `count` are left when strays have gone."""
    return int(count / (1 - OUTER_SHARE)) + 2


def without_strays(cloud: Cloud) -> Cloud:
    """The cloud without the points that lie far outside the rest and apart from it."""
    columns = np.ascontiguousarray(cloud.points.T)
    count = columns.shape[1]
    body = count - max(1, int(count * OUTER_SHARE))
    offsets = columns - np.sort(columns, axis=1)[:, count // 2, None]
    squares = np.einsum("in,in->n", offsets, offsets)
    # The median is safe from strays but turns with the axes; the mean of the body does not.
    inside = squares <= np.sort(squares)[body - 1]
    offsets -= (offsets @ inside / np.count_nonzero(inside))[:, None]
    squares = np.einsum("in,in->n", offsets, offsets)
    radii = np.sqrt(np.sort(squares)[body - 1 :])
    link = radii[0] * max(LINK, 8 / count**0.5)
    if radii[-1] <= radii[0] + link:
        return cloud

    order = np.argsort(squares)
    gaps = np.flatnonzero(radii[1:] > FAR_GAP * radii[:-1])
    near = order[: body + gaps[0]] if len(gaps) else order
    if count <= LINKED_POINTS and len(near) > body:
        # Points deeper inside than one link cannot reach an outer point.
        rim = np.searchsorted(squares[order[:body]], max(radii[1] - link, 0) ** 2)
        attached = _attached(offsets[:, near[body:]], offsets[:, near[rim:body]], link, count)
        near = np.concatenate([near[:body], near[body:][attached]])
    return cloud.take(np.sort(near))


def _attached(outer: np.ndarray, body: np.ndarray, link: float, total: int) -> np.ndarray:
    """Which outer points a chain of links joins to the body or to a part of some size."""
    linked = _within(outer, outer, link)
    attached = _within(outer, body, link).any(axis=1)
    attached |= linked.sum(axis=1) > max(total * PART_SHARE, 5)
    while (reached := linked[attached].any(axis=0) & ~attached).any():
        attached |= reached
    return attached


def _within(first: np.ndarray, second: np.ndarray, distance: float) -> np.ndarray:
    # |a - b|^2 <= d^2, arranged so that the large array is passed over as little as possible.
    products = first.T @ second
    products -= (second**2).sum(axis=0) / 2
    return products >= ((first**2).sum(axis=0)[:, None] - distance**2) / 2
