"""Starts and finds an environment's door, the process that holds its port between hosts."""

import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from outlast.deploy import doorkeeper, processes
from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployFailed
from outlast.deploy.probes import listen
from outlast.deploy.state import Settings
from outlast.host.admin import socket_address
from outlast.host.door import GREETING, Door


def folder(env: Environment) -> Path:
    return env.run / "door"


def find(env: Environment) -> list[psutil.Process]:
    return processes.marked(env.mark("door"))


def is_at(env: Environment, settings: Settings) -> bool:
    return any(_address(settings) in process.info["cmdline"] for process in find(env))


@contextmanager
def held(env: Environment) -> Iterator[Door | None]:
    """If there is one, it stays open during the block, also while no host runs."""
    found = _call(env)
    try:
        yield found
    finally:
        if found:
            found.close()


@contextmanager
def opened(env: Environment, settings: Settings) -> Iterator[Door]:
    """Like `held`, but one is started if there is none."""
    if not (found := _call(env)):
        _start(env, settings)
        found = _call(env)
    if not found:
        raise DeployFailed("The process that holds the port did not start. Repeat this command.")
    with closing(found):
        yield found


def _call(env: Environment) -> Door | None:
    if found := Door.find(folder(env)):
        found.give_up_port()
    return found


def _start(env: Environment, settings: Settings) -> None:
    place = folder(env)
    place.mkdir(parents=True, exist_ok=True)
    (place / "socket").unlink(missing_ok=True)
    with listen(settings) as listener, socket.socket(socket.AF_UNIX) as control:
        with socket_address(place) as address:
            control.bind(address)
        control.listen()
        # For a container's user. The environment's folder keeps everyone else out.
        place.chmod(0o755)
        (place / "socket").chmod(0o666)
        descriptors = [listener.fileno(), control.fileno()]
        python = [sys.executable, "-IS", "-X", env.mark("door"), doorkeeper.__file__]
        subprocess.run(
            [*python, GREETING.decode(), *map(str, descriptors), _address(settings)],
            cwd=place,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=descriptors,
            start_new_session=True,
        )


def _address(settings: Settings) -> str:
    return f"{settings.host}:{settings.port}"
