"""ASTM E57."""

import os
import platform
import shutil
import struct
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.errors import ReadError
from pcclass.io.meshes import transform, transformed
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Points, Shape
from pcclass.runtime import limits
from pcclass.runtime.extras import require

_CARTESIAN = ["cartesianX", "cartesianY", "cartesianZ"]
_SPHERICAL = ["sphericalRange", "sphericalAzimuth", "sphericalElevation"]
_NORMALS = ["nor:normalX", "nor:normalY", "nor:normalZ"]


def read(source: OpenFile) -> Iterator[Shape]:
    """All scans as one cloud, each placed by its pose."""
    if (sys.platform, platform.machine()) == ("linux", "aarch64") and not find_spec("pye57"):
        raise ReadError("reading E57 needs pye57, which compiles on this system: pip install pye57")
    pye57 = require("pye57", extra="formats", purpose="reading E57")
    if source.peek(8) != b"ASTM-E57":
        raise ReadError("this is not an E57 file: it does not begin with ASTM-E57")
    limits.check_promise(48, source.size, "further fields")
    (length,) = struct.unpack_from("<Q", source.peek(24), 16)
    limits.check_promise(length, source.size, f"{length:,} bytes")
    with TemporaryDirectory() as folder:
        # The library opens files by name, in UTF-8. Other sources are copied to such a name.
        name = source.file.name
        if not isinstance(name, str | os.PathLike) or not os.fspath(name).isprintable():
            name = Path(folder, "scan.e57")
            with name.open("wb") as copy:
                shutil.copyfileobj(source.file, copy)
        with pye57.E57(os.fspath(name)) as file:
            scans = map(file.get_header, range(file.scan_count))
            yield Points(
                block
                for scan in scans
                for block in _scan_points(pye57.libe57, file, scan, source.attributes)
            )


def _scan_points(libe57: Any, file: Any, scan: Any, with_fields: bool) -> Iterator[Cloud]:
    cartesian = _CARTESIAN[0] in scan.point_fields
    axes = _CARTESIAN if cartesian else _SPHERICAL
    invalid = {"cartesianInvalidState" if cartesian else "sphericalInvalidState"}
    invalid &= set(scan.point_fields)
    limits.check(scan.point_count, limits.POINTS, "points")
    if not scan.point_count:
        return
    pose, prototype = _pose(scan), libe57.StructureNode(scan.points.prototype())
    numeric = libe57.E57_INTEGER, libe57.E57_SCALED_INTEGER, libe57.E57_FLOAT
    others = {
        name: kind
        for name in scan.point_fields
        if with_fields and not name.startswith(("cartesian", "spherical"))
        if (kind := prototype.get(name).type()) in numeric
    }
    arrays = {name: np.empty(limits.BLOCK_ROWS) for name in [*axes, *invalid, *others]}
    buffers = libe57.VectorSourceDestBuffer()
    for name, array in arrays.items():
        buffers.append(
            libe57.SourceDestBuffer(file.image_file, name, array, len(array), True, True)
        )
    reader = scan.points.reader(buffers)
    try:
        while count := reader.read():
            columns = np.array([arrays[axis][:count] for axis in axes])
            points = transformed((columns if cartesian else _to_cartesian(*columns)).T, pose)
            fields = {
                name: arrays[name][:count].astype(np.int64 if kind == numeric[0] else np.float64)
                for name, kind in others.items()
            }
            if all(name in fields for name in _NORMALS):
                normals = np.column_stack([fields.pop(name) for name in _NORMALS])
                fields["normal"] = normals @ pose[:3, :3].T
            cloud = Cloud(points, fields)
            for name in invalid:
                cloud = cloud.take(np.flatnonzero(arrays[name][:count] == 0))
            yield cloud
    finally:
        reader.close()


def _pose(scan: Any) -> np.ndarray:
    parts = {
        name: [scan["pose"][name][axis].value() for axis in axes]
        for name, axes in (("translation", "xyz"), ("rotation", "xyzw"))
        if scan.has_pose() and scan["pose"].isDefined(name)
    }
    return transform(**parts)


def _to_cartesian(distance: np.ndarray, azimuth: np.ndarray, elevation: np.ndarray) -> np.ndarray:
    level = distance * np.cos(elevation)
    return np.array(
        [level * np.cos(azimuth), level * np.sin(azimuth), distance * np.sin(elevation)]
    )
