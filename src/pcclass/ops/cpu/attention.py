"""Attention on the CPU. A value's gradients from the scores and from the sum are formed as one."""

from inspect import unwrap
from typing import Any

import torch
from torch import Tensor

from pcclass.ops import attention as twins
from pcclass.ops.cpu.clouds import Clouds, each_cloud, floats, one, stored
from pcclass.ops.cpu.edges import Forward, Gradients, empty_gradients, graph_arguments
from pcclass.ops.cpu.jit import kernel
from pcclass.ops.cpu.vectors import LANES, fma, if_less, load, maximum, splat, store, sum_lanes
from pcclass.ops.dispatch import with_gradient
from pcclass.ops.edges import SLOPE


@kernel
def _dots(clouds: Clouds) -> None:
    """out[i, n] = values[i, n] . vectors[i], or vectors[0] if there is only one."""
    for cloud in range(len(clouds[0])):
        values, vectors, out = one(clouds, cloud)
        count, k, width = values.shape
        stride = width if len(vectors) > 1 else 0
        for i in range(count):
            for n in range(k):
                start, total = (i * k + n) * width, splat(0.0)
                for c in range(0, width, LANES):
                    total = fma(load(values, start + c), load(vectors, i * stride + c), total)
                out[i, n] = sum_lanes(total)


@kernel
def _mix(clouds: Clouds) -> None:
    for cloud in range(len(clouds[0])):
        values, weights, out = one(clouds, cloud)
        count, k, width = values.shape
        for i in range(count):
            for n in range(k):
                start, weight = (i * k + n) * width, splat(weights[i, n])
                for c in range(0, width, LANES):
                    total = load(out, i * width + c) if n else splat(0.0)
                    store(out, i * width + c, fma(load(values, start + c), weight, total))


@kernel
def _spread(clouds: Clouds) -> None:
    for cloud in range(len(clouds[0])):
        values, direction, weights, grad, d_scores, d_values, d_direction = one(clouds, cloud)
        count, k, width = values.shape
        for i in range(count):
            for n in range(k):
                start = (i * k + n) * width
                weight, d_score = splat(weights[i, n]), splat(d_scores[i, n])
                for c in range(0, width, LANES):
                    change = fma(load(grad, i * width + c), weight, load(direction, c) * d_score)
                    store(d_values, start + c, change)
                    turn = fma(load(values, start + c), d_score, load(d_direction, c))
                    store(d_direction, c, turn)


@kernel
def _edge_dots(clouds: Clouds) -> None:
    for cloud in range(len(clouds[0])):
        centre, neighbour, index, vectors, out = one(clouds, cloud)
        count, width = centre.shape
        stride = width if len(vectors) > 1 else 0
        for i in range(count):
            for n in range(index.shape[1]):
                start, total = index[i, n] * width, splat(0.0)
                for c in range(0, width, LANES):
                    value = load(centre, i * width + c) + load(neighbour, start + c)
                    total = fma(maximum(value, value * SLOPE), load(vectors, i * stride + c), total)
                out[i, n] = sum_lanes(total)


@kernel
def _edge_mix(clouds: Clouds) -> None:
    for cloud in range(len(clouds[0])):
        centre, neighbour, index, weights, out = one(clouds, cloud)
        count, width = centre.shape
        for i in range(count):
            # Two vectors at once keep more loads in flight. An odd last one is done twice.
            for c in range(0, width, 2 * LANES):
                d = min(c + LANES, width - LANES)
                own, own_next = load(centre, i * width + c), load(centre, i * width + d)
                total = total_next = splat(0.0)
                for n in range(index.shape[1]):
                    start, weight = index[i, n] * width, splat(weights[i, n])
                    value = own + load(neighbour, start + c)
                    total = fma(maximum(value, value * SLOPE), weight, total)
                    value = own_next + load(neighbour, start + d)
                    total_next = fma(maximum(value, value * SLOPE), weight, total_next)
                store(out, i * width + c, total)
                store(out, i * width + d, total_next)


