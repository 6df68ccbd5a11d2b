"""The Point Cloud Library's PCD."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.errors import ReadError
from pcclass.io.fields import as_declared, axes_among
from pcclass.io.lines import LineReader, read_header
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Points, Shape
from pcclass.runtime import limits
from pcclass.runtime.extras import require
from pcclass.runtime.limits import in_blocks

_PADDING = "_"
_LZF_EXPANSION = 88  # Its longest match, 264 bytes, takes three.


def read(source: OpenFile) -> Iterator[Shape]:
    """Every point, with its other fields if they are wanted."""
    header = {key.upper(): values for key, *values in read_header(source, r"(?i:DATA)[ \t]+\w+")}
    names = header.get("FIELDS", header.get("COLUMNS", []))
    columns = axes_among(names)
    repeats = np.array(header.get("COUNT", [1] * len(names)), np.int64)
    grid = int(header.get("WIDTH", ["0"])[0]) * int(header.get("HEIGHT", ["1"])[0])
    count = int(header.get("POINTS", ["0"])[0]) or grid
    encoding = header["DATA"][0].lower()
    if count < 0 or repeats.min() < 0:
        raise ReadError("the file is damaged: its header holds a negative count")
    types = _types(header, repeats)
    others = [p for p in types if p not in columns.axes and names[p] != _PADDING and repeats[p]]
    wanted = [*columns.axes, *(others if source.attributes else ())]

    def points(blocks: Iterable[Sequence[np.ndarray]]) -> Points:
        """From blocks that hold an array for each wanted field."""
        spelt = [names[place] for place in wanted[3:]]
        clouds = (Cloud(np.array(b[:3]).T, dict(zip(spelt, b[3:], strict=True))) for b in blocks)
        return Points(columns.projected(clouds))

    if encoding == "ascii":
        reader = LineReader(source)
        yield points(_text_rows(reader, count, names, repeats, wanted, types))
        reader.require_end()
        return

    sizes = np.array(header["SIZE"], np.int64) * repeats
    formats = [types[place] for place in wanted]
    if encoding == "binary":
        keys = list(map(str, wanted))
        offsets = (np.cumsum(sizes) - sizes)[wanted].tolist()
        layout = np.dtype(
            {"names": keys, "formats": formats, "offsets": offsets, "itemsize": sizes.sum()}
        )
        yield points([block[k] for k in keys] for block in source.records(layout, count, "points"))
        source.require_end()
    elif encoding in ("binary_compressed", "binaryscompressed"):  # pypcd4 can write either.
        data = _decompressed(source)
        if len(data) != count * sizes.sum():
            sizes[np.array(names) == _PADDING] = 0  # PCL leaves padding out of compressed data.
        if len(data) != count * sizes.sum():
            raise ReadError("the file is damaged: its data do not match its header's fields")
        offsets = (count * (np.cumsum(sizes) - sizes))[wanted].tolist()
        fields = [np.frombuffer(data, t, count, at) for t, at in zip(formats, offsets, strict=True)]
        yield points(zip(*map(in_blocks, fields), strict=True))
    else:
        raise ReadError(f"the PCD encoding {encoding!r} is not supported")


def _types(header: dict[str, list[str]], repeats: np.ndarray) -> dict[int, np.dtype]:
    """The type of each field that has a known one."""
    types = {}
    for place, repeat in enumerate(repeats.tolist()):
        with suppress(LookupError, TypeError, ValueError):
            scalar = f"<{header['TYPE'][place].lower()}{header['SIZE'][place]}"
            types[place] = np.dtype(scalar if repeat == 1 else (scalar, repeat))
    return types


def _text_rows(
    reader: LineReader,
    count: int,
    names: list[str],
    repeats: np.ndarray,
    wanted: list[int],
    types: dict[int, np.dtype],
) -> Iterator[list[np.ndarray]]:
    for lines in reader.take(count, "points"):
        if lines.counts[0] < repeats.sum():
            repeats = np.where(np.array(names) == _PADDING, 0, repeats)  # It is not printed.
        lines.require(repeats.sum())
        starts = np.cumsum(repeats) - repeats
        block = list(lines.columns(starts[wanted[:3]].tolist()).T)
        for place in wanted[3:]:
            values = np.zeros((len(lines), repeats[place]))
            with suppress(ReadError):
                values = lines.columns((starts[place] + np.arange(repeats[place])).tolist())
            values, dtype = values.reshape(len(lines), *types[place].shape), types[place].base
            if names[place] in ("rgb", "rgba") and values.max() >= 1 and values.min() >= 0:
                dtype = np.dtype(np.uint32)  # Some releases print a float's bits as an integer.
            block.append(as_declared(values, dtype))
        yield block


def _decompressed(source: OpenFile) -> bytes:
    lzf = require("lzf", extra="formats", purpose="reading compressed PCD")
    limits.check_promise(8, source.remaining, "compressed points")
    packed, unpacked = struct.unpack("<II", source.file.read(8))
    needed = max(packed, unpacked // _LZF_EXPANSION)
    limits.check_promise(needed, source.remaining, "compressed points")
    return lzf.decompress(source.file.read(packed), unpacked) or b""
