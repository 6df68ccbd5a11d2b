"""Choosing points that cover a surface evenly, however unevenly it was scanned.

Every step uses the cloud's own centre, size and axes, so the choice does not depend on the
points' order, position, scale or rotation.
"""

import numpy as np

_GOLDEN = (5**0.5 - 1) / 2
_REGIONS, _FINEST = 3, 64  # Grids, as cells from the centre to the rim.
_COARSEST = 250  # Points for each half**3, so that a few percent of scattered noise fill no cell.
_FILLED = 8
_FLAT = 0.1
_TOLERATED, _TOLERATED_BY_CHANCE = 0.1, 9


def even_rows(columns: np.ndarray, count: int) -> np.ndarray:
    """The indices of `count` of the (3, n) distinct points. Each prefix is a fair sample too."""
    total = columns.shape[1]
    offsets = columns - columns.mean(axis=1, keepdims=True)
    squares = np.einsum("in,in->n", offsets, offsets)
    outwards = _order_by_radius(offsets, squares)
    # Rank by radius says nothing about direction, so it serves as a random number.
    steps = np.arange(1, total + 1) * _GOLDEN
    lots = np.empty(total)
    lots[outwards] = steps - np.floor(steps)
    radii = np.sqrt(squares[outwards])
    # Scattered noise would stretch the grids.
    inner = outwards[: np.searchsorted(radii, 1.5 * radii[int(0.98 * total)], "right")]
    weights = _weights(offsets.take(inner, axis=1) / radii[len(inner) - 1])
    lots[inner] *= weights.mean() / weights
    chosen = np.argpartition(lots, count - 1)[:count]
    return chosen[np.argsort(lots[chosen])]


def _order_by_radius(offsets: np.ndarray, squares: np.ndarray) -> np.ndarray:
    # Symmetric shapes hold many points at one radius; a slight tilt breaks the ties by place
    # rather than by rounding error or file order.
    tilt = np.array([1.0, _GOLDEN, 2**-0.5]) * (1e-8 * np.sqrt(squares.mean()))
    return np.argsort(squares + tilt @ offsets)


def _weights(offsets: np.ndarray) -> np.ndarray:
    """The relative chances that even out the density of (3, n) points in the unit sphere."""
    aligned = np.linalg.eigh(offsets @ offsets.T)[1].T @ offsets
    # Most clouds are even, and are spared the slower search for noise.
    if not _unevenness(aligned, _areas(aligned, only_flat=False)):
        return np.ones(aligned.shape[1])
    areas = _areas(aligned, only_flat=True)
    return np.where(areas > 0, areas, 1) ** _unevenness(aligned, areas)


def _unevenness(points: np.ndarray, areas: np.ndarray) -> float:
    """0 for an even cloud, and 1 if many of its points would have to move to another region."""
    known = areas > 0
    surplus = np.bincount(_cells(points, _REGIONS), known - areas).clip(0).sum()
    # Folds, double walls and chance make an even cloud look a little uneven, a small one most.
    tolerated = _TOLERATED + _TOLERATED_BY_CHANCE / len(areas) ** 0.5
    return float(np.clip((surplus / max(known.sum(), 1) - tolerated) / _TOLERATED, 0, 1))


def _areas(points: np.ndarray, only_flat: bool) -> np.ndarray:
    """How much surface each point stands for, on average 1, by the smallest filled cell round it.

    It is 0 for a point that may be noise, whose sparseness would otherwise favour it.
    """
    areas = np.zeros(points.shape[1])
    half = coarsest = max(_REGIONS, (len(areas) / _COARSEST) ** (1 / 3))
    while half <= _FINEST:
        cells = _cells(points, half)
        population = np.bincount(cells)[cells]
        filled = population >= _FILLED
        if not filled.any():
            break
        if only_flat and half == coarsest:
            sparse = np.flatnonzero(filled & (population < 16 * _FILLED))
            filled[sparse] = _in_flat_cell(points[:, sparse], cells[sparse])
        areas = np.where(filled, 1 / (population * half**2), areas)
        half *= 2
    return areas * (np.count_nonzero(areas) / (areas.sum() or 1))


def _cells(points: np.ndarray, half: float) -> np.ndarray:
    """Each point's cell in a grid of `half` cells from the centre to the rim."""
    # Cells are centred on the axes: a flat face through the centre is not split by rounding.
    middle = int(half + 0.5) + 1
    x, y, z = (points * half + (middle + 0.5)).astype(np.intp)
    return (x * 2 * middle + y) * 2 * middle + z


def _in_flat_cell(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Whether the points of each point's cell lie on a surface, rather than fill it like noise."""
    _, cells, population = np.unique(cells, return_inverse=True, return_counts=True)
    offsets = np.array([axis - (np.bincount(cells, axis) / population)[cells] for axis in points])
    moments = np.array([[np.bincount(cells, a * b) for a in offsets] for b in offsets])
    thinnest, _, widest = np.linalg.eigvalsh(moments.T).T
    return (thinnest < _FLAT * widest)[cells]
