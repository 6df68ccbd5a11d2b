"""Check, train and time pcclass on an NVIDIA card. docs/gpu.md says more.

python tools/gpu.py check
python tools/gpu.py train [--only NAME]... [--time-limit 7m] [options of pcclass train]
python tools/gpu.py speed

With --rehearse, each runs on the CPU with tiny settings.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pcclass.errors import PcclassError
from pcclass.models import registry
from pcclass.models.store import read_info
from pcclass.runtime.devices import choose_device

ROOT = Path(__file__).resolve().parent.parent
PCCLASS = [sys.executable, "-m", "pcclass"]
CARD_TESTS = ["tests/cuda", "tests/training"]  # Collecting the others needs every optional library.
# Each is named after the bundled model that it competes with.
RUNS = {
    "point-simp": "--model point-simp --size paper",
    "pointformer": "--model pointformer --size paper",
    "default": "--model point-simp --pose any --set embedding=93 --set widths=128,224,352"
    " --set blocks=1,2,1 --set head=[320] --optimiser muon --rate 0.007 --weight-decay 0.06"
    " --smoothing 0.15 --augment scale=1.28 --augment shift=0.02 --augment mirror=0.5",
}


def call(*command, **options):
    command = list(map(str, command))
    print("+", shlex.join(command), flush=True)
    return subprocess.run(command, **options).returncode


def check(request):
    """The tests that need a card or, in rehearsal, those that stand in for them."""
    tests = ["tests/cuda"] if request.rehearse else ["-m", "cuda", "-n", "8", *CARD_TESTS]
    return call(sys.executable, "-m", "pytest", "-q", *tests, *request.more, cwd=ROOT)


def train(request):
    """Train side by side, and set each result beside the bundled model's."""
    names = request.only or list(RUNS)
    options = ["--device", request.device, "--time-limit", request.time_limit]
    options += ["--threads", max(os.cpu_count() // len(names), 1)]
    if request.rehearse:
        sys.path.append(str(ROOT / "tests"))
        from shapes import write_folders

        options += ["--data", write_folders(request.output / "shapes"), "--validation", 0.25]
        options += ["--epochs", 1, "--batch-size", 3, "--points", 512]
    elif "--data" not in request.more:  # Once, before the runs all ask for it.
        source = ["--from", request.modelnet40] if request.modelnet40 else []
        if code := call(*PCCLASS, "download", "modelnet40", *source):
            return code

    def run(name):
        bundled, output = registry.find(name).path, request.output / f"{name}.safetensors"
        rival = read_info(bundled).training if bundled.exists() else {}
        # The same share holds out the same objects, so the two accuracies can be compared.
        share = rival.get("options", {}).get("validation")
        held_out = ["--validation", share] if share else []
        command = [*RUNS[name].split(), *held_out, *options, "-o", output, *request.more]
        done = subprocess.run([*PCCLASS, "train", *map(str, command)], stderr=subprocess.PIPE)
        lines = done.stderr.decode().splitlines()
        print(*(f"{name}: {line}" for line in lines[-25 if done.returncode else -3 :]), sep="\n")
        if not done.returncode:
            ours = read_info(output).training
            print(f"{name}: {output.stat().st_size / 2**20:.1f} MiB, {summary(ours)}")
            if rival.get("fingerprint") == ours["fingerprint"]:
                print(f"{name}: the bundled model has {summary(rival)}")
        return done.returncode

    print(f"Training {', '.join(names)}; the logs grow in {request.output}", flush=True)
    with ThreadPoolExecutor(len(names)) as pool:
        return any(list(pool.map(run, names)))


def summary(training):
    accuracy, count = training["validation_accuracy"], training["validation_objects"]
    if not count:
        return "no validation objects"
    return f"{accuracy:.1%} on {count} validation objects after {training['epochs']:g} epochs"


def speed(request):
    """The whole job's speed, and then the models' alone, with where their time goes."""
    options = ["--device", request.device]
    if request.rehearse:
        options += ["--seconds", 0]
    few = ["--model", "point-sim"] if request.rehearse else []
    with (request.output / "bench.json").open("w") as file:
        code = call(*PCCLASS, "bench", "--json", *options, *few, *request.more, stdout=file)
    options += ["--batches", 1] if request.rehearse else []
    with (request.output / "kernels.txt").open("w") as file:
        return call(sys.executable, ROOT / "benchmarks/kernels.py", *options, stdout=file) or code


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    steps = {step.__name__: step for step in (check, train, speed)}
    parser.add_argument("step", choices=steps)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("-o", "--output", type=Path, help="where results go; default: build/gpu")
    parser.add_argument("--only", action="append", choices=RUNS, help="train this one alone")
    parser.add_argument("--time-limit", default="7m", help="of training; start-up comes on top")
    parser.add_argument("--modelnet40", type=Path, metavar="PATH", help="a copy to adopt")
    request, more = parser.parse_known_args()
    request.more = more
    try:  # With no card, every test would be skipped and the check would pass.
        request.device = choose_device("cpu" if request.rehearse else "cuda")
    except PcclassError as error:
        parser.error(str(error).replace("--device cpu", "--rehearse"))
    with tempfile.TemporaryDirectory() as scratch:
        request.output = request.output or Path(scratch if request.rehearse else "build/gpu")
        request.output.mkdir(parents=True, exist_ok=True)
        return steps[request.step](request)


if __name__ == "__main__":
    sys.exit(main())
