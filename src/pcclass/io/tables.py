"""How a text table is written: its separators, its first row, and its header."""

import csv
import functools
import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from pcclass.errors import ReadError
from pcclass.io.columns import (
    OPENING_ROWS,
    UNIT,
    UNITS,
    Columns,
    axis_places,
    first_coordinate,
    named_columns,
    opens_with_x,
    parse_columns,
    spread,
)
from pcclass.io.lines import WINDOWS_NAN
from pcclass.runtime import limits

_MISSING = re.compile(rf"|-|--|\?|#?n/?a|null|none|nil|\\N|#[a-z/0]+[!?]|-?(?:{WINDOWS_NAN})", re.I)
_DELIMITERS = (";", "\t", "|", ",", None)  # None: runs of blanks.
_COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|//|%)")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,' \u2019]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.' \u2019]\d{3})+(,\d*)?"),
}
_BRACKETS = "()[]{}"
_SAMPLE_ROWS = 24
_SHORTEST_AXIS_ROW = 25  # A few rows of this many numbers are x, y and z, not points.
_LONGEST_HEADER = 4000


def is_comment(line: str) -> bool:
    """Whether the whole line is a comment."""
    return bool(_COMMENT.match(line))


@dataclass(frozen=True)
class Dialect:
    """A field separator and a decimal mark."""

    delimiter: str | None
    decimal: str

    def split(self, line: str) -> list[str]:
        """The fields of a line, without quotes and padding."""
        if " #" in line:
            # Before three fields are over, it is no remark but part of a name: "Point #1".
            heads = (line[: mark.start()] for mark in re.finditer(" #", line))
            line = next((head for head in heads if len(head.split(self.delimiter)) >= 3), line)
        line = line.strip(_BRACKETS + " ").removesuffix("],")
        if '"' in line:
            line = line if self.delimiter else line.replace("\t", " ")
            fields = next(
                csv.reader([line], delimiter=self.delimiter or " ", skipinitialspace=True)
            )
        elif self.delimiter is None and "'" not in line:
            return line.split()
        else:
            fields = line.split(self.delimiter)
        return [field.strip().strip("'") for field in fields]

    def number(self, field: str) -> float | None:
        """The value of a field, or None if it is not a number."""
        if self.decimal == "." or "." not in field:
            try:
                value = float(field.replace(self.decimal, ".").replace("D", "e"))
            except ValueError:
                pass
            else:
                return None if "_" in field or field.endswith(",") else value
        if _GROUPED[self.decimal].fullmatch(field):
            return float(re.sub(rf"[^-\d{self.decimal}]", "", field).replace(",", "."))
        return None

    def numbers(self, line: str) -> list[float]:
        """The values of those fields of a line that are numbers."""
        return [value for value in map(self.number, self.split(line)) if value is not None]

    def row(self, fields: list[str], columns: Sequence[int]) -> list[float] | None:
        """The values in `columns`, with NaN for a missing one; None if the fields are no row."""
        if len(fields) <= max(columns):
            return None
        values = [
            math.nan if _MISSING.fullmatch(fields[column]) else self.number(fields[column])
            for column in columns
        ]
        return None if None in values else cast(list[float], values)

    def cells(self, fields: list[str], columns: Sequence[int]) -> list[float]:
        """The values in `columns`, with NaN for any that is no number."""
        values = (self.number(fields[c]) if c < len(fields) else None for c in columns)
        return [math.nan if value is None else value for value in values]

    def is_faulty_row(self, fields: list[str], columns: Sequence[int]) -> bool:
        """Whether fields that are no row were meant as one, rather than as a remark or a total."""
        cells = [fields[column] for column in columns if column < len(fields)]
        numbers = sum(self.number(cell) is not None for cell in cells)
        if numbers == 2 and len(cells) == 3 and all(re.search(r"\d", cell) for cell in cells):
            return True
        return bool(fields) and bool(
            re.fullmatch(r"[-+]?[.,]?(\d[\d.,]*(e[-+]?\d*)?)?", fields[0] or "?")
        )

    def load(self, block: str, columns: tuple[int, ...]) -> np.ndarray | None:
        """The `columns` of a block of plain rows; None if it holds anything else."""
        if self.decimal == ",":
            if "." in block or self.delimiter == ",":
                return None
            block = block.replace(",", ".")
        if block.isspace() or not block or "#" in block or "//" in block:
            return None
        try:
            return np.loadtxt(
                io.StringIO(block),
                delimiter=self.delimiter,
                usecols=columns,
                quotechar='"',
                ndmin=2,
            )
        except ValueError:
            return None


def _detect_dialect(lines: list[str]) -> Dialect:
    """The dialect under which most fields of the sample `lines` are numbers."""
    text = "\n".join(lines)
    candidates = [
        Dialect(delimiter, decimal)
        for delimiter in _DELIMITERS
        if delimiter is None or delimiter in text
        for decimal in (".,"[: 1 + ("," in text)])
    ]
    if len(candidates) == 1:
        return candidates[0]
    scores = {dialect: sum(_score(dialect, line) for line in lines) for dialect in candidates}
    best = max(candidates, key=scores.__getitem__)
    rival = Dialect(best.delimiter, ",")
    if best.decimal == "." and scores.get(rival) == scores[best]:
        for line in lines:
            if len(best.numbers(line)) >= 3 and any(
                "," in field and best.number(field) for field in best.split(line)
            ):
                return _decimal_or_grouped(rival, lines, line)
    return best


