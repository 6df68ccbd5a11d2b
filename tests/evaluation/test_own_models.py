"""`eval` on a researcher's own module, function or ONNX file."""

import json
import sys

import numpy as np
import onnx
import onnx.parser
import pytest
import shapes
import torch

import pcclass
from pcclass.models.pretrained import load_network

# The mean squares along x, y and z of a chair, a shelf and a table, in the unit sphere.
TYPICAL = np.float32([[0.08, 0.13, 0.09], [0.08, 0.28, 0.01], [0.24, 0.03, 0.08]])


class Proportions(torch.nn.Module):
    """Names the class of the nearest proportions, as long as its dropout is off."""

    def __init__(self):
        super().__init__()
        self.typical = torch.nn.Parameter(torch.tensor(TYPICAL, dtype=torch.float64))
        self.dropout, self.frozen = torch.nn.Dropout(0.99), torch.nn.BatchNorm1d(1).eval()

    def forward(self, points):
        assert points.shape[1:] == (1024, 3) and not torch.is_grad_enabled()
        torch.rand(1)
        return -50 * torch.cdist(self.dropout(points.square().mean(1)), self.typical), "more"


def write_graph(path, shape, axis):
    """The same classifier, ending in a softmax."""
    weights = ",".join(map(str, (100 * TYPICAL.T).ravel()))
    biases = ",".join(map(str, -50 * np.square(TYPICAL).sum(1)))
    graph = onnx.parser.parse_model(f"""
    <ir_version: 8, opset_import: ["": 13]>
    graph (float[{shape}] cloud) => (float[?, 3] scores)
    <float[3, 3] weights = {{{weights}}}, float[3] biases = {{{biases}}}> {{
        squares = Mul (cloud, cloud)
        means = ReduceMean <axes = [{axis}], keepdims = 0> (squares)
        logits = Gemm (means, weights, biases)
        scores = Softmax (logits)
    }}""")
    onnx.save(graph, path)
    return path


def test_a_module_is_tested_in_evaluation_mode_and_left_as_it_was(folders):
    module, state = Proportions(), torch.get_rng_state()
    assert pcclass.evaluate(module, folders).accuracy == 1
    assert (module.dropout.training, module.frozen.training) == (True, False)
    assert torch.equal(state, torch.get_rng_state())
    assert pcclass.evaluate(module, folders, rotate="z-up").accuracy < 1


def test_a_module_meets_the_same_changed_clouds_as_our_own_networks(pointformer, folders):
    conditions = {"rotate": "so3", "corrupt": "noise:0.05", "seed": 2}
    ours = pcclass.evaluate(pointformer, folders, **conditions)
    module = load_network(pointformer)
    theirs = pcclass.evaluate(module, folders, input_points=256, **conditions)
    np.testing.assert_allclose(theirs.confidence, ours.confidence, rtol=1e-4)


def test_labels_give_the_order_of_a_functions_scores(folders):
    def backwards(points):
        return -np.abs(np.square(np.asarray(points)).mean(1)[:, None] - TYPICAL[::-1]).sum(2)

    assert pcclass.evaluate(backwards, folders).accuracy == pytest.approx(1 / 3)
    assert pcclass.evaluate(backwards, folders, labels=shapes.CLASSES[::-1]).accuracy == 1


@pytest.mark.parametrize(("shape", "axis"), [("B, N, 3", 1), ("1, 3, 512", 2), ("4, 300, 3", 1)])
def test_an_onnx_file_is_fed_as_its_input_asks(run, folders, tmp_path, shape, axis):
    graph = write_graph(tmp_path / "own.onnx", shape, axis)
    summary = json.loads(run("eval", "--model", graph, "--data", folders, "--json").out)
    assert (summary["model"], summary["count"], summary["accuracy"]) == ("own.onnx", 6, 1)
    assert pcclass.evaluate(graph, folders).confidence.min() > 0.6  # A second softmax gives 0.58.


def test_the_command_takes_a_network_from_a_script(run, folders, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (script := tmp_path / "mine.py").write_text(
        "import torch\nprint('loading')\nmodel = lambda points: torch.eye(2)[[1] * len(points)]\n"
    )
    options = "--data", folders, "--labels", "chair,table", "--json"
    summary = json.loads(run("eval", "--model", f"{script}:model", *options).out)
    assert (summary["accuracy"], summary["left_out"]) == (0.5, {"shelf": 2})
    for model in (script, f"{script}:other", f"{script}:torch"):
        assert run("eval", "--model", model, *options).code == 2


@pytest.mark.parametrize(
    ("scores", "cause"),
    [(np.zeros((1, 40)), "--labels"), (np.full((1, 3), np.nan), "NaN"), ({"logits": 1}, "dict")],
)
def test_scores_of_another_form_are_named(folders, scores, cause):
    with pytest.raises(pcclass.ModelError, match=cause):
        pcclass.evaluate(lambda points: scores, folders)


def test_an_onnx_file_that_does_not_fit_gets_one_line(run, folders, tmp_path):
    (tmp_path / "text.onnx").write_text("not a graph")
    write_graph(tmp_path / "wide.onnx", "B, N, 6", 1)
    for name in ("text.onnx", "wide.onnx", "missing.onnx"):
        result = run("eval", "--model", tmp_path / name, "--data", folders)
        assert result.code == 1 and name in result.err and result.err.count("\n") == 1
