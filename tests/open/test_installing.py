"""Fetching the model, from a local server that stands in for the hub."""

import hashlib
import shutil
import threading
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
            is_refused = server.refuses and self.path.endswith(installing.WEIGHTS)
            self.send_response(403 if is_refused else 200)
            self.send_header("X-Repo-Commit", installing.REVISION)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", "0" if is_refused else str(len(content)))
            self.end_headers()
            return b"" if is_refused else content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.paths, server.refuses = [], False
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


def test_a_failed_download_is_one_line_and_leaves_nothing(hub, run, home):
    hub.refuses = True
    result = run("download", "open")
    assert result.code == 1 and left_in(home) == []
    announcement, failure = result.err.splitlines()
    assert "815 MB" in announcement and "403" in failure and "--from FOLDER" in failure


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
