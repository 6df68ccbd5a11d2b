"""Text read in blocks and split into words with numpy, so that no Python runs for each line."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pcclass.errors import ReadError
from pcclass.io.opening import OpenFile
from pcclass.runtime import limits

# How Microsoft's C library prints values that are not finite.
WINDOWS_NAN = r"1\.#(?:IND|INF|QNAN|SNAN|IO|J|QO|R)\d*|nan\((?:ind|snan)\)"
_LOWER_CASE = 0x20
_COMMENT = re.compile(rb"#[^\n]*")
# Blanks of every kind, decimal commas and Fortran's exponents.
_PLAIN_NUMBERS = bytes.maketrans(bytes(range(32)) + b",Dd", b" " * 32 + b".ee")


def decoded(data: bytes) -> str:
    """`data` as text. Only names and remarks can hold bytes that do not decode."""
    return data.decode(json.detect_encoding(data), "replace")


def opening(source: OpenFile, count: int) -> str:
    """The next `count` bytes as text. They stay unread."""
    return decoded(source.peek(count))


def read_header(source: OpenFile, last_line: str) -> list[list[str]]:
    """The words of each line up to the one that `last_line` matches, after which data begin."""
    encoding = _encoding(source)
    for size in 4096, limits.HEADER_BYTES:  # Nearly every header is short.
        text = source.peek(size).decode(encoding, "surrogateescape")
        end = re.search(rf"(?<![^\r\n])[ \t]*{last_line}[ \t]*(\r*\n|\r)", text)
        if end and end.end() < len(text):
            break
    if end is None:
        raise ReadError("the file is cut short or of another format: its header does not end")
    text = text[: end.end()]
    source.file.seek(len(text.encode(encoding, "surrogateescape")))
    return [words for line in re.split("[\r\n]", text) if (words := line.split())]


def _encoding(source: OpenFile) -> str:
    return json.detect_encoding(source.peek(4))


def text_blocks(source: OpenFile) -> Iterator[str]:
    """The rest of the file in blocks of whole lines, with "\\n" for every kind of line end."""
    stream = io.TextIOWrapper(source.file, _encoding(source), "replace")
    try:
        while block := stream.read(limits.BLOCK_BYTES):
            if "\0" in block and block.count("\0") > 16:
                raise ReadError("the file holds binary data where text should be")
            rest = stream.readline(limits.LINE_CHARACTERS + 1)
            limits.check(len(rest), limits.LINE_CHARACTERS, "characters in a line")
            yield block + rest
    finally:
        if not stream.closed:
            stream.detach()  # Or the wrapper would close the file with itself.


def scattered_lines(source: OpenFile, count: int, length: int) -> list[str]:
    """Up to `count` lines of about `length` characters from all over the file, which stays put."""
    position, lines = source.file.tell(), []
    # Multiples of four fall between the characters of UTF-16 and UTF-32.
    for start in np.linspace(0, source.size // 4, count, endpoint=False).astype(np.int64) * 4:
        source.file.seek(start)
        whole = decoded(source.file.read(16 * length)).splitlines()[1:-1]
        lines += list(filter(None, whole))[:1]
    source.file.seek(position)
    return list(dict.fromkeys(lines))


@dataclass(frozen=True)
class Lines:
    """The lines of a block that hold words. A word is known by its position in `starts`."""

    codes: np.ndarray  # The block's characters, as uint8.
    starts: np.ndarray  # Where each word begins, and last the block's length.
    first: np.ndarray  # (L,) each line's first word.
    counts: np.ndarray  # (L,) how many words each line has.

    @classmethod
    def of(cls, text: str) -> "Lines":
        """Split `text`, leaving out comments that begin with #."""
        if ".#" in text or "n(" in text:
            text = re.sub(WINDOWS_NAN, "nan", text)
        data = _COMMENT.sub(b"", f"\n{text}\n\n".replace("\ufeff", "").encode("ascii", "replace"))
        codes = np.frombuffer(data, np.uint8)
        ink = codes > ord(" ")
        starts = np.flatnonzero(ink[1:] > ink[:-1]) + 1
        first = np.searchsorted(starts, np.flatnonzero(codes == ord("\n")))
        counts = first[1:] - first[:-1]
        used = np.flatnonzero(counts)
        return cls(codes, np.append(starts, len(codes)), first[used], counts[used])

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, which: slice | np.ndarray) -> "Lines":
        return replace(self, first=self.first[which], counts=self.counts[which])

    def words(self, line: int) -> list[str]:
        """The words of one line."""
        first = self.first[line]
        span = self.codes[self.starts[first] : self.starts[first + self.counts[line]]]
        return span.tobytes().decode().split()

    def are(self, words: np.ndarray, keyword: bytes) -> np.ndarray:
        """Which of `words` spell the lower-case `keyword`, in either case."""
        starts = self.starts[words]
        same = self.codes[starts] | _LOWER_CASE == keyword[0]
        starts = starts[same]
        rest = self.codes.take(starts + len(keyword), mode="clip") <= ord(" ")
        for offset, letter in enumerate(keyword[1:], 1):
            rest &= self.codes.take(starts + offset, mode="clip") | _LOWER_CASE == letter
        same[same.copy()] = rest
        return same

    def columns(self, columns: Sequence[int]) -> np.ndarray:
        """The numbers at the given positions of every line, as (L, len(columns)) float64."""
        wanted = np.array(columns)
        self.require(wanted.max() + 1)
        values = self.numbers(self.first[:, None] + np.sort(wanted))
        return values[:, np.argsort(np.argsort(wanted))]

    def require(self, counts: np.ndarray | int) -> None:
        """Refuse lines of fewer words than `counts`."""
        short = np.flatnonzero(self.counts < counts)
        if len(short):
            line = " ".join(self.words(short[0]))[:60]
            raise ReadError(f"the file is cut short or damaged: the line {line!r} lacks values")

    def numbers(self, words: np.ndarray) -> np.ndarray:
        """The values of `words`, which must ascend, as float64 in the same shape."""
        if not words.size:
            return np.empty(words.shape)
        low, high = words.flat[0], words.flat[-1] + 1
        wanted = np.zeros(high - low, bool)
        wanted[words - low] = True
        starts = self.starts[low : high + 1]
        kept = self.codes[starts[0] : starts[-1]][np.repeat(wanted, starts[1:] - starts[:-1])]
        line = kept.tobytes().translate(_PLAIN_NUMBERS).decode()
        try:
            return np.loadtxt([line], comments=None).reshape(words.shape)
        except ValueError:
            raise self._not_numbers(words.ravel()) from None

    def integers(self, words: np.ndarray) -> np.ndarray:
        """The whole numbers that `words` (n,) hold before any "/", as int64."""
        position = self.starts[words]
        sign = self.codes[position]
        position += (sign == ord("-")) | (sign == ord("+"))
        values = np.zeros(len(words), np.int64)
        for _ in range(18):
            digits = self.codes[position] - np.uint8(ord("0"))
            more = digits < 10
            if not more.any():
                break
            values = np.where(more, values * 10 + digits, values)
            position += more
        after = self.codes[position]
        if ((after > ord(" ")) & (after != ord("/"))).any():
            exact = self.numbers(words)  # Some scripts print indices as 12.0 or 1.2e+01.
            if not (np.abs(exact) < 2**53).all() or (exact % 1).any():
                raise ReadError("the file is damaged: an index or a count is not a whole number")
            return exact.astype(np.int64)
        return np.where(sign == ord("-"), -values, values)

    @property
    def every_word(self) -> np.ndarray:
        """All words of the block."""
        return np.arange(len(self.starts) - 1)

    def _not_numbers(self, words: np.ndarray) -> ReadError:
        for word in words:
            spelt = self.codes[self.starts[word] : self.starts[word + 1]].tobytes().strip()
            try:
                float(spelt.translate(_PLAIN_NUMBERS))
            except ValueError:
                break
        return ReadError(
            f"the file is cut short or damaged: {spelt.decode()[:40]!r} is not a number"
        )


class LineReader:
    """Hands out a file's lines section by section, as a header counted them."""

    def __init__(self, source: OpenFile) -> None:
        self._blocks = map(Lines.of, text_blocks(source))
        self._waiting = Lines.of("")

    def peek(self) -> list[str]:
        """The words of the next line, which stays unread; none at the end of the file."""
        return self._waiting.words(0) if self._refill() else []

    def take(self, count: int, what: str) -> Iterator[Lines]:
        """The next `count` lines, in blocks."""
        missing = count
        while missing and self._refill():
            taken, self._waiting = self._waiting[:missing], self._waiting[missing:]
            missing -= len(taken)
            yield taken
        limits.check_promise(count, count - missing, f"{count:,} {what}")

    def require_end(self) -> None:
        """Refuse further rows of numbers: the header's counts are wrong."""
        if len(rest := self.peek()) >= 3 and rest[0][-1].isdigit():
            raise ReadError(limits.MORE_THAN_COUNTED)

    def _refill(self) -> bool:
        if not self._waiting:
            self._waiting = next(filter(None, self._blocks), self._waiting)
        return bool(self._waiting)
