"""Which columns of a table are x, y and z: by their names, or by the rules of docs/tables.md.

Without names the first three are taken, unless the first looks like a number, a time or a label.
Row numbers and clocks that leave no doubt are passed over. Any other doubt is refused.
"""

import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.clouds.degrees import in_metres
from pcclass.errors import ReadError, UsageError
from pcclass.runtime import limits

UNITS = re.compile(r" *(\([^)]*\)|\[[^]]*\])")
UNIT = r"(?:m|mm|cm|ft|in|deg|meters|metres)?"
_PLACE = r"(?:p|v|pt|pos|position|points?|coords?|coordinates?|vertex|cartesian|world|location)?"
_VECTOR = r"(?:points?|pos|position|coords?|coordinates?)?(?:m?xyz)?(?<=.)"
_HEIGHT = "h|el|elev|elevation|height|alt|altitude|depth|höhe|hoehe|level|rl|u|up"
# Names of each axis, best first, without case and punctuation.
_NAMES = [
    [axis, rf"{_PLACE}{axis}{_PLACE}{UNIT}|{_VECTOR}{number}", rf"(?:{words}){UNIT}"]
    for number, (axis, words) in enumerate(
        [
            ("x", "e|east|easting|rechtswert|lon|lng|long|longitude"),
            ("y", "n|north|northing|hochwert|lat|latitude"),
            ("z", _HEIGHT),
        ]
    )
]
_PAIRS = [
    *[("x", "y"), ("longitude", "latitude"), ("long", "lat"), ("lon", "lat"), ("lng", "lat")],
    *[("easting", "northing"), ("east", "north")],
]
_SKIPPED = ("", "_", "-")

OPENING_ROWS = 32
SPREAD_ROWS = 1024
_MOST_COLUMNS = 24
_MOST_FRACTIONAL_COLUMNS = 15
_MOST_LABELS = 100
_FEWEST_SLICES = 12
_MOST_DECIMALS = 6
_CLOSE = 1.5  # The extents of one object are often within this many times of each other,
_ALIKE = 3  # mostly within this many,
_UNLIKE = 10  # seldom this many times apart,
_APART = 100  # and never this many.
_FAR = 10_000  # Only clocks and map coordinates stay this far from zero.


@dataclass(frozen=True)
class Columns:
    """The positions of a table's x, y and z, and of its other named columns."""

    axes: tuple[int, ...]
    fields: dict[str, int] = field(default_factory=dict)
    in_degrees: bool = False
    width: int = 0  # How many columns the user named.

    def require(self, width: int) -> "Columns":
        """Refuse a table that has fewer columns than the user named."""
        if width < self.width:
            raise ReadError(f"--columns names {self.width} columns, but the table has {width}")
        return self

    def clouds(self, blocks: Iterable[np.ndarray], fields: bool = False) -> Iterator[Cloud]:
        """One cloud's blocks, from the table's blocks of rows (n, C)."""
        x, y, z = self.axes
        axes = slice(x, z + 1) if x + 2 == y + 1 == z else [x, y, z]  # A slice copies nothing.
        wanted = self.fields if fields else {}
        return self.projected(
            Cloud(rows[:, axes], {name: rows[:, place] for name, place in wanted.items()})
            for rows in blocks
        )

    def projected(self, blocks: Iterator[Cloud]) -> Iterator[Cloud]:
        """The blocks in metres, if they are named as degrees and can be."""
        if self.in_degrees and (first := next(blocks, None)):
            latitudes = np.abs(first.points[:, 1])
            blocks = itertools.chain([first], blocks)
            if (latitudes <= 90).any() or np.isnan(latitudes).all():
                blocks = in_metres(blocks)
        yield from blocks


def parse_columns(spec: str) -> Columns:
    """The columns that a user named in order, as in "time,x,y,z,_,intensity"; "_" skips one."""
    names = re.split(r"\s*,\s*" if "," in spec else r"\s+", spec.strip())
    kept = [name.lower() for name in names if name not in _SKIPPED]
    if twice := [name for name in kept if kept.count(name) > 1]:
        raise UsageError(f"--columns must not name {twice[0]!r} twice; _ skips a column")
    if (columns := named_columns(names)) is None:
        raise UsageError(f"--columns must name x, y and z, as in time,x,y,z; not {spec!r}")
    return Columns(columns.axes, columns.fields, columns.in_degrees, len(names))


