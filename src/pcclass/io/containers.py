"""Files of named arrays, NPZ and HDF5: which of the arrays hold the geometry."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from pcclass.errors import ReadError
from pcclass.io.arrays import Squeezed, Stored, array_shapes, axis_shapes, whole
from pcclass.io.layouts import MOST_CHANNELS, coordinate_fields, is_feature_table, point_rows
from pcclass.io.meshes import Polygons, mesh_or_points
from pcclass.io.shapes import Shape
from pcclass.runtime import limits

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


def named_shapes(arrays: Mapping[str, Stored]) -> Iterator[Shape]:
    """The geometry in a file of named arrays, which may also hold normals, colours and labels."""
    usable = {
        name: Squeezed(array) for name, array in arrays.items() if not _OTHER_GROUPS.search(name)
    }
    groups: dict[str, dict[str, Stored]] = {}
    for name, array in usable.items():
        groups.setdefault(_group(name), {})[_leaf(name)] = array
    by_axis = [name for name in usable if _leaf(name) == "x" and _has_axes(groups[_group(name)])]
    if by_axis and _most_named_points(usable) > max(math.prod(usable[x].shape) for x in by_axis):
        by_axis = []  # Then x, y and z are a sensor's path or the like.
    chosen = by_axis or _point_arrays(usable)
    if not chosen:
        held = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())[:200]
        raise ReadError(
            f"the data are not three-dimensional points: the file holds {held or 'none'}"
        )
    index = 0 if len(chosen) > 1 else None
    objects = Counter(map(_group, chosen))
    for name in sorted(chosen, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name)):
        array, beside = usable[name], groups[_group(name)]
        vertex_count = math.prod(array.shape) if by_axis else max(array.shape)
        is_mesh_like = objects[_group(name)] == 1 and (by_axis or len(array.shape) == 2)
        if is_mesh_like and (faces := _faces(beside, _leaf(name), vertex_count)):
            parts = [whole(beside[axis]).ravel() for axis in "xyz"] if by_axis else []
            vertices = np.stack(parts, axis=1) if by_axis else point_rows(whole(array))
            shapes: Iterable[Shape] = [replace(mesh_or_points([vertices], [faces]), index=index)]
        elif by_axis:
            shapes = axis_shapes([beside[axis] for axis in "xyz"], index)
        else:
            shapes = array_shapes(array, index)
        for shape in shapes:
            yield shape
            index = None if index is None else index + 1


def _group(name: str) -> str:
    return name.rpartition("/")[0]


def _leaf(name: str) -> str:
    return name.rpartition("/")[2].lower()


def _has_axes(group: Mapping[str, Stored]) -> bool:
    return group.keys() >= set("xyz") and len({group[axis].shape for axis in "xyz"}) == 1


def _most_named_points(arrays: Mapping[str, Stored]) -> int:
    """The length of the longest array that is plainly named as points."""
    named = (array for name, array in arrays.items() if _PLAINLY_POINTS.fullmatch(_leaf(name)))
    return max((max(array.shape) for array in named if _could_be_points(array)), default=0)


def _faces(group: Mapping[str, Stored], vertices: str, vertex_count: int) -> Polygons | None:
    """The faces, (F, 3 or 4) or transposed, that lie beside the array named `vertices`."""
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


def _point_arrays(arrays: Mapping[str, Stored]) -> list[str]:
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
        return bool(coordinate_fields(array.dtype))
    last = sorted(array.shape[-2:])
    return (
        array.dtype.kind in "fiu"
        and len(last) == 2
        and 3 <= last[0] <= MOST_CHANNELS
        and last[1] >= limits.FEWEST_POINTS
    )
