"""HDF5."""

from collections.abc import Iterator

from pcclass.io.containers import named_shapes, open_arrays
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Shape


def read(source: OpenFile) -> Iterator[Shape]:
    """The geometry among the file's datasets."""
    with open_arrays(source) as arrays:
        yield from named_shapes(arrays, source)
