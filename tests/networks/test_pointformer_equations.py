"""PointFormer against its paper's equations, written point by point with none of its code."""

import numpy as np
import pytest
import torch
from small_networks import small_network

# Table 5: what L2 sees of a centre i and a neighbour j, in the first block and in the later ones.
FULL = lambda i, j: [*i, *j, *(i - j), np.sum((i - j) ** 2)]  # noqa: E731
EDGE = lambda i, j: [*i, *(i - j)]  # noqa: E731
POSITION_ENCODINGS = {
    "A": (EDGE, EDGE),
    "B": (lambda i, j: [*i, *j, np.sum((i - j) ** 2)], lambda i, j: [*i, *j]),
    "C": (FULL, lambda i, j: [*i, *j, *(i - j)]),
    "D": (FULL, EDGE),
}


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum()


def paper_logits(weights, cloud, encoding, k):
    def layer(x, matrix, norm):
        """A fully connected layer, with the batch norm and leaky ReLU of the authors' code."""
        mean, variance = weights[f"{norm}.running_mean"], weights[f"{norm}.running_var"]
        y = (np.atleast_2d(weights[matrix]) @ x - mean) / np.sqrt(variance + 1e-5)
        y = y * weights[f"{norm}.weight"] + weights[f"{norm}.bias"]
        return np.maximum(y, 0.2 * y)

    def equation_3(query, members, attention, value):
        l1 = layer(query, f"{attention}.query.linear.weight", f"{attention}.query.norm")
        l2 = [layer(x, f"{value}.linear.weight", f"{value}.norm") for x in members]
        l3 = [layer(l1 + each, f"{attention}.direction", f"{attention}.norm")[0] for each in l2]
        return sum(share * each for share, each in zip(softmax(l3), l2, strict=True))

    def equation_4(x, i, block):
        encode = POSITION_ENCODINGS[encoding][block > 0]
        nearest = sorted(x, key=lambda j: np.linalg.norm(i - j))[:k]
        name = f"blocks.{block}"
        return equation_3(i, [encode(i, j) for j in nearest], f"{name}.attention", f"{name}.value")

    x, shortcuts = cloud, []
    for block in range(2):
        x = np.array([equation_4(x, i, block) for i in x])
        shortcuts.append(x)
    query = np.concatenate([cloud.max(0), cloud.mean(0)])
    y = equation_3(query, np.hstack(shortcuts), "global_attention", "value")  # Equation 5
    return weights["head.4.weight"] @ layer(y, "head.0.weight", "head.1") + weights["head.4.bias"]


@pytest.mark.parametrize("encoding", POSITION_ENCODINGS)
def test_pointformer_and_gmpf_follow_the_paper(encoding):
    points = torch.rand(6, 30, 3, generator=torch.Generator().manual_seed(0)) - 0.5
    network = small_network("pointformer", "paper", points, encoding=encoding)
    weights = {name: value.double().numpy() for name, value in network.state_dict().items()}
    with torch.no_grad():
        logits, gmpf = network(points[:1])[0], network(points[:1], scales=(4, 6))[0].exp()

    four, six = (paper_logits(weights, points[0].double().numpy(), encoding, k) for k in (4, 6))
    assert np.abs(four - six).max() > 0.01
    np.testing.assert_allclose(logits, six, atol=2e-4)
    np.testing.assert_allclose(gmpf, (softmax(four) + softmax(six)) / 2, atol=1e-4)
