"""Drawing points uniformly from a surface, in one pass over its triangles."""

from collections.abc import Iterable

import numpy as np

from pcclass.clouds.cleaning import with_spares, without_strays
from pcclass.errors import ReadError
from pcclass.runtime import limits


def sample_surface(blocks: Iterable[np.ndarray], count: int, seed: int) -> np.ndarray:
    """`count` points, (count, 3) in random order, from blocks of (T, 3, 3) triangles."""
    rng = np.random.default_rng(seed)
    drawn = with_spares(count)
    samples = np.empty((3, 0))
    total_area, seen = 0.0, 0
    for block in filter(len, blocks):
        seen += len(block)
        limits.check(seen, limits.TRIANGLES, "triangles")
        triangles = block.transpose(1, 2, 0).astype(np.float64, order="C")
        triangles[1:] -= triangles[0]  # (3, 3, T): a corner, and the two edges that leave it.
        areas = np.cumsum(_doubled_areas(triangles))
        if areas[-1] == 0:
            continue
        total_area += areas[-1]
        # The block takes over its share, by area, of the samples drawn so far.
        share = min(drawn, int(drawn * (areas[-1] / total_area) + rng.random()))
        if share:
            earlier = samples.take(_spread(samples.shape[1], drawn - share, rng), axis=1)
            samples = np.concatenate([earlier, _stratified(triangles, areas, share, rng)], axis=1)
    if not samples.size:
        raise ReadError("the mesh has no surface: no face has a finite area above zero")
    samples = without_strays(samples)
    return samples.T.take(rng.permutation(_spread(samples.shape[1], count, rng)), axis=0)


def _doubled_areas(triangles: np.ndarray) -> np.ndarray:
    _, (ax, ay, az), (bx, by, bz) = triangles
    areas = np.sqrt((ay * bz - az * by) ** 2 + (az * bx - ax * bz) ** 2 + (ax * by - ay * bx) ** 2)
    return np.where(np.isfinite(areas), areas, 0.0)


def _stratified(
    triangles: np.ndarray, cumulative_areas: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """A point from each of `count` equal slices of the area, so no part is missed by chance."""
    # Each slice draws its own position: equal steps would fall in line with a regular mesh's rows.
    positions = (np.arange(count) + rng.random(count)) * (cumulative_areas[-1] / count)
    ends = np.searchsorted(positions, cumulative_areas)
    ends[cumulative_areas == cumulative_areas[-1]] = count  # Whatever the rounding.
    corner, first, second = triangles.repeat(np.diff(ends, prepend=0), axis=2)
    reach, side = np.sqrt(rng.random(count)), rng.random(count)
    side *= reach
    return corner + (reach - side) * first + side * second


def _spread(total: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` evenly spaced indices below `total`."""
    positions = (np.arange(count) + rng.random()) * (total / max(count, 1))
    return np.minimum(positions.astype(np.intp), total - 1)
