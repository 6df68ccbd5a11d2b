import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import shapes

from pcclass import io
from pcclass.datasets import cache, load_dataset


@pytest.fixture
def parts(tmp_path):
    shapes.write_folders(tmp_path, train=2, test=1)
    for path in tmp_path.rglob("*.obj"):
        settle(path)
    return tmp_path


def settle(path):
    os.utime(path, (1e9, 1e9))


@pytest.fixture
def load(monkeypatch):
    """Loads a dataset, and also gives the names of the files that had to be read."""
    read, read_clouds = [], io.read_clouds
    monkeypatch.setattr(io, "read_clouds", lambda p, n, **_: read.append(p) or read_clouds(p, n))

    def load(folder):
        read.clear()
        dataset = load_dataset(folder, points=32)
        return dataset, {Path(path).relative_to(folder).as_posix() for path in read}

    return load


def test_only_new_and_changed_files_are_read_again(parts, load, monkeypatch, home):
    first, read = load(parts)
    assert len(read) == 9
    again, read = load(parts)
    assert not read and again.fingerprint == first.fingerprint

    kept = first.everything.points.copy()
    settle(shapes.write_obj(parts / "chair/train/0.obj", "table", 50))
    settle(shapes.write_obj(parts / "chair/train/new.obj", "chair", 51))
    (parts / "shelf/train/0.obj").unlink()
    changed, read = load(parts)
    assert read == {"chair/train/0.obj", "chair/train/new.obj"}
    assert changed.fingerprint != first.fingerprint
    assert len(list(home.rglob("*.f32"))) == 1
    np.testing.assert_array_equal(first.everything.points, kept)

    monkeypatch.setenv("PCCLASS_HOME", str(home / "empty"))
    afresh, _ = load(parts)
    assert afresh.fingerprint == changed.fingerprint
    np.testing.assert_array_equal(afresh.everything.points, changed.everything.points)


def test_an_edit_that_keeps_size_and_time_is_noticed(parts, load):
    before, _ = load(parts)
    path = parts / "table/test/2.obj"
    time.sleep(0.02)  # One tick of the file system's clock.
    path.write_text(path.read_text().replace("v 0.", "v 1."))
    settle(path)
    assert load(parts)[0].fingerprint != before.fingerprint


def test_a_file_written_just_now_is_not_yet_trusted(parts, load, monkeypatch):
    monkeypatch.setattr(cache, "SETTLING_NS", 600 * 10**9)
    (parts / "table/test/2.obj").touch()
    before, _ = load(parts)
    after, read = load(parts)
    assert read == {"table/test/2.obj"} and after.fingerprint == before.fingerprint


def test_moving_a_file_to_another_class_or_part_changes_the_fingerprint(parts, load):
    fingerprints = {load(parts)[0].fingerprint}
    path = parts / "chair/train/1.obj"
    for place in ("chair/test/1.obj", "shelf/test/0.obj"):
        path = path.rename(parts / place)
        fingerprints.add(load(parts)[0].fingerprint)
    assert len(fingerprints) == 3


def test_a_changed_gltf_buffer_is_noticed(tmp_path, load):
    cloud = shapes.cloud("chair", 32).astype("<f4")
    scene = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "mode": 0}]}],
        "accessors": [{"bufferView": 0, "componentType": 5126, "count": 32, "type": "VEC3"}],
        "bufferViews": [{"buffer": 0, "byteLength": cloud.nbytes}],
        "buffers": [{"uri": "buffers/a%20b.bin", "byteLength": cloud.nbytes}],
    }
    (tmp_path / "scene.gltf").write_text(json.dumps(scene))
    settle(tmp_path / "scene.gltf")
    (tmp_path / "buffers").mkdir()
    for scale in (1, 2):
        (scale * cloud).tofile(tmp_path / "buffers" / "a b.bin")
        os.utime(tmp_path / "buffers" / "a b.bin", (scale, scale))
        dataset, read = load(tmp_path)
        assert read == {"scene.gltf"}
        assert np.ptp(dataset.train.points[0, :, 1]) == pytest.approx(scale * np.ptp(cloud[:, 1]))


@pytest.mark.parametrize("pattern", ["index.json", "*.f32"])
def test_a_cache_cut_short_is_rebuilt(parts, load, home, pattern):
    expected = load(parts)[0].everything.points.copy()
    (path,) = home.rglob(pattern)
    os.truncate(path, 100)
    np.testing.assert_array_equal(load(parts)[0].everything.points, expected)


def test_a_full_disk_is_not_blamed_on_the_files(parts, load):
    pytest.importorskip("resource")
    code = (
        "import resource, sys; from pcclass.datasets import load_dataset\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\n"
        "try: load_dataset(sys.argv[1])\n"
        "except OSError as error: print(error.strerror, *{'h5py', 'httpx'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code, parts], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("File too large\n", "")
    assert len(load_dataset(parts).everything) == 9


def test_writing_to_the_points_leaves_the_cache_alone(parts, load):
    load(parts)[0].train.points[:] = 0
    assert load(parts)[0].train.points.any()


def test_files_are_sampled_as_in_earlier_releases(tmp_path):
    """Stored models know their objects by these points. If they moved, eval would test on them."""
    shapes.write_obj(tmp_path / "mesh.obj", "chair")
    np.savetxt(tmp_path / "scan.xyz", shapes.cloud("table", 3000) ** 3, fmt="%.5f")
    clouds = load_dataset(tmp_path, points=256).everything.points
    spreads = np.sort(np.abs(clouds).mean(axis=(1, 2)))
    np.testing.assert_allclose(spreads, [0.1187011, 0.1490734], rtol=1e-5)
