"""Files of named arrays, NPZ and HDF5: opening them, and which arrays hold the geometry."""

import math
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple
from zipfile import ZipFile, ZipInfo

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.errors import ReadError
from pcclass.io.arrays import (
    MOST_CHANNELS,
    Squeezed,
    Stored,
    array_shapes,
    axis_shapes,
    channels_first,
    has_coordinates,
    is_feature_table,
    point_rows,
    whole,
)
from pcclass.io.columns import Columns, named_columns
from pcclass.io.formats.npy import PICKLED, NpyArray
from pcclass.io.meshes import Polygons, mesh_or_points
from pcclass.io.opening import OpenFile, open_archive
from pcclass.io.shapes import Points, Shape
from pcclass.runtime import limits

Arrays = Mapping[str, Stored]

# Names of the array of coordinates, best first.
_POINT_NAMES = (
    r"points?|xyz|pts",
    r"point_?clouds?|clouds?|pcd?s?|vertices|verts?|v|pos|positions?|coord(inate)?s?",
    r"data|x",
    r".*(point|xyz|cloud|vert|coord).*",
)
_PLAINLY_POINTS = re.compile("|".join(_POINT_NAMES[:2]))
_OTHER_NAMES = re.compile(
    r"(.*(normal|colou?r|rgba?|label|ind(ex|ice)|feat(ure)?|embedding|pose|box(e)?)|(.*_)?(face|tri|triangle|f|v?n))s?"
)
_OTHER_GROUPS = re.compile(r"(?i)(^|/)(normals?|colou?rs?|rgba?)/")
_FACE_NAMES = re.compile(r"(.*_)?(faces?|triangles|tris)|f")
_VERTEX_NAMES = re.compile(r"(.*_)?(vertices|verts?)|v|arr_0")
_MOST_ATTRIBUTES = 4


def open_arrays(source: OpenFile) -> AbstractContextManager[Arrays]:
    """The arrays of an NPZ or HDF5 file by their paths in it, each read only when it is used."""
    return _open_npz(source) if source.peek(2) == b"PK" else _open_hdf5(source)


@contextmanager
def _open_hdf5(source: OpenFile) -> Iterator[Arrays]:
    """Links to other files are not followed."""
    import h5py

    arrays: dict[str, h5py.Dataset] = {}

    def collect(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            if item.is_virtual or item.external:
                raise ReadError(f"the dataset {name} is stored in other files, which are not read")
            arrays[name] = item

    with h5py.File(source.file, "r") as file:
        file.visititems(collect)
        limits.check_expansion(sum(array.nbytes for array in arrays.values()), source.size)
        yield arrays


@contextmanager
def _open_npz(source: OpenFile) -> Iterator[Arrays]:
    with open_archive(source) as archive, TemporaryFile() as scratch:
        unpacker = _Unpacker(archive, scratch)
        yield {
            member.filename.removesuffix(".npy"): _Member(unpacker, member)
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }


class _Unpacker:
    """Keeps the member last asked for in a temporary file, where it can be read in any order."""

    def __init__(self, archive: ZipFile, scratch: IO[bytes]) -> None:
        self.archive, self.scratch = archive, scratch
        self.last: tuple[ZipInfo, NpyArray] | None = None

    def array(self, member: ZipInfo) -> NpyArray:
        if self.last is None or self.last[0] is not member:
            self.scratch.seek(0)
            with self.archive.open(member) as packed:
                shutil.copyfileobj(packed, self.scratch)
            self.scratch.seek(0)
            self.scratch.flush()
            self.last = member, NpyArray(self.scratch, member.file_size)
        return self.last[1]


class _Member:
    def __init__(self, unpacker: _Unpacker, member: ZipInfo) -> None:
        with unpacker.archive.open(member) as packed:
            header = NpyArray(packed, member.file_size)
        self.shape, self.dtype = header.shape, header.dtype
        self.unpacker, self.member = unpacker, member

    def __getitem__(self, key: Any) -> np.ndarray:
        return self.unpacker.array(self.member)[key]


class _Axes(NamedTuple):
    """Separate arrays for x, y and z, of one shape."""

    names: list[str]
    arrays: list[Stored]
    columns: Columns

    @property
    def size(self) -> int:
        return math.prod(self.arrays[0].shape)


def named_shapes(stored: Arrays, source: OpenFile) -> Iterator[Shape]:
    """The geometry among named arrays, which may also hold normals, colours and labels."""
    arrays = {name: a for name, a in stored.items() if a.shape and not a.dtype.hasobject}
    usable: dict[str, Stored] = {
        name: Squeezed(array)
        for name, array in _with_frames_as_columns(arrays).items()
        if not _OTHER_GROUPS.search(name)
    }
    groups: dict[str, dict[str, Stored]] = {}
    for name, array in usable.items():
        groups.setdefault(_group(name), {})[name.rpartition("/")[2]] = array
    by_axis = {f"{path}/": axes for path, group in groups.items() if (axes := _axes_in(group))}
    if by_axis and _outranked(max(by_axis.values(), key=lambda axes: axes.size), usable):
        by_axis = {}
    chosen = list(by_axis) or point_arrays(usable)
    if not chosen:
        if any(isinstance(a, _Member) and a.dtype.hasobject for a in stored.values()):
            raise ReadError(PICKLED)
        held = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())[:200]
        raise ReadError(
            f"the data are not three-dimensional points: the file holds {held or 'none'}"
        )
    index = 0 if len(chosen) > 1 else None
    objects = Counter(map(_group, chosen))
    for name in sorted(chosen, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name)):
        beside = groups[_group(name)] if objects[_group(name)] == 1 else {}
        if by_axis:
            shapes = _shapes_of_axes(by_axis[name], beside, source, index)
        else:
            shapes = _shapes_of_array(name.rpartition("/")[2], usable[name], beside, source, index)
        for shape in shapes:
            yield shape
            index = None if index is None else index + 1


