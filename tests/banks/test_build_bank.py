import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import shapes
from scipy.spatial.transform import Rotation

import pcclass
from pcclass import banks
from pcclass.banks.encoder import Encoding
from pcclass.banks.stored import unpack_objects
from pcclass.models import store

POINTS = 256


def write_clouds(root, **classes):
    for name, clouds in classes.items():
        (root / name).mkdir(parents=True)
        for index, cloud in enumerate(clouds):
            np.save(root / name / f"{index}.npy", cloud)
    return root


def some(name, count, first=0):
    return [shapes.cloud(name, POINTS, seed) for seed in range(first, first + count)]


def labels_of(bank, clouds):
    return [answer.top[0].label for answer in pcclass.load(bank).predict_many(clouds)]


@pytest.fixture
def bank(tmp_path):
    return tmp_path / "parts.safetensors"


@pytest.fixture
def build(run, bank):
    def build(data, *options):
        result = run(
            "build-bank", "--data", data, "-o", bank, "--points", POINTS, "--json", *options
        )
        assert result.code == 0, result.err
        return json.loads(result.out)

    return build


@pytest.fixture
def encoded(monkeypatch):
    """How many clouds each call has encoded."""
    counts, original = [], Encoding.run

    def counting(self, clouds, rows, pose):
        if len(rows) < 100:  # Not the backdrop.
            counts.append(len(rows))
        return original(self, clouds, rows, pose)

    monkeypatch.setattr(Encoding, "run", counting)
    return counts


@pytest.mark.parametrize("each", [2, 6])
def test_a_folder_of_meshes_becomes_a_classifier(run, tmp_path, bank, each):
    data = shapes.write_folders(tmp_path / "parts", train=each, test=0)
    built = run("build-bank", "--data", data, "-o", bank)
    assert built.code == 0
    assert f"Objects: {3 * each} in 3 classes" in built.out
    assert "Classes: chair, shelf, table" in built.out
    assert "Cross-validated accuracy: 100.0%" in built.out
    assert str(tmp_path).encode() not in bank.read_bytes()
    for name in shapes.CLASSES:
        new = shapes.write_obj(tmp_path / "new.obj", name, seed=50)
        assert run("predict", "--model", bank, new).out.split("\t")[1] == name


def test_pose_and_size_are_ignored_when_shape_is_enough(build, tmp_path, bank):
    data = write_clouds(tmp_path / "d", **{name: some(name, 8) for name in shapes.CLASSES})
    summary = build(data)
    assert (summary["head"], summary["pose"], summary["size"]) == ("ridge", "any", False)
    turn = Rotation.random(random_state=0).as_matrix()
    new = [1000 * shapes.cloud(name, POINTS, 50) @ turn + 7 for name in shapes.CLASSES]
    assert labels_of(bank, new) == list(shapes.CLASSES)


def test_an_object_as_wide_as_deep_is_known_whichever_is_larger(build, tmp_path, bank):
    def chairs(width, first):
        return [c * (width, 1, 1) / c.std(axis=0) * (1, 2, 1) for c in some("chair", 3, first)]

    build(write_clouds(tmp_path / "d", chair=chairs(1.05, 0), table=some("table", 3)))
    model = pcclass.load(bank)
    wide, deep = (model.scores(chairs(width, 50)).familiarity.mean() for width in (1.05, 0.95))
    assert model.info.preprocessing.pose == "any"
    assert deep == pytest.approx(wide, abs=0.08)


@pytest.mark.parametrize(("each", "options"), [(2, []), (10, []), (10, ["--head", "vote"])])
def test_size_is_used_when_it_alone_tells_classes_apart(build, tmp_path, bank, each, options):
    large = [2 * cloud for cloud in some("chair", each, 20)]
    data = write_clouds(tmp_path / "d", small=some("chair", each), large=large)
    assert build(data, *options)["size"]
    new = shapes.cloud("chair", POINTS, 50)
    assert labels_of(bank, [new, 2 * new]) == ["small", "large"]
    assert not build(data, "--no-size")["size"]


@pytest.mark.parametrize("each", [2, 10])
def test_pose_is_used_when_it_alone_tells_classes_apart(build, tmp_path, bank, each):
    fallen = [cloud[:, [1, 2, 0]] for cloud in some("chair", each, 20)]
    data = write_clouds(tmp_path / "d", standing=some("chair", each), fallen=fallen)
    summary = build(data)
    assert (summary["pose"], summary["size"]) == ("as-saved", False)
    new = shapes.cloud("chair", POINTS, 50)
    assert labels_of(bank, [new, new[:, [1, 2, 0]]]) == ["standing", "fallen"]
    assert build(data, "--pose", "any")["pose"] == "any"


def test_a_class_of_one_is_stored_but_not_counted_as_a_mistake(build, tmp_path, bank):
    data = write_clouds(tmp_path / "d", chair=some("chair", 30), table=some("table", 1))
    summary = build(data)
    assert (summary["objects"], summary["count"], summary["accuracy"]) == (31, 30, 1)
    assert labels_of(bank, some("table", 2, 50)) == ["table", "table"]


