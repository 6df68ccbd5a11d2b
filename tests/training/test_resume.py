import json
import random
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.torch

import pcclass
from pcclass.models.store import open_model, read_info
from pcclass.training import checkpoint, loop
from pcclass.training.checkpoint import load_checkpoint


def interrupt(learner):
    signal.raise_signal(signal.SIGINT)


@pytest.fixture
def stopped(run, tiny, tmp_path, before_step):
    """The arguments of a run that Ctrl-C stopped."""
    arguments = tiny(tmp_path / "m.safetensors", "--epochs", 3)
    before_step(4, interrupt)
    assert run(*arguments).code == 130
    return arguments


def losses(log):
    return [(r["step"], r["loss"]) for r in map(json.loads, log.read_text().splitlines())]


def test_a_run_killed_at_a_random_moment_ends_as_an_unbroken_one(run, tiny, trained, tmp_path):
    output, log = tmp_path / "tiny.safetensors", tmp_path / "tiny.log.jsonl"
    arguments = tiny(output, "--epochs", 25, "--rate", 0.02, "--checkpoint-every", 0.02)
    epochs, delay = random.randint(1, 10), random.uniform(0, 0.03)
    with subprocess.Popen([sys.executable, "-m", "pcclass", *map(str, arguments)]) as process:
        while process.poll() is None and not (
            log.exists() and log.read_text().count("\n") > epochs
        ):
            time.sleep(0.005)
        time.sleep(delay)
        process.kill()
    print(f"killed {delay} s after epoch {epochs + 1}")
    assert not output.exists()

    assert "resuming from epoch" in run(*arguments, "--resume").err
    np.testing.assert_equal(open_model(output)[1], open_model(trained[0])[1])
    assert read_info(output).calibration == read_info(trained[0]).calibration
    assert losses(log) == losses(trained[0].with_name(log.name))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("point-simp", ["--recipe=paper", "--precision=fp32"]),
        ("point-simp", ["--pose=any"]),
        ("pointformer", ["--recipe=paper"]),
        ("pointformer", ["--optimiser=muon", "--augment=mix=0.5", "--augment=turn=180"]),
    ],
)
@pytest.mark.usefixtures("few_strangers")
def test_ctrl_c_loses_no_step(run, tiny, tmp_path, before_step, model, options):
    whole, broken = (tiny(tmp_path / n, "--epochs=3", *options, model=model) for n in "ab")
    run(*whole)
    for step in (3, 8):  # Inside an epoch, and the very last.
        before_step(step, interrupt)
        assert run(*broken, "--resume").code == 130
        assert load_checkpoint(tmp_path / "b.checkpoint").position.step == step + 1
    assert run(*broken, "--resume").code == 0
    np.testing.assert_equal(open_model(tmp_path / "b")[1], open_model(tmp_path / "a")[1])


def test_refusals_leave_the_checkpoint_alone(run, stopped, data, tmp_path):
    saved = (tmp_path / "m.checkpoint").read_bytes()
    changed = shutil.copytree(data, tmp_path / "changed")
    (changed / "chair" / "train" / "2.xyz").unlink()
    for more, cause in [
        ([], "--resume"),
        (["--resume", "--overwrite"], "choose one"),
        (["--resume", "--epochs=4"], "--epochs 3 (now --epochs 4)"),
        (["--resume", "--rate=0.1"], "no --rate (now --rate 0.1)"),
        (["--resume", "--data", changed], "data have changed"),
    ]:
        result = run(*stopped, *more)
        assert result.code == 2 and cause in result.err
    assert (tmp_path / "m.checkpoint").read_bytes() == saved

    moved = shutil.copytree(data, tmp_path / "moved")
    assert "resuming" in run(*stopped, "--resume", "--data", moved).err


def test_a_finished_model_is_replaced_only_when_asked(run, tiny, tmp_path):
    output = tmp_path / "m"
    run(*tiny(output, "--epochs=1"))
    saved = output.read_bytes()
    assert run(*tiny(output, "--epochs=1")).code == 2
    assert run(*tiny(output, "--epochs=2", "--resume")).code == 2
    again = run(*tiny(output, "--epochs=1", "--resume"))
    assert again.code == 0 and "already finished" in again.err
    assert output.read_bytes() == saved
    assert run(*tiny(output, "--epochs=2", "--overwrite")).code == 0
    assert read_info(output).training["epochs"] == 2


