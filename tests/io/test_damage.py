import gzip
import io
import re
import subprocess
import sys
import zipfile

import chair_files as chair
import numpy as np
import pytest

from pcclass.errors import ReadError, UsageError
from pcclass.io import is_supported, read_clouds, read_points
from pcclass.runtime import limits

# Formats that say how long they are, so that any cut can be noticed.
COUNTED = {
    "a.off": chair.off().encode(),
    "a.ply": chair.ply(faces=[*chair.QUADS[:18], *chair.TRIANGLES[36:]]),
    "text.ply": chair.ply(order=None),
    "a.stl": chair.binary_stl(),
    "a.glb": chair.Gltf().scene().glb(),
    "draco.glb": chair.draco_glb(),
    "a.gltf": chair.Gltf().scene().text().encode(),
    "a.dae": chair.collada().encode(),
    "a.3mf": chair.threemf(),
    "a.pcd": chair.pcd("binary"),
    "text.pcd": chair.pcd("ascii"),
    "lzf.pcd": chair.pcd("binary_compressed"),
    "a.las": chair.las(False),
    "a.laz": chair.las(True),
    "a.npy": chair.npy(chair.POINTS),
    "a.npz": chair.npz(points=chair.POINTS),
    "a.h5": chair.hdf5({"points": chair.POINTS}),
    "a.obj.gz": gzip.compress(chair.obj().encode(), mtime=0),
}
FILES = COUNTED | {
    "a.obj": chair.obj(faces=chair.QUADS).encode(),
    "text.stl": chair.text_stl().encode(),
    "a.csv": ("x;y;z\n" + chair.rows(chair.POINTS, "{};{};{}").replace(".", ",")).encode(),
    "a.xyz": chair.rows(chair.POINTS, "{} {} {}").encode(),
    "a.bin": np.c_[chair.POINTS, np.ones(120)].astype("<f4").tobytes(),
}


def corrupted(content, rng):
    """A copy with bytes changed, lost, added or cut off, mostly near the header."""
    data = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        at = int(len(data) * rng.random() ** rng.choice([1, 4]))
        new = [rng.bytes(1), rng.bytes(4), b"\xff" * 4, b"\0", b"-", b"\n", b"9" * 11][
            rng.integers(7)
        ]
        removed = rng.choice([len(new), 0, 9, len(data)], p=[0.7, 0.1, 0.1, 0.1])
        data[at : at + removed] = new
    return bytes(data)


@pytest.mark.parametrize("name", COUNTED)
def test_a_file_cut_anywhere_is_refused_as_cut_short(refusal, name):
    for length in np.linspace(110, len(COUNTED[name]) - 16, 12).astype(int):
        assert "cut short" in refusal(name, COUNTED[name][:length])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FILES)
def test_a_corrupted_file_gives_finite_points_or_one_line(write, capfd, name):
    rng = np.random.default_rng(0)
    for attempt in range(60):
        try:
            path = write(name, corrupted(FILES[name], rng))
            clouds = list(read_clouds(path, 64, attributes=attempt % 2 == 1))
        except ReadError as error:
            assert not re.search(r"\n|Error|Exception", str(error))
        else:
            assert clouds and all(np.isfinite(cloud.points).all() for cloud in clouds)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.obj", b"", "empty"),
        ("a.glb", b"\n<!DOCTYPE html><html>", "web page"),
        ("a.stl", b"<?xml version='1.0'?><Error><Code>AccessDenied</Code>", "server reply"),
        ("a.ply", b"404: Not Found", "server reply"),
        ("a.laz", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("a.stl", b"\x89PNG\r\n\x1a\n" + bytes(200), "image"),
        ("a.obj", b"\xff\xd8\xff\xe0\0\x10JFIF", "image"),
        ("a.obj", chair.threemf(), "unpack"),
        ("a.fbx", b"anything", "export it as"),
        ("a.obj", b"ISO-10303-21;", "FreeCAD"),
        ("a.dat", b"1 2 3", "--format"),
        ("a.stl", b"v 0.5 0.5 0.5\n" * 30, "not an STL"),
        ("a.asc", b"ncols 4\nnrows 30\ncellsize 1\n" + b"1 2 3 4\n" * 30, "Esri grid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_3d_data_is_named(refusal, name, content, cause):
    assert cause in refusal(name, content)


def test_a_missing_file_or_a_folder_is_a_read_error(tmp_path):
    for path, cause in (tmp_path / "a.obj", "no such file"), (tmp_path, "directory"):
        with pytest.raises(ReadError, match=cause):
            read_points(path)


def test_a_format_overrides_the_name(write):
    points = read_points(write("a.dat", FILES["a.xyz"]), 120, format=".XYZ")
    np.testing.assert_array_equal(points, chair.POINTS)
    with pytest.raises(UsageError, match="unknown format"):
        read_points(io.BytesIO(FILES["a.xyz"]), format="docx")
    assert [is_supported(name) for name in ("a.STL.gz", "a.gz", "obj")] == [True, False, False]


def test_what_expands_like_no_geometry_is_refused(refusal, monkeypatch):
    import h5py

    def archive(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as opened:
            opened.writestr("points.npy", blanks)

    def unwritten(file):
        with h5py.File(file, "w") as opened:
            opened.create_dataset("points", (10**9, 3), "f4", chunks=True)

    monkeypatch.setattr(limits, "EXPANSION_FREE_BYTES", 1 << 20)
    blanks = b" " * (4 << 20)
    assert "too large" in refusal("a.obj.gz", gzip.compress(blanks))
    assert "too large" in refusal("a.npz", chair.saved(archive))
    assert "too large" in refusal("a.3mf", chair.saved(archive))
    assert "too large" in refusal("a.h5", chair.saved(unwritten))


def test_a_file_over_the_limit_is_refused_unread(refusal, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 1000)
    assert "limit of 1,000 bytes" in refusal("a.obj", FILES["a.obj"])


def test_the_common_formats_need_numpy_alone(write):
    names = "a.obj", "a.off", "a.stl", "a.ply", "a.xyz", "a.npy", "a.glb"
    script = (
        "import sys, pcclass; [pcclass.read_points(path) for path in sys.argv[1:]];"
        "print(*{'torch', 'numba', 'scipy', 'trimesh', 'h5py', 'laspy', 'PIL'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, *(write(name, FILES[name]) for name in names)]
    assert subprocess.run(command, capture_output=True, check=True).stdout.strip() == b""
