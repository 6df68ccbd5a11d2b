"""The network that a run starts from: fresh weights, or another model's."""

import hashlib
from dataclasses import dataclass
from typing import Any

import torch

from pcclass.errors import UsageError
from pcclass.models import registry
from pcclass.models.provenance import joined
from pcclass.models.scoring import extra_outputs
from pcclass.models.store import ModelInfo, Tensors, open_model
from pcclass.models.torch_scorer import new_network, stored_network
from pcclass.runtime.files import StrPath


@dataclass(frozen=True)
class Pretrained:
    """A trained network to fine-tune."""

    name: str
    info: ModelInfo
    tensors: Tensors
    sha256: str

    def credited(self, training: dict[str, Any]) -> dict[str, Any]:
        """A fine-tuned model's `training` record, with what it inherits from this network."""
        before, after = self.info.training, dict(training)
        history = {key: before.get(key) for key in ("command", "data", "fine_tuned_from")}
        after["fine_tuned_from"] = {"model": self.name, "sha256": self.sha256, **history}
        if (terms := before.get("terms", "")) not in after["terms"]:
            after["terms"] += f"; and, for the weights of {self.name}: {terms}"
        if "seen" in before:
            after["seen"] = joined(before["seen"], after.get("seen", {}))
        return after


def open_pretrained(model: StrPath) -> Pretrained:
    """Open a shipped network by its name, or a model file."""
    entry = registry.find(model)
    if entry.path:
        info, tensors = open_model(entry.path)
        if info.architecture != "bank":
            digest = hashlib.sha256(entry.path.read_bytes()).hexdigest()
            return Pretrained(entry.name, info, tensors, digest)
    raise UsageError(f"cannot fine-tune {model}: --from takes a point network, not a bank or open")


def first_network(info: ModelInfo, source: Pretrained | None) -> torch.nn.Module:
    """The network of `info`, with the weights of `source` or else random ones."""
    network: Any = new_network(info)
    if source is None:
        return network
    trained: Any = stored_network(source.info, source.tensors)
    learnt = trained.head[-1].state_dict()
    rows = {output: row for row, output in enumerate(_outputs(source.info))}
    for name, weights in network.head[-1].state_dict().items():
        for row, output in enumerate(_outputs(info)):
            if output in rows:
                weights[row] = learnt[name][rows[output]]
    trained.head[-1] = network.head[-1]
    network.load_state_dict(trained.state_dict())
    return network


def _outputs(info: ModelInfo) -> list[str | int]:
    """What each output stands for. One that both networks have keeps what was learnt about it."""
    return [*info.labels, *range(extra_outputs(info.preprocessing.pose))]
