"""Each of the networks' CPU kernels against its plain twin, gradients included."""

import copy

import pytest
import torch

import pcclass
from pcclass.ops import attention, edges, groups
from pcclass.ops.batch_norm import batch_norm
from pcclass.ops.dispatch import use_backend
from pcclass.ops.feature_neighbours import nearest_features
from pcclass.ops.moments import local_moments
from pcclass.ops.sampling import gather

# Clouds, centres, points, neighbours, width.
SHAPES = [(3, 7, 21, 5, 32), (1, 1, 2, 2, 16), (2, 33, 40, 19, 80)]


def arguments(operation, batch, centres, points, k, width):
    """Random arguments, of which the differentiable ones require gradients."""
    torch.manual_seed(0)

    def leaf(*shape):
        return torch.randn(*shape, requires_grad=True)

    def weigh(scores):
        return (scores / width**0.5).softmax(-1)

    index = torch.randint(points, (batch, centres, k))
    graph = [leaf(batch, centres, width), leaf(batch, points, width), index]
    waves = torch.tensor(groups.wave_table(width, 10, 100, interleaved=True))
    return {
        edges.edge_max: graph,
        edges.edge_moments: graph,
        edges.edge_scores: [*graph, leaf(width)],
        edges.edge_mix: [*graph, leaf(batch, centres, k)],
        attention.edge_attention: [*graph, leaf(width), weigh],
        attention.attention_pool: [leaf(batch, centres, k, width), leaf(width), weigh],
        groups.edge_geometry: [*graph, torch.randn(*index.shape, 3), waves],
        groups.squash_attend: [leaf(batch, k, width)],
        groups.max_and_mean: [leaf(batch, centres, k, width)],
    }[operation]


def outputs_and_gradients(operation, values, backend):
    with use_backend(backend):
        output = operation(*values)
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    leaves = [value for value in values if getattr(value, "requires_grad", False)]
    return output, *torch.autograd.grad(output, leaves, weights)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "operation",
    [
        edges.edge_max,
        edges.edge_moments,
        attention.edge_attention,
        attention.attention_pool,
        groups.edge_geometry,
        groups.squash_attend,
        groups.max_and_mean,
    ],
)
def test_kernel_matches_its_twin_with_gradients(operation, shape):
    values = arguments(operation, *shape)
    expected = outputs_and_gradients(operation, values, "plain")
    found = outputs_and_gradients(operation, values, "cpu")
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def relative_error(found, expected):
    return (found.float() - expected).norm() / expected.norm()


@pytest.mark.parametrize(
    "operation", [attention.attention_pool, groups.edge_geometry, groups.max_and_mean]
)
def test_a_kernel_in_bfloat16_is_its_twin_up_to_rounding(operation):
    first, *rest = arguments(operation, *SHAPES[-1])
    first = first.detach().bfloat16().requires_grad_()
    expected = outputs_and_gradients(operation, [first.float(), *rest], "plain")
    with torch.autocast("cpu", torch.bfloat16):
        found = outputs_and_gradients(operation, [first, *rest], "cpu")
    assert max(map(relative_error, found, expected)) < 0.01


def normalised(backend, rows, norm, slope, shortcut):
    norm = copy.deepcopy(norm)

    def operation(rows, shortcut, *parameters):
        return batch_norm(rows, norm, slope, shortcut)

    found = outputs_and_gradients(operation, [rows, shortcut, *norm.parameters()], backend)
    return *found, *(buffer.float() for buffer in norm.buffers())


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-3), (torch.bfloat16, 0.01)])
@pytest.mark.parametrize(("slope", "has_shortcut"), [(None, False), (0, True), (0.2, False)])
@pytest.mark.parametrize("shape", [(8200, 64), (13_106, 40), (8720, 61)])
def test_batch_norm_matches_its_twin(shape, slope, has_shortcut, dtype, error):
    torch.manual_seed(0)
    norm = torch.nn.BatchNorm1d(shape[1])
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    rows = (torch.randn(shape) + 3 * torch.randn(shape[1])).to(dtype).requires_grad_()
    shortcut = torch.randn(shape).to(dtype).requires_grad_() if has_shortcut else None

    expected = normalised("plain", rows.float(), norm, slope, shortcut)
    found = normalised("cpu", rows, norm, slope, shortcut)
    assert found[0].dtype == dtype
    assert max(map(relative_error, found, expected)) < error


@pytest.mark.parametrize(
    ("count", "momentum", "training"), [(8721, 0.1, True), (8720, None, True), (8720, 0.1, False)]
)
def test_batch_norm_leaves_odd_counts_and_unusual_norms_to_its_twin(count, momentum, training):
    rows = torch.randn(count, 61, requires_grad=True)
    norm = torch.nn.BatchNorm1d(61, momentum=momentum).train(training)
    found, expected = (normalised(each, rows, norm, 0, None) for each in ("cpu", "plain"))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_batch_norm_depends_on_neither_a_large_mean_nor_the_thread_count():
    torch.manual_seed(0)
    rows, norm = torch.randn(16_384, 32), torch.nn.BatchNorm1d(32)
    pcclass.set_threads(1)
    alone = batch_norm(rows + 3000, norm, None)
    torch.testing.assert_close(alone, norm(rows), rtol=0, atol=2e-3)
    pcclass.set_threads(3)
    assert torch.equal(batch_norm(rows + 3000, norm, None), alone)


def test_a_width_that_the_kernels_would_overrun_is_refused():
    with pytest.raises(ValueError, match="multiple of 16"):
        groups.squash_attend(torch.ones(1, 4, 20))


@pytest.mark.parametrize("backend", ["plain", "cpu"])
@pytest.mark.parametrize("count", [1, 37])
def test_local_moments_are_weighted_sums(backend, count):
    torch.manual_seed(0)
    points = torch.rand(2, 101, 3) - 0.5
    centres = points[:, :count]
    weights = (1 - torch.cdist(centres.double(), points.double()) ** 2 / 0.3**2).relu() ** 2
    x, y, z = points.double().unbind(-1)
    powers = torch.stack([x**0, x, y, z, x * x, y * y, z * z, x * y, y * z, z * x], -1)
    with use_backend(backend):
        found = local_moments(centres, points, 0.3)
    torch.testing.assert_close(found, (weights @ powers).float(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("backend", ["plain", "cpu"])
@pytest.mark.parametrize(
    ("count", "width", "k"), [(50, 3, 7), (64, 48, 20), (5, 16, 5), (333, 3, 20), (130, 16, 4)]
)
def test_nearest_features_are_the_nearest_even_among_repeats(backend, count, width, k):
    torch.manual_seed(0)
    features = torch.randn(2, count, width)
    features[1] = features[1, torch.randint(count // 2, (count,))]
    with use_backend(backend):
        index = nearest_features(features, k)
    distances = (gather(features, index) - features[:, :, None]).norm(dim=-1).sort().values
    expected = (features[:, None] - features[:, :, None]).norm(dim=-1).sort().values[..., :k]
    torch.testing.assert_close(distances, expected)
    assert (index.sort().values.diff() > 0).all()


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e30])
@pytest.mark.parametrize("count", [21, 150])
def test_features_of_a_diverged_run_still_give_valid_indices(value, count):
    features = torch.randn(1, count, 16)
    features[0, 3:] = value
    index = nearest_features(features, 6)
    assert index.min() >= 0 and index.max() < count
