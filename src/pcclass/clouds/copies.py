"""Recognising one object in another format, tessellation, unit or pose, from points on it.

Signatures that no turn, mirror or scale changes find the few pairs worth a closer look. Each such
pair is then aligned, and is a copy if each cloud lies as close to the other as to its own points.
"""

import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pcclass.clouds.frames import own_frames
from pcclass.clouds.normalise import Clouds
from pcclass.runtime import progress

if TYPE_CHECKING:
    from scipy.spatial import KDTree

# Clouds are compared at no more than this many points.
POINTS = 1024
# Fewer points than this do not show a surface, and only the very same points are a copy.
FEWEST_FOR_SURFACE = 400

# Signatures. Lengths are in root-mean-square radii; below _THIN, a thickness is noise.
_THIN = 0.02
_SHELLS = np.array([0.7, 1.3, 1.9, 2.5], np.float32)
_DEGREES = 5
_SHAPE_WIDTH = 3 + _DEGREES * len(_SHELLS)
PACKED_WIDTH = _SHAPE_WIDTH + 5
# How far apart the signatures of two samples of one surface can lie, at POINTS points.
_REACH = 0.17
_REACH_OF_SAME_POINTS = 0.005
_CANDIDATES = 4
# How well a size is known from a signature, and after aligning.
_SIZE_NOISE, _SIZE_ALIGNED = 0.04, 0.007
_HULL_NOISE = 0.03
# With no size to go by, it takes so many objects to show that one set is an export of another.
_FEWEST_RESCALED = 8
# Metric and inch units, as ratios of length.
_UNITS = np.log(np.outer([1, 2.54, 30.48], [0.01, 0.1, 1, 10, 100, 1000])).ravel()

# Aligning. Principal axes whose extents are closer than _TIED may have changed places.
_TIED = 1.25
_SPINS = 24
_STARTS_REFINED = 2
_MOST_STARTING_COST = 4.0
# Each step's points and slack. Far points pull at first, and are then left as misfits.
_ROUGH_STEPS, _FINE_STEPS = ((128, 25), (192, 9), (256, 3)), ((256, 1), (512, 1), (POINTS, 1))
_MOST_ROUGH_MISFIT = 0.35

# Judging. Surfaces may part by this share of the extent across them, as facets do on a round part.
_TOLERANCE = 0.03
# An equal size is itself evidence of a copy, and so allows coarser facets.
_MOST_MISFIT, _MOST_MISFIT_AT_ONE_SIZE = 0.12, 0.2
_MOST_GAPS = 0.025
# Of two samples of one surface, one has the n outermost points with a chance of 2 ** -n.
_OUTERMOST = 4
_MOST_ROUGH_STRETCH, _MOST_STRETCH = 0.015, 0.002


class Match(NamedTuple):
    """The second cloud, about its centre, is `scale * first @ turn`."""

    scale: float
    turn: np.ndarray  # (3, 3) orthogonal

    @property
    def mirrored(self) -> bool:
        """Only a mirror image fits. A symmetric object is never called mirrored."""
        return bool(np.linalg.det(self.turn) < 0)


class Signatures(NamedTuple):
    """What n clouds share with their copies. Their points cannot be had from it."""

    shapes: np.ndarray  # (n, D) float32
    radii: np.ndarray  # (n,) root-mean-square, in the file's units
    counts: np.ndarray  # (n,) distinct points
    hulls: np.ndarray  # (n, 3) rising extents of the convex hull, in the file's units

    def packed(self) -> np.ndarray:
        """(n, PACKED_WIDTH) float32, to store."""
        return np.column_stack(self).astype("<f4")

    @classmethod
    def unpacked(cls, packed: np.ndarray) -> "Signatures":
        """The inverse of `packed`."""
        shapes, radii, counts, hulls = np.split(packed, _SHAPE_WIDTH + np.arange(3), axis=1)
        return cls(shapes, radii[:, 0], counts[:, 0].astype(int), hulls)


