"""Point-Sim's features: kernels against twins, the paper's equations, and invariances."""

import itertools
import json
import os
import subprocess
import sys
from dataclasses import asdict, replace

import numpy as np
import pytest
import shapes
import torch
from torch.testing import assert_close

from pcclass import set_threads
from pcclass.clouds.normalise import Preprocessing, prepare
from pcclass.models.point_sim import CONFIGS, PointSim, PointSimConfig
from pcclass.ops.dispatch import use_backend
from pcclass.ops.point_sim import StageOptions, pool_neighbours

MODEL = PointSim(CONFIGS["point-sim"])
SWITCHES = list(itertools.product((False, True), repeat=2))


def prepared(clouds):
    return torch.from_numpy(prepare(clouds, Preprocessing(len(clouds[0]))).points)


def objects(count, points=1024):
    return prepared(shapes.labelled_clouds(2, points)[0][:count])


def assert_matches_twin(model, points):
    fast = model.stages(points)
    with use_backend("plain"):
        plain = model.stages(points)
        pooled = model.pool(plain[-1][1])
    # Point-NN's angles reach thousands of radians, where float32 resolves 1e-4.
    share = 2e-3 if model.config.point_nn else 1e-4
    for (centres, features), (expected_centres, expected) in zip(fast, plain, strict=True):
        assert torch.equal(centres, expected_centres)
        assert_close(features, expected, rtol=0, atol=share * expected.abs().max())
    assert_close(model(points), pooled, rtol=0, atol=share * pooled.abs().max())


@pytest.mark.parametrize(("squash", "simam"), SWITCHES)
@pytest.mark.parametrize("point_nn", [False, True])
def test_every_variant_matches_its_twin(squash, simam, point_nn):
    config = PointSimConfig(48, (50, 21), (9, 33), 10, 100, squash, simam, point_nn)
    assert_matches_twin(PointSim(config), objects(2, 150))


@pytest.mark.parametrize("name", CONFIGS)
def test_named_configurations_match_their_twins(name):
    assert_matches_twin(PointSim(CONFIGS[name]), objects(1))


@pytest.mark.parametrize("kind", ["one point", "few", "flat", "line", "repeated"])
def test_degenerate_clouds_match_the_twin(kind):
    points = objects(1, 300)
    clouds = {
        "one point": points[:, :1],
        "few": points[:, :20],
        "flat": points * torch.tensor([1, 0, 1]),
        "line": points * torch.tensor([1, 0, 0]),
        "repeated": points[:, :40].repeat(1, 8, 1),
    }
    assert_matches_twin(MODEL, clouds[kind])


@pytest.mark.parametrize(("squash", "simam"), SWITCHES)
def test_a_stage_follows_the_papers_equations(squash, simam):
    rng = np.random.default_rng(0)
    points, features = rng.normal(size=(5, 3)), rng.normal(size=(5, 24))
    offsets = points - points[2]
    offsets /= np.sqrt(np.mean(offsets**2, 0)) + 1e-3
    angles = 10 * offsets[:, :, None] / 100 ** (6 * np.arange(8) / 48)
    position = np.stack([np.sin(angles), np.cos(angles)], 3).reshape(5, 48)
    scaled = features / np.sqrt(np.mean(features**2))
    x = np.hstack([scaled, scaled[[2] * 5]]) + position
    if squash:
        length = np.linalg.norm(x, axis=1, keepdims=True)
        x = length**2 / (1 + length**2) * x / length
    if simam:
        inverse_energy = (x - x.mean(0)) ** 2 / (4 * (x.var(0, ddof=1) + 1e-4)) + 0.5
        x = x / (1 + np.exp(-inverse_energy)) + x

    inputs = (torch.tensor(part[None]).float() for part in (points, features))
    graph = torch.tensor([[2]]), torch.arange(5)[None, None]
    pooled = pool_neighbours(*inputs, *graph, StageOptions(10, 100, squash, simam, False))
    np.testing.assert_allclose(pooled[0, 0], x.max(0) + x.mean(0), atol=2e-4)


def test_batch_mates_and_threads_change_no_bit():
    points = objects(5)
    set_threads(1)
    alone = torch.cat([MODEL(cloud[None]) for cloud in points])
    for threads in (1, 3):
        set_threads(threads)
        assert torch.equal(MODEL(points), alone)
        assert torch.equal(MODEL(points.flip(0)).flip(0), alone)


def test_the_twin_shares_no_statistic_between_clouds():
    points = objects(2, 100) * torch.tensor([1, 0.1])[:, None, None]
    for model in (MODEL, PointSim(replace(MODEL.config, point_nn=True))):
        with use_backend("plain"):
            assert_close(model(points)[:1], model(points[:1]), rtol=1e-3, atol=1e-3)


def test_order_position_and_scale_do_not_count():
    cloud = shapes.cloud("chair")
    shuffled = np.random.default_rng(0).permutation(cloud)
    first, reordered, moved = MODEL(prepared([cloud, shuffled, 250 * shuffled + (1e4, -3, 70)]))
    assert torch.equal(first, reordered)
    assert_close(first, moved, rtol=0, atol=1e-4)


def test_rounding_noise_on_a_flat_object_is_not_magnified():
    flat = objects(1) * torch.tensor([1, 0, 1])
    noise = 1e-7 * torch.randn(flat.shape, generator=torch.Generator().manual_seed(0))
    assert_close(MODEL(flat + noise), MODEL(flat), rtol=0, atol=1e-3)


def test_features_stay_what_stored_banks_hold():
    steps = np.arange(1024)[:, None] * np.sqrt([2, 3, 5]) % 1
    points = torch.tensor((steps**2 - 1 / 3) * [1, 0.6, 0.3]).float()[None]
    expected = [0.15743, 0.1796, 0.17241, 0.1478, 0.14991, 0.15488]
    np.testing.assert_allclose(MODEL(points)[0, ::128], expected, atol=1e-4)


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_a_configuration_survives_json(config):
    assert PointSimConfig(**json.loads(json.dumps(asdict(config)))) == config


@pytest.mark.parametrize("fault", [{"width": 30}, {"centres": (8,)}])
def test_an_impossible_configuration_is_refused(fault):
    with pytest.raises(ValueError, match=r"width|each stage"):
        PointSimConfig(**fault)


def test_kernels_need_no_wide_vectors_and_no_writable_cache(tmp_path):
    points, home = objects(1), tmp_path / "a file"
    home.touch()
    np.save(tmp_path / "points.npy", points)
    script = (
        "import numpy, torch; from pcclass.models.point_sim import *;"
        "points = torch.from_numpy(numpy.load('points.npy'));"
        "numpy.save('features.npy', PointSim(PointSimConfig())(points))"
    )
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": "", "PCCLASS_HOME": str(home)}
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | settings, check=True
    )
    np.testing.assert_allclose(np.load(tmp_path / "features.npy"), MODEL(points), atol=1e-5)
