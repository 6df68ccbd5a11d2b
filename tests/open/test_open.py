"""The model `open` through the command and the library, on a generated tower and the real one."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shapes
import trimesh

import pcclass
from pcclass.clouds.rotations import turn_to_y_up
from pcclass.models.image_text import names, viewer

EXAMPLE = Path(__file__).parents[2] / "examples" / "chair.obj"


def top_labels(result):
    assert result.code == 0, result.err
    return sorted(guess["label"] for guess in json.loads(result.out)["top"])


def test_labels_imply_the_model_and_come_from_words_or_a_file(tiny_open, run, tmp_path):
    listed = tmp_path / "labels.txt"
    listed.write_bytes(b"\xef\xbb\xbfGear\r\n\r\nmy_widget \r\ngear\r\n")
    (one_line := tmp_path / "labels.csv").write_text("Gear,my_widget\n")
    for labels in ("Gear, my_widget,", "Gear\nmy_widget", listed, one_line):
        result = run("predict", "--labels", labels, "--jsonl", EXAMPLE)
        assert top_labels(result) == ["Gear", "my_widget"]


def test_the_environment_sets_the_model(tiny_open, run, monkeypatch):
    monkeypatch.setenv("PCCLASS_MODEL", "open")
    assert len(top_labels(run("predict", "--jsonl", "--top", 99, EXAMPLE))) == 99
    assert len(top_labels(run("predict", "--jsonl", "--top", 99, "-m", "default", EXAMPLE))) == 40


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--labels", " , "], "give from 1"),
        (["--labels", "missing.txt"], "no such file"),
        (["--labels", "data/classes"], "no such file"),
        (["--labels", EXAMPLE], "is a 3D file"),
        (["--labels", "gear,big 椅子"], "English"),
        (["--labels", "gear,unknown"], "leave it out"),
        (["--labels", "gear,椅子"], "English"),
        (["--labels", "gear", "--model", "default"], "labels go with open"),
        (["--model", "open", "--data", "modelnet40"], "build-bank"),
    ],
)
def test_wrong_calls_name_their_cause(tiny_open, run, options, cause):
    result = run("predict", EXAMPLE, *options)
    assert result.code == 2 and cause in result.err


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
def test_only_the_bare_command_on_a_terminal_points_from_unknown_to_open(run):
    def told_on_a_terminal(*options):
        screen, terminal = os.openpty()
        with open(screen), open(terminal) as stdout:
            command = [sys.executable, "-m", "pcclass", "predict", EXAMPLE, *options]
            return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, check=True).stderr

    assert b"--model open" in told_on_a_terminal("--threshold=1")
    assert not told_on_a_terminal("--threshold=0")
    assert not told_on_a_terminal("--threshold=1", "--model=default")
    piped = run("predict", EXAMPLE, "--threshold=1")
    assert "unknown" in piped.out and not piped.err


def test_a_label_takes_its_other_words_unless_they_are_labels_too(tiny_open):
    (couch,) = names.phrase_vectors(["couch"])
    assert names.Names(["Sofa"]).similarities(couch)[0] == pytest.approx(1)
    sofa, itself, *rivals = names.Names(["sofa", "couch"]).similarities(couch)
    assert itself == pytest.approx(1) and max(sofa, *rivals) < 0.5


def test_a_kind_stands_for_its_members_unless_a_narrower_label_does(tiny_open):
    labels = names.Names(["Vehicles", "car"])
    tractor, taxi = (labels.similarities(v) for v in names.phrase_vectors(["tractor", "taxi"]))
    assert np.flatnonzero(tractor > 0.99).tolist() == [0] and np.flatnonzero(
        taxi > 0.99
    ).tolist() == [1]


def test_answers_do_not_depend_on_company_order_or_pickling(tiny_open, tmp_path):
    model, points = pcclass.load("open"), shapes.cloud("table", 3000)
    (tmp_path / "empty.obj").touch()
    sources = [EXAMPLE, tmp_path / "empty.obj", points, pcclass.Cloud(points[::-1])]
    chair, failure, table, again = model.embed_many(sources, errors="return")
    assert isinstance(failure, pcclass.Failure) and np.array_equal(table.vector, again.vector)
    (alone,) = pickle.loads(pickle.dumps(model)).embed_many([EXAMPLE])
    assert np.array_equal(alone.vector, chair.vector) and chair.vector @ table.vector < 0.9999
    assert np.allclose(model.features([points])[0], table.vector)


def test_the_views_follow_colour_and_the_given_up_axis(tiny_open):
    model, points = pcclass.load("open"), shapes.cloud("chair", 3000)
    red = {"colour": np.tile([1.0, 0, 0], (3000, 1))}
    standing = model.predict(pcclass.Cloud(points, red), up="y").views[0].astype(int)
    lying = model.predict(pcclass.Cloud(points @ turn_to_y_up("-x").T, red), up="-x").views[0]
    assert standing.shape == (224, 224, 3) and (standing[..., 0] - standing[..., 1]).max() > 100
    assert np.abs(standing - lying).mean() < 2


def test_an_array_keeps_the_colour_that_its_columns_or_fields_name(tiny_open, tmp_path):
    table = np.c_[shapes.cloud("chair"), np.tile([255.0, 0, 0], (1024, 1))]
    np.save(tmp_path / "red.npy", table)
    model, columns = pcclass.load("open"), "x,y,z,r,g,b"
    sources = [tmp_path / "red.npy", table, table.T]
    expected, *found = (each.vector for each in model.embed_many(sources, columns=columns))
    records, bare = model.embed_many([np.rec.fromarrays(table.T, names=columns), table])
    assert np.allclose([*found, records.vector], expected)
    assert not np.allclose(bare.vector, expected)


def test_eval_names_the_columns_of_the_data_and_not_of_their_points(tiny_open, run, tmp_path):
    (tmp_path / "columns.txt").write_text("_,x,y,z")
    clouds = [np.c_[np.arange(1024), shapes.cloud(name)] for name in ("chair", "table")]
    np.savez(tmp_path / "test.npz", points=clouds, labels=["chair", "table"])
    result = run("eval", "--model", "open", "--data", tmp_path, "--json")
    assert result.code == 0, result.err


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_hair_of_a_mesh_and_a_handful_of_points_still_show(tiny_open, tmp_path):
    path, model = tmp_path / "hair.obj", pcclass.load("open")
    path.write_text("v 0 0 0\nv 1 0 0\nv 0 1e-6 0\nv inf inf inf\nf 1 2 3\nf 4 4 1\n")
    assert all(view.min() < 255 for view in model.predict(path).views)
    assert np.isfinite(model.features([np.eye(3)])).all()


def test_an_object_that_cannot_be_drawn_costs_only_its_own_answer(tiny_open, monkeypatch):
    def too_large(*arguments):
        raise MemoryError("no room")

    monkeypatch.setattr(viewer, "MeshSubject", too_large)
    sources = [EXAMPLE, shapes.cloud("chair")]
    failure, answer = pcclass.load("open").predict_many(sources, errors="return")
    assert failure.error == "the object cannot be drawn: no room" and answer.views


@pytest.mark.parametrize(
    ("width", "colour", "cause"), [(2, 0.5, "shape"), (3, 255, "0 to 1"), (3, True, "numbers")]
)
def test_a_malformed_cloud_is_refused(width, colour, cause):
    cloud = pcclass.Cloud(shapes.cloud("chair")[:, :width], {"colour": np.full((1024, 3), colour)})
    with pytest.raises(pcclass.ReadError, match=cause):
        pcclass.load().predict(cloud)


def test_only_sparse_bare_clouds_consult_the_default_model(tiny_open):
    helped, alone = (pcclass.load(labels=["chair", "cup"], point_help=on) for on in (True, False))

    def odds(model, source):
        confidence = {guess.label: guess.confidence for guess in model.predict(source).top}
        return confidence["chair"] / confidence["cup"]

    sparse = pcclass.read_points(EXAMPLE, 1024)
    assert odds(helped, sparse) > 100 * odds(alone, sparse)
    for source in EXAMPLE, pcclass.read_points(EXAMPLE, 20_000):
        assert odds(helped, source) == odds(alone, source)


def test_the_real_model_names_objects_and_refuses_strangers(tmp_path):
    try:
        pcclass.download("open")
    except pcclass.ModelError as error:
        if "cannot fetch" not in str(error):
            raise
        pytest.skip("Hugging Face cannot be reached")
    vertices, triangles = shapes.mesh("table")
    trimesh.Trimesh(vertices @ turn_to_y_up("z").T, triangles).export(tmp_path / "z-up.stl")
    built_in = pcclass.load("open").predict_many([EXAMPLE, tmp_path / "z-up.stl"])
    assert [answer.label for answer in built_in] == ["chair", "table"]
    own = pcclass.load(labels=["something to sit on", "a kind of fruit"]).predict(EXAMPLE)
    assert own.top[0].label == "something to sit on"
    assert pcclass.load(labels=["gear", "bolt"]).predict(EXAMPLE).label == "unknown"
    phrases = ["chair", "paw print"]
    assert (names.embed_phrases(phrases) * names.phrase_vectors(phrases)).sum(1).min() > 0.995

    script = (
        f"import pcclass, sys; pcclass.load('open').predict({str(EXAMPLE)!r}); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "numba", "scipy", "onnx", "huggingface_hub", "tokenizers"} & set(modules)
