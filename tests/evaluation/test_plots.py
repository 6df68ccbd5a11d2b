from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import shapes
import trimesh

import pcclass
from pcclass.report.answer_plots import AnswerPlots
from pcclass.report.plots import plot_training


def svg_text(path):
    return "\n".join(ElementTree.parse(path).getroot().itertext())


def test_a_banks_plot_names_classes_and_stored_objects(bank, tmp_path):
    model = pcclass.load(bank)
    answer = replace(model.predict(shapes.cloud("chair", seed=1)), path="$\\broken{$ \x07.obj")
    text = svg_text(AnswerPlots(model, tmp_path / "plot.svg").save(answer))
    assert "$\\broken{$ \\x07.obj: " in text
    assert f"{answer.confidence:.1%}" in text
    assert "chair/train/1.obj (chair)" in text


def test_pictures_of_several_inputs_do_not_collide(pointformer, tmp_path):
    model = pcclass.load(pointformer)
    answer = model.predict(shapes.cloud("chair"))
    plots = AnswerPlots(model, tmp_path / "plot.ply", several=True)
    inputs = [("a/x.obj", None), ("b/X.stl", None), ("x.h5", 2), (None, None), (None, None)]
    paths = [plots.save(replace(answer, path=path, index=index)) for path, index in inputs]
    assert [path.stem for path in paths] == ["plot-x", "plot-X-2", "plot-x-2-2", "plot", "plot-2"]
    assert set(tmp_path.iterdir()) == set(paths)


def test_attention_runs_from_blue_to_red(pointformer, tmp_path):
    model = pcclass.load(pointformer)
    answer = model.predict(shapes.cloud("table") * 100)
    cloud = trimesh.load(AnswerPlots(model, tmp_path / "attention.ply").save(answer))
    assert np.allclose(cloud.extents, np.ptp(answer.points, axis=0), rtol=1e-3)
    centres, weights = model.scorer.attention(batch := model.prepare([answer.points]))
    distances = np.linalg.norm(cloud.vertices / batch.radii[0] - centres[0][:, None], axis=2)
    red, _, blue, _ = cloud.colors[distances.argmin(axis=1)].T
    assert red[weights[0].argmax()] > blue[weights[0].argmax()]
    assert red[weights[0].argmin()] < blue[weights[0].argmin()]
    assert "global attention" in svg_text(AnswerPlots(model, tmp_path / "a.svg").save(answer))


def test_a_users_ply_is_never_overwritten(run, pointformer, tmp_path):
    scan, plot = tmp_path / "scan.ply", tmp_path / "plot.ply"
    trimesh.PointCloud(shapes.cloud("chair")).export(scan)
    before = scan.read_bytes()
    assert run("predict", scan, "--model", pointformer, "--plot", scan).code == 2
    assert scan.read_bytes() == before
    for _ in range(2):
        assert run("predict", scan, "--model", pointformer, "--plot", plot).code == 0


@pytest.mark.parametrize(("name", "cause"), [("plot.txt", ".png"), ("plot.ply", "pointformer")])
def test_a_target_that_cannot_be_drawn_is_refused_at_once(bank, tmp_path, name, cause):
    with pytest.raises(pcclass.UsageError, match=cause):
        AnswerPlots(pcclass.load(bank), tmp_path / name)


def test_training_curves(tmp_path):
    records = [{"epoch": epoch, "loss": 3 / epoch, "rate": 0.01} for epoch in (1, 2, 3)]
    plot_training(records, tmp_path / "curves.PNG")
    assert (tmp_path / "curves.PNG").read_bytes().startswith(b"\x89PNG")
    records[1]["validation_accuracy"] = 0.875
    plot_training(records, tmp_path / "curves.svg")
    assert "Validation accuracy (last 87.5%)" in svg_text(tmp_path / "curves.svg")
