"""Copies, turned files and strangers, which a small bank must not be fooled by."""

import json

import numpy as np
import pytest
import shapes
from scipy.spatial.transform import Rotation

import pcclass
from pcclass.models.calibration import Calibration, refusing_strangers

POINTS = 256


def blob(kind, seed, count=POINTS, variety=0.0, sample=0):
    """A lumpy ball. Those of one `kind` are alike, within `variety`."""
    waves = 1.5 * np.random.default_rng(kind).normal(size=(4, 6))
    waves += variety * np.random.default_rng([kind, seed]).normal(size=(4, 6))
    points = np.random.default_rng([seed, sample, 1]).normal(size=(count, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    lumps = 1 + 0.15 * np.sin(points @ waves[:3] + 4 * waves[3]).sum(axis=1, keepdims=True)
    return points * lumps * np.random.default_rng(kind).permutation([0.4, 0.7, 1.0])


def built(tmp_path, classes, **options):
    for name, clouds in classes.items():
        (tmp_path / "d" / name).mkdir(parents=True)
        for index, cloud in enumerate(clouds):
            np.save(tmp_path / "d" / name / f"{index}.npy", cloud)
    output = tmp_path / "bank.safetensors"
    return pcclass.load(
        pcclass.build_bank(tmp_path / "d", output=output, **{"points": POINTS} | options)
    )


def answers(model, clouds):
    return [answer.label for answer in model.predict_many(clouds)]


def test_copies_in_other_files_flatter_neither_build_bank_nor_eval(run, tmp_path):
    def objects(kinds, sample):
        return [25.4**sample * blob(kind, 0, 1024, sample=sample) for kind in kinds]

    kinds = {"a": range(0, 12, 2), "b": range(1, 12, 2)}  # Nothing tells these classes apart.
    classes = {f"{name}/{n}": objects(kinds[name], n) for name in kinds for n in (0, 1)}
    model = built(tmp_path, classes, points=1024, pose="any")
    assert (model.info.training["objects"], model.info.training["distinct"]) == (24, 12)
    assert model.info.training["validation_accuracy"] < 0.8
    result = run(
        "eval", "--model", tmp_path / "bank.safetensors", "--data", tmp_path / "d", "--json"
    )
    assert json.loads(result.out)["count"] == 4
    dataset = pcclass.load_dataset(tmp_path / "d")
    tested = {(name[0], name[-5]) for name in dataset.test.names}
    assert not tested & {(name[0], name[-5]) for name in dataset.train.names}


def test_classes_of_one_scanned_object_each_can_differ_in_size_alone(tmp_path):
    small = [blob(0, 0, 1024, sample=sample) for sample in range(9)]
    model = built(
        tmp_path,
        {"small": small[:4], "large": [2 * c for c in small[4:8]]},
        points=1024,
        pose="any",
    )
    assert model.info.training["distinct"] == 2
    assert answers(model, [small[8], 2 * small[8], shapes.cloud("shelf")]) == [
        "small",
        "large",
        "unknown",
    ]


def test_a_bank_that_relies_on_pose_and_size_still_knows_other_files(tmp_path):
    def some(name, first):
        return [shapes.cloud(name, POINTS, seed) for seed in range(first, first + 6)]

    fallen = [cloud[:, [1, 2, 0]] for cloud in some("chair", 10)]
    large = [3 * cloud for cloud in some("chair", 20)]
    classes = {name: some(name, 0) for name in shapes.CLASSES}
    model = built(tmp_path, {**classes, "fallen": fallen, "large": large})
    assert model.info.preprocessing.pose == "as-saved" and "size" in model.info.config["weights"]
    chair, shelf, table = (shapes.cloud(name, POINTS, 50) for name in shapes.CLASSES)
    assert answers(model, [chair, chair[:, [1, 2, 0]], 3 * chair]) == ["chair", "fallen", "large"]
    turn = Rotation.random(random_state=0).as_matrix()
    others = [shelf @ turn, table[:, [2, 0, 1]], 1000 * shelf, 25.4 * table @ turn]
    assert answers(model, others) == ["shelf", "table"] * 2


def test_five_examples_of_five_classes_refuse_most_strangers(tmp_path):
    model = built(
        tmp_path, {str(k): [blob(k, n, variety=0.05) for n in range(5)] for k in range(5)}
    )
    known = answers(model, [blob(k, n, variety=0.05) for k in range(5) for n in range(5, 11)])
    strangers = answers(model, [blob(k, 0) for k in range(5, 35)])
    assert known.count("unknown") <= 0.15 * len(known)
    assert strangers.count("unknown") >= 0.6 * len(strangers)


@pytest.mark.parametrize(("strangers", "refused"), [(0.7, 0.2), (0.1, 0)])
def test_known_objects_are_given_up_only_to_stop_strangers(strangers, refused):
    known, labels = np.linspace(0.5, 1, 100), np.arange(100) % 5
    line = refusing_strangers(Calibration(), known, labels, np.full(9, strangers), 0.2)
    assert (line.rank(known) < line.threshold).mean() == pytest.approx(refused, abs=0.02)
    assert line.rank(np.array([0.1])) < line.threshold
