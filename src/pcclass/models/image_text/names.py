"""The names that a picture is compared with: the built-in vocabulary, or the user's own."""

import functools
import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from pcclass.errors import UsageError
from pcclass.models.image_text import installing
from pcclass.models.image_text.siglip import phrase_tokens
from pcclass.models.image_text.towers import companion, open_tower, unit
from pcclass.runtime import progress, threads
from pcclass.runtime.extras import require
from pcclass.runtime.files import atomic_path, cache_dir
from pcclass.runtime.text import some_of

PROMPTS = ("a 3d model of a {}.", "a low poly 3d render of a {} on a white background.")
MOST_LABELS = 20_000
LONGEST_LABEL = 200  # Characters. The text tower reads about this many, and ignores the rest.
_VOCABULARY = Path(__file__).with_name("names.txt")
_UNKNOWN_PIECE = 2
# Before an object is seen, each of the user's labels is this much likelier than each other name.
_ODDS_OF_A_LABEL = 30


@functools.cache
def _sections() -> list[tuple[list[str], list[list[str]]]]:
    """Each heading's words, and the phrases of each name below it."""
    _, *parts = re.split(r"^\[(.*)\]$", _VOCABULARY.read_text(encoding="utf-8"), flags=re.M)
    return [
        (heading.split(", "), [re.split(": |, ", line) for line in body.strip().splitlines()])
        for heading, body in zip(parts[::2], parts[1::2], strict=True)
    ]


@functools.cache
def vocabulary() -> dict[str, list[str]]:
    """Each built-in name's phrases: itself, and then the words that are folded into it."""
    return {phrases[0]: phrases for _, names in _sections() for phrases in names}


def _meanings(label: str) -> list[str]:
    """The built-in phrases that a label stands for: those of its name, or of a whole kind."""
    for words, names in _sections():
        if label in words or label.removesuffix("s") in words:
            return [phrase for phrases in names for phrase in phrases]
    return vocabulary().get(label, [])


@functools.cache
def name_of() -> dict[str, str]:
    """The built-in name that each phrase is folded into, in the order of the stored vectors."""
    return {phrase: name for name, phrases in vocabulary().items() for phrase in phrases}


def as_phrase(label: str) -> str:
    """A label in plain words: "night_stand" and "NightStand" are "night stand"."""
    return " ".join(re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|_", " ", label).lower().split())


def checked_labels(labels: Sequence[str]) -> tuple[str, ...]:
    """The user's labels without blanks and repeats."""
    if isinstance(labels, str | os.PathLike):
        raise UsageError('give the labels as a list, such as ["gear", "bolt"]')
    distinct: dict[str, str] = {}
    for label in labels:
        distinct.setdefault(as_phrase(label), label.strip())
    distinct.pop("", None)
    if not 1 <= len(distinct) <= MOST_LABELS:
        raise UsageError(f"give from 1 to {MOST_LABELS:,} labels, not {len(distinct):,}")
    if (longest := max(map(len, distinct))) > LONGEST_LABEL:
        raise UsageError(f"a label may have {LONGEST_LABEL} characters, not {longest:,}")
    _refuse_unreadable([phrase for phrase in distinct if not re.search("[a-z0-9]", phrase)])
    return tuple(distinct.values())


def _refuse_unreadable(phrases: list[str]) -> None:
    if phrases:
        raise UsageError(f"the model open knows English words, and cannot read {some_of(phrases)}")


class Names:
    """The user's `labels`, followed by their rivals: the built-in names that are none of them.

    With no labels, the built-in names are the labels, and have no rivals.
    """

    def __init__(self, labels: Sequence[str] | None = None) -> None:
        given = list(vocabulary()) if labels is None else [as_phrase(label) for label in labels]
        self.label_count = len(given)
        groups = _groups(given) if labels else []
        meant = {name_of().get(phrase) for group in groups for phrase in group}
        groups += [phrases for name, phrases in vocabulary().items() if name not in meant]
        self.phrases = [group[0] for group in groups]
        self._vectors = phrase_vectors([phrase for group in groups for phrase in group])
        self._starts = np.cumsum([0, *map(len, groups[:-1])])
        if labels is None:  # What people often model is likelier.
            self.log_priors = np.log1p(companion()["names.counts"]) / 2
        else:
            self.log_priors = np.log(_ODDS_OF_A_LABEL) * (np.arange(len(groups)) < len(given))

    def similarities(self, vector: np.ndarray) -> np.ndarray:
        """The cosine of a picture's (C,) vector with each name's best phrase."""
        # einsum stays on this thread, where BLAS would start its own.
        return np.maximum.reduceat(np.einsum("pc,c->p", self._vectors, vector), self._starts)


def _groups(labels: list[str]) -> list[list[str]]:
    """Each label's phrases. One that several labels mean goes to the narrowest of them."""
    groups, taken = {}, set(labels)
    for label in sorted(labels, key=lambda label: len(_meanings(label))):
        groups[label] = [label, *(phrase for phrase in _meanings(label) if phrase not in taken)]
        taken.update(groups[label])
    return [groups[label] for label in labels]


def phrase_vectors(phrases: Sequence[str]) -> np.ndarray:
    """(n, C) unit vectors: stored ones for built-in phrases, and else computed and cached."""
    vectors = dict(zip(name_of(), unit(companion()["phrases"]), strict=True))
    new = [phrase for phrase in dict.fromkeys(phrases) if phrase not in vectors]
    if new:
        key = ascii((installing.SHA256, PROMPTS, new)).encode()
        path = cache_dir() / "labels" / f"{hashlib.sha256(key).hexdigest()[:32]}.npy"
        try:
            computed = np.load(path)
        except (OSError, ValueError, EOFError):
            computed = embed_phrases(new)
            with suppress(OSError), atomic_path(path) as temporary:
                np.save(temporary, computed)
        vectors.update(zip(new, computed, strict=True))
    return np.stack([vectors[phrase] for phrase in phrases])


def embed_phrases(phrases: Sequence[str]) -> np.ndarray:
    """(n, C) unit vectors from the text tower, each the mean over `PROMPTS`."""
    folder = installing.install()
    tokenizers = require("tokenizers", extra="open", purpose="The model open")
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / installing.TOKENIZER))

    def pieces(text: str) -> list[int]:
        return tokenizer.encode(text.encode(errors="replace").decode()).ids

    _refuse_unreadable([phrase for phrase in phrases if _UNKNOWN_PIECE in pieces(phrase)])
    tower = open_tower(folder, "text_model")
    prompts = (phrase_tokens(pieces(prompt.format(p))) for p in phrases for prompt in PROMPTS)
    vectors = []
    with progress.task("Reading the labels", len(phrases) * len(PROMPTS)) as task:
        for vector in threads.map_in_order(tower, prompts):
            vectors.append(vector)
            task.advance()
    return unit(np.reshape(vectors, (len(phrases), len(PROMPTS), -1)).sum(axis=1))
