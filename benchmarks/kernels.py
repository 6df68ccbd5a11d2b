"""Each model's forward pass on clouds that are already on the device, beside its plain form.

python benchmarks/kernels.py [--device cuda] [--batches 64 256]

`pcclass bench` also times normalising on the CPU, which can hide a card's speed. After each model's
rates comes a profile of its best batch.
"""

import argparse

import torch
from torch.profiler import profile

from pcclass.bench.timing import Bench, generated_clouds
from pcclass.models.networks import build_network, network_config, plain_form
from pcclass.models.point_sim import CONFIGS, PointSim
from pcclass.runtime.devices import choose_device


def models():
    for name, config in CONFIGS.items():
        yield name, PointSim(config)
    for architecture in ("point-simp", "pointformer"):
        for size in ("lite", "paper"):
            network = build_network(architecture, network_config(architecture, size), 40)
            yield f"{architecture} {size}", network.eval()


def report(name, model, bench, batches):
    points = torch.tensor(generated_clouds(max(batches)), device=bench.device)

    def job(clouds):
        return model(points[: len(clouds)])

    for label, sizes in (("one cloud", [1]), ("best batch", batches)):
        fast = bench.rate(job, sizes)
        with plain_form(model):
            plain = bench.rate(job, sizes)
        rates = [f"{rate.clouds_per_second:,.0f}/s at {rate.batch}" for rate in (fast, plain)]
        ratio = fast.clouds_per_second / plain.clouds_per_second
        print(f"{name}, {label}: {rates[0]}, plain {rates[1]}, {ratio:.1f}x", flush=True)
    with profile() as profiler:
        model(points[: fast.batch]).cpu()
    print(profiler.key_averages().table(f"self_{bench.device}_time_total", row_limit=12))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--batches", type=int, nargs="+", default=[16, 64, 256, 1024])
    request = parser.parse_args()
    bench = Bench(choose_device(request.device), request.seconds)
    with torch.inference_mode():
        for name, model in models():
            report(name, model.to(bench.device), bench, sorted(request.batches))


if __name__ == "__main__":
    main()
