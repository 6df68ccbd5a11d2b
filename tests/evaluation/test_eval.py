import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import shapes

import pcclass
from pcclass.evaluation.conditions import Conditions
from pcclass.models.provenance import seen_record
from pcclass.models.store import open_model, save_model

# Their proportions are too far from those of seeds 0 to 5, and from each other, to count as copies.
UNLIKE_SEEDS = (391, 440, 542, 832, 126, 933)


@pytest.fixture
def evaluate(run, tmp_path):
    """The JSON of a successful eval, with the CSV's rows under "rows"."""

    def evaluate(model, data, *options):
        table = tmp_path / "answers.csv"
        result = run("eval", "--model", model, "--data", data, "--json", "--csv", table, *options)
        assert result.code == 0, result.err
        with table.open(newline="") as file:
            return {**json.loads(result.out), "rows": list(csv.DictReader(file))}

    return evaluate


def names(summary):
    return {row["name"] for row in summary["rows"]}


def write_new(root, folders):
    """Two meshes that no model has seen in each folder, of the shape that it maps to."""
    for place, (folder, shape) in enumerate(folders.items()):
        for number in (2 * place, 2 * place + 1):
            seed = UNLIKE_SEEDS[number % len(UNLIKE_SEEDS)]
            shapes.write_obj(root / folder / f"{100 + number}.obj", shape, seed)
    return root


def test_the_test_split_is_scored(evaluate, folders):
    summary = evaluate("point-sim", folders, "--head", "vote")
    assert (summary["count"], summary["accuracy"], summary["mean_class_accuracy"]) == (6, 1, 1)
    assert summary["clouds_per_second"] > 0
    assert all("test" in name for name in names(summary))


def test_the_library_gives_the_commands_answers(evaluate, bank, folders):
    rows = evaluate(bank, folders, "--rotate", "so3", "--seed", 3)["rows"]
    evaluation = pcclass.evaluate(pcclass.load(bank), folders, rotate="so3", seed=3)
    assert [f"{value:.4f}" for value in evaluation.confidence] == [r["confidence"] for r in rows]
    wrong = sorted(evaluation.confidence[~evaluation.correct], reverse=True)
    assert wrong
    assert [mistake.confidence for mistake in evaluation.worst_mistakes] == wrong


def test_a_new_folder_is_tested_whole_and_matched_by_name(evaluate, bank, tmp_path):
    data = write_new(tmp_path / "new", {"Table": "table", "lamp": "shelf", "shelf": "chair"})
    summary = evaluate(bank, data)
    assert (summary["count"], summary["accuracy"]) == (4, 0.5)
    assert summary["left_out"] == {"lamp": 2}
    assert "lamp" in " ".join(summary["notes"])
    assert summary["most_confused"] == [{"label": "shelf", "predicted": "chair", "count": 2}]


def test_no_class_in_common_is_refused(run, bank, tmp_path):
    data = write_new(tmp_path / "new", {"bolt": "table", "nut": "chair"})
    result = run("eval", "--model", bank, "--data", data)
    assert (result.code, result.out) == (2, "")
    assert "none of the classes" in result.err


def test_a_bank_is_not_scored_on_what_it_stores(run, evaluate, tmp_path):
    """The labels say nothing of the shapes, so only a leak can get them all right."""
    for seed in range(60):
        shapes.write_obj(tmp_path / "data" / "abc"[seed % 3] / f"{seed}.obj", "chair", seed)
    data, bank = tmp_path / "data", tmp_path / "bank.safetensors"
    assert run("build-bank", "--data", data, "--head", "vote", "-o", bank).code == 0
    summary = evaluate(bank, data)
    assert summary["accuracy"] < 0.75
    assert "refitted without them" in " ".join(summary["notes"])
    assert names(evaluate(bank, data, "--seed", 5)) == names(summary)


def test_a_stored_object_among_new_ones_is_left_out(evaluate, bank, folders, tmp_path):
    data = write_new(tmp_path / "new", {"table": "table", "chair": "chair"})
    shutil.copy(folders / "chair" / "train" / "0.obj", data / "chair" / "copy.obj")
    tested = names(evaluate(bank, data))
    assert len(tested) == 4
    assert "chair/copy.obj" not in tested


def test_a_bank_of_the_test_objects_alone_is_refused(run, tmp_path):
    data, bank = tmp_path / "data", tmp_path / "bank.safetensors"
    shapes.write_folders(data / "train", train=1, test=0)
    write_new(data / "test", {"table": "table", "chair": "chair"})
    assert run("build-bank", "--data", data / "test", "--head", "vote", "-o", bank).code == 0
    result = run("eval", "--model", bank, "--data", data)
    assert (result.code, result.out) == (1, "")
    assert "test it on other objects" in result.err


@pytest.mark.parametrize("points", [256, 512])
def test_a_network_is_not_scored_on_what_it_saw(run, evaluate, pointformer, tmp_path, points):
    data = shapes.write_folders(tmp_path / "data", train=5, test=0)
    dataset = pcclass.load_dataset(data, points=points)
    info, tensors = open_model(pointformer)
    model = tmp_path / "model.safetensors"
    save_model(model, replace(info, training={"seen": seen_record(dataset.train.points)}), tensors)
    assert names(evaluate(model, data)) == set(dataset.test.names)

    shapes.write_obj(data / "chair" / "00.obj", "chair", 391)  # Unlike the other chairs.
    shutil.copy(data / dataset.train.names[0], data / "chair" / "renamed.obj")
    assert names(evaluate(model, data)) == {*dataset.test.names, "chair/00.obj"}

    for name in [*dataset.test.names, "chair/00.obj"]:
        (data / name).unlink()
    result = run("eval", "--model", model, "--data", data)
    assert (result.code, result.out) == (1, "")
    assert "trained on every object" in result.err


