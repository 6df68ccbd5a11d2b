"""STL, binary and text."""

import re
from collections.abc import Iterator

import numpy as np

from pcclass.clouds.surface import Triangles
from pcclass.errors import ReadError
from pcclass.io.lines import Lines, opening, text_blocks
from pcclass.io.meshes import ranges
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Shape, Surface
from pcclass.runtime import limits

_HEADER_BYTES = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_UNSET_COUNTS = (0, 0xFFFFFFFF)
_COUNT_OF_TEXT = 9 << 24  # Any four characters, read as a count, give at least this.
_MOST_WORDS_IN_A_NAME = 20  # A facet has 21, so a longer line holds geometry too.


def read(source: OpenFile) -> Iterator[Shape]:
    """All facets of all solids. A binary file may begin with "solid" too."""
    text = opening(source, 2048)
    is_text = re.search(r"(?i)outer\s+loop\s+vertex", text) or (
        re.match(r"(?i)\s*solid", text) and "\0" not in text
    )
    yield Surface(map(Triangles, _text_facets(source) if is_text else _binary_facets(source)))


def _binary_facets(source: OpenFile) -> Iterator[np.ndarray]:
    limits.check_promise(_HEADER_BYTES, source.size, "triangles")
    count = int.from_bytes(source.file.read(_HEADER_BYTES)[-4:], "little")
    present, spare = divmod(source.remaining, _FACET.itemsize)
    if count not in _UNSET_COUNTS and count > max(present, _COUNT_OF_TEXT):
        raise ReadError("this is not an STL file; if it has another format, use --format")
    if count in _UNSET_COUNTS and spare > 2:
        raise ReadError("the file is cut short: it ends within a triangle")
    if source.remaining > count * _FACET.itemsize:
        head = source.peek(limits.BLOCK_BYTES)
        if head.count(b"\n") == head.count(b"\r\n") > 3:
            raise ReadError("the file is damaged: it was written or transferred in text mode")
    if count in _UNSET_COUNTS or (count < present and not spare):
        count = present
    for block in source.records(_FACET, count, "triangles"):
        yield block["corners"]
    if source.remaining > 1024:  # Some writers append a short remark.
        source.require_end()


def _text_facets(source: OpenFile) -> Iterator[np.ndarray]:
    waiting = np.empty((0, 3))
    begun = ended = corners = 0
    for text in text_blocks(source):
        lines = Lines.of(text)
        named = lines.are(lines.first, b"solid") | lines.are(lines.first, b"endsolid")
        geometry = lines[~named | (lines.counts > _MOST_WORDS_IN_A_NAME)]
        words = ranges(geometry.first, geometry.counts)
        begun += int(lines.are(words, b"facet").sum())
        ended += int(lines.are(words, b"endfacet").sum())
        vertices = words[lines.are(words, b"vertex")]
        if len(vertices) and vertices[-1] + 3 > words[-1]:
            raise ReadError("the file is cut short: it ends within a vertex")
        corners += len(vertices)
        waiting = np.concatenate([waiting, lines.numbers(vertices[:, None] + [1, 2, 3])])
        whole = len(waiting) - len(waiting) % 3
        yield waiting[:whole].reshape(-1, 3, 3)
        waiting = waiting[whole:]
    if ended == begun - 1 and corners <= 3 * begun:
        raise ReadError("the file is cut short: it ends within a facet")
    if corners != 3 * (ended or begun):
        raise ReadError("a facet does not have three vertices, as STL requires")
