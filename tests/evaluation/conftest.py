import numpy as np
import pytest
import shapes

from pcclass.evaluation.conditions import Conditions
from pcclass.evaluation.results import Evaluation, Mistake


@pytest.fixture(scope="session")
def make_evaluation():
    """An Evaluation of the given answers, with no model behind it."""

    def make(labels, truth, predicted, confidence=None, names=None):
        truth, predicted = np.array(truth), np.array(predicted)
        confidence = np.full(len(truth), 0.8) if confidence is None else np.array(confidence)
        names = names or [f"{i}.obj" for i in range(len(truth))]
        mistakes = [
            Mistake(names[i], labels[truth[i]], labels[predicted[i]], 0.8, shapes.cloud("chair"))
            for i in np.flatnonzero(truth != predicted)[:3]
        ]
        return Evaluation(
            model=names[0],
            data=labels[0],
            conditions=Conditions(),
            labels=labels,
            names=names,
            truth=truth,
            predicted=predicted,
            confidence=confidence,
            clouds_per_second=100.0,
            worst_mistakes=mistakes,
            y_up=False,
            left_out={},
            notes=[labels[0]],
            skipped=(),
        )

    return make


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """Three classes, each with four training and two test meshes."""
    return shapes.write_folders(tmp_path_factory.mktemp("data") / "furniture")


@pytest.fixture(scope="session")
def bank(run, folders, tmp_path_factory):
    """A bank of the training meshes, which takes objects as they are posed."""
    path = tmp_path_factory.mktemp("models") / "bank.safetensors"
    result = run(
        "build-bank", "--data", folders, "--head", "vote", "--pose", "as-saved", "-o", path
    )
    assert result.code == 0, result.err
    return path


@pytest.fixture(scope="session")
def pointformer(tmp_path_factory):
    """An untrained PointFormer."""
    import torch

    from pcclass.clouds.normalise import Preprocessing
    from pcclass.models.networks import build_network, network_config
    from pcclass.models.store import ModelInfo, save_model

    torch.manual_seed(0)
    config = network_config("pointformer", "lite")
    network = build_network("pointformer", config, len(shapes.CLASSES))
    info = ModelInfo("pointformer", config, shapes.CLASSES, Preprocessing(256, "as-saved"))
    path = tmp_path_factory.mktemp("models") / "pointformer.safetensors"
    save_model(path, info, {name: value.numpy() for name, value in network.state_dict().items()})
    return path
