import shutil
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
import shapes

from pcclass.datasets import load_dataset
from pcclass.datasets.named import catalogue


def contents(folder):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("form", ["folder", "parent", "zip", "gztar"])
def test_a_copy_is_adopted_untouched_and_equals_loading_it_by_path(run, modelnet, tmp_path, form):
    source = {"folder": modelnet, "parent": modelnet.parent}.get(form)
    source = source or shutil.make_archive(tmp_path / "copy", form, modelnet.parent)
    before = contents(tmp_path)
    assert run("download", "modelnet40", "--from", source).code == 0
    by_path = load_dataset(modelnet.parent, points=100)
    assert contents(tmp_path) == before

    with h5py.File(modelnet / "ply_data_test0.h5") as file:
        first = file["data"][:, :100]
    shutil.rmtree(tmp_path)
    dataset = load_dataset("modelnet40", points=100)
    assert dataset.fingerprint == by_path.fingerprint
    assert by_path.benchmark and by_path.name == "modelnet40" and "academic" in by_path.terms
    assert dataset.classes == catalogue.MODELNET40_CLASSES
    assert dataset.test.labels.tolist() == [0, 1, 2, 0, 1, 2]
    np.testing.assert_allclose(dataset.test.points, first - first.mean(1, keepdims=True), atol=1e-5)


def test_own_classes_in_modelnets_layout_are_not_the_benchmark(modelnet):
    (modelnet / "shape_names.txt").write_text("hex nut\nbolt\nwasher\n")
    dataset = load_dataset(modelnet, points=64)
    assert not dataset.benchmark and not dataset.split_generated
    assert [dataset.classes[label] for label in dataset.test.labels[:2]] == ["hex nut", "bolt"]


def write_meshes(root, classes):
    vertices, triangles = shapes.mesh("shelf")
    lines = [f"OFF{len(vertices)} {len(triangles)} 0"]
    lines += [f"{x} {-z} {y}" for x, y, z in vertices] + [f"3 {a} {b} {c}" for a, b, c in triangles]
    for name in classes:
        for part in ("train", "test"):
            (root / name / part).mkdir(parents=True)
            (root / name / part / f"{name}_0001.off").write_text("\n".join(lines))


def test_meshes_face_as_the_hdf5_archive_does(run, tmp_path):
    write_meshes(tmp_path / "in" / "ModelNet10", catalogue.MODELNET10_CLASSES)
    write_meshes(tmp_path / "in" / "__MACOSX" / "ModelNet10", ["bed"])
    archive = shutil.make_archive(tmp_path / "ModelNet10", "zip", tmp_path / "in")
    assert "those of modelnet10" in run("download", "modelnet40-mesh", "--from", archive).err
    assert run("download", "modelnet10", "--from", archive).code == 0

    dataset = load_dataset("modelnet10")
    assert dataset.benchmark and len(dataset.train) == len(dataset.test) == 10
    upright, cloud = shapes.cloud("shelf"), dataset.test.points[0]
    np.testing.assert_allclose(np.ptp(cloud, axis=0), np.ptp(upright, axis=0), rtol=0.02)
    assert np.median(cloud[:, 2]) > 0 > np.median(upright[:, 2])  # The archive swaps y and z.


def test_a_mirrored_copy_is_turned_to_the_archives_facing(run, modelnet, tmp_path):
    backwards = np.array([shapes.cloud("chair", 64, seed) for seed in range(50)])
    found = []
    for sign in (1, -1):
        for path in modelnet.glob("*.h5"):
            with h5py.File(path, "w") as file:
                file["data"] = backwards * np.float32([1, 1, sign])
                file["label"] = np.full(50, catalogue.MODELNET40_CLASSES.index("chair"))
        result = run("download", "modelnet40", "--from", modelnet)
        assert result.code == 0 and ("mirror image" in result.err) == (sign == 1)
        found.append(np.array(load_dataset("modelnet40", points=64).test.points))
    np.testing.assert_array_equal(*found)
    points = found[0].reshape(-1, 3)
    assert points[points[:, 1] > 0.3, 2].mean() > 0.05  # The backs.


def cut(path):
    path.write_bytes(path.read_bytes()[:-2000])


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)