def _score(dialect: Dialect, line: str) -> float:
    fields = [field for field in dialect.split(line) if field]
    numbers = sum(dialect.number(field) is not None for field in fields)
    return (numbers >= 3) + numbers / max(len(fields), 1)


def _decimal_or_grouped(dialect: Dialect, lines: list[str], example: str) -> Dialect:
    """Every comma has three digits after it. Either reading gives one shape if all have one."""
    rows = [dialect.split(line)[:3] for line in lines if len(dialect.numbers(line)) >= 3]
    if all("," in field for row in rows for field in row):
        return dialect
    raise ReadError(
        f"the commas in {example.strip()[:40]!r} may mark decimals or thousands; "
        "save the numbers without thousands separators"
    )


@dataclass(frozen=True)
class Table:
    """What the opening of a text file says about the rest."""

    dialect: Dialect
    start: int  # The number of lines before the first row.
    columns: Columns | None  # None: the table has a row for each of x, y and z.
    promised: int = 0  # The value of a count line.


def find_table(opening: str, spec: str | None, scattered: Callable[[], list[str]] | None) -> Table:
    """Study the first block of a file. If more follow, `scattered` gives lines from all of them.

    `spec` holds the user's names for the columns, which count for more than a header.
    """
    lines = opening.split("\n")
    sample = _sample(lines)
    dialect = _detect_dialect([line[:2000] for line in sample])
    rows, values = _typical_rows(dialect, sample)
    numeric = [
        column
        for column, cells in enumerate(zip(*values, strict=False))
        # A first column of names may hold some that are numbers.
        if len(cells) - cells.count(None) > (0 if column else len(rows) // 2)
    ]
    if len(numeric) < 3:
        raise ReadError(
            "the data are not three-dimensional points: "
            f"a row has {len(numeric)} of the 3 numbers needed, as in {sample[0].strip()[:40]!r}"
        )
    width = min(map(len, rows))
    start = next((n for n, line in enumerate(lines) if _is_row(dialect, line, numeric, width)), 0)
    is_short = sum(map(bool, lines[start : start + 64])) < limits.FEWEST_POINTS
    if is_short and len(numeric) >= _SHORTEST_AXIS_ROW:
        return Table(dialect, start, None)
    if dialect.numbers(lines[start]) == list(range(len(numeric))):
        start += 1  # The header that pandas gives to unnamed columns.
    _refuse_split_decimals(dialect, rows)

    above = [line for line in lines[:start] if line.strip()]
    last = dialect.split(above[-1].rstrip(" \t,;")) if above else []
    promised = int(last[0]) if len(last) == 1 and last[0].isdecimal() else 0
    if spec is not None:
        return Table(dialect, start, _given_columns(spec, rows, numeric), promised)
    if len(last) == width and last[0] == "" and numeric[0] == 0 and len(numeric) > 3:
        numeric = numeric[1:]  # pandas and R leave their index unnamed.

    @functools.cache
    def first_unnamed() -> int:
        """Asked only where no header tells, because it may refuse."""
        if len(numeric) == 3:
            return 0
        few = np.array([[cells[column] for column in numeric[:4]] for cells in values], float)
        if not scattered and opens_with_x(few, len(numeric)):
            return 0
        body = lines[start:]
        rest = scattered()[OPENING_ROWS:] if scattered else body[spread(len(body))]
        return first_coordinate(_values(dialect, numeric, body[:OPENING_ROWS] + rest), numeric)

    for line in reversed(above[-10:]):
        names = _names(dialect, line[:_LONGEST_HEADER], rows[0], numeric, first_unnamed)
        if columns := named_columns(names, numeric):
            return Table(dialect, start, columns, promised)
        if None not in axis_places(names, [place for place in numeric if place < len(names)])[:2]:
            raise ReadError(
                "the data are not three-dimensional points: no column of numbers is named z "
                f"among {', '.join(filter(None, names))[:80]}; if one is z, use --columns"
            )
    return Table(dialect, start, Columns(tuple(numeric[first_unnamed() :][:3])), promised)


def _sample(lines: list[str]) -> list[str]:
    """A spread of lines from beyond any title. A depth camera's first rows may all be empty."""

    def is_filled(line: str) -> bool:
        return bool(line.strip(" \t,;")) and not is_comment(line)

    step = max(2, len(lines) * 3 // 4 // _SAMPLE_ROWS)
    windows = (lines[start : start + step] for start in range(len(lines) // 4, len(lines), step))
    sample = [line for window in windows if (line := next(filter(is_filled, window), ""))]
    sample = sample or list(filter(is_filled, lines))[-_SAMPLE_ROWS:]
    if not sample:
        raise ReadError("the file holds no points or faces")
    return sample


def _typical_rows(
    dialect: Dialect, sample: list[str]
) -> tuple[list[list[str]], list[list[float | None]]]:
    """The sample's fields and their values, without remarks and, if possible, missing values."""
    rows = [dialect.split(line) for line in sample]
    values = [list(map(dialect.number, row)) for row in rows]
    counts = [len(cells) - cells.count(None) for cells in values]
    enough = min(3, max(counts))
    kept = [place for place, count in enumerate(counts) if count >= enough]
    return [rows[place] for place in kept], [values[place] for place in kept]


def _is_row(dialect: Dialect, line: str, numeric: list[int], width: int) -> bool:
    fields = dialect.split(line)
    if is_comment(line) or len(fields) <= numeric[2] or len(fields) < width - 1:
        return False
    numbers = dialect.numbers(line)
    if fields[0] == "" and numbers == list(range(len(numeric) - 1)):
        return False  # pandas again, with its index.
    if dialect.row(fields, numeric[:3]) is not None:
        return any(fields)
    # A faulty first row must not pass for a title.
    has_numbers = len(numbers) >= len(numeric) - 1
    return len(fields) == width and has_numbers and dialect.is_faulty_row(fields, numeric[:3])


def _refuse_split_decimals(dialect: Dialect, rows: list[list[str]]) -> None:
    """Commas as both separator and decimal mark make whole numbers such as 003242 and -0."""
    if dialect.delimiter != "," or min(map(len, rows)) < 5:
        return
    if not all(re.fullmatch(r"-?\d*", field) for row in rows for field in row):
        return
    if any(re.fullmatch(r"-0|0\d+", field) for row in rows for field in row[:3]):
        raise ReadError(
            f"commas seem to separate both the values and their decimals in {','.join(rows[0])!r}; "
            "save the file with decimal points or semicolons"
        )


def _given_columns(spec: str, rows: list[list[str]], numeric: list[int]) -> Columns:
    columns = parse_columns(spec).require(max(map(len, rows)))
    if text := [place for place in columns.axes if place not in numeric]:
        raise ReadError(f"--columns makes column {text[0] + 1} an axis, but it holds text")
    fields = {name: place for name, place in columns.fields.items() if place in numeric}
    return Columns(columns.axes, fields, columns.in_degrees)


def _values(dialect: Dialect, columns: list[int], lines: list[str]) -> np.ndarray:
    """The `columns` of those `lines` that are rows, as (n, len(columns))."""
    values = dialect.load("\n".join(lines), tuple(columns))
    if values is not None:
        return values
    split = (dialect.split(line) for line in lines if not is_comment(line))
    rows = [dialect.cells(fields, columns) for fields in split if dialect.row(fields, columns[:3])]
    return np.array(rows).reshape(-1, len(columns))


def _names(
    dialect: Dialect, line: str, row: list[str], numeric: list[int], first: Callable[[], int]
) -> list[str]:
    """The line's words as names of the columns of `row`; none if it names no columns.

    `first` gives the column of x, among the `numeric` ones, by the rules for unnamed columns.
    """
    line = re.sub(r"(?i)^\s*[#/%]+\s*((columns|fields):?)?", "", UNITS.sub("", line)).strip(" ")
    width = len(row) - (row[-1] == "")
    delimited, words = dialect.split(line), _words(line)
    for names in (delimited, re.split(r"[\s,;]+", line), re.split(r"\s\s+|\t", line), words):
        if None in axis_places(names, range(len(names)))[:2]:
            continue
        if len(names) == width - 1 and (dialect.number(row[0]) is None or first()):
            return ["", *names]  # R writes no name above the row names.
        if len(names) == width or (len(names) >= 3 and dialect.delimiter and names is delimited):
            return names
    places = [place for place in axis_places(words, range(len(words))) if place is not None]
    if len(places) < 3 or 1 not in np.diff(sorted(places)):
        return []  # A title, or a remark such as "Z up, X right, Y forward".
    if max(places) == 2:
        return words if len(words) < width else words[:3]
    if np.diff(places).tolist() == [1, 1] and (len(numeric) == 3 or first()):
        return []
    raise ReadError(
        f"the names in {line[:60]!r} hold blanks, so their columns are unclear; "
        "name them in order, as in --columns id,x,y,z, or delete the line if it is a title"
    )


def _words(line: str) -> list[str]:
    """The names after any "Title:", without units, and with "Point ID" or "Pos X" as one."""
    words = re.split(r"[\s,;]+", line.rpartition(": ")[2])
    text = " ".join(word for word in words if not re.fullmatch(UNIT, word))
    text = re.sub(r"(?i)\b(\w+) ([xyz]) \1 ([xyz]) \1 ([xyz])\b", r"\1\2 \1\3 \1\4", text)
    text = re.sub(r"(?i)\b([xyz]) (\w+) ([xyz]) \2 ([xyz]) \2\b", r"\1\2 \3\2 \4\2", text)
    return re.sub(r"(?i)(?<=\w\w) (id|no|number|name|time|angle)\b", r"_\1", text).split()
