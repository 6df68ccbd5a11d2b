"""Unnamed columns are told apart in the same way in a text table and in an array."""

import chair_files as chair
import numpy as np
import pytest
import shapes

from pcclass.runtime import limits

RANDOM = np.random.default_rng(0)
POINTS = shapes.cloud("chair", 600).astype(float)
NOISE = RANDOM.random((600, 59))
NORMALS = (NOISE[:, :3] - 0.5) / np.linalg.norm(NOISE[:, :3] - 0.5, axis=1, keepdims=True)
LABELS = RANDOM.integers(0, 4, 600)
MILLIMETRES = (POINTS * 1000).round()
SLICES = np.c_[(POINTS[:, 0] * 50).round(), POINTS[:, 1:] * 50]
RASTER = np.c_[np.transpose(divmod(np.arange(600), 25)), POINTS[:, 1] * 5]
VOXELS = np.argwhere(np.ones((6, 10, 10)))
FLAT = POINTS * [0, 1, 1]
PARTS = np.digitize(POINTS[:, 1], [0.2, 0.42, 0.55])
SHELL = np.unique((shapes.cloud("chair", 3000) * 40).round(), axis=0)
VOLUME = (RANDOM.random((600, 3)) - 0.5) * [0.4, 1, 0.6]
FEATURES = RANDOM.normal(size=(600, 64))
ROWS = np.arange(600)
HEIGHTS = np.linspace(-0.99, 0.99, 600)
RINGS = np.sqrt(1 - HEIGHTS**2) * np.exp(2.39996j * ROWS)
SPIRAL = np.c_[HEIGHTS, RINGS.real, RINGS.imag]
# The columns, and which of them is x.
TABLES = {
    "label": (np.c_[LABELS, POINTS], 1),
    "sorted label": (np.c_[np.sort(LABELS) - 1, POINTS], 1),
    "many classes": (np.c_[RANDOM.integers(0, 40, 600), POINTS], 1),
    "one class, on the floor": (
        np.c_[np.full(600, 4), (POINTS - [0, 0, POINTS[:, 2].min()]) / 2],
        1,
    ),
    "label and normals": (np.c_[LABELS, POINTS, NORMALS], 1),
    "label and two more": (np.c_[LABELS, POINTS, NOISE[:, :2]], 1),
    "label and survey": (np.c_[LABELS, POINTS + chair.UTM], 1),
    "class and instance": (np.c_[LABELS, LABELS * 7, POINTS], 2),
    "millimetres": (np.c_[MILLIMETRES, NOISE[:, :3]], 0),
    "voxels": (np.c_[VOXELS, LABELS], 0),
    "raster": (np.c_[RASTER, NOISE[:, :2]], 0),
    "slices and intensity": (np.c_[SLICES, NOISE[:, 0]], 0),
    "slices and normals": (np.c_[SLICES, NORMALS], 0),
    "flat and colours": (np.c_[FLAT, NOISE[:, :3]], 0),
    "flat and intensity": (np.c_[FLAT * 1000, NOISE[:, 0]], 0),
    "upright raster": (np.c_[SLICES[:, 0], FLAT[:, 0], NOISE[:, 3] * 40, NOISE[:, :3]], 0),
    "splats": (np.c_[POINTS, NOISE], 0),
    "parts and millimetres": (np.c_[PARTS, MILLIMETRES], 1),
    "one class and millimetres": (np.c_[np.full(600, 7), MILLIMETRES], 1),
    "large labels and millimetres": (np.c_[PARTS * 250, MILLIMETRES], 1),
    "label, millimetres and normals": (np.c_[PARTS, MILLIMETRES, NORMALS], 1),
    "two labels and millimetres": (np.c_[PARTS // 2, PARTS, MILLIMETRES], 2),
    "one class and voxels": (np.c_[np.ones(len(SHELL)), SHELL], 1),
    "large labels and voxels": (np.c_[(SHELL[:, 1] > 18) * 20 + 10, SHELL], 1),
    "voxels and intensity": (np.c_[SHELL, RANDOM.integers(0, 256, len(SHELL))], 0),
    "millimetres and label": (np.c_[MILLIMETRES, PARTS * 250], 0),
    "millimetres and colours": (np.c_[MILLIMETRES, (NOISE[:, :3] * 255).round()], 0),
    "clock": (np.c_[ROWS / 100, POINTS], 1),
    "swept x and colours": (np.c_[SPIRAL, NOISE[:, :3]], 0),
    "swept x and normals": (np.c_[SPIRAL, SPIRAL], 0),
    "unix time": (np.c_[1.7e9 + ROWS // 7 / 3, POINTS], 1),
    "numbering and label": (np.c_[ROWS, LABELS, POINTS], 2),
    "two numberings": (np.c_[ROWS, ROWS + 50, POINTS], 2),
    "surface and features of its scale": (np.c_[POINTS, FEATURES * 0.2], 0),
    "volume and features": (np.c_[VOLUME, NOISE], 0),
    "volume and smooth features": (np.c_[VOLUME, VOLUME @ FEATURES[:3] / 2], 0),
}
WRITERS = {
    "a.txt": lambda table: chair.saved(lambda file: np.savetxt(file, table)),
    "a.npy": chair.npy,
    "a.npz": chair.npz,
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("form", TABLES)
def test_the_coordinates_are_found(write, name, form):
    table, x = TABLES[form]
    chair.assert_points(write(name, WRITERS[name](table)), table[:, x : x + 3])


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    "table",
    [
        np.c_[FLAT, NOISE[:, 0]],
        np.c_[LABELS, MILLIMETRES],
        np.c_[FLAT * 1000, NOISE[:, 0] * 255].round(),
        np.c_[NOISE[:, 0] * 900, MILLIMETRES].round(),
    ],
)
def test_a_column_that_may_be_x_or_a_label_is_refused(refusal, name, table):
    assert "x or a label" in refusal(name, WRITERS[name](table))


@pytest.mark.parametrize("name", WRITERS)
def test_a_column_that_may_be_x_or_a_time_is_refused(refusal, name):
    assert "x or a time" in refusal(name, WRITERS[name](np.c_[SPIRAL, NOISE[:, 0]]))


def test_shuffled_survey_numbers_before_a_whole_x_are_passed_over(write):
    table = np.c_[np.random.default_rng(1).permutation(600), MILLIMETRES[:, 0], POINTS[:, 1:] * 1e3]
    chair.assert_points(write("a.txt", WRITERS["a.txt"](table)), table[:, 1:])


def test_a_header_settles_it(write):
    text = b"label x y z\n" + WRITERS["a.txt"](np.c_[FLAT, NOISE[:, 0]])
    chair.assert_points(write("a.txt", text), np.c_[FLAT[:, 1:], NOISE[:, 0]])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("x", [0, 1])
def test_sorted_text_is_judged_by_all_its_blocks(write, monkeypatch, encoding, x):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 500)
    table = np.c_[np.arange(len(SHELL)) // 200, SHELL] if x else np.c_[SHELL, SHELL[:, 1] // 9]
    text = chair.rows(table.astype(int), "{} {} {} {}")
    chair.assert_points(write("a.txt", text.encode(encoding)), SHELL)


EMBEDDINGS = {
    "normal": FEATURES,
    "clustered": FEATURES[LABELS] + FEATURES * 0.5,
    "rectified": np.maximum(FEATURES, 0),
    "principal components": FEATURES / np.arange(1, 65),
    "labelled": np.c_[LABELS, FEATURES],
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("form", EMBEDDINGS)
def test_feature_vectors_are_refused(refusal, name, form):
    assert "feature vectors" in refusal(name, WRITERS[name](EMBEDDINGS[form]))
