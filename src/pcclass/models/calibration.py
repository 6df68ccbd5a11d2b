"""Turning raw scores into honest confidence and the answer `unknown`."""

from dataclasses import dataclass, replace

import numpy as np

from pcclass.models.scoring import Scores, log_softmax

DEFAULT_THRESHOLD = 0.01
_THRESHOLD_FOR_FEW, _FEW = 0.2, 30
# Where known objects stand well clear of strangers, the line lies this far across the gap.
_STRANGERS_STOPPED, _BEYOND_STRANGERS = 0.85, 0.3
_MOST_KNOTS = 200
_MOST_FITTED = 20_000


@dataclass(frozen=True)
class Calibration:
    """How a model's raw scores behaved on objects that it was not fitted to."""

    temperature: float = 1.0
    # Rising raw familiarity of held-out objects, at evenly spaced ranks.
    familiarity: tuple[float, ...] = ()
    # The share of such objects that is given up as `unknown`.
    threshold: float = DEFAULT_THRESHOLD

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """(B, K) logits to (B, K) calibrated probabilities."""
        return np.exp(log_softmax(logits.astype(np.float64) / self.temperature))

    def rank(self, familiarity: np.ndarray) -> np.ndarray:
        """(B,) raw familiarity to the share of held-out objects that looked less familiar."""
        if len(self.familiarity) < 2:
            return np.ones(len(familiarity))
        return np.interp(familiarity, *self._curve())

    def converted(self, scores: Scores, own: "Calibration") -> Scores:
        """Scores that give the same answers here as `scores` do under their `own` calibration."""
        familiarity = scores.familiarity
        if len(self.familiarity) >= 2:
            ranks = np.interp(own.rank(familiarity), (0, own.threshold, 1), (0, self.threshold, 1))
            familiarity = np.interp(ranks, *self._curve()[::-1])
        return Scores(scores.logits * (self.temperature / own.temperature), familiarity)

    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Rising raw familiarity, and its ranks from 0 to 1."""
        # Few objects say little about the tail, so the rank fades over the range they span.
        knots = self.familiarity
        margin = max(knots[-1] - knots[0], 1e-3)
        extended = np.array((knots[0] - margin, *knots, knots[-1] + margin))
        return extended, np.linspace(0, 1, len(extended))


def threshold_for(count: int) -> float:
    """The share of known objects to give up as `unknown`, for a model of `count` examples.

    The least familiar of a few examples is as odd as most strangers, so a line below it stops none.
    """
    return float(max(_THRESHOLD_FOR_FEW * _FEW / max(count, _FEW), DEFAULT_THRESHOLD))


def fit_calibration(
    held_out: Scores, labels: np.ndarray, threshold: float = DEFAULT_THRESHOLD
) -> Calibration:
    """Fit to the scores of n objects that the model has not seen, with (n,) true `labels`."""
    if len(labels) == 0:
        return Calibration(threshold=threshold)
    step = -(-len(labels) // _MOST_FITTED)
    temperature = _best_temperature(held_out.logits[::step].astype(np.float64), labels[::step])
    return Calibration(temperature, _knots(held_out.familiarity), threshold)


def refusing_strangers(
    calibration: Calibration,
    known: np.ndarray,
    labels: np.ndarray,
    strangers: np.ndarray,
    share: float,
) -> Calibration:
    """Draw the line for `unknown` from the familiarity of held-out objects and of strangers.

    `known` (n,) are of the classes `labels` (n,), and each class counts alike. The line gives up
    `share` of them, or fewer if a lower line stops most of the (m,) `strangers` too.
    """
    if len(known) < 2:
        return replace(calibration, familiarity=())
    order = known.argsort()
    weights = 1 / np.bincount(labels)[labels[order]]
    ranks = weights.cumsum() / (weights.sum() + weights.mean())
    line = np.interp(share, ranks, known[order])
    enough = np.quantile(strangers, _STRANGERS_STOPPED)
    line = min(line, enough + _BEYOND_STRANGERS * (line - enough))
    lowest, *others = _knots(known)
    ranked = replace(calibration, familiarity=(min(lowest, float(line)), *others))
    return replace(ranked, threshold=float(ranked.rank(np.array([line]))[0]))


def _knots(familiarity: np.ndarray) -> tuple[float, ...]:
    count = min(len(familiarity), _MOST_KNOTS)
    ranks = np.arange(1, count + 1) / (count + 1)
    return tuple(np.quantile(familiarity, ranks, method="weibull").tolist())


def _best_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The temperature of least cross-entropy."""
    from scipy.optimize import minimize_scalar

    rows = np.arange(len(labels))
    rivals = logits.copy()
    rivals[rows, labels] = -np.inf
    runner_up = rivals.argmax(axis=1)
    # Laplace's rule: n right answers in a row do not justify certainty.
    doubt = 1 / (len(labels) + 2)

    def cross_entropy(log_temperature: float) -> float:
        # The floor keeps one hopeless object, such as a mislabelled one, from setting the result.
        log_p = np.logaddexp(log_softmax(logits / np.exp(log_temperature)), -14.0)
        return -float(((1 - doubt) * log_p[rows, labels] + doubt * log_p[rows, runner_up]).mean())

    grid = np.arange(-7.0, 7.5, 0.5)
    best = min(grid, key=cross_entropy)
    found = minimize_scalar(cross_entropy, bounds=(best - 0.5, best + 0.5), method="bounded")
    return float(np.exp(found.x))


def expected_calibration_error(
    confidence: np.ndarray, correct: np.ndarray, bins: int = 15
) -> float:
    """The mean gap between (n,) confidence and accuracy, over bins of equal width."""
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    gaps = np.bincount(which, weights=confidence - correct, minlength=bins)
    return float(np.abs(gaps).sum() / len(confidence))
