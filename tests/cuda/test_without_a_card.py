"""What can be known of the CUDA path on any machine.

Triton chooses its interpreter when a kernel is defined, so whatever defines one gets a process.
"""

import json
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import pcclass.ops
from pcclass.errors import PcclassError
from pcclass.ops import cuda, dispatch, sampling
from pcclass.runtime.devices import choose_device
from pcclass.runtime.distributed import process_group

HERE = Path(__file__).parent
OPS = Path(pcclass.ops.__file__).parent


def python(*arguments, **variables):
    pytest.importorskip("triton")
    command, environment = [sys.executable, *map(str, arguments)], os.environ | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_kernel_matches_its_twin_in_the_interpreter():
    options = "-q", "-p", "no:cacheprovider", "-W", "ignore::RuntimeWarning"
    report = python("-m", "pytest", HERE / "test_kernels.py", *options, TRITON_INTERPRET="1")
    assert " passed" in report and "skipped" not in report


def test_every_kernel_compiles_for_sm_80_and_sm_90_without_spilling(tmp_path):
    script = HERE.parent.parent / "tools" / "compile_kernels.py"
    report = python(script, 80, 90, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))
    rows = [json.loads(line) for line in report.splitlines()]
    defined = {
        f"{path.stem}.{name}"
        for path in (OPS / "cuda").glob("*.py")
        for name in re.findall(r"^@kernel\ndef (\w+)", path.read_text(), re.MULTILINE)
    }
    for capability in (80, 90):
        assert {row["kernel"] for row in rows if row["capability"] == capability} == defined
    assert [row for row in rows if row["stack"] or row["shared"] > 48 * 1024] == []
    # A fused multiply-add would round distances otherwise than the twins do, and move ties.
    fused = {row["kernel"] for row in rows if row["fused_multiply_adds"]}
    assert fused and not fused & {"sampling._sample", "neighbours._search"}


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_an_operation_has_a_kernel_unless_it_is_listed(backend):
    def defines(path, name):
        return path.exists() and re.search(rf"^(def {name}\(|{name} = )", path.read_text(), re.M)

    lacking = {
        name
        for path in OPS.glob("*.py")
        for name in re.findall(r"^@with_kernels\ndef (\w+)", path.read_text(), re.MULTILINE)
        if not defines(OPS / backend / path.name, name)
    }
    assert lacking == dispatch.LEFT_TO_PYTORCH[backend]


def test_a_missing_kernel_is_an_error_and_not_its_twin():
    def doubled(values):
        return 2 * values

    doubled.__module__ = "pcclass.ops.groups"
    with pytest.raises(AttributeError, match="doubled"):
        dispatch.with_kernels(doubled)(torch.ones(1))


@pytest.fixture
def fresh_dispatch(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    caches = cuda.triton_is_usable, dispatch._implementation
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


def sample_as_on_a_card():
    with dispatch.use_backend("cuda"):
        return sampling.farthest_points(torch.tensor([[[0.0, 0, 0], [1, 0, 0], [5, 0, 0]]]), 2)


def test_without_triton_cuda_quietly_runs_the_twins(fresh_dispatch, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert sample_as_on_a_card().tolist() == [[2, 0]]
    assert not caplog.records


def no_compiler():
    raise RuntimeError("Failed to find C compiler")


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (no_compiler, "C compiler"),
        (lambda: SimpleNamespace(backend="cuda", arch=61), "capability 7.5"),
        (lambda: SimpleNamespace(backend="hip", arch="gfx942"), "NVIDIA"),
    ],
)
def test_an_unusable_triton_runs_the_twins_and_says_why(
    fresh_dispatch, monkeypatch, caplog, target, cause
):
    pytest.importorskip("triton")
    driver = SimpleNamespace(active=SimpleNamespace(get_current_target=target))
    monkeypatch.setattr(import_module("triton.runtime"), "driver", driver)
    assert sample_as_on_a_card().tolist() == [[2, 0]]
    assert cause in caplog.text


@pytest.mark.parametrize("command", [["bench"], ["train", "--model", "point-simp"]])
def test_asking_for_an_absent_card_gets_one_clear_line(run, monkeypatch, command):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    result = run(*command, "--device", "cuda")
    assert result.code == 1 and result.err.count("\n") == 1
    assert "CUDA was asked for" in result.err and "--device cpu" in result.err
    assert choose_device("auto") == "cpu"


def test_more_processes_than_cards_are_refused(monkeypatch):
    for name, value in {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(PcclassError, match="its own GPU"), process_group("cuda"):
        pass
