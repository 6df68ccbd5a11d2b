"""Finding the pose that an upright model expects, whichever way its own data face."""

from dataclasses import replace

import numpy as np
import pytest
import shapes

import pcclass
from pcclass.clouds.damage import rotate
from pcclass.clouds.rotations import CUBE_ROTATIONS
from pcclass.models import registry
from pcclass.models.first_look import facing_of, first_look
from pcclass.models.store import open_model, read_info

# Turns about y from the test shapes' facing, which is +z as in glTF.
FACINGS = {
    "gltf": np.eye(3),
    "modelnet40": np.diag([-1.0, 1, -1]),
    "sideways": np.array([[0.0, 0, 1], [0, 1, 0], [-1, 0, 0]]),
}
CHAIRS = np.stack([shapes.cloud("chair", seed=100 + seed) for seed in range(3)])


def backrests(clouds):
    """The direction from each cloud's middle to its top, to the nearest axis: (B, 3)."""
    centred = [cloud - cloud.mean(0) for cloud in clouds]
    tops = np.array([cloud[cloud[:, 1] > 0.3].mean(0) * [1, 0, 1] for cloud in centred])
    return (tops / np.linalg.norm(tops, axis=1, keepdims=True)).round()


@pytest.fixture(scope="module")
def banks(tmp_path_factory):
    folder, (clouds, labels) = tmp_path_factory.mktemp("banks"), shapes.labelled_clouds(8)
    for name, turn in FACINGS.items():
        data = folder / f"{name}.npz"
        np.savez(data, points=clouds @ turn, labels=np.array(shapes.CLASSES)[labels])
        output = folder / f"{name}.safetensors"
        pcclass.build_bank(data, head="vote", pose="upright", size=False, output=output)
    return {name: open_model(folder / f"{name}.safetensors") for name in FACINGS}


def test_the_first_look_turns_with_the_cloud():
    best = first_look(CHAIRS[0] @ CUBE_ROTATIONS).argmax(1)
    assert (CUBE_ROTATIONS @ CUBE_ROTATIONS[best] == FACINGS["modelnet40"]).all()


@pytest.mark.parametrize("facing", FACINGS)
def test_a_datasets_facing_is_measured(facing):
    shares = facing_of(shapes.labelled_clouds(4)[0] @ FACINGS[facing])
    assert max(shares) > 0.9
    assert (FACINGS[facing] @ CUBE_ROTATIONS[np.argmax(shares)] == FACINGS["modelnet40"]).all()


@pytest.mark.parametrize("up", [None, "z"])
@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.parametrize("facing", FACINGS)
def test_a_bank_gets_files_facing_as_its_own_objects(banks, facing, is_recorded, up):
    info, tensors = banks[facing]
    if not is_recorded:  # As an earlier release stored it.
        info = replace(info, training={k: v for k, v in info.training.items() if k != "facing"})
    saved = [CHAIRS @ FACINGS[facing], CHAIRS @ FACINGS[facing] @ FACINGS["modelnet40"]]
    z_up = rotate(np.concatenate(saved), "z-up", None)
    answers = list(pcclass.Classifier(info, tensors).predict_many(z_up, up=up))
    assert {answer.top[0].label for answer in answers} == {"chair"}
    expected = backrests(CHAIRS[:1] @ FACINGS[facing])
    assert (backrests([answer.points for answer in answers]) == expected).all()


@pytest.mark.parametrize("rotation", ["none", "z-up", "so3"])
@pytest.mark.parametrize("name", ["point-simp-lite", "pointformer-lite"])
def test_a_shipped_network_gets_chairs_standing_as_in_modelnet40(name, rotation):
    clouds = rotate(CHAIRS, rotation, np.random.default_rng(0))
    answers = list(pcclass.load(name).predict_many(clouds))
    assert {answer.label for answer in answers} == {"chair"}
    for answer in answers:
        np.testing.assert_allclose(np.ptp(answer.points, axis=0), [0.46, 1, 0.46], rtol=0.2)
    assert (backrests([answer.points for answer in answers]) == [0, 0, 1]).all()


@pytest.mark.parametrize("name", ["point-simp-lite", "pointformer-lite"])
def test_the_lite_weights_face_as_the_official_archive(name):
    model = pcclass.load(name)
    official, other = (
        model.scores(CHAIRS @ FACINGS[f]).familiarity for f in ("modelnet40", "gltf")
    )
    assert (official > other).all()


def test_an_answer_is_that_of_its_points_whatever_its_batch_mates():
    model = pcclass.load("point-simp-lite")
    clouds = rotate(shapes.labelled_clouds(3)[0], "so3", np.random.default_rng(0))
    answers = list(model.predict_many(clouds))
    expected = model.probabilities([answer.points for answer in answers]).max(1)
    assert [answer.confidence for answer in answers] == pytest.approx(expected, abs=1e-3)
    np.testing.assert_allclose(model.predict(clouds[-1]).points, answers[-1].points, atol=1e-5)


def test_every_shipped_upright_network_records_its_facing():
    for info in (read_info(entry.path) for entry in registry.catalogue() if entry.path):
        assert info.preprocessing.pose != "upright" or info.training["facing"][0] > 0.9
