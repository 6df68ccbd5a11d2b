"""Reductions over a graph's edges on a card. Backward passes form the edges again.

A program holds a few centres' whole rows, and walks through their neighbours one rank at a time.
"""

from inspect import unwrap
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcclass.ops import edges as twins
from pcclass.ops.cuda.launching import blocks, floats, kernel, launch, padded, warps_for
from pcclass.ops.cuda.tiles import program
from pcclass.ops.dispatch import with_gradient

MOST_CHANNELS = 4096
_VALUES_A_PROGRAM = 256
_SLOPE = tl.constexpr(twins.SLOPE)


@triton.jit
def _centres(
    centre: tl.tensor, total: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr, SPAN: tl.constexpr
) -> tuple:
    """This program's rows among all the batch's centres, its channels, their mask and values."""
    rows = program() * ROWS + tl.arange(0, ROWS)[:, None]
    channels = tl.arange(0, SPAN)[None, :]
    inside = (rows < total) & (channels < WIDTH)
    return rows, channels, inside, tl.load(centre + rows * WIDTH + channels, inside, 0.0)


@kernel
def _reduce(
    centre: tl.tensor,
    neighbour: tl.tensor,
    index: tl.tensor,
    out: tl.tensor,
    other: tl.tensor,
    total: tl.tensor,
    centre_count: tl.tensor,
    count: tl.tensor,
    k: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    SPAN: tl.constexpr,
    KIND: tl.constexpr,
) -> None:
    """One row of `out` from each centre's edges, by KIND.

    "max": the largest, with the neighbours that gave it written to `other`.
    "moments": the sum, with the sum of squares written to `other`.
    "mix": the sum of leaky ReLUs, weighted by `other` (B, M, k).
    """
    rows, channels, inside, own = _centres(centre, total, WIDTH, ROWS, SPAN)
    neighbour += rows // centre_count * count * WIDTH + channels
    result = tl.full((ROWS, SPAN), -float("inf") if KIND == "max" else 0.0, tl.float32)
    second = tl.zeros((ROWS, SPAN), tl.int32 if KIND == "max" else tl.float32)
    for rank in range(k):
        chosen = tl.load(index + rows * k + rank, rows < total, 0)
        theirs = tl.load(neighbour + chosen * WIDTH, inside, 0.0)
        edge = own + theirs
        if KIND == "max":
            second = tl.where(theirs > result, chosen.to(tl.int32), second)
            result = tl.maximum(theirs, result, tl.PropagateNan.ALL)
        elif KIND == "moments":
            result, second = result + edge, second + edge * edge
        else:
            weight = tl.load(other + rows * k + rank, rows < total, 0.0)
            result += weight * tl.where(edge > 0, edge, edge * _SLOPE)
    if KIND == "max":
        result += own
    tl.store(out + rows * WIDTH + channels, result, inside)
    if KIND != "mix":
        tl.store(other + rows * WIDTH + channels, second, inside)


@kernel
def _dots(
    centre: tl.tensor,
    neighbour: tl.tensor,
    index: tl.tensor,
    out: tl.tensor,
    vectors: tl.tensor,
    total: tl.tensor,
    centre_count: tl.tensor,
    count: tl.tensor,
    k: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    SPAN: tl.constexpr,
    STRIDE: tl.constexpr,
) -> None:
    """out[i, n] = activated edge (i, n) . the vector at i * STRIDE."""
    rows, channels, inside, own = _centres(centre, total, WIDTH, ROWS, SPAN)
    neighbour += rows // centre_count * count * WIDTH + channels
    vector = tl.load(vectors + rows * STRIDE + channels, inside, 0.0)
    for rank in range(k):
        chosen = tl.load(index + rows * k + rank, rows < total, 0)
        edge = own + tl.load(neighbour + chosen * WIDTH, inside, 0.0)
        products = tl.where(edge > 0, edge, edge * _SLOPE) * vector
        tl.store(out + rows * k + rank, tl.sum(products, 1)[:, None], rows < total)


@kernel
def _spread(
    centre: tl.tensor,
    neighbour: tl.tensor,
    index: tl.tensor,
    weights: tl.tensor,
    vectors: tl.tensor,
    d_centre: tl.tensor,
    d_neighbour: tl.tensor,
    total: tl.tensor,
    centre_count: tl.tensor,
    count: tl.tensor,
    k: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    SPAN: tl.constexpr,
    STRIDE: tl.constexpr,
) -> None:
    """The gradients when that of activated edge (i, n) is weights[i, n] * the vector at i * STRIDE.

    With no weights, `vectors` (B, 2, C) are the gradients of each cloud's sum and sum of squares.
    """
    rows, channels, inside, own = _centres(centre, total, WIDTH, ROWS, SPAN)
    cloud = rows // centre_count
    if weights is None:
        vector = tl.load(vectors + 2 * cloud * WIDTH + channels, inside, 0.0)
        d_squares = tl.load(vectors + (2 * cloud + 1) * WIDTH + channels, inside, 0.0)
    else:
        vector = tl.load(vectors + rows * STRIDE + channels, inside, 0.0)
    d_own = tl.zeros((ROWS, SPAN), tl.float32)
    for rank in range(k):
        chosen = tl.load(index + rows * k + rank, rows < total, 0)
        places = (cloud * count + chosen) * WIDTH + channels
        edge = own + tl.load(neighbour + places, inside, 0.0)
        if weights is None:
            change = vector + 2 * edge * d_squares
        else:
            weight = tl.load(weights + rows * k + rank, rows < total, 0.0)
            change = tl.where(edge > 0, weight, weight * _SLOPE) * vector
        tl.atomic_add(d_neighbour + places, change, inside, sem="relaxed")
        d_own += change
    tl.store(d_centre + rows * WIDTH + channels, d_own, inside)


