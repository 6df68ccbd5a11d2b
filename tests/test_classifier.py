import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import shapes

import pcclass
from pcclass.clouds import damage
from pcclass.clouds.rotations import CUBE_ROTATIONS
from pcclass.models.export import stored_graph
from pcclass.models.store import GRAPH
from pcclass.models.torch_scorer import stored_network

EXAMPLE = "examples/chair.obj"
BUNDLED = ["default", "point-simp", "pointformer"]


@pytest.fixture(scope="module")
def default():
    return pcclass.load()


def confidences(answer):
    return {guess.label: guess.confidence for guess in answer.top}


@pytest.mark.parametrize("name", BUNDLED)
def test_every_bundled_model_knows_a_chair_in_any_pose(name):
    cloud = pcclass.read_points(EXAMPLE, 1024)
    turns = [*CUBE_ROTATIONS[::3], *damage.random_rotations(4, np.random.default_rng(0))]
    answers = pcclass.load(name).predict_many([EXAMPLE, *(cloud @ turn for turn in turns)])
    assert {answer.label for answer in answers} == {"chair"}


@pytest.mark.parametrize("name", BUNDLED)
def test_an_answer_depends_on_the_set_of_points_alone(name):
    model, rng = pcclass.load(name), np.random.default_rng(1)
    cloud, mates = shapes.cloud("table"), list(shapes.labelled_clouds(4)[0])
    expected = pytest.approx(confidences(model.predict(cloud)), abs=1e-4)

    assert confidences(model.predict(rng.permutation(cloud) * 250 + [4e5, 5e6, 30])) == expected
    assert confidences(list(model.predict_many([*mates, cloud]))[-1]) == expected
    pcclass.set_threads(1)
    assert confidences(model.predict(cloud)) == expected


def test_the_default_model_gives_the_same_confidence_in_every_pose(default):
    cloud = shapes.cloud("shelf")
    turns = damage.random_rotations(6, np.random.default_rng(2))
    probabilities = default.probabilities([cloud, *(cloud @ turns)])
    assert np.abs(probabilities - probabilities[0]).max() < 0.01


def test_the_default_graph_is_the_stored_network(default):
    weights = {name: tensor for name, tensor in default.tensors.items() if name != GRAPH}
    in_torch, clouds = pcclass.Classifier(default.info, weights), shapes.labelled_clouds(2)[0]
    np.testing.assert_allclose(
        default.probabilities(clouds), in_torch.probabilities(clouds), atol=1e-3
    )


def test_a_single_network_whose_graph_holds_its_weights_opens():
    pytest.importorskip("onnxscript")
    model, clouds = pcclass.load("point-simp"), shapes.labelled_clouds(1)[0]
    graph = stored_graph(stored_network(model.info, model.tensors), {})
    with_graph = pcclass.Classifier(model.info, {**model.tensors, GRAPH: graph})
    np.testing.assert_allclose(
        with_graph.probabilities(clouds), model.probabilities(clouds), atol=1e-3
    )


def test_a_damaged_graph_is_a_model_error(default):
    damaged = {**default.tensors, GRAPH: default.tensors[GRAPH][:1000]}
    with pytest.raises(pcclass.ModelError, match="damaged"):
        pcclass.Classifier(default.info, damaged).predict(EXAMPLE)


def test_a_given_up_axis_is_used_as_it_stands():
    model, cloud = pcclass.load("point-simp"), shapes.cloud("chair")
    z_up = damage.rotate(cloud[None], "z-up", None)[0]
    answer = model.predict(z_up, up="z")
    assert answer.label == "chair"
    assert np.allclose(np.sort(answer.points[:, 1]), np.sort(cloud[:, 1]))
    assert answer.confidence == pytest.approx(model.probabilities([answer.points]).max(), abs=1e-5)
    assert np.allclose(np.sort(model.predict(z_up, up="y").points[:, 1]), np.sort(z_up[:, 1]))


