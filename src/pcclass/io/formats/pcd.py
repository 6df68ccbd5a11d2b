"""The Point Cloud Library's PCD."""

import struct
from collections.abc import Iterator

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.errors import ReadError
from pcclass.io.arrays import coordinates, no_coordinates
from pcclass.io.lines import LineReader, read_header
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Points, Shape
from pcclass.runtime import limits
from pcclass.runtime.extras import require
from pcclass.runtime.limits import in_blocks

_LZF_EXPANSION = 88  # Its longest match, 264 bytes, takes three.


def read(source: OpenFile) -> Iterator[Shape]:
    """The fields x, y and z of every point."""
    header = {key.upper(): values for key, *values in read_header(source, r"(?i:DATA)[ \t]+\w+")}
    names = [name.lower() for name in header.get("FIELDS", header.get("COLUMNS", []))]
    if not set(names) >= set("xyz"):
        raise no_coordinates()
    axes = [names.index(axis) for axis in "xyz"]
    repeats = np.array(header.get("COUNT", [1] * len(names)), np.int64)
    grid = int(header.get("WIDTH", ["0"])[0]) * int(header.get("HEIGHT", ["1"])[0])
    count = int(header.get("POINTS", ["0"])[0]) or grid
    encoding = header["DATA"][0].lower()
    if count < 0 or repeats.min() < 0:
        raise ReadError("the file is damaged: its header holds a negative count")
    if encoding == "ascii":
        reader = LineReader(source)
        yield Points(map(Cloud, _text_rows(reader, count, names, repeats, axes)))
        reader.require_end()
        return

    sizes = np.array(header["SIZE"], np.int64) * repeats
    types = [f"<{header['TYPE'][axis].lower()}{header['SIZE'][axis]}" for axis in axes]
    if encoding == "binary":
        offsets = (np.cumsum(sizes) - sizes)[axes].tolist()
        layout = np.dtype(
            {"names": list("xyz"), "formats": types, "offsets": offsets, "itemsize": sizes.sum()}
        )
        yield Points(map(Cloud, map(coordinates, source.records(layout, count, "points"))))
        source.require_end()
    elif encoding in ("binary_compressed", "binaryscompressed"):  # pypcd4 can write either.
        data = _decompressed(source)
        if len(data) != count * sizes.sum():
            sizes[np.array(names) == "_"] = 0  # PCL leaves padding out of compressed data.
        if len(data) != count * sizes.sum():
            raise ReadError("the file is damaged: its data do not match its header's fields")
        offsets = (count * (np.cumsum(sizes) - sizes))[axes].tolist()
        columns = [np.frombuffer(data, t, count, at) for t, at in zip(types, offsets, strict=True)]
        yield Points(
            Cloud(np.array(block).T) for block in zip(*map(in_blocks, columns), strict=True)
        )
    else:
        raise ReadError(f"the PCD encoding {encoding!r} is not supported")


def _text_rows(
    reader: LineReader, count: int, names: list[str], repeats: np.ndarray, axes: list[int]
) -> Iterator[np.ndarray]:
    for lines in reader.take(count, "points"):
        if lines.counts[0] < repeats.sum():
            repeats = np.where(np.array(names) == "_", 0, repeats)  # Padding is not printed.
        lines.require(repeats.sum())
        yield lines.columns((np.cumsum(repeats) - repeats)[axes].tolist())


def _decompressed(source: OpenFile) -> bytes:
    lzf = require("lzf", extra="formats", purpose="reading compressed PCD")
    limits.check_promise(8, source.remaining, "compressed points")
    packed, unpacked = struct.unpack("<II", source.file.read(8))
    needed = max(packed, unpacked // _LZF_EXPANSION)
    limits.check_promise(needed, source.remaining, "compressed points")
    return lzf.decompress(source.file.read(packed), unpacked) or b""
