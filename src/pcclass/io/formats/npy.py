"""NumPy's NPY."""

import math
from collections.abc import Iterator
from typing import IO, Any, Literal

import numpy as np
from numpy.lib import format as npy_format

from pcclass.errors import ReadError
from pcclass.io.arrays import array_shapes
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Shape
from pcclass.runtime import limits

PICKLED = "the file holds pickled objects, which are not loaded; save a plain (N, 3) array"


class NpyArray:
    """An array in an open NPY file of `size` bytes."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        if npy_format.read_magic(file) == (1, 0):
            self.shape, by_column, self.dtype = npy_format.read_array_header_1_0(file)
        else:
            self.shape, by_column, self.dtype = npy_format.read_array_header_2_0(file)
        self.file, self.offset = file, file.tell()
        self.order: Literal["F", "C"] = "F" if by_column else "C"
        if not self.dtype.hasobject:
            needed = math.prod(self.shape) * self.dtype.itemsize
            limits.check_promise(needed, size - self.offset, f"an array of shape {self.shape}")

    def __getitem__(self, key: Any) -> np.ndarray:
        if self.dtype.hasobject:
            raise ReadError(PICKLED)
        if not math.prod(self.shape) * self.dtype.itemsize:
            return np.empty(self.shape, self.dtype)[key]
        # Mapped anew each time, so that pages already read do not stay in memory.
        mapped = np.memmap(self.file, self.dtype, "r", self.offset, self.shape, self.order)
        return np.array(mapped[key])


def read(source: OpenFile) -> Iterator[Shape]:
    """The array's cloud or clouds."""
    array = NpyArray(source.file, source.size)
    if array.dtype.hasobject:
        raise ReadError(PICKLED)
    yield from array_shapes(array, source)
