"""Asks whether a port is free, and whether the host on it is ready."""

import socket
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from outlast.deploy.errors import DeployFailed
from outlast.deploy.processes import wait_until
from outlast.deploy.state import Launch, Settings

BACKLOG = 2048


def status_of(settings: Settings, path: str = "/readiness", key: str | None = None) -> int | None:
    """The host's answer to a GET, or None if there is none."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        with closing(HTTPConnection(*settings.address, timeout=5)) as connection:
            connection.request("GET", path, headers=headers)
            return connection.getresponse().status
    except (OSError, HTTPException):
        return None


def port_problem(host: str, port: int, *, is_ours: bool = False) -> str | None:
    """A port that is ours may be busy, so then only the address is tried."""
    try:
        _listener(host, 0 if is_ours else port).close()
    except UnicodeError:
        return f"Cannot listen on {host!r}, which is no address."
    except OSError as error:
        return f"Cannot listen on {host}:{port}: {str(error.strerror).partition(' (')[0]}."
    return None


def refuse_busy_port(settings: Settings, *, is_ours: bool = False) -> None:
    """Otherwise a stranger's 200 could pass for the release's readiness."""
    if problem := port_problem(settings.host, settings.port, is_ours=is_ours):
        raise DeployFailed(f"{problem} Free it, or choose another with `outlast provision --port`.")


def listen(settings: Settings) -> socket.socket:
    refuse_busy_port(settings)
    return _listener(settings.host, settings.port)


def _listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    both = host == "::" and socket.has_dualstack_ipv6()
    address = host.encode("idna"), port
    return socket.create_server(address, family=family, backlog=BACKLOG, dualstack_ipv6=both)


def await_ready(
    launch: Launch,
    timeout_s: float,
    *,
    exited: Callable[[], bool],
    log: Callable[[], str],
    has_begun: Callable[[], bool] = lambda: True,
) -> None:
    """`has_begun` is for a host on a shared port, where the answer may be another's."""

    def is_ready() -> bool:
        return has_begun() and status_of(launch.settings) == 200

    wait_until(lambda: is_ready() or exited(), timeout_s, poll_s=0.1)
    if not is_ready():
        problem = (
            "exited before it was ready"
            if exited()
            else f"was not ready after {timeout_s:g} s (deploy.ready_timeout_s)"
        )
        raise DeployFailed(f"Release {launch.release} {problem}. Its log ends:\n{log()}")
