import numpy as np
import pytest
import shapes

TINY = {
    "point-simp": "stem_centres=32 centres=16,8 widths=16,32 blocks=1,1",
    "pointformer": "stem_centres=24 widths=16,16 global_width=32 scales=3,4,6",
}


@pytest.fixture(scope="session")
def write_data():
    """Write a folder a class, with `counts[name]` training clouds and two test clouds."""

    def write_data(folder, counts, rename=str):
        for name, count in counts.items():
            for seed in range(count + 2):
                path = folder / rename(name) / ("test" if seed < 2 else "train") / f"{seed}.xyz"
                path.parent.mkdir(parents=True, exist_ok=True)
                np.savetxt(path, shapes.cloud(name, 200, seed), fmt="%.4f")
        return folder

    return write_data


@pytest.fixture(scope="session")
def data(tmp_path_factory, write_data):
    folder = tmp_path_factory.mktemp("data") / "furniture"
    return write_data(folder, dict.fromkeys(shapes.CLASSES, 8))


@pytest.fixture(scope="session")
def tiny(data):
    """The arguments that train a tiny network on `data`. Later options replace earlier ones."""

    def tiny(output, *more, model="point-simp", quick=True):
        shortcuts = ("--validation", 0.1, "--strangers", 0) if quick else ()
        settings = f"{TINY[model]} embedding=16 neighbours=4 head=[16]".split()
        return [
            *("train", "--model", model, *(f"--set={setting}" for setting in settings)),
            *("--data", data, "--points", 128, "--batch-size", 8, "--device", "cpu"),
            *("--threads", 1, *shortcuts, "-o", output, *more),
        ]

    return tiny


@pytest.fixture(scope="session")
def trained(run, tiny, tmp_path_factory):
    """The file and the command's result of a finished run."""
    path = tmp_path_factory.mktemp("trained") / "tiny.safetensors"
    result = run(*tiny(path, "--epochs", 25, "--rate", 0.02))
    assert result.code == 0, result.err
    return path, result


@pytest.fixture
def before_step(monkeypatch):
    """Call `action(learner)` as step `number` begins, once."""
    from pcclass.training.learner import Learner

    actions, step = {}, Learner.step

    def watched(self, batch, number, rate):
        actions.pop(number, lambda learner: None)(self)
        return step(self, batch, number, rate)

    monkeypatch.setattr(Learner, "step", watched)
    return actions.__setitem__


@pytest.fixture
def few_strangers(monkeypatch):
    """Spares a run most of its generated shapes."""
    monkeypatch.setattr("pcclass.training.strangers._COUNTS", (32, 32))