def test_a_shape_of_no_class_is_unknown_but_keeps_its_nearest_classes(default):
    rng = np.random.default_rng(0)
    turn = rng.uniform(0, 2 * np.pi, 1024)
    knot = (
        np.sin(turn) + 2 * np.sin(2 * turn),
        np.cos(turn) - 2 * np.cos(2 * turn),
        np.sin(3 * turn),
    )
    tube = rng.normal(size=(1024, 3))
    cloud = np.transpose(knot) + 0.35 * tube / np.linalg.norm(tube, axis=1, keepdims=True)

    answer = default.predict(cloud)
    assert answer.label == "unknown"
    assert set(confidences(answer)) < set(default.labels)
    assert default.predict(cloud, threshold=0).label == answer.top[0].label
    assert default.predict(EXAMPLE, threshold=1).label == "unknown"


def test_failures_keep_their_place_or_are_raised(default, tmp_path):
    sources = [EXAMPLE, tmp_path / "gone.obj", np.zeros((50, 3)), shapes.cloud("chair")]
    results = list(default.predict_many(sources, errors="return"))
    assert [type(result).__name__ for result in results] == [
        "Answer",
        "Failure",
        "Failure",
        "Answer",
    ]
    with pytest.raises(pcclass.ReadError, match=r"gone\.obj"):
        list(default.predict_many(sources))


def test_an_endless_generator_that_reuses_its_array_is_read_lazily(default):
    def clouds():
        buffer = np.empty((1024, 3))
        while True:
            for name in ("chair", "table"):
                buffer[:] = shapes.cloud(name)
                yield buffer

    answers = default.predict_many(clouds())
    labels = [next(answers).top[0].label for _ in range(10)]
    assert labels == ["chair", default.predict(shapes.cloud("table")).top[0].label] * 5


def test_a_stream_is_a_source(default):
    with open(EXAMPLE, "rb") as file:
        stream = io.BytesIO(file.read())
    assert default.predict(stream, format="obj").top == default.predict(EXAMPLE).top


def test_a_stream_may_be_closed_once_the_next_is_asked_for(default):
    def streams():
        for _ in range(8):
            with open(EXAMPLE, "rb") as file:
                yield file

    labels = [answer.label for answer in default.predict_many(streams())]
    assert labels == [default.predict(EXAMPLE).label] * 8


def test_one_classifier_serves_several_threads(default):
    clouds = list(shapes.labelled_clouds(3)[0])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(default.predict, clouds)) == list(map(default.predict, clouds))


def test_wrong_calls_are_refused_at_once(default, tmp_path):
    np.save(tmp_path / "many.npy", shapes.labelled_clouds(1)[0])
    for call, message in [
        (lambda: default.predict(tmp_path / "many.npy"), "predict_many"),
        (lambda: default.predict_many(EXAMPLE), "in a list"),
        (lambda: pcclass.load(data=tmp_path), "has its classes already"),
        (lambda: default.predict_many([], top=0), "top"),
        (lambda: default.predict_many([], threshold=2), "threshold"),
        (lambda: pcclass.load("pointnet"), "point-sim"),
        (lambda: pcclass.load(head="ridge"), "ridge"),
    ]:
        with pytest.raises(pcclass.UsageError, match=message):
            call()


def test_asking_for_cuda_where_there_is_none_gets_one_line(run, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    result = run("predict", EXAMPLE, "--device", "cuda")
    assert (result.code, result.out, result.err.count("\n")) == (1, "", 1)
    assert "--device cpu" in result.err


@pytest.mark.parametrize("arguments", [["--help"], ["predict", EXAMPLE]])
def test_the_quick_commands_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "pcclass", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numba", "scipy", "h5py", "matplotlib"}


def test_the_default_model_needs_no_set_up_and_leaves_no_trace(run_process, tmp_path):
    # onnxruntime's telemetry, if it were on, would keep its identifier and queue in this home.
    result = run_process("predict", EXAMPLE, env={"HOME": str(tmp_path)})
    assert result.out.split("\t")[:2] == [EXAMPLE, "chair"]
    assert list(tmp_path.iterdir()) == []
