"""Users' text (paths, class names), made fit to show."""

import re
from collections.abc import Sequence

# Controls, line and direction marks, and the surrogates that stand for undecodable bytes of a path.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out what a terminal would obey or UTF-8 cannot hold, as a Python string would."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def shortened(text: str, length: int) -> str:
    """Printable text of at most `length` letters. The middle goes: names differ at their ends."""
    text = printable(text)
    if len(text) <= length:
        return text
    tail = (length - 1) // 2
    return f"{text[: length - 1 - tail]}…{text[-tail:]}"


def some_of(names: Sequence[str], limit: int = 5) -> str:
    """List the first few names for a message."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
