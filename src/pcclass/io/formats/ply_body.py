"""The rows of a PLY file, which may hold lists and so differ in length."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from pcclass.errors import ReadError
from pcclass.io.fields import as_declared
from pcclass.io.lines import LineReader, Lines
from pcclass.io.meshes import ranges
from pcclass.io.opening import OpenFile
from pcclass.runtime import limits


class Property(NamedTuple):
    """A value of a row or, if it has a type for its `length`, a list."""

    name: str  # In lower case.
    spelt: str
    value: np.dtype
    length: np.dtype | None = None


class Element(NamedTuple):
    """A table, such as the vertices or the faces."""

    name: str
    rows: int
    properties: list[Property]

    @property
    def scalars(self) -> list[Property]:
        """The properties that are not lists."""
        return [field for field in self.properties if field.length is None]

    def find(self, name: str) -> Property | None:
        """The first property of this name."""
        return next((field for field in self.properties if field.name == name), None)


# For each property, where its values begin in each row, and how many a list has.
Places = dict[Property, tuple[np.ndarray, np.ndarray]]


def _locate(
    element: Element,
    starts: np.ndarray,
    width: Callable[[np.dtype], int],
    lengths: Callable[[np.ndarray, np.dtype], np.ndarray],
) -> tuple[Places, np.ndarray]:
    """The places within rows that begin at `starts`, in words or bytes, and where the rows end."""
    places, at = {}, starts
    for field in element.properties:
        if field.length is None:
            places[field] = at, np.ones(1, np.int64)
        else:
            sizes = lengths(at, field.length).astype(np.int64).clip(0, limits.LOADED_BYTES)
            places[field] = at + width(field.length), sizes
        at = places[field][0] + places[field][1] * width(field.value)
    return places, at


class TextRows(NamedTuple):
    """A block of a text file's rows."""

    lines: Lines
    places: Places

    def numbers(self, field: Property) -> np.ndarray:
        """The values (n,) of `field`, with all the precision that the file has."""
        return self.lines.numbers(self.places[field][0])

    def values(self, field: Property) -> np.ndarray:
        """The values of `field` in its own type, a list's end to end. Unreadable ones are 0."""
        starts, sizes = self.places[field]
        words = starts if field.length is None else ranges(starts, sizes)
        try:
            return as_declared(self.lines.numbers(words), field.value)
        except ReadError:
            return self.lines.are(words, b"true").astype(field.value)

    def indices(self, field: Property) -> np.ndarray:
        """The whole numbers in the lists of `field`, end to end."""
        return self.lines.integers(ranges(*self.places[field]))


class BinaryRows(NamedTuple):
    """A block of a binary file's rows, with the methods of `TextRows`."""

    data: bytes
    places: Places

    def values(self, field: Property) -> np.ndarray:
        at, sizes = self.places[field]
        if field.length is not None:
            at = np.repeat(at, sizes) + field.value.itemsize * ranges(np.zeros_like(at), sizes)
        return _values(self.data, at, field.value).astype(field.value.newbyteorder("="), copy=False)

    def numbers(self, field: Property) -> np.ndarray:
        return self.values(field)

    def indices(self, field: Property) -> np.ndarray:
        corners = self.values(field)
        return corners if field.value.kind == "i" else corners.astype(np.int64)


Rows = TextRows | BinaryRows


class TextBody:
    """A row on each line."""

    def __init__(self, source: OpenFile) -> None:
        self._reader = LineReader(source)
        self.require_end = self._reader.require_end

    def skip(self, element: Element) -> None:
        """Pass over the rows."""
        deque(self._reader.take(element.rows, f"{element.name} rows"), maxlen=0)

    def rows(self, element: Element) -> Iterator[Rows]:
        """The rows, in blocks."""
        for lines in self._reader.take(element.rows, f"{element.name} rows"):
            places, ends = _locate(element, lines.first, lambda _: 1, partial(_word_lengths, lines))
            lines.require(ends - lines.first)
            yield TextRows(lines, places)


def _word_lengths(lines: Lines, words: np.ndarray, _: np.dtype) -> np.ndarray:
    lines.require(words - lines.first + 1)
    return lines.integers(words)


class BinaryBody:
    """Rows one after another."""

    def __init__(self, source: OpenFile) -> None:
        self._source = source
        self.require_end = source.require_end

    def skip(self, element: Element) -> None:
        """Pass over the rows."""
        deque(self.rows(element), maxlen=0)

    def rows(self, element: Element) -> Iterator[Rows]:
        """The rows, in blocks."""
        source, missing, what = self._source, element.rows, f"{element.rows:,} {element.name} rows"
        shortest = sum(
            (f.value if f.length is None else f.length).itemsize for f in element.properties
        )
        size = limits.BLOCK_BYTES
        while missing:
            limits.check_promise(missing * shortest, source.remaining, what)
            data = source.peek(size)
            locate = partial(
                _locate, element, width=lambda dtype: dtype.itemsize, lengths=partial(_values, data)
            )
            first_end = int(locate(np.zeros(1, np.int64))[1][0])
            if first_end > len(data):  # One row may hold a whole mesh, as a strip.
                limits.check_promise(first_end, source.remaining, what)
                limits.check(first_end, limits.LOADED_BYTES, "bytes in a row")
                size = first_end
                continue
            # Rows are nearly always of one length. Try that before following them one by one.
            starts = np.arange(min(missing, len(data) // first_end)) * first_end
            places, ends = locate(starts)
            if (ends != starts + first_end).any():
                places, ends = locate(_follow(locate(np.arange(len(data)))[1], missing))
            source.file.seek(int(ends[-1]), 1)
            missing, size = missing - len(ends), limits.BLOCK_BYTES
            yield BinaryRows(data, places)


def _values(data: bytes, at: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The values that begin at the bytes `at`. Those beyond the data are meaningless."""
    every: np.ndarray = np.ndarray(len(data) - dtype.itemsize + 1, dtype, data, strides=(1,))
    return every[np.minimum(at, len(every) - 1)]


def _follow(ends: np.ndarray, most: int) -> np.ndarray:
    """Where whole rows begin, given where a row would end if it began at each byte."""
    starts: list[int] = []
    at, end_of = 0, ends.data
    while len(starts) < most and at < len(end_of) and end_of[at] <= len(end_of):
        starts.append(at)
        at = end_of[at]
    return np.array(starts)