@pytest.mark.parametrize(
    "options",
    [
        ("--rotate", "z-up"),
        ("--points", 40),
        ("--corrupt", "noise:0.2", "--corrupt", "single-view"),
    ],
)
def test_conditions_reach_the_model_and_repeat(evaluate, bank, folders, options):
    rows = evaluate(bank, folders, *options)["rows"]
    assert rows == evaluate(bank, folders, *options)["rows"]
    assert rows != evaluate(bank, folders)["rows"]


def test_scales_reach_pointformer(pointformer, folders):
    def confidence(scales):
        return pcclass.evaluate(pointformer, folders, scales=scales).confidence

    assert np.array_equal(confidence(None), confidence(open_model(pointformer)[0].config["scales"]))
    assert not np.array_equal(confidence(None), confidence([4]))


def test_corrupted_clouds_are_cleaned_as_predict_cleans_them():
    clouds = shapes.cloud("chair")[None]
    clouds[0, 0] = 1e4
    (cloud,) = Conditions.parse("none", "noise:0", None, 0).apply(clouds, np.random.default_rng(0))
    assert np.abs(cloud).max() < 2


@pytest.mark.parametrize(
    ("corrupt", "points", "left"), [(["dropout", "noise"], None, 10), (["dropout:0.5"], 24, 12)]
)
def test_amounts_count_distinct_points_and_not_padding(corrupt, points, left):
    padded = np.resize(shapes.cloud("chair", 40), (1, 1024, 3))
    (cloud,) = Conditions.parse("so3", corrupt, points, 0).apply(padded, np.random.default_rng(0))
    assert len(np.unique(cloud, axis=0)) == left


def test_the_terminal_shows_tables_with_names_as_text(run, tmp_path):
    red, bell = "[red]a[bold]", "b\x1b[31m"
    for folder, shape in [(red, "chair"), (bell, "table")]:
        write_new(tmp_path / "data" / "train", {folder: shape})
        shapes.write_obj(
            tmp_path / "data" / "test" / folder / "0.obj", "chair", len(shape + folder)
        )
    page = tmp_path / "new" / "report.html"
    options = "--model", "point-sim", "--head", "vote", "--report", page
    result = run("eval", "--data", tmp_path / "data", *options)
    assert result.code == 0, result.err
    assert ["b\\x1b[31m", red, "1", "100%"] in [line.split() for line in result.out.splitlines()]
    assert "50.00%" in result.out
    assert "\x1b" not in result.out + result.err
    assert "Worst mistakes" in page.read_text(encoding="utf-8")


def test_an_unreadable_file_is_named_and_the_rest_are_scored(run, bank, tmp_path):
    data = write_new(tmp_path / "new", {"table": "table", "chair": "chair"})
    (data / "chair" / "broken.obj").write_text("nothing here")
    result = run("eval", "--model", bank, "--data", data, "--json")
    assert (result.code, json.loads(result.out)["count"]) == (1, 4)
    assert "broken.obj" in result.err


@pytest.mark.parametrize("option", ["--csv", "--report"])
def test_an_output_replaces_only_an_earlier_output(run, bank, folders, tmp_path, option):
    listing, command = tmp_path / "labels.csv", ("eval", "--model", bank, "--data", folders, option)
    listing.write_text("path,label\n")
    assert run(*command, listing).code == 2
    assert listing.read_text() == "path,label\n"
    assert [run(*command, tmp_path / "output").code for _ in range(2)] == [0, 0]


def test_what_is_said_of_the_data_is_true_and_said_once(run, bank, tmp_path):
    data = write_new(tmp_path / "new", {"table": "table", "chair": "chair"})
    (data / "chair" / "broken.obj").write_text("nothing here")
    whole, split = (run("eval", "--model", model, "--data", data) for model in (bank, "point-sim"))
    assert "all are tested" in whole.out and "stratified" not in whole.out + whole.err
    assert (split.out + split.err).count("stratified") == split.err.count("broken.obj") == 1


def test_a_model_of_other_classes_is_refused_before_any_download(run, tmp_path):
    data = write_new(tmp_path / "parts", {"bolt": "table", "nut": "chair"})
    result = run("eval", "--model", pcclass.build_bank(data, head="vote", pose="as-saved"))
    assert result.code == 2 and "none of the classes in modelnet40" in result.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--corrupt", "blur"), "unknown corruption"),
        (("--corrupt", "noise:lots"), "not a number"),
        (("--corrupt", "noise:nan"), "a share"),
        (("--points", 1), "too little is left"),
        (("--points", 5000), "1024 points"),
        (("--scales", "a"), "whole numbers"),
        (("--scales", "20"), "PointFormer"),
        (("--episodes", 5), "needs --few-shot"),
        (("--few-shot", "5"), "5x10"),
        (("--few-shot", "2x2"), "not trained"),
        (("--few-shot", "2x2", "--csv", "a.csv"), "does not go with"),
    ],
)
def test_a_wrong_call_gets_one_line(run, bank, folders, options, cause):
    result = run("eval", "--model", bank, "--data", folders, *options)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err.splitlines()[-1]
