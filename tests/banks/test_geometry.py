import numpy as np
import pytest
import shapes
import torch
from scipy.spatial.transform import Rotation

from pcclass.banks.descriptors import GeometryConfig, describe
from pcclass.clouds.normalise import Preprocessing, prepare


def described(*clouds):
    points = prepare(clouds, Preprocessing(256, "as-saved")).points
    return describe(torch.from_numpy(points), GeometryConfig())


@pytest.mark.parametrize(
    ("turn", "unchanged"),
    [
        (np.diag([-1, 1, 1]), "grid-y grid-z profile-y profile-z proportions-*"),
        (np.diag([1, -1, -1]), "grid-x profile-x proportions-*"),
        (Rotation.from_euler("z", 0.7).as_matrix(), "profile-z proportions-z"),
        (Rotation.random(random_state=0).as_matrix(), ""),
    ],
)
def test_each_descriptor_ignores_what_it_should_and_no_more(turn, unchanged):
    cloud = shapes.cloud("chair", 256) @ Rotation.random(random_state=1).as_matrix()
    blocks = described(cloud, cloud @ turn)
    same = {name for name, (a, b) in blocks.items() if torch.allclose(a, b, atol=2e-3)}
    expected = unchanged.replace("proportions-*", "proportions-x proportions-y proportions-z")
    assert same == {"radial", *expected.split()}


@pytest.mark.parametrize("extent", [(1, 0, 0), (1, 1, 0), (1, 1e-6, 1e-6)])
def test_lines_and_planes_give_finite_descriptors(extent):
    cloud = np.random.default_rng(0).random((20, 3)) * extent
    assert all(block.half().isfinite().all() for block in described(cloud).values())
