import json
import shlex
import shutil

import numpy as np
import pytest
import shapes
import torch
from scipy.spatial.transform import Rotation

import pcclass
from pcclass.models.store import open_model, read_info
from pcclass.models.torch_scorer import stored_network
from pcclass.training.plan import validation_split


def answers(model, names=shapes.CLASSES):
    classifier = pcclass.load(model, device="cpu")
    return [classifier.predict(shapes.cloud(name, 200, 99), threshold=0).label for name in names]


def test_the_model_names_unseen_objects(trained):
    path, result = trained
    assert result.out == f"{path}\n"
    assert answers(path) == list(shapes.CLASSES)
    assert {file.name for file in path.parent.iterdir()} == {"tiny.safetensors", "tiny.log.jsonl"}


def test_the_file_is_calibrated_half_precision_and_free_of_paths(trained, data):
    info, tensors = open_model(trained[0])
    assert {array.dtype for array in tensors.values()} == {np.dtype("f2"), np.dtype("i8")}
    assert info.preprocessing.pose == "as-saved"
    assert len(info.calibration.familiarity) == 3
    expected = {"size": "lite", "seed": 0, "epochs": 25, "data": "furniture", "objects": 21}
    expected |= {"validation_objects": 3, "validation_accuracy": 1.0}
    assert {key: info.training[key] for key in expected} == expected
    assert str(data.parent.parent) not in json.dumps(info.training)


def test_the_recorded_command_makes_the_same_weights(trained, run, data, monkeypatch, tmp_path):
    info, tensors = open_model(trained[0])
    (tmp_path / "furniture").symlink_to(data)
    monkeypatch.chdir(tmp_path)
    assert run(*shlex.split(info.training["command"])[1:], "--threads=1", "--device=cpu").code == 0
    np.testing.assert_equal(open_model("tiny.safetensors")[1], tensors)


def test_the_log_has_a_line_an_epoch(trained):
    lines = trained[0].with_name("tiny.log.jsonl").read_text().splitlines()
    records = [json.loads(line) for line in lines]
    assert [(r["epoch"], r["step"]) for r in records] == [(e, 3 * e) for e in range(1, 26)]
    assert records[-1]["loss"] < 0.7 * records[0]["loss"]
    assert records[-1]["rate"] == 0 and records[-1]["validation_accuracy"] == 1


def test_the_test_split_has_no_effect_but_the_seed_has(run, tiny, write_data, tmp_path):
    other = write_data(tmp_path / "other", dict.fromkeys(shapes.CLASSES, 8))
    for file in other.glob("*/test/0.xyz"):
        np.savetxt(file, np.loadtxt(file)[:, ::-1])
    models = []
    for index, more in enumerate([(), ("--data", other), ("--seed", 1)]):
        run(*tiny(tmp_path / str(index), "--epochs", 1, *more))
        models.append(open_model(tmp_path / str(index)))
    np.testing.assert_equal(models[0][1], models[1][1])
    assert models[0][0].calibration == models[1][0].calibration != models[2][0].calibration


def test_pointformer_learns_and_takes_settings(run, tiny, tmp_path):
    more = ("--epochs", 20, "--rate", 0.02, "--set", "encoding=B", "--plot", tmp_path / "c.svg")
    assert run(*tiny(tmp_path / "m", *more, model="pointformer")).code == 0
    assert read_info(tmp_path / "m").config["encoding"] == "B"
    assert answers(tmp_path / "m") == list(shapes.CLASSES)
    assert "<svg" in (tmp_path / "c.svg").read_text()


def test_without_validation_the_model_says_so(run, tiny, tmp_path):
    result = run(*tiny(tmp_path / "m", "--epochs", 1, "--validation", 0))
    training = read_info(tmp_path / "m").training
    assert (training["objects"], training["validation_accuracy"]) == (24, None)
    assert result.code == 0 and "nothing was held out" in result.err


def test_an_unreadable_file_is_reported_and_the_rest_are_used(run, tiny, write_data, tmp_path):
    folder = write_data(tmp_path / "data", {"chair": 3, "table": 3})
    (folder / "chair" / "train" / "broken.xyz").write_text("no points")
    result = run(*tiny(tmp_path / "m", "--epochs", 1, "--data", folder))
    assert result.code == 1 and "broken.xyz" in result.err
    assert read_info(tmp_path / "m").labels == ("chair", "table")


def test_fine_tuning_keeps_the_body_and_shared_classes(trained, write_data, tmp_path):
    folder = write_data(tmp_path / "new", {"table": 4, "chair": 4}, lambda n: n.replace("ch", "z"))
    state = torch.get_rng_state()
    options = {"start_from": trained[0], "data": folder, "batch_size": 8, "device": "cpu"}
    options |= {"validation": 0.1, "strangers": 0}
    with torch.no_grad():
        frozen = pcclass.train(output=tmp_path / "frozen", epochs=1, rate=0, **options)
    assert torch.equal(state, torch.get_rng_state())

    (before, old), (after, new) = open_model(trained[0]), open_model(frozen)
    assert after.labels == ("table", "zair") and after.preprocessing == before.preprocessing
    assert after.training["fine_tuned_from"]["model"] == "tiny.safetensors"
    for name in (name for name in old if name.endswith(("weight", "bias"))):
        if old[name].shape == new[name].shape:
            np.testing.assert_array_equal(new[name], old[name])
        else:
            np.testing.assert_array_equal(new[name][0], old[name][2])

    tuned = pcclass.train(output=tmp_path / "tuned", epochs=30, rate=0.01, **options)
    assert answers(tuned, ["table", "chair"]) == ["table", "zair"]


