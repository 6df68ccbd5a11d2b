"""An architecture is one file and one line of the registry. This file is such a one."""

import json
import sys
import types
from dataclasses import dataclass

import numpy as np
import onnxruntime
import shapes
from torch import nn

import pcclass
from pcclass.models import registry
from pcclass.models.base import Architecture, Network


@dataclass(frozen=True)
class ToyConfig:
    width: int


class Toy(Network):
    def __init__(self, config, class_count):
        super().__init__()
        self.layer = nn.Linear(3, config.width)
        self.head = nn.Sequential(
            nn.BatchNorm1d(config.width), nn.Linear(config.width, class_count)
        )

    def encode(self, points, sample):
        return self.layer(points).relu().amax(1)


ARCHITECTURE = Architecture(Toy, sizes={"small": ToyConfig(width=8)}, paper_recipe={"rate": 0.03})


def test_a_registered_architecture_reaches_every_command(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "toy", types.SimpleNamespace(ARCHITECTURE=ARCHITECTURE))
    monkeypatch.setitem(registry.ARCHITECTURES, "toy", "toy:ARCHITECTURE")
    data, model = shapes.write_folders(tmp_path / "data", 8, 3), tmp_path / "toy.safetensors"

    def succeeds(*arguments):
        result = run(*arguments)
        assert result.code == 0, result.err
        return result.out

    options = "--model toy --set width=32 --recipe paper --epochs 60 --points 128 --device cpu"
    succeeds("train", *options.split(), "--data", data, "-o", model)
    assert json.loads(succeeds("eval", "-m", model, "--data", data, "--json"))["accuracy"] > 0.7

    cloud = shapes.cloud("chair")[:128]
    np.save(tmp_path / "chair.npy", cloud)
    answer = succeeds("predict", "-m", model, "--threshold", 0, tmp_path / "chair.npy")
    assert answer.split("\t")[1] == "chair"

    succeeds("export", "-m", model, "-o", tmp_path / "toy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "toy.onnx")
    (scores,) = session.run(None, {"points": cloud[None].astype(np.float32)})
    np.testing.assert_allclose(scores, pcclass.load(model).probabilities([cloud]), atol=1e-3)

    rows = json.loads(succeeds("bench", "-m", "toy", "--seconds", 0, "--json", "--device", "cpu"))
    assert [row["task"] for row in rows] == ["classify, small", "train, small"]
