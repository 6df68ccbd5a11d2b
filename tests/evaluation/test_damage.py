import numpy as np
import pytest
import shapes

from pcclass.clouds import damage
from pcclass.errors import UsageError

CLOUDS, _ = shapes.labelled_clouds(2)


def corrupted(kind, amount=None, clouds=CLOUDS, seed=0):
    return damage.corrupt(clouds, kind, np.random.default_rng(seed), amount)


def survivors(before, after):
    """(N,) booleans: which points of `before` are still there."""
    kept = set(map(bytes, after))
    return np.array([bytes(point) in kept for point in before])


def test_random_rotations_are_proper_and_uniform():
    matrices = damage.random_rotations(20_000, np.random.default_rng(0))
    assert np.allclose(matrices @ matrices.transpose(0, 2, 1), np.eye(3))
    assert np.allclose(np.linalg.det(matrices), 1)
    assert np.abs(matrices.mean(axis=0)).max() < 0.02
    assert np.abs((matrices**2).mean(axis=0) - 1 / 3).max() < 0.01


def test_turning_about_up_keeps_heights_and_distances():
    turned = damage.rotate(CLOUDS, "up", np.random.default_rng(0))
    assert np.array_equal(turned[..., 1], CLOUDS[..., 1])
    assert np.allclose(np.linalg.norm(turned, axis=2), np.linalg.norm(CLOUDS, axis=2), atol=1e-5)
    assert not np.allclose(turned, CLOUDS, atol=0.1)


def test_z_up_takes_y_to_z_without_mirroring():
    turned = damage.rotate(np.eye(3)[None], "z-up", np.random.default_rng(0))[0]
    assert turned[1].tolist() == [0, 0, 1]
    assert np.linalg.det(turned) == pytest.approx(1)


@pytest.mark.parametrize("kind", damage.DEFAULT_AMOUNTS)
def test_a_corruption_is_seeded_and_leaves_its_input_alone(kind):
    clouds = CLOUDS.copy()
    result = corrupted(kind, clouds=clouds)
    assert (result.shape, result.dtype) == (CLOUDS.shape, CLOUDS.dtype)
    assert np.array_equal(clouds, CLOUDS)
    assert np.array_equal(result, corrupted(kind))
    assert not np.array_equal(result, corrupted(kind, seed=1))


@pytest.mark.parametrize("kind", damage.DEFAULT_AMOUNTS)
def test_a_corruption_follows_scale_and_position(kind):
    clouds = CLOUDS.astype(np.float64)
    moved = corrupted(kind, clouds=clouds * 1000 + 5000)
    assert np.allclose((moved - 5000) / 1000, corrupted(kind, clouds=clouds))


@pytest.mark.parametrize("kind", damage.DEFAULT_AMOUNTS)
def test_lines_and_single_points_stay_finite(kind):
    line = np.linspace(0, 1, 64)[:, None] * [1, 0, 0]
    assert np.isfinite(corrupted(kind, clouds=np.stack([line, np.ones((64, 3))]))).all()


@pytest.mark.parametrize(
    ("kind", "kept"), [("dropout", 256), ("occlusion", 768), ("outliers", 1004)]
)
def test_default_amounts(kind, kept):
    assert {survivors(*pair).sum() for pair in zip(CLOUDS, corrupted(kind), strict=True)} == {kept}


def test_each_cloud_may_have_its_own_amount():
    result = corrupted("dropout", np.array([0, 0.5]), CLOUDS[:2])
    assert np.array_equal(result[0], CLOUDS[0])
    assert survivors(CLOUDS[1], result[1]).sum() == 512


def test_noise_is_a_share_of_the_radius():
    radii = np.linalg.norm(CLOUDS - CLOUDS.mean(axis=1, keepdims=True), axis=2).max(axis=1)
    deviations = (corrupted("noise") - CLOUDS).std(axis=(1, 2))
    assert np.allclose(deviations / radii, 0.01, rtol=0.06)


@pytest.mark.parametrize(("kind", "edge"), [("occlusion", -0.6), ("single-view", -0.3)])
def test_one_side_of_a_sphere_is_lost(kind, edge):
    sphere = np.random.default_rng(0).standard_normal((1024, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    kept = sphere[survivors(sphere, corrupted(kind, clouds=sphere[None])[0])]
    side = kept.mean(axis=0) / np.linalg.norm(kept.mean(axis=0))
    assert len(kept) > 300
    assert (kept @ side < edge).mean() < 0.05


@pytest.mark.parametrize(
    ("kind", "amount"), [("blur", None), ("noise", -1), ("dropout", 1), ("single-view", 0.5)]
)
def test_a_wrong_corruption_is_refused(kind, amount):
    with pytest.raises(UsageError, match=kind):
        corrupted(kind, amount)
