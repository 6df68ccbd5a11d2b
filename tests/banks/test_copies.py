import io

import numpy as np
import pytest
import shapes
import trimesh
from scipy.spatial.transform import Rotation

import pcclass
from pcclass.clouds.copies import find_copies, match, recognise, signatures_of
from pcclass.datasets.splitting import copy_groups
from pcclass.models.provenance import joined, point_counts, seen_record, were_seen


def sampled(triangles, seed=0):
    mesh = trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles), process=False)
    return pcclass.read_points(
        io.BytesIO(mesh.export(file_type="stl")), 1024, format="stl", seed=seed
    )


def screw(length, facets=48, seed=0):
    shaft = [[0, 0], [1.5, 0], [1.5, length], [2.75, length], [2.75, length + 3], [0, length + 3]]
    triangles = trimesh.creation.revolve(np.array(shaft), sections=facets).triangles
    return sampled(np.random.default_rng(seed).permutation(triangles), seed)


def hook(seed):
    """Three bars at right angles, which no turn makes into their mirror image."""
    bars = [((3, 0.4, 0.4), (1.5, 0, 0)), ((0.4, 2, 0.4), (3, 1, 0)), ((0.4, 0.4, 1), (0, 0, 0.5))]
    boxes = [trimesh.creation.box(size).triangles + centre for size, centre in bars]
    return sampled(np.concatenate(boxes), seed)


def turned(cloud, seed=0):
    return cloud @ Rotation.random(random_state=seed).as_matrix() + 5


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", shapes.CLASSES)
def test_another_sample_in_another_pose_and_unit_is_a_copy(name, seed):
    vertices, faces = shapes.mesh(name, seed)
    first = sampled(vertices[faces])
    found = match(first, 25.4 * turned(shapes.cloud(name, 3000, seed), seed))
    assert found.scale == pytest.approx(25.4, rel=0.01)
    assert not found.mirrored


def test_screws_are_copies_whatever_their_facets_but_not_at_another_length():
    lengths = [10, 12, 16, 18, 20, 22]
    clouds = [screw(n) for n in lengths] + [turned(screw(n, 20, n), n) for n in lengths]
    assert find_copies(clouds).tolist() == [*range(6)] * 2


def test_a_mirror_image_is_told_from_a_turn():
    assert not match(hook(0), turned(hook(1))).mirrored
    assert match(hook(0), turned(hook(1) * [-1, 1, 1])).mirrored


def test_a_stretched_mesh_is_no_copy_though_its_samples_correspond():
    assert match(hook(0), hook(0) * [1.08, 1, 1]) is None


def test_sparse_clouds_are_copies_only_with_the_same_points():
    first, second = hook(0)[:100], hook(1)[:100]
    padded = np.resize(3 * turned(first), (1024, 3))
    assert find_copies([first, second, padded]).tolist() == [0, 1, 0]


@pytest.mark.parametrize("extent", [(1, 0, 0), (1, 1, 0), (0, 0, 0)])
@pytest.mark.parametrize("count", [1, 3, 5, 600])
def test_lines_planes_and_specks_are_compared_without_fault(extent, count):
    cloud = np.random.default_rng(0).random((count, 3)) * extent
    assert find_copies([cloud, 2 * cloud, hook(0)])[2] == 2


def test_one_shape_in_two_classes_is_two_objects_in_any_order():
    clouds = np.array([hook(0), 2 * hook(1), 10 * hook(2), screw(10), hook(3) * [-1, 1, 1]])
    labels = np.array([0, 1, 0, 0, 2])
    assert copy_groups(clouds, labels, "abcde").tolist() == [0, 1, 0, 3, 4]
    assert copy_groups(clouds[::-1], labels[::-1], "edcba").tolist() == [0, 1, 2, 3, 2]


def test_signatures_alone_know_an_export_but_not_another_size():
    known = signatures_of([hook(0), screw(10), screw(20)])
    new = signatures_of([1000 * turned(screw(20, 24, 1)), 1.5 * hook(1), shapes.cloud("chair")])
    assert recognise(known, new).tolist() == [2, -1, -1]


def test_signatures_know_a_set_that_was_scaled_into_the_unit_sphere():
    def brackets(stretches, seed):
        return [hook(seed + row) * [7, 7 * y, 7 * z] for row, (y, z) in enumerate(stretches)]

    def normalised(clouds):
        return signatures_of([cloud / np.linalg.norm(cloud, axis=1).max() for cloud in clouds])

    stretches = [(y, z) for y in (0.3, 0.5, 0.8) for z in (0.2, 0.4, 0.7, 1.2)]
    known = signatures_of(brackets(stretches, 0))
    assert recognise(known, normalised(brackets(stretches, 20))).tolist() == [*range(12)]
    # One shape in many sizes is no such set.
    sizes = [1.2 ** (1 + row / 4) * hook(40 + row) * [7, 3.5, 2.8] for row in range(10)]
    assert (recognise(known, signatures_of(sizes)) < 0).all()


def test_a_record_knows_its_objects_in_other_files():
    record = joined(seen_record(np.array([hook(0)])), seen_record(np.array([screw(10)])))
    clouds = np.array([screw(20), turned(hook(1)), screw(10), 3 * screw(10, seed=1)])
    assert point_counts(record) == [1024]
    assert were_seen(record, clouds, np.array([0, 1, 2, 2])).tolist() == [False, True, True, True]