@pytest.mark.parametrize("head", ["vote", "ridge"])
def test_one_example_a_class_has_no_accuracy(build, tmp_path, bank, head):
    data = write_clouds(tmp_path / "d", chair=some("chair", 1), table=some("table", 1))
    assert build(data, "--head", head)["accuracy"] is None
    assert labels_of(bank, some("table", 1, 50)) == ["table"]


def test_absolute_paths_are_not_stored(build, tmp_path, bank):
    data = write_clouds(tmp_path / "d", chair=some("chair", 2), table=some("table", 2))
    rows = [f"{path},{path.parent.name}" for path in data.glob("*/*.npy")]
    (tmp_path / "list.csv").write_text("\n".join(["path,label", *rows]))
    assert build(tmp_path / "list.csv")["objects"] == 4
    assert tmp_path.name.encode() not in bank.read_bytes()


def test_copies_do_not_flatter_the_accuracy(build, tmp_path):
    chairs = some("chair", 24)
    summary = build(write_clouds(tmp_path / "d", a=chairs[:12] * 2, b=chairs[12:] * 2))
    assert summary["objects"] == 24
    assert summary["accuracy"] < 0.85


@pytest.mark.parametrize("head", ["vote", "ridge"])
def test_scores_depend_on_the_set_of_points_alone(build, tmp_path, bank, head):
    build(write_clouds(tmp_path / "d", a=some("chair", 4), b=some("table", 4)), "--head", head)
    model, clouds = pcclass.load(bank), some("shelf", 40)
    alone = model.scores([30 * clouds[35][::-1] - 4])
    together = model.scores(clouds)
    np.testing.assert_allclose(alone.logits[0], together.logits[35], atol=0.01)
    np.testing.assert_allclose(alone.familiarity[0], together.familiarity[35], atol=1e-3)
    [[first, second]] = model.scorer.nearest(model.prepare(some("table", 1, 2)), 2)
    assert first == ("b/2.npy", "b", pytest.approx(1, abs=0.01))
    assert second[2] < first[2]


def test_adding_encodes_only_what_is_new(build, tmp_path, bank, encoded):
    data = write_clouds(tmp_path / "d", chair=some("chair", 3), table=some("table", 3))
    build(data)
    encoded.clear()
    assert build(write_clouds(tmp_path / "e", shelf=some("shelf", 2)), "--add")["objects"] == 8
    # The same name as a stored object, but another shape.
    assert build(write_clouds(tmp_path / "f", chair=some("chair", 1, 9)), "--add")["objects"] == 9
    assert build(data, "--add")["objects"] == 9
    assert encoded == [2, 2, 1, 1]  # In each pose.
    assert labels_of(bank, [shapes.cloud(n, POINTS, 50) for n in shapes.CLASSES]) == [
        *shapes.CLASSES
    ]


def test_adding_follows_a_renamed_class(build, tmp_path):
    data = write_clouds(tmp_path / "d", chiar=some("chair", 3), table=some("table", 3))
    build(data)
    (data / "chiar").rename(data / "chair")
    summary = build(data, "--add")
    assert (summary["classes"], summary["objects"]) == (["table", "chair"], 6)


def test_a_failed_write_leaves_the_old_bank(build, run, tmp_path, bank, monkeypatch):
    build(write_clouds(tmp_path / "d", chair=some("chair", 2), table=some("table", 2)))
    before = bank.read_bytes()

    def fill_the_disk(tensors, path, metadata):
        path.write_bytes(b"half a file")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(store, "save_file", fill_the_disk)
    more = write_clouds(tmp_path / "e", shelf=some("shelf", 2))
    result = run("build-bank", "--data", more, "-o", bank, "--add")
    assert result.code == 1
    assert "No space left" in result.err
    assert bank.read_bytes() == before
    assert [path for path in tmp_path.iterdir() if path.is_file()] == [bank]


def test_wrong_calls_get_one_line_and_change_nothing(build, run, tmp_path, bank):
    data = write_clouds(tmp_path / "d", chair=some("chair", 2), table=some("table", 2))
    one_class = write_clouds(tmp_path / "e", chair=some("chair", 2))
    mesh = shapes.write_obj(tmp_path / "part.obj", "chair")
    build(data, "--head", "vote")
    before = bank.read_bytes(), mesh.read_bytes()
    for options, code, cause in [
        (["--add"], 2, "name the existing bank"),
        (["--add", "-o", tmp_path / "missing.safetensors"], 1, "missing.safetensors"),
        (["--add", "-o", bank, "--no-simam"], 2, "cannot change the bank's simam"),
        (["--add", "-o", bank, "--head", "ridge"], 2, "the vote alone"),
        (["--model", "pointformer"], 2, "point-sim"),
        (["-o", tmp_path], 2, "is a folder"),
        (["-o", mesh], 2, "not a model"),
        (["-o", mesh / "bank.safetensors"], 1, "Not a directory"),
        (["-o", bank, "--data", one_class], 1, "two classes"),
    ]:
        result = run("build-bank", "--data", data, *options)
        assert (result.code, result.out) == (code, "")
        assert cause in result.err.splitlines()[-1]
    assert (bank.read_bytes(), mesh.read_bytes()) == before


