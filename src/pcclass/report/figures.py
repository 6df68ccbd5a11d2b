"""The page's figures, as inline SVG. Colours and fonts come from style.css."""

from collections.abc import Sequence
from html import escape

import numpy as np

from pcclass.clouds.views import View
from pcclass.evaluation.results import Estimate, Evaluation, wilson
from pcclass.runtime.text import printable, shortened

_NAME_LENGTH = 24
_LETTER_WIDTH = 7.5
_OVERVIEW_SIZE = 720
_DEPTH_SHADES = 5
_CONFIDENCE_BINS = 10


def text(value: str) -> str:
    """Make a user's text inert, in an element or an attribute."""
    return escape(printable(value))


def interval_bar(estimate: Estimate) -> str:
    """A dot on a scale of 0 to 100%, with a bar for its interval."""
    value, low, high = (5 + 200 * share for share in estimate)
    return _svg(
        (0, 0, 210, 12),
        f"{estimate.value:.1%}",
        f'<path class="grid" d="M5 6H205"/><path class="interval" d="M{low:.1f} 6H{high:.1f}"/>'
        f'<circle class="mark" cx="{value:.1f}" cy="6" r="4"/>',
    )


def confusion_matrix(evaluation: Evaluation, classes: Sequence[int]) -> str:
    """The rows and columns of `classes` (positions in the labels), with names and counts."""
    names = [shortened(evaluation.labels[k], _NAME_LENGTH) for k in classes]
    cell = max(22, min(64, 440 // len(classes)))
    side = cell * len(classes)
    margin = 16 + round(_LETTER_WIDTH * max(map(len, names)))
    parts = [f'<rect class="grid" width="{side}" height="{side}"/>']
    for place, name in enumerate(map(escape, names)):
        middle = (place + 0.5) * cell
        parts.append(
            f'<path class="grid" d="M0 {place * cell}H{side}M{place * cell} 0V{side}"/>'
            f'<text class="end" x="-6" y="{middle}">{name}</text>'
            f'<text transform="translate({middle} -6) rotate(-90)">{name}</text>'
        )
    parts += _cells(evaluation, classes, cell, numbered=True)
    box = (-margin, -margin, margin + side + 1, margin + side + 1)
    return _svg(box, "Confusion matrix", "".join(parts))


def confusion_overview(evaluation: Evaluation, classes: Sequence[int]) -> str:
    """The whole matrix at a fixed size, for more classes than there is room to name."""
    cells = _cells(evaluation, classes, _OVERVIEW_SIZE / len(classes), numbered=False)
    frame = f'<rect class="grid" width="{_OVERVIEW_SIZE}" height="{_OVERVIEW_SIZE}"/>'
    box = (-1, -1, _OVERVIEW_SIZE + 2, _OVERVIEW_SIZE + 2)
    return _svg(box, "Confusion matrix of all classes", frame + "".join(cells))


def _cells(
    evaluation: Evaluation, classes: Sequence[int], cell: float, numbered: bool
) -> list[str]:
    """Only cells that hold objects are drawn, so the size follows the objects, not K squared."""
    places = {k: place for place, k in enumerate(classes)}
    sizes = np.bincount(evaluation.truth)
    # The overview's cells would vanish at their true size and shade.
    side, palest = max(cell, 3), 0.2 if numbered else 0.5
    cells = []
    for (true, predicted), count in evaluation.pair_counts.items():
        if true not in places or predicted not in places:
            continue
        x, y, share = places[predicted] * cell, places[true] * cell, count / sizes[true]
        hint = f"{evaluation.labels[true]} as {evaluation.labels[predicted]}: {count:,}"
        number = (
            f'<text class="count{" light" if share > 0.55 else ""}" x="{x + cell / 2}"'
            f' y="{y + cell / 2}">{count if count < 1000 else f"{count // 1000}k"}</text>'
        )
        cells.append(
            f"<g><title>{text(hint)} of {sizes[true]:,}</title>"
            f'<rect class="{"right" if true == predicted else "wrong"}" x="{x:.2f}" y="{y:.2f}"'
            f' width="{side:.2f}" height="{side:.2f}"'
            f' opacity="{palest + (1 - palest) * share:.2f}"/>'
            f"{number if numbered else ''}</g>"
        )
    return cells


def reliability_diagram(confidence: np.ndarray, correct: np.ndarray) -> str:
    """Accuracy against mean confidence (n,) for each tenth of the confidence scale."""
    width, height = 400, 280
    parts = [f'<path class="ideal" d="M0 {height}L{width} 0"/>']
    for share in np.linspace(0, 1, 6):
        x, y = share * width, (1 - share) * height
        parts.append(
            f'<path class="grid" d="M0 {y:.0f}H{width}M{x:.0f} 0V{height}"/>'
            f'<text class="end" x="-8" y="{y:.0f}">{share:.0%}</text>'
            f'<text class="middle" x="{x:.0f}" y="{height + 14}">{share:.0%}</text>'
        )
    bins = np.minimum(confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
    for step in np.unique(bins):
        members = bins == step
        count, mean = int(members.sum()), confidence[members].mean()
        accuracy = wilson(int(correct[members].sum()), count)
        x, (y, low, high) = mean * width, ((1 - share) * height for share in accuracy)
        parts.append(
            f"<g><title>{count:,} answers: {mean:.1%} confident, {accuracy.value:.1%} right</title>"
            f'<path class="interval" d="M{x:.1f} {low:.1f}V{high:.1f}"/>'
            f'<circle class="mark" cx="{x:.1f}" cy="{y:.1f}" r="4"/></g>'
            f'<text class="count" x="{(step + 0.5) * width / _CONFIDENCE_BINS}" y="-14">'
            f"{count:,}</text>"
        )
    parts.append(
        '<text class="end" x="-8" y="-14">answers</text>'
        f'<text class="middle" x="{width / 2}" y="{height + 34}">confidence</text>'
        f'<text class="middle" transform="translate(-54 {height / 2}) rotate(-90)">accuracy</text>'
    )
    return _svg((-66, -26, width + 90, height + 72), "Reliability diagram", "".join(parts))


def cloud_picture(view: View) -> str:
    """Each point is a path step of no length with a round cap; nearer ones are darker."""
    pixels = np.rint(view.positions * [200, -200]).astype(int)
    shades = np.minimum(view.nearness * _DEPTH_SHADES, _DEPTH_SHADES - 1).astype(int)
    paths = (
        f'<path class="dots" stroke="hsl(212 60% {74 - 12 * shade}%)" d="'
        + "".join(f"M{x} {y}h0" for x, y in pixels[shades == shade].tolist())
        + '"/>'
        for shade in np.unique(shades)
    )
    return _svg((-210, -210, 420, 420), f"The cloud with {view.up} up", "".join(paths))


def _svg(box: tuple[int, int, int, int], description: str, content: str) -> str:
    return (
        f'<svg role="img" aria-label="{description}" viewBox="{" ".join(map(str, box))}"'
        f' width="{box[2]}" height="{box[3]}">{content}</svg>'
    )
