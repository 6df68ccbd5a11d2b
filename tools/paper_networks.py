"""Train a paper-size network on ModelNet40 on a CPU, one phase at a time.

python tools/paper_networks.py point-simp --points 256 --minutes 65 --rates 0.006 0.003 \\
    -o a.safetensors
python tools/paper_networks.py point-simp --points 512 --minutes 35 --rates 0.0015 0.0002 \\
    --from a.safetensors -o b.safetensors

The weights have the same shapes at any number of points, so the early phases take few, which is
up to 15 times as fast. Half of each target is the answer of a lite network that saw all 1,024.
Only the file of a phase on 1,024 points is fit to classify with.
"""

import argparse
import itertools
import time
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

import pcclass
from pcclass.clouds.normalise import Batch, Preprocessing, prepare
from pcclass.datasets import stratified_split
from pcclass.models import registry
from pcclass.models.calibration import fit_calibration
from pcclass.models.first_look import facing_of
from pcclass.models.networks import build_network, network_config
from pcclass.models.store import ModelInfo, open_model, save_model
from pcclass.models.torch_scorer import TorchScorer, stored_network
from pcclass.ops.normalise import normalise
from pcclass.ops.sampling import farthest_points, gather
from pcclass.runtime.allocator import keep_freed_memory
from pcclass.training.augmentation import augment, mix
from pcclass.training.learner import Learner, choose_precision
from pcclass.training.recipes import Augmentation, Recipe
from pcclass.training.run import round_to_half

POINTS, VALIDATION, SMOOTHING = 1024, 0.05, 0.2
TEACHERS = ("point-simp-lite", "pointformer-lite")
AUGMENTATION = Augmentation(scale=1.25, shift=0.02, mirror=0.5)


def config_for(model, points):
    """The paper's settings, with neighbourhoods of about the same reach among fewer points."""
    if model == "point-simp":
        centres = [points // share for share in (2, 4, 8, 16)]
        return network_config(model, "paper", centres=centres, neighbours=40 * points // POINTS)
    scales = [round(k * (points / POINTS) ** 0.5) for k in (15, 20, 28)]
    return network_config(model, "paper", neighbours=scales[1], scales=scales)


def thinned(clouds, count):
    return clouds if count == POINTS else gather(clouds, farthest_points(clouds, count))


def run_phase(network, split, phase, is_first):
    """Gives the averaged network and the epochs done."""
    recipe = Recipe(optimiser="muon", weight_decay=0.05, averaging=0.05)
    learner = Learner(network, functional.cross_entropy, recipe, choose_precision("auto", "cpu"))
    teachers = itertools.cycle(stored_network(*open_model(registry.find(t).path)) for t in TEACHERS)
    clouds = normalise(torch.tensor(split.points))
    labels = functional.one_hot(torch.tensor(split.labels)).float()
    passes = (torch.randperm(len(split)).split(phase["batch"])[:-1] for _ in itertools.count())
    began = time.monotonic()
    for step, rows in enumerate(itertools.chain.from_iterable(passes)):
        if (done := (time.monotonic() - began) / (60 * phase["minutes"])) >= 1:
            return learner.averaged, step * phase["batch"] / len(split)
        points, truth = mix(clouds[rows], labels[rows], phase["mix"])
        points = augment(points, AUGMENTATION, POINTS)
        with torch.no_grad():
            taught = next(teachers)(points).softmax(1)
        target = (taught + (1 - SMOOTHING) * truth + SMOOTHING / truth.shape[1]) / 2
        rate = np.interp(done, (0, 1), phase["rates"]) * min(
            1, (step + 1) / (200 if is_first else 20)
        )
        loss = learner.step((thinned(points, phase["points"]), target), step, float(rate))
        if step % 100 == 0:
            print(f"{done:.0%}: loss {loss:.3f}", flush=True)


def save(path, model, network, dataset, held_out, phases):
    tensors, validation = round_to_half(network), dataset.train.subset(held_out)
    points = phases[-1]["points"]
    info = ModelInfo(model, config_for(model, points), dataset.classes, Preprocessing(points))
    clouds, radii = prepare(validation.points, Preprocessing(POINTS))
    batch = Batch(thinned(torch.from_numpy(clouds), points).numpy(), radii)
    scores = TorchScorer(network, info, "cpu").scores(batch)
    training = {
        "size": "paper",
        "command": "python tools/paper_networks.py",
        "phases": phases,
        "teachers": TEACHERS,
        "epochs": round(sum(phase["epochs"] for phase in phases), 1),
        "options": {"validation": VALIDATION},
        "version": pcclass.__version__,
        "data": dataset.name,
        "terms": dataset.terms,
        "fingerprint": dataset.fingerprint,
        "objects": len(dataset.train) - len(validation),
        "validation_objects": len(validation),
        "validation_accuracy": float(np.mean(scores.logits.argmax(1) == validation.labels)),
        "facing": facing_of(dataset.train.points),
    }
    print(f"validation accuracy {training['validation_accuracy']:.1%}")
    calibration = fit_calibration(scores, validation.labels)
    save_model(path, replace(info, calibration=calibration, training=training), tensors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=("point-simp", "pointformer"))
    parser.add_argument("--points", type=int, choices=(256, 512, POINTS), required=True)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--rates", type=float, nargs=2, required=True, help="first and last")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--mix", type=float, default=0.25)
    parser.add_argument("--from", help="the file of the phase before")
    parser.add_argument("-o", "--output", required=True)
    phase = vars(parser.parse_args())
    model, start, output = phase.pop("model"), phase.pop("from"), phase.pop("output")

    keep_freed_memory()
    dataset, phases = pcclass.load_dataset("modelnet40"), []
    torch.manual_seed(0)
    network = build_network(model, config_for(model, phase["points"]), len(dataset.classes))
    if start:
        info, tensors = open_model(start)
        network.load_state_dict(stored_network(info, tensors).state_dict())
        phases = info.training["phases"]
        torch.manual_seed(len(phases))
    kept, held_out = stratified_split(dataset.train.labels, VALIDATION, seed=0)
    network, epochs = run_phase(network, dataset.train.subset(kept), phase, not start)
    save(output, model, network, dataset, held_out, [*phases, phase | {"epochs": round(epochs, 2)}])


if __name__ == "__main__":
    main()
