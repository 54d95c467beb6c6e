"""Which server a command talks to, and with which key. A key goes only where it was meant to."""

import os
from dataclasses import dataclass, field
from typing import Annotated

import typer

from outlast.cli.output import fail

EndpointOption = Annotated[
    str | None,
    typer.Option(
        "--endpoint",
        metavar="URL",
        help="Any Responses server, such as http://HOST:PORT/v1. Default: OUTLAST_ENDPOINT.",
    ),
]
ApiKeyOption = Annotated[
    str | None,
    typer.Option("--api-key", metavar="KEY", help="The server's key. Default: OUTLAST_API_KEY."),
]
LocalOption = Annotated[
    bool, typer.Option("--local", help="Talk to `outlast run` on this machine.")
]


@dataclass(frozen=True)
class Endpoint:
    url: str
    api_key: str | None = field(default=None, repr=False)


def resolve(url: str | None, api_key: str | None, local: bool) -> Endpoint:
    """Flags win over the environment, and that over the project's deployment."""
    if url is not None and local:
        fail("--endpoint and --local name two servers. Give one of them.")
    if url is not None and not url.strip():
        fail("--endpoint is empty. Give a URL such as http://127.0.0.1:8088/v1.")
    env_url, env_key = _variable("OUTLAST_ENDPOINT"), _variable("OUTLAST_API_KEY")
    if url := (_local_url() if local else url or env_url):
        found = Endpoint(_tidy(url))
    else:
        found = _deployment() or Endpoint(_local_url())
    # Beside OUTLAST_ENDPOINT, the environment's key belongs to that server alone.
    if env_url and _tidy(env_url) != found.url:
        env_key = None
    return Endpoint(found.url, api_key or found.api_key or env_key)


def _deployment() -> Endpoint | None:
    """The deployment of the project around the working folder, with its own key."""
    return None


def _local_url() -> str:
    return f"http://127.0.0.1:{_variable('OUTLAST_PORT') or 8088}/v1"


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _tidy(url: str) -> str:
    return url.strip().rstrip("/")
