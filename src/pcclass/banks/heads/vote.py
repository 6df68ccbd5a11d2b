"""The paper's head: each stored object votes for its class with weight exp(-gamma (1 - cosine))."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from pcclass.banks.heads.examples import Examples, Head, HeldOut, squared_errors
from pcclass.banks.heads.similarity import Kernel, Memory, exponentiate, row_blocks
from pcclass.runtime import progress

GAMMAS = (5.0, 8.0, 12.0, 18.0, 27.0, 40.0, 60.0, 100.0, 200.0)
# The weight of absolute size beside that of shape, where size is used.
_SIZE_SHARES = (0.03, 0.3, 3.0)
# Past this many pairs of objects only some are left out, which keeps the time linear.
_MOST_PAIRS = 10**8
_FEWEST_QUERIES = 2000


def vote_logits(log_kernel: Tensor, coefficients: Tensor) -> Tensor:
    """(B, n) and one-hot labels (n, K) -> the logarithm (B, K) of each class's share of votes."""
    return _logits(exponentiate(log_kernel - log_kernel.amax(1, keepdim=True)) @ coefficients)


def vote_shares(examples: Examples) -> Tensor:
    """(n, K): each object's vote, which is larger in a small class."""
    return examples.one_hot(balance=0.5)


def fit_vote(examples: Examples, use_size: bool) -> tuple[Head, HeldOut]:
    """Choose gamma by leave-one-out."""
    queries = examples.testable(max(_MOST_PAIRS // len(examples), _FEWEST_QUERIES))
    coefficients = vote_shares(examples)
    labels, importance = examples.labels[queries], examples.importance(queries)
    mixes = [{"final": 1.0, "size": share} for share in _SIZE_SHARES] if use_size else []

    def trials(mix: dict[str, float]) -> Iterator[tuple[Head, HeldOut]]:
        kernel = Kernel.fit(examples.features, mix)
        votes, nearest = _leave_one_out(
            Memory(kernel.embed(examples.features)), coefficients, queries
        )
        for gamma, logits in zip(GAMMAS, map(_logits, votes), strict=True):
            sharp = replace(kernel, weights={name: gamma * share for name, share in mix.items()})
            losses = squared_errors(logits.exp(), labels)
            head = Head("vote", sharp, torch.arange(len(examples)), coefficients)
            yield head, HeldOut(queries, logits, kernel.similarity(nearest), losses)

    def cost(trial: tuple[Head, HeldOut]) -> float:
        # Mistakes decide; the squared error settles near ties.
        _, held_out = trial
        return float(((held_out.logits.argmax(1) != labels) + 0.1 * held_out.losses) @ importance)

    return min((trial for mix in mixes or [{"final": 1.0}] for trial in trials(mix)), key=cost)


def _logits(votes: Tensor) -> Tensor:
    return (votes / votes.sum(1, keepdim=True) + 1e-6).log()


def _leave_one_out(memory: Memory, coefficients: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """The others' votes (gammas, m, K) for m stored objects, and the nearest's log-kernel (m,)."""
    votes = torch.empty(len(GAMMAS), len(queries), coefficients.shape[1])
    nearest = torch.empty(len(queries))
    with progress.task("Choosing the vote's sharpness", len(queries)) as task:
        for part in row_blocks(len(queries), len(memory)):
            rows = queries[part]
            log_kernel = memory.log_kernel(memory.vectors[rows])
            nearest[part] = log_kernel.scatter_(1, rows[:, None], -torch.inf).amax(1)
            log_kernel -= nearest[part, None]
            scaled = torch.empty_like(log_kernel)
            for index, gamma in enumerate(GAMMAS):
                torch.mul(log_kernel, gamma, out=scaled)
                votes[index, part] = exponentiate(scaled) @ coefficients
            task.advance(len(rows))
    return votes, nearest