def _shapes_of_axes(
    axes: _Axes, beside: Arrays, source: OpenFile, index: int | None
) -> Iterable[Shape]:
    shape = axes.arrays[0].shape
    # The rows of (N, B), with few columns, change places as they are read.
    has_fields = source.attributes and not (len(shape) == 2 and 1 < shape[1] < limits.FEWEST_POINTS)
    rows = tuple(size for size in shape if size > 1)
    fields = _fields(beside, axes.names, rows) if has_fields else {}
    if faces := _faces(beside, "x", axes.size):
        vertices = Cloud(np.stack([whole(axis).ravel() for axis in axes.arrays], axis=1))
        points = next(axes.columns.projected(iter([vertices]))).points
        return [replace(mesh_or_points([points], [faces], fields), index=index)]
    return _with_fields(axis_shapes(axes.arrays, axes.columns, index), fields)


def _shapes_of_array(
    name: str, array: Stored, beside: Arrays, source: OpenFile, index: int | None
) -> Iterable[Shape]:
    fields, rows = {}, array.shape
    if source.attributes:
        if not array.dtype.names and len(rows) > 1:
            is_planes = len(rows) == 3 and rows[0] == 3 and min(rows[1:]) > MOST_CHANNELS
            channels = 0 if is_planes else len(rows) - 1 - channels_first(rows, source.columns)
            rows = rows[:channels] + rows[channels + 1 :]
        fields = _fields(beside, [name], rows)
    if len(array.shape) == 2 and (faces := _faces(beside, name.lower(), max(array.shape))):
        vertices = point_rows(whole(array), source.columns)
        return [replace(mesh_or_points([vertices], [faces], fields), index=index)]
    return _with_fields(array_shapes(array, source, index), fields)


