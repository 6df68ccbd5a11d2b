"""Telling leading columns of labels from coordinates that happen to be whole numbers."""

import itertools

import numpy as np

from pcclass.errors import ReadError
from pcclass.io.lattices import labels_before_lattice
from pcclass.runtime import limits

SAMPLE_ROWS = 1024
_FEWEST_SLICES = 8
_UNLIKE = 10  # Extents this many times apart are hardly those of one object.


def leading_labels(values: np.ndarray, *, spelt_whole: int = 0) -> int:
    """How many columns of labels stand before x, y and z in `values` (n, 3+), a spread of rows.

    The first `spelt_whole` columns were printed as integers.
    """
    first = values[:, 0]
    if values.shape[1] == 3 or (
        len(first) and np.ptp(first) > 0 and (first != first.round()).any()
    ):
        return 0
    values = values[np.isfinite(values[:, :4]).all(axis=1), :9].astype(np.float64)
    if len(values) < limits.FEWEST_POINTS:
        return 0
    values = np.nan_to_num(values, posinf=0, neginf=0)
    extents, fractional = np.ptp(values, axis=0), (values != values.round()).any(axis=0)
    is_measured = fractional & (extents > 0)
    labels = _run(~is_measured)
    measured = _run(is_measured[labels:])
    if labels > 3:
        found = 1 if spelt_whole == 1 else labels_before_lattice(values, labels)
        if found is None:
            raise _ambiguous()
        return found
    if labels not in (1, 2) or measured < 3:
        return 0
    # Columns that make whole triples may be a lattice's coordinates, then normals or colours.
    triples = (labels + measured) % 3 == 0
    if labels == 1:
        return int(_is_label(values, extents, triples, spelt_whole > 0))
    # A raster has one row for each x and y. So has a scanner's row and column, spelt as integers.
    has_colours = triples and ((values[:, 3:6] >= 0) & (values[:, 3:6] <= 1)).all()
    repeats = 2 * len(np.unique(values[:, :2], axis=0)) <= len(values)
    if repeats and not (has_colours or has_normals(values)):
        return 2
    return 2 if spelt_whole >= 2 and not triples else 0


def _is_label(values: np.ndarray, extents: np.ndarray, triples: bool, spelt_whole: bool) -> bool:
    """Whether the columns are (label, x, y, z), not (x, y, z, intensity) of a flat or sliced x."""
    first, width = values[:, 0], extents[1:3].max()
    sliced = len(np.unique(first)) >= _FEWEST_SLICES and width / 5 < extents[0] < 5 * width
    bounded = np.abs(values[:, 3:6]).max() <= 1
    if has_normals(values) or (triples and bounded and (sliced or not extents[0])):
        return False
    in_unit_range = (values.min(axis=0) >= 0) & (values.max(axis=0) <= 1)
    like_intensity = in_unit_range[3] and not in_unit_range[1:3].all()
    unlike = not width / _UNLIKE < extents[3] < width * _UNLIKE
    like_x = sliced or not first.any() or first[0] % 1
    if like_x and like_intensity and unlike:
        return False
    doubtful = like_intensity + unlike + sliced >= 2 or (like_x and like_intensity) or first[0] % 1
    if doubtful and not spelt_whole:
        raise _ambiguous()
    return True


def has_normals(values: np.ndarray) -> bool:
    """Whether the second three columns of `values` (n, C) are vectors of unit length."""
    lengths = np.linalg.norm(values[:, 3:6], axis=1)
    return values.shape[1] >= 6 and np.allclose(lengths, 1, atol=0.02)


def _run(flags: np.ndarray) -> int:
    return len(list(itertools.takewhile(bool, flags)))


def _ambiguous() -> ReadError:
    return ReadError(
        "the first column may be x or a label; name the columns x, y and z, or save only those"
    )
