"""Both networks in both sizes: the fast forms, and what an answer may not depend on."""

import copy
import json

import pytest
import torch
from small_networks import SHRUNK, small_config, small_network

from pcclass.errors import ModelError, UsageError
from pcclass.models import registry
from pcclass.models.base import Joined
from pcclass.models.networks import build_network, network_config, plain_form

ENCODINGS = [("pointformer", "paper", {"encoding": name}) for name in "ABC"]


@pytest.fixture
def points():
    return torch.rand(6, 90, 3, generator=torch.Generator().manual_seed(0)) - 0.5


def training_step(network, points):
    logits = network.train()(points)
    torch.nn.functional.cross_entropy(logits, torch.arange(len(points)) % 5).backward()
    gradients = {name: parameter.grad for name, parameter in network.named_parameters()}
    return logits, gradients, dict(network.named_buffers())


@pytest.mark.parametrize(
    ("architecture", "size", "overrides"), [(*kind, {}) for kind in SHRUNK] + ENCODINGS
)
def test_fast_form_matches_the_papers_equations(architecture, size, overrides, points):
    fast = small_network(architecture, size, points, **overrides)
    plain = copy.deepcopy(fast)
    with plain_form(plain):
        expected = plain(points), training_step(plain, points)
    found = fast(points), training_step(fast, points)
    torch.testing.assert_close(found, expected, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("kind", SHRUNK)
def test_an_answer_depends_on_neither_point_order_nor_batch_mates(kind, points):
    network = small_network(*kind, points)
    with torch.no_grad():
        together = network(points)
        alone = network(points[2:3, torch.randperm(points.shape[1])])
    torch.testing.assert_close(alone[0], together[2], rtol=1e-3, atol=1e-4)
    assert (together[2] - together[3]).abs().max() > 0.01


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", SHRUNK)
def test_mixed_precision_trains_on_lines_and_repeats(kind, dtype, points):
    points[0] = points[0, torch.arange(90) % 2]
    points[1, :, 1:] = 0
    network = small_network(*kind, points).train()
    with torch.autocast("cpu", dtype):
        logits = network(points)
    logits.float().square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_the_lite_stem_ignores_how_often_the_points_are_repeated(points):
    network = small_network("point-simp", "lite", points)
    repeated = points.repeat(1, 3, 1)
    torch.testing.assert_close(network(repeated), network(points), rtol=1e-3, atol=1e-3)


def test_joined_networks_give_the_mean_of_their_logits_and_open_again(points):
    members = [small_network("point-simp", "lite", points) for _ in range(2)]
    torch.nn.init.normal_(members[1].head[0].weight)
    torch.nn.init.normal_(members[1].head[-1].bias)
    expected = (members[0](points) + members[1](points)) / 2

    opened = build_network("point-simp", small_config("point-simp", "lite") | {"members": 2}, 5)
    opened.load_state_dict(Joined(members).state_dict())
    torch.testing.assert_close(opened.eval()(points), expected, rtol=1e-4, atol=1e-4)


def test_gmpf_is_the_mean_softmax_over_graph_sizes(points):
    network = small_network("pointformer", "paper", points)
    each = [network(points, scales=[k]).exp() for k in (3, 6, 9)]
    torch.testing.assert_close(each[1], network(points).softmax(1))
    torch.testing.assert_close(network(points, scales=(3, 6, 9)).exp(), sum(each) / 3)
    assert not torch.allclose(each[0], each[2], atol=1e-3)
    with pytest.raises(UsageError, match="from 1 to 90"):
        network(points, scales=[91])


@pytest.mark.parametrize(("size", "count"), [("paper", 90), ("lite", 24)])
def test_global_attention_is_a_distribution_over_points_of_the_cloud(size, count, points):
    centres, weights = small_network("pointformer", size, points).attention(points)
    assert weights.shape == (6, count)
    torch.testing.assert_close(weights.sum(1), torch.ones(6))
    assert (centres[:, :, None] == points[:, None]).all(3).any(2).all()


def test_point_simp_has_its_papers_parameter_count():
    config = json.loads(json.dumps(network_config("point-simp", "paper")))
    network = build_network("point-simp", config, 40)
    assert round(sum(parameter.numel() for parameter in network.parameters()) / 1e6, 1) == 0.8


@pytest.mark.parametrize(
    ("architecture", "overrides", "cause"),
    [
        ("point-simp", {"depth": 3}, "no setting 'depth'"),
        ("point-simp", {"widths": [20, 32, 48]}, "multiples of 16"),
        ("point-simp", {"widths": [32]}, "one entry a stage"),
        ("point-simp", {"centres": [16, 32, 64]}, "no more than the one before"),
        ("point-simp", {"neighbours": 500}, "fewer points"),
        ("point-simp", {"neighbours": 2.5}, "neighbours must be a value like"),
        ("point-simp", {"stem_radii": [0]}, "stem_radii must be a value like"),
        ("point-simp", {"members": 10**9}, "members"),
        ("pointformer", {"members": 2}, "members"),
        ("pointformer", {"dropout": 1}, "under 1"),
        ("pointformer", {"encoding": "E"}, "one of A, B, C, D"),
        ("pointformer", {"scales": [500]}, "must not exceed"),
    ],
)
def test_a_bad_setting_is_refused_by_name(architecture, overrides, cause):
    with pytest.raises(UsageError, match=cause):
        network_config(architecture, "lite", **overrides)
    with pytest.raises(ModelError, match=cause):
        build_network(architecture, network_config(architecture, "lite") | overrides, 5)


@pytest.mark.parametrize(("architecture", "batch"), [("point-simp", 32), ("pointformer", 36)])
def test_the_papers_recipes_keep_their_batches(architecture, batch):
    assert registry.architecture(architecture).paper_recipe["batch_size"] == batch
