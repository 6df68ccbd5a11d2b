import numpy as np
import pytest
import torch

from pcclass.banks.heads import AppliedHead, ridge, vote
from pcclass.banks.heads import similarity as kernel_module
from pcclass.banks.heads.examples import Examples, even_sample
from pcclass.banks.heads.similarity import Kernel, take


def blobs(sizes, seed=0, spread=1.0, balanced=False):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    centres = torch.randn(len(sizes), 12, generator=torch.Generator().manual_seed(99))
    noise = torch.randn(len(labels), 12, generator=torch.Generator().manual_seed(seed))
    # Channels of very unlike offset and scale, as Point-Sim's are.
    final = (centres[labels] + spread * noise + 5) * torch.logspace(-0.5, 0.5, 12)
    features = {"final": final, "size": torch.zeros(len(labels), 1)}
    return Examples(features, labels, len(sizes), balanced)


def fit_ridge(examples):
    return ridge.fit_ridge(examples, Kernel.fit(examples.features, {"final": 1.5}), 0.05)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Even these few objects then span several blocks."""
    monkeypatch.setattr(kernel_module, "_VALUES_AT_ONCE", 1)
    monkeypatch.setattr(ridge, "_WIDEST_INVERSE", 16)


def test_the_vote_activates_cosines_before_the_product_with_the_labels():
    examples, queries = blobs([200, 200, 200]), blobs([3, 3, 3], seed=1)
    head, _ = vote.fit_vote(examples, use_size=False)
    stored, asked = examples.features["final"].numpy(), queries.features["final"].numpy()
    stored, asked = ((each - stored.mean(0)) / stored.std(0) for each in (stored, asked))
    norms = np.outer(np.linalg.norm(asked, axis=1), np.linalg.norm(stored, axis=1))
    activated = np.exp(-head.kernel.weights["final"] * (1 - asked @ stored.T / norms))
    votes = activated @ np.eye(3)[examples.labels]

    logits, _ = AppliedHead(head, examples.features)(queries.features)
    np.testing.assert_allclose(logits.exp(), votes / votes.sum(1, keepdims=True), atol=0.01)


@pytest.mark.parametrize("name", ["vote", "ridge"])
def test_leave_one_out_equals_really_leaving_one_out(name):
    examples = blobs([60, 50, 40], spread=1.5)
    head, held_out = vote.fit_vote(examples, False) if name == "vote" else fit_ridge(examples)
    for row in (0, 70, 149):
        others = (torch.arange(150) != row).nonzero()[:, 0]
        rest = examples.subset(others)
        refitted = head._replace(support=torch.arange(149), coefficients=rest.one_hot())
        if name == "ridge":
            vectors = head.kernel.embed(rest.features).double()
            gram = (-torch.cdist(vectors, vectors).square() / 2).exp() + 0.05 * torch.eye(149)
            solved = torch.linalg.solve(gram, rest.one_hot().double())
            refitted = refitted._replace(coefficients=solved.float())
        query = take(examples.features, slice(row, row + 1))
        logits, familiarity = AppliedHead(refitted, rest.features)(query)
        np.testing.assert_allclose(held_out.logits[row], logits[0], atol=0.01)
        np.testing.assert_allclose(held_out.familiarity[row], familiarity[0], atol=1e-4)


def test_landmarks_that_are_every_object_give_the_exact_fit(monkeypatch):
    examples = blobs([60, 50, 40], spread=1.5)
    _, exact = fit_ridge(examples)
    monkeypatch.setattr(ridge, "MOST_EXACT", 10)
    _, approximate = fit_ridge(examples)
    np.testing.assert_allclose(approximate.logits, exact.logits, atol=0.1)
    np.testing.assert_allclose(approximate.familiarity, exact.familiarity, atol=1e-4)


def test_few_landmarks_still_classify_and_estimate_their_accuracy(monkeypatch):
    monkeypatch.setattr(ridge, "MOST_EXACT", 10)
    monkeypatch.setattr(ridge, "LANDMARKS", 60)
    examples, queries = blobs([300] * 4, spread=1.5), blobs([300] * 4, seed=1, spread=1.5)
    head, held_out = fit_ridge(examples)
    logits, _ = AppliedHead(head, examples.features)(queries.features)
    accuracy = (logits.argmax(1) == queries.labels).float().mean()
    estimate = (held_out.logits.argmax(1) == examples.labels).float().mean()
    assert len(head.support) == 60
    assert accuracy > 0.8
    assert abs(accuracy - estimate) < 0.04


@pytest.mark.parametrize("name", ["vote", "ridge"])
def test_balance_helps_a_small_class(name):
    def recall(balanced):
        examples = blobs([400, 400, 4], spread=1.2, balanced=balanced)
        head, _ = vote.fit_vote(examples, False) if name == "vote" else fit_ridge(examples)
        logits, _ = AppliedHead(head, examples.features)(blobs([0, 0, 200], 1, 1.2).features)
        return (logits.argmax(1) == 2).float().mean()

    assert recall(balanced=True) > recall(balanced=False) + 0.1


def test_a_sample_keeps_small_classes_whole():
    labels = torch.tensor([0] * 500 + [1] * 3 + [2] * 500)
    assert torch.bincount(labels[even_sample(labels, 43)]).tolist() == [20, 3, 20]
