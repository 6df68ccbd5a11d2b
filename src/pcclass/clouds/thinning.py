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

# A patch crowds out the rest if it is this many times denser, and leaves it under this share.
_CROWDED, _SPARSE_SHARE = 10, 0.1
_FEWEST_CROWDED, _FEWEST_SPARSE = 2048, 100
_PROBES, _NEIGHBOURS = 512, 2048
_BEYOND_SHARE = 0.7
_SURFACE_DIMENSION = 2.45  # Thin walls measure a little over 2, and noise a little under 3.


def even_rows(columns: np.ndarray, count: int) -> np.ndarray:
    """The indices of `count` of the (3, n) distinct points. Each prefix is a fair sample too."""
    total = columns.shape[1]
    offsets = columns - columns.mean(axis=1, keepdims=True)
    squares = np.einsum("in,in->n", offsets, offsets)
    outwards = _order_by_radius(offsets, squares)
    lots = _lots(outwards)
    radii = np.sqrt(squares[outwards])
    # Scattered noise would stretch the grids.
    inner = outwards[: np.searchsorted(radii, 1.5 * radii[int(0.98 * total)], "right")]
    weights = _weights(offsets.take(inner, axis=1) / radii[len(inner) - 1])
    lots[inner] *= weights.mean() / weights
    chosen = np.argpartition(lots, count - 1)[:count]
    return chosen[np.argsort(lots[chosen])]


def without_crowding(columns: np.ndarray) -> np.ndarray | None:
    """The indices of the (3, n) points, less the surplus of a patch that holds nearly all of them.

    Beside such a patch the rest of the object would pass for noise, here and among the strays.
    It is told from noise by lying on a surface. None means that there is no such patch.
    """
    if columns.shape[1] < _FEWEST_CROWDED or not _may_be_crowded(columns):
        return None
    offsets = columns - columns.mean(axis=1, keepdims=True)
    squares = np.einsum("in,in->n", offsets, offsets)
    aligned = np.linalg.eigh(offsets @ offsets.T)[1].T @ offsets / np.sqrt(squares.max())
    areas = _areas(aligned, only_flat=False, coarsest=_REGIONS / 2)
    areas[areas == 0] = areas.max()
    # The rim of a very dense patch looks sparse too, and may outnumber the rest: hence two tries.
    for ratio in (_CROWDED, _CROWDED**2):
        is_sparse = areas > ratio * np.median(areas)
        if not _FEWEST_SPARSE <= is_sparse.sum() < _SPARSE_SHARE * len(areas):
            return None
        lots = _lots(_order_by_radius(offsets, squares))
        by_lot = np.argsort(lots)
        rest, patch = (by_lot[is_sparse[by_lot] == side][:_NEIGHBOURS] for side in (True, False))
        if _is_a_surface(aligned[:, rest], aligned[:, patch], int((~is_sparse).sum())):
            # The large cells of sparse parts take in both sides of a wall, and so halve their area.
            return np.flatnonzero(is_sparse | (lots * 2 * np.median(areas[is_sparse]) < areas))
    return None


def _may_be_crowded(columns: np.ndarray) -> bool:
    """A quick look, which spares most clouds the rest: whether many cells are nearly empty."""
    step = columns.shape[1] // 8192 + 1
    some = np.ascontiguousarray(columns[:, ::step])
    low = some.min(axis=1, keepdims=True)
    scale = 2 / ((some.max(axis=1, keepdims=True) - low).max() or 1)
    population = np.bincount(_cells((some - low) * scale - 1, _REGIONS))
    population = population[population > 0]
    scant = population[2 * _CROWDED * population < population @ population / some.shape[1]]
    return len(scant) > len(population) / 4 and 2 * step * scant.sum() > _FEWEST_SPARSE


def _is_a_surface(rest: np.ndarray, patch: np.ndarray, patch_count: int) -> bool:
    """Whether the (3, n) `rest` reaches beyond the patch, and has two dimensions there.

    `patch` is a fair sample of its `patch_count` points.
    """
    probes = rest[:, :_PROBES]
    near, far = np.sort(np.partition(_squares(probes, rest), 16)[:, :17])[:, [4, 16]].T.clip(1e-14)
    crowded = np.median(np.partition(_squares(patch[:, :32], patch), 16)[:, 16])
    # A cell that holds only the patch's edge looks sparse too.
    is_sparse = far > _CROWDED / 2 * crowded * patch.shape[1] / patch_count
    beyond = is_sparse & (_squares(probes, patch).min(axis=1) > far)
    if beyond.sum() < max(_BEYOND_SHARE * is_sparse.sum(), _FEWEST_SPARSE / 2):
        return False  # A halo of noise hugs the patch.
    # Four times the neighbours need four times the squared distance on a surface, less in a volume.
    return bool(2 * np.log(4) < _SURFACE_DIMENSION * np.log(far / near)[beyond].mean())


def _squares(probes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The squared distances (m, n) from (3, m) probes to (3, n) points."""
    squares = -2 * probes.T @ points
    squares += (points**2).sum(axis=0)
    squares += (probes**2).sum(axis=0)[:, None]
    return squares


def _lots(outwards: np.ndarray) -> np.ndarray:
    """A number from 0 to 1 a point. Rank by radius says nothing of direction, so is as random."""
    steps = np.arange(1, len(outwards) + 1) * _GOLDEN
    lots = np.empty(len(outwards))
    lots[outwards] = steps - np.floor(steps)
    return lots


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


def _areas(points: np.ndarray, only_flat: bool, coarsest: float | None = None) -> np.ndarray:
    """How much surface each point stands for, on average 1, by the smallest filled cell round it.

    It is 0 for a point that may be noise, whose sparseness would otherwise favour it.
    """
    areas = np.zeros(points.shape[1])
    half = coarsest = coarsest or max(_REGIONS, (len(areas) / _COARSEST) ** (1 / 3))
    while half <= _FINEST:
        cells = _cells(points, half)
        population = np.bincount(cells).take(cells)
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
    places = points * half
    places += middle + 0.5
    x, y, z = places.astype(np.int32)  # Converts several times faster than int64.
    return ((x * (2 * middle) + y) * (2 * middle) + z).astype(np.intp)


def _in_flat_cell(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Whether the points of each point's cell lie on a surface, rather than fill it like noise."""
    _, cells, population = np.unique(cells, return_inverse=True, return_counts=True)
    offsets = np.array([axis - (np.bincount(cells, axis) / population)[cells] for axis in points])
    moments = np.zeros((3, 3, len(population)))
    for row, column in zip(*np.triu_indices(3), strict=True):  # The half that eigvalsh reads.
        moments[row, column] = np.bincount(cells, offsets[row] * offsets[column])
    thinnest, _, widest = np.linalg.eigvalsh(moments.T).T
    return (thinnest < _FLAT * widest)[cells]
