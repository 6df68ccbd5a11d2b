"""Small copies of the benchmarks, and a mirror of our own on the loopback interface."""

import dataclasses
import hashlib
import os
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import shapes

from pcclass.datasets.named import catalogue, fetching


@pytest.fixture
def write_hdf5():
    def write_hdf5(path, per_class=2, seed=0, count=256, label_shape=(-1, 1)):
        clouds, labels = shapes.labelled_clouds(per_class, count, seed)
        path.parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(path, "w") as file:
            file["data"], file["label"] = clouds, labels.astype(np.uint8).reshape(label_shape)
        return clouds

    return write_hdf5


@pytest.fixture
def modelnet(tmp_path, write_hdf5):
    """A folder in ModelNet40's HDF5 layout, with 12 training and 6 test objects."""
    folder = tmp_path / "mine" / "modelnet40_ply_hdf5_2048"
    parts = {"train": ["ply_data_train0.h5", "ply_data_train1.h5"], "test": ["ply_data_test0.h5"]}
    for seed, name in enumerate(parts["train"] + parts["test"]):
        write_hdf5(folder / name, seed=seed)
    for part, names in parts.items():
        lines = "".join(f"data/{folder.name}/{name}\n" for name in names)
        (folder / f"{part}_files.txt").write_text(lines)
    (folder / "shape_names.txt").write_text("\n".join(catalogue.MODELNET40_CLASSES))
    return folder


@pytest.fixture
def archive(modelnet, tmp_path):
    return tmp_path / shutil.make_archive(tmp_path / modelnet.name, "zip", modelnet.parent)


class Mirror(BaseHTTPRequestHandler):
    """Serves /<behaviour>/<file name>."""

    def do_GET(self):
        behaviour, name = self.path.split("/")[-2:]  # As a proxy, it gets the whole URL.
        self.server.proxied += self.path.startswith("http://")
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append((behaviour, start))
        body, headers = self.server.files.get(name), {}
        if body is None or behaviour == "missing":
            return self.send_error(404)
        if behaviour == "busy" and self.server.refusals:
            return self.answer(*self.server.refusals.pop(0), b"")
        if behaviour == "moved":
            return self.answer(302, {"Location": f"/good/{name}"}, b"")
        if behaviour == "page":
            return self.answer(200, {"Content-Type": "text/html"}, b"<html>Sign in</html>")
        if behaviour == "endless":
            return self.answer(200, {}, body * 3)
        if behaviour == "corrupt":
            body = body[:-1] + bytes([body[-1] ^ 1])
        if behaviour == "other":
            body += b"more"
        if behaviour == "dies" and start:
            return self.send_error(503)
        if behaviour.startswith("rangeless"):
            start = 0
        if start >= len(body):
            return self.send_error(416)
        headers["Content-Length"] = len(body) - start
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
        is_cut = behaviour in ("cuts", "dies", "rangeless-cuts") or (
            behaviour == "rangeless" and len(self.server.requests) == 1
        )
        end = start + len(body) // 3 + 1 if is_cut else None
        self.answer(206 if start else 200, headers, body[start:end])

    def answer(self, status, headers, body):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch):
    """`publish` makes files the genuine packages of a dataset; `use` picks the mirrors."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
    server.files, server.requests, server.refusals, server.waits = {}, [], [], []
    server.proxied = 0
    monkeypatch.setattr(fetching, "time", SimpleNamespace(sleep=server.waits.append))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "*")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead_port = closed.getsockname()[1]

    def use(*behaviours):
        ports = [dead_port if b == "dead" else server.server_port for b in behaviours]
        urls = [f"http://127.0.0.1:{port}/{b}" for port, b in zip(ports, behaviours, strict=True)]
        monkeypatch.setenv("PCCLASS_MIRRORS", " ".join(urls))

    def as_served(package):
        if (body := server.files.get(package.name)) is None:
            return package._replace(copies=(package.copies[0]._replace(size=1),))
        algorithm = package.copies[0].checksum.partition(":")[0]
        checksum = f"{algorithm}:{hashlib.new(algorithm, body).hexdigest()}"
        url = f"http://127.0.0.1:{server.server_port}/good/{package.name}"
        return package._replace(copies=(catalogue.Copy(url, len(body), checksum),))

    def publish(*paths):
        server.files.update({path.name: path.read_bytes() for path in paths})
        for name, dataset in catalogue.DATASETS.items():
            served = dataclasses.replace(
                dataset,
                packages=tuple(map(as_served, dataset.packages)),
                also_in=dataset.also_in and as_served(dataset.also_in),
            )
            monkeypatch.setitem(catalogue.DATASETS, name, served)

    server.use, server.publish = use, publish
    yield server
    server.shutdown()
    server.server_close()
