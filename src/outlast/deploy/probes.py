"""Asks whether a port is free, and whether the host on it is ready."""

import socket
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from outlast.deploy.errors import DeployFailed
from outlast.deploy.processes import wait_until
from outlast.deploy.state import Launch, Settings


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
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host.encode("idna"), 0 if is_ours else port), family=family).close()
    except UnicodeError:
        return f"Cannot listen on {host!r}, which is no address."
    except OSError as error:
        return f"Cannot listen on {host}:{port}: {str(error.strerror).partition(' (')[0]}."
    return None


def refuse_busy_port(settings: Settings, *, is_ours: bool = False) -> None:
    """Otherwise a stranger's 200 could pass for the release's readiness."""
    if problem := port_problem(settings.host, settings.port, is_ours=is_ours):
        raise DeployFailed(f"{problem} Free it, or choose another with `outlast provision --port`.")


def await_ready(
    launch: Launch, timeout_s: float, *, exited: Callable[[], bool], log: Callable[[], str]
) -> None:
    wait_until(lambda: status_of(launch.settings) == 200 or exited(), timeout_s, poll_s=0.1)
    if status_of(launch.settings) != 200:
        problem = (
            "exited before it was ready"
            if exited()
            else f"was not ready after {timeout_s:g} s (deploy.ready_timeout_s)"
        )
        raise DeployFailed(f"Release {launch.release} {problem}. Its log ends:\n{log()}")