def graph_arguments(centre: Tensor, neighbour: Tensor, index: Tensor) -> list[Tensor]:
    """A graph's three tensors as the kernels take them."""
    return [floats(centre), floats(neighbour), index.contiguous()]


def _walk(function: Any, graph: Any, *tensors: Tensor | None, **constants: Any) -> None:
    (batch, centres, k), (_, count, width) = graph[2].shape, graph[1].shape
    span = padded(width)
    rows = max(_VALUES_A_PROGRAM // span, 1)
    constants.update(WIDTH=width, ROWS=rows, SPAN=span, warps=warps_for(rows * span, 8))
    sizes = batch * centres, centres, count, k
    launch(function, blocks(batch * centres, rows), *graph, *tensors, *sizes, **constants)


def _stride(vectors: Tensor) -> int:
    """From one centre's vector to the next: (B, M, C) has one each, and (C,) serves all."""
    return vectors.shape[-1] if vectors.dim() > 1 else 0


def _mixed(graph: Any, weights: Tensor) -> Tensor:
    out = torch.empty_like(graph[0])
    _walk(_reduce, graph, out, weights, KIND="mix")
    return out


def _dotted(graph: Any, vectors: Tensor) -> Tensor:
    out = vectors.new_empty(graph[2].shape)
    _walk(_dots, graph, out, vectors, STRIDE=_stride(vectors))
    return out


def _gradients(graph: Any, weights: Tensor | None, vectors: Tensor) -> list[Tensor | None]:
    gradients = torch.empty_like(graph[0]), torch.zeros_like(graph[1])
    _walk(_spread, graph, weights, vectors, *gradients, STRIDE=_stride(vectors))
    return [*gradients, None]


def edge_max(centre: Tensor, neighbour: Tensor, index: Tensor) -> Tensor:
    """See `ops.edges.edge_max`."""
    if centre.shape[2] > MOST_CHANNELS:
        return unwrap(twins.edge_max)(centre, neighbour, index)
    shape = neighbour.shape

    def forward(*graph: Tensor) -> Any:
        out, winners = torch.empty_like(graph[0]), torch.empty_like(graph[0], dtype=torch.int64)
        _walk(_reduce, graph, out, winners, KIND="max")
        return out, [winners]

    def backward(grad: Tensor, winners: Tensor) -> Any:
        return grad, grad.new_zeros(shape).scatter_add_(1, winners, grad), None

    return with_gradient(forward, backward, *graph_arguments(centre, neighbour, index))


def edge_moments(centre: Tensor, neighbour: Tensor, index: Tensor) -> Tensor:
    """See `ops.edges.edge_moments`."""
    if centre.shape[2] > MOST_CHANNELS:
        return unwrap(twins.edge_moments)(centre, neighbour, index)

    def forward(*graph: Tensor) -> Any:
        sums, squares = torch.empty_like(graph[0]), torch.empty_like(graph[0])
        _walk(_reduce, graph, sums, squares, KIND="moments")
        return torch.stack([sums.sum(1), squares.sum(1)], 1), graph

    def backward(grad: Tensor, *graph: Tensor) -> Any:
        return _gradients(graph, None, grad)

    sums = with_gradient(forward, backward, *graph_arguments(centre, neighbour, index))
    return sums / (index.shape[1] * index.shape[2])


def edge_scores(centre: Tensor, neighbour: Tensor, index: Tensor, direction: Tensor) -> Tensor:
    """See `ops.edges.edge_scores`."""
    if centre.shape[2] > MOST_CHANNELS:
        return unwrap(twins.edge_scores)(centre, neighbour, index, direction)

    def forward(*tensors: Tensor) -> Any:
        return _dotted(tensors[:3], tensors[3]), tensors

    def backward(grad: Tensor, *tensors: Tensor) -> Any:
        return *_gradients(tensors[:3], grad, tensors[3]), _mixed(tensors[:3], grad).sum((0, 1))

    graph = graph_arguments(centre, neighbour, index)
    return with_gradient(forward, backward, *graph, floats(direction))


def edge_mix(centre: Tensor, neighbour: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """See `ops.edges.edge_mix`."""
    if centre.shape[2] > MOST_CHANNELS:
        return unwrap(twins.edge_mix)(centre, neighbour, index, weights)

    def forward(*tensors: Tensor) -> Any:
        return _mixed(tensors[:3], tensors[3]), tensors

    def backward(grad: Tensor, *tensors: Tensor) -> Any:
        return *_gradients(tensors[:3], tensors[3], grad), _dotted(tensors[:3], grad)

    graph = graph_arguments(centre, neighbour, index)
    return with_gradient(forward, backward, *graph, floats(weights))
