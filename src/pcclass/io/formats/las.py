"""LAS and LAZ."""

import struct
from collections.abc import Iterator

import laspy
import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.errors import ReadError
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Points, Shape
from pcclass.runtime import limits
from pcclass.runtime.threads import thread_count

_VLR_BYTES = 54
_BYTES_AT_ONCE = 16 << 20
_PARALLEL_FILE_BYTES = 4 << 20
_COORDINATES = laspy.DecompressionSelection.base() | laspy.DecompressionSelection.Z


def read(source: OpenFile) -> Iterator[Shape]:
    """Every point, with the header's scale and offset applied."""
    if source.peek(4) != b"LASF":
        raise ReadError("this is not a LAS or LAZ file: it does not begin with LASF")
    data_start, vlr_count, point_format = struct.unpack_from("<IIB", source.peek(105), 96)
    limits.check_promise(max(data_start, vlr_count * _VLR_BYTES), source.size, "further headers")
    if point_format & 0x80:
        _check_chunk_table(source, data_start)
    parallel = source.size > _PARALLEL_FILE_BYTES and thread_count() > 1
    with laspy.open(
        source.file,
        closefd=False,
        read_evlrs=False,
        laz_backend=laspy.LazBackend.LazrsParallel if parallel else laspy.LazBackend.Lazrs,
        decompression_selection=_COORDINATES,
    ) as reader:
        header = reader.header
        limits.check(header.point_count, limits.POINTS, "points")
        needed = header.point_count * header.point_format.size
        if header.are_points_compressed:
            limits.check_expansion(12 * header.point_count, source.size)
        else:
            limits.check_promise(needed, source.size - data_start, f"{header.point_count:,} points")
        yield Points(
            Cloud(np.array([chunk.x, chunk.y, chunk.z]).T)
            for chunk in reader.chunk_iterator(_BYTES_AT_ONCE // header.point_format.size)
        )


def _check_chunk_table(source: OpenFile, data_start: int) -> None:
    """The decompressor allocates for the table's count unchecked, and aborts if that fails."""
    source.file.seek(data_start)
    (table,) = struct.unpack("<q", source.peek(8))
    if table <= data_start:  # A writer that could not seek back put the position last.
        source.file.seek(source.size - 8)
        (table,) = struct.unpack("<q", source.peek(8))
    limits.check_promise(table + 8, source.size, "compressed points")
    if table > data_start:
        source.file.seek(table + 4)
        (chunks,) = struct.unpack("<I", source.peek(4))
        limits.check_promise(chunks, source.size, f"{chunks:,} compressed chunks")
    source.file.seek(0)
