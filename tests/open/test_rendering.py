"""The renderer, against what can be worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
import shapes

from pcclass.clouds.cloud import Cloud
from pcclass.clouds.rendering import CloudSubject, MeshSubject, camera
from pcclass.clouds.rotations import turn_to_y_up
from pcclass.clouds.surface import Mesh, Triangles, sample_mesh
from pcclass.models.image_text.posing import good_angles, up_turns
from pcclass.models.image_text.towers import companion

SQUARE = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])[[[0, 1, 2], [0, 2, 3]]]
FRONT, CORNER = camera(0, 0), camera(30, 20)


def square(depth=0.0, colour=None, size=1.0, **appearance):
    corners = np.concatenate([size * (SQUARE - 0.5), np.full((2, 3, 1), depth)], axis=2)
    colours = colour and np.broadcast_to(np.float32(colour), (2, 3, 3))
    return Triangles(corners, colours, **appearance)


def draw(*blocks, view=FRONT):
    mesh = Mesh(list(blocks))
    return MeshSubject(mesh, sample_mesh(mesh, 256).points).draw(view, 100).astype(int)


def chair():
    vertices, triangles = shapes.mesh("chair")
    return Triangles(vertices[triangles])


def test_a_square_fills_nine_tenths_of_white_paper_without_a_seam():
    picture = draw(square())
    covered = (picture < 255).all(axis=2)
    assert covered[5:95, 5:95].all() and covered.sum() == 90 * 90
    assert np.ptp(picture[5:95, 5:95]) == 0


@pytest.mark.parametrize("order", [1, -1])
def test_the_nearer_surface_hides_the_farther_from_either_side(order):
    blocks = [square(0.1, (1, 0, 0)), square(-0.1, (0, 0, 1))][::order]
    assert draw(*blocks)[50, 50].argmax() == 0
    assert draw(*blocks, view=camera(180, 0))[50, 50].argmax() == 2


def test_a_texture_lies_the_right_way_up_and_its_holes_show_what_is_behind():
    texture = np.uint8([[[255, 0, 0, 255], [0, 255, 0, 255]], [[0, 0, 255, 255], [0, 0, 0, 0]]])
    uv = np.float32(SQUARE * (1, -1) + (3, 1))  # It repeats.
    picture = draw(square(texture=texture, uv=uv), square(-0.01, (1, 1, 0)))
    quarters = picture[[25, 25, 75, 75], [25, 75, 25, 75]] > 100
    assert quarters.tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0]]


def test_corner_colours_blend():
    row = draw(replace(square(), colours=np.float32(SQUARE[..., :1].repeat(3, axis=2))))[
        50, 5:95, 0
    ]
    assert np.abs(row - np.linspace(row[0], row[-1], 90)).max() <= 2 and row[-1] > row[0] + 150


def test_white_objects_show_on_the_paper():
    assert draw(square(colour=(1, 1, 1)), view=CORNER)[50, 50].max() < 245


def test_unit_place_face_order_and_broken_faces_do_not_change_the_picture():
    corners = chair().corners
    moved = np.random.default_rng(0).permutation(corners)[:, ::-1] * 1e3 + 4e6
    broken = np.array([np.full((3, 3), np.nan), np.full((3, 3), 1e9), 9e6 + np.eye(3) * 1e-3])
    other = draw(Triangles(moved), Triangles(broken), view=CORNER)
    assert np.abs(other - draw(chair(), view=CORNER)).mean() < 0.1


def test_a_dense_cloud_looks_like_its_mesh_and_hides_its_back():
    cloud = sample_mesh(Mesh([chair()]), 20_000)
    outline, expected = (
        CloudSubject(cloud).draw(CORNER, 100) < 230,
        draw(chair(), view=CORNER) < 230,
    )
    assert (outline & expected).sum() > 0.85 * (outline | expected).sum()

    ball = np.random.default_rng(0).normal(size=(5000, 3))
    ball /= np.linalg.norm(ball, axis=1, keepdims=True)
    colours = np.where(ball[:, 2:] > 0, (1.0, 0, 0), (0, 0, 1.0))
    middle = CloudSubject(Cloud(ball, {"colour": colours})).draw(FRONT, 100)[25:75, 25:75]
    assert (middle[..., 0] > middle[..., 2]).all()


@pytest.mark.parametrize("name", ["chair", "table"])
@pytest.mark.parametrize("up", ["y", "z"])
def test_the_up_axis_is_found(name, up):
    points = (shapes.cloud(name) - 5) @ turn_to_y_up(up).T
    turns, chances = up_turns(points, companion())
    assert np.allclose(turns[0], turn_to_y_up(up)) and chances.sum() == pytest.approx(1)


def test_a_flat_object_is_seen_from_above_and_a_long_one_from_its_side():
    box = np.random.default_rng(0).random((1024, 3))
    assert good_angles(box) == (30, 20)
    assert good_angles(box * (1, 0.01, 1))[1] > 45
    assert good_angles(box * (0.1, 0.1, 1))[0] > 45
