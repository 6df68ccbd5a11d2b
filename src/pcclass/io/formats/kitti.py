"""Headerless float32 points: KITTI's x, y, z and intensity, and sweeps with other extras."""

from collections.abc import Iterator

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.errors import ReadError
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Points, Shape

_KITTI_WIDTH = 4
_WIDTHS = range(3, 10)
_SAMPLE_BYTES = 1 << 17
_CHANCE = 40  # Of a chi-squared statistic with under twenty degrees of freedom.


def read(source: OpenFile) -> Iterator[Shape]:
    """The first three values of each record."""
    head = source.peek(_SAMPLE_BYTES)
    values = np.frombuffer(head, "<f4", len(head) // 4)
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if np.count_nonzero((sizes < 1e-25) | (sizes > 1e19)) > 0.01 * len(values):
        raise ReadError("this .bin is not float32 points; if it is a glTF buffer, give the .gltf")
    width = _record_width(values, source.size)
    count, spare = divmod(source.size, 4 * width)
    if spare:
        raise ReadError(f"the file is cut short: it ends within a record of {width} float32 values")
    records = source.records(np.dtype(("<f4", width)), count, "points")
    yield Points(Cloud(block[:, :3]) for block in records)


def _record_width(values: np.ndarray, size: int) -> int:
    """Nothing states the width, but only under the right one do the columns differ in kind."""
    if len(values) > 2 * _WIDTHS[-1]:
        values = np.nan_to_num(values)
        ranks = np.array([np.searchsorted(np.sort(v), v) for v in (values, np.abs(values))])
        ranks = (ranks - ranks.mean(axis=1, keepdims=True)) / (ranks.std(axis=1)[:, None] + 1)
        contrast = {
            width: sum(
                (ranks[:, column::width].sum(axis=1) ** 2).sum() * width / len(values)
                for column in range(width)
            )
            for width in _WIDTHS
        }
        if (best := max(contrast.values())) > _CHANCE:
            # Twice the right width fits as well, or better where a scanner's beams alternate.
            width = min(width for width in _WIDTHS if contrast[width] >= best - _CHANCE)
            doubled = width == 2 * _KITTI_WIDTH and contrast[_KITTI_WIDTH] > best / 2
            return _KITTI_WIDTH if doubled and size % (4 * width) else width
    return 3 if size % (4 * _KITTI_WIDTH) and not size % 12 else _KITTI_WIDTH
