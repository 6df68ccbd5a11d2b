import numpy as np
import pytest
import shapes
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pcclass.clouds.normalise import Preprocessing, prepare
from pcclass.models.networks import build_network, network_config
from pcclass.models.registry import ARCHITECTURES
from pcclass.models.store import open_model
from pcclass.ops.dispatch import use_backend
from pcclass.ops.normalise import normalise
from pcclass.training.augmentation import augment, mix
from pcclass.training.learner import Learner
from pcclass.training.optimisers import orthogonalise
from pcclass.training.recipes import DEFAULT_AUGMENTATION, Augmentation, Recipe, preset
from pcclass.training.run import round_to_half


@pytest.fixture
def clouds():
    torch.manual_seed(0)
    return normalise(torch.tensor(shapes.labelled_clouds(4, 256)[0]))


def test_augmented_clouds_are_normalised_as_inference_would(clouds):
    changed = augment(clouds, Augmentation(1.5, 0, 0.01, 0.9, 0.5, 180), 200).numpy()
    assert min(len(np.unique(cloud, axis=0)) for cloud in changed) < 100
    for ours, theirs in zip(changed, prepare(changed, Preprocessing(200)).points, strict=True):
        np.testing.assert_allclose(np.unique(ours, axis=0), np.unique(theirs, axis=0), atol=1e-5)


@pytest.mark.parametrize(("pose", "mirrors"), [("as-saved", False), ("upright", True)])
def test_only_upright_clouds_are_mirrored_and_none_is_turned(clouds, pose, mirrors):
    tip = torch.tensor([1.0, 1.0, 1.0])
    clouds[:, 0] = 3 * tip
    changed = augment(clouds, DEFAULT_AUGMENTATION[pose].overridden({"dropout": 0}), 256)
    tips = changed[range(12), changed.norm(dim=2).argmax(1)]
    assert (tips[:, 1:] > 0.25).all() and (tips[:, 0] < 0).any() == mirrors


def test_turning_keeps_heights_and_distances(clouds):
    turned = augment(clouds, Augmentation(turn=180), 256)
    for measure in (lambda points: points[..., 1], lambda points: points.norm(dim=2)):
        torch.testing.assert_close(measure(turned).sort().values, measure(clouds).sort().values)
    assert not torch.allclose(turned[..., 0].amax(1), clouds[..., 0].amax(1), atol=0.01)


def test_mixed_targets_are_the_shares_of_the_points(clouds):
    mixed, targets = mix(clouds, torch.eye(12), 0.5)
    shares = (mixed[:, None, :, None, 0] == clouds[None, :, None, :, 0]).any(3).float().mean(2)
    torch.testing.assert_close(shares, targets, atol=0.02, rtol=0)
    assert (targets > 0).sum(1).tolist() == [2] * 6 + [1] * 6


@pytest.mark.parametrize("shape", [(32, 96), (96, 32)])
def test_orthogonalising_evens_out_singular_values(shape):
    matrix = 1e-3 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalise(matrix) @ right.T
    torch.testing.assert_close(values, torch.eye(32), atol=0.35, rtol=0)
    assert not orthogonalise(torch.zeros(shape)).any()


def test_schedules():
    rates = [Recipe(rate=1, warmup=0.2).rate_at(at) for at in (0, 0.2, 0.6, 1)]
    assert rates == pytest.approx([0.05, 1, 0.5, 0])
    paper = preset("paper", "pointformer", "paper", "upright", False)
    rates = [paper.rate_at(at) for at in (0, 1 / 3, 1)]
    assert rates == pytest.approx([0.1, 0.07525, 0.001])


def test_a_value_too_large_for_half_precision_is_kept():
    norm = torch.nn.BatchNorm1d(2)
    norm.running_var[0] = 1e6
    stored = round_to_half(norm)
    assert stored["running_var"][0] == 1e6 and stored["weight"].dtype == np.float16


def small_learner(architecture, recipe):
    network = build_network(architecture, network_config(architecture, "lite"), 3)
    return Learner(network, torch.nn.functional.cross_entropy, recipe, "fp32")


@pytest.mark.parametrize("optimiser", ["muon", "adamw", "adam", "sgd"])
def test_each_step_takes_its_own_rate(clouds, optimiser):
    learner = small_learner("point-simp", Recipe(optimiser=optimiser))
    weights = list(learner.network.parameters())
    for step, rate in enumerate([0.1, 0.0]):
        before = [weight.detach().clone() for weight in weights]
        learner.step((clouds[:3], torch.arange(3)), step, rate)
        same = [
            torch.equal(*pair) for pair in zip(before, weights, strict=True) if pair[0].ndim > 1
        ]
        assert set(same) == {rate == 0}


def test_the_average_follows_the_weights(clouds):
    learner, history = small_learner("point-simp", Recipe(optimiser="adamw", averaging=1)), []
    for step in range(3):
        learner.step((clouds[:3], torch.arange(3)), step, 0.01)
        history.append(learner.network.head[-1].bias.detach().clone())
    assert not torch.equal(history[0], history[1])
    torch.testing.assert_close(learner.averaged.head[-1].bias, torch.stack(history).mean(0))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_step_is_the_same_operations_whatever_its_batch_and_rate(clouds, architecture):
    """What a CUDA graph needs: no value read back, and none that changes held as a constant."""

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            if operation is not torch.ops.aten.fill_.Scalar:  # How a step's rates get in.
                calls[-1].append((str(operation), [a for a in args if isinstance(a, float)]))
            return operation(*args, **kwargs or {})

    learner, calls = small_learner(architecture, Recipe(optimiser="muon")), []
    for step in range(3):
        calls.append([])
        batch = clouds[2 * step : 2 * step + 2], torch.arange(2)
        with use_backend("plain"), Recorder():
            learner.step(batch, step, 0.01 / (step + 1))
    assert calls[1] == calls[2]
    names = {name.split(".")[1] for name, _ in calls[2]}
    assert "_fused_adamw_" in names
    assert not names & {"_local_scalar_dense", "nonzero", "lift_fresh"}


@pytest.mark.cuda
@pytest.mark.parametrize("model", ARCHITECTURES)
@pytest.mark.parametrize("graphs", ["--cuda-graphs", "--no-cuda-graphs"])
def test_training_on_a_card_learns(run, tiny, tmp_path, model, graphs):
    options = ("--epochs=25", "--rate=0.02", "--device=cuda", graphs)
    assert run(*tiny(tmp_path / "m", *options, model=model)).code == 0
    training = open_model(tmp_path / "m")[0].training
    assert (training["device"], training["validation_accuracy"]) == ("cuda", 1.0)
