"""What the commands that talk to a server share: options, a client, and errors as exit codes."""

import functools
import inspect
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import typer

from outlast.cli.endpoint import ApiKeyOption, Endpoint, EndpointOption, LocalOption, resolve
from outlast.cli.output import ExitCode, JsonOption, fail, say
from outlast.cli.project import EnvOption
from outlast.client import (
    Client,
    ClientError,
    ContactLost,
    HTTPError,
    Notice,
    ProtocolError,
    Unreachable,
)

T = TypeVar("T")


class Protocol(StrEnum):
    RESPONSES = "responses"
    INVOCATIONS = "invocations"


ProtocolOption = Annotated[Protocol, typer.Option(help="The API to use.")]
IdArgument = Annotated[
    str | None, typer.Argument(metavar="ID", help="A response. Default: the saved turn.")
]
AgentOption = Annotated[
    str | None,
    typer.Option("--agent", metavar="NAME", help="Use this agent's saved turn, not the latest."),
]


class _Client(Client):
    """It can go through a tunnel, and `send` reaches the routes that only Outlast has."""

    def __init__(self, server: Endpoint) -> None:
        super().__init__(
            server.url,
            api_key=server.api_key,
            home=_home(),
            on_notice=say_notice,
        )
        if server.tunnel:
            self._transport.dial(server.tunnel)
        self.send = self._transport.send


@dataclass(frozen=True)
class Session:
    client: _Client
    as_json: bool
    server_flags: tuple[str, ...]

    def chosen(
        self, turn_id: str | None, agent: str | None, protocol: Protocol = Protocol.RESPONSES
    ) -> str:
        """The id that was given, or else the saved one."""
        if turn_id is not None:
            return turn_id
        if protocol is Protocol.INVOCATIONS:
            return self.client.invocations.saved_id(agent)
        return self.client.saved_id(agent)

    def command(self, *words: str) -> str:
        """A command to suggest, which reaches the same server when it is pasted."""
        return shlex.join(["outlast", *words, *self.server_flags])

    def suggest(self, purpose: str, *words: str) -> None:
        say(f"{purpose}: {self.command(*words)}")


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options that choose a server, and a Session as its first argument."""

    def run(
        json: JsonOption = False,
        endpoint: EndpointOption = None,
        api_key: ApiKeyOption = None,
        local: LocalOption = False,
        env: EnvOption = None,
        **own: object,
    ) -> None:
        server = resolve(endpoint, api_key, local, env)
        flags = ("--endpoint", server.url) if endpoint else ("--env", env) if env else ()
        try:
            command(Session(_Client(server), json, ("--local",) if local else flags), **own)
        except ClientError as error:
            fail(explain(error), exit_code(error))

    # Typer reads a command's options from its signature.
    _, *options = inspect.signature(command).parameters.values()
    *shared, _ = inspect.signature(run).parameters.values()
    vars(run)["__signature__"] = inspect.Signature([*options, *shared])
    return functools.update_wrapper(run, command)


def say_notice(notice: Notice) -> None:
    say(notice.message, dim=True)


def read_reply(reply: object, shape: type[T], about: str) -> T:
    """For the routes that only Outlast has."""
    try:
        return msgspec.convert(reply, shape)
    except msgspec.ValidationError as error:
        message = f"The reply is not about {about} ({error}). Is the server an Outlast host?"
        raise ProtocolError(message) from None


def exit_code(error: ClientError, *, after_a_change: bool = False) -> ExitCode:
    """REFUSED says that nothing was done. After a failure on the way, nobody knows."""
    if isinstance(error, HTTPError):
        is_lost = error.status >= 500 or error.status == 408
    elif isinstance(error, Unreachable):
        is_lost = error.sent or after_a_change
    else:
        is_lost = isinstance(error, ContactLost | ProtocolError)
    return ExitCode.LOST if is_lost else ExitCode.REFUSED


def explain(error: ClientError) -> str:
    if isinstance(error, Unreachable) and not error.sent:
        return (
            f"{error} Start a host with `outlast run`, check a deployment with `outlast doctor`, "
            "or name another server with --endpoint."
        )
    if isinstance(error, HTTPError) and error.status == 401:
        return f"{error} Give the server's key with --api-key or OUTLAST_API_KEY."
    return str(error)


def _home() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    folder = Path(os.environ.get("OUTLAST_HOME") or f"{state}/outlast")
    try:
        return folder.expanduser()
    except RuntimeError:  # a user with no home, as in some containers, has nowhere to write
        return Path(os.devnull)
