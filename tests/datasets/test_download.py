import os
import shutil
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pcclass import datasets
from pcclass.datasets import load_dataset
from pcclass.datasets.named import catalogue, fetching
from pcclass.errors import DatasetError
from pcclass.runtime import network


@pytest.fixture
def served(mirror, archive):
    mirror.publish(archive)
    return mirror


def sizes(name="modelnet40"):
    dataset = load_dataset(name, points=64)
    return len(dataset.train), len(dataset.test)


def test_download_prints_the_folder_and_is_not_repeated(run, served, home):
    served.use("moved")
    first, second = run("download", "modelnet40"), run("download", "modelnet40")
    assert first.code == second.code == 0
    assert first.out == second.out == f"{home / 'data' / 'modelnet40'}\n"
    assert "academic research" in first.err
    assert served.requests == [("moved", 0), ("good", 0)]
    assert not list((home / "data" / "downloads").iterdir())


def test_loading_fetches_a_missing_dataset(served):
    served.use("good")
    assert sizes() == (12, 6)


def test_the_published_addresses_are_used_without_an_override(served, monkeypatch):
    (package,) = catalogue.DATASETS["modelnet40"].packages
    assert all(copy.url.startswith("http://127.0.0.1:") for copy in package.copies)
    monkeypatch.delenv("PCCLASS_MIRRORS")
    assert fetching.addresses(package) == [copy.url for copy in package.copies]


@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        ("dead", "refused"),
        ("missing", "HTTP 404"),
        ("page", "web page"),
        ("corrupt", "published hash"),
        ("other", "not the published"),
        ("endless", "more than the published size"),
        ("dies", "HTTP 503"),
        ("rangeless-cuts", "closed connection"),
    ],
)
def test_a_bad_mirror_is_named_and_the_next_is_tried(run, served, home, behaviour, cause):
    served.use(behaviour)
    failed = run("download", "modelnet40")
    assert failed.code == 1
    assert cause in failed.err.splitlines()[-1]
    assert not (home / "data" / "modelnet40").exists()

    served.use(behaviour, "good")
    assert run("download", "modelnet40").code == 0
    assert sizes() == (12, 6)


def test_a_cut_connection_is_resumed(run, served, archive):
    served.use("cuts")
    assert run("download", "modelnet40").code == 0
    third = archive.stat().st_size // 3 + 1
    assert [start for _, start in served.requests] == [0, third, 2 * third]


def test_a_server_that_ignores_range_starts_the_file_again(run, served):
    served.use("rangeless")
    assert run("download", "modelnet40").code == 0
    assert [start > 0 for _, start in served.requests] == [False, True]


@pytest.mark.parametrize(
    ("kept", "starts"),
    [
        (lambda body: body[:100], [100]),
        (lambda body: body, []),
        (lambda body: bytes(100), [100, 0]),
        (lambda body: bytes(10**6), [10**6, 0]),
    ],
    ids=["part", "whole", "damaged", "too long"],
)
def test_a_later_run_continues_from_what_is_sound(served, archive, home, monkeypatch, kept, starts):
    def interrupt(url, package, partial):
        partial.write_bytes(kept(archive.read_bytes()))
        raise KeyboardInterrupt

    served.use("good")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fetching, "_transfer", interrupt)
        datasets.download("modelnet40")
    assert sizes() == (12, 6)
    assert [start for _, start in served.requests] == starts


def test_two_downloads_at_once_fetch_once(served):
    served.use("good")
    together = threading.Barrier(2)

    def download(_):
        together.wait()
        return datasets.download("modelnet40")

    with ThreadPoolExecutor(2) as pool:
        assert len(set(pool.map(download, range(2)))) == 1
    assert len(served.requests) == 1


def test_offline_says_what_to_fetch_and_how_to_adopt_it(run):
    assert os.environ["PCCLASS_MIRRORS"] == ""
    result = run("download", "modelnet10")
    assert result.code == 1
    assert "3DShapeNets/ModelNet10.zip (473 MB)" in result.err
    assert result.err.endswith("pcclass download modelnet10 --from ModelNet10.zip\n")


def test_too_little_room_is_refused_before_the_transfer(run, served, monkeypatch):
    served.use("good")
    usage = shutil.disk_usage(".")._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    result = run("download", "modelnet40")
    assert result.code == 1
    assert "PCCLASS_HOME" in result.err


def test_an_unknown_name_is_a_wrong_call_and_help_has_every_name(run):
    result, manual = run("download", "modelnet41"), run("download", "--help").out
    assert result.code == 2
    assert all(name in result.err and name in manual for name in catalogue.DATASETS)


@pytest.fixture
def scans(tmp_path, write_hdf5):
    """ScanObjectNN's archive, unpacked. Each variant has a size of its own."""
    root = tmp_path / "scans" / "h5_files"
    variants = [
        ("main_split", "_augmentedrot_scale75"),
        ("main_split", ""),
        ("main_split_nobg", ""),
        ("split1", "_augmentedrot_scale75"),
        ("split1_nobg", ""),
    ]
    for size, (folder, ending) in enumerate(variants, 2):
        for part, per_class in (("training", size), ("test", 1)):
            path = root / folder / f"{part}_objectdataset{ending}.h5"
            write_hdf5(path, per_class, per_class, count=64, label_shape=-1)
    return root


