"""Reductions over a graph's edges on the CPU. Backward passes form the edges again."""

import numpy as np
import torch
from torch import Tensor

from pcclass.ops.cpu.clouds import Clouds, channels, each_cloud, floats, one
from pcclass.ops.cpu.jit import kernel
from pcclass.ops.cpu.vectors import LANES, fma, if_less, load, maximum, splat, store
from pcclass.ops.dispatch import with_gradient

Forward = tuple[Tensor, list[Tensor]]  # A result, and what its gradients need.
Gradients = list[Tensor | None]


@kernel
def _max(clouds: Clouds) -> None:
    for cloud in range(len(clouds[0])):
        centre, neighbour, index, out, winners = one(clouds, cloud)
        count, width = centre.shape
        for i in range(count):
            for c in range(0, width, LANES):
                best, winner = load(neighbour, index[i, 0] * width + c), splat(index[i, 0])
                for n in range(1, index.shape[1]):
                    value = load(neighbour, index[i, n] * width + c)
                    best, winner = maximum(value, best), if_less(best, value, index[i, n], winner)
                store(out, i * width + c, load(centre, i * width + c) + best)
                store(winners, i * width + c, winner)


@kernel
def _max_backward(clouds: Clouds) -> None:
    for cloud in range(len(clouds[0])):
        grad, winners, rows = one(clouds, cloud)
        for i in range(grad.shape[0]):
            for c in range(grad.shape[1]):
                rows[np.uint32(winners[i, c]), c] += grad[i, c]


@kernel
def _moments(clouds: Clouds) -> None:
    for cloud in range(len(clouds[0])):
        centre, neighbour, index, out = one(clouds, cloud)
        count, width = centre.shape
        for i in range(count):
            for c in range(0, width, LANES):
                own, total, squares = load(centre, i * width + c), splat(0.0), splat(0.0)
                for j in index[i]:
                    value = own + load(neighbour, j * width + c)
                    total, squares = total + value, fma(value, value, squares)
                store(out, c, load(out, c) + total)
                store(out, width + c, load(out, width + c) + squares)


@kernel
def _moments_backward(clouds: Clouds) -> None:
    for cloud in range(len(clouds[0])):
        centre, neighbour, index, grad, d_centre, d_neighbour = one(clouds, cloud)
        count, width = centre.shape
        for i in range(count):
            for c in range(0, width, LANES):
                slope, total = 2.0 * load(grad, width + c), splat(0.0)
                own = fma(slope, load(centre, i * width + c), load(grad, c))
                for j in index[i]:
                    change = fma(slope, load(neighbour, j * width + c), own)
                    store(d_neighbour, j * width + c, load(d_neighbour, j * width + c) + change)
                    total += change
                store(d_centre, i * width + c, total)


def graph_arguments(centre: Tensor, neighbour: Tensor, index: Tensor) -> list[Tensor]:
    """A graph's three tensors as the kernels take them."""
    return [floats(channels(centre)), floats(channels(neighbour)), index.contiguous()]


def empty_gradients(centre: Tensor, neighbour: Tensor) -> list[Tensor]:
    """Room for the gradients: the centres' are written, and the neighbours' are added up."""
    return [torch.empty_like(centre), torch.zeros_like(neighbour)]


def edge_max(centre: Tensor, neighbour: Tensor, index: Tensor) -> Tensor:
    """See `ops.edges.edge_max`."""
    shape = neighbour.shape

    def forward(*graph: Tensor) -> Forward:
        out, winners = torch.empty_like(graph[0]), torch.empty_like(graph[0])
        each_cloud(_max, [*graph, out, winners])
        return out, [winners]

    def backward(grad: Tensor, winners: Tensor) -> Gradients:
        d_neighbour = grad.new_zeros(shape)
        each_cloud(_max_backward, [grad, winners, d_neighbour])
        return [grad, d_neighbour, None]

    return with_gradient(forward, backward, *graph_arguments(centre, neighbour, index))


def edge_moments(centre: Tensor, neighbour: Tensor, index: Tensor) -> Tensor:
    """See `ops.edges.edge_moments`."""
    batch, _, width = centre.shape

    def forward(*graph: Tensor) -> Forward:
        out = graph[0].new_zeros(batch, 2, width)
        each_cloud(_moments, [*graph, out])
        return out, [*graph]

    def backward(grad: Tensor, *graph: Tensor) -> Gradients:
        gradients = empty_gradients(*graph[:2])
        each_cloud(_moments_backward, [*graph, grad, *gradients])
        return [*gradients, None]

    sums = with_gradient(forward, backward, *graph_arguments(centre, neighbour, index))
    return sums / index[0].numel()
