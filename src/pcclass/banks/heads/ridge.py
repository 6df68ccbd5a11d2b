"""Kernel ridge regression onto one-hot labels, with leave-one-out in closed form."""

import torch
from torch import Tensor

from pcclass.banks.heads.examples import Examples, Head, HeldOut, even_sample, squared_errors
from pcclass.banks.heads.similarity import Kernel, Memory, exponentiate, row_blocks, take
from pcclass.runtime import progress

# An exact fit takes cubic time and two n x n matrices; past this count, landmarks stand in.
MOST_EXACT = 16_000
LANDMARKS = 4096
_MOST_HELD_OUT = 5000
# Class scores lie near 0 to 1; this makes them logits at a temperature near 1.
SHARPNESS = 10.0
_BALANCE = 0.4
_JITTER = 1e-3
_WIDEST_INVERSE = 512


def ridge_logits(log_kernel: Tensor, coefficients: Tensor) -> Tensor:
    """(B, s), (s, K) -> (B, K)."""
    return SHARPNESS * (exponentiate(log_kernel.clone()) @ coefficients)


def fit_ridge(examples: Examples, kernel: Kernel, regularisation: float) -> tuple[Head, HeldOut]:
    """Solve for the coefficients, with settings that are already chosen."""
    targets = examples.one_hot(_BALANCE)
    if len(examples) <= MOST_EXACT:
        support, rows = torch.arange(len(examples)), examples.testable(MOST_EXACT)
        with progress.task("Solving the ridge head"):
            gram, nearest = _gram(Memory(kernel.embed(examples.features)))
            coefficients, scores = solve_exactly(gram, targets, regularisation)
        scores, nearest = scores[rows], nearest[rows]
    else:
        support, rows = even_sample(examples.labels, LANDMARKS), examples.testable(_MOST_HELD_OUT)
        coefficients, scores, nearest = _solve_on_landmarks(
            examples, targets, kernel, regularisation, support, rows
        )
    # The loss is that of plain one-hot targets, whatever the balance.
    losses = squared_errors(scores / targets.amax(0).clamp(min=1e-6), examples.labels[rows])
    held_out = HeldOut(rows, SHARPNESS * scores, kernel.similarity(nearest), losses)
    return Head("ridge", kernel, support, coefficients, regularisation), held_out


def solve_exactly(gram: Tensor, targets: Tensor, regularisation: float) -> tuple[Tensor, Tensor]:
    """The coefficients (n, K), and the scores (n, K) that each object gets when it is left out.

    Reads the lower triangle of `gram` (n, n), and overwrites it.
    """
    gram.diagonal().add_(regularisation)
    # LAPACK works by columns, so in the transposed view it needs no copy.
    torch.linalg.cholesky(gram.T, upper=True, out=gram.T)
    inverse = _invert_lower(gram)
    coefficients = inverse.T @ (inverse @ targets)
    diagonal = sum(inverse[rows].square().sum(0) for rows in row_blocks(*inverse.shape))
    return coefficients, targets - coefficients / torch.as_tensor(diagonal)[:, None]


def _invert_lower(lower: Tensor) -> Tensor:
    """Invert a lower triangular matrix in place, by halves. PyTorch has no call for this."""
    if len(lower) <= _WIDEST_INVERSE:
        return lower.copy_(torch.linalg.solve_triangular(lower, torch.eye(len(lower)), upper=False))
    half = len(lower) // 2
    first, corner, second = lower[:half, :half], lower[half:, :half], lower[half:, half:]
    corner.copy_(torch.linalg.solve_triangular(first, corner, upper=False, left=False))
    corner.copy_(torch.linalg.solve_triangular(second, corner, upper=False)).neg_()
    _invert_lower(first)
    _invert_lower(second)
    return lower


def _gram(memory: Memory) -> tuple[Tensor, Tensor]:
    """The lower triangle of the (n, n) kernel, and each object's (n,) log-kernel to its nearest."""
    gram, nearest = torch.zeros(len(memory), len(memory)), torch.full((len(memory),), -torch.inf)
    for rows in row_blocks(*gram.shape):
        earlier = slice(rows.stop)
        log_kernel = memory.log_kernel(memory.vectors[rows], earlier)
        log_kernel.diagonal(rows.start).fill_(-torch.inf)
        nearest[rows] = log_kernel.amax(1)
        nearest[earlier] = nearest[earlier].maximum(log_kernel.amax(0))
        gram[rows, earlier] = exponentiate(log_kernel)
    return gram.fill_diagonal_(1), nearest


def _solve_on_landmarks(
    examples: Examples,
    targets: Tensor,
    kernel: Kernel,
    regularisation: float,
    landmarks: Tensor,
    held_out: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Nystrom's method: fit every object, but only by kernels centred on the s `landmarks`.

    Returns the coefficients (s, K), and for the m rows `held_out` their leave-one-out scores
    (m, K) and log-kernel (m,) to the nearest other landmark.
    """
    memory = Memory(kernel.embed(take(examples.features, landmarks, kernel.weights)))
    among_landmarks = _gram(memory)[0].double()
    among_landmarks.diagonal().add_(_JITTER)
    factor = torch.linalg.cholesky(among_landmarks).float()

    def project(rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        # Whitening first keeps the normal equations solvable in float32.
        log_kernel = memory.log_kernel(kernel.embed(take(examples.features, rows, kernel.weights)))
        values = exponentiate(log_kernel.clone())
        return torch.linalg.solve_triangular(factor, values.T, upper=False), log_kernel

    normal = regularisation * torch.eye(len(landmarks), dtype=torch.float64)
    moments = torch.zeros(len(landmarks), targets.shape[1], dtype=torch.float64)
    with progress.task("Solving the ridge head", len(examples)) as task:
        for rows in row_blocks(len(examples), len(landmarks)):
            whitened, _ = project(rows)
            for band in row_blocks(len(landmarks), 2 * len(landmarks)):
                normal[band, : band.stop] += whitened[band] @ whitened[: band.stop].T
            moments += whitened @ targets[rows]
            task.advance(whitened.shape[1])
    root = torch.linalg.cholesky(normal)
    solution, root = torch.cholesky_solve(moments, root).float(), root.float()

    scores, nearest = torch.empty(len(held_out), targets.shape[1]), torch.empty(len(held_out))
    for part in row_blocks(len(held_out), len(landmarks)):
        own = held_out[part]
        whitened, log_kernel = project(own)
        leverage = torch.linalg.solve_triangular(root, whitened, upper=False).square().sum(0)
        residuals = targets[own] - whitened.T @ solution
        scores[part] = targets[own] - residuals / (1 - leverage[:, None]).clamp(min=1e-4)
        nearest[part] = log_kernel.masked_fill_(own[:, None] == landmarks, -torch.inf).amax(1)
    return torch.linalg.solve_triangular(factor.T, solution, upper=True), scores, nearest