def named_columns(names: Sequence[str], usable: Sequence[int] | None = None) -> Columns | None:
    """What the `usable` ones of a table's `names` say; None unless they name all three axes."""
    usable = [place for place in usable or range(len(names)) if place < len(names)]
    axes = tuple(place for place in axis_places(names, usable) if place is not None)
    if len(axes) < 3:
        return None
    others = [p for p in reversed(usable) if p not in axes and names[p] not in _SKIPPED]
    x, y = (_plain(names[place]) for place in axes[:2])
    return Columns(
        axes,
        dict(reversed({names[place]: place for place in others}.items())),
        in_degrees=bool(re.search("lon|lng", x) and "lat" in y and x.replace("x", "y") != y),
    )


def axis_places(names: Sequence[str], usable: Iterable[int]) -> Sequence[int | None]:
    """Which of the `usable` names are those of x, y and z."""
    return _axis_places(tuple((place, names[place]) for place in usable))


@functools.lru_cache(maxsize=64)  # The files of a folder repeat their names.
def _axis_places(names: tuple[tuple[int, str], ...]) -> Sequence[int | None]:
    plain = {place: _plain(name) for place, name in names}

    def find(*patterns: str) -> int | None:
        found = (p for pattern in patterns for p in plain if re.fullmatch(pattern, plain[p]))
        return next(found, None)

    axes = [find(*patterns) for patterns in _NAMES]
    any_height = find(*_NAMES[2], r"(z|elev|height|alt|depth).*|.*(elev(ation)?|height|altitude)")
    if None not in axes[:2]:
        return [*axes[:2], any_height]
    # Names such as "Sensor X" or "LONGITUDE_MEAN": the first two that differ only in the axis.
    places = {name: place for place, name in reversed(plain.items())}
    for (east, north), (place, name) in itertools.product(_PAIRS, plain.items()):
        for word in re.finditer(east, name):
            before, after = name[: word.start()], name[word.end() :]
            if before + after not in ("n", "normal") and before + north + after in places:
                z = find(*(f"{before}(?:{height}){after}" for height in ("z", _HEIGHT)))
                if (z := any_height if z is None else z) is not None:
                    return [place, places[before + north + after], z]
    return axes


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", UNITS.sub("", name).lower())


