import json
import os
import stat

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from pcclass import ModelError
from pcclass.models.calibration import Calibration
from pcclass.models.store import ModelInfo, open_model, save_model
from pcclass.runtime.files import atomic_path

INFO = ModelInfo("bank", {"head": "vote"}, ("a\tb", "椅子"), calibration=Calibration(2, (0.1, 0.2)))
TENSORS = {"turned": np.arange(600, dtype=np.float16).reshape(20, 30).T, "count": np.array(3)}


@pytest.fixture
def path(tmp_path):
    save_model(tmp_path / "model.safetensors", INFO, TENSORS)
    return tmp_path / "model.safetensors"


def test_a_model_comes_back_as_it_was_saved(path):
    info, tensors = open_model(path)
    assert info == INFO
    for name, tensor in TENSORS.items():
        np.testing.assert_array_equal(tensors[name], tensor, strict=True)


def test_a_model_gets_the_permissions_of_any_new_file(path):
    (path.parent / "plain").touch()
    assert path.stat().st_mode == (path.parent / "plain").stat().st_mode


@pytest.mark.parametrize("kept", [0, 0.01, 0.1, 0.999])
def test_a_model_cut_short_gets_one_line(path, run, kept):
    os.truncate(path, int(kept * path.stat().st_size))
    result = run("predict", "--model", path, "examples/chair.obj")
    assert result.code == 1
    assert "cut short" in result.err
    assert result.err.count("\n") == 1


def test_a_newer_format_asks_for_an_upgrade(path):
    with safe_open(path, "numpy") as file:
        stored = json.loads(file.metadata()["pcclass"])
    save_file({}, path, {"pcclass": json.dumps({**stored, "format_version": 99})})
    with pytest.raises(ModelError, match=r"newer format.*upgrade"):
        open_model(path)


def test_other_safetensors_are_told_apart(path):
    save_file({"weight": np.zeros(3)}, path)
    with pytest.raises(ModelError, match="not a pcclass model"):
        open_model(path)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path):
    with pytest.raises(OSError), atomic_path(path) as temporary:
        temporary.write_bytes(b"half")
        raise OSError("disk full")
    assert open_model(path)[0] == INFO
    assert list(path.parent.iterdir()) == [path]


def test_replacing_a_private_file_keeps_it_private(path):
    path.chmod(0o600)
    save_model(path, INFO, TENSORS)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
