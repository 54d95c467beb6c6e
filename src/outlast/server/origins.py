"""Judges where a request comes from: which web page, and which machine."""

import ipaddress
from collections.abc import Container
from functools import lru_cache

from starlette.requests import HTTPConnection

from outlast.server.denials import Denied

_PROXY_HEADERS = ("forwarded", "via", "x-real-ip")


def check_origin(connection: HTTPConnection, allowed: Container[str]) -> None:
    """Any web page can make a browser send a request. CORS would only hide the answer."""
    headers = connection.headers
    origin = headers.get("origin")
    if origin is None or origin in allowed or headers.get("sec-fetch-site") == "same-origin":
        return
    if origin.lower().partition("://")[2] != headers.get("host", "?").lower():
        raise Denied(
            403,
            "foreign_origin",
            f"Pages from {origin[:200]} may not call this host. "
            "To allow it, add the origin to OUTLAST_CORS_ORIGINS.",
        )


def check_local(connection: HTTPConnection) -> None:
    if why := _why_not_local(connection):
        raise Denied(
            403,
            "keys_required",
            f"This host has no API keys, so it serves only its own machine, and {why}. "
            "Create a key with `outlast keys create`.",
        )


@lru_cache(maxsize=16)
def is_loopback(name: str) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _why_not_local(connection: HTTPConnection) -> str | None:
    headers = connection.headers
    if not (connection.client and is_loopback(connection.client.host)):
        return "this request came from elsewhere"
    # A foreign name that resolves to 127.0.0.1 is how a web page reaches a local server.
    host = headers.get("host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not is_loopback(name):
        return "this request is addressed to another name"
    if any(header in _PROXY_HEADERS or header.startswith("x-forwarded-") for header in headers):
        return "this request came through a proxy"
    # A bare `proxy_pass` in nginx rewrites Host and adds no header, but shows in the version.
    if connection.scope.get("http_version") == "1.0":
        return "this request is in HTTP/1.0, as a proxy's would be"
    return None
