"""Point-Sim on the CPU, with no (centres, k, channels) tensor and no sine for each of its entries.

Sines are taken once a point, and an offset's follow from sin(a - b) and cos(a - b). One centre's
(k, channels) tile is built, squashed, weighted and pooled while it is in the cache.
"""

import functools
import threading

import numpy as np
import torch
from torch import Tensor

from pcclass.ops.cpu.jit import as_array, kernel
from pcclass.ops.cpu.team import for_each
from pcclass.ops.cpu.vectors import (
    LANES,
    fma,
    if_less,
    load,
    maximum,
    sigmoid,
    sin,
    splat,
    sqrt,
    store,
    sum_lanes,
    swap_pairs,
)
from pcclass.ops.groups import SIMAM_LAMBDA, wave_table
from pcclass.ops.point_sim import AXIS_EPSILON, EPSILON, StageOptions


@kernel
def _embed(points: np.ndarray, scale: np.ndarray, waves: np.ndarray, table: np.ndarray) -> None:
    width = waves.shape[1]
    for block in range(0, width, LANES):
        start = block if block + LANES < width else width - LANES
        along_x, along_y = load(waves, start) * scale[0], load(waves, width + start) * scale[1]
        along_z, phase = load(waves, 2 * width + start) * scale[2], load(waves, 3 * width + start)
        for point in range(points.shape[0]):
            x, y, z = points[point, 0], points[point, 1], points[point, 2]
            angle = fma(along_x, x, fma(along_y, y, fma(along_z, z, phase)))
            store(table, point * width + start, sin(angle))


@kernel
def _measure(
    points: np.ndarray,
    features: np.ndarray,
    centres: np.ndarray,
    neighbours: np.ndarray,
    point_nn: bool,
    padded: np.ndarray,
    scale: np.ndarray,
) -> None:
    """Copy features into whole vectors; set `scale` to the factors for x, y, z and features."""
    (count, width), row = features.shape, padded.shape[1]
    for point in range(count):
        store(padded, (point + 1) * row - LANES, 0.0)
        for block in range(0, width, LANES):
            start = block if block + LANES < width else width - LANES
            store(padded, point * row + start, load(features, point * width + start))
    x = y = z = total = 0.0
    for index in range(centres.shape[0]):
        centre, squares = centres[index], splat(0.0)
        for each in range(neighbours.shape[1]):
            other = neighbours[index, each]
            dx, dy = points[other, 0] - points[centre, 0], points[other, 1] - points[centre, 1]
            dz = points[other, 2] - points[centre, 2]
            x, y, z = x + dx * dx, y + dy * dy, z + dz * dz
            if point_nn:
                edge = splat(0.0)
                for start in range(0, row, LANES):
                    change = load(padded, other * row + start) - load(padded, centre * row + start)
                    edge = fma(change, change, edge)
                squares += edge
        total += sum_lanes(squares)
    edges = neighbours.size
    if point_nn:
        scale[0] = scale[1] = scale[2] = 1 / (np.sqrt((x + y + z) / (3 * edges)) + EPSILON)
        scale[3] = 1 / (np.sqrt(total / (edges * width)) + EPSILON)
        return
    squares = splat(0.0)
    for start in range(0, count * row, LANES):
        squares = fma(load(padded, start), load(padded, start), squares)
    scale[0] = 1 / (np.sqrt(x / edges) + AXIS_EPSILON)
    scale[1] = 1 / (np.sqrt(y / edges) + AXIS_EPSILON)
    scale[2] = 1 / (np.sqrt(z / edges) + AXIS_EPSILON)
    scale[3] = 1 / (np.sqrt(sum_lanes(squares) / (count * width)) + EPSILON)


