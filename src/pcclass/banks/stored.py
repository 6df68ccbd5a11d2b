"""What a bank holds, to and from the config and tensors of a model file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from pcclass.banks.heads.examples import Head
from pcclass.banks.heads.similarity import Features, Kernel, take
from pcclass.banks.strangers import Gate
from pcclass.clouds.copies import PACKED_WIDTH
from pcclass.models.calibration import Calibration
from pcclass.models.store import ModelInfo, Tensors

Bank = tuple[ModelInfo, Tensors]


@dataclass(frozen=True)
class Objects:
    """The n objects that a bank remembers.

    `features` are those in the bank's own pose, and may include another's (see `in_pose`).
    """

    features: Features
    labels: np.ndarray  # (n,) int64
    digests: np.ndarray  # (n,) uint64, of the clouds as their dataset gave them
    names: list[str]
    # (n,) uint64, equal for the copies of one object: the digest of one of them.
    groups: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    # (n, PACKED_WIDTH), by which copies in other files are known; zeros where there is none.
    signatures: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))

    def __len__(self) -> int:
        return len(self.labels)

    def where(self, kept: np.ndarray) -> "Objects":
        """The objects at which the (n,) mask is true."""
        return Objects(
            take(self.features, torch.from_numpy(kept)),
            self.labels[kept],
            self.digests[kept],
            [name for name, keep in zip(self.names, kept, strict=True) if keep],
            self.groups[kept],
            self.signatures[kept],
        )

    def __add__(self, other: "Objects") -> "Objects":
        return Objects(
            {name: torch.cat([own, other.features[name]]) for name, own in self.features.items()},
            np.concatenate([self.labels, other.labels]),
            np.concatenate([self.digests, other.digests]),
            self.names + other.names,
            np.concatenate([self.groups, other.groups]),
            np.concatenate([self.signatures, other.signatures]),
        )


class Fallback(NamedTuple):
    """A head that ignores pose and size, for clouds that break what the bank assumes of them.

    It answers where its familiarity exceeds that of the bank's own head by `margin`.
    """

    pose: str
    head: Head
    gate: Gate | None
    calibration: Calibration
    margin: float


def joined_poses(by_pose: Mapping[str, Features], own: str) -> Features:
    """The features of each pose as one set. Blocks not in pose `own` are named "POSE:BLOCK"."""
    return {
        name if pose == own else f"{pose}:{name}": block
        for pose, features in by_pose.items()
        for name, block in features.items()
    }


def in_pose(features: Features, own: str) -> dict[str, Features]:
    """The inverse of `joined_poses`."""
    by_pose: dict[str, Features] = {}
    for key, block in features.items():
        pose, _, name = key.rpartition(":")
        by_pose.setdefault(pose or own, {})[name] = block
    return by_pose


def pack(
    objects: Objects, head: Head, gate: Gate | None = None, fallback: Fallback | None = None
) -> tuple[dict[str, Any], Tensors]:
    """The settings, for a model's config, and all the tensors."""
    settings, tensors = _pack_heads(head, gate)
    settings["fallback"] = None
    if fallback:
        plain, its_tensors = _pack_heads(fallback.head, fallback.gate)
        settings["fallback"] = plain | {
            "pose": fallback.pose,
            "temperature": fallback.calibration.temperature,
            "familiarity": fallback.calibration.familiarity,
            "threshold": fallback.calibration.threshold,
            "margin": fallback.margin,
        }
        tensors |= _named("fallback", its_tensors)
    tensors |= _named("features", objects.features)
    tensors |= {"labels": objects.labels, "digests": objects.digests}
    tensors["names"] = np.frombuffer(json.dumps(objects.names).encode(), np.uint8)
    if objects.signatures.any():
        tensors |= {"groups": objects.groups, "signatures": objects.signatures}
    return settings, tensors


def unpack_objects(tensors: Tensors) -> Objects:
    """The objects that `pack` stored. Benchmarks and early banks have no record of copies."""
    digests = tensors["digests"]
    return Objects(
        _blocks(tensors, "features"),
        tensors["labels"],
        digests,
        json.loads(tensors["names"].tobytes()),
        tensors.get("groups", digests),
        tensors.get("signatures", np.zeros((len(digests), PACKED_WIDTH), np.float32)),
    )


def unpack_heads(settings: Mapping[str, Any], tensors: Tensors) -> tuple[Head, Gate | None]:
    """The head and the gate that `pack` stored."""
    support, coefficients = (torch.from_numpy(tensors[key]) for key in ("support", "coefficients"))
    kernel = _unpack_kernel(settings["weights"], tensors)
    head = Head(settings["head"], kernel, support, coefficients, settings["regularisation"])
    if not settings.get("gate"):
        return head, None
    own = _under(tensors, "gate")
    backdrop, coefficients = (torch.from_numpy(own[key]) for key in ("backdrop", "coefficients"))
    return head, Gate(_unpack_kernel(settings["gate"], own), backdrop, coefficients)


def unpack_fallback(settings: Mapping[str, Any], tensors: Tensors) -> Fallback | None:
    """The fallback that `pack` stored."""
    if not (own := settings.get("fallback")):
        return None
    calibration = Calibration(own["temperature"], tuple(own["familiarity"]), own["threshold"])
    head, gate = unpack_heads(own, _under(tensors, "fallback"))
    return Fallback(own["pose"], head, gate, calibration, own["margin"])


def _pack_heads(head: Head, gate: Gate | None) -> tuple[dict[str, Any], Tensors]:
    settings = {
        "head": head.name,
        "weights": dict(head.kernel.weights),
        "regularisation": head.regularisation,
        "gate": dict(gate.kernel.weights) if gate else None,
    }
    tensors = {"support": head.support.numpy(), "coefficients": head.coefficients.numpy()}
    if gate:
        own = {"backdrop": gate.backdrop, "coefficients": gate.coefficients}
        tensors |= _named("gate", own | _pack_kernel(gate.kernel))
    return settings, tensors | _pack_kernel(head.kernel)


def _pack_kernel(kernel: Kernel) -> Tensors:
    return _named("mean", kernel.means) | _named("scale", kernel.scales)


def _unpack_kernel(weights: Mapping[str, float], tensors: Tensors) -> Kernel:
    return Kernel(weights, _blocks(tensors, "mean"), _blocks(tensors, "scale"))


def _named(prefix: str, arrays: Mapping[str, Any]) -> Tensors:
    return {f"{prefix}.{name}": np.asarray(array) for name, array in arrays.items()}


def _under(tensors: Tensors, prefix: str) -> Tensors:
    """The inverse of `_named`."""
    keys = (key for key in tensors if key.startswith(f"{prefix}."))
    return {key[len(prefix) + 1 :]: tensors[key] for key in keys}


def _blocks(tensors: Tensors, prefix: str) -> Features:
    return {name: torch.from_numpy(array) for name, array in _under(tensors, prefix).items()}
