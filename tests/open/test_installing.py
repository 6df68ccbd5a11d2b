"""Fetching the model, from a local server that stands in for the hub."""

import hashlib
import shutil
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import shapes
from huggingface_hub import constants

from pcclass.models.image_text import installing


@pytest.fixture
def hub(tiny_hub, monkeypatch, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if "/resolve/" not in self.path:  # The client also asks for things of its own.
                self.send_error(404)
                return b""
            server.paths.append(self.path)
            content = (tiny_hub / self.path.rpartition("/")[2]).read_bytes()
            is_refused = server.refusal and self.path.endswith(installing.WEIGHTS)
            if is_refused and server.refusal == "disconnected":
                return b""
            self.send_response(server.refusal if is_refused else 200)
            self.send_header("X-Repo-Commit", installing.REVISION)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", "0" if is_refused else str(len(content)))
            self.end_headers()
            return b"" if is_refused else content

        def do_GET(self):
            self.wfile.write(self.do_HEAD()[: server.cut_at])

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.paths, server.refusal, server.cut_at = [], None, None
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(constants, "ENDPOINT", address)
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    yield server
    server.shutdown()
    server.server_close()


def left_in(home):
    return sorted(path.name for path in (home / "data" / "open").iterdir() if path.name != "lock")


def test_first_use_says_what_it_fetches_and_fetches_once(hub, run, home, tmp_path):
    chair = shapes.write_obj(tmp_path / "chair.obj", "chair")
    assert run("predict", chair).code == 0 and run("models").code == 0 and not hub.paths
    first = run("predict", "--model", "open", chair)
    assert first.code == 0 and installing.REPOSITORY in first.err and "815 MB" in first.err
    assert hub.paths and all(installing.REVISION in path for path in hub.paths)
    assert len(left_in(home)) == 1
    hub.paths.clear()
    again = run("predict", "--model", "open", chair)
    assert (again.out, again.err, hub.paths) == (first.out, "", [])


@pytest.mark.parametrize("refusal", [403, 500, "disconnected"])
def test_a_failed_download_is_one_line_at_once_and_leaves_nothing(hub, run, home, refusal):
    hub.refusal = refusal
    result = run("download", "open")
    assert result.code == 1 and left_in(home) == []
    announcement, failure = result.err.splitlines()
    assert "815 MB" in announcement and str(refusal) in failure and "--from FOLDER" in failure
    assert sum(path.endswith(installing.WEIGHTS) for path in hub.paths) == 1


def test_retries_of_a_cut_download_are_silent(hub, run, home, caplog, monkeypatch):
    hub.cut_at = 10
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    result = run("download", "open")
    assert result.code == 1 and left_in(home) == [] and "cannot fetch" in result.err
    assert not [record for record in caplog.records if record.name.startswith("huggingface_hub")]


@pytest.mark.parametrize(
    "options", [["--plot", "a.bmp"], ["--labels", "椅子"], ["--labels", "word " * 50]]
)
def test_a_wrong_call_downloads_nothing(hub, run, options):
    assert run("predict", "--model", "open", "chair.obj", *options).code == 2 and not hub.paths


def test_a_missing_extra_is_one_line(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    result = run("predict", "--model", "open", "chair.obj")
    assert result.code == 1 and len(result.err.splitlines()) == 1 and "[open]" in result.err


def test_what_a_kill_or_a_deletion_left_is_made_again(tiny_hub, run, home):
    folder = home / run("download", "open", "--from", tiny_hub).out.strip()
    (folder / "text_model.weights").unlink()
    (folder.with_name("partial") / "made").mkdir(parents=True)
    assert run("download", "open", "--from", tiny_hub).code == 0
    assert left_in(home) == [folder.name] and (folder / "text_model.weights").exists()


@pytest.mark.parametrize(("content", "cause"), [(None, "lacks"), (b"other", "is not that of")])
def test_a_folder_of_other_files_is_refused(tiny_hub, run, home, tmp_path, content, cause):
    weights = shutil.copytree(tiny_hub, tmp_path / "copy") / installing.WEIGHTS
    weights.write_bytes(content) if content else weights.unlink()
    result = run("download", "open", "--from", weights.parent)
    assert result.code == 1 and cause in result.err and left_in(home) == []