def cloud_digests(clouds: Clouds) -> np.ndarray:
    """One uint64 for each (P, 3) cloud: equal only for the very same points."""
    digests = b"".join(
        hashlib.sha256(np.ascontiguousarray(cloud, dtype="<f4").tobytes()).digest()[:8]
        for cloud in clouds
    )
    return np.frombuffer(digests, dtype="<u8")


def find_copies(clouds: Clouds, kinds: np.ndarray | None = None) -> np.ndarray:
    """(n,) groups: for each (P, 3) cloud, the row of the one that stands for its object.

    Scaled and mirrored copies count; `match` tells which they are. With (n,) `kinds`, such as
    classes, only clouds of one kind are compared.
    """
    kinds = np.zeros(len(clouds), int) if kinds is None else kinds
    groups = np.arange(len(clouds))
    surface = functools.lru_cache(256)(lambda row: _Surface(clouds[row]))
    with progress.task("Looking for copies", len(clouds)) as task:
        for kind in np.unique(kinds):
            rows = np.flatnonzero(kinds == kind)
            signatures = signatures_of([clouds[row] for row in rows.tolist()], with_hulls=False)
            for place, (near, _) in enumerate(_near(signatures, signatures)):
                near, row = near[near < place], rows[place]
                sized = _is_one_size(signatures.radii[near] / signatures.radii[place], _SIZE_NOISE)
                candidates = rows[near[sized][:_CANDIDATES]], rows[near[~sized][: _CANDIDATES // 2]]
                # It joins one group and unites none, or a range of sizes would become one object.
                groups[row] = groups[_original(row, *candidates, surface)]
                task.advance()
    return groups


def recognise(known: Signatures, new: Signatures, groups: np.ndarray | None = None) -> np.ndarray:
    """For each new cloud, the row of the known one that it copies, or -1. `known` has no points.

    With nothing to align, a likeness in shape and size counts only where chance does not explain
    it: the known object resembles no other, or far more clouds find a likeness than known ones do.
    The second also holds for shape alone, as when many were scaled into the unit sphere.
    Known clouds of equal `groups` are one object.
    """
    if not len(known.shapes) or not len(new.shapes):
        return np.full(len(new.shapes), -1)
    groups = np.arange(len(known.shapes)) if groups is None else groups
    rows, is_an_export = _recognised(known, new, groups, any_size=False)
    if not is_an_export and (rows < 0).sum() >= _FEWEST_RESCALED:
        rescaled, is_an_export = _recognised(known, new, groups, any_size=True)
        return rescaled if is_an_export else rows
    return rows


def _recognised(
    known: Signatures, new: Signatures, groups: np.ndarray, any_size: bool
) -> tuple[np.ndarray, bool]:
    """The rows for `recognise`, and whether the new clouds are an export of the known ones."""
    rows, same_points = np.full(len(new.shapes), -1), np.zeros(len(new.shapes), bool)
    for row, (near, distances) in enumerate(_alike(known, new, any_size)):
        if len(near):
            rows[row], same_points[row] = near[0], distances[0] <= _REACH_OF_SAME_POINTS
    has_double = np.array(
        [
            (distances[groups[near] != groups[row]] > _REACH_OF_SAME_POINTS).any()
            for row, (near, distances) in enumerate(_alike(known, known, any_size))
        ]
    )
    # A known object whose own points are at hand is left to `find_copies`, which can align them.
    absent = ~np.isin(groups, groups[rows[same_points]])
    alike = (rows >= 0) & absent[rows]
    is_an_export = bool(alike.sum() > (~same_points).sum() * (1 + has_double.mean()) / 2)
    if any_size:  # Many sizes of a few shapes are a range of parts.
        is_an_export &= len(np.unique(groups[rows[alike]])) >= _FEWEST_RESCALED
    rows = np.where(same_points | alike & (is_an_export | ~has_double[rows]), rows, -1)
    if is_an_export:  # The rest are likely copies too, of objects whose thin tips blur the hull.
        for row, (near, _) in enumerate(_alike(known, new, any_size, slack=4)):
            if rows[row] < 0 and absent[near].any():
                rows[row] = near[absent[near]][0]
    return rows, is_an_export


def match(first: np.ndarray, second: np.ndarray) -> Match | None:
    """How the (n, 3) cloud `second` is a copy of the (m, 3) cloud `first`; None if it is not."""
    return _match(_Surface(first), _Surface(second))


def signatures_of(clouds: Clouds, with_hulls: bool = True) -> Signatures:
    """Describe each (P, 3) cloud by its proportions, and by its form with those taken out.

    Only `recognise` needs the hulls.
    """
    hulls = np.ones((len(clouds), 3))
    shapes = np.empty((len(clouds), _SHAPE_WIDTH), np.float32)
    radii, counts = np.empty(len(clouds)), np.empty(len(clouds), int)
    for row, cloud in enumerate(clouds):
        surface = _Surface(cloud)
        even = (surface.points @ surface.axes / surface.extents).T.astype(np.float32)
        shapes[row] = np.r_[np.log(surface.extents), _harmonics(even)]
        radii[row], counts[row] = surface.radius, len(surface.points)
        if with_hulls:
            hulls[row] = surface.radius * _hull_extents(surface.points)
    return Signatures(shapes, radii, counts, hulls)


def _hull_extents(points: np.ndarray) -> np.ndarray:
    """(3,) extents of the solid round (n, 3) centred points. Sampling barely moves them."""
    from scipy.spatial import ConvexHull, QhullError

    try:
        faces = points[ConvexHull(points, qhull_options="QJ").simplices]
    except QhullError:  # Too few points to enclose anything.
        return np.ones(3)
    # The moments of the tetrahedra from the centre to each face.
    shares = np.abs(np.linalg.det(faces)) + 1e-30
    shares, sums = shares / shares.sum(), faces.sum(axis=1)
    squares = faces.swapaxes(1, 2) @ faces + sums[:, :, None] * sums[:, None]
    mean = shares @ sums / 4
    spread = np.tensordot(shares, squares, 1) / 20 - np.outer(mean, mean)
    return np.sqrt(np.linalg.eigvalsh(spread) + _THIN**2)


def _harmonics(points: np.ndarray) -> np.ndarray:
    """The strength of each degree of spherical harmonics in each shell of (3, n) points."""
    distance = np.sqrt(np.square(points).sum(axis=0))
    x, y, z = points / (distance + 0.1)  # Near the centre a direction means nothing.
    shells = np.exp(-3 * np.square(distance - _SHELLS[:, None]))
    squares, power = x * x + y * y + z * z, np.zeros((_DEGREES, len(_SHELLS)))
    sectoral = np.ones(len(z), np.complex64)
    for m in range(_DEGREES):
        terms = [0 * z, 1 + 0 * z]  # Legendre's recurrence, for degrees m - 1, m and so on.
        for n in range(m + 1, _DEGREES):
            earlier = ((n - 1) ** 2 - m * m) ** 0.5 * squares * terms[-2]
            terms.append(((2 * n - 1) * z * terms[-1] - earlier) / (n * n - m * m) ** 0.5)
        sums = (np.array(terms[1:]) * sectoral) @ shells.T / len(z)
        power[m:] += (2 if m else 1) * np.abs(sums) ** 2
        sectoral *= (x + 1j * y) * ((2 * m + 1) / (2 * m + 2)) ** 0.5
    return np.sqrt(power * (2 * np.arange(_DEGREES)[:, None] + 1)).ravel()


def _near(known: Signatures, new: Signatures) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each new cloud, the known rows within sampling noise, nearest first; their distances."""
    from scipy.spatial import KDTree

    known_reach, new_reach = (
        np.where(n >= FEWEST_FOR_SURFACE, _REACH * np.sqrt(POINTS / n), 0)
        for n in (known.counts, new.counts)
    )
    tree, widest = KDTree(known.shapes), known_reach.max()
    for shape, reach in zip(new.shapes, new_reach, strict=True):
        bound = (reach + widest) / 2 if reach else 0
        distances, rows = tree.query(
            shape, 6 * _CANDIDATES, eps=0.5, distance_upper_bound=1.5 * (bound + 0.01)
        )
        distances, rows = distances[rows < tree.n], rows[rows < tree.n]
        shared = np.where(reach * known_reach[rows] > 0, (reach + known_reach[rows]) / 2, 0)
        within = distances <= np.maximum(shared, _REACH_OF_SAME_POINTS)
        yield rows[within], distances[within]


def _original(
    row: int, sized: np.ndarray, others: np.ndarray, surface: Callable[[int], "_Surface"]
) -> int:
    """The candidate that `row` copies, by choice one of exactly its size; else `row` itself."""
    original = row
    for other in sized:
        if found := _match(surface(other), surface(row)):
            if _is_one_size(found.scale, _SIZE_ALIGNED):
                return int(other)
            original = other if original == row else original
    if original != row:
        return int(original)
    return next((other for other in others if _match(surface(other), surface(row))), row)


def _alike(
    known: Signatures, new: Signatures, any_size: bool, slack: float = 1
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """`_near`, for known clouds that also have the new one's hull, or its very points."""
    for hull, (near, distances) in zip(new.hulls, _near(known, new), strict=True):
        scales = known.hulls[near] / hull
        kept = _is_one_size(scales.prod(axis=1) ** (1 / 3), slack * _HULL_NOISE * 2 / 3)
        kept = (kept | any_size) & (np.ptp(np.log(scales), axis=1) < slack * _HULL_NOISE)
        kept |= distances <= _REACH_OF_SAME_POINTS
        yield near[kept], distances[kept]


def _is_one_size(scales: np.ndarray | float, tolerance: float) -> np.ndarray:
    """Whether each scale is 1, or a change of unit."""
    return (np.abs(np.abs(np.log(scales))[..., None] - np.abs(_UNITS)) < tolerance).any(axis=-1)


class _Surface:
    """A cloud's distinct points (n, 3), centred and of unit root-mean-square radius."""

    def __init__(self, cloud: np.ndarray) -> None:
        points = np.asarray(cloud, np.float64)
        keys = (points - points[0]) @ [1.0, np.pi / 4, np.e / 5]
        distinct = np.unique(keys, return_index=True)[1]
        points = points[distinct[_shuffled(len(distinct))]]  # So that any prefix covers it.
        points = points - points.mean(axis=0)
        self.radius = float(np.sqrt(np.square(points).sum() / len(points))) or 1.0
        self.points = points / self.radius
        variances, self.axes = np.linalg.eigh(self.points.T @ self.points / len(points))
        self.extents = np.sqrt(variances + _THIN**2)  # Rising, along the columns of `axes`.

    @functools.cached_property
    def tree(self) -> "KDTree":
        from scipy.spatial import KDTree

        return KDTree(self.points)

    @functools.cached_property
    def frame(self) -> np.ndarray:
        """(3, 3) axes along the object's faces and edges."""
        return own_frames([self.points.T / np.linalg.norm(self.points, axis=1).max()])[0]

    @functools.cached_property
    def spacing(self) -> float:
        """The mean distance from a point to its nearest."""
        return float(self.tree.query(self.points[:256], [2])[0].mean())

    @functools.cached_property
    def own_fit(self) -> "_Fit":
        """How each point lies to the others: what sampling alone does to a fit."""
        return self.fit(self.points, self.spacing)

    def fit(self, points: np.ndarray, beyond: float = 0) -> "_Fit":
        """How (m, 3) points lie to the plane through their three nearest points `beyond` away."""
        distances, nearest = self.tree.query(points, min(7, len(self.points)) if beyond else 3)
        passed = (distances[:, :-3] < beyond).sum(axis=1, keepdims=True)
        a, b, c = self.points[np.take_along_axis(nearest, passed + np.arange(3), 1).T]
        normals = np.cross(b - a, c - a)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30
        across = np.linalg.norm(normals @ self.axes * self.extents, axis=1).clip(_THIN)
        heights = np.einsum("ij,ij->i", points - a, normals)
        return _Fit(distances[:, 0], heights, normals, _TOLERANCE * across)


@functools.lru_cache(256)
def _shuffled(count: int) -> np.ndarray:
    return np.random.RandomState(0).permutation(count)[:POINTS]


class _Fit(NamedTuple):
    """How m points lie to a surface."""

    distances: np.ndarray  # (m,) to its nearest point
    heights: np.ndarray  # (m,) above it
    normals: np.ndarray  # (m, 3)
    tolerances: np.ndarray  # (m,) of the heights

    @property
    def misfit(self) -> float:
        return float(np.log1p(np.square(self.heights / self.tolerances)).mean())


class _Placing(NamedTuple):
    """Where one surface lies on another."""

    scale: float
    turn: np.ndarray  # (3, 3)
    shift: np.ndarray  # (3,)

    def move(self, points: np.ndarray) -> np.ndarray:
        return self.scale * points @ self.turn + self.shift

    def move_back(self, points: np.ndarray) -> np.ndarray:
        return (points - self.shift) @ self.turn.T / self.scale


def _match(first: _Surface, second: _Surface) -> Match | None:
    if min(len(first.points), len(second.points)) <= 2 * _OUTERMOST:
        return None
    turns = _possible_turns(first, second)
    for hand in (1, -1):
        stretched = False
        for start in _likeliest(turns[hand * np.linalg.det(turns) > 0], first, second):
            rough = _aligned(first, second, _Placing(1.0, start, np.zeros(3)), _ROUGH_STEPS)
            misfit = second.fit(rough.move(first.points[:256]), second.spacing).misfit
            if misfit > _MOST_ROUGH_MISFIT + second.own_fit.misfit:
                continue
            if _stretch(rough.move(first.points), second) > _MOST_ROUGH_STRETCH:
                stretched = True
                continue
            placing = _aligned(first, second, rough, _FINE_STEPS)
            there, back = placing.move(first.points), placing.move_back(second.points)
            # Closest planes shrink a thin-walled object a little; its lengths do not.
            scale = _lengths(second.points, second).sum() / _lengths(there, second).sum()
            found = Match(float(scale * placing.scale * second.radius / first.radius), placing.turn)
            if _is_same(first, second, there, back, bool(_is_one_size(found.scale, _SIZE_ALIGNED))):
                return found
        if stretched:  # The form fits but the proportions do not, and no mirror mends that.
            break
    return None


def _is_same(
    first: _Surface, second: _Surface, there: np.ndarray, back: np.ndarray, one_size: bool
) -> bool:
    """Judge `first`'s points laid `there` on `second`, and `second`'s laid `back` on `first`."""
    spacing = max(first.spacing, second.spacing)
    # Meshes of one make are sampled at corresponding places, where any two would seem to agree.
    fits = second.fit(there, second.spacing), first.fit(back, first.spacing)
    if max(fit.distances.mean() for fit in fits) < 0.1 * spacing:
        return True
    if min(len(first.points), len(second.points)) < FEWEST_FOR_SURFACE:
        return False
    if max((fit.distances > 3 * spacing).mean() for fit in fits) > _MOST_GAPS:
        return False
    misfit = (sum(fit.misfit for fit in fits) - first.own_fit.misfit - second.own_fit.misfit) / 2
    if misfit > (_MOST_MISFIT_AT_ONE_SIZE if one_size else _MOST_MISFIT):
        return False
    return _stretch(there, second) < _MOST_STRETCH


def _stretch(points: np.ndarray, surface: _Surface) -> float:
    """The least by which the proportions of (m, 3) aligned points differ from the surface's.

    Lengths are known far better than moments are, since many points lie near each end.
    """
    roughness = 4 * np.median(np.abs(surface.own_fit.heights)).clip(max=_THIN / 4) + _THIN / 10
    both = points, surface.points
    inner, other_inner = (_lengths(cloud, surface, _OUTERMOST) for cloud in both)
    outer, other_outer = (_lengths(cloud, surface) + roughness for cloud in both)
    return float((inner / other_outer).max() * (other_inner / outer).max() - 1)


def _lengths(points: np.ndarray, surface: _Surface, without: int = 0) -> np.ndarray:
    """(3,) lengths of (m, 3) points along the surface's edges, `without` so many at each end."""
    along = np.sort(points @ surface.frame, axis=0)
    return along[-1 - without] - along[without]


def _likeliest(turns: np.ndarray, first: _Surface, second: _Surface) -> np.ndarray:
    """The few of the (T, 3, 3) turns that bring `first` nearest to `second`."""
    for probes, keep in ((24, 4 * _STARTS_REFINED), (96, _STARTS_REFINED)):
        moved = first.points[:probes] @ turns
        distances = second.tree.query(moved, distance_upper_bound=5 * second.spacing)[0]
        costs = np.square(np.minimum(distances / second.spacing, 5)).mean(axis=1)
        best = costs.argsort(kind="stable")[:keep]
        turns, costs = turns[best], costs[best]
    return turns[costs < min(_MOST_STARTING_COST, 1.3 * costs[0] + 0.01)]


def _possible_turns(first: _Surface, second: _Surface) -> np.ndarray:
    """(T, 3, 3): no turn, and those that line up the principal axes as far as they are defined."""
    signs = np.array([np.diag(each) for each in itertools.product((1.0, -1.0), repeat=3)])
    tied = first.extents[1:] < _TIED * first.extents[:-1]
    turns = [np.eye(3)[None], first.axes @ signs @ second.axes.T]
    if tied.any():
        ratios = first.extents[1:] / first.extents[:-1]
        u, v = (0, 1) if ratios[0] < ratios[1] else (1, 2)
        angles = np.pi * np.arange(1, _SPINS // 2) / (_SPINS // 2)
        spins = np.tile(np.eye(3), (len(angles), 1, 1, 1))
        spins[:, 0, u, u] = spins[:, 0, v, v] = np.cos(angles)
        spins[:, 0, u, v], spins[:, 0, v, u] = np.sin(angles), -np.sin(angles)
        turns.append(first.axes @ (spins @ signs).reshape(-1, 3, 3) @ second.axes.T)
    if tied.all():
        orders = np.eye(3)[list(itertools.permutations(range(3)))]
        turns.append(first.frame @ (orders[:, None] @ signs).reshape(-1, 3, 3) @ second.frame.T)
    return np.concatenate(turns)


def _aligned(
    first: _Surface, second: _Surface, placing: _Placing, steps: tuple[tuple[int, int], ...]
) -> _Placing:
    """Improve the placing of `first` on `second`, by iterated closest planes."""
    for count, slack in steps:
        points = placing.move(first.points[:count])
        _, heights, normals, tolerances = second.fit(points)
        weights = 1 / (slack * np.square(tolerances) + np.square(heights))
        outward = np.einsum("ij,ij->i", points, normals)
        slopes = np.column_stack([np.cross(points, normals), normals, outward])
        normal = (slopes.T * weights) @ slopes + np.eye(7)
        change = -np.linalg.solve(normal, (weights * heights) @ slopes)
        left, _, right = np.linalg.svd(np.eye(3) + np.cross(change[:3], np.eye(3)))
        growth, spin = np.exp(change[6]), left @ right
        shift = growth * placing.shift @ spin + change[3:6]
        placing = _Placing(float(placing.scale * growth), placing.turn @ spin, shift)
    return placing