@kernel
def _edge_spread(clouds: Clouds) -> None:
    for cloud in range(len(clouds[0])):
        centre, neighbour, index, direction, weights, grad, d_scores = one(clouds[:7], cloud)
        d_centre, d_neighbour, d_direction = one(clouds[7:], cloud)
        count, width = centre.shape
        for i in range(count):
            for c in range(0, width, LANES):
                own, passed = load(centre, i * width + c), load(grad, i * width + c)
                along, total, turn = load(direction, c), splat(0.0), splat(0.0)
                for n in range(index.shape[1]):
                    at, d_score = index[i, n] * width + c, splat(d_scores[i, n])
                    value = own + load(neighbour, at)
                    slope = if_less(0.0, value, 1.0, SLOPE)
                    change = fma(passed, weights[i, n], along * d_score) * slope
                    store(d_neighbour, at, load(d_neighbour, at) + change)
                    total, turn = total + change, fma(value * slope, d_score, turn)
                store(d_centre, i * width + c, total)
                store(d_direction, c, load(d_direction, c) + turn)


def _attend(
    kernels: tuple[Any, Any],
    gradients: Any,
    values: list[Tensor],
    shape: torch.Size,
    direction: Tensor,
    weigh: twins.Weigh,
) -> Tensor:
    """Attention with scores of `shape` (B, M, k), over the tensors that make up the values."""
    dots, mix = kernels
    directions = floats(direction.expand(shape[0], 1, -1))
    # The sum's backward pass comes first, and leaves the values' share to that of the scores.
    handed_on: list[Tensor] = []

    def scores_along(vectors: Tensor, values: Any) -> Tensor:
        out = vectors.new_empty(shape)
        each_cloud(dots, [*values, vectors, out])
        return out

    def score(*tensors: Tensor) -> Forward:
        return scores_along(tensors[-1], tensors[:-1]), [*tensors]

    def score_backward(d_scores: Tensor, *tensors: Tensor) -> Gradients:
        d_directions = torch.zeros_like(tensors[-1])
        d_values = gradients([*tensors, *handed_on, d_scores], d_directions)
        handed_on.clear()
        return [*d_values, d_directions]

    def add_up(weights: Tensor, *values: Tensor) -> Forward:
        out = weights.new_empty(*shape[:2], len(direction))
        each_cloud(mix, [*values, weights, out])
        return out, [weights, *values]

    def add_up_backward(grad: Tensor, weights: Tensor, *values: Tensor) -> Gradients:
        handed_on[:] = weights, grad
        return [scores_along(grad, values), *(None for _ in values)]

    weights = weigh(with_gradient(score, score_backward, *values, directions))
    return with_gradient(add_up, add_up_backward, floats(weights), *(v.detach() for v in values))


def attention_pool(values: Tensor, direction: Tensor, weigh: twins.Weigh) -> Tensor:
    """See `ops.attention.attention_pool`."""
    *leading, k, width = values.shape
    if width % LANES:
        return unwrap(twins.attention_pool)(values, direction, weigh)

    def gradients(tensors: list[Tensor], d_directions: Tensor) -> Gradients:
        d_values = torch.empty_like(tensors[0])
        each_cloud(_spread, [*tensors, d_values, d_directions])
        return [d_values]

    def weigh_by_cloud(scores: Tensor) -> Tensor:
        return weigh(scores.view(*leading, k)).view(scores.shape)

    groups = stored(values).view(len(values), -1, k, width)
    out = _attend((_dots, _mix), gradients, [groups], groups.shape[:3], direction, weigh_by_cloud)
    return out.view(*leading, width)


def edge_attention(
    centre: Tensor, neighbour: Tensor, index: Tensor, direction: Tensor, weigh: twins.Weigh
) -> Tensor:
    """See `ops.attention.edge_attention`."""

    def gradients(tensors: list[Tensor], d_directions: Tensor) -> Gradients:
        d_graph = empty_gradients(*tensors[:2])
        each_cloud(_edge_spread, [*tensors, *d_graph, d_directions])
        return [*d_graph, None]

    graph = graph_arguments(centre, neighbour, index)
    return _attend((_edge_dots, _edge_mix), gradients, graph, index.shape, direction, weigh)
