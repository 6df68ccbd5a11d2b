"""Point-Sim on a card, with no (centres, k, channels) tensor.

One program forms a centre's neighbourhood a chunk of channels at a time: once for Squash's lengths,
and again to weight and pool it.
"""

import functools

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcclass.ops import point_sim as twins
from pcclass.ops.cuda.launching import blocks, floats, kernel, launch, padded, warps_for
from pcclass.ops.cuda.tiles import coordinates, program, simam, sine, squash_factor
from pcclass.ops.dispatch import use_backend
from pcclass.ops.groups import SIMAM_LAMBDA, wave_table

MOST_NEIGHBOURS = 256
_CHUNK = tl.constexpr(16)
_BLOCK = tl.constexpr(1024)
_EPSILON, _AXIS_EPSILON = tl.constexpr(twins.EPSILON), tl.constexpr(twins.AXIS_EPSILON)
_SIMAM_LAMBDA = tl.constexpr(SIMAM_LAMBDA)


@triton.jit
def _position(
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
    waves: tl.tensor,
    channels: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """Equations 10 and 11: a third of the channels for each axis."""
    axis, wave = channels // (WIDTH // 3), channels % (WIDTH // 3)
    coordinate = tl.where(axis == 0, x, tl.where(axis == 1, y, z))
    return sine(coordinate * tl.load(waves + wave) + tl.load(waves + WIDTH // 3 + wave))


@kernel
def _embed(
    points: tl.tensor, waves: tl.tensor, out: tl.tensor, total: tl.tensor, WIDTH: tl.constexpr
) -> None:
    places = program() * _BLOCK + tl.arange(0, _BLOCK)
    rows = places // WIDTH
    x, y, z = coordinates(points, rows, rows < total)
    channels = (places % WIDTH).to(tl.int32)
    tl.store(out + places, _position(x, y, z, waves, channels, WIDTH), rows < total)


@kernel
def _measure(
    points: tl.tensor,
    features: tl.tensor,
    centres: tl.tensor,
    neighbours: tl.tensor,
    scales: tl.tensor,
    centre_count: tl.tensor,
    count: tl.tensor,
    k: tl.tensor,
    half: tl.tensor,
    EDGES: tl.constexpr,
    POINT_NN: tl.constexpr,
) -> None:
    """A cloud's four `scales`: the factors for x, y, z and the features."""
    cloud, edge_count = program(), centre_count * k
    points += cloud * count * 3
    features += cloud * count * half
    xx = tl.zeros((EDGES,), tl.float32)
    yy, zz, squares = xx, xx, xx
    for start in range(0, edge_count, EDGES):
        edges = start + tl.arange(0, EDGES)
        inside = edges < edge_count
        own = tl.load(centres + cloud * centre_count + edges // k, inside, 0)
        other = tl.load(neighbours + cloud * edge_count + edges, inside, 0)
        from_x, from_y, from_z = coordinates(points, own, inside)
        x, y, z = coordinates(points, other, inside)
        x, y, z = x - from_x, y - from_y, z - from_z
        xx, yy, zz = xx + x * x, yy + y * y, zz + z * z
        if POINT_NN:
            for first in range(0, half, _CHUNK):
                channels = first + tl.arange(0, _CHUNK)[None, :]
                held = inside[:, None] & (channels < half)
                change = tl.load(features + other[:, None] * half + channels, held, 0.0)
                change -= tl.load(features + own[:, None] * half + channels, held, 0.0)
                squares += tl.sum(change * change, 1)
    x_square, y_square = tl.sum(xx, 0) / edge_count, tl.sum(yy, 0) / edge_count
    z_square = tl.sum(zz, 0) / edge_count
    if POINT_NN:
        x_scale = 1 / (tl.sqrt((x_square + y_square + z_square) / 3) + _EPSILON)
        y_scale, z_scale = x_scale, x_scale
        mean_square = tl.sum(squares, 0) / edge_count / half
    else:
        x_scale = 1 / (tl.sqrt(x_square) + _AXIS_EPSILON)
        y_scale = 1 / (tl.sqrt(y_square) + _AXIS_EPSILON)
        z_scale = 1 / (tl.sqrt(z_square) + _AXIS_EPSILON)
        for start in range(0, count * half, EDGES):
            places = start + tl.arange(0, EDGES)
            values = tl.load(features + places, places < count * half, 0.0)
            squares += values * values
        mean_square = tl.sum(squares, 0) / count / half
    tl.store(scales + 4 * cloud, x_scale)
    tl.store(scales + 4 * cloud + 1, y_scale)
    tl.store(scales + 4 * cloud + 2, z_scale)
    tl.store(scales + 4 * cloud + 3, 1 / (tl.sqrt(mean_square) + _EPSILON))


@triton.jit
def _chunk(
    own: tl.tensor,
    others: tl.tensor,
    gain: tl.tensor,
    position: tl.tensor,
    inside: tl.tensor,
    channels: tl.tensor,
    HALF: tl.constexpr,
    POINT_NN: tl.constexpr,
) -> tl.tensor:
    """Equation 3 for some channels, given pointers to the centre's and its neighbours' features."""
    is_theirs = channels < HALF
    mine = tl.load(own + channels % HALF)
    theirs = tl.load(others + channels, inside & is_theirs, 0.0)
    if POINT_NN:
        local = (tl.where(is_theirs, (theirs - mine) * gain, mine) + position) * position
    else:
        local = tl.where(is_theirs, theirs, mine) * gain + position
    return tl.where(inside, local, 0.0)


@kernel
def _pool(
    points: tl.tensor,
    features: tl.tensor,
    centres: tl.tensor,
    neighbours: tl.tensor,
    scales: tl.tensor,
    waves: tl.tensor,
    pooled: tl.tensor,
    centre_count: tl.tensor,
    count: tl.tensor,
    k: tl.tensor,
    HALF: tl.constexpr,
    ROWS: tl.constexpr,
    SQUASH: tl.constexpr,
    SIMAM: tl.constexpr,
    POINT_NN: tl.constexpr,
) -> None:
    cloud = program() // centre_count
    rows, lanes = tl.arange(0, ROWS)[:, None], tl.arange(0, _CHUNK)[None, :]
    inside = rows < k
    centre = cloud * count + tl.load(centres + program())
    near = cloud * count + tl.load(neighbours + program() * k + rows, inside, 0)
    own, others = features + centre * HALF, features + near * HALF
    from_x, from_y, from_z = coordinates(points, centre, True)
    x, y, z = coordinates(points, near, inside)
    x = (x - from_x) * tl.load(scales + 4 * cloud)
    y = (y - from_y) * tl.load(scales + 4 * cloud + 1)
    z = (z - from_z) * tl.load(scales + 4 * cloud + 2)
    gain = tl.load(scales + 4 * cloud + 3)

    squares = tl.zeros((ROWS, 1), tl.float32)
    if SQUASH:
        for start in range(0, 2 * HALF, _CHUNK):
            position = _position(x, y, z, waves, start + lanes, 2 * HALF)
            local = _chunk(own, others, gain, position, inside, start + lanes, HALF, POINT_NN)
            squares += tl.sum(local * local, 1)[:, None]
    factor = squash_factor(squares, 0.0)

    for start in range(0, 2 * HALF, _CHUNK):
        position = _position(x, y, z, waves, start + lanes, 2 * HALF)
        local = _chunk(own, others, gain, position, inside, start + lanes, HALF, POINT_NN)
        if SQUASH:
            local *= factor
        if SIMAM:
            local *= 1 + simam(local, inside, k, _SIMAM_LAMBDA)[0]
        result = tl.max(tl.where(inside, local, -float("inf")), 0) + tl.sum(local, 0) / k
        if POINT_NN:  # GELU, in its tanh form.
            result *= tl.sigmoid(result * (result * result * 0.0713548163 + 1.5957691216))
        tl.store(pooled + program() * 2 * HALF + start + lanes, result[None, :])


@functools.cache
def _waves(width: int, alpha: float, beta: float, device: torch.device) -> Tensor:
    # Kept, since a CUDA graph cannot hold a copy from the host.
    return torch.tensor(wave_table(width, alpha, beta)[[0, 3], : width // 3], device=device)


def embed(points: Tensor, width: int, alpha: float, beta: float) -> Tensor:
    """See `ops.point_sim.embed`."""
    points, (batch, count, _) = floats(points), points.shape
    out = points.new_empty(batch, count, width)
    arguments = points, _waves(width, alpha, beta, points.device), out, batch * count
    launch(_embed, blocks(out.numel(), _BLOCK.value), *arguments, warps=4, WIDTH=width)
    return out


def pool_neighbours(
    points: Tensor,
    features: Tensor,
    centres: Tensor,
    neighbours: Tensor,
    options: twins.StageOptions,
) -> Tensor:
    """See `ops.point_sim.pool_neighbours`."""
    (batch, count, half), (_, centre_count, k) = features.shape, neighbours.shape
    if k > MOST_NEIGHBOURS or 2 * half % _CHUNK.value:
        with use_backend("plain"):
            return twins.pool_neighbours(points, features, centres, neighbours, options)
    points, sizes = floats(points), (centre_count, count, k)
    scales, pooled = points.new_empty(batch, 4), points.new_empty(batch, centre_count, 2 * half)
    tensors = points, floats(features), centres.contiguous(), neighbours.contiguous(), scales
    edges = 256 if options.point_nn else 1024  # Point-NN holds a chunk of each edge's features.
    launch(_measure, batch, *tensors, *sizes, half, warps=8, EDGES=edges, POINT_NN=options.point_nn)
    rows = padded(k, 8)
    launch(
        _pool,
        batch * centre_count,
        *(*tensors, _waves(2 * half, options.alpha, options.beta, points.device), pooled, *sizes),
        warps=warps_for(rows * _CHUNK.value, 16),
        HALF=half,
        ROWS=rows,
        SQUASH=options.squash,
        SIMAM=options.simam,
        POINT_NN=options.point_nn,
    )
    return pooled
