"""The architectures and the models that have names. This file imports no torch."""

import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pcclass.errors import ModelError, UsageError
from pcclass.runtime.files import StrPath

if TYPE_CHECKING:
    from pcclass.models.base import Architecture

# Where each trainable network's `Architecture` is. A line here brings it to every command.
ARCHITECTURES = {
    "point-simp": "pcclass.models.lite:POINT_SIMP",  # point_simp.py, and our lite size
    "pointformer": "pcclass.models.lite:POINTFORMER",  # pointformer.py, and our lite size
}
DEFAULT, OPEN = "default", "open"
WEIGHTS = Path(__file__).parents[1] / "weights"


@dataclass(frozen=True)
class Entry:
    """A named model. With no `path` it is `OPEN`, or a bank built from a dataset at first use."""

    name: str
    description: str
    path: Path | None = None
    accuracy: float | None = None  # As `pcclass eval --model NAME` measured it on ModelNet40.


def _bundled(name: str, description: str, accuracy: float, file: str | None = None) -> Entry:
    return Entry(name, description, WEIGHTS / f"{file or name}.safetensors", accuracy)


_ENTRIES = (
    _bundled(DEFAULT, "Two lite Point-SimPs for any pose, with unknown", 0.902),
    Entry(OPEN, "Any object, by pictures and SigLIP; a download"),
    _bundled("point-simp", "Point-SimP, as in its paper", 0.927),
    _bundled("pointformer", "The same as pointformer-lite", 0.911, "pointformer-lite"),
    _bundled("point-simp-lite", "Our small variant of Point-SimP", 0.913),
    _bundled("pointformer-lite", "Our small variant of PointFormer", 0.911),
    Entry("point-sim", "Point-Sim, training-free", accuracy=0.848),
    Entry("point-sim-paper", "Point-Sim at its paper's size", accuracy=0.860),
    Entry("point-nn", "Point-NN, the base of Point-Sim", accuracy=0.824),
)


def architecture(name: str) -> "Architecture":
    """The entry of a trainable network. This imports its file, and so torch."""
    if name not in ARCHITECTURES:
        raise UsageError(f"no network is called {name!r}: choose {' or '.join(ARCHITECTURES)}")
    return pkgutil.resolve_name(ARCHITECTURES[name])


def catalogue() -> tuple[Entry, ...]:
    """Every named model."""
    return _ENTRIES


def find(model: StrPath | None) -> Entry:
    """The entry for a name or a model file; None is the default model."""
    for entry in _ENTRIES:
        if entry.name == (DEFAULT if model is None else model):
            return entry
    path = Path(model or "")
    if path.is_file():
        return Entry(path.name, "a model file", path)
    if path.suffix or len(path.parts) > 1 or path.is_dir():
        raise ModelError(f"{path}: there is no such model file")
    names = ", ".join(entry.name for entry in _ENTRIES)
    raise UsageError(f"there is no model named {str(model)!r}; give a model file or one of {names}")
