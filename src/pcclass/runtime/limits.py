"""How much input is accepted. docs/formats.md states the same figures."""

from collections.abc import Iterator

import numpy as np

from pcclass.errors import ReadError

FILE_BYTES = 64 << 30
LOADED_BYTES = 4 << 30  # Of anything that has to be held in memory whole.
EXPANSION = 250  # Geometry compresses 3 to 30 times; runs of one byte about 1,000 times.
EXPANSION_FREE_BYTES = 64 << 20
POINTS = 2_000_000_000
HELD_POINTS = 200_000_000  # Of a cloud that is read whole.
TRIANGLES = 200_000_000
HELD_TRIANGLES = 2_000_000  # A larger mesh is handed on as samples of its surface.
TEXTURE_PIXELS = 1 << 26  # Of one image; a file's images may have sixteen times as many in all.
PLACED_PARTS = 200_000
SCENE_DEPTH = 1_000
HEADER_BYTES = 1 << 20
POLYGON_CORNERS = 100_000
LINE_CHARACTERS = 64 << 20
FEWEST_POINTS = 16

BLOCK_ROWS = 1 << 16
BLOCK_BYTES = 1 << 20

MORE_THAN_COUNTED = "the file holds more data than its header counts"


def check(amount: int, limit: int, what: str) -> None:
    """Refuse more than `limit` of `what`."""
    if amount > limit:
        raise ReadError(f"too large: over the limit of {limit:,} {what}")


def check_expansion(unpacked: int, packed: int, limit: int = FILE_BYTES) -> None:
    """Refuse `packed` bytes that decompress to `unpacked`, if no real geometry would."""
    check(unpacked, limit, "bytes after decompression")
    if unpacked > EXPANSION_FREE_BYTES:
        check(unpacked // max(packed, 1), EXPANSION, "decompressed bytes for each stored byte")


def check_promise(
    needed: int, available: int, what: str, shortfall: str = "more than it holds"
) -> None:
    """Refuse a header whose `what` need more bytes than the file has."""
    if needed > available:
        raise ReadError(f"the file is cut short: its header promises {what}, {shortfall}")


def in_blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Views of `rows`, each small enough to work on in the processor's cache."""
    for start in range(0, len(rows), BLOCK_ROWS):
        yield rows[start : start + BLOCK_ROWS]
