import json

import numpy as np
import pytest
import shapes

import pcclass
from pcclass import banks
from pcclass.banks.stored import unpack_objects
from pcclass.models import store

POINTS = 256


def write(root, **seeds):
    """Clouds of the shape that each path names, such as `chair=[0, 1]`."""
    for folder, numbers in seeds.items():
        name = next(name for name in shapes.CLASSES if name in folder.lower())
        (root / folder).mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(numbers):
            np.save(root / folder / f"{index}.npy", shapes.cloud(name, POINTS, seed))
    return root


@pytest.fixture
def bank(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = write(tmp_path / "jan" / "parts", Chair=[0, 1], table=[0, 1])
    return pcclass.build_bank(data, output=tmp_path / "parts.safetensors", points=POINTS)


def contents(bank):
    info, tensors = store.open_model(bank)
    objects = unpack_objects(tensors)
    return {n: info.labels[label] for n, label in zip(objects.names, objects.labels, strict=True)}


@pytest.mark.parametrize("points", [POINTS, 128])
def test_a_folder_of_the_same_name_does_not_replace_what_was_added_to(run, bank, tmp_path, points):
    february = write(tmp_path / "feb" / "parts", Chair=[2, 3], table=[2, 3])
    assert run("build-bank", "--add", "--data", february, "-o", bank).code == 0
    result = run("build-bank", "--data", february, "-o", bank, "--points", points)
    assert result.code == 2
    assert "lacks 4 of its objects (Chair/0.npy" in result.err
    assert len(contents(bank)) == 8


def test_a_rebuild_names_the_objects_that_it_drops(run, bank, tmp_path):
    (tmp_path / "jan/parts/table/1.npy").unlink()
    result = run("build-bank", "--data", "jan/parts", "-o", bank, "--points", POINTS)
    assert result.code == 0
    assert "lacks 1 of its objects (table/1.npy)" in result.err


@pytest.mark.parametrize(
    ("folder", "given"),
    [
        ("Chair/stl", "more"),
        ("Chair/stl", "more/Chair"),
        ("Chair/stl", "more/Chair/stl"),
        ("Chair/stl", "more/Chair/stl/0.npy more/Chair/stl/1.npy"),
        ("Chair/2024", "more"),
        ("Chair/2024", "more/Chair/2024"),
        ("Chair/stl/v2", "more/Chair/stl/v2/0.npy more/Chair/stl/v2/1.npy"),
        ("chair", "more"),
        ("CHAIR ", "more"),
    ],
)
def test_added_objects_join_the_class_that_their_folders_name(run, bank, tmp_path, folder, given):
    write(tmp_path / "more", **{folder: [0, 5]})
    result = run("build-bank", "--add", "-o", bank, "--json", "--data", *given.split())
    summary = json.loads(result.out)
    assert (summary["classes"], summary["objects"]) == (["Chair", "table"], 5)


def test_a_new_class_is_not_named_after_a_format(run, bank, tmp_path):
    write(tmp_path / "more", **{"shelf/npy": [0], "shelf/OBJ": [1]})
    assert "New classes: shelf" in run("build-bank", "--add", "-o", bank, "more").err


def test_the_folder_that_single_files_lie_in_renames_no_class(run, bank, tmp_path):
    write(tmp_path, chair_downloads=[0, 1, 7])
    before = bank.read_bytes()
    result = run("build-bank", "--add", "-o", bank, *(tmp_path / "chair_downloads").iterdir())
    assert result.code == 2
    assert "stored as Chair" in result.err and "--class" in result.err
    assert bank.read_bytes() == before


def test_a_single_file_takes_the_class_that_is_given(run, bank):
    np.save("new.npy", shapes.cloud("shelf", POINTS))
    assert "--class" in run("build-bank", "--add", "-o", bank, "new.npy").err
    assert run("build-bank", "--add", "-o", bank, "new.npy", "--class", "Étagère").code == 0
    again = run("build-bank", "--add", "-o", bank, "new.npy", "--class", "e\u0301tage\u0300re")
    assert "Adding 0 objects" in again.err
    moved = run("build-bank", "--add", "-o", bank, "new.npy", "--class", "table")
    assert "moved from the class Étagère to table: 1" in moved.err
    assert contents(bank)["table/new.npy"] == "table"


def test_objects_go_by_file_or_name_and_classes_go_whole(run, bank, tmp_path):
    write(tmp_path / "feb", table=[2], shelf=[0, 1])
    pcclass.build_bank("feb", output=bank, add=True)
    options = ["--remove", "jan/parts/Chair/1.npy", "--remove", "table/0.npy (2)"]
    assert run("build-bank", "-o", bank, *options).code == 0
    banks.remove_from_bank(bank, objects=["table/1.npy"], classes=["Shelf"])
    assert contents(bank) == {"Chair/0.npy": "Chair", "table/0.npy": "table"}
    assert pcclass.load(bank).labels == ("Chair", "table")


def test_a_removal_that_is_unclear_changes_nothing(run, bank):
    before = bank.read_bytes()
    for options, cause in [
        (["--remove", "table/0.npy", "--remove", "table/9.npy"], "holds no table/9.npy"),
        (["--remove", "0.npy"], "could be any of Chair/0.npy, table/0.npy"),
        (["--remove-class", "lamp"], "no class lamp"),
        (["--remove-class", "table"], "fewer than two classes"),
        (["--remove", "table/0.npy", "table/1.npy"], "one --remove an object"),
    ]:
        result = run("build-bank", "-o", bank, *options)
        assert result.code and cause in result.err
    assert bank.read_bytes() == before