def _fields(group: Arrays, taken: list[str], rows: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The other arrays of a group that have a value or a few for each of `rows` points."""
    fields: dict[str, np.ndarray] = {}
    for name, array in group.items():
        shape = array.shape
        if name in taken or array.dtype.kind not in "biuf" or _FACE_NAMES.fullmatch(name.lower()):
            continue
        if tuple(size for size in shape if size > 1) == rows:
            fields[name] = whole(array).ravel()
        elif spare := [n for n in range(len(shape)) if shape[:n] + shape[n + 1 :] == rows]:
            values = np.moveaxis(whole(array), spare[-1], -1).reshape(math.prod(rows), -1)
            fields[re.sub(r"(?i)^(vertex|point)_(?=colou?r|normal)", "", name)] = values
    return fields


def _with_fields(shapes: Iterable[Shape], fields: dict[str, np.ndarray]) -> Iterator[Shape]:
    """Hand out the rows of `fields` over the shapes' points, in order."""
    end = 0
    for shape in shapes:
        if fields and isinstance(shape, Points):
            blocks = []
            for block in shape.blocks:
                start, end = end, end + len(block.points)
                own = {name: values[start:end] for name, values in fields.items()}
                blocks.append(replace(block, attributes=own | block.attributes))
            shape = replace(shape, blocks=blocks)
        yield shape


def _with_frames_as_columns(arrays: Arrays) -> Arrays:
    """pandas keeps a frame's names apart from its values, in a block for each type."""
    frames: dict[str, dict[str, tuple[Stored, int]]] = {}
    for path, items in arrays.items():
        block = re.fullmatch(r"((.*/)block\d+_)items", path)
        if block and items.dtype.kind == "S" and block[1] + "values" in arrays:
            for place, name in enumerate(whole(items)):
                column = name.decode(errors="replace").replace("/", " ")
                frames.setdefault(block[2], {})[column] = arrays[block[1] + "values"], place
    for group, columns in frames.items():
        if named_columns(list(columns)):
            arrays = {path: array for path, array in arrays.items() if f"{_group(path)}/" != group}
            blocks = {id(values): values for values, _ in columns.values()}
            loaded = {key: whole(values) for key, values in blocks.items()}
            arrays |= {group + name: loaded[id(v)][:, at] for name, (v, at) in columns.items()}
    return arrays


def _axes_in(group: Arrays) -> _Axes | None:
    """Arrays named as a table's x, y and z would be, or a raster's heights and its two rulers."""
    numbers = {name: array for name, array in group.items() if array.dtype.kind in "fiu"}
    # points_0, points_1 and points_2 are three clouds.
    names = [n for n, a in numbers.items() if n.lower() in set("xyz") or not _could_be_points(a)]
    shapes = sorted({numbers[name].shape for name in names}, key=math.prod, reverse=True)
    for among in [*([n for n in names if numbers[n].shape == shape] for shape in shapes), names]:
        if columns := named_columns(among):
            found = [among[place] for place in columns.axes]
            x, y, z = (numbers[name] for name in found)
            if x.shape == y.shape == z.shape:
                return _Axes(found, [x, y, z], columns)
            if len(z.shape) == 2 and z.shape in (y.shape + x.shape, x.shape + y.shape):
                order: Any = "xy" if z.shape == y.shape + x.shape else "ij"
                rulers = np.meshgrid(whole(x), whole(y), indexing=order, copy=False)
                return _Axes(found, [*rulers, z], columns)
    return None


def _group(name: str) -> str:
    return name.rpartition("/")[0]


def _leaf(name: str) -> str:
    return name.rpartition("/")[2].lower()


def _outranked(axes: _Axes, arrays: Arrays) -> bool:
    """Whether another array holds the points, and `axes` are a sensor's path or the like."""
    lengths = [
        (_leaf(n), max(array.shape)) for n, array in arrays.items() if _could_be_points(array)
    ]
    if [name.lower() for name in axes.names] == list("xyz"):
        return any(size > axes.size and _PLAINLY_POINTS.fullmatch(name) for name, size in lengths)
    named = re.compile("|".join(_POINT_NAMES))
    return any(size + bool(named.fullmatch(name)) > axes.size for name, size in lengths)


def _faces(group: Arrays, vertices: str, vertex_count: int) -> Polygons | None:
    """The faces, (F, 3 or 4) or transposed, that lie beside the array named `vertices`."""
    group = {leaf.lower(): array for leaf, array in group.items()}
    # Samples of a surface are often saved together with the mesh that they came from.
    if any(leaf != vertices and _VERTEX_NAMES.fullmatch(leaf) for leaf in group):
        return None
    tables = {
        leaf: array
        for leaf, array in group.items()
        if len(array.shape) == 2 and {3, 4} & set(array.shape)
    }
    found = [array for leaf, array in tables.items() if _FACE_NAMES.fullmatch(leaf)]
    if not found and _VERTEX_NAMES.fullmatch(vertices):
        # Whole numbers for each vertex would be its colour or its neighbours.
        found = [
            array
            for leaf, array in tables.items()
            if leaf in ("indices", "arr_1")
            and array.dtype.kind in "iu"
            and vertex_count not in array.shape
        ]
    if len(found) != 1:
        return None
    corners = whole(found[0]).astype(np.int64)
    corners = corners if corners.shape[1] in (3, 4) else corners.T
    if corners.size and corners.min() >= 1 and corners.max() == vertex_count:
        corners = corners - 1  # MATLAB, Julia and OBJ count from one.
    return Polygons(corners.ravel(), np.full(len(corners), corners.shape[1]))


def point_arrays(arrays: Arrays) -> list[str]:
    """The name of the array of points, or the names of many objects."""
    arrays = {name: array for name, array in arrays.items() if not _holds_other_data(_leaf(name))}
    names = [name for name, array in arrays.items() if _could_be_points(array)]
    # A wide table counts only if it is named as points, or there is nothing else.
    names += [
        name
        for name, array in arrays.items()
        if len(array.shape) > 1
        and is_feature_table(array.shape)
        and name not in names
        and (not names or _PLAINLY_POINTS.fullmatch(_leaf(name)))
    ]
    matches = ([name for name in names if re.fullmatch(p, _leaf(name))] for p in _POINT_NAMES)
    by_role = next(filter(None, matches), None)
    # Beside real numbers, whole ones are colours or faces.
    names = by_role or [name for name in names if arrays[name].dtype.kind == "f"] or names
    numbered = len({re.sub(r"\d+", "", _leaf(name)) for name in names}) == 1
    # A few arrays of one length may describe one object: numpy.savez(file, points, normals).
    lengths = {max(arrays[name].shape) for name in names}
    may_be_one = len(lengths) == 1 and len(names) <= _MOST_ATTRIBUTES
    is_series = numbered and not _leaf(names[0]).startswith("arr_")
    if len(names) > 1 and not is_series and (by_role or may_be_one):
        raise ReadError(
            f"several arrays may be the points ({', '.join(names)[:200]}); name one 'points'"
        )
    return names


def _holds_other_data(name: str) -> bool:
    """True of "point_normals", but not of "points_with_normals" or "xyzrgb"."""
    return bool(_OTHER_NAMES.fullmatch(name)) and not re.match("xyz|points_(with|and)", name)


def _could_be_points(array: Stored) -> bool:
    if array.dtype.names:
        return has_coordinates(array.dtype)
    last = sorted(array.shape[-2:])
    return (
        array.dtype.kind in "fiu"
        and len(last) == 2
        and 3 <= last[0] <= MOST_CHANNELS
        and last[1] >= limits.FEWEST_POINTS
    )
