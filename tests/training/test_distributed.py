import os
import socket
import subprocess
import sys

import numpy as np

from pcclass.models.store import read_info

# The real command, which also saves what this process was shown and the weights that it reached.
WORKER = """
import glob, os, sys, numpy, torch
from pcclass.cli.main import main
from pcclass.training.learner import Learner
from pcclass.training.objective import Objective

batch, step, shown = Objective.batch, Learner.step, []

def watched_batch(self, indices, *rest):
    shown.append(indices.numpy())
    return batch(self, indices, *rest)

def watched_step(self, *arguments):
    loss = step(self, *arguments)
    weights = torch.nn.utils.parameters_to_vector(self.network.parameters()).detach().numpy()
    numpy.savez("rank" + os.environ["RANK"], shown=shown, weights=weights)
    return loss

Objective.batch, Learner.step = watched_batch, watched_step
try:
    main()
finally:  # Threads that outlive the command can abort the process as it exits.
    assert not any("gloo" in open(name).read() for name in glob.glob("/proc/self/task/*/comm"))
"""


def test_two_processes_share_the_batches_and_the_weights(tiny, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    command = [sys.executable, "-c", WORKER, *map(str, tiny("m", "--epochs=20", "--rate=0.02"))]
    processes = [
        subprocess.Popen(
            command, env=environment | {"RANK": rank}, cwd=tmp_path, stdout=subprocess.PIPE
        )
        for rank in "01"
    ]
    try:
        assert [process.communicate(timeout=300)[0] for process in processes] == [b"m\n", b""]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]

    first, second = (np.load(tmp_path / f"rank{rank}.npz") for rank in "01")
    np.testing.assert_array_equal(first["weights"], second["weights"])
    assert first["shown"].shape == second["shown"].shape == (60, 4)
    assert {*first["shown"][:3].flat, *second["shown"][:3].flat} == set(range(21))
    training = read_info(tmp_path / "m").training
    assert (training["processes"], training["validation_accuracy"]) == (2, 1.0)
    assert len((tmp_path / "m.log.jsonl").read_text().splitlines()) == 20
