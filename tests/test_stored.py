"""Files that users keep open in every later release, and give the answers that they gave.

A failure here is mended in the code. The files under stored/ are never made again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import pcclass
from pcclass.models import store
from pcclass.training import checkpoint

STORED = Path(__file__).with_name("stored")


def each(pattern):
    paths = sorted(STORED.glob(f"version-*/{pattern}"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}/{p.stem}")


def queries(path):
    with np.load(path.with_name("queries.npz")) as arrays:
        return arrays["points"].astype(np.float32), arrays["labels"].tolist()


def predict(model, clouds):
    """The up axis is given, because finding it takes the bundled model, which may change."""
    up = "y" if model.info.preprocessing.pose == "upright" else None
    return list(model.predict_many(clouds, up=up))


def test_the_current_format_versions_are_stored():
    assert list(STORED.glob(f"version-{store.FORMAT_VERSION}/*.safetensors"))
    assert list(STORED.glob(f"version-{checkpoint.FORMAT_VERSION}/*.checkpoint"))


@each("*.safetensors")
def test_a_model_gives_the_answers_that_it_gave(path):
    gave = json.loads(path.with_suffix(".json").read_text())
    model, (clouds, _) = pcclass.load(path, device="cpu"), queries(path)

    # Raw scores show a change that a confidence near 1 would hide.
    scores = model.scores(clouds)
    for now, before in [(scores.logits, "logits"), (scores.familiarity, "raw_familiarity")]:
        np.testing.assert_allclose(now, gave[before], atol=0.005 * np.ptp(gave[before]))

    answers = predict(model, clouds)
    assert [answer.label for answer in answers] == gave["labels"]
    for field in ("confidence", "familiarity"):
        assert [getattr(a, field) for a in answers] == pytest.approx(gave[field], abs=0.01)


@each("*-bank.safetensors")
def test_a_bank_knows_its_objects_and_takes_more(path, run, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(path.parent, tmp_path / "copy"))
    clouds, labels = queries(path)
    tall = clouds * np.float32([1, 4, 1])
    np.savez("tall.npz", points=tall, labels=["tower"] * len(tall))

    def add(data):
        result = run("build-bank", "--add", "--data", data, "-o", path.name, "--json")
        assert result.code == 0, result.err
        return json.loads(result.out)["objects"]

    count = store.read_info(path).training["objects"]
    assert add("few.npz") == count
    assert add("tall.npz") == count + len(tall)
    answers = predict(pcclass.load(path.name), [*clouds, *tall])
    assert [answer.top[0].label for answer in answers] == labels + ["tower"] * len(tall)


@each("*.checkpoint")
def test_a_checkpoint_resumes(path, run, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(path.parent, tmp_path / "copy"))
    before = checkpoint.load_checkpoint(path).position.records

    result = run(*path.with_suffix(".txt").read_text().split(), "--device=cpu", "--resume")

    assert result.code == 0, result.err
    log = [json.loads(line) for line in Path(f"{path.stem}.log.jsonl").read_text().splitlines()]
    assert log[: len(before)] == before
    # Steps round differently on other CPUs, so only the level of the loss is held.
    first, last = before[0]["loss"], before[-1]["loss"]
    assert max(record["loss"] for record in log[len(before) :]) < (first + last) / 2
    clouds, labels = queries(path)
    answers = predict(pcclass.load(f"{path.stem}.safetensors"), clouds)
    assert [answer.top[0].label for answer in answers] == labels
