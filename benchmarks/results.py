"""Measure every row of the tables in docs/results.md and docs/model-card.md, as Markdown.

python benchmarks/results.py
"""

import argparse
import json
import subprocess
import sys

# Options of `pcclass eval`, and the published accuracy that compares with the row.
MODELS = [
    ("--model point-nn", "81.8"),
    ("--model point-sim", "83.9"),
    ("--model point-sim --head ridge", ""),
    ("--model point-simp", "93.3"),
    ("--model point-simp-lite", ""),
    ("--model pointformer-lite --scales 16", "93.6"),
    ("--model pointformer-lite", "93.7"),
]
DEFAULT_MODEL = [
    ("--rotate none", ""),
    ("--rotate z-up", ""),
    ("--rotate so3", "89.5 (VN-DGCNN)"),
    ("--rotate so3 --points 256", ""),
    ("--rotate so3 --corrupt noise:0.01", ""),
    ("--rotate so3 --corrupt occlusion:0.25", ""),
    ("--rotate so3 --corrupt outliers:0.02", ""),
    ("--rotate so3 --corrupt single-view", ""),
]
TABLES = {"models": MODELS, "default": DEFAULT_MODEL}


def row(options: str, published: str) -> str:
    command = [sys.executable, "-m", "pcclass", "eval", "--json", *options.split()]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    cells = [
        f"`pcclass eval {options}`",
        f"{100 * result['accuracy']:.1f}",
        f"{100 * result['mean_class_accuracy']:.1f}",
        f"{result['calibration_error']:.3f}",
        f"{result['clouds_per_second']:,.0f}",
        published,
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TABLES)
    only = parser.parse_args().only
    for rows in [TABLES[only]] if only else TABLES.values():
        print("| Command | Accuracy | Class mean | Calibration error | Clouds/s | Published |")
        print("|---|--:|--:|--:|--:|--:|")
        for options, published in rows:
            print(row(options, published), flush=True)
        print()


if __name__ == "__main__":
    main()
