"""LAS and LAZ."""

import re
import struct
from collections.abc import Iterator

import laspy
import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.clouds.degrees import in_metres
from pcclass.errors import ReadError
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Points, Shape
from pcclass.runtime import limits
from pcclass.runtime.threads import thread_count

_VLR_BYTES, _EVLR_BYTES = 54, 60
_BYTES_AT_ONCE = 16 << 20
_PARALLEL_FILE_BYTES = 4 << 20
_Selection = laspy.DecompressionSelection
_GEOMETRY = _Selection.base() | _Selection.Z | _Selection.FLAGS | _Selection.CLASSIFICATION
_NOISE_CLASSES = (7, 18)
_LASZIP_RECORD, _GEOKEYS_RECORD, _WKT_RECORD = 22204, 34735, 2112
_POINTWISE = b"\x01\0"  # The compressor that has no chunks.
_MODEL_KEY, _GEOGRAPHIC_KEY, _PROJECTED_KEY, _HEIGHT_UNIT_KEY = 1024, 2048, 3072, 4099
_GEOGRAPHIC_MODEL, _FEET = 2, (9002, 9003)
_GEOGRAPHIC_WKT = re.compile(
    rb'(?is)\s*((COMPD_CS|COMPOUNDCRS)\s*\[\s*"[^"]*"\s*,\s*|BOUNDCRS\s*\[\s*SOURCECRS\s*\[\s*)*'
    rb"(GEOGCS|GEOG(RAPHIC)?CRS|GEOD(ETIC)?CRS.*CS\s*\[\s*ellipsoidal)"
)


def read(source: OpenFile) -> Iterator[Shape]:
    """The points that are not withheld, with the header's scale and offset applied."""
    if source.peek(4) != b"LASF":
        raise ReadError("this is not a LAS or LAZ file: it does not begin with LASF")
    limits.check_promise(227, source.size, "further fields")
    data_start, vlr_count = struct.unpack_from("<II", source.peek(104), 96)
    limits.check_promise(max(data_start, vlr_count * _VLR_BYTES), source.size, "further headers")
    header = laspy.LasHeader.read_from(source.file, read_evlrs=False)
    records = _records(source, header)
    is_chunked = not records.get(_LASZIP_RECORD, b"").startswith(_POINTWISE)
    limits.check(header.point_count, limits.POINTS, "points")
    if not header.are_points_compressed:
        needed = header.point_count * header.point_format.size
        limits.check_promise(needed, source.size - data_start, f"{header.point_count:,} points")
    else:
        limits.check_expansion(12 * header.point_count, source.size)
        if is_chunked and header.point_count:
            _check_chunk_table(source, data_start)
    parallel = is_chunked and source.size > _PARALLEL_FILE_BYTES and thread_count() > 1
    source.file.seek(0)
    with laspy.open(
        source.file,
        closefd=False,
        read_evlrs=False,
        laz_backend=laspy.LazBackend.LazrsParallel if parallel else laspy.LazBackend.Lazrs,
        decompression_selection=_Selection.all() if source.attributes else _GEOMETRY,
    ) as reader:
        blocks = _blocks(reader, source)
        if metres := _height_unit_beside_degrees(header, records):
            blocks = in_metres(Cloud(b.points * (1, 1, metres), b.attributes) for b in blocks)
        yield Points(blocks)


def _blocks(reader: laspy.LasReader, source: OpenFile) -> Iterator[Cloud]:
    layout, kept = reader.header.point_format, 0
    names = [
        name for name in layout.dimension_names if source.attributes and name not in ("X", "Y", "Z")
    ]
    for chunk in reader.chunk_iterator(_BYTES_AT_ONCE // layout.size):
        cloud = Cloud(
            np.array([chunk.x, chunk.y, chunk.z]).T, {n: np.array(chunk[n]) for n in names}
        )
        unwanted = np.asarray(chunk.withheld, bool)
        if not source.every_point:
            classes = np.asarray(chunk.classification)
            noise = (classes == _NOISE_CLASSES[0]) | (classes == _NOISE_CLASSES[1])
            if 2 * np.count_nonzero(noise) < len(noise):  # Or the number is someone's own label.
                unwanted = unwanted | noise
        cloud = cloud.take(np.flatnonzero(~unwanted)) if unwanted.any() else cloud
        kept += len(cloud.points)
        yield cloud
    if reader.header.point_count and not kept:
        raise ReadError("all of the file's points are marked as withheld")


def _records(source: OpenFile, header: laspy.LasHeader) -> dict[int, bytes]:
    """The small records before and after the points, by their ids."""
    records = {record.record_id: record.record_data_bytes() for record in header.vlrs}
    # laspy would load all those after the points, among them waveforms of any size.
    start = header.start_of_first_evlr
    for _ in range(min(header.number_of_evlrs, 100)):
        if not 0 < start <= source.size - _EVLR_BYTES:
            break
        source.file.seek(start)
        record_id, length = struct.unpack_from("<HQ", source.file.read(_EVLR_BYTES), 18)
        if record_id == _WKT_RECORD:
            records[record_id] = source.file.read(min(length, limits.HEADER_BYTES))
        start += _EVLR_BYTES + length
    return records


def _height_unit_beside_degrees(header: laspy.LasHeader, records: dict[int, bytes]) -> float | None:
    """The metres in a unit of z, if x and y are longitude and latitude."""
    directory = records.get(_GEOKEYS_RECORD, b"")
    table = np.frombuffer(directory, "<u2", len(directory) // 8 * 4).reshape(-1, 4)[1:]
    keys = dict(table[:, [0, 3]].tolist())
    if wkt := records.get(_WKT_RECORD, b"").strip(b"\0 '"):
        in_degrees = bool(_GEOGRAPHIC_WKT.match(wkt))
        in_feet = bool(re.search(rb'(?i)UNIT\s*\[\s*"[^"]*f(oo|ee)?t', wkt))
    else:
        in_degrees = _PROJECTED_KEY not in keys and (
            keys[_MODEL_KEY] == _GEOGRAPHIC_MODEL if _MODEL_KEY in keys else _GEOGRAPHIC_KEY in keys
        )
        in_feet = keys.get(_HEIGHT_UNIT_KEY) in _FEET
    # A system that was only assigned does not count. Degrees are few, and need fine steps.
    reach = np.abs([header.mins[:2], header.maxs[:2]])
    if in_degrees and (reach <= (360, 90)).all() and header.scales[0] < 5e-5:
        return 0.3048 if in_feet else 1.0
    return None


def _check_chunk_table(source: OpenFile, data_start: int) -> None:
    """The decompressor allocates for the table's count unchecked, and aborts if that fails."""
    limits.check_promise(data_start + 8, source.size, "compressed points")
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
