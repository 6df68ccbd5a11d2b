import pickle

import numpy as np
import pytest
import shapes

import pcclass
from pcclass.banks.stored import unpack_objects


def test_what_is_seen_of_a_file_is_joined_at_build_add_and_query(tiny_open, tmp_path):
    data = shapes.write_folders(tmp_path / "d", train=2, test=0, classes=("chair", "table"))
    bank, shelf = tmp_path / "b.safetensors", shapes.write_obj(tmp_path / "shelf/0.obj", "shelf")
    pcclass.build_bank(data, model="open", output=bank, points=256)
    pcclass.build_bank(shelf, output=bank, add=True)
    model = pickle.loads(pickle.dumps(pcclass.load(bank)))

    weights, stored = model.info.config["weights"], unpack_objects(model.tensors)
    assert weights["picture"] == pytest.approx(sum(weights.values()) / 2)
    assert model.predict(shelf).top[0].label == "shelf"
    # A query sees a file as the build did.
    [embedding] = model.embed_many([shelf])
    kernel = model.scorer._own.head.kernel
    expected = kernel.embed(stored.features)[stored.names.index("shelf/0.obj")].numpy()
    assert embedding.vector @ expected / np.linalg.norm(expected) > 0.99
    assert model.probabilities([shapes.cloud("chair")]).shape == (1, 3)
    assert pcclass.evaluate(bank, data).names

    with pytest.raises(pcclass.UsageError, match="ridge"):
        pcclass.build_bank(data, model="open", head="vote")
