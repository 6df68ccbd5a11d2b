"""A bank's objects and head, to and from the tensors of a model file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pcclass.banks.heads.examples import Head
from pcclass.banks.heads.similarity import Features, Kernel, take

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Objects:
    """The n objects that a bank remembers."""

    features: Features
    labels: np.ndarray  # (n,) int64
    digests: np.ndarray  # (n,) uint64, of the clouds as their dataset gave them
    names: list[str]

    def __len__(self) -> int:
        return len(self.labels)

    def where(self, kept: np.ndarray) -> "Objects":
        """The objects at which the (n,) mask is true."""
        names = [name for name, keep in zip(self.names, kept, strict=True) if keep]
        features = take(self.features, torch.from_numpy(kept))
        return Objects(features, self.labels[kept], self.digests[kept], names)

    def __add__(self, other: "Objects") -> "Objects":
        return Objects(
            {name: torch.cat([own, other.features[name]]) for name, own in self.features.items()},
            np.concatenate([self.labels, other.labels]),
            np.concatenate([self.digests, other.digests]),
            self.names + other.names,
        )


def pack(objects: Objects, head: Head) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The head's settings, for a model's config, and all the tensors."""
    settings = {
        "head": head.name,
        "weights": dict(head.kernel.weights),
        "regularisation": head.regularisation,
    }
    tensors = {
        "labels": objects.labels,
        "digests": objects.digests,
        "names": np.frombuffer(json.dumps(objects.names).encode(), np.uint8),
        "support": head.support.numpy(),
        "coefficients": head.coefficients.numpy(),
    }
    groups = {"features": objects.features, "mean": head.kernel.means, "scale": head.kernel.scales}
    for group, blocks in groups.items():
        tensors.update({f"{group}.{name}": block.numpy() for name, block in blocks.items()})
    return settings, tensors


def unpack_objects(tensors: Arrays) -> Objects:
    """The objects that `pack` stored."""
    names = json.loads(tensors["names"].tobytes())
    return Objects(_group(tensors, "features"), tensors["labels"], tensors["digests"], names)


def unpack_head(settings: Mapping[str, Any], tensors: Arrays) -> Head:
    """The head that `pack` stored."""
    kernel = Kernel(settings["weights"], _group(tensors, "mean"), _group(tensors, "scale"))
    support, coefficients = (torch.from_numpy(tensors[key]) for key in ("support", "coefficients"))
    return Head(settings["head"], kernel, support, coefficients, settings["regularisation"])


def _group(tensors: Arrays, group: str) -> Features:
    prefix = f"{group}."
    return {
        key.removeprefix(prefix): torch.from_numpy(values)
        for key, values in tensors.items()
        if key.startswith(prefix)
    }
