"""Pictures of `predict`'s answers: the cloud, its top classes, and why where the model can say."""

import logging
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from pcclass.clouds.views import View, views
from pcclass.errors import UsageError
from pcclass.inference.answers import Answer
from pcclass.inference.classifier import Classifier
from pcclass.models import registry
from pcclass.report.plots import BLUE, check_plot_format, check_plot_target, saved_figure
from pcclass.runtime.extras import require
from pcclass.runtime.files import OutputKind, StrPath, marked_with
from pcclass.runtime.text import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from pcclass.banks.scorer import BankScorer
    from pcclass.models.torch_scorer import TorchScorer

logger = logging.getLogger(__name__)

_ATTENTION_COLOURS = "turbo"  # Blue for the least and red for the most, as in PointFormer's paper.
_MOST_CLASSES = 10
_NEAREST_SHOWN = 5
_PLY_START = b"ply\nformat binary_little_endian 1.0\ncomment attention, written by pcclass\n"
_PLY_PLOT = OutputKind("a plot", marked_with(b"^" + _PLY_START))
_PLY_VERTEX = np.dtype([("position", "<f4", 3), ("colour", "u1", 3), ("attention", "<f4")])
_PLY_PROPERTIES = (
    *(f"float {axis}" for axis in "xyz"),
    *(f"uchar {channel}" for channel in ("red", "green", "blue")),
    "float attention_rank",
)


class AnswerPlots:
    """Saves one picture an answer. With `several`, each is named after its input as well."""

    def __init__(self, classifier: Classifier, target: StrPath, several: bool = False) -> None:
        self._classifier, self._target, self._several = classifier, Path(target), several
        self._taken: set[str] = set()
        has_scorer = classifier.info.architecture != registry.OPEN
        self._attends = has_scorer and getattr(classifier.scorer, "attends", False)
        self._as_ply = self._target.suffix.lower() == ".ply"
        if not self._as_ply:
            # Of several pictures, none takes the target's own name.
            (check_plot_format if several else check_plot_target)(target)
        elif not self._attends:
            raise UsageError("a .ply plot holds attention, which only pointformer has: use .png")
        else:
            require("matplotlib", extra="plot", purpose="A plot")
            _PLY_PLOT.check(target)

    def save(self, answer: Answer) -> Path:
        """Write the picture of one answer, and return where it went."""
        path = self._unused_path(answer)
        points, attention, nearest = answer.points, None, []
        if self._attends:
            points, attention = _attention(self._classifier, answer)
        elif self._classifier.info.architecture == "bank":
            batch = self._classifier.prepare([answer.points])
            nearest = cast("BankScorer", self._classifier.scorer).nearest(batch, _NEAREST_SHOWN)[0]
        if attention is not None and self._as_ply:
            _save_ply(path, points, attention)
        else:
            # A model that looked at pictures shows those in place of the cloud.
            y_up = self._classifier.info.preprocessing.pose == "upright"
            seen = [] if answer.views else views(points, y_up)
            _save_picture(path, answer, seen, attention, nearest)
        logger.info("Wrote %s", path)
        return path

    def _unused_path(self, answer: Answer) -> Path:
        parts = [self._target.stem]
        if self._several and answer.path is not None:
            parts.append(Path(answer.path).stem[:50])
        if answer.index is not None:
            parts.append(str(answer.index))
        stem = base = "-".join(parts)
        copies = count(2)
        while stem.casefold() in self._taken:  # Some file systems ignore case.
            stem = f"{base}-{next(copies)}"
        self._taken.add(stem.casefold())
        return self._target.with_name(stem + self._target.suffix)


def _attention(classifier: Classifier, answer: Answer) -> tuple[np.ndarray, np.ndarray]:
    """Return the model's points (P, 3) in the file's units, and their attention (P,) as ranks.

    Ranks use the whole colour scale, however unevenly the attention is spread.
    """
    from scipy.spatial import KDTree
    from scipy.stats import rankdata

    batch = classifier.prepare([answer.points])
    scorer = cast("TorchScorer", classifier.scorer)
    centres, weights = (part[0] for part in scorer.attention(batch))
    _, nearest = KDTree(centres).query(batch.points[0])
    return batch.points[0] * batch.radii[0], ((rankdata(weights) - 0.5) / len(weights))[nearest]


