import numpy as np
import pytest
import shapes
from threadpoolctl import threadpool_limits

from pcclass import ReadError, UsageError, load
from pcclass.clouds import damage
from pcclass.clouds.normalise import Preprocessing, prepare, prepare_in_own_frame
from pcclass.clouds.rotations import CUBE_ROTATIONS, turn_to_y_up

POSES = [Preprocessing(pose="upright"), Preprocessing(pose="any")]


@pytest.mark.parametrize("preprocessing", POSES)
@pytest.mark.parametrize("count", [40, 1024, 3000])
def test_order_repeats_position_and_scale_are_removed(preprocessing, count):
    rng = np.random.default_rng(count)
    cloud = shapes.cloud("chair", count)
    changed = rng.permutation(np.concatenate([cloud, cloud[: count // 3]])) * 1e3 + [5e5, 4e6, -7]
    batch = prepare([cloud, changed], preprocessing)
    np.testing.assert_allclose(batch.points[0], batch.points[1], atol=1e-5)
    assert batch.radii[1] == pytest.approx(1e3 * batch.radii[0])


def test_a_cloud_fills_the_unit_sphere_about_its_mean():
    cloud = shapes.cloud("table")
    batch = prepare([cloud], Preprocessing())
    restored = batch.points[0] * batch.radii[0] + cloud.mean(axis=0)
    np.testing.assert_allclose(np.sort(restored, axis=0), np.sort(cloud, axis=0), atol=1e-6)
    assert np.linalg.norm(batch.points[0], axis=1).max() == pytest.approx(1)


@pytest.mark.parametrize("name", shapes.CLASSES)
def test_the_own_frame_turns_with_the_object(name):
    cloud = shapes.cloud(name)
    turns = damage.random_rotations(20, np.random.default_rng(0))
    batch, frames = prepare_in_own_frame([cloud, *(cloud @ turns)], 1024)
    for turned in batch.points[1:]:
        np.testing.assert_allclose(np.sort(turned, 0), np.sort(batch.points[0], 0), atol=1e-4)
    np.testing.assert_allclose(np.linalg.det(frames), 1)
    assert np.abs(frames[0]).max(axis=0).min() > 0.995  # It finds the axes of the boxes.


@pytest.mark.parametrize("count", [300, 1024, 4096])
def test_the_own_frame_does_not_depend_on_the_threads_of_blas(count):
    clouds = [shapes.cloud(name, count) for name in shapes.CLASSES]
    with threadpool_limits(1, "blas"):
        expected = prepare_in_own_frame(clouds, 1024)[1]
    with threadpool_limits(2, "blas"):
        np.testing.assert_array_equal(prepare_in_own_frame(clouds, 1024)[1], expected)


@pytest.mark.parametrize("flat", [[1, 1, 0], [1, 0, 0]])
def test_planes_and_lines_have_a_frame(flat):
    cloud = np.random.default_rng(0).random((300, 3)) * flat
    batch, frames = prepare_in_own_frame([cloud], 1024)
    np.testing.assert_allclose(frames[0].T @ frames[0], np.eye(3), atol=1e-9)
    assert np.abs(batch.points[0, :, 2]).max() < 1e-2


@pytest.mark.parametrize("value", [1.0, np.nan])
def test_a_cloud_with_no_extent_is_refused(value):
    with pytest.raises(ReadError, match="one place"):
        prepare(np.full((1, 50, 3), value), Preprocessing())


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("sign", [1, -1])
def test_each_up_axis_is_turned_to_y(axis, sign):
    turn = turn_to_y_up("-" * (sign < 0) + "xyz"[axis])
    assert (sign * np.eye(3)[axis] @ turn).tolist() == [0, 1, 0]
    assert any(np.array_equal(turn, rotation) for rotation in CUBE_ROTATIONS)


def test_an_unknown_axis_is_a_wrong_call():
    with pytest.raises(UsageError, match="up axis"):
        turn_to_y_up("north")


@pytest.mark.parametrize("method", ["probabilities", "features"])
@pytest.mark.parametrize("shape", [(50, 3), (2, 50, 6), (2, 3, 50), (2, 0, 3), (0, 50, 3)])
def test_clouds_of_the_wrong_shape_are_refused(method, shape):
    clouds = np.random.default_rng(0).random(shape)
    with pytest.raises(UsageError, match="expected"):
        getattr(load(), method)(clouds)


def test_nested_lists_are_prepared_as_arrays_are():
    clouds = shapes.cloud("chair", 50)[None]
    from_lists = prepare(clouds.tolist(), Preprocessing())
    np.testing.assert_array_equal(from_lists.points, prepare(clouds, Preprocessing()).points)
