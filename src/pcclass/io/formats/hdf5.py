"""HDF5."""

import re
from collections.abc import Iterator

import h5py
import numpy as np

from pcclass.errors import ReadError
from pcclass.io.arrays import Stored, whole
from pcclass.io.containers import named_shapes
from pcclass.io.headings import named_axes
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Shape
from pcclass.runtime import limits


def read(source: OpenFile) -> Iterator[Shape]:
    """The geometry among the file's datasets. Links to other files are not followed."""
    arrays: dict[str, h5py.Dataset] = {}

    def collect(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and item.shape and not item.dtype.hasobject:
            if item.is_virtual or item.external:
                raise ReadError(f"the dataset {name} is stored in other files, which are not read")
            arrays[name] = item

    with h5py.File(source.file, "r") as file:
        file.visititems(collect)
        limits.check_expansion(sum(array.nbytes for array in arrays.values()), source.size)
        yield from named_shapes({**arrays, **_frame_axes(arrays)})


def _frame_axes(arrays: dict[str, h5py.Dataset]) -> dict[str, Stored]:
    """The columns x, y and z of pandas' frames, which keep their names apart from their values."""
    found: dict[str, Stored] = {}
    for path, items in arrays.items():
        block = re.fullmatch(r"((.*/)block\d+_)items", path)
        if block and items.dtype.kind == "S" and (values := arrays.get(block[1] + "values")):
            axes = named_axes([name.decode(errors="replace") for name in whole(items)])
            if axes:
                columns: np.ndarray = whole(values)
                found |= {block[2] + a: columns[:, c] for a, c in zip("xyz", axes, strict=True)}
    return found
