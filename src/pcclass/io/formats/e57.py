"""ASTM E57."""

import os
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.io.meshes import transform, transformed
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Points, Shape
from pcclass.runtime import limits
from pcclass.runtime.extras import require

_CARTESIAN = ["cartesianX", "cartesianY", "cartesianZ"]
_SPHERICAL = ["sphericalRange", "sphericalAzimuth", "sphericalElevation"]


def read(source: OpenFile) -> Iterator[Shape]:
    """All scans as one cloud, each placed by its pose."""
    pye57 = require("pye57", extra="formats", purpose="reading E57")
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
            yield Points(Cloud(block) for scan in scans for block in _scan_points(file, scan))


def _scan_points(file: Any, scan: Any) -> Iterator[np.ndarray]:
    cartesian = _CARTESIAN[0] in scan.point_fields
    axes = _CARTESIAN if cartesian else _SPHERICAL
    invalid = {"cartesianInvalidState" if cartesian else "sphericalInvalidState"}
    invalid &= set(scan.point_fields)
    limits.check(scan.point_count, limits.POINTS, "points")
    if not scan.point_count:
        return
    pose = _pose(scan)
    fields, buffers = file.make_buffers([*axes, *invalid], limits.BLOCK_ROWS)
    reader = scan.points.reader(buffers)
    try:
        while count := reader.read():
            columns = np.array([fields[axis][:count] for axis in axes], np.float64)
            for name in invalid:
                columns = columns[:, fields[name][:count] == 0]
            yield transformed((columns if cartesian else _to_cartesian(*columns)).T, pose)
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
