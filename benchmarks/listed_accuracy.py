"""Check the accuracies that `pcclass models` lists, on ModelNet40's test split.

python benchmarks/listed_accuracy.py [--predict] [NAME...]

Exits with 1 if a figure is off. `--predict` also gives what `predict_many` makes of the same
clouds with no `up`, upright and Z-up, and its speed as a share of `eval`'s in the same run.
"""

import argparse
import sys
import time

import numpy as np

import pcclass
from pcclass.clouds.damage import rotate
from pcclass.models import registry

# The list rounds to a tenth of a point, and another processor may round an object or two otherwise.
TOLERANCE = 0.0015


def main() -> None:
    listed = {entry.name: entry.accuracy for entry in registry.catalogue() if entry.accuracy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(listed))
    parser.add_argument("--predict", action="store_true")
    arguments = parser.parse_args()

    dataset, wrong = pcclass.load_dataset("modelnet40"), []
    truth = np.array(dataset.classes)[dataset.test.labels]
    for name in arguments.names:
        model = pcclass.load(name)
        result = pcclass.evaluate(model)
        print(f"{name}: listed {listed[name]:.1%}, eval {result.accuracy:.2%}", flush=True)
        if abs(result.accuracy - listed[name]) > TOLERANCE:
            wrong.append(name)
        for rotation in ("none", "z-up") if arguments.predict else ():
            clouds = rotate(np.asarray(dataset.test.points), rotation, np.random.default_rng(0))
            list(model.predict_many(clouds[:32]))  # Starting up is not part of the speed.
            began = time.perf_counter()
            labels = [answer.top[0].label for answer in model.predict_many(clouds)]
            share = len(clouds) / (time.perf_counter() - began) / result.clouds_per_second
            accuracy = np.mean(truth == labels)
            print(f"  predict, rotation {rotation}: {accuracy:.2%} at {share:.2f} of eval's speed")
    if wrong:
        sys.exit(f"the listed accuracy is wrong for {', '.join(wrong)}")


if __name__ == "__main__":
    main()
