"""The whole product on a real card."""

import copy

import numpy as np
import pytest
import shapes
import torch
from small_networks import SHRUNK, small_config, small_network

import pcclass
from pcclass.banks import build_bank
from pcclass.models.point_sim import CONFIGS, PointSim
from pcclass.ops.groups import max_and_mean
from pcclass.runtime.devices import CLOUDS_THAT_REPAY_CUDA, choose_device
from pcclass.training import train
from pcclass.training.cuda_graph import EAGER_CALLS, Replayed
from pcclass.training.learner import Learner
from pcclass.training.recipes import Recipe

pytestmark = pytest.mark.cuda
CARD = "cuda"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return shapes.write_folders(tmp_path_factory.mktemp("data") / "furniture", train=8)


@pytest.fixture(scope="module")
def clouds():
    return shapes.labelled_clouds(4, seed=5)[0]


def agreed_labels(model, clouds):
    """Indices of the labels that a model gives alike on the CPU and on the card."""
    on_cpu, on_card = (pcclass.load(model, device=d).probabilities(clouds) for d in ("cpu", CARD))
    np.testing.assert_allclose(on_card, on_cpu, atol=0.02)
    assert on_card.argmax(1).tolist() == on_cpu.argmax(1).tolist()
    return on_card.argmax(1)


def test_auto_takes_the_card_for_large_jobs_alone(clouds):
    assert (choose_device("auto"), choose_device("auto", 1)) == (CARD, "cpu")
    model = pcclass.load()
    label = model.predict(clouds[0]).label
    assert model.device == "cpu"
    answers = model.predict_many([clouds[0]] * CLOUDS_THAT_REPAY_CUDA)
    assert next(answers).label == label and model.device == CARD


@pytest.mark.parametrize("model", ["default", "point-simp", "pointformer"])
def test_bundled_models_give_the_same_labels(model, clouds):
    agreed_labels(model, clouds)


@pytest.mark.parametrize(("head", "pose"), [("vote", "as-saved"), ("ridge", "any"), (None, None)])
@pytest.mark.parametrize("built_on", ["cpu", CARD])
def test_banks_move_both_ways(data, clouds, tmp_path, head, pose, built_on):
    output = tmp_path / "bank.safetensors"
    build_bank(data, head=head, pose=pose, size=False, output=output, device=built_on)
    assert agreed_labels(output, clouds).tolist() == [0, 1, 2] * 4


@pytest.mark.parametrize(
    ("architecture", "size", "pose", "trained_on"),
    [
        *((*network, "as-saved", CARD) for network in SHRUNK),
        ("point-simp", "lite", "any", CARD),
        ("point-simp", "lite", "as-saved", "cpu"),
    ],
)
def test_weights_move_both_ways(data, clouds, tmp_path, architecture, size, pose, trained_on):
    recipe = {"epochs": 20, "batch_size": 8, "points": 128, "rate": 0.02, "optimiser": "muon"}
    network = {"size": size, "settings": small_config(architecture, size), "pose": pose}
    output = tmp_path / "network.safetensors"
    trained = train(architecture, data=data, output=output, device=trained_on, **network, **recipe)
    log = trained.read_log()
    assert log[-1]["loss"] < 0.9 * log[0]["loss"]
    agreed_labels(output, clouds)


@pytest.mark.parametrize(("architecture", "size"), SHRUNK)
def test_replayed_steps_follow_eager_ones(clouds, architecture, size):
    points = torch.from_numpy(clouds[:, :64])
    network = small_network(architecture, size, points).to(CARD)
    points, labels = points.to(CARD), torch.arange(len(points), device=CARD) % 3

    def losses(cuda_graphs):
        loss, recipe = torch.nn.functional.cross_entropy, Recipe(optimiser="sgd")
        learner = Learner(copy.deepcopy(network), loss, recipe, "fp32", cuda_graphs)
        # Batches and rates differ, so a graph that froze either would drift.
        batches = ((points[step : step + 6], labels[step : step + 6]) for step in range(7))
        return [learner.step(batch, n, 1e-3 * n).item() for n, batch in enumerate(batches)]

    np.testing.assert_allclose(losses(True), losses(False), rtol=5e-3)


def test_point_sim_can_be_captured(clouds):
    pytest.importorskip("triton")
    model, points = PointSim(CONFIGS["point-sim"]), torch.from_numpy(clouds).to(CARD)
    replayed = Replayed(model)
    for cloud in points[: EAGER_CALLS + 2, None]:
        assert torch.equal(replayed(cloud), model(cloud))


def test_offsets_past_32_bits():
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB on the card")
    groups = torch.zeros(2**17 + 1, 64, 256, dtype=torch.bfloat16, device=CARD)
    groups[-1, 5] = 64
    assert max_and_mean(groups)[-1].tolist() == [[64] * 256, [1] * 256]
