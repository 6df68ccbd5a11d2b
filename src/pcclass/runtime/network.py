"""Reaching a server: the user's proxy settings, and how long to wait when it is busy."""

import ipaddress
import re
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
RETRIES = 5
LONGEST_WAIT_SECONDS = 600  # Hugging Face counts requests in windows of five minutes.


def proxy_transport(httpx: ModuleType) -> Any:
    """A transport for a `Client` of the module `httpx`, or of a fork, that follows `proxy_for`.

    Left to itself, a client fails on any proxy setting that it cannot parse, even an unused one.
    """
    transports: dict[str | None, Any] = {}

    class Transport(httpx.BaseTransport):  # type: ignore[name-defined]
        def handle_request(self, request: Any) -> Any:
            proxy = proxy_for(str(request.url))
            if proxy not in transports:
                if proxy and not proxy.startswith(("http://", "https://", "socks5://")):
                    kind = proxy.partition(":")[0]
                    raise httpx.ProxyError(f"a {kind} proxy cannot be used; set http or socks5")
                transports[proxy] = httpx.HTTPTransport(proxy=proxy)
            try:
                return transports[proxy].handle_request(request)
            except Exception as error:
                is_socks = type(error).__module__.startswith("socksio")
                if proxy and (is_socks or isinstance(error, httpx.ConnectError)):
                    place = proxy.rpartition("@")[2]  # Without any password.
                    raise httpx.ProxyError(f"through the proxy {place}: {error}") from error
                raise

        def close(self) -> None:
            for transport in transports.values():
                transport.close()

    return Transport()


def proxy_for(url: str) -> str | None:
    """The proxy that the environment, or else the system's settings, give for `url`."""
    settings, parts = urllib.request.getproxies(), urlsplit(url)
    proxy = settings.get(parts.scheme) or settings.get("all")
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    exempt = re.findall(r"[^\s,;]+", settings.get("no", "").lower())
    if not proxy or any(_covers(entry, host, port) for entry in exempt):
        return None
    if urllib.request.proxy_bypass(host):  # The exceptions in macOS's and Windows' settings.
        return None
    scheme, _, address = proxy.strip().rpartition("://")
    scheme = scheme.lower() or "http"
    return f"{'socks5' if scheme in ('socks', 'socks5h') else scheme}://{address}"


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY, which is *, a domain, an address or a network, names `host`."""
    entry = re.sub(rf"(?<!:):{port}$", "", entry.rpartition("://")[2])
    with suppress(ValueError):
        network = ipaddress.ip_network(re.sub(r"[][]", "", entry), strict=False)
        return ipaddress.ip_address(host) in network
    return entry == "*" or f".{host}".endswith(f".{entry.lstrip('*.')}")


def seconds_to_wait(headers: Mapping[str, str], tries: int) -> float:
    """After a busy server's answer to the last of `tries` requests. Header names have no case.

    Hugging Face sends `RateLimit: "resolvers";r=0;t=55`: none remain, for 55 seconds.
    """
    if spent := re.search(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)", headers.get("ratelimit", "")):
        return float(spent[1]) + 1
    after = headers.get("retry-after", "").strip()
    if after.isdecimal():
        return float(after)
    with suppress(ValueError, TypeError):
        return max(1, (parsedate_to_datetime(after) - datetime.now(timezone.utc)).total_seconds())
    return min(2 ** (tries - 1), 8)
