import json
from xml.etree import ElementTree

import pytest

import pcclass

pytestmark = pytest.mark.usefixtures("tiny_open")


def test_eval_gives_predicts_answers_for_the_files_among_the_datas_classes(folders):
    evaluation = pcclass.evaluate("open", folders)
    assert evaluation.labels == ("chair", "shelf", "table") and evaluation.count == 6
    model = pcclass.load("open", labels=evaluation.labels)
    answers = model.predict_many([folders / name for name in evaluation.names])
    assert [answer.confidence for answer in answers] == pytest.approx(evaluation.confidence)


def test_labels_imply_open_and_changed_clouds_are_bare(run, folders):
    result = run("eval", "--labels=chair,gear", "--data", folders, "--rotate=so3", "--json")
    summary = json.loads(result.out)
    assert (summary["model"], summary["left_out"]) == ("open", {"shelf": 2, "table": 2})
    assert "bare points" in result.err


def test_a_plot_shows_the_views(run, folders, tmp_path):
    chair, plot = folders / "chair" / "test" / "4.obj", tmp_path / "plot.svg"
    assert run("predict", chair, "--labels=chair,gear", "--plot", plot).code == 0
    answer = pcclass.load(labels=["chair", "gear"]).predict(chair)
    assert len(ElementTree.parse(plot).findall(".//{*}image")) == len(answer.views) > 0


@pytest.mark.parametrize("command", ["train --from open", "eval --model open --few-shot 2x2"])
def test_what_open_cannot_do_is_refused(run, folders, command):
    result = run(*command.split(), "--data", folders)
    assert result.code == 2 and " point " in result.err
