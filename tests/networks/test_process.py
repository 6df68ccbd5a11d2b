"""What the library does to the process that uses it: nothing, and forks keep working."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import shapes

EXAMPLE = Path(__file__).parents[2] / "examples" / "chair.obj"
STORED = Path(__file__).parents[1] / "stored" / "version-1"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and glibc")


def run_script(script, *arguments):
    """Run it without the variables that the tests' own setup made."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("ORT_")}
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=280)
    assert done.returncode == 0, done.stderr


@on_linux
def test_the_library_leaves_the_process_as_it_found_it(tmp_path):
    script = """
        import ctypes, logging, os, random, signal, sys
        from concurrent.futures import ThreadPoolExecutor
        import numba, numpy as np, scipy.linalg, threadpoolctl, torch, torch._dynamo

        def large_blocks_are_mapped():
            libc = ctypes.CDLL(None)
            libc.malloc.restype = ctypes.POINTER(ctypes.c_size_t)
            return bool(libc.malloc(2**29)[-1] & 2)  # glibc's flag, in the block's header

        loggers = [logging.getLogger(), logging.getLogger("pcclass")]

        def state():
            with ThreadPoolExecutor(1) as pool:
                in_a_new_thread = pool.submit(torch.get_num_threads).result()
            return {
                "malloc": large_blocks_are_mapped(),
                "torch": (torch.get_num_threads(), in_a_new_thread, torch.is_grad_enabled()),
                "pools": {p["filepath"]: p["num_threads"] for p in threadpoolctl.threadpool_info()},
                "environment": dict(os.environ),
                "numba": {k: repr(v) for k, v in vars(numba.config).items() if k.isupper()},
                "logging": [(log.level, list(log.handlers)) for log in loggers],
                "random": (random.getstate(), np.random.get_state()[1].tolist()),
                "torch's random": torch.get_rng_state().tolist(),
                "signals": (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)),
            }

        before = state()
        assert before["malloc"]
        import pcclass

        data, chair, output = sys.argv[1:]
        pcclass.set_threads(1 if torch.get_num_threads() > 1 else 2)
        bank = pcclass.build_bank(data, head="vote", pose="upright", device="cpu")
        trained = pcclass.train(
            "point-simp", data=data, output=output, epochs=1, points=192, device="cpu"
        )
        for model in (None, bank, trained):
            pcclass.load(model).predict(chair)
        pcclass.evaluate("pointformer-lite", data)
        after = state()
        assert not (changed := [key for key in before if before[key] != after[key]]), changed
    """
    data = shapes.write_folders(tmp_path / "data", 3, 1)
    run_script(script, data, EXAMPLE, tmp_path / "trained.safetensors")


def test_onnxruntime_is_imported_with_its_telemetry_off(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("import os\nOFF = os.getenv('ORT_DISABLE_TELEMETRY')")
    script = """
        import os, sys
        sys.path.insert(0, sys.argv[1])
        from pcclass.models.onnx_scorer import import_onnxruntime

        assert import_onnxruntime().OFF == "1"
        assert "ORT_DISABLE_TELEMETRY" not in os.environ
    """
    run_script(script, tmp_path)


@on_linux
def test_a_forked_pool_works_after_its_parent_has_used_every_kind_of_model():
    script = """
        import multiprocessing, sys
        import numpy as np, torch
        import pcclass

        def probabilities(model):
            torch.ones(2**20).sum()  # The caller's own work would start OpenMP's team too.
            list(model.predict_many(clouds))
            return model.probabilities(clouds), model.probabilities(clouds[:1])

        def inherited(index):
            return probabilities(models[index])

        pcclass.set_threads(2)
        torch.set_num_threads(2)
        clouds = np.load(sys.argv[1])["points"][:4].astype(np.float32)
        models = [pcclass.load(name) for name in sys.argv[2:]]
        expected = list(map(probabilities, models))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            found = pool.map_async(inherited, range(len(models))).get(120)
            found += pool.map_async(probabilities, models).get(120)  # These are pickled.
        for one, other in zip(found, 2 * expected, strict=True):
            np.testing.assert_allclose(np.vstack(one), np.vstack(other), atol=1e-3)
    """
    files = [STORED / f"{name}.safetensors" for name in ("ridge-bank", "pointformer-paper")]
    run_script(script, STORED / "queries.npz", "default", "point-simp-lite", *files)
