"""How `predict` does on objects from other collections, posed as they were saved.

python benchmarks/wild.py CLOUDS LABELS.tsv

CLOUDS is any file of many clouds. Row n of the table describes cloud n: its column `accepted`
lists the labels that count as right, or says "unknown" for an object of no known class.
"""

import argparse
import csv
import re

import numpy as np

import pcclass
from pcclass.models.calibration import expected_calibration_error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clouds")
    parser.add_argument("labels")
    parser.add_argument("--model")
    parser.add_argument("--up")
    arguments = parser.parse_args()

    with open(arguments.labels, newline="") as file:
        rows = csv.DictReader(file, delimiter="\t")
        accepted = [re.findall(r"\w+", row["accepted"]) for row in rows]
    answers = list(pcclass.load(arguments.model).predict_many([arguments.clouds], up=arguments.up))
    known = np.array([labels != ["unknown"] for labels in accepted])
    right = np.array([a.top[0].label in ok for a, ok in zip(answers, accepted, strict=True)])
    refused = np.array([answer.label == "unknown" for answer in answers])
    confidence = np.array([answer.confidence for answer in answers])

    print(f"{known.sum()} objects of known classes, {(~known).sum()} of none")
    print(f"top-1 on the known: {right[known].mean():.1%}")
    print(f"calibration error: {expected_calibration_error(confidence[known], right[known]):.3f}")
    print(f"answered unknown: {refused[~known].mean():.1%} of the unknown objects")
    print(f"answered unknown: {refused[known].mean():.1%} of the known objects")


if __name__ == "__main__":
    main()
