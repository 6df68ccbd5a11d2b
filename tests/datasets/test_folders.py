import os
import shutil

import numpy as np
import pytest
import shapes

from pcclass import io
from pcclass.datasets import load_dataset
from pcclass.errors import DatasetError


def make(root, *names):
    for seed, name in enumerate(names):
        shapes.write_obj(root / name, "chair", seed)
    return root


def labelled(dataset, split):
    return {n: dataset.classes[label] for n, label in zip(split.names, split.labels, strict=True)}


@pytest.mark.parametrize(
    "pattern",
    ["{c}/{p}/0.obj", "{p}/{c}/0.obj", "{c}/obj/{p}/m4/0.obj", "unpacked/again/{p}/{c}/0.obj"],
)
@pytest.mark.parametrize(
    ("trained", "tested"),
    [
        (["train"], "test"),
        (["Training", "val"], "TEST"),
        (["train"], "valid"),
        (["train_set"], "Test Data"),
        (["train"], "eval"),
    ],
)
def test_split_folders_in_either_nesting(tmp_path, pattern, trained, tested):
    make(tmp_path, *(pattern.format(c=c, p=p) for c in "ab" for p in [*trained, tested]))
    dataset = load_dataset(tmp_path, points=32)
    assert dataset.classes == ("a", "b")
    assert not (dataset.split_generated or dataset.benchmark or dataset.skipped)
    assert len(dataset.train) == 2 * len(trained)
    name = pattern.removeprefix("unpacked/again/")
    assert labelled(dataset, dataset.test) == {name.format(c=c, p=tested): c for c in "ab"}
    assert dataset.everything.names == dataset.train.names + dataset.test.names


@pytest.mark.parametrize(
    ("names", "given", "classes"),
    [
        (["nut/0.obj", "nut/1.obj"], "nut", ("nut",)),
        (["nut/0.obj", "nut/1.obj"], "", ("nut",)),
        (["nut/train/0.obj", "nut/test/1.obj"], "", ("nut",)),
        (["nut/m4/scene.obj", "nut/m5/scene.obj"], "", ("nut",)),
        (["car/0.obj", "train/0.obj"], "", ("car", "train")),
        (["beaker/0.obj", "test_tube/0.obj"], "", ("beaker", "test_tube")),
        (["car/train/0.obj", "train/train/0.obj"], "", ("car", "train")),
        (["train/a/0.obj", "train/b/0.obj"], "", ("a", "b")),
        (["[red] <b>/0.obj", "e\u0301crou/0.obj"], "", ("[red] <b>", "\u00e9crou")),
    ],
)
def test_which_folders_are_classes(tmp_path, names, given, classes):
    dataset = load_dataset(make(tmp_path, *names) / given, points=32)
    assert dataset.classes == classes
    assert len(dataset.everything) == 2


def test_a_test_folder_beside_its_classes_is_no_class(tmp_path):
    dataset = load_dataset(make(tmp_path, "a/0.obj", "b/0.obj", "test/b/0.obj"), points=32)
    assert dataset.classes == ("a", "b")
    assert labelled(dataset, dataset.test) == {"test/b/0.obj": "b"}


@pytest.mark.parametrize("other", ["train/a/0.obj", "test/spare/0.obj"])
def test_a_folder_beside_the_split_folders_is_ambiguous(tmp_path, other):
    make(tmp_path, other, "test/a/0.obj", "spare/0.obj")
    with pytest.raises(DatasetError, match="spare beside its split folders"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"), [("gone", "no file or folder"), ("", "no readable"), ("a.zip", "unpack")]
)
def test_a_path_without_data_says_why(tmp_path, name, cause):
    (tmp_path / "a.zip").touch()
    with pytest.raises(DatasetError, match=cause):
        load_dataset(tmp_path / name)


def test_unreadable_files_are_listed_and_side_files_are_not(tmp_path, caplog):
    make(tmp_path, "a/0.obj", "b/0.obj", "loose.obj", "a/.hidden/0.obj", "__MACOSX/a/0.obj")
    side = ["a/0.mtl", "a/wood.PNG", "a/.DS_Store", "a/._0.obj", "README.txt", "b/LICENSE"]
    side += ["parts.safetensors", "parts.log.jsonl", "parts.checkpoint"]
    for name in [*side, "a/empty.stl", "a/part.step", "b/cut.gltf"]:
        (tmp_path / name).touch()
    shapes.cloud("table").astype(np.float32).tofile(tmp_path / "b" / "cut.bin")
    (tmp_path / "b" / "link.obj").symlink_to("gone")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    for _ in ("read", "cached"):
        caplog.clear()
        dataset = load_dataset(tmp_path, points=32)
        assert dataset.everything.names == ["a/0.obj", "b/0.obj"]
        causes = dict(dataset.skipped)
        assert set(causes) == {
            "loose.obj",
            "a/empty.stl",
            "a/part.step",
            "b/cut.gltf",
            "b/link.obj",
        }
        assert "empty" in causes["a/empty.stl"] and "no class" in causes["loose.obj"]
        assert all(f"{name}: {cause}" in caplog.text for name, cause in causes.items())


def test_a_bad_cloud_in_a_file_of_many_costs_only_itself(tmp_path):
    clouds = shapes.labelled_clouds(1, 64)[0]
    clouds[1] = np.nan
    np.save(tmp_path / "many.npy", clouds)
    dataset = load_dataset(tmp_path, points=32)
    assert sorted(name[-2:] for name in dataset.everything.names) == ["#0", "#2"]
    assert [cause[:7] for _, cause in dataset.skipped] == ["cloud 1"]