def spread(count: int, most: int = SPREAD_ROWS) -> slice:
    """Up to `most` of `count` rows after the opening, out of step with any grid's rows."""
    steps = itertools.count(max(count - 1, 0) // most + 1)
    return slice(OPENING_ROWS, None, next(step for step in steps if math.gcd(step, count) == 1))


def opens_with_x(few: np.ndarray, width: int) -> bool:
    """A quick test that most tables pass, on some dozens of rows (n, 4+) of `width` columns."""
    if len(few) < limits.FEWEST_POINTS or width > _MOST_FRACTIONAL_COLUMNS:
        return False
    values = few[:, :4].astype(np.float64)
    if not np.isfinite(values).all():
        return False
    first = _Column(values[:, 0])
    if first.is_ordered or len(first.levels) < _FEWEST_SLICES:
        return False
    return first.is_signed or not (first.is_whole or _may_lead(first, *map(_Column, values.T[1:])))


def first_coordinate(sample: np.ndarray, places: Sequence[int] | None = None) -> int:
    """The column of x in `sample` (n, C): a table's `OPENING_ROWS`, then a spread of the rest.

    `places` are the positions of these columns in a table that has columns of text too.
    """
    places = places or range(sample.shape[1])
    values = sample[np.isfinite(sample[:, :3]).all(axis=1) & sample[:, :3].any(axis=1)]
    values = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    fractional = np.count_nonzero((values != values.round()).any(axis=0))
    if len(places) > _MOST_COLUMNS or fractional > _MOST_FRACTIONAL_COLUMNS:
        raise ReadError(
            f"the data are not three-dimensional points: rows have {len(places)} numbers, as "
            f"feature vectors and images do; if x, y and z lead them, use {_option(places, 0)}"
        )
    if len(values) < limits.FEWEST_POINTS:
        return 0
    columns = [_Column(column) for column in values.T[:12]]
    first = 0
    while len(columns) > first + 3 and _is_counter(*columns[first : first + 4]):
        first += 1
    if len(columns) > first + 3 and (rival := _rival(columns[first:])):
        raise ReadError(
            f"column {places[first] + 1} may be x, or a number, a time or a label; say which with "
            f"{_option(places, first + rival)} or {_option(places, first)}"
        )
    return first


def _option(places: Sequence[int], first: int) -> str:
    names = dict(zip(places[first:], "xyz", strict=False))
    width = 1 + (places[-1] if len(places) <= _MOST_COLUMNS else max(names))
    return "--columns " + ",".join(names.get(place, "_") for place in range(width))


class _Column:
    """What the rules ask about one column's values (n,)."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.levels = values, np.unique(values)
        self.low, self.high = self.levels[[0, -1]].tolist()
        self.extent = self.high - self.low
        self.repeats = len(self.levels) < len(values)
        # One negative value may be the label "none", such as -1.
        self.is_signed = self.high > 0 > self.levels[:2][-1]

    @property
    def is_whole(self) -> bool:
        return not (self.levels % 1).any()

    @functools.cached_property
    def decimals(self) -> int:
        """How many the values were rounded to, before any conversion to float32."""
        for places in range(_MOST_DECIMALS + 1):
            rounded = self.levels.round(places)
            if (rounded == self.levels).all() or (rounded.astype(np.float32) == self.levels).all():
                return places
        return _MOST_DECIMALS + 1

    @property
    def is_ordered(self) -> bool:
        """Judged in long strides, since a scanner's times are nearly in order, and may restart."""
        steps = np.diff(self.values[:: len(self.values) // 32 + 1])
        return min((steps < 0).sum(), (steps > 0).sum()) <= len(steps) // 12

    @property
    def is_even(self) -> bool:
        """Whether the values fill their range evenly, as numbers and clocks do."""
        values = np.sort(self.values[OPENING_ROWS * (len(self.values) > 4 * OPENING_ROWS) :])
        gap = np.abs(values - np.linspace(values[0], values[-1], len(values))).max()
        return gap < self.extent * (1.7 / math.sqrt(len(values)) + 1 / len(self.levels))

    @property
    def is_steady(self) -> bool:
        """Whether it rises throughout, and at first in equal steps."""
        steps = np.diff(self.values)
        return bool(steps.min() > 0 and np.ptp(steps[:8]) <= steps[0] / 20)

    def is_far_beyond(self, *others: "_Column") -> bool:
        reach = max(max(-other.low, other.high) for other in others)
        return max(self.low, -self.high) > max(_FAR, _APART * reach)

    def has_scale_of(self, *others: "_Column", within: float) -> bool:
        extents = [other.extent for other in others]
        return min(extents) / within < self.extent < max(extents) * within

    def is_coarser_than(self, *others: "_Column") -> bool:
        return all(4 * len(self.levels) < len(other.levels) for other in others)


def _is_counter(first: _Column, *rest: _Column) -> bool:
    """Whether `first` is beyond doubt a row number or a clock, given the next three columns."""
    if first.is_whole and not first.repeats and first.low >= 0:
        return first.is_steady or not any(column.is_whole for column in rest)
    return first.extent > 0 and first.is_ordered and first.is_far_beyond(*rest)


def _rival(columns: list[_Column]) -> int:
    """Where else than in the first column x may be; 0 if nowhere."""
    x, y, z, fourth = columns[:4]
    if not _may_lead(x, y, z, fourth) or _are_normals(columns[3:6]):
        return 0
    if _form_grid(x, y) and not (x.is_whole and y.is_whole) and not _form_grid(y, z):
        return 0
    is_plausible = _may_be_x(x, y, z)
    if is_plausible and _are_colours(columns):
        return 0
    # Several numbers and labels may stand before coordinates with fractions.
    start = next((n for n, c in enumerate(columns) if not (c.is_whole or c.is_ordered)), 0)
    trio = columns[start : start + 3]
    if start > 1 and len(trio) == 3 and _are_alike(*trio) and not _are_normals(trio):
        return start
    is_fourth_ruled_out = not _are_alike(y, z, fourth) or _ends_in_attribute(x, y, z, fourth)
    return 0 if is_plausible and is_fourth_ruled_out else 1


def _may_lead(first: _Column, x: _Column, y: _Column, z: _Column) -> bool:
    """Whether `first` may be a number, a time or a label before x, y and z."""
    if first.is_ordered or len(first.levels) < _FEWEST_SLICES:
        return True
    if first.is_signed:
        return False
    if first.is_whole and (
        not x.is_whole
        or len(first.levels) <= _MOST_LABELS
        or first.repeats < x.repeats
        or (first.is_even and not first.has_scale_of(x, y, within=_ALIKE))
        or (first.is_even and z.has_scale_of(x, y, within=_CLOSE) and z.high > 255)
    ):
        return True
    return (
        first.is_coarser_than(x, y)
        or first.is_whole < x.is_whole
        or first.is_far_beyond(x)
        or x.is_far_beyond(first)
        or not first.has_scale_of(x, y, within=_UNLIKE)
        or first.decimals != x.decimals == y.decimals == z.decimals
        or (x.is_signed and y.is_signed and z.is_signed)
        or (x.is_far_beyond(z) and y.is_far_beyond(z))
    )


def _may_be_x(first: _Column, y: _Column, z: _Column) -> bool:
    """Whether a column that is in doubt goes with the next two."""
    if first.is_whole and not y.is_whole:  # Slices.
        return _is_spread_like_an_axis(first, y, z) and not y.is_far_beyond(first)
    if first.is_whole:
        return _are_alike(first, y, z) and first.repeats >= y.repeats
    return _are_alike(first, y, z) and (
        not first.is_ordered or first.has_scale_of(y, z, within=_UNLIKE)
    )


def _is_spread_like_an_axis(first: _Column, y: _Column, z: _Column) -> bool:
    """Whether `first` has the scale of `y` and `z`, and is uneven or numbers voxels with them."""
    if len(first.levels) < _FEWEST_SLICES or not first.has_scale_of(y, z, within=_ALIKE):
        return False
    are_voxels = len(first.levels) <= _MOST_LABELS and first.is_whole and y.is_whole and z.is_whole
    are_voxels &= bool((np.diff(first.values[:9]) != 1).any())  # A scanner's rings count up.
    return not first.is_even or (
        are_voxels and first.has_scale_of(y, z, within=_CLOSE) and not _repeated_share(first, y, z)
    )


def _are_alike(x: _Column, y: _Column, z: _Column) -> bool:
    """Whether three columns are numbers of one kind, or a raster: a z for each whole x and y."""
    if x.is_far_beyond(y) or y.is_far_beyond(x) or x.is_whole != y.is_whole:
        return False
    return x.is_whole == z.is_whole or (x.is_whole and not _repeated_share(x, y))


def _ends_in_attribute(first: _Column, second: _Column, third: _Column, last: _Column) -> bool:
    """Whether `last` is plainly no z, so that the three columns before it are the coordinates."""
    size = max(second.extent, third.extent)
    if not last.extent or last.extent > _APART * size or last.is_far_beyond(second, third):
        return True
    if last.is_steady and last.is_whole:
        return True
    if first.has_scale_of(second, third, within=_ALIKE) and (
        0 < first.decimals == second.decimals == third.decimals != last.decimals
    ):
        return True
    top = 1 if last.high <= 1 else 255
    if 0 <= last.low < top / 4 and top / 2 < last.high <= top:  # An intensity's range.
        may_be_milliseconds = first.is_whole and first.is_ordered
        is_apart = size <= top / 2 or (size > top * _ALIKE and not may_be_milliseconds)
        if (is_apart or first.is_signed) and _is_spread_like_an_axis(first, second, third):
            return True
    if not (first.is_whole and last.is_whole) or first.is_coarser_than(second, third):
        return False
    is_byte = 0 <= last.low < 2 and 253 < last.high < 256 and not 128 < size < 256
    is_label = last.low >= -1 and last.high <= _MOST_LABELS
    is_fine = all(len(column.levels) > _MOST_LABELS for column in (first, second, third))
    return (
        is_byte
        or (is_fine and is_label and last.is_coarser_than(first, second, third))
        or _repeated_share(second, third, last) > 0.05 > 0 == _repeated_share(first, second, third)
    )


def _form_grid(x: _Column, y: _Column) -> bool:
    """Whether x and y take each place of a grid of square cells at most once."""
    if not all(1 < len(axis.levels) <= len(x.values) / 4 for axis in (x, y)):
        return False
    x_step, y_step = (np.diff(axis.levels).min() for axis in (x, y))
    return math.isclose(x_step, y_step, rel_tol=0.05) and not _repeated_share(x, y)


def _repeated_share(*columns: _Column) -> float:
    rows = list(zip(*(column.values.tolist() for column in columns), strict=True))
    return 1 - len(set(rows)) / len(rows)


def _are_normals(columns: list[_Column]) -> bool:
    lengths = np.linalg.norm([column.values for column in columns], axis=0)
    return len(columns) == 3 and bool((np.abs(lengths - 1) < 0.02).mean() > 0.9)


def _are_colours(columns: list[_Column]) -> bool:
    """Whether the second three columns keep to a colour's range, and their neighbours do not."""
    top = 255 if all(column.is_whole for column in columns[3:6]) else 1
    within = [column.low >= 0 and column.high <= top for column in columns[:7]]
    if len(columns) < 6 or not all(within[3:6]):
        return False
    if top == 255 and not any(column.is_whole for column in columns[1:3]):
        return True
    is_last = within[6:] != [True] or columns[6].is_coarser_than(*columns[3:6])
    return is_last and (not all(within[1:3]) or _is_spread_like_an_axis(*columns[:3]))
