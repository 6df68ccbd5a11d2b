"""From raw points to a usable cloud: finite, distinct, free of strays and of bounded size."""

from collections.abc import Iterable, Iterator

import numpy as np

from pcclass.clouds.thinning import thin
from pcclass.errors import ReadError
from pcclass.runtime import limits

POOL = 1 << 19  # Points kept while reading, from which the final ones are chosen.
_LARGEST = 1e30  # Beyond any real coordinate, and below FLT_MAX, which marks "no return".
_NEEDLE = 2000
_MIXERS = np.array([[0x9E3779B97F4A7C15], [0xC2B2AE3D27D4EB4F], [0xD6E8FEB86659FD93]], np.uint64)
_HALF_WORD = np.uint64(32)


def clean_blocks(blocks: Iterable[np.ndarray], count: int) -> np.ndarray:
    """`clean_cloud` for a cloud that arrives in (n, 3) blocks."""
    columns = without_strays(_distinct_pool(_finite(blocks), max(POOL, 4 * count)))
    if columns.shape[1] > LINKED_POINTS:
        wanted = with_spares(max(count, 1024))
        if columns.shape[1] > wanted:
            columns = without_strays(thin(columns, wanted))[:, :count]
    _check_extent(columns)
    if columns.shape[1] > count:
        columns = thin(columns, count)
    return np.ascontiguousarray(columns.T)


def _finite(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Each block's usable points as (3, n) float64, the layout in which numpy reduces fastest."""
    rows = usable = 0
    for block in blocks:
        rows += len(block)
        limits.check(rows, limits.POINTS, "points")
        columns = block.T.astype(np.float64, order="C")
        if not np.abs(columns).max(initial=0) < _LARGEST:
            columns = columns.compress((np.abs(columns) < _LARGEST).all(axis=0), axis=1)
        columns += 0.0  # -0.0 becomes 0.0, so that equal points have equal bits.
        usable += columns.shape[1]
        yield columns
    if rows == 0:
        raise ReadError("the data hold no points or faces")
    if usable == 0:
        raise ReadError("no point has finite coordinates")
    if usable < limits.FEWEST_POINTS:
        raise _too_few(usable)


def _distinct_pool(blocks: Iterable[np.ndarray], size: int) -> np.ndarray:
    """The `size` distinct points of lowest hash: a fair sample that ignores the file's order."""
    held: list[tuple[np.ndarray, np.ndarray]] = []
    held_count, ceiling = 0, None
    for columns in blocks:
        hashes = _hashes(columns)
        if ceiling is not None:
            low = np.flatnonzero(hashes < ceiling)
            columns, hashes = columns.take(low, axis=1), hashes[low]
        held.append((columns, hashes))
        held_count += len(hashes)
        if held_count > 2 * size:
            held = [_lowest(held, size)]
            held_count = len(held[0][1])
            ceiling = held[0][1].max() if held_count == size else None
    pool = _lowest(held, size)[0]
    if pool.shape[1] == 1:
        raise ReadError("all points are at one place")
    if pool.shape[1] < limits.FEWEST_POINTS:
        raise _too_few(pool.shape[1])
    return pool


def _hashes(columns: np.ndarray) -> np.ndarray:
    bits = columns.view(np.uint64)
    mixed = (bits ^ (bits >> _HALF_WORD)) * _MIXERS
    mixed ^= mixed >> _HALF_WORD
    mixed *= _MIXERS
    return mixed[0] + mixed[1] + mixed[2]


def _lowest(held: list[tuple[np.ndarray, np.ndarray]], size: int) -> tuple[np.ndarray, np.ndarray]:
    columns = np.concatenate([part[0] for part in held], axis=1)
    hashes = np.concatenate([part[1] for part in held])
    ranked = np.sort(hashes)
    if (repeats := ranked[1:] == ranked[:-1]).any():
        # Each point's first occurrence. np.unique would find it with a far slower, stable sort.
        runs = np.flatnonzero(np.concatenate([[True], ~repeats]))
        kept = np.sort(np.minimum.reduceat(np.argsort(hashes), runs)[:size])
    elif len(hashes) > size:
        kept = np.flatnonzero(hashes < ranked[size])
    else:
        return columns, hashes
    return columns.take(kept, axis=1), hashes[kept]


def _check_extent(columns: np.ndarray) -> None:
    _, middle, longest = sorted((columns.max(axis=1) - columns.min(axis=1)).tolist())
    if longest < 1 / _LARGEST:
        raise ReadError("all points are at one place")
    if longest > _NEEDLE * middle and columns.shape[1] >= limits.FEWEST_POINTS:
        raise ReadError(
            "the points lie along one axis: its units differ from the others' (longitude and "
            "latitude must be projected first), or a column is not a coordinate"
        )


def _too_few(count: int) -> ReadError:
    return ReadError(f"too few points: {count}, where at least {limits.FEWEST_POINTS} are needed")


OUTER_SHARE = 0.05  # Only the outermost points can be strays.
FAR_GAP = 3.0  # Whatever lies this many times farther out than all nearer points is dropped.
LINK = 0.4  # Points within this share of the body's radius of each other are connected.
PART_SHARE = 0.01  # A detached group with this share of the points is a part of the object.
LINKED_POINTS = 10_000  # Connections take quadratic time, so larger clouds are thinned first.


def with_spares(count: int) -> int:
    """How many points to take so that `count` are left when strays have gone."""
    return int(count / (1 - OUTER_SHARE)) + 2


def without_strays(columns: np.ndarray) -> np.ndarray:
    """The (3, n) points without those that lie far outside the rest and apart from it."""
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
        return columns

    order = np.argsort(squares)
    gaps = np.flatnonzero(radii[1:] > FAR_GAP * radii[:-1])
    near = order[: body + gaps[0]] if len(gaps) else order
    if count <= LINKED_POINTS and len(near) > body:
        # Points deeper inside than one link cannot reach an outer point.
        rim = np.searchsorted(squares[order[:body]], max(radii[1] - link, 0) ** 2)
        attached = _attached(offsets[:, near[body:]], offsets[:, near[rim:body]], link, count)
        near = np.concatenate([near[:body], near[body:][attached]])
    return columns[:, np.sort(near)]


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
