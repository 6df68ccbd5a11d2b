"""Exported graphs against PyTorch's answers."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import shapes
import torch
from small_networks import SHRUNK, small_config, small_network

import pcclass
from pcclass.clouds.normalise import Preprocessing, prepare
from pcclass.models.calibration import Calibration
from pcclass.models.export import GRAPH_FILE
from pcclass.models.store import ModelInfo, save_model

LABELS = ("stuhl", "桌子", 'a "b"', "d", "e")
POINTS = 128


def save_network(path, architecture, size, pose="upright"):
    clouds, _ = shapes.labelled_clouds(2, POINTS)
    preprocessing = Preprocessing(POINTS, pose)
    points = torch.tensor(prepare(clouds, Preprocessing(POINTS)).points)
    weights = small_network(architecture, size, points).state_dict()
    config = small_config(architecture, size)
    info = ModelInfo(architecture, config, LABELS, preprocessing, Calibration(temperature=0.5))
    save_model(path, info, {name: tensor.numpy() for name, tensor in weights.items()})
    return path


# Tracing takes seconds, so one test checks everything about a graph.
@pytest.mark.parametrize("kind", SHRUNK, ids="-".join)
def test_the_graph_gives_pytorchs_answers(kind, run, tmp_path, caplog, monkeypatch):
    monkeypatch.delattr(torch.onnx.ops, "symbolic")  # The declared PyTorch 2.6 lacks it.
    model, output = save_network(tmp_path / "m.safetensors", *kind), tmp_path / "m.onnx"
    result = run("export", "--model", model, "-o", output)
    assert (result.code, result.out) == (0, "")
    assert not [record for record in caplog.records if record.levelname == "WARNING"]

    GRAPH_FILE.check(output)  # A second export may replace it.
    graph = onnx.load(output)
    onnx.checker.check_model(graph)
    assert {node.domain for node in graph.graph.node} == {""}
    assert b".py" not in output.read_bytes()
    session = onnxruntime.InferenceSession(output)
    assert tuple(json.loads(session.get_modelmeta().custom_metadata_map["labels"])) == LABELS

    def scores(clouds):
        return session.run(["scores"], {"points": clouds.astype(np.float32)})[0]

    classifier = pcclass.load(model)
    clouds, _ = shapes.labelled_clouds(1, POINTS, seed=1)
    expected = classifier.probabilities(clouds)
    assert np.ptp(expected, axis=0).max() > 0.02
    np.testing.assert_allclose(scores(clouds), expected, atol=1e-3)
    np.testing.assert_allclose(scores(clouds[:1] * 1e20 + 3e20), expected[:1], atol=1e-3)
    np.testing.assert_allclose(scores(clouds.repeat(5, axis=1)), expected, atol=1e-3)
    short = clouds[:2, : POINTS // 2]
    np.testing.assert_allclose(scores(short), classifier.probabilities(short), atol=1e-3)


def test_a_model_that_no_graph_can_stand_for_is_refused(run, tmp_path):
    turning = save_network(tmp_path / "m.safetensors", "point-simp", "lite", pose="any")
    for model, cause in [
        ("point-sim", "is a bank"),
        ("open", "image-text"),
        (turning, "own frame"),
    ]:
        result = run("export", "--model", model, "-o", tmp_path / "m.onnx")
        assert result.code == 2 and cause in result.err
    assert not (tmp_path / "m.onnx").exists()


def test_the_model_file_is_not_written_over(run, tmp_path):
    model = save_network(tmp_path / "m.safetensors", "point-simp", "lite")
    before = model.read_bytes()
    assert run("export", "--model", model, "-o", model).code == 2
    assert model.read_bytes() == before


def test_another_programs_graph_is_not_written_over(run, tmp_path):
    theirs = onnx.helper.make_model(onnx.GraphProto(), producer_name="pytorch").SerializeToString()
    (tmp_path / "m.onnx").write_bytes(theirs)
    assert run("export", "-o", tmp_path / "m.onnx").code == 2
    assert (tmp_path / "m.onnx").read_bytes() == theirs
