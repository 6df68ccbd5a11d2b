"""Raw float32 points: KITTI's x, y, z and intensity, and sweeps with other columns."""

from collections.abc import Iterator

import numpy as np

from pcclass.errors import ReadError
from pcclass.io.arrays import table_columns
from pcclass.io.columns import Columns, parse_columns
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Points, Shape

_KITTI = Columns((0, 1, 2), {"intensity": 3}, width=4)
_USUAL_WIDTHS, _WIDTHS = range(3, 10), range(3, 25)
_SAMPLE_BYTES = 1 << 17
_CHANCE = 40  # Of a chi-squared statistic with under twenty degrees of freedom.


def read(source: OpenFile) -> Iterator[Shape]:
    """Records of equal width, which may follow their count."""
    counted = _counted_width(source)
    source.file.seek(4 if counted else 0)
    head = source.peek(_SAMPLE_BYTES)
    values = np.frombuffer(head, "<f4", len(head) // 4)
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    given = None if source.columns is None else parse_columns(source.columns)
    is_strange = np.count_nonzero((sizes < 1e-25) | (sizes > 1e19)) > 0.01 * len(values)
    if is_strange and not given:
        raise ReadError(
            "this .bin is not float32 points; if it is a glTF buffer, give the .gltf, "
            "and if only some columns are of other 4-byte types, name them all with --columns"
        )
    width = counted or _record_width(values, source.size, given.width if given else 0)
    count, spare = divmod(source.remaining, 4 * width)
    if spare:
        raise ReadError(
            f"the file does not divide into records of {width} float32 values: it is cut short, "
            "or its records have another width; name every column, as in --columns x,y,z,_,_"
        )
    rows = np.memmap(source.file, "<f4", "r", 4 if counted else 0, (count, width))
    columns = table_columns(rows, source.columns)
    if not given and (columns.axes, width) == (_KITTI.axes, _KITTI.width):
        columns = _KITTI
    source.file.seek(4 if counted else 0)
    records = source.records(np.dtype(("<f4", width)), count, "points")
    yield Points(columns.clouds(records, source.attributes))


def _counted_width(source: OpenFile) -> int:
    """The records' width if the first value, a float or an integer, counts them; else 0."""
    first = source.peek(4).ljust(4, b"\0")
    for count in (np.frombuffer(first, kind).item() for kind in ("<f4", "<u4")):
        if count >= 1 and count % 1 == 0 and (width := (source.size - 4) / (4 * count)) in _WIDTHS:
            return int(width)
    return 0


def _record_width(values: np.ndarray, size: int, named: int) -> int:
    """Nothing states the width, but only under the right one do the columns differ in kind.

    The user's count of `named` columns stands, unless the values plainly speak against it.
    """
    plain = named or (3 if size % (4 * _KITTI.width) and not size % 12 else _KITTI.width)
    if len(values) <= 2 * max(named, _WIDTHS[-1]):
        return plain
    values = np.nan_to_num(values)
    ranks = np.array([np.searchsorted(np.sort(v), v) for v in (values, np.abs(values))])
    ranks = (ranks - ranks.mean(axis=1, keepdims=True)) / (ranks.std(axis=1)[:, None] + 1)

    def contrast(width: int) -> float:
        rows = len(values) // width
        sums = np.ones(rows) @ ranks[:, : rows * width].reshape(2, rows, width)
        return float((sums**2).sum() / rows)

    usual = {width: contrast(width) for width in _USUAL_WIDTHS}
    best = max(usual.values())
    wide = {w: contrast(w) for w in _WIDTHS if w not in usual and not size % (4 * w)}
    widest = max(wide.values(), default=0)
    if named and max(best, widest) < 4 * contrast(named) + 3 * _CHANCE:
        return named
    if widest > 2 * best + 3 * _CHANCE:
        return min(width for width in wide if wide[width] >= widest - 2 * _CHANCE)
    if best <= _CHANCE:
        return plain
    # Twice the right width fits as well, or better where a scanner's beams alternate.
    width = min(width for width in usual if usual[width] >= best - _CHANCE)
    doubled = width == 2 * _KITTI.width and usual[_KITTI.width] > best / 2
    return _KITTI.width if doubled and size % (4 * width) else width
