"""`pcclass bench`: what it runs and reports. No test depends on how fast anything is."""

import json

import pytest
import shapes
import torch

import pcclass
from pcclass.bench import point_sim, stored, timing
from pcclass.ops.cpu import point_sim as kernels


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    for module in (point_sim, stored):
        monkeypatch.setitem(module._BATCHES, "cpu", (2,))
        monkeypatch.setitem(module._PLAIN_BATCHES, "cpu", (1,))
    monkeypatch.setitem(point_sim._SMALL_PLAIN_BATCHES, "cpu", (1,))


def test_point_sim_is_shown_with_the_papers_size_and_both_baselines(run):
    result = run("bench", "--model", "point-sim", "--json", "--seconds", 0, "--device", "cpu")
    assert result.code == 0
    small, like_for_like, paper, _ = rows = json.loads(result.out)
    assert [row["model"] for row in rows[1:]] == ["point-sim", "point-sim-paper", "point-nn"]
    assert "Point-NN" in small["baseline"] and "same size" in like_for_like["baseline"]
    assert small["baseline_clouds_per_second"] == paper["baseline_clouds_per_second"]
    for row in rows:
        assert row["device"] == "cpu" and row["task"].startswith("classify")
        assert row["speedup"] == row["clouds_per_second"] / row["baseline_clouds_per_second"]


def test_a_model_file_is_timed_on_kernels_and_its_baseline_is_not(run, tmp_path, monkeypatch):
    data, bank = shapes.write_folders(tmp_path / "data", 2, 0), tmp_path / "[b]mine.safetensors"
    pcclass.build_bank(data, head="vote", pose="as-saved", output=bank, device="cpu")
    calls, fused = [], kernels._pool
    monkeypatch.setattr(kernels, "_pool", lambda *arrays: (calls.append(1), fused(*arrays)))
    result = run("bench", "--model", bank, "--seconds", 0, "--device", "cpu")
    assert result.code == 0 and bank.name in result.out and "plain PyTorch" in result.out
    assert len(calls) == 16  # Four stages of two clouds, warmed up once and timed once.


def test_an_unknown_model_is_a_wrong_call(run):
    result = run("bench", "--model", "point-simm")
    assert result.code == 2 and "no model named" in result.err and not result.out


def test_the_best_batch_that_fits_is_reported(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])

    def job(clouds):
        if len(clouds) > 4:
            raise torch.cuda.OutOfMemoryError
        clock[0] += {1: 1.0, 2: 0.5, 4: 2.0}[len(clouds)]

    assert timing.Bench("cpu", 1).rate(job, [1, 2, 4, 8]) == (4.0, 2)
