"""What the lifecycle asks of a place where releases run."""

import socket
from collections.abc import Callable, Iterator
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import Protocol

from outlast.deploy.errors import DeployFailed
from outlast.deploy.processes import wait_until
from outlast.deploy.state import Launch, Settings

Progress = Callable[[str], None]


class Target(Protocol):
    def check(self, launch: Launch, timeout_s: float) -> None:
        """Find out what can be known while the old release still serves."""

    def start(self, launch: Launch, timeout_s: float) -> None:
        """Return once it is ready, or raise DeployFailed with its log."""

    def stop(self) -> None:
        """Drain and remove whatever runs. Does nothing if nothing does."""

    def is_ready(self, launch: Launch) -> bool: ...

    def running(self) -> list[str]:
        """What `stop` would remove, in words."""

    def logs(self, lines: int, follow: bool) -> Iterator[str]: ...


def host_settings(settings: Settings, *, host: str, port: int, data: str) -> dict[str, str]:
    """The variables of `outlast run`, with `data` as the folder that outlives releases."""
    return {
        "PYTHONUNBUFFERED": "1",
        **({"OUTLAST_WORKSPACES": f"{data}/workspaces"} if settings.postgres_url else {}),
        **settings.variables,
        "OUTLAST_HOST": host,
        "OUTLAST_PORT": str(port),
        "OUTLAST_DATABASE": settings.postgres_url or f"{data}/outlast.db",
    }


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
