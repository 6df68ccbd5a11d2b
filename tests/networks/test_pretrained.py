"""The shipped networks as PyTorch modules, in a researcher's own code."""

import numpy as np
import pytest
import shapes
import torch
from small_networks import small_network
from torch.utils.data import DataLoader, TensorDataset

import pcclass
from pcclass.clouds.damage import rotate
from pcclass.models import registry
from pcclass.models.pretrained import PretrainedNetwork, load_network
from pcclass.models.store import ModelInfo

SHIPPED = [entry.name for entry in registry.catalogue() if entry.path]


@pytest.mark.parametrize("name", SHIPPED)
def test_a_module_gives_the_classifiers_answers_for_raw_clouds(name):
    module, model = load_network(name), pcclass.load(name, device="cpu")
    clouds = shapes.labelled_clouds(1)[0][:3].astype(np.float64)
    if module.pose == "any":
        clouds = rotate(clouds, "so3", np.random.default_rng(0))
    with torch.no_grad():
        logits = module(torch.tensor(clouds * 1000 + 5e6))
    assert module.labels == model.labels
    found = model.info.calibration.probabilities(logits.numpy())
    np.testing.assert_allclose(found, model.probabilities(clouds), atol=0.01)


def test_a_users_loop_fine_tunes_a_module_to_new_classes():
    torch.manual_seed(0)
    points, labels = map(torch.tensor, shapes.labelled_clouds(2, 256))
    module = load_network("pointformer-lite").train()
    module.network.head[-1] = torch.nn.Linear(256, len(shapes.CLASSES))
    stem = next(module.network.stem.parameters())
    before, optimiser = stem.detach().clone(), torch.optim.Adam(module.parameters(), 2e-3)
    for _ in range(15):
        for batch, truth in DataLoader(TensorDataset(points, labels), 16, shuffle=True):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(module(batch), truth).backward()
            optimiser.step()
    assert not torch.equal(stem, before)
    assert torch.equal(module.eval()(points).argmax(1), labels)


@pytest.mark.parametrize("kind", [("point-simp", "paper"), ("pointformer", "lite")], ids="-".join)
def test_torch_export_gives_a_program_for_any_batch(kind):
    points = torch.rand(5, 60, 3, generator=torch.Generator().manual_seed(0)) - 0.5
    module = PretrainedNetwork(small_network(*kind, points), ModelInfo("", {}, ())).eval()
    with torch.no_grad():
        sizes = [{0: torch.export.Dim("batch")}]
        program = torch.export.export(module, (points[:2],), dynamic_shapes=sizes)
        torch.testing.assert_close(program.module()(points), module(points), rtol=1e-3, atol=1e-3)


def test_what_a_module_cannot_do_is_refused():
    with pytest.raises(pcclass.UsageError, match="is a bank"):
        load_network("point-sim")
    with pytest.raises(pcclass.UsageError, match=r"\(B, N, 3\)"):
        load_network("point-simp-lite")(torch.rand(2, 3, 1024))
    with pytest.raises(pcclass.UsageError, match="own frame"):
        torch.export.export(load_network(), (torch.rand(2, 256, 3),), strict=False)