def test_rows_are_the_readers_points_at_their_true_size(tmp_path):
    shapes.write_obj(tmp_path / "mesh.obj", "table")
    far = np.array([85_000.0, 4_500_000, 20])
    np.savetxt(tmp_path / "large.xyz", 7 * shapes.cloud("chair", 500) + far)
    np.savetxt(tmp_path / "short.xyz", shapes.cloud("chair", 50))
    for seed in (0, 1):
        split = load_dataset(tmp_path, points=128, seed=seed).everything
        assert split.points.shape == (3, 128, 3) and split.points.dtype == np.float32
        for name, row in zip(split.names, split.points, strict=True):
            (cloud,) = io.read_clouds(tmp_path.parent / name, 128)
            expected = np.resize(cloud.points - cloud.points.mean(axis=0), (128, 3))
            np.testing.assert_allclose(row, expected, atol=1e-6)


def test_a_generated_split_is_stratified_and_seeded(tmp_path):
    counts = {"many": 30, "one": 1, "two": 2}
    make(tmp_path, *(f"{c}/{i}.obj" for c, count in counts.items() for i in range(count)))
    dataset = load_dataset(tmp_path, points=32)
    assert dataset.split_generated
    assert np.bincount(dataset.test.labels).tolist() == [6, 0, 1]
    assert load_dataset(tmp_path, points=16).test.names == dataset.test.names
    other = load_dataset(tmp_path, points=32, seed=1)
    assert other.test.names != dataset.test.names and other.fingerprint != dataset.fingerprint

    shapes.write_obj(tmp_path / "many" / "new.obj", "table")
    grown = load_dataset(tmp_path, points=32)
    assert len(set(dataset.test.names) - set(grown.test.names)) <= 1


def test_copies_stay_on_one_side_of_a_generated_split(tmp_path):
    make(tmp_path, *(f"{c}/{i}.obj" for c in "ab" for i in range(8)))
    for path in list(tmp_path.rglob("*.obj")):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    for seed in range(5):
        dataset = load_dataset(tmp_path, points=32, seed=seed)
        assert len(dataset.test) == 8
        assert not {r.tobytes() for r in dataset.train.points} & {
            r.tobytes() for r in dataset.test.points
        }


def test_a_class_spelt_in_two_ways_is_one_class(tmp_path, caplog):
    dataset = load_dataset(make(tmp_path, "train/nut/0.obj", "test/Nut/1.obj"), points=32)
    assert dataset.classes == ("Nut",) and "'nut' is taken for the class 'Nut'" in caplog.text


def test_flaws_of_a_given_split_are_pointed_out(tmp_path, caplog):
    make(tmp_path, "train/nut/0.obj", "test/bolt/1.obj")
    os.link(tmp_path / "train/nut/0.obj", tmp_path / "test/bolt/0.obj")
    assert len(load_dataset(tmp_path, points=32).test) == 2
    for flaw in ("test objects only: bolt", "two classes", "also training objects"):
        assert flaw in caplog.text


def test_predict_and_datasets_take_the_same_files(run, tmp_path):
    make(tmp_path, "a/0.obj", "b/deep/0.obj", "__MACOSX/a/0.obj", "a/@eaDir/0.obj")
    for name in ("classes.txt", "labels.csv", "a/notes.txt", "a/LICENSE-CC0.txt", "b/deep/m.bin"):
        (tmp_path / name).write_text("words")
    (tmp_path / "b" / "m.gltf").write_text('{"buffers": [{"uri": "deep/m.bin"}]}')
    dataset = load_dataset(tmp_path, points=32)
    assert [name for name, _ in dataset.skipped] == ["b/m.gltf"]
    result = run("predict", "-r", tmp_path)
    answered = [line.split("\t")[0] for line in result.out.splitlines()]
    assert answered == [str(tmp_path / name) for name in dataset.everything.names]
    assert result.err.count("pcclass: ") == 1 and "Skipped 5 files" in result.err


def test_an_objects_source_is_its_file_or_else_its_points(tmp_path):
    make(tmp_path, "a/0.obj", "b/0.obj")
    np.save(tmp_path / "b" / "many.npy", shapes.labelled_clouds(1, 64)[0][:2])
    (tmp_path / "columns.txt").write_text("x,y,z")
    dataset = load_dataset(tmp_path, points=32)
    split = dataset.everything
    sources = dict(zip(split.names, dataset.sources(split, range(len(split))), strict=True))
    assert (sources["b/0.obj"], dataset.columns) == (str(tmp_path / "b" / "0.obj"), "x,y,z")
    row = split.names.index("b/many.npy#1")
    np.testing.assert_array_equal(sources["b/many.npy#1"], split.points[row])


def test_folders_named_after_formats_above_the_classes_are_not_classes(tmp_path):
    for seed, name in enumerate(["chair", "table"] * 2):
        shapes.write_obj(tmp_path / "obj" / name / f"{seed}.obj", name, seed)
        (tmp_path / "npy" / name).mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "npy" / name / f"{seed}.npy", shapes.cloud(name, 256, seed))
    dataset = load_dataset(tmp_path, points=64)
    assert (dataset.classes, len(dataset.everything)) == (("chair", "table"), 8)
