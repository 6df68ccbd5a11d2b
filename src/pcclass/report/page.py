"""One self-contained HTML page for an evaluation: no script, and nothing fetched."""

from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.resources import files

import numpy as np

from pcclass import __version__
from pcclass.clouds.views import views
from pcclass.evaluation.results import Estimate, Evaluation, Mistake
from pcclass.report import figures
from pcclass.report.figures import text
from pcclass.runtime.files import OutputKind, StrPath, marked_with

REPORT = OutputKind("a report", marked_with(rb"<dt>Written by</dt><dd>pcclass \d"))

_NAMED_CLASS_LIMIT = 50
_CLOSE_UP_CLASSES = 30
_PAIRS_SHOWN = 12


def save_report(evaluation: Evaluation, path: StrPath) -> None:
    """Write the page to `path`."""
    title = text(f"{evaluation.model} on {evaluation.data}")
    style = files("pcclass.report").joinpath("style.css").read_text(encoding="utf-8")
    page = f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<h1>{title}</h1>
{_overview(evaluation)}
<div class="columns">{_confused_pairs(evaluation)}{_calibration(evaluation)}</div>
{_classes(evaluation)}
{_confusion(evaluation)}
{_mistakes(evaluation)}
</body>
</html>
"""
    with REPORT.writing(path) as target:
        target.write_text(page, encoding="utf-8")


def _overview(evaluation: Evaluation) -> str:
    def headline(name: str, estimate: Estimate) -> str:
        remark = f"<small>95% interval {estimate.range_text}</small>"
        return f"<div>{name}<b>{estimate.value:.1%}</b>{remark}</div>"

    facts = {**evaluation.facts(), "Written by": f"pcclass {__version__}"}
    return (
        '<div class="headlines">'
        + headline("Accuracy", evaluation.accuracy_estimate)
        + headline("Mean class accuracy", evaluation.mean_class_estimate)
        + f"<div>Calibration error<b>{evaluation.calibration_error:.3f}</b>"
        "<small>the mean gap between confidence and accuracy</small></div></div><dl>"
        + "".join(f"<dt>{name}</dt><dd>{text(value)}</dd>" for name, value in facts.items())
        + "</dl>"
        + "".join(f'<p class="note">{text(note)}</p>' for note in evaluation.notes)
    )


def _confused_pairs(evaluation: Evaluation) -> str:
    if not evaluation.confusions:
        return _section("Most confused", "No object was given a wrong class.", "")
    rows = (
        [text(pair.label), text(pair.predicted), f"{pair.objects:,}", f"{pair.share:.0%}"]
        for pair in evaluation.confusions[:_PAIRS_SHOWN]
    )
    table = _table(["Class", "Taken for", "Objects", "Of the class"], rows, numbers=(2, 3))
    return _section("Most confused", "The pairs that cost the most objects.", table)


def _calibration(evaluation: Evaluation) -> str:
    return _section(
        "Calibration",
        "Below the dashed line the model is too sure. Bars are 95% intervals.",
        figures.reliability_diagram(evaluation.confidence, evaluation.correct),
    )


def _classes(evaluation: Evaluation) -> str:
    usual = {pair.label: pair for pair in reversed(evaluation.confusions)}
    rows = (
        [
            text(label),
            f"{objects:,}",
            f"{accuracy.value:.1%}",
            accuracy.range_text,
            figures.interval_bar(accuracy),
            f"{text(usual[label].predicted)} ({usual[label].objects:,})" if label in usual else "",
        ]
        for label, objects, accuracy in evaluation.classes
    )
    headings = ["Class", "Objects", "Accuracy", "95% interval", "0 to 100%", "Most often taken for"]
    table = _table(headings, rows, numbers=(1, 2, 3))
    return _section("Classes", "The least accurate comes first.", table)


def _confusion(evaluation: Evaluation) -> str:
    guide = (
        "A row is a true class and a column an answer: blue is right, orange wrong, and a deeper"
        " colour a larger share of the row. Point at a cell for its figures."
    )
    classes = np.union1d(evaluation.truth, evaluation.predicted).tolist()
    if len(classes) <= _NAMED_CLASS_LIMIT:
        return _section("Confusion matrix", guide, _named_matrix(evaluation, classes))
    content = figures.confusion_overview(evaluation, classes)
    if close_up := _most_confused_classes(evaluation):
        content += f"<p>The {len(close_up)} classes of the most confused pairs:</p>"
        content += _named_matrix(evaluation, close_up)
    return _section("Confusion matrix", guide, content)


def _named_matrix(evaluation: Evaluation, classes: Sequence[int]) -> str:
    return f'<div class="wide">{figures.confusion_matrix(evaluation, classes)}</div>'


def _most_confused_classes(evaluation: Evaluation) -> list[int]:
    """The two classes of a pair come side by side, so their mistakes hug the diagonal."""
    wrong = Counter({pair: n for pair, n in evaluation.pair_counts.items() if pair[0] != pair[1]})
    classes = dict.fromkeys(k for pair, _ in wrong.most_common() for k in pair)
    return list(classes)[:_CLOSE_UP_CLASSES]


def _mistakes(evaluation: Evaluation) -> str:
    if not evaluation.worst_mistakes:
        return ""
    cards = "".join(_card(mistake, evaluation.y_up) for mistake in evaluation.worst_mistakes)
    guide = "The wrong answers given with most confidence, each cloud as it was tested"
    guide += "." if evaluation.y_up else ": with y up on the left, with z up on the right."
    return _section("Worst mistakes", guide, f'<div class="mistakes">{cards}</div>')


def _card(mistake: Mistake, y_up: bool) -> str:
    pictures = "".join(map(figures.cloud_picture, views(mistake.points, y_up)))
    return (
        f"<figure><div>{pictures}</div><figcaption>{text(mistake.label)} taken for"
        f" <b>{text(mistake.predicted)}</b>, {mistake.confidence:.0%}"
        f"<small>{text(mistake.name)}</small></figcaption></figure>"
    )


def _section(heading: str, guide: str, content: str) -> str:
    return f"<section><h2>{heading}</h2><p>{guide}</p>{content}</section>"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]], numbers: Sequence[int]) -> str:
    """Cells are HTML already. The columns in `numbers` align right."""
    styles = [' class="number"' if column in numbers else "" for column in range(len(headings))]

    def row(tag: str, cells: Sequence[str]) -> str:
        pairs = zip(styles, cells, strict=True)
        return f"<tr>{''.join(f'<{tag}{style}>{cell}</{tag}>' for style, cell in pairs)}</tr>\n"

    body = "".join(row("td", cells) for cells in rows)
    return f'<div class="scroll"><table>{row("th", headings)}{body}</table></div>'
