import numpy as np
import pytest
import shapes

from pcclass.clouds import cleaning
from pcclass.errors import ReadError
from pcclass.io import clean_cloud


def as_set(points):
    return set(map(tuple, np.round(points, 6)))


@pytest.mark.parametrize("name", shapes.CLASSES)
@pytest.mark.parametrize("count", [40, 200, 1024])
def test_a_clean_cloud_passes_unchanged(name, count):
    for seed in range(10):
        points = shapes.cloud(name, count, seed)
        np.testing.assert_array_equal(clean_cloud(points, 1024), points)


@pytest.mark.parametrize("count", [500, 2048, 30_000])
@pytest.mark.parametrize("seed", range(3))
def test_the_choice_ignores_order_position_scale_and_rotation(count, seed):
    rng = np.random.default_rng(seed)
    points = shapes.cloud("chair", 3 * count, seed)
    points = np.r_[points[:count], points[count:][points[count:, 1] < 0.1], [[9, 9, 9]]]
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    chosen = as_set(clean_cloud(points, 1024))
    assert as_set(clean_cloud(rng.permutation(points), 1024)) == chosen
    assert as_set((clean_cloud(points * 1000 + 5e4, 1024) - 5e4) / 1000) == chosen
    assert len(as_set(clean_cloud(points @ turn, 1024) @ turn.T) - chosen) < 20


def test_a_symmetric_lattice_is_thinned_alike_in_any_order():
    lattice = np.stack(np.meshgrid(*[np.arange(14) / 7] * 3), axis=-1).reshape(-1, 3)
    shuffled = np.random.default_rng(0).permutation(lattice)
    assert as_set(clean_cloud(shuffled, 1024)) == as_set(clean_cloud(lattice, 1024))


def test_a_cloud_larger_than_the_pool_is_thinned_alike_in_any_order(monkeypatch):
    monkeypatch.setattr(cleaning, "POOL", 5000)
    points = shapes.cloud("chair", 150_000)
    by_height = clean_cloud(points[np.argsort(points[:, 1])], 1024)
    assert as_set(by_height) == as_set(clean_cloud(np.r_[points, points[:999]], 1024))
    assert (by_height[:, 1] > 0.5).mean() == pytest.approx((points[:, 1] > 0.5).mean(), abs=0.05)


def test_a_densely_scanned_part_does_not_take_over():
    points = shapes.cloud("chair", 200_000)
    low = points[:, 1] < 0.4
    scan = np.r_[points[low], points[~low][:3000]]
    assert (scan[:, 1] < 0.4).mean() > 0.9
    assert (clean_cloud(scan, 1024)[:, 1] < 0.4).mean() == pytest.approx(low.mean(), abs=0.15)


@pytest.mark.parametrize("name", ["chair", "table"])
@pytest.mark.parametrize("ratio", [50, 200])
@pytest.mark.parametrize("axis", range(3))
def test_a_patch_with_nearly_all_the_points_does_not_hide_the_rest(name, ratio, axis):
    points = shapes.cloud(name, 900 * ratio)
    edge = points[:, axis].max() - 0.3 * np.ptp(points[:, axis])
    scan = points[(points[:, axis] > edge) | (np.arange(len(points)) < 900)]
    cleaned = clean_cloud(scan, 1024)
    assert (cleaned[:, axis] > edge).mean() == pytest.approx(
        (points[:, axis] > edge).mean(), abs=0.2
    )
    assert as_set(clean_cloud(scan[::-1], 1024)) == as_set(cleaned)


def test_a_noisy_patch_a_thousand_times_as_dense_does_not_hide_the_rest():
    points = shapes.cloud("chair", 100_000)
    top = points[points[:, 1].argmax()]
    patch = np.tile(points[np.linalg.norm(points - top, axis=1) < 0.3], (20, 1))
    patch = patch + np.random.default_rng(0).normal(0, 0.001, patch.shape)
    cleaned = clean_cloud(np.r_[points[:2000], patch], 1024)
    assert (np.linalg.norm(cleaned - top, axis=1) > 0.32).mean() > 0.7


def test_density_that_falls_with_the_distance_from_a_scanner_is_evened_out():
    points = shapes.cloud("table", 400_000)
    lots = np.random.default_rng(7).random(len(points))
    scan = points[lots < np.exp(3 * (points[:, 0] - points[:, 0].max()))]
    middle = np.median(points[:, 0])
    assert (scan[:, 0] > middle).mean() > 0.9
    assert (clean_cloud(scan, 1024)[:, 0] > middle).mean() == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize("kind", ["halo", "box"])
def test_noise_within_a_dense_scan_keeps_its_small_share(kind):
    points, rng = shapes.cloud("chair", 150_000), np.random.default_rng(0)
    noise = {
        "halo": points[:4500] + rng.normal(0, 0.07, (4500, 3)),
        "box": rng.uniform(points.min(axis=0), points.max(axis=0), (4500, 3)),
    }[kind]
    cleaned = clean_cloud(np.r_[points, noise], 1024)
    assert np.isin(cleaned[:, 0], noise[:, 0]).mean() < 0.06


@pytest.mark.parametrize("distances", [[3], [2, 3, 5, 8], [100] * 30, [1e6, 1e20, 3.4e38]])
def test_far_strays_go_and_nothing_else(distances):
    points = shapes.cloud("chair", 1024)
    directions = np.random.default_rng(0).normal(size=(len(distances), 3))
    strays = directions / np.linalg.norm(directions, axis=1)[:, None] * np.c_[distances]
    np.testing.assert_array_equal(clean_cloud(np.r_[strays, points], 1024), points)


def test_scattered_noise_round_a_large_scan_goes():
    noise = np.random.default_rng(0).normal(0, 3, (400, 3))
    cleaned = clean_cloud(np.r_[shapes.cloud("chair", 50_000), noise], 1024)
    assert len(cleaned) == 1024
    assert np.abs(cleaned).max() < 1.3


def test_a_thin_mast_and_a_detached_part_stay():
    body = shapes.cloud("table", 900)
    mast = np.linspace([0, 0.75, 0], [0, 3.5, 0], 20)
    detached = shapes.cloud("chair", 30) / 5 + [2, 0, 0]
    assert len(clean_cloud(np.r_[body, mast], 1024)) == 920
    assert len(clean_cloud(np.r_[body, detached], 1024)) == 930


def test_repeats_and_rows_without_a_value_are_dropped():
    points = shapes.cloud("chair", 100)
    padded = np.r_[[[np.nan, 0, 0], [0, np.inf, 0]], np.repeat(points, 3, axis=0)]
    untouched = padded.copy()
    np.testing.assert_array_equal(clean_cloud(padded, 1024), points)
    np.testing.assert_array_equal(padded, untouched)


@pytest.mark.parametrize(
    "array", [[], [[1, 2, 3], [1]], np.ones((50, 2)), np.ones((2, 50, 3)), [["a"] * 3] * 50, None]
)
def test_what_is_no_cloud_is_refused(array):
    with pytest.raises(ReadError, match="not three-dimensional points"):
        clean_cloud(array, 1024)
