"""A host as a process of its own: it listens, serves until a signal comes, and then drains."""

import asyncio
import contextlib
import errno
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import uvicorn
import uvloop

from outlast.agent import Agent
from outlast.host.connections import Http
from outlast.host.door import FOLDER_VARIABLE, Door
from outlast.host.handover import Handover, end_own_processes
from outlast.host.host import Host, reachable_agents
from outlast.host.process import prepare_for_load
from outlast.models.remote import missing_key
from outlast.server.origins import is_loopback
from outlast.server.settings import Settings, SetupError
from outlast.store import open_store

log = logging.getLogger("outlast.host")

CLOSE_S = 2  # for connections, once the runtime has drained
LAST_RESORT_S = 9  # after the grace period; with the default one, that stays within 30 s
KEEP_ALIVE_S = 75  # longer than proxies and SDKs keep an idle connection, so that they close it


def serve(host: Host, on_ready: Callable[[str], None]) -> None:
    """Blocks. `on_ready` gets the base URL. Raises SetupError, StoreError or ModelError."""
    check_model_keys(host)
    prepare_for_load()
    folder = os.environ.pop(FOLDER_VARIABLE, None)  # which no tool's process must inherit
    host._is_deployed = bool(folder)
    door = Door.find(Path(folder)) if folder else None
    # The port comes first, so that a host without one runs no turn.
    with door.listener if door else _bound(host.settings) as listener:
        uvloop.run(_serve(host, listener, on_ready, door))
    if door:
        end_own_processes()


async def _serve(
    host: Host, listener: socket.socket, on_ready: Callable[[str], None], door: Door | None
) -> None:
    address, port = listener.getsockname()[:2]
    shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    url = f"http://[{shown}]:{port}" if ":" in shown else f"http://{shown}:{port}"
    public_url = host.settings.public_url or url
    settings = host.settings = host.settings.model_copy(update={"public_url": public_url})
    if not is_loopback(address):
        await _check_exposure(host)
    server = _Server(
        uvicorn.Config(
            host.app,
            http=Http,
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws_max_size=settings.max_body_bytes,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=CLOSE_S + 1,
        )
    )
    async with host:
        with _explained(settings):
            listener.listen(server.config.backlog)
        last_resort = _LastResort(settings.grace_s + LAST_RESORT_S)
        stopping = asyncio.create_task(_stop_signal(last_resort).wait())
        serving = asyncio.create_task(server.serve([listener]))
        handover = door and Handover(door, server, host._running)
        if handover:
            await handover.take_over(serving)
        on_ready(url)
        await asyncio.wait([stopping, serving], return_when=asyncio.FIRST_COMPLETED)
        log.info("Stopping. Running work gets %g s; a second Ctrl-C ends it.", settings.grace_s)
        if handover:
            await handover.leave(on_drained=last_resort.call_off)
            last_resort.arm()
        await host.drain()
        server.should_exit = True
        await asyncio.wait([serving], timeout=CLOSE_S)
        for stalled in list(server.server_state.connections):
            stalled.transport.abort()  # uvicorn would log a traceback for each
        await serving


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # it would stop listening at once, and connections must outlast the drain


class _LastResort:
    """Exiting abruptly is no worse than a crash, which turns survive."""

    def __init__(self, deadline_s: float) -> None:
        self._deadline_s = deadline_s
        self._timer: threading.Timer | None = None

    def arm(self) -> None:
        if not self._timer:
            self._timer = threading.Timer(self._deadline_s, self._give_up)
            self._timer.daemon = True
            self._timer.start()

    def call_off(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._deadline_s = None, LAST_RESORT_S

    def _give_up(self) -> None:
        log.error(
            "Something still runs %g s after the signal. Exiting without it.", self._deadline_s
        )
        os._exit(1)


def _stop_signal(last_resort: _LastResort) -> asyncio.Event:
    """Set by SIGTERM or SIGINT."""
    loop, stop, received = asyncio.get_running_loop(), asyncio.Event(), list[int]()

    def on_signal(number: int, frame: object) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 1:
            os._exit(130)
        if len(received) == 1:
            last_resort.arm()
            loop.call_soon_threadsafe(stop.set)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)  # the loop's own handlers would wait on a blocked loop
    return stop


@contextlib.contextmanager
def _bound(settings: Settings) -> Iterator[socket.socket]:
    address = settings.host.strip("[]")
    with contextlib.ExitStack() as exits:
        with _explained(settings):
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            listener = exits.enter_context(socket.socket(family))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((address, settings.port))
        yield listener


@contextlib.contextmanager
def _explained(settings: Settings) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            problem = f"Port {settings.port} is in use. Stop what holds it, or give another --port."
        else:
            problem = (
                f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}. "
                "Check --host and --port."
            )
        raise SetupError(problem) from None


async def _check_exposure(host: Host) -> None:
    settings = host.settings
    if host.authenticate or await _has_keys(host):
        return
    if not settings.allow_keyless:
        raise SetupError(
            f"Other machines can reach {settings.host}, and this host has no API keys. Create one "
            "with `outlast keys create`, or give --allow-keyless if something else guards it."
        )
    log.warning("This host has no API keys: whoever can reach it may do everything.")


async def _has_keys(host: Host) -> bool:
    store = open_store(host.settings.database, shared=host._is_deployed)
    await store.open()
    try:
        return bool(await store.keys())
    finally:
        await store.close()


def check_model_keys(host: Host) -> None:
    for agent in reachable_agents(host):
        summary_model = agent.summary_model if isinstance(agent, Agent) else None
        for model in filter(None, (*agent.models, summary_model)):
            if variable := missing_key(model):
                raise SetupError(
                    f"{agent} uses {model.name}, which needs {variable}. "
                    "Set that in the environment, or in a .env file beside the agent."
                )
