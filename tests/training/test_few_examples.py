import json
import shutil
import signal

import numpy as np
import pytest
import shapes
import torch
from scipy.spatial.transform import Rotation

import pcclass
from pcclass.clouds.normalise import Preprocessing, prepare
from pcclass.datasets import Split
from pcclass.inference.resemblance import WithResemblance, example_tensors
from pcclass.models.pretrained import load_network
from pcclass.models.scoring import Scores
from pcclass.models.store import open_model, read_info
from pcclass.training.few_examples import NO_FOLD, deal_folds, suited_pose


@pytest.fixture(scope="module")
def few(run, tiny, tmp_path_factory):
    """A folder of five objects a class with no test split, and the model trained on it."""
    root = tmp_path_factory.mktemp("few")
    data = shapes.write_folders(root / "data", train=5, test=0)
    result = run(*tiny(root / "m", "--data", data, "--rate=0.02", quick=False))
    assert result.code == 0, result.err
    return data, root / "m"


def test_every_object_is_learnt_and_cross_validated(few):
    info = read_info(few[1])
    counts = [info.training[key] for key in ("objects", "validation_objects", "epochs")]
    assert counts == [15, 15, 50] and info.training["validation_accuracy"] > 0.9
    assert info.preprocessing.pose == "as-saved" and "ModelNet" not in info.training["terms"]


def test_new_objects_are_named_and_strangers_are_unknown(few):
    model, (clouds, labels) = pcclass.load(few[1]), shapes.labelled_clouds(10, seed=7)
    names = [answer.label for answer in model.predict_many(clouds)]
    assert np.mean(np.take(shapes.CLASSES, labels) == names) >= 0.8
    rng = np.random.default_rng(0)
    balls = rng.normal(size=(20, 1024, 3))
    eggs = balls / np.linalg.norm(balls, axis=2, keepdims=True) * rng.uniform(0.2, 1, (20, 1, 3))
    assert np.mean([answer.label == "unknown" for answer in model.predict_many(eggs)]) >= 0.8


def test_eval_on_the_same_folder_gives_the_cross_validated_answers(run, tiny, tmp_path):
    # The labels say nothing of the shapes, so only a network that learnt an object can name it.
    clouds = np.random.default_rng(0).normal(size=(16, 128, 3)) ** 3
    np.savez(data := tmp_path / "noise.npz", points=clouds, labels=["a", "b"] * 8)
    more = ("--data", data, "--epochs=25", "--rate=0.02", "--strangers=0", "--pose=as-saved")
    assert run(*tiny(tmp_path / "m", *more, quick=False)).code == 0
    learnt = pcclass.load(tmp_path / "m").probabilities(clouds).argmax(1) == np.arange(16) % 2

    summary = json.loads(run("eval", "--model", tmp_path / "m", "--data", data, "--json").out)
    assert summary["count"] == 16 and "cross-validation" in summary["notes"][0]
    assert summary["accuracy"] == read_info(tmp_path / "m").training["validation_accuracy"]
    assert summary["accuracy"] < learnt.mean() - 0.15
    turned = run("eval", "--model", tmp_path / "m", "--data", data, "--rotate=so3")
    assert turned.code == 1 and "--validation" in turned.err


@pytest.mark.usefixtures("few_strangers")
def test_fine_tuning_on_objects_already_learnt_claims_no_accuracy(few, tmp_path):
    tuned = pcclass.train(start_from=few[1], data=few[0], output=tmp_path / "m", epochs=1)
    assert tuned.validation_accuracy is None
    with pytest.raises(pcclass.DatasetError, match="trained on every object"):
        pcclass.evaluate(tuned, few[0])


@pytest.mark.usefixtures("few_strangers")
def test_a_stopped_run_on_uneven_classes_ends_as_an_unbroken_one(
    run, tiny, write_data, tmp_path, before_step
):
    data = write_data(tmp_path / "few", {"chair": 4, "shelf": 2, "table": 1})
    shutil.copy(data / "table/train/2.xyz", data / "table/train/copy.xyz")
    whole, broken = (tiny(tmp_path / n, "--data", data, "--epochs=3", quick=False) for n in "ab")
    assert run(*whole).code == 0
    before_step(1, lambda learner: signal.raise_signal(signal.SIGINT))
    assert [run(*broken, "--resume").code for _ in range(2)] == [130, 0]
    (info, tensors), (resumed, resumed_tensors) = (open_model(tmp_path / name) for name in "ab")
    np.testing.assert_equal(resumed_tensors, tensors)
    assert resumed.calibration == info.calibration
    assert (info.training["objects"], info.training["validation_objects"]) == (8, 6)


@pytest.mark.parametrize("seed", range(20))
def test_folds_keep_copies_together_and_leave_every_class_to_learn(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(25, size=30)
    labels = rng.integers(8, size=25)[groups]
    folds = deal_folds(labels, groups)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    for fold in set(folds) - {NO_FOLD}:
        assert set(labels[folds != fold]) == set(labels)
    for label in labels[folds == NO_FOLD]:
        assert len(set(groups[labels == label])) == 1


def test_objects_saved_in_mixed_poses_get_the_pose_any():
    clouds, labels = shapes.labelled_clouds(4)
    turned = clouds @ Rotation.random(12, random_state=0).as_matrix()
    poses = [suited_pose(Split(c, labels, [""] * 12), np.arange(12)) for c in (clouds, turned)]
    assert poses == ["as-saved", "any"]


def test_resemblance_sets_apart_a_class_that_the_network_is_sure_it_knows():
    class Sure:
        def scores(self, batch):
            return Scores(np.zeros((len(batch.points), 2)), np.zeros(len(batch.points)))

    def batch(*names, seeds):
        clouds = [shapes.cloud(name, seed=seed) for name in names for seed in seeds]
        return prepare(clouds, Preprocessing(pose="as-saved"))

    examples = example_tensors(batch("chair", "table", seeds=range(4)), np.repeat([0, 1], 4))
    scores = WithResemblance(Sure(), examples).scores(batch(*shapes.CLASSES, seeds=range(4, 8)))
    chairs, shelves, tables = scores.familiarity.reshape(3, 4)
    assert shelves.max() < min(chairs.min(), tables.min())


def test_a_model_that_keeps_examples_uses_them_and_is_still_a_network(few):
    model, clouds = pcclass.load(few[1]), shapes.labelled_clouds(2, seed=7)[0]
    assert isinstance(model.scorer, WithResemblance)
    answers = load_network(few[1])(torch.from_numpy(clouds)).argmax(1)
    assert answers.tolist() == model.probabilities(clouds).argmax(1).tolist()
