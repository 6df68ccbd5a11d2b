"""What Point-SimP and PointFormer both offer."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcclass.ops.sampling import farthest_points
from pcclass.runtime import threads


class Network(nn.Module):
    """A classifier of normalised clouds. Sampling stands apart, because ONNX needs it as a loop."""

    head: nn.Sequential
    sample_count: int  # How many farthest points `encode` takes; 0 for none.
    fewest_points: int
    clouds_a_task: int  # About as many as keep one core's work in its cache.

    def sample(self, points: Tensor) -> Tensor:
        """(B, N, 3) -> the indices (B, sample_count) of the centres."""
        if not self.sample_count:
            return points.new_zeros(points.shape[0], 0, dtype=torch.int64)
        return farthest_points(points, self.sample_count)

    def encode(self, points: Tensor, sample: Tensor) -> Tensor:
        """Points (B, N, 3) and their `sample` -> features (B, D)."""
        raise NotImplementedError

    def features(self, points: Tensor) -> Tensor:
        """(B, N, 3) -> (B, D)."""
        return self.spread(self.encode, points)

    def forward(self, points: Tensor) -> Tensor:
        """(B, N, 3) -> logits (B, K)."""
        return self.spread(lambda part, sample: self.head(self.encode(part, sample)), points)

    def spread(self, function: Callable[[Tensor, Tensor], Tensor], points: Tensor) -> Tensor:
        """`function(points, their sample)`. Inference on the CPU gives each thread whole clouds,
        which bounds the memory and is quicker than sharing every operation between the threads."""
        size = min(self.clouds_a_task, -(-len(points) // threads.thread_count()))
        if self.training or torch.is_grad_enabled() or not points.is_cpu or size == len(points):
            return function(points, self.sample(points))

        @torch.inference_mode()
        def run(part: Tensor) -> Tensor:
            if torch.get_num_threads() > 1:
                torch.set_num_threads(1)
            return function(part, self.sample(part))

        callers_threads = torch.get_num_threads()
        try:
            return torch.cat(list(threads.map_in_order(run, points.split(size))))
        finally:
            if callers_threads > 1:
                torch.set_num_threads(callers_threads)


class Joined(Network):
    """Networks of one shape, trained apart, whose logits are averaged. They err in different ways.

    Their last layers become one head, so the whole is fine-tuned and exported like any network.
    """

    def __init__(self, members: Sequence[Any]) -> None:
        super().__init__()
        first = members[0]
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
        return torch.cat([member.head(member.encode(points, sample)) for member in members], 1)