def test_only_what_can_be_built_again_is_replaced(build, run, tmp_path, bank):
    data = write_clouds(tmp_path / "d", chair=some("chair", 2), table=some("table", 2))

    def refusal(*options):
        before, result = bank.read_bytes(), run("build-bank", "-o", bank, *options)
        assert result.code == 2 and bank.read_bytes() == before
        return result.err

    store.save_model(bank, store.ModelInfo("point-simp", {}, ("a", "b")), {})
    assert "trained network" in refusal("--data", data)
    safetensors.numpy.save_file({"weights": np.ones(9)}, bank)
    assert "not a model" in refusal("--data", data)
    bank.unlink()
    build(data)
    bank.write_bytes(bank.read_bytes()[:-1])
    build(data)
    assert "--add needs --data" in refusal("--add")

    more = write_clouds(tmp_path / "e", shelf=some("shelf", 3))
    build(more, "--add")
    assert "d lacks 3 of its objects" in refusal("--data", data, "--points", POINTS)
    shutil.move(more / "shelf", data)
    assert build(data)["objects"] == 7


def test_an_unreadable_file_is_named_and_the_bank_is_still_built(run, tmp_path, bank):
    data = write_clouds(tmp_path / "d", chair=some("chair", 2), table=some("table", 2))
    (data / "chair" / "broken.obj").write_text("v 1 2")
    result = run("build-bank", "--data", data, "-o", bank)
    assert result.code == 1
    assert "broken.obj" in result.err
    assert store.read_info(bank).training["objects"] == 4


def test_switches_are_stored_and_change_the_features(build, tmp_path, bank):
    data = write_clouds(tmp_path / "d", chair=some("chair", 2), table=some("table", 2))
    features = set()
    for switch in ("--squash", "--no-squash", "--no-simam"):
        build(data, switch, "--head", "vote")
        model = pcclass.load(bank)
        features.add(model.tensors["features.final"].tobytes())
        [[(_, _, similarity)]] = model.scorer.nearest(model.prepare(some("chair", 1)), 1)
        assert similarity == pytest.approx(1, abs=0.01)
    assert len(features) == 3


def test_a_cached_bank_is_reused_only_while_it_is_whole_and_current(tmp_path, encoded):
    data = write_clouds(tmp_path / "d", chair=some("chair", 2), table=some("table", 2))

    def rebuilds(head=None):
        encoded.clear()
        banks.cached_bank("point-sim", data, head)
        return bool(encoded)

    assert [rebuilds(), rebuilds(), rebuilds("vote"), rebuilds()] == [True, False, True, False]
    np.save(data / "chair" / "0.npy", shapes.cloud("chair", 300, 9))
    assert [rebuilds(), rebuilds()] == [True, False]
    path = banks.cached_bank("point-sim", data)
    path.write_bytes(path.read_bytes()[:-100])
    assert rebuilds()
    banks.build_bank(data, squash=False)
    assert store.read_info(banks.cached_bank("point-sim", data)).config["recipe"]["squash"]


def test_test_folders_are_never_stored_and_stored_objects_can_be_taken_out(build, tmp_path, bank):
    data = shapes.write_folders(tmp_path / "d", train=3, test=1)
    assert build(data)["objects"] == 9
    dataset, (info, tensors) = pcclass.load_dataset(data, points=POINTS), store.open_model(bank)
    assert banks.without_objects(info, tensors, dataset)[1] is tensors
    for path in data.glob("chair/train/[01].obj"):
        path.rename(data / "chair" / "test" / path.name)
    dataset = pcclass.load_dataset(data, points=POINTS)
    smaller = banks.without_objects(info, tensors, dataset)
    assert banks.stores(*smaller, dataset).tolist() == [True] * 7 + [False] * 5
    assert unpack_objects(smaller[1]).names == list(dataset.train.names)


@pytest.mark.parametrize("head", ["vote", "ridge"])
def test_episodes_learn_from_their_support_alone(head):
    clouds, labels = shapes.labelled_clouds(6, POINTS)
    episodes = [(np.arange(6), np.arange(9, 18)), (np.array([1, 2, 4, 5]), np.arange(9, 18))]
    accuracies = banks.episode_accuracies(clouds, labels, episodes, head=head)
    np.testing.assert_allclose(accuracies, [1, 2 / 3])


def test_two_processes_build_the_bank_that_one_does(build, tmp_path, bank, monkeypatch):
    data = write_clouds(tmp_path / "d", chair=some("chair", 3), table=some("table", 2))
    build(data)
    alone = shutil.move(bank, tmp_path / "alone.safetensors")
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launch = "-m torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1"
    launch += " --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 -m pcclass build-bank --json"
    options = ["--data", data, "-o", bank, "--points", str(POINTS), "--device", "cpu"]
    done = subprocess.run(
        [sys.executable, *launch.split(), *options], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["objects"] == 5
    shared = store.open_model(bank)[1]
    for name, expected in store.open_model(alone)[1].items():
        np.testing.assert_allclose(shared[name], expected, atol=2e-3, err_msg=name)