def _save_ply(path: Path, points: np.ndarray, attention: np.ndarray) -> None:
    from matplotlib import colormaps

    vertices = np.empty(len(points), _PLY_VERTEX)
    vertices["position"], vertices["attention"] = points, attention
    vertices["colour"] = colormaps[_ATTENTION_COLOURS](attention, bytes=True)[:, :3]
    properties = "".join(f"property {name}\n" for name in _PLY_PROPERTIES)
    header = f"element vertex {len(points)}\n{properties}end_header\n"
    with _PLY_PLOT.writing(path) as target:
        target.write_bytes(_PLY_START + header.encode() + vertices.tobytes())


def _save_picture(
    path: Path,
    answer: Answer,
    seen: list[View],
    attention: np.ndarray | None,
    nearest: list[tuple[str, str, float]],
) -> None:
    widths = [3.8 * len(answer.views or seen), 4.4]
    with saved_figure(path, (sum(widths), 4.2)) as figure:
        source = "" if answer.path is None else shortened(answer.path, 48)
        source += "" if answer.index is None else f"#{answer.index}"
        title = f"{source}: " if source else ""
        figure.suptitle(title + shortened(answer.label, 30), x=0.02, ha="left", fontsize=14)
        left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=widths)[0]
        panels = left.subplots(1, len(answer.views or seen), squeeze=False)[0]
        for axes, picture in zip(panels, answer.views, strict=False):
            axes.imshow(picture)
            axes.set_axis_off()
        for axes, view in zip(panels, seen, strict=False):
            _draw_cloud(axes, view, attention)
            if len(seen) > 1:
                axes.set_title(f"{view.up} up", loc="center", color="grey")
        if attention is not None:
            scale = left.colorbar(panels[0].collections[0], ax=panels, shrink=0.6)
            scale.set_ticks([0, 1], labels=["least", "most"])
            scale.set_label("global attention, by rank", labelpad=-18)
        lists = right.subplots(2 if nearest else 1, squeeze=False)[:, 0]
        slots = _MOST_CLASSES // len(lists)
        rows = [(guess.label, guess.confidence) for guess in answer.top[:slots]]
        _draw_bars(lists[0], "Confidence", rows, "{:.1%}", slots)
        if nearest:
            rows = [(f"{name} ({label})", similarity) for name, label, similarity in nearest]
            _draw_bars(lists[1], "Nearest stored objects, by similarity", rows, "{:.3f}", slots)


def _draw_cloud(axes: "Axes", view: View, attention: np.ndarray | None) -> None:
    if attention is None:
        shades, colours, palest = view.nearness, "Blues", -0.6
    else:
        shades, colours, palest = attention[view.order], _ATTENTION_COLOURS, 0
    x, y = view.positions.T
    size = np.clip(9000 / len(x), 3, 24)
    axes.scatter(x, y, s=size, c=shades, cmap=colours, vmin=palest, vmax=1, linewidths=0)
    axes.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05), aspect="equal")
    axes.set_axis_off()


def _draw_bars(
    axes: "Axes", title: str, rows: list[tuple[str, float]], number: str, slots: int
) -> None:
    """Each name lies on its bar, so that long names need no margin."""
    axes.barh(range(len(rows)), 1, color=BLUE, alpha=0.06)
    axes.barh(range(len(rows)), [value for _, value in rows], color=BLUE, alpha=0.25)
    for place, (name, value) in enumerate(rows):
        axes.text(0.015, place, shortened(name, 40), va="center", fontsize=9.5)
        axes.text(0.985, place, number.format(value), va="center", ha="right", fontsize=9.5)
    axes.set(xlim=(0, 1), ylim=(slots - 0.5, -0.5))
    axes.set_title(title)
    axes.set_axis_off()
