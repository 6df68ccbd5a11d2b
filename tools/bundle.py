"""Join Point-SimPs that were trained with `--pose any` into the package's default model.

python tools/bundle.py first.safetensors second.safetensors
"""

import argparse
from dataclasses import replace

import numpy as np

import pcclass
from pcclass.clouds.normalise import prepare
from pcclass.models import registry
from pcclass.models.base import Joined
from pcclass.models.calibration import fit_calibration
from pcclass.models.export import stored_graph
from pcclass.models.store import GRAPH, open_model, save_model
from pcclass.models.torch_scorer import TorchScorer, stored_network
from pcclass.training.plan import validation_split
from pcclass.training.run import round_to_half

# The default model meets files of every kind, so it says "unknown" more readily than users' own.
# docs/model-card.md says how the value was chosen.
THRESHOLD = 0.035
SHARED = ("size", "version", "data", "terms", "fingerprint", "objects", "validation_objects")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--data", default="modelnet40", help="what they were trained on")
    parser.add_argument("-o", "--output", default=registry.find(registry.DEFAULT).path)
    arguments = parser.parse_args()

    models = [open_model(path) for path in arguments.models]
    first, records = models[0][0], [info.training for info, _ in models]
    dataset = pcclass.load_dataset(arguments.data)
    share = first.training["options"].get("validation")
    for info, _ in models:
        if (info.architecture, info.preprocessing.pose) != ("point-simp", "any"):
            parser.error("the default model also finds the upright pose, so it needs --pose any")
        if info.config != first.config or info.training["options"].get("validation") != share:
            parser.error("the models differ in shape, or held out different objects")
        if info.training["fingerprint"] != dataset.fingerprint:
            parser.error(f"a model was not trained on {arguments.data}")

    network = Joined([stored_network(*model) for model in models]).eval()
    tensors = round_to_half(network)
    held_out = dataset.train.subset(validation_split(dataset, share)[1])
    clouds = prepare(held_out.points, first.preprocessing)
    scores = TorchScorer(network, first, "cpu").scores(clouds)
    training = {key: first.training[key] for key in SHARED} | {
        "members": records,
        "options": {"validation": share},
        "epochs": sum(record["epochs"] for record in records),
        "validation_accuracy": float(np.mean(scores.logits.argmax(1) == held_out.labels)),
    }
    info = replace(
        first,
        config=first.config | {"members": len(models)},
        calibration=fit_calibration(scores, held_out.labels, THRESHOLD),
        training=training,
    )
    save_model(arguments.output, info, {**tensors, GRAPH: stored_graph(network, tensors)})


if __name__ == "__main__":
    main()
