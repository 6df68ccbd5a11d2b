"""Fetching one file: mirrors in turn, retries, resuming, and a hash check."""

import hashlib
import logging
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from pcclass import __version__
from pcclass.datasets.named.catalogue import Package
from pcclass.runtime import network, progress
from pcclass.runtime.files import BLOCK_BYTES, errors_naming, require_space

if TYPE_CHECKING:
    import httpx

log = logging.getLogger(__name__)

MIRRORS_VARIABLE = "PCCLASS_MIRRORS"
SILENCE_SECONDS = 20


class Unavailable(Exception):
    """A mirror, or every mirror, did not give the file."""


class _Busy(Unavailable):
    """A mirror answered that it may give the file later."""

    def __init__(self, response: "httpx.Response") -> None:
        super().__init__(f"HTTP {response.status_code} {response.reason_phrase}")
        self.headers = response.headers


def addresses(package: Package) -> list[str]:
    """Where to look for `package`. PCCLASS_MIRRORS, even if empty, replaces the published list."""
    mirrors = os.environ.get(MIRRORS_VARIABLE)
    if mirrors is None:
        return [copy.url for copy in package.copies]
    return [f"{mirror.rstrip('/')}/{package.name}" for mirror in mirrors.split()]


def fetch(package: Package, folder: Path) -> Path:
    """Get `package` into `folder`. It has its own name there only once its hash is right."""
    target = folder / package.name
    if target.exists() and _is_genuine(target, package):
        return target
    folder.mkdir(parents=True, exist_ok=True)
    cause = f"{MIRRORS_VARIABLE} is empty"
    for url in addresses(package):
        # Mirrors pack differently, so one cannot continue what another began.
        partial = folder / f"{package.name}.{hashlib.sha256(url.encode()).hexdigest()[:8]}.partial"
        try:
            _fetch_from(url, package, partial)
        except Unavailable as failure:
            cause = str(failure)
            log.warning("Could not get %s: %s", url, cause)
        else:
            return partial.replace(target)
    raise Unavailable(cause)


def _fetch_from(url: str, package: Package, partial: Path) -> None:
    was_begun = _size(partial) > 0
    if was_begun and _is_genuine(partial, package):
        return
    _transfer_while_gaining(url, package, partial)
    if _is_genuine(partial, package):
        return
    partial.unlink(missing_ok=True)
    if not was_begun:
        raise Unavailable("what it sent does not have the published hash")
    _fetch_from(url, package, partial)  # The fault may lie in the part that was kept.


def _transfer_while_gaining(url: str, package: Package, partial: Path) -> None:
    import httpx

    refusals = 0
    while True:
        before = _size(partial)
        try:
            _transfer(url, package, partial)
            cause = "the connection closed early"
            if _size(partial) in {0, *(copy.size for copy in package.copies)}:
                return
        except _Busy as busy:
            refusals += 1
            _wait(url, busy, refusals)
            continue
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = str(error) or type(error).__name__
        except (ImportError, ValueError) as error:  # How httpx refuses a proxy that it cannot use.
            raise Unavailable(str(error)) from error
        if _size(partial) <= before:
            raise Unavailable(cause)
        refusals = 0


def _wait(url: str, busy: _Busy, refusals: int) -> None:
    seconds = network.seconds_to_wait(busy.headers, refusals)
    if refusals > network.RETRIES:
        raise Unavailable(f"{busy}, {refusals} times")
    if seconds > network.LONGEST_WAIT_SECONDS:
        raise Unavailable(f"{busy}; it asks for a wait of {seconds / 60:,.0f} minutes")
    log.warning("%s answered %s; trying again in %.0f s", url, busy, seconds)
    time.sleep(seconds)


def _transfer(url: str, package: Package, partial: Path) -> None:
    import httpx

    start = _size(partial)
    headers = {"User-Agent": f"pcclass/{__version__}", "Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
    with (
        httpx.Client(transport=network.proxy_transport(httpx), timeout=SILENCE_SECONDS) as client,
        client.stream("GET", url, headers=headers, follow_redirects=True) as response,
    ):
        if response.status_code in network.BUSY_STATUSES:
            raise _Busy(response)
        if start and response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.unlink()
            return
        if response.status_code == httpx.codes.OK:
            start = 0  # The server ignored Range.
        total = _announced_size(response, start, package)
        require_space(partial.parent, total - _size(partial), f"downloading {package.name}")
        with (
            errors_naming(partial),
            partial.open("ab" if start else "wb") as file,
            progress.task(f"Downloading {package.name}", total, "bytes") as task,
        ):
            task.advance(start)
            for block in response.iter_raw():
                if file.tell() + len(block) > total:
                    file.truncate(0)
                    raise Unavailable("it sent more than the published size")
                file.write(block)
                task.advance(len(block))


def _announced_size(response: "httpx.Response", start: int, package: Package) -> int:
    """The whole file's size. Refuses a wrong answer before it can overwrite what was kept."""
    if not response.is_success:
        raise Unavailable(f"HTTP {response.status_code} {response.reason_phrase}")
    if response.headers.get("Content-Type", "").startswith("text/html"):
        raise Unavailable("it sent a web page in place of the file")
    total = response.headers.get("Content-Length", "")
    if "Content-Range" in response.headers:
        span, _, total = response.headers["Content-Range"].partition("/")
        if not span.startswith(f"bytes {start}-"):
            raise Unavailable("it sent the wrong part of the file")
    sizes = [copy.size for copy in package.copies]
    if not total.isdecimal():
        return max(sizes)
    if int(total) not in sizes:
        raise Unavailable(f"its file has {int(total):,} bytes, not the published {sizes[0]:,}")
    return int(total)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _is_genuine(path: Path, package: Package) -> bool:
    checksums = [copy.checksum for copy in package.copies if copy.size == _size(path)]
    algorithms = {checksum.partition(":")[0] for checksum in checksums}
    return any(_checksum(path, algorithm) in checksums for algorithm in algorithms)


def _checksum(path: Path, algorithm: str) -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with path.open("rb") as file, progress.task("Checking the hash", _size(path), "bytes") as task:
        while block := file.read(BLOCK_BYTES):
            digest.update(block)
            task.advance(len(block))
    return f"{algorithm}:{digest.hexdigest()}"
