"""No output replaces a file that pcclass did not write, and a failed write leaves nothing."""

import errno
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shapes

from pcclass.runtime.files import atomic_path

PLOTS = ("png", "jpg", "svg", "pdf")


@pytest.fixture
def write(run, bank, folders, tmp_path, monkeypatch):
    """Run the command that writes a file of this name."""
    monkeypatch.chdir(tmp_path)
    chair = folders / "chair" / "test" / "4.obj"

    def write(name):
        command = {
            "html": ("eval", "--data", folders, "--report"),
            "csv": ("eval", "--data", folders, "--csv"),
            "jsonl": ("embed", chair, "-o"),
            "npy": ("embed", chair, "-o"),
        }.get(name.split(".")[-1], ("predict", chair, "--plot"))
        return run(*command, name, "--model", bank)

    return write


def figure(kind):
    from matplotlib.figure import Figure

    Figure((1, 1)).savefig(file := io.BytesIO(), format=kind)
    return file.getvalue()


def array(values):
    np.save(file := io.BytesIO(), np.float32(values))
    return file.getvalue()


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


UNIT = np.eye(32)[:2]
FOREIGN = [
    *({f"a.{kind}": kind} for kind in PLOTS),
    {"a.html": b"<!DOCTYPE html>\n<p>Written by pcclass fans</p>"},
    {"a.csv": b"name,label,predicted,confidence,correct,notes\na,b,b,0.5000,1,check\n"},
    {"a.csv": b"name,label,predicted,confidence,correct\na,b,b,high,yes\n"},
    {"a.jsonl": b"\xff not JSON"},
    {"a.jsonl": lines(3, None)},
    {"a.jsonl": lines({"path": "a.obj", "error": "from predict --jsonl"})},
    {"a.jsonl": lines({"path": "a.obj", "vector": [0.5] * 32})},
    {"a.jsonl": lines({"path": "a.obj", "vector": UNIT[0].tolist(), "note": "mine"})},
    {"a.npy": array(UNIT)},
    {"a.npy": array(UNIT), "a.paths": b"a\nb\nc\n"},
    {"a.npy": array(2 * UNIT), "a.paths": b"a\nb\n"},
    {"a.npy": array(np.eye(3)), "a.paths": b"a\nb\nc\n"},
    {"a.npy": b"", "a.paths": b"a\nb\n"},
]


@pytest.mark.parametrize("files", FOREIGN, ids=lambda files: "+".join(files))
def test_a_file_that_pcclass_did_not_write_stays(write, files):
    files = {name: figure(data) if data in PLOTS else data for name, data in files.items()}
    for name, data in files.items():
        Path(name).write_bytes(data)
    result = write(next(iter(files)))
    assert result.code == 2 and "exists and is not" in result.err and not result.out
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == files


@pytest.mark.parametrize("suffix", [*PLOTS, "html", "csv", "jsonl", "npy"])
def test_a_command_replaces_its_own_output(write, suffix):
    path = Path(f"a.{suffix}")
    assert write(path.name).code == 0
    os.utime(path, (0, 0))
    assert write(path.name).code == 0 and path.stat().st_mtime > 0


def test_links_in_a_circle_are_named(write):
    os.symlink("a.jsonl", "a.jsonl")
    result = write("a.jsonl")
    assert result.code == 1 and "a.jsonl" in result.err


def test_a_plot_named_after_its_input_spares_a_texture(run, bank, tmp_path):
    meshes = [shapes.write_obj(tmp_path / f"{name}.obj", name) for name in ("chair", "table")]
    (texture := tmp_path / "wood-chair.png").write_bytes(before := figure("png"))
    result = run("predict", *meshes, "--model", bank, "--plot", tmp_path / "wood.png")
    assert result.code == 2 and str(texture) in result.err
    assert texture.read_bytes() == before


@pytest.mark.parametrize("suffix", ["png", "html", "csv", "jsonl", "npy"])
def test_a_full_disk_names_the_file_and_leaves_nothing(write, monkeypatch, suffix):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert write(f"first/a.{suffix}").code == 0  # Fills the caches.
    monkeypatch.setattr(os, "fsync", full)
    result = write(f"out/a.{suffix}")
    assert result.code == 1 and f"out/a.{suffix}: No space left" in result.err
    assert not os.listdir("out")


def test_the_next_write_clears_up_after_a_killed_one_but_not_a_running_one(tmp_path):
    script = f"""
import os, signal
from pcclass.runtime.files import atomic_path
with atomic_path({str(tmp_path / "killed")!r}) as path:
    path.write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""
    (tmp_path / ".mine.partial").mkdir()
    (tmp_path / ".mine.partial" / "notes").touch()
    with atomic_path(tmp_path / "running") as running:
        running.write_text("whole")
        assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
        assert len(os.listdir(tmp_path)) == 3
        with atomic_path(tmp_path / "next") as path:
            path.write_text("whole")
    assert sorted(os.listdir(tmp_path)) == [".mine.partial", "next", "running"]
    assert (tmp_path / "running").read_text() == "whole"
