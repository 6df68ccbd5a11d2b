"""Training, testing and plotting through the library leave the caller's process as it was."""

import subprocess
import sys

SCRIPT = """
import ctypes, os, random, signal, sys, warnings
import matplotlib, numpy, torch
torch.optim.SGD([torch.zeros(1)])  # PyTorch's first optimiser sets a variable of its own.
import pcclass
from pcclass.report.plots import plot_training

def is_mapped(size):
    '''Whether glibc still gives a large block its own mapping, as it does until it is tuned.'''
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    return sys.platform == "linux" and libc.malloc(size) > 1 << 46 | 1 << 45

def state():
    return {
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "random": (random.getstate(), numpy.random.get_state()[1].tolist()),
        "torch": (torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled()),
        "matplotlib": (dict(dict.items(matplotlib.rcParams)), "matplotlib.pyplot" in sys.modules),
        "environment": dict(os.environ),
        "malloc": is_mapped(1 << 28),
    }

before = state()
trained = pcclass.train(
    "point-simp", data=sys.argv[1], output="m", epochs=1, batch_size=2, strangers=0, device="cpu"
)
plot_training(trained.read_log(), "curves.png")
pcclass.evaluate(trained, sys.argv[1], rotate="so3", corrupt="noise")
changed = [name for name, value in state().items() if value != before[name]]
assert not changed, changed
"""


def test_the_library_changes_nothing_process_wide(write_data, tmp_path):
    data = write_data(tmp_path / "data", {"chair": 2, "table": 2})
    done = subprocess.run([sys.executable, "-c", SCRIPT, data], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
