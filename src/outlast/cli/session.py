"""What `invoke` and `responses` share: their options, their client, and errors as exit codes."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from outlast.cli import endpoint
from outlast.cli.output import ExitCode, fail, say
from outlast.client import Client, ClientError, ContactLost, HTTPError, Unreachable


class Protocol(StrEnum):
    RESPONSES = "responses"
    INVOCATIONS = "invocations"


JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
ProtocolOption = Annotated[Protocol, typer.Option(help="The API to use.")]


@dataclass(frozen=True)
class Session:
    client: Client
    as_json: bool
    server_flags: tuple[str, ...]

    def command(self, *words: str) -> str:
        """A command to suggest, which reaches the same server when it is pasted."""
        return shlex.join(["outlast", *words, *self.server_flags])

    def suggest(self, purpose: str, *words: str) -> None:
        say(f"{purpose}: {self.command(*words)}")


def home() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    folder = Path(os.environ.get("OUTLAST_HOME") or f"{state}/outlast")
    try:
        return folder.expanduser()
    except RuntimeError:  # a user with no home, as in some containers, has nowhere to write
        return Path(os.devnull)


@contextmanager
def connect(
    url: str | None, api_key: str | None, local: bool, env: str | None, as_json: bool
) -> Iterator[Session]:
    server = endpoint.resolve(url, api_key, local, env)
    flags: tuple[str, ...] = ("--endpoint", server.url) if url else ("--local",) if local else ()
    flags += ("--env", env) if env else ()
    try:
        client = Client(
            server.url,
            api_key=server.api_key,
            home=home(),
            on_notice=lambda notice: say(notice.message, dim=True),
        )
        yield Session(client, as_json, flags)
    except ContactLost as error:
        fail(str(error), ExitCode.LOST)
    except ClientError as error:
        fail(explain(error))


def explain(error: ClientError) -> str:
    if isinstance(error, Unreachable) and not error.sent:
        return (
            f"{error} Start a host with `outlast run`, check a deployment with `outlast doctor`, "
            "or name another server with --endpoint."
        )
    if isinstance(error, HTTPError) and error.status == 401:
        return f"{error} Give the server's key with --api-key or OUTLAST_API_KEY."
    return str(error)