@kernel
def _pool(
    table: np.ndarray,
    padded: np.ndarray,
    gain: np.float32,
    centres: np.ndarray,
    neighbours: np.ndarray,
    phases: np.ndarray,
    squash: bool,
    simam: bool,
    point_nn: bool,
    tile: np.ndarray,
    shared: np.ndarray,
    factors: np.ndarray,
    pooled: np.ndarray,
) -> None:
    (k, pitch), width, row = tile.shape, pooled.shape[1], padded.shape[1]
    half, is_cosine = width // 2, load(phases, 0)
    own_gain, subtracted = (np.float32(1), gain) if point_nn else (gain, np.float32(0))
    for index in range(centres.shape[0]):
        # Row 0 of `shared` is what the centre adds to every neighbour; row 1 takes its overspill.
        # Rows 2 and 3 turn a neighbour's sines and cosines into those of its offset.
        centre = centres[index]
        for start in range(0, row, LANES):
            store(shared, start, 0.0 - load(padded, centre * row + start) * subtracted)
        for start in range(0, row, LANES):
            store(shared, half + start, load(padded, centre * row + start) * own_gain)
        for start in range(0, width, LANES):
            wave = load(table, centre * width + start)
            store(shared, 2 * width + start, if_less(0.0, is_cosine, wave, swap_pairs(wave)))
            store(shared, 3 * width + start, if_less(0.0, is_cosine, swap_pairs(wave), 0.0 - wave))

        store(factors, k, 0.0)
        for each in range(k):
            other, squares = neighbours[index, each], splat(0.0)
            for start in range(0, width, LANES):
                wave = load(table, other * width + start)
                position = wave * load(shared, 2 * width + start)
                position = fma(swap_pairs(wave), load(shared, 3 * width + start), position)
                local = position + load(shared, start)
                if start < row:
                    local = fma(load(padded, other * row + start), gain, local)
                if point_nn:
                    local *= position
                store(tile, each * pitch + start, local)
                squares = fma(local, local, squares)
            factors[each] = sum_lanes(squares) if squash else np.float32(1)
        if squash:
            for start in range(0, k, LANES):
                squares = load(factors, start)
                store(factors, start, sqrt(squares) / (1.0 + squares))

        for start in range(0, width, LANES):
            mean = sharpness = splat(0.0)
            if simam:
                # Moments about the first neighbour lose no precision to cancellation.
                first, total, squares = load(tile, start) * factors[0], splat(0.0), splat(0.0)
                for each in range(k):
                    change = load(tile, each * pitch + start) * factors[each] - first
                    total, squares = total + change, fma(change, change, squares)
                mean = first + total / k
                variance = (squares - total * total / k) / (k - 1 if k > 1 else 1)
                sharpness = (0.25 / 8) / (variance + SIMAM_LAMBDA)
            largest, total = splat(-np.inf), splat(0.0)
            for each in range(k):
                local = load(tile, each * pitch + start) * factors[each]
                if simam:
                    change = local - mean
                    # The sigmoid's argument z is positive, so the eighth power of a short series
                    # for exp(z / 8) gives it to 2e-6, in half the steps of a general exp.
                    z = fma(change * change, sharpness, 0.5 / 8)
                    power = fma(z, fma(z, fma(z, 1 / 120, 1 / 24), 1 / 6), 1 / 2)
                    power = fma(z, fma(z, power, 1.0), 1.0)
                    power *= power
                    power *= power
                    local *= 2.0 - 1.0 / fma(power, power, 1.0)
                largest, total = maximum(local, largest), total + local
            local = largest + total / k
            if point_nn:  # GELU, in its tanh form.
                local *= sigmoid(local * fma(local * local, 0.0713548163, 1.5957691216))
            store(pooled, index * width + start, local)


def _aligned(*shape: int) -> np.ndarray:
    # PyTorch aligns memory to cache lines and numpy does not; a vector across two costs double.
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()


def embed(points: Tensor, width: int, alpha: float, beta: float) -> Tensor:
    """See `ops.point_sim.embed`."""
    clouds, waves = as_array(points), wave_table(width, alpha, beta)
    table, scale = _aligned(*clouds.shape[:2], width), np.ones(3, np.float32)
    for_each(lambda cloud: _embed(clouds[cloud], scale, waves, table[cloud]), len(clouds))
    return torch.from_numpy(table)


def pool_neighbours(
    points: Tensor, features: Tensor, centres: Tensor, neighbours: Tensor, options: StageOptions
) -> Tensor:
    """See `ops.point_sim.pool_neighbours`."""
    clouds, values = as_array(points), as_array(features)
    chosen, near = as_array(centres, np.int64), as_array(neighbours, np.int64)
    (batch, count, half), k = values.shape, near.shape[2]
    width = 2 * half
    waves = wave_table(width, options.alpha, options.beta)
    switches = options.squash, options.simam, options.point_nn
    pooled = _aligned(batch, chosen.shape[1], width)

    @functools.cache
    def scratch(thread: int) -> list[np.ndarray]:
        # The tile's rows are an odd number of vectors apart, to spread them over the cache's sets.
        shapes = (count, width), (count, half + -half % LANES), (k, width | LANES), (4, width)
        return [_aligned(*shape) for shape in (*shapes, (k + LANES,), (4,))]

    def stage(cloud: int) -> None:
        table, padded, tile, shared, factors, scale = scratch(threading.get_ident())
        graph, phases, out = (chosen[cloud], near[cloud]), waves[3], pooled[cloud]
        _measure(clouds[cloud], values[cloud], *graph, options.point_nn, padded, scale)
        _embed(clouds[cloud], scale, waves, table)
        _pool(table, padded, scale[3], *graph, phases, *switches, tile, shared, factors, out)

    for_each(stage, batch)
    return torch.from_numpy(pooled)