def test_a_damaged_or_newer_checkpoint_is_named(run, stopped, tmp_path, monkeypatch):
    path = tmp_path / "m.checkpoint"
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 0)
        assert "newer pcclass" in run(*stopped, "--resume").err
    for content in (path.read_bytes()[:-10], safetensors.torch.save({})):
        path.write_bytes(content)
        result = run(*stopped, "--resume")
        assert result.code == 1 and "damaged" in result.err


def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(run, tiny, tmp_path, before_step):
    arguments = tiny(tmp_path / "m", "--epochs=3", "--checkpoint-every=0")
    before_step(5, lambda learner: next(learner.network.parameters()).data.fill_(np.nan))
    result = run(*arguments)
    assert result.code == 1 and "diverged at step 6" in result.err
    assert not (tmp_path / "m").exists()
    kept = load_checkpoint(tmp_path / "m.checkpoint")
    assert kept.position.step == 5
    assert all(tensor.isfinite().all() for tensor in kept.tensors.values())


def test_the_schedule_fits_a_time_limit_across_a_pause_and_a_resume(
    run, tiny, tmp_path, before_step, monkeypatch
):
    class Clock:
        now = 0

        def monotonic(self):
            self.now += 1
            return self.now

    monkeypatch.setattr(loop, "time", clock := Clock())
    before_step(4, lambda learner: setattr(clock, "now", clock.now + 3600))
    before_step(9, interrupt)
    assert run(*tiny(tmp_path / "m", "--time-limit=1m")).code == 130
    assert "--time-limit" in run(*tiny(tmp_path / "m", "--resume")).err
    assert run(*tiny(tmp_path / "m", "--time-limit=40s", "--resume")).code == 0

    records = [json.loads(line) for line in (tmp_path / "m.log.jsonl").read_text().splitlines()]
    rates = [record["rate"] for record in records]
    assert records[-1]["seconds"] == 40 and 30 <= records[-1]["step"] < 40
    assert rates == sorted(set(rates), reverse=True) and rates[-1] == 0


def test_a_second_run_with_one_name_is_refused_while_the_first_goes_on(
    run, tiny, data, tmp_path, before_step
):
    refusals = []

    def second_runs(learner):
        for name, more in [("m", {"overwrite": True}), ("m.safetensors", {"resume": True})]:
            with pytest.raises(pcclass.UsageError, match="another run") as refusal:
                pcclass.train("point-simp", data=data, output=tmp_path / name, **more)
            refusals.append(refusal)

    arguments = tiny(tmp_path / "m", "--epochs=1")
    before_step(1, second_runs)
    assert run(*arguments).code == 0 and len(refusals) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "m.log.jsonl"]


def test_a_model_that_appears_during_a_run_stays_and_so_does_the_run(
    run, tiny, trained, tmp_path, before_step
):
    output, arguments = tmp_path / "m", tiny(tmp_path / "m", "--epochs=1")
    before_step(1, lambda learner: shutil.copy(trained[0], output))
    for more in ([], ["--resume"]):
        result = run(*arguments, *more)
        assert result.code == 2 and "written by something else" in result.err
    assert output.read_bytes() == trained[0].read_bytes()
    output.rename(tmp_path / "other")
    assert "resuming from epoch 1" in run(*arguments, "--resume").err
    assert read_info(output).training["epochs"] == 1


@pytest.mark.parametrize("name", ["m.safetensors", "m.log.jsonl", "m.checkpoint", "curves.png"])
def test_even_overwrite_spares_a_file_that_pcclass_did_not_write(run, tiny, tmp_path, name):
    (mine := tmp_path / name).write_text('{"epoch": 1, "loss": 0.5}\n')
    more = ("--epochs=1", "--overwrite", "--plot", tmp_path / "curves.png")
    result = run(*tiny(tmp_path / "m.safetensors", *more))
    assert result.code == 2 and f"{mine} exists and is not" in result.err
    assert list(tmp_path.iterdir()) == [mine] and "0.5" in mine.read_text()
