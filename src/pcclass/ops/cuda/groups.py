"""Point-SimP's operations on a card: one program a group, a chunk of its channels at a time.

Squash needs whole rows and ResSimAM whole columns, so a group is formed again for each pass rather
than kept. With an `index` it is formed from a graph's edges; without, it is read from `values`.
"""

from inspect import unwrap
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcclass.ops import groups as twins
from pcclass.ops.cuda import pooling
from pcclass.ops.cuda.edges import graph_arguments
from pcclass.ops.cuda.launching import floats, kernel, launch, padded, warps_for
from pcclass.ops.cuda.tiles import coordinates, program, simam, sine, squash_factor
from pcclass.ops.dispatch import with_gradient

MOST_ROWS = 256
_SIMAM_LAMBDA = tl.constexpr(twins.SIMAM_LAMBDA)
_LENGTH_FLOOR = tl.constexpr(twins.LENGTH_FLOOR)

max_and_mean = pooling.max_and_mean


@triton.jit
def _chunk(
    values: tl.tensor,
    sources: tl.tensor,
    centre: tl.tensor,
    offsets: tl.tensor,
    waves: tl.tensor,
    rows: tl.tensor,
    k: tl.tensor,
    channels: tl.tensor,
    WIDTH: tl.constexpr,
) -> tuple:
    """Some channels of this program's group, zero outside it, and where gradients get through."""
    used = channels < WIDTH
    passes = (rows < k) & used
    chunk = tl.load(values + sources * WIDTH + channels, passes, 0.0)
    if centre is not None:
        x, y, z = coordinates(offsets, program() * k + rows, rows < k)
        angle = tl.load(waves + 3 * WIDTH + channels, used, 0.0)
        angle += x * tl.load(waves + channels, used, 0.0)
        angle += y * tl.load(waves + WIDTH + channels, used, 0.0)
        angle += z * tl.load(waves + 2 * WIDTH + channels, used, 0.0)
        edge = chunk + tl.load(centre + program() * WIDTH + channels, used, 0.0)
        chunk = tl.where(passes, tl.where(edge < 0, 0.0, edge) + sine(angle), 0.0)
        passes = passes & (edge > 0)
    return chunk, passes


@triton.jit
def _d_squashed(squashed: tl.tensor, grad: tl.tensor, inside: tl.tensor, k: tl.tensor) -> tl.tensor:
    """The gradient of ResSimAM's input, for the rows that are `inside`."""
    gate, deviations, sharpness = simam(squashed, inside, k, _SIMAM_LAMBDA)
    d_deviations = grad * squashed * gate * (1 - gate) * deviations * (2 * sharpness)
    d_mean = tl.sum(d_deviations, 0)[None, :] / k
    d_variance = tl.sum(d_deviations * deviations, 0)[None, :] * sharpness * 4 / (k - 1)
    return grad * (1 + gate) + d_deviations - d_mean - deviations * d_variance


