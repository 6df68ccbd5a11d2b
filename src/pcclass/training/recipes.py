"""Recipes: every setting of a training run, as presets that options override."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, get_args, get_origin

from pcclass.errors import UsageError
from pcclass.models import registry

DataKind = Literal["benchmark", "own", "few"]  # "few" is own data with few examples.

# The fewest epochs and steps of a run of default length. An epoch of small data is a step or two.
DEFAULT_LENGTH = {"benchmark": (60, 300), "own": (60, 300), "few": (20, 100)}
# With few classes, nothing else shows a network what lies outside them.
STRANGERS = {"benchmark": 0.0, "own": 0.25, "few": 0.5}
FINE_TUNING_RATE_SHARE = 0.3


def _number(default: float | None, lowest: float, highest: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (lowest, highest)})


@dataclass(frozen=True)
class _Checked:
    """Settings that refuse a value outside their field's choices or range."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            name, value = setting.name.replace("_", " "), getattr(self, setting.name)
            if get_origin(setting.type) is Literal and value not in get_args(setting.type):
                choices = ", ".join(get_args(setting.type))
                raise UsageError(f"{name} must be one of {choices}, not {value!r}")
            if "range" not in setting.metadata or (value is None and setting.default is None):
                continue
            low, high = setting.metadata["range"]
            kinds, noun = ((int, float), "") if setting.type is float else ((int,), "whole ")
            if not (isinstance(value, kinds) and math.isfinite(value) and low <= value <= high):
                bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
                raise UsageError(f"{name} must be a {noun}number {bounds}, not {value!r}")

    def overridden(self, changes: Mapping[str, Any]) -> Any:
        """A copy with `changes`."""
        known = [setting.name for setting in fields(self)]
        for name in changes.keys() - known:
            raise UsageError(f"unknown setting {name!r}; choose from {', '.join(known)}")
        return replace(self, **changes)


@dataclass(frozen=True)
class Augmentation(_Checked):
    """Random changes to each training cloud. The defaults change nothing."""

    scale: float = _number(1.0, 1, 4)  # Each axis is stretched by 1 / scale to scale.
    shift: float = _number(0.0, 0, 1)  # The largest shift along each axis, in radii.
    jitter: float = _number(0.0, 0, 1)  # The standard deviation of noise, in radii.
    dropout: float = _number(0.0, 0, 0.99)  # The largest share of a cloud's points dropped.
    mirror: float = _number(0.0, 0, 1)  # The chance that x is negated.
    turn: float = _number(0.0, 0, 180)  # The largest turn about y, in degrees.
    mix: float = _number(0.0, 0, 1)  # The share of a batch that is spliced with other clouds.


@dataclass(frozen=True)
class Recipe(_Checked):
    """How a network is trained. The defaults are the recipe named "default"."""

    epochs: int | None = _number(None, 1)  # None: fitted to the dataset or to the time limit.
    batch_size: int = _number(64, 2, 65536)
    points: int = _number(1024, 64, 16384)
    optimiser: Literal["adamw", "muon", "adam", "sgd"] = "adamw"
    rate: float = _number(4e-3, 0)
    weight_decay: float = _number(0.05, 0)
    warmup: float = _number(0.05, 0, 0.9)  # The share of the run over which the rate rises.
    decay: Literal["linear", "cosine"] = "linear"
    final_rate: float = _number(0.0, 0, 1)  # As a share of `rate`.
    smoothing: float = _number(0.2, 0, 0.9)
    averaging: float = _number(0.02, 0, 1)  # Weights are averaged over about this last share.
    strangers: float = _number(0.0, 0, 4)  # Generated shapes of no class, for each cloud.
    augmentation: Augmentation = field(default_factory=Augmentation)

    def steps_per_epoch(self, cloud_count: int) -> int:
        """The batches in one pass over `cloud_count` clouds."""
        return math.ceil(cloud_count / self.batch_size)

    def default_epochs(self, cloud_count: int, data: DataKind) -> int:
        """The length of a run that was given neither epochs nor a time limit."""
        epochs, steps = DEFAULT_LENGTH[data]
        return max(epochs, math.ceil(steps / self.steps_per_epoch(cloud_count)))

    def rate_at(self, progress: float) -> float:
        """The learning rate when `progress` (0 to 1) of the run is done."""
        if progress < self.warmup:
            return self.rate * (0.05 + 0.95 * progress / self.warmup)
        decayed = (progress - self.warmup) / (1 - self.warmup)
        left = 1 - decayed if self.decay == "linear" else (1 + math.cos(math.pi * decayed)) / 2
        return self.rate * (self.final_rate + (1 - self.final_rate) * left)


# Saved poses get gentler changes: proportions and handedness may be what tells classes apart.
DEFAULT_AUGMENTATION = {
    "upright": Augmentation(scale=1.3, shift=0.03, dropout=0.25, mirror=0.5),
    "as-saved": Augmentation(scale=1.1, shift=0.03, dropout=0.5),
    "any": Augmentation(scale=1.2, shift=0.03, dropout=0.25),
}


def preset(
    name: str,
    architecture: str,
    size: str | None,
    pose: str,
    fine_tuning: bool,
    data: DataKind = "benchmark",
) -> Recipe:
    """The recipe called `name`: "default", or "paper" for the architecture's own."""
    if name not in ("default", "paper"):
        raise UsageError(f"recipe must be one of default, paper, not {name!r}")
    if pose not in DEFAULT_AUGMENTATION:
        raise UsageError(f"pose must be one of {', '.join(DEFAULT_AUGMENTATION)}, not {pose!r}")
    recipe = Recipe(augmentation=DEFAULT_AUGMENTATION[pose], strangers=STRANGERS[data])
    if name == "paper":
        paper = dict(registry.architecture(architecture).paper_recipe)
        recipe = Recipe(augmentation=Augmentation(**paper.pop("augmentation", {})), **paper)
    elif data == "few":
        augmentation = replace(recipe.augmentation, scale=1.3, dropout=0.25)
        recipe = replace(recipe, batch_size=12, augmentation=augmentation)
    elif size == "paper":  # Its activations take gigabytes.
        recipe = replace(recipe, batch_size=32)
    return replace(recipe, rate=recipe.rate * FINE_TUNING_RATE_SHARE) if fine_tuning else recipe