@pytest.mark.usefixtures("few_strangers")
@pytest.mark.parametrize("points", [128, 1500])
def test_fine_tuning_remembers_what_the_source_learnt(trained, data, write_data, tmp_path, points):
    new = write_data(tmp_path / "new", {"table": 10, "chair": 10})
    options = {"data": new, "output": tmp_path / "m", "points": points, "batch_size": 8}
    tuned = pcclass.train(start_from=trained[0], epochs=1, device="cpu", **options)
    # Of these, the source alone learnt 2.xyz as a shelf, and the tuned model alone 11.xyz.
    for name, folder in [("2.xyz", data / "shelf/train"), ("11.xyz", new / "table/train")]:
        shutil.copy(folder / name, new / "chair" / "test")
    tested = pcclass.evaluate(tuned, new).names
    assert sorted(tested) == [f"{c}/test/{seed}.xyz" for c in ("chair", "table") for seed in (0, 1)]


@pytest.mark.usefixtures("few_strangers")
def test_the_joined_default_model_can_be_fine_tuned(write_data, tmp_path):
    new = write_data(tmp_path / "new", {"table": 3, "chair": 3}, lambda n: n.replace("ch", "z"))
    options = {"data": new, "output": tmp_path / "m", "epochs": 1, "rate": 0, "validation": 0}
    info, tensors = open_model(pcclass.train(start_from="default", **options))
    default = pcclass.load()
    assert info.labels == ("table", "zair") and info.config["members"] == 2
    kept = default.tensors["head.0.weight"][default.labels.index("table")]
    np.testing.assert_array_equal(tensors["head.0.weight"][0], kept)


@pytest.mark.usefixtures("few_strangers")
def test_an_any_pose_network_names_turned_objects_and_can_be_fine_tuned(
    run, tiny, write_data, tmp_path
):
    assert run(*tiny(tmp_path / "m", "--pose=any", "--epochs=40", "--rate=0.02")).code == 0
    turns = Rotation.random(9, random_state=0).as_matrix()
    clouds = [shapes.cloud(n, 200, 99) @ t for n, t in zip(shapes.CLASSES * 3, turns, strict=True)]
    found = pcclass.load(tmp_path / "m", device="cpu").predict_many(clouds, threshold=0)
    assert [answer.label for answer in found] == list(shapes.CLASSES * 3)

    # Table's output is kept; so are those after the classes, unless the pose has none.
    new = write_data(tmp_path / "new", {"table": 3, "chair": 3}, lambda n: n.replace("ch", "z"))
    options = {"start_from": tmp_path / "m", "data": new, "epochs": 1, "rate": 0, "validation": 0}
    old = stored_network(*open_model(tmp_path / "m")).head[-1].weight
    for pose, extra in [(None, old[3:]), ("as-saved", old[:0])]:
        info, tensors = open_model(pcclass.train(output=tmp_path / str(pose), pose=pose, **options))
        last = stored_network(info, tensors).head[-1].weight
        assert info.preprocessing.pose == (pose or "any")
        assert torch.equal(last[0], old[2]) and torch.equal(last[2:], extra)


def test_a_generated_split_is_announced_and_copies_are_not_validated_on(run, tiny, tmp_path):
    data = shapes.write_folders(tmp_path / "data", train=5, test=0)
    for path in list(data.rglob("*.obj")):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    result = run(*tiny(tmp_path / "m", "--epochs=1", "--data", data))
    dataset = pcclass.load_dataset(data)
    assert f"{len(dataset.test)} of 30 objects form a seeded, stratified one" in result.err
    kept, held_out = (
        {dataset.train.names[row].replace("copy of ", "") for row in rows}
        for rows in validation_split(dataset, 0.1)
    )
    assert not kept & held_out
    assert read_info(tmp_path / "m").training["validation_objects"] == 2 * len(held_out)


@pytest.mark.usefixtures("few_strangers")
def test_larger_data_keep_a_test_split_and_hold_out_a_tenth(run, tiny, tmp_path):
    rng = np.random.default_rng(0)
    clouds = rng.normal(size=(250, 64, 3)) * rng.uniform(0.1, 1, (250, 1, 3))
    np.savez(data := tmp_path / "many.npz", points=clouds, labels=["a", "b"] * 125)
    assert run(*tiny(tmp_path / "m", "--data", data, "--epochs=1", quick=False)).code == 0
    training = read_info(tmp_path / "m").training
    assert (training["objects"], training["validation_objects"]) == (180, 20)
    assert pcclass.evaluate(tmp_path / "m", data).count == 50


def test_a_lone_class_is_named(run, tiny, data, tmp_path):
    result = run(*tiny(tmp_path / "m", "--data", data / "chair"))
    assert result.code == 1 and "the class chair" in result.err


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--model=point-sim", "build-bank"),
        ("--size=huge", "huge"),
        ("--epochs=0", "epochs"),
        ("--rate=nan", "rate"),
        ("--batch-size=1", "batch size"),
        ("--optimiser=lion", "muon"),
        ("--recipe=best", "paper"),
        ("--pose=flat", "as-saved"),
        ("--precision=fp8", "bf16"),
        ("--validation=0.9", "validation"),
        ("--time-limit=0", "time limit"),
        ("--time-limit=soon", "20m"),
        ("--augment=blur=1", "jitter"),
        ("--augment=scale=big", "scale"),
        ("--set=depth", "KEY=VALUE"),
        ("--set=depth=3", "depth"),
        ("--set=size=3", "size"),
        ("--set=stem_centres=200", "at least 200 points"),
        ("--from=point-sim", "bank"),
        ("--plot=curves.doc", ".png"),
    ],
)
def test_a_wrong_call_names_its_cause_and_writes_nothing(run, tiny, tmp_path, option, cause):
    result = run(*tiny(tmp_path / "m", option))
    assert result.code == 2 and cause in result.err
    assert not list(tmp_path.iterdir())