def add_escape(path):
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("../../ply_data_train9.h5", "")


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        (None, cut, "cut off"),
        (None, flip_a_byte, "damaged"),
        (None, add_escape, "outside the archive"),
        (None, lambda path: path.write_text("<html></html>"), "not a whole zip"),
        (None, lambda path: path.unlink(), "no such file"),
        (None, lambda path: zipfile.ZipFile(path, "w").close(), "is not modelnet40"),
        ("ply_data_train1.h5", cut, "ply_data_train1.h5 cannot be read"),
        ("ply_data_train1.h5", lambda path: path.unlink(), "lacks ply_data_train1.h5"),
        ("shape_names.txt", lambda path: path.write_text("one"), "has the label 1"),
    ],
)
def test_a_bad_copy_is_refused_and_spares_the_good_one(
    run, home, modelnet, archive, name, spoil, cause
):
    run("download", "modelnet40", "--from", archive)
    before = contents(home / "data" / "modelnet40")
    spoil(modelnet / name if name else archive)
    result = run("download", "modelnet40", "--from", modelnet if name else archive)
    assert result.code == 1
    assert cause in result.err.splitlines()[-1]
    assert contents(home / "data" / "modelnet40") == before
    assert [path.name for path in (home / "data").iterdir() if path.is_dir()] == ["modelnet40"]


def test_files_that_a_user_put_in_the_datasets_place_are_kept(run, home, archive):
    (home / "data" / "modelnet40").mkdir(parents=True)
    inside = shutil.copy(archive, home / "data" / "modelnet40")
    result = run("download", "modelnet40", "--from", inside)
    assert result.code == 1 and "did not put there" in result.err
    assert zipfile.is_zipfile(inside)


def test_a_dataset_that_lost_a_file_is_not_taken_for_whole(run, home, archive):
    run("download", "modelnet40", "--from", archive)
    cut(home / "data" / "modelnet40" / "ply_data_test0.h5")
    assert "could not download" in run("download", "modelnet40").err
    assert run("download", "modelnet40", "--from", archive).code == 0


# Runs a job once for each of its changes to the disk, in a fork that dies just before that change.
# After each death, the data must load as it was before the job, or as it is after it.
KILLED_AT_EVERY_STEP = """
import itertools, os, shutil, sys
import filelock, h5py
from pcclass import datasets
from pcclass.runtime import threads

threads.set_threads(1)
old, new = sys.argv[1:]
home = os.environ["PCCLASS_HOME"]

def load():
    dataset = datasets.load_dataset("modelnet40", points=16)
    return dataset.fingerprint, dataset.everything.points.tobytes()

def job(source):
    datasets.download("modelnet40", source=source)
    return load()

after, before = job(new), job(old)
shutil.copytree(home, home + "-before")
for step in itertools.count():
    shutil.rmtree(home)
    shutil.copytree(home + "-before", home)
    if not os.fork():
        changes = itertools.count()
        def die(event, arguments):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            moves = event in ("os.rename", "os.remove", "os.rmdir")
            if (writes or moves) and next(changes) == step:
                os._exit(9)
        sys.addaudithook(die)
        job(new)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    print(status, {before: "before", after: "after"}[load()])
    if status != 9:
        break
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_kill_at_any_step_leaves_the_old_data_or_the_new(modelnet, archive, write_hdf5):
    write_hdf5(modelnet / "ply_data_train0.h5", seed=7)
    command = [sys.executable, "-c", KILLED_AT_EVERY_STEP, archive, modelnet]
    done = subprocess.run(command, capture_output=True, text=True)
    outcomes = done.stdout.splitlines()
    assert set(outcomes) == {"9 before", "9 after", "0 after"}, done.stderr
    assert outcomes[-1] == "0 after" and len(outcomes) > 20


def test_a_full_disk_spares_the_old_data(run, run_process, home, modelnet, archive, write_hdf5):
    resource = pytest.importorskip("resource")
    run("download", "modelnet40", "--from", archive)
    before = load_dataset("modelnet40", points=64).fingerprint
    write_hdf5(modelnet / "ply_data_train0.h5", seed=7)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    result = run_process("download", "modelnet40", "--from", modelnet, preexec_fn=limit_files)
    assert result.code == 1 and "ply_data_" in result.err and "File too large" in result.err
    assert load_dataset("modelnet40", points=64).fingerprint == before
    assert not list(home.rglob("*.partial"))
