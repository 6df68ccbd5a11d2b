import csv

import numpy as np
import pytest
from scipy.stats import binomtest

from pcclass.evaluation.held_out import NO_MATCH, match_classes
from pcclass.evaluation.results import mean_of, wilson


@pytest.mark.parametrize(("hits", "count"), [(0, 1), (1, 1), (3, 10), (20, 20), (2200, 2468)])
def test_wilson_agrees_with_scipy(hits, count):
    expected = binomtest(hits, count).proportion_ci(method="wilson")
    assert wilson(hits, count) == pytest.approx((hits / count, *expected))


def test_the_interval_of_a_mean_covers_the_truth():
    rng = np.random.default_rng(0)
    shares, counts = rng.uniform(0.6, 1, 10), rng.integers(20, 100, 10)
    means = [mean_of(list(map(wilson, rng.binomial(counts, shares), counts))) for _ in range(500)]
    assert 0.9 < np.mean([low <= shares.mean() <= high for _, low, high in means]) < 0.99


def test_figures_of_known_answers(make_evaluation):
    evaluation = make_evaluation(
        ["a", "untested", "b"], [0, 0, 0, 0, 2, 2], [0, 0, 0, 2, 1, 1], [0.9] * 4 + [0.5] * 2
    )
    summary = evaluation.summary()
    assert (summary["count"], summary["accuracy"]) == (6, 0.5)
    assert summary["mean_class_accuracy"] == 0.375
    assert summary["calibration_error"] == pytest.approx((4 * 0.15 + 2 * 0.5) / 6)
    assert [(row["label"], row["accuracy"]) for row in summary["classes"]] == [
        ("b", 0),
        ("a", 0.75),
    ]
    assert evaluation.confusions == [("b", "untested", 2, 1.0), ("a", "b", 1, 0.25)]


def test_classes_match_by_name():
    labels = ["night_stand", "caf\u00e9", "M3", "m3"]
    classes = ["Night Stand", "cafe\u0301", "m3", "M3", "m3 ", "sofa"]
    assert match_classes(classes, labels).tolist() == [0, 1, 3, 2, NO_MATCH, NO_MATCH]
    assert match_classes(["a-b"], ["a b", "a_b"]).tolist() == [NO_MATCH]


def test_the_csv_holds_no_formula(make_evaluation, tmp_path):
    names = ["=1+1", ' @SUM(A1), "b"', "line\nbreak\udcff"]
    make_evaluation(["-x", "+y"], [0, 1, 1], [0, 1, 0], names=names).save_csv(tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file))[1:] == [
            ["'=1+1", "'-x", "'-x", "0.8000", "1"],
            ['\' @SUM(A1), "b"', "'+y", "'+y", "0.8000", "1"],
            ["line\\nbreak\\udcff", "'+y", "'-x", "0.8000", "0"],
        ]
