"""What an architecture's file provides: a `Network`, and the `Architecture` that describes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from pcclass.ops.dispatch import is_tracing
from pcclass.ops.sampling import farthest_points
from pcclass.runtime import threads
from pcclass.runtime.openmp import torch_threads


class Network(nn.Module):
    """A classifier of normalised clouds. A subclass gives `encode` and `head`.

    It may also give `attention(points) -> (centres (B, M, 3), weights (B, M))`, for plots.
    Sampling stands apart from `encode`, because ONNX needs it as a loop.
    """

    head: nn.Sequential  # Features to logits. It ends in a `Linear`, which fine-tuning replaces.
    sample_count: int = 0  # How many farthest points `encode` takes.
    fewest_points: int = 2
    clouds_a_task: int = 16  # About as many as keep one core's work in its cache.

    def encode(self, points: Tensor, sample: Tensor) -> Tensor:
        """Points (B, N, 3) and their `sample` -> features (B, D)."""
        raise NotImplementedError

    def logits(self, points: Tensor, sample: Tensor) -> Tensor:
        """The logits (B, K) that training shapes."""
        return self.head(self.encode(points, sample))

    def predict_logits(self, points: Tensor, sample: Tensor) -> Tensor:
        """The logits (B, K) of `predict`, `eval` and `export`, which may cost more.

        A network with a setting `scales` also takes them here, to replace those.
        """
        return self.logits(points, sample)

    def sample(self, points: Tensor) -> Tensor:
        """(B, N, 3) -> the indices (B, sample_count) of the centres."""
        if not self.sample_count:
            return points.new_zeros(points.shape[0], 0, dtype=torch.int64)
        return farthest_points(points, self.sample_count)

    def features(self, points: Tensor) -> Tensor:
        """(B, N, 3) -> (B, D)."""
        return self.spread(self.encode, points)

    def forward(self, points: Tensor) -> Tensor:
        """(B, N, 3) -> logits (B, K)."""
        return self.spread(self.logits, points)

    def spread(self, function: Callable[[Tensor, Tensor], Tensor], points: Tensor) -> Tensor:
        """`function(points, their sample)`. Inference on the CPU gives each thread whole clouds,
        which bounds the memory and is quicker than sharing every operation between the threads."""
        is_inference = not (self.training or torch.is_grad_enabled() or is_tracing())
        if not (is_inference and points.is_cpu):
            return function(points, self.sample(points))
        size = min(self.clouds_a_task, -(-len(points) // threads.thread_count()))
        if size == len(points):
            return function(points, self.sample(points))

        def run(part: Tensor) -> Tensor:
            with torch.inference_mode(), torch_threads(1):
                return function(part, self.sample(part))

        return torch.cat(list(threads.map_in_order(run, points.split(size))))


@dataclass(frozen=True)
class Architecture:
    """A trainable network, as `registry.ARCHITECTURES` names it."""

    build: Callable[[Any, int], Network]  # From a config and a count of classes.
    # Configs of one dataclass, which raises a ValueError for settings that do not go together.
    # The first is the default size.
    sizes: Mapping[str, Any]
    # The fields of `training.recipes.Recipe` that `--recipe paper` sets.
    paper_recipe: Mapping[str, Any] = field(default_factory=dict)
    any_pose_settings: Mapping[str, Any] = field(default_factory=dict)  # What `--pose any` sets.

    @property
    def default_size(self) -> str:
        return next(iter(self.sizes))


class Joined(Network):
    """Networks of one shape, trained apart, whose logits are averaged. They err in different ways.

    Their last layers become one head, so the whole is fine-tuned and exported like any network.
    """

    def __init__(self, members: Sequence[Any]) -> None:
        super().__init__()
        first = members[0]
        if type(first).predict_logits is not Network.predict_logits:
            raise ValueError("a network with its own way to predict cannot have members")
        self.sample_count, self.fewest_points = first.sample_count, first.fewest_points
        self.clouds_a_task = first.clouds_a_task
        layers = [member.head.pop(-1) for member in members]
        self.members = nn.ModuleList(members)
        weight = torch.cat([layer.weight for layer in layers], 1) / len(layers)
        bias = torch.stack([layer.bias for layer in layers]).mean(0)
        self.head = nn.Sequential(nn.Linear(weight.shape[1], len(weight)))
        self.head[0].load_state_dict({"weight": weight, "bias": bias})

    def encode(self, points: Tensor, sample: Tensor) -> Tensor:
        """See `Network`: what enters each member's last layer."""
        members: Any = self.members
        return torch.cat([member.logits(points, sample) for member in members], 1)