def test_scanobjectnn_needs_its_terms_accepted(run, mirror, scans):
    mirror.publish(*scans.glob("main_split/*scale75.h5"))
    mirror.use("good")
    refused = run("download", "scanobjectnn")
    assert refused.code == 1
    assert "forms.gle" in refused.err and "--accept-terms" in refused.err
    with pytest.raises(DatasetError, match="--accept-terms"):
        load_dataset("scanobjectnn")
    assert not mirror.requests

    assert run("download", "scanobjectnn", "--accept-terms").code == 0
    assert sizes("scanobjectnn") == (6, 3)
    assert load_dataset("scanobjectnn").classes[:3] == ("bag", "bin", "box")


def test_one_download_of_the_full_archive_gives_all_three_variants(run, mirror, scans, tmp_path):
    mirror.publish(tmp_path / shutil.make_archive(tmp_path / "h5_files", "zip", scans.parent))
    mirror.use("good")
    assert run("download", "scanobjectnn-obj-bg", "--accept-terms").code == 0
    mirror.use()
    assert sizes("scanobjectnn") == (6, 3)
    assert sizes("scanobjectnn-obj-bg") == (9, 3)
    assert sizes("scanobjectnn-obj-only") == (12, 3)


def test_scanobjectnn_variants_are_not_mistaken_for_each_other(run, scans):
    assert run("download", "scanobjectnn-obj-only", "--from", scans / "main_split").code == 1
    one_file = scans / "main_split" / "test_objectdataset.h5"
    assert run("download", "scanobjectnn-obj-bg", "--from", one_file).code == 0
    assert sizes("scanobjectnn-obj-bg") == (9, 3)
    assert load_dataset(scans / "main_split", points=64).name == "scanobjectnn"


def test_a_failing_mirror_does_not_start_the_far_larger_download(run, mirror, scans, tmp_path):
    mirror.publish(tmp_path / shutil.make_archive(tmp_path / "h5_files", "zip", scans.parent))
    mirror.use("good")
    result = run("download", "scanobjectnn", "--accept-terms")
    assert result.code == 1 and len(mirror.requests) == 1
    assert result.err.endswith("pcclass download scanobjectnn-obj-bg --accept-terms\n")


@pytest.mark.parametrize(
    ("refusals", "waits"),
    [
        ([(503, {})] * 5, [1, 2, 4, 8, 8]),
        ([(429, {"RateLimit": '"resolvers";r=0;t=55'})], [56]),
        ([(503, {"RateLimit": '"resolvers";r=99;t=55'})], [1]),
        ([(429, {"Retry-After": "7"}), (502, {"Retry-After": "soon"})], [7, 2]),
        ([(503, {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"})], [1]),
    ],
)
def test_a_busy_mirror_is_asked_again_when_it_says(run, served, refusals, waits):
    served.use("busy")
    served.refusals += refusals
    result = run("download", "modelnet40")
    assert (result.code, served.waits) == (0, waits) and "trying again" in result.err


def test_a_mirror_that_asks_for_hours_is_not_waited_for(run, served):
    served.use("busy")
    served.refusals.append((429, {"Retry-After": "7200"}))
    result = run("download", "modelnet40")
    assert (result.code, served.waits) == (1, []) and "120 minutes" in result.err


class Socks(socketserver.StreamRequestHandler):
    """A SOCKS5 proxy that relays one request, and only to the test's own mirror."""

    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        self.server.asked.append(self.rfile.read(10)[4:])
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        with socket.create_connection(self.server.mirror) as target:
            while (line := self.rfile.readline()).strip():
                target.sendall(line)
            target.sendall(line)
            shutil.copyfileobj(target.makefile("rb"), self.wfile)


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks"])
def test_a_socks_proxy_carries_the_download(run, served, monkeypatch, scheme):
    served.use("moved")
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        proxy.mirror, proxy.asked = served.server_address, []
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "[::1]")
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{proxy.server_address[1]}/")
        result = run("download", "modelnet40")
        proxy.shutdown()
    assert result.code == 0
    assert proxy.asked == [b"\x7f\0\0\1" + served.server_port.to_bytes(2, "big")] * 2


@pytest.mark.parametrize(
    ("no_proxy", "proxied"),
    [
        ("[::1]", 1),
        ("::1,fe80::/10,[::1]:8080,*.example.org,<local>,27.0.0.1,127.0.0.1:1", 1),
        ("[::1], 127.0.0.1", 0),
        ("localhost 127.0.0.0/8", 0),
        ("[::1],*", 0),
    ],
)
def test_any_list_of_exceptions_to_a_proxy_works(run, served, monkeypatch, no_proxy, proxied):
    served.use("good")
    monkeypatch.delenv("no_proxy")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.setenv("http_proxy", f"127.0.0.1:{served.server_port}")
    monkeypatch.setenv("ALL_PROXY", f"socks4://127.0.0.1:{served.server_port}")  # Unused.
    assert (run("download", "modelnet40").code, served.proxied) == (0, proxied)


@pytest.mark.parametrize(
    ("url", "is_proxied"),
    [
        ("https://[::1]:8000/a", False),
        ("https://files.example.org/a", False),
        ("https://example.org/a", False),
        ("https://notexample.org/a", True),
    ],
)
def test_exceptions_cover_addresses_and_whole_domains(mirror, monkeypatch, url, is_proxied):
    monkeypatch.setenv("no_proxy", "[::1],.example.org")
    monkeypatch.setenv("https_proxy", "proxy.invalid:3128")
    assert network.proxy_for(url) == ("http://proxy.invalid:3128" if is_proxied else None)


def test_a_proxy_that_cannot_be_used_is_named(run, served, monkeypatch):
    served.use("good")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", f"socks4://me:secret@127.0.0.1:{served.server_port}")
    result = run("download", "modelnet40")
    assert result.code == 1 and "socks4 proxy" in result.err and "secret" not in result.err