@kernel
def _attend(
    values: tl.tensor,
    centre: tl.tensor,
    index: tl.tensor,
    offsets: tl.tensor,
    waves: tl.tensor,
    grad: tl.tensor,
    out: tl.tensor,
    d_centre: tl.tensor,
    centre_count: tl.tensor,
    count: tl.tensor,
    k: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Squash and ResSimAM into `out`. Given `grad`, `out` gets the gradient of `values`."""
    rows, lanes = tl.arange(0, ROWS)[:, None], tl.arange(0, CHUNK)[None, :]
    inside = rows < k
    own = program() * k + rows
    sources = own
    if index is not None:
        sources = program() // centre_count * count + tl.load(index + own, inside, 0)

    squares = tl.zeros((ROWS, 1), tl.float32)
    for start in range(0, WIDTH, CHUNK):
        chunk = _chunk(values, sources, centre, offsets, waves, rows, k, start + lanes, WIDTH)[0]
        squares += tl.sum(chunk * chunk, 1)[:, None]
    factor = squash_factor(squares, _LENGTH_FLOOR)

    along = tl.zeros((ROWS, 1), tl.float32)
    for start in range(0, WIDTH, CHUNK):
        channels = start + lanes
        places, held = own * WIDTH + channels, inside & (channels < WIDTH)
        chunk = _chunk(values, sources, centre, offsets, waves, rows, k, channels, WIDTH)[0]
        squashed = chunk * factor
        if grad is None:
            gate = simam(squashed, inside, k, _SIMAM_LAMBDA)[0]
            tl.store(out + places, squashed * (1 + gate), held)
        else:
            change = _d_squashed(squashed, tl.load(grad + places, held, 0.0), inside, k)
            along += tl.sum(change * chunk, 1)[:, None]

    if grad is not None:
        pull = along * factor * (1 / (squares + _LENGTH_FLOOR) - 2 / (1 + squares))
        for start in range(0, WIDTH, CHUNK):
            channels = start + lanes
            places, held = own * WIDTH + channels, inside & (channels < WIDTH)
            chunk, passes = _chunk(
                values, sources, centre, offsets, waves, rows, k, channels, WIDTH
            )
            change = _d_squashed(chunk * factor, tl.load(grad + places, held, 0.0), inside, k)
            change = tl.where(passes, change * factor + chunk * pull, 0.0)
            if index is None:
                tl.store(out + places, change, held)
            else:
                tl.atomic_add(out + sources * WIDTH + channels, change, held, sem="relaxed")
                d_own = tl.sum(change, 0)[None, :]
                tl.store(d_centre + program() * WIDTH + channels, d_own, channels < WIDTH)


def _launch(groups: int, *arguments: Any, width: int, chunk: int) -> None:
    rows = padded(arguments[-1], 8)
    warps = warps_for(rows * chunk, 8)
    launch(_attend, groups, *arguments, warps=warps, WIDTH=width, ROWS=rows, CHUNK=chunk)


def squash_attend(groups: Tensor) -> Tensor:
    """See `ops.groups.squash_attend`."""
    k, width = groups.shape[-2:]
    if k > MOST_ROWS:
        return unwrap(twins.squash_attend)(groups)

    def run(grad: Tensor | None, groups: Tensor) -> Tensor:
        out = torch.empty_like(groups)
        arguments = groups, None, None, None, None, grad, out, None, 0, 0, k
        # There is one group a cloud, so few programs: each takes wide chunks.
        chunk = min(64, 4096 // padded(k))
        _launch(groups.shape[:-2].numel(), *arguments, width=width, chunk=chunk)
        return out

    return with_gradient(
        lambda groups: (run(None, groups), [groups]),
        lambda grad, groups: [run(grad, groups)],
        floats(groups),
    )


def edge_geometry(
    centre: Tensor, neighbour: Tensor, index: Tensor, offsets: Tensor, waves: Tensor
) -> Tensor:
    """See `ops.groups.edge_geometry`."""
    (batch, centres, k), (_, count, width) = index.shape, neighbour.shape
    if k > MOST_ROWS:
        return unwrap(twins.edge_geometry)(centre, neighbour, index, offsets, waves)

    def run(centre: Tensor, neighbour: Tensor, *rest: Tensor | None) -> None:
        _launch(batch * centres, neighbour, centre, *rest, centres, count, k, width=width, chunk=16)

    def forward(*tensors: Tensor) -> Any:
        out = tensors[0].new_empty(batch, centres, k, width)
        run(*tensors, None, out, None)
        return out, tensors

    def backward(grad: Tensor, *tensors: Tensor) -> Any:
        d_centre, d_neighbour = torch.empty_like(tensors[0]), torch.zeros_like(tensors[1])
        run(*tensors, grad, d_neighbour, d_centre)
        return d_centre, d_neighbour, None, None, None

    graph = graph_arguments(centre, neighbour, index)
    return with_gradient(forward, backward, *graph, floats(offsets), floats(waves))
