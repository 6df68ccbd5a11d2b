"""Plots through matplotlib: opening and saving a figure, and the curves of a training run."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pcclass.errors import UsageError
from pcclass.runtime.extras import require
from pcclass.runtime.files import OutputKind, StrPath, marked_with

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

BLUE = "#1f5fa8"
_MARK = "Plotted by pcclass"
_PLOT = OutputKind("a plot", marked_with(_MARK.encode()))
# Each format's place for the mark, as arguments of `savefig`.
_SUFFIXES: dict[str, dict[str, Any]] = {
    ".png": {"metadata": {"Software": _MARK}},
    ".jpg": {"pil_kwargs": {"comment": _MARK}},
    ".jpeg": {"pil_kwargs": {"comment": _MARK}},
    ".svg": {"metadata": {"Creator": _MARK}},
    ".pdf": {"metadata": {"Creator": _MARK}},
}
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A class or file name with two dollar signs is not a formula.
    "text.usetex": False,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "figure.constrained_layout.h_pad": 0.08,
    "savefig.dpi": 130,
}
_CURVES = {
    "loss": "Training loss",
    "validation_accuracy": "Validation accuracy",
    "rate": "Learning rate",
}
_MARKED_POINT_LIMIT = 40


def check_plot_target(path: StrPath) -> None:
    """Fail now, not after a long job, if no plot can be drawn for `path`."""
    check_plot_format(path)
    _PLOT.check(path)


def check_plot_format(path: StrPath) -> None:
    """Refuse a suffix that cannot be drawn."""
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise UsageError(f"cannot plot to {path}: end its name in {', '.join(_SUFFIXES)}")
    require("matplotlib", extra="plot", purpose="A plot")


@contextmanager
def saved_figure(path: StrPath, size: tuple[float, float]) -> Iterator["Figure"]:
    """Yield a figure of `size` inches to draw on, and save it. No window or display is involved."""
    check_plot_target(path)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE):
        figure = Figure(figsize=size, layout="constrained")
        yield figure
        suffix = Path(path).suffix.lower()
        with _PLOT.writing(path) as target, warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", "Glyph")
            figure.savefig(target, format=suffix[1:], **deepcopy(_SUFFIXES[suffix]))
    if suffix != ".svg" and any("Glyph" in str(warning.message) for warning in caught):
        logger.warning("The font lacks some letters of %s; an .svg plot shows them.", path)


def plot_training(records: Sequence[Mapping[str, Any]], path: StrPath) -> None:
    """Draw loss, validation accuracy and learning rate by epoch, from a training log's records."""
    curves = {
        key: points
        for key in _CURVES
        if (points := [(row["epoch"], row[key]) for row in records if row.get(key) is not None])
    }
    if not curves:
        raise UsageError("there is nothing to plot: the training log is empty")
    with saved_figure(path, (3.8 * len(curves), 3.2)) as figure:
        panels = figure.subplots(1, len(curves), sharex=True, squeeze=False)[0]
        for axes, (key, points) in zip(panels, curves.items(), strict=True):
            epochs, values = zip(*points, strict=True)
            marker = "o" if len(points) <= _MARKED_POINT_LIMIT else ""
            axes.plot(epochs, values, color=BLUE, marker=marker, markersize=3)
            axes.set(title=_CURVES[key], xlabel="epoch")
            axes.locator_params(axis="x", integer=True)
            axes.grid(alpha=0.3)
            if key == "validation_accuracy":
                axes.set_title(f"{_CURVES[key]} (last {values[-1]:.1%})")
                axes.yaxis.set_major_formatter("{x:.1%}")
