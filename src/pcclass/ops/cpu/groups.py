"""Point-SimP's operations on the CPU, one (K, C) group at a time, so that it stays in cache."""

import numpy as np
import torch
from torch import Tensor

from pcclass.ops.cpu.clouds import Clouds, channels, each_cloud, floats, one, stored
from pcclass.ops.cpu.edges import Forward, Gradients, empty_gradients, graph_arguments
from pcclass.ops.cpu.jit import as_array, kernel
from pcclass.ops.cpu.vectors import (
    LANES,
    fma,
    if_less,
    load,
    maximum,
    sigmoid,
    sin,
    splat,
    store,
    sum_lanes,
)
from pcclass.ops.dispatch import with_gradient, working_type
from pcclass.ops.groups import LENGTH_FLOOR, SIMAM_LAMBDA

Array = np.ndarray


@kernel
def _statistics(group: Array, work: Array) -> None:
    """Fill work's rows: each row's squared length and Squash's factor, then each channel's
    mean and 1 / (4 (variance + lambda)) once squashed."""
    count, width = group.shape
    for row in range(count):
        squares = splat(0.0)
        for c in range(row * width, (row + 1) * width, LANES):
            squares = fma(load(group, c), load(group, c), squares)
        square = sum_lanes(squares)
        work[0, row] = square
        work[1, row] = np.sqrt(square + np.float32(LENGTH_FLOOR)) / (np.float32(1) + square)
    for c in range(0, width, LANES):
        mean = variance = splat(0.0)
        for row in range(count):
            mean = fma(load(group, row * width + c), work[1, row], mean)
        mean = mean / count
        for row in range(count):
            deviation = load(group, row * width + c) * work[1, row] - mean
            variance = fma(deviation, deviation, variance)
        store(work, 2 * work.shape[1] + c, mean)
        store(work, 3 * work.shape[1] + c, 0.25 / (variance / (count - 1) + SIMAM_LAMBDA))


@kernel
def _attend(group: Array, out: Array, work: Array) -> None:
    count, width = group.shape
    _statistics(group, work)
    for row in range(count):
        for c in range(0, width, LANES):
            value = load(group, row * width + c) * work[1, row]
            deviation = value - load(work, 2 * work.shape[1] + c)
            gate = sigmoid(fma(deviation * deviation, load(work, 3 * work.shape[1] + c), 0.5))
            store(out, row * width + c, fma(value, gate, value))


@kernel
def _attend_backward(group: Array, grad: Array, out: Array, work: Array) -> None:
    count, width = group.shape
    _statistics(group, work)
    for c in range(0, width, LANES):
        mean, sharpness = load(work, 2 * work.shape[1] + c), load(work, 3 * work.shape[1] + c)
        d_mean = d_variance = splat(0.0)
        for row in range(count):
            value, given = load(group, row * width + c) * work[1, row], load(grad, row * width + c)
            deviation = value - mean
            gate = sigmoid(fma(deviation * deviation, sharpness, 0.5))
            d_deviation = given * value * gate * (1.0 - gate) * deviation * (2.0 * sharpness)
            d_mean, d_variance = d_mean + d_deviation, fma(d_deviation, deviation, d_variance)
            store(out, row * width + c, fma(given, gate, given) + d_deviation)
        d_mean, d_variance = d_mean / count, d_variance * sharpness * (4 / (count - 1))
        for row in range(count):
            deviation = load(group, row * width + c) * work[1, row] - mean
            change = fma(deviation, d_variance, d_mean)
            store(out, row * width + c, load(out, row * width + c) - change)
    for row in range(count):
        along = splat(0.0)
        for c in range(row * width, (row + 1) * width, LANES):
            along = fma(load(out, c), load(group, c), along)
        square, factor = work[0, row], work[1, row]
        pull = splat(sum_lanes(along) * factor * (1 / (square + LENGTH_FLOOR) - 2 / (1 + square)))
        for c in range(row * width, (row + 1) * width, LANES):
            store(out, c, fma(load(group, c), pull, load(out, c) * factor))


@kernel
def _attend_each(clouds: Clouds) -> None:
    for cloud in range(len(clouds[0])):
        group, out, work = one(clouds, cloud)
        _attend(group, out, work)


@kernel
def _attend_each_backward(clouds: Clouds) -> None:
    for cloud in range(len(clouds[0])):
        group, grad, out, work = one(clouds, cloud)
        _attend_backward(group, grad, out, work)


@kernel
def _expand(
    centre: Array, neighbour: Array, index: Array, offsets: Array, waves: Array, group: Array
) -> None:
    """One centre's group: the ReLU of its edges plus the embedding of their offsets."""
    count, width = group.shape
    for c in range(0, width, LANES):
        own, phase = load(centre, c), load(waves, 3 * width + c)
        x, y, z = load(waves, c), load(waves, width + c), load(waves, 2 * width + c)
        for n in range(count):
            angle = fma(x, offsets[n, 0], fma(y, offsets[n, 1], fma(z, offsets[n, 2], phase)))
            value = maximum(0.0, own + load(neighbour, index[n] * width + c))
            store(group, n * width + c, value + sin(angle))


