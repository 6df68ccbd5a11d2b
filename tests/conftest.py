import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import tiny_towers
from typer.testing import CliRunner

# Tests share compiled kernels, but never the user's own cache.
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(tempfile.gettempdir()) / "pcclass-test-kernels"))
# No test can reach a real download address, or onnxruntime's telemetry.
os.environ["PCCLASS_MIRRORS"] = ""
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# As in the command: test processes share the cores.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")


@dataclass
class Result:
    code: int
    out: str
    err: str


@pytest.fixture(scope="session", autouse=True)
def session_home(tmp_path_factory):
    """Keeps fixtures of wider scope out of the user's folders."""
    os.environ["PCCLASS_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty PCCLASS_HOME for each test, which leaves the thread counts as it found them."""
    import torch

    from pcclass.runtime import threads

    torch_threads = torch.get_num_threads()
    path = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("PCCLASS_HOME", str(path))
    yield path
    threads.set_threads(None)
    torch.set_num_threads(torch_threads)


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A shell's background jobs start with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def run():
    """Run the command in this process. A traceback fails the test."""
    from pcclass.cli.main import app

    def run(*args, input=None):
        result = CliRunner().invoke(app, list(map(str, args)), input=input, catch_exceptions=False)
        return Result(result.exit_code, result.stdout, result.stderr)

    return run


@pytest.fixture(scope="session")
def run_process():
    """Run the command as a process of its own; keywords go to `subprocess.run`."""

    def run_process(*args, **options):
        command = [sys.executable, "-m", "pcclass", *map(str, args)]
        done = subprocess.run(command, capture_output=True, timeout=300, **options)
        return Result(done.returncode, done.stdout.decode(), done.stderr.decode())

    return run_process


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    """A folder like SigLIP's on the hub, of a generated model with one narrow layer a tower."""
    return tiny_towers.write(tmp_path_factory.mktemp("siglip"))


@pytest.fixture
def tiny_hub(tiny_siglip, monkeypatch):
    """Makes the generated model the one that `open` expects. It is not installed yet."""
    yield from tiny_towers.standing_in(tiny_siglip, monkeypatch)


@pytest.fixture
def tiny_open(tiny_hub):
    """The generated model, installed as `open` for this process. Its answers are arbitrary."""
    import pcclass

    return pcclass.download("open", source=tiny_hub)
