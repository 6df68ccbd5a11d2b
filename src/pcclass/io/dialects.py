"""How a text table separates its fields and spells its numbers."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from pcclass.errors import ReadError
from pcclass.io.lines import WINDOWS_NAN

_MISSING = re.compile(rf"|-|--|\?|#?n/?a|null|none|nil|\\N|#[a-z/0]+[!?]|-?(?:{WINDOWS_NAN})", re.I)
_DELIMITERS = (";", "\t", "|", ",", None)  # None: runs of blanks.
_COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|//|%)")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,' \u2019]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.' \u2019]\d{3})+(,\d*)?"),
}
_BRACKETS = "()[]{}"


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
        """The columns of a block of plain rows, (n, 3); None if it holds anything else."""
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


def detect_dialect(lines: list[str]) -> Dialect:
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
