"""Write the files of a new format version, and the answers that they give.

PYTHONPATH=tests python tests/stored/make.py

The files of a released version are never made again: they stand for those that users keep.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import shapes
from typer.testing import CliRunner

import pcclass
from pcclass.cli.main import app
from pcclass.models.store import FORMAT_VERSION
from pcclass.training.learner import Learner

POINTS = 256
BANK = f"build-bank --data few.npz --points {POINTS}"
TRAIN = (
    f"train --data many.npz --points {POINTS} --epochs 30 --batch-size 8 --rate 0.02"
    " --validation 0.3 --precision fp32 --set embedding=12 --set neighbours=4 --set head=[16]"
)
SIMP = f"{TRAIN} --model point-simp --set centres=16,8 --set widths=16,16 --set blocks=1,1"
FORMER = f"{TRAIN} --model pointformer --set widths=16,16 --set global_width=32 --set scales=3,4,6"
LITE = "--set stem_centres=32"
MODELS = {
    "vote-bank": f"{BANK} --head vote --pose upright --no-size",
    "ridge-bank": f"{BANK} --head ridge --pose any --size",
    "point-simp": f"{SIMP} {LITE}",
    "point-simp-any-pose": f"{SIMP} {LITE} --pose any",
    "point-simp-paper": f"{SIMP} --size paper",
    "pointformer": f"{FORMER} {LITE}",
    "pointformer-paper": f"{FORMER} --size paper",
}
STOPPED = f"{SIMP} {LITE} -o stopped.safetensors"
STOPPED_AT_STEP = 52


def run(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    print(result.stderr, end="")
    return result.exit_code


def write_clouds():
    """Stored, because NumPy does not promise the same random numbers in later releases."""
    for seed, (name, per_class) in enumerate({"few": 2, "many": 9, "queries": 2}.items()):
        clouds, labels = shapes.labelled_clouds(per_class, POINTS, seed)
        names = np.array(shapes.CLASSES)[labels]
        np.savez(name, points=clouds.astype(np.float16), labels=names)


def answers(path, queries):
    model = pcclass.load(path, device="cpu")
    scores = model.scores(queries)
    up = "y" if model.info.preprocessing.pose == "upright" else None
    predicted = list(model.predict_many(queries, up=up))
    return {
        "logits": scores.logits.astype(float).round(5).tolist(),
        "raw_familiarity": scores.familiarity.astype(float).round(5).tolist(),
        "labels": [answer.label for answer in predicted],
        "confidence": [round(answer.confidence, 5) for answer in predicted],
        "familiarity": [round(answer.familiarity, 5) for answer in predicted],
    }


def write_answers(name):
    queries = np.load("queries.npz")["points"].astype(np.float32)
    Path(f"{name}.json").write_text(json.dumps(answers(f"{name}.safetensors", queries)) + "\n")


def write_joined():
    """A small likeness of the default model: two networks and their graph."""
    members = ["point-simp-any-pose.safetensors", "second.safetensors"]
    assert run(f"{MODELS['point-simp-any-pose']} --seed 1 -o {members[1]}") == 0
    bundle = [sys.executable, "../../../tools/bundle.py", *members, "--data", "many.npz"]
    subprocess.run([*bundle, "-o", "joined.safetensors"], check=True)
    os.remove(members[1])
    write_answers("joined")


def write_checkpoint():
    step = Learner.step

    def interrupted(self, batch, number, rate):
        if number == STOPPED_AT_STEP:
            signal.raise_signal(signal.SIGINT)
        return step(self, batch, number, rate)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with patch.object(Learner, "step", interrupted):
        assert run(STOPPED) == 130


def main():
    folder = Path(__file__).resolve().with_name(f"version-{FORMAT_VERSION}")
    folder.mkdir()
    os.chdir(folder)
    write_clouds()
    for name, command in MODELS.items():
        assert run(f"{command} -o {name}.safetensors") == 0
        write_answers(name)
    write_joined()
    write_checkpoint()
    Path("stopped.txt").write_text(STOPPED + "\n")
    for log in folder.glob("*.log.jsonl"):
        log.unlink()


if __name__ == "__main__":
    main()