@kernel
def _geometry(clouds: Clouds, waves: Array) -> None:
    for cloud in range(len(clouds[0])):
        centre, neighbour, index, offsets, out, group, work = one(clouds, cloud)
        for i in range(len(centre)):
            _expand(centre[i], neighbour, index[i], offsets[i], waves, group)
            _attend(group, out[i], work)


@kernel
def _geometry_backward(clouds: Clouds, waves: Array) -> None:
    for cloud in range(len(clouds[0])):
        centre, neighbour, index, offsets, grad = one(clouds[:5], cloud)
        d_centre, d_neighbour, groups, work = one(clouds[5:], cloud)
        count, width = centre.shape
        group, d_group = groups[0], groups[1]
        for i in range(count):
            _expand(centre[i], neighbour, index[i], offsets[i], waves, group)
            _attend_backward(group, grad[i], d_group, work)
            for c in range(0, width, LANES):
                own, total = load(centre, i * width + c), splat(0.0)
                for n in range(index.shape[1]):
                    at = index[i, n] * width + c
                    change = if_less(
                        0.0, own + load(neighbour, at), load(d_group, n * width + c), 0.0
                    )
                    store(d_neighbour, at, load(d_neighbour, at) + change)
                    total += change
                store(d_centre, i * width + c, total)


@kernel
def _pool(clouds: Clouds) -> None:
    for cloud in range(len(clouds[0])):
        groups, out, winners = one(clouds, cloud)
        _, count, width = groups.shape
        for i in range(len(groups)):
            for c in range(0, width, LANES):
                best = total = load(groups, i * count * width + c)
                winner = splat(0.0)
                for row in range(1, count):
                    value = load(groups, (i * count + row) * width + c)
                    best, winner = maximum(value, best), if_less(best, value, row, winner)
                    total += value
                store(out, 2 * i * width + c, best)
                store(out, (2 * i + 1) * width + c, total / count)
                store(winners, i * width + c, winner)


@kernel
def _pool_backward(clouds: Clouds) -> None:
    for cloud in range(len(clouds[0])):
        grad, winners, out = one(clouds, cloud)
        _, count, width = out.shape
        for i in range(len(out)):
            for c in range(0, width, LANES):
                share = load(grad, (2 * i + 1) * width + c) / count
                won, winner = share + load(grad, 2 * i * width + c), load(winners, i * width + c)
                for row in range(count):
                    miss = winner - row
                    store(out, (i * count + row) * width + c, if_less(miss * miss, 0.5, won, share))


def _workspace(batch: int, count: int, width: int) -> Tensor:
    return torch.empty(batch, 4, max(count, width), dtype=torch.float32)


def squash_attend(groups: Tensor) -> Tensor:
    """See `ops.groups.squash_attend`."""

    def forward(groups: Tensor) -> Forward:
        out = torch.empty_like(groups)
        each_cloud(_attend_each, [groups, out, _workspace(*groups.shape)])
        return out, [groups]

    def backward(grad: Tensor, groups: Tensor) -> Gradients:
        out = torch.empty_like(groups)
        each_cloud(_attend_each_backward, [groups, grad, out, _workspace(*groups.shape)])
        return [out]

    by_cloud = floats(channels(groups)).flatten(0, -3)
    return with_gradient(forward, backward, by_cloud).view(groups.shape)


def edge_geometry(
    centre: Tensor, neighbour: Tensor, index: Tensor, offsets: Tensor, waves: Tensor
) -> Tensor:
    """See `ops.groups.edge_geometry`."""
    (batch, count, k), width, table = index.shape, centre.shape[2], as_array(waves)

    def forward(*tensors: Tensor) -> Forward:
        is_halved = working_type(tensors[0]) == torch.bfloat16
        dtype = torch.bfloat16 if is_halved else torch.float32
        out = torch.empty(batch, count, k, width, dtype=dtype)
        scratch = [tensors[0].new_empty(batch, k, width), _workspace(batch, k, width)]
        each_cloud(_geometry, [*tensors, out, *scratch], table)
        return out, [*tensors]

    def backward(grad: Tensor, *tensors: Tensor) -> Gradients:
        gradients = empty_gradients(*tensors[:2])
        scratch = [tensors[0].new_empty(batch, 2, k, width), _workspace(batch, k, width)]
        each_cloud(_geometry_backward, [*tensors, grad, *gradients, *scratch], table)
        return [*gradients, None, None]

    graph = graph_arguments(centre, neighbour, index)
    return with_gradient(forward, backward, *graph, floats(offsets))


def max_and_mean(groups: Tensor) -> Tensor:
    """See `ops.groups.max_and_mean`."""
    *leading, count, width = groups.shape

    def forward(groups: Tensor) -> Forward:
        out = torch.empty(*groups.shape[:2], 2, width, dtype=torch.float32)
        winners = out.new_empty(*groups.shape[:2], width)
        each_cloud(_pool, [groups, out, winners])
        return out, [winners]

    def backward(grad: Tensor, winners: Tensor) -> Gradients:
        out = torch.empty(*grad.shape[:2], count, width, dtype=dtype)
        each_cloud(_pool_backward, [grad, winners, out])
        return [out]

    by_cloud = stored(channels(groups)).view(len(groups), -1, count, width)
    dtype = by_cloud.dtype
    return with_gradient(forward, backward, by_cloud).view(*leading, 2, width)
