import h5py
import numpy as np
import pytest
import shapes

from pcclass import io
from pcclass.datasets import load_dataset
from pcclass.errors import DatasetError

CLOUDS, LABELS = shapes.labelled_clouds(4, count=100)
CLASSES = np.array(shapes.CLASSES, "S")


def save(path, **arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


@pytest.mark.parametrize("suffix", [".h5", ".npz"])
@pytest.mark.parametrize(
    "arrays",
    [
        {"points": CLOUDS, "labels": CLASSES[LABELS]},
        {"data": CLOUDS, "label": LABELS[:, None], "class_names": CLASSES},
        {"pts": CLOUDS, "point_normals": -CLOUDS, "class": CLASSES[LABELS]},
        {"X": CLOUDS.transpose(0, 2, 1), "y": np.eye(3)[LABELS], "classes": CLASSES},
        {"points": np.dstack([CLOUDS, -CLOUDS]), "labels": LABELS * 1.0, "classes": CLASSES},
    ],
    ids=["text", "numbers", "pts", "one-hot, channels first", "normals"],
)
def test_arrays_give_the_points_that_reading_the_file_gives(tmp_path, suffix, arrays):
    path = save(tmp_path / f"parts{suffix}", **arrays)
    dataset = load_dataset(path, points=64)
    assert dataset.classes == shapes.CLASSES and dataset.split_generated
    rows = [int(name.partition("#")[2]) for name in dataset.everything.names]
    np.testing.assert_array_equal(dataset.everything.labels, LABELS[rows])
    read = np.array([cloud.points for cloud in io.read_clouds(path, 64)])[rows]
    np.testing.assert_allclose(dataset.everything.points, read - read.mean(1)[:, None], atol=1e-6)

    renamed = load_dataset(path.rename(path.with_stem("other")), points=64)
    np.testing.assert_array_equal(renamed.test.points, dataset.test.points)


@pytest.mark.parametrize("form", ["column", "keys", "groups", "files"])
def test_a_given_split(tmp_path, form):
    path, parts = tmp_path / "parts.h5", {"train": slice(9), "test": slice(9, None)}
    if form == "column":
        save(path, points=CLOUDS, labels=LABELS, split=[b"train"] * 9 + [b"test"] * 3)
    elif form == "files":
        path = tmp_path
        for part, rows in parts.items():
            save(tmp_path / f"{part}.npz", points=CLOUDS[rows], labels=LABELS[rows])
    else:
        keys = {"keys": ("x_{}", "y_{}"), "groups": ("{}/points", "{}/labels")}[form]
        pairs = list(zip(keys, (CLOUDS, LABELS), strict=True))
        save(path, **{k.format(part): v[rows] for part, rows in parts.items() for k, v in pairs})
    dataset = load_dataset(path, points=100)
    assert not dataset.split_generated and len(dataset.train) == 9
    np.testing.assert_allclose(np.ptp(dataset.test.points, 1), np.ptp(CLOUDS[9:], 1), atol=1e-6)


def test_numbered_classes_are_in_numeric_order(tmp_path):
    path = save(tmp_path / "parts.npz", points=CLOUDS, labels=LABELS * 5)
    assert load_dataset(path, points=16).classes == ("0", "5", "10")


def test_a_bad_cloud_is_listed_and_the_rest_keep_their_labels(tmp_path):
    clouds = CLOUDS.copy()
    clouds[4] = np.nan
    path = save(tmp_path / "parts.h5", points=clouds, labels=LABELS)
    for _ in ("read", "again"):
        dataset = load_dataset(path, points=16)
        assert [name for name, _ in dataset.skipped] == ["parts.h5#4"]
        assert np.bincount(dataset.everything.labels).tolist() == [4, 3, 4]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"points": CLOUDS}, "and labels, but has points"),
        ({"points": CLOUDS, "labels": LABELS[1:]}, "12 clouds but 11 labels"),
        ({"points": CLOUDS, "labels": np.full((12, 100), 2)}, "not one for each cloud"),
        ({"points": CLOUDS, "labels": LABELS / 2}, "neither whole numbers nor text"),
        ({"points": CLOUDS, "labels": LABELS + 1, "classes": CLASSES}, "the label 3"),
        ({"points": CLOUDS, "labels": LABELS.astype(object)}, "pickled"),
        ({"points": CLOUDS.ravel(), "labels": LABELS}, r"has points \(3600,\)"),
    ],
)
def test_unusable_arrays_say_why(tmp_path, arrays, cause):
    with pytest.raises(DatasetError, match=cause):
        load_dataset(save(tmp_path / "parts.npz", **arrays))


@pytest.mark.parametrize("suffix", [".h5", ".npz"])
def test_a_file_cut_short_says_so(tmp_path, suffix):
    path = save(tmp_path / f"parts{suffix}", points=CLOUDS, labels=LABELS)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(DatasetError, match="cannot be read"):
        load_dataset(path)


def test_a_header_that_promises_absurdly_much_is_refused(tmp_path):
    path = save(tmp_path / "parts.h5", labels=LABELS)
    with h5py.File(path, "a") as file:
        file.create_dataset("points", (12, 10**8, 3), "f4", chunks=True)
    with pytest.raises(DatasetError, match="too large"):
        load_dataset(path)


@pytest.mark.parametrize("as_folders", [False, True])
def test_a_file_of_names_stands_in_for_the_columns_option(tmp_path, caplog, as_folders):
    tables = np.dstack([np.ones((12, 100)), CLOUDS])
    source = tmp_path if as_folders else save(tmp_path / "a.h5", points=tables, labels=LABELS)
    for row, label in enumerate(LABELS if as_folders else []):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        np.savetxt(tmp_path / str(label) / f"{row}.txt", tables[row])
    with pytest.raises(DatasetError) as refusal:
        load_dataset(source, points=100)
    assert "columns.txt" in caplog.text + str(refusal.value)

    for spec, axes in [("label,x,y,z", [0, 1, 2]), ("_,z,y,x\n", [2, 1, 0])]:
        (tmp_path / "columns.txt").write_text(spec)
        dataset = load_dataset(source, points=100)
        assert not dataset.skipped
        extents = np.ptp(dataset.everything.points, axis=1).mean(axis=0)
        np.testing.assert_allclose(extents, np.ptp(CLOUDS, axis=1).mean(axis=0)[axes], rtol=1e-5)


def test_a_split_feeds_a_data_loader(tmp_path):
    import torch

    split = load_dataset(save(tmp_path / "a.npz", points=CLOUDS, labels=LABELS), points=50).train
    points, labels = zip(*torch.utils.data.DataLoader(split, batch_size=4), strict=True)
    assert (points[0].shape, points[0].dtype) == ((4, 50, 3), torch.float32)
    assert labels[0].dtype == torch.int64
    np.testing.assert_array_equal(torch.cat(points), split.points)
    np.testing.assert_array_equal(torch.cat(labels), split.labels)
    split[0][0][:] = 0  # As an augmentation in place would.
    assert split.points[0].any()
