"""Columns are told apart in the same way in a text table, in an array and in a raw file."""

import re

import chair_files as chair
import numpy as np
import pytest
import shapes

from pcclass.errors import ReadError, UsageError
from pcclass.io import clean_cloud, read_cloud, read_clouds, read_points
from pcclass.runtime import limits

RANDOM = np.random.default_rng(0)
POINTS = shapes.cloud("chair", 600).astype(float)
POSITIVE = POINTS - POINTS.min(axis=0)
SORTED = POSITIVE[np.argsort(POSITIVE[:, 0])]
NOISE = RANDOM.random((600, 59))
BYTES = RANDOM.integers(0, 256, (600, 4))
NORMALS = (NOISE[:, :3] - 0.5) / np.linalg.norm(NOISE[:, :3] - 0.5, axis=1, keepdims=True)
LABELS = RANDOM.integers(0, 4, 600)
MILLIMETRES = (POSITIVE * 1000).round()
SLICES = np.c_[(POINTS[:, 0] * 50).round(), POINTS[:, 1:] * 50]
RASTER = np.c_[np.transpose(divmod(np.arange(600), 25)), np.sin(np.arange(600) / 40) + 1.5]
ALL_VOXELS = np.unique((shapes.cloud("chair", 3000) * 40).round() + 20, axis=0)
VOXELS = ALL_VOXELS[:600]
ROWS = np.arange(600)
SECONDS = np.cumsum(RANDOM.exponential(0.002, 600))
# The columns, and which of them is x.
READ = {
    "intensity": (np.c_[POSITIVE, NOISE[:, 0]], 0),
    "intensity, ring and time": (np.c_[POINTS, BYTES[:, 0], ROWS % 32, SECONDS], 0),
    "sorted, with a label": (np.c_[SORTED, LABELS], 0),
    "sorted, with colours": (np.c_[SORTED * 3, NOISE[:, :3]], 0),
    "sorted, with normals": (np.c_[SORTED, NORMALS], 0),
    "sorted map, with an intensity": (np.c_[SORTED + chair.UTM, NOISE[:, 0]], 0),
    "sorted, with GPS time": (np.c_[SORTED, 385_000 + SECONDS], 0),
    "millimetres and label": (np.c_[MILLIMETRES, LABELS], 0),
    "millimetres and intensity": (np.c_[MILLIMETRES, NOISE[:, 0]], 0),
    "millimetres and colours": (np.c_[MILLIMETRES, BYTES], 0),
    "voxels and label": (np.c_[VOXELS, LABELS], 0),
    "voxels and colours": (np.c_[VOXELS, BYTES[:, :3]], 0),
    "raster": (np.c_[RASTER, NOISE[:, 0]], 0),
    "raster in metres": (np.c_[RASTER * 0.05, NOISE[:, 0]], 0),
    "slices about zero": (np.c_[SLICES, NOISE[:, 0] * 255], 0),
    "slices from zero": (np.c_[SLICES - SLICES.min(axis=0), NOISE[:, 0] * 255], 0),
    "slices along z": (np.c_[POSITIVE[:, :2] * 50, SLICES[:, 0], NOISE[:, 0]], 0),
    "sorted about zero": (np.c_[SORTED - SORTED.mean(axis=0), NOISE[:, 0]], 0),
    "sorted, with a rounded intensity": (np.c_[SORTED.round(4), NOISE[:, 0].round(2)], 0),
    "sorted street, with an intensity": (np.c_[SORTED * 4 + (12, -2, -1.7), NOISE[:, 0]], 0),
    "voxels and a dim intensity": (np.c_[ALL_VOXELS[::2][:600], BYTES[:, 0] * 3 // 4], 0),
    "voxels, colours and alpha": (np.c_[VOXELS, BYTES[:, :3], np.full(600, 255)], 0),
    "voxels of one class": (np.c_[VOXELS, np.full(600, 7)], 0),
    "row number": (np.c_[ROWS, POINTS], 1),
    "row number and millimetres": (np.c_[ROWS + 1, MILLIMETRES], 1),
    "two numberings": (np.c_[ROWS, ROWS + 50, POINTS], 2),
    "shuffled numbers": (np.c_[RANDOM.permutation(600), POSITIVE, NOISE[:, 0]], 1),
    "GPS time": (np.c_[385_000 + SECONDS, POINTS], 1),
    "Unix time": (np.c_[1.7e9 + ROWS // 7 / 3, POINTS + chair.UTM], 1),
}
DOUBTFUL = {
    "label": (np.c_[LABELS, POINTS], 1),
    "label and normals": (np.c_[LABELS - 1, POINTS, NORMALS], 1),
    "label and colours": (np.c_[LABELS, POSITIVE, NOISE[:, :3]], 1),
    "label and map": (np.c_[LABELS, POINTS + chair.UTM], 1),
    "label and millimetres": (np.c_[LABELS * 250, MILLIMETRES], 1),
    "label and voxels": (np.c_[RANDOM.integers(0, 20, 600), VOXELS], 1),
    "label and raster": (np.c_[ROWS % 32, RASTER], 1),
    "one class": (np.c_[np.zeros(600), POSITIVE], 1),
    "class and instance": (np.c_[LABELS, LABELS * 7, POINTS], 2),
    "row and column": (np.c_[RASTER[:, :2], POINTS], 2),
    "number and label": (np.c_[ROWS, LABELS, POINTS], 2),
    "seconds": (np.c_[SECONDS, POSITIVE, BYTES[:, 0]], 1),
    "steady clock about zero": (np.c_[ROWS / 100 - 3, POINTS], 1),
    "uneven clock about zero": (np.c_[SECONDS - 0.5, POINTS], 1),
    "clock with a pause about zero": (np.c_[SECONDS + ROWS // 400 - 1, POINTS], 1),
    "clock that restarts": (np.c_[np.roll(SECONDS, 200), POSITIVE], 1),
    "shuffled times, more precise": (np.c_[NOISE[:, 0].round(6), POSITIVE.round(3)], 1),
    "labels about zero": (np.c_[LABELS - 2, POINTS], 1),
    "seconds and degrees": (np.c_[SECONDS, POSITIVE * (1e-4, 1e-4, 9) + (8, 47, 400)], 1),
    "GPS time and map": (np.c_[385_000 + SECONDS, POINTS + chair.UTM], 1),
    "shuffled GPS time": (np.c_[385_000 + RANDOM.permutation(SECONDS), POSITIVE], 1),
    "shuffled GPS time and map": (np.c_[385_000 + NOISE[:, 0], POINTS + chair.UTM], 1),
    "sorted, with an intensity": (np.c_[SORTED, NOISE[:, 0]], 0),
    "splats": (np.c_[POINTS, NOISE], 0),
}
WRITERS = {
    "a.txt": lambda table: chair.saved(lambda file: np.savetxt(file, table)),
    "a.npy": chair.npy,
    "a.h5": lambda table: chair.hdf5({"points": table}),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("form", READ)
def test_the_coordinates_are_found(write, name, form):
    table, x = READ[form]
    found = read_cloud(write(name, WRITERS[name](table)))
    np.testing.assert_allclose(found.points, table[:, x : x + 3])
    assert not found.attributes


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("form", DOUBTFUL)
def test_doubt_is_refused_with_the_columns_to_type(write, refusal, name, form):
    table, x = DOUBTFUL[form]
    shown = re.findall(r"--columns ([\w,]+)", refusal(name, WRITERS[name](table)))
    (spec,) = [spec for spec in shown if spec.split(",").index("x") == x]
    found = read_cloud(write(name, WRITERS[name](table)), columns=spec)
    np.testing.assert_allclose(found.points, table[:, x : x + 3])


@pytest.mark.parametrize("seed", range(5))
def test_no_leading_column_is_ever_taken_for_x(seed):
    random = np.random.default_rng(seed)
    leading = [ROWS, random.permutation(600), SECONDS, 1.7e9 + SECONDS, LABELS, ROWS % 32]
    for first in leading:
        for places in (0, 2, 6):
            size, shift = 10 ** random.uniform(2, 4), random.integers(2) * chair.UTM
            points = (random.permutation(POINTS) * size + shift).round(places)
            try:
                found = clean_cloud(np.c_[first, points, BYTES[:, : random.integers(5)]], 600)
            except ReadError as error:
                assert "--columns _,x,y,z" in str(error) or "--columns _,_,x" in str(error)
            else:
                np.testing.assert_array_equal(found, clean_cloud(points, 600))


def test_the_columns_to_type_count_columns_of_text(refusal):
    text = chair.rows(np.c_[LABELS, POINTS], "wall,{},{},{},{}")
    assert "--columns _,_,x,y,z or --columns _,x,y,z,_" in refusal("a.csv", text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_sorted_text_is_judged_by_all_its_blocks(write, monkeypatch, encoding):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 500)
    table = np.c_[SORTED - 0.1, NOISE[:, 0]].round(5)
    text = chair.rows(table, "{} {} {} {}")
    chair.assert_points(write("a.txt", text.encode(encoding)), table[:, :3])


def test_a_batchs_clouds_share_their_columns(write):
    batch = np.array([np.c_[points, NOISE[:, 0]] for points in (SORTED, POINTS, POSITIVE)])
    found = [cloud.points for cloud in read_clouds(write("a.npy", chair.npy(batch)), 600)]
    np.testing.assert_array_equal(found, batch[..., :3])


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("width", [16, 59])
def test_feature_vectors_are_refused(refusal, name, width):
    assert "feature vectors" in refusal(name, WRITERS[name](NOISE[:, :width]))


TABLE = np.c_[LABELS, SECONDS, POINTS[:, [2, 0, 1]], BYTES].astype("f4")
NAMES = ["part", "_", "z", "x", "y", "red", "green", "blue", "Intensity"]
BY_NAME = {name: column for name, column in zip(NAMES, TABLE.T, strict=True) if name != "_"}
SIBLINGS = {"part": LABELS, "colors": BYTES[:, :3], "intensity": BYTES[:, 3:], "pose": np.eye(4)}
UNNAMED = {
    "a.txt": WRITERS["a.txt"](TABLE),
    "misleading.txt": b"x y z a b c d e f\n" + WRITERS["a.txt"](TABLE),
    "rows.txt": WRITERS["a.txt"](TABLE.T),
    "a.npy": chair.npy(TABLE),
    "channels_first.npz": chair.npz(TABLE.T),
    "records.npy": chair.npy(np.rec.fromarrays(TABLE.T)),
    "a.bin": TABLE.tobytes(),
    "counted.bin": np.float32(600).tobytes() + TABLE.tobytes(),
}
NAMED = {
    "a.csv": ",".join(NAMES) + "\n" + chair.rows(TABLE, ",".join(["{}"] * 9) + " # remark"),
    "records.npy": chair.npy(np.rec.fromarrays(TABLE.T, names=NAMES)),
    "axes.h5": chair.hdf5(BY_NAME),
    "siblings.npz": chair.npz(points=POINTS, **SIBLINGS),
    "channels_first.npz": chair.npz(points=POINTS.T, **{k: v.T for k, v in SIBLINGS.items()}),
    "pandas.h5": chair.hdf5(
        {
            "df/axis1": ROWS,
            "df/block0_items": np.array(["part", "z", "x"], "S"),
            "df/block0_values": TABLE[:, [0, 2, 3]],
            "df/block1_items": np.array(NAMES[4:], "S"),
            "df/block1_values": TABLE[:, 4:],
        }
    ),
}


def assert_attributes(cloud, rows=slice(None)):
    np.testing.assert_allclose(cloud.points, POINTS[rows], atol=1e-6)
    assert set(cloud.attributes) == {"part", "colour", "intensity"}
    np.testing.assert_array_equal(cloud.attributes["part"], LABELS[rows])
    np.testing.assert_array_equal(cloud.attributes["intensity"], BYTES[rows, 3])
    np.testing.assert_allclose(cloud.attributes["colour"] * 255, BYTES[rows, :3], atol=1e-3)


@pytest.mark.parametrize("name", UNNAMED)
def test_the_users_names_give_points_and_attributes(write, name):
    assert_attributes(read_cloud(write(name, UNNAMED[name]), columns=",".join(NAMES)))


@pytest.mark.parametrize("name", NAMED)
def test_a_files_names_give_points_and_attributes(write, any_block_size, name):
    assert_attributes(read_cloud(write(name, NAMED[name])))


def test_each_cloud_of_a_batch_gets_its_own_attributes(write):
    arrays = {"points": POINTS, "part": LABELS, "colors": BYTES[:, :3], "intensity": BYTES[:, 3]}
    halves = {name: np.array(np.split(array, 2)) for name, array in arrays.items()}
    path = write("a.h5", chair.hdf5(halves | {"label": np.array([[3], [4]])}))
    assert_attributes(read_cloud(path, index=1), slice(300, None))


def test_an_array_in_memory_takes_names_too():
    found = clean_cloud(TABLE, 600, columns="_ _ z x y")
    np.testing.assert_allclose(found, POINTS, atol=1e-6)


@pytest.mark.parametrize("spec", ["", "x,y", "time,x,y,intensity", "x,y,z,X", "x;y;z"])
def test_bad_names_are_a_wrong_call_before_any_file_is_read(run, spec):
    result = run("predict", "missing.txt", "--columns", spec)
    assert result.code == 2 and "--columns" in result.err and "missing.txt" not in result.err
    with pytest.raises(UsageError):
        read_points("missing.txt", columns=spec)


@pytest.mark.parametrize("name", WRITERS)
def test_more_names_than_columns_are_refused(write, name):
    with pytest.raises(ReadError, match="names 4 columns, but the table has 3"):
        read_points(write(name, WRITERS[name](POINTS)), columns="time,x,y,z")


@pytest.mark.parametrize("count", [b"", np.float32(600).tobytes(), np.int32(600).tobytes()])
@pytest.mark.parametrize("extra", [0, 1, 3, 8, 11])
def test_raw_records_of_any_width_may_follow_their_count(write, count, extra):
    table = np.c_[POINTS, NORMALS, BYTES, LABELS, NOISE][:, : 3 + extra].astype("<f4")
    chair.assert_points(write("a.bin", count + table.tobytes()), POINTS)


def test_too_few_names_do_not_garble_raw_records(write):
    path = write("a.bin", np.c_[POINTS, BYTES[:, 0]].astype("<f4").tobytes())
    np.testing.assert_allclose(read_cloud(path, columns="x,y,z").points, POINTS, atol=1e-6)
    np.testing.assert_array_equal(read_cloud(path).attributes["intensity"], BYTES[:, 0])


DEGREES = dict(
    zip(("lon", "lat", "h"), (RASTER / [55_660, 111_320, 1] + [10, 60, 0]).T, strict=True)
)


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.h5", chair.hdf5({f"beam/{k}_ph": v for k, v in DEGREES.items()}), None),
        ("a.npz", chair.npz(**{k: v.reshape(24, 25) for k, v in DEGREES.items()}), None),
        ("a.npy", chair.npy(np.rec.fromarrays(DEGREES.values(), names=list(DEGREES))), None),
        ("b.npy", chair.npy(np.array(list(DEGREES.values()))), "lon,lat,height"),
        (
            "raster.h5",
            chair.hdf5(
                {
                    "longitude": DEGREES["lon"][::25],
                    "latitude": DEGREES["lat"][:25],
                    "elevation": DEGREES["h"].reshape(24, 25),
                }
            ),
            None,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arrays_named_as_degrees_become_metres(write, name, content, columns):
    clouds = read_clouds(write(name, content), 600, columns=columns)
    (found,) = (cloud.points for cloud in clouds)
    np.testing.assert_allclose(found - found[0], RASTER - RASTER[0], atol=1e-3)


VELOCITY = dict(zip(("vx", "vy", "vz"), NORMALS.T, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        chair.npz(positions=POINTS, **VELOCITY),
        chair.npz(data=POINTS, **DEGREES),
        chair.npz(scan=POINTS, lon=[8.0], lat=[47.0], alt=[400.0]),
        chair.npz(
            np.rec.fromarrays(
                [POINTS, *NORMALS.T], [("pos", "f8", 3), *((v, "f8") for v in VELOCITY)]
            )
        ),
    ],
    ids=range(4),
)
def test_an_array_of_points_outranks_loosely_named_axes(write, content):
    chair.assert_points(write("a.npz", content), POINTS)
