"""Which server a command talks to, and with which key. A key goes only where it was meant to."""

import os
from dataclasses import dataclass, field
from pathlib import Path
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
EnvOption = Annotated[
    str | None,
    typer.Option("--env", metavar="NAME", help="The project's environment. Default: OUTLAST_ENV."),
]


@dataclass(frozen=True)
class Endpoint:
    url: str
    api_key: str | None = field(default=None, repr=False)


def resolve(url: str | None, api_key: str | None, local: bool, env: str | None = None) -> Endpoint:
    """Flags win over the environment, and that over the project's deployment."""
    if url is not None and local:
        fail("--endpoint and --local name two servers. Give one of them.")
    if env is not None and (url is not None or local):
        fail("--env names a server, as --endpoint and --local do. Give one of them.")
    if url is not None and not url.strip():
        fail("--endpoint is empty. Give a URL such as http://127.0.0.1:8088/v1.")
    env_url, env_key = _variable("OUTLAST_ENDPOINT"), _variable("OUTLAST_API_KEY")
    if env is None and (url := (_local_url() if local else url or env_url)):
        found = Endpoint(_tidy(url))
    else:
        found = _deployment(_variable("OUTLAST_ENV") if env is None else env) or Endpoint(
            _local_url()
        )
    # Beside OUTLAST_ENDPOINT, the environment's key belongs to that server alone.
    if env_url and _tidy(env_url) != found.url:
        env_key = None
    return Endpoint(found.url, api_key or found.api_key or env_key)


def _deployment(name: str | None) -> Endpoint | None:
    """The deployment of the project around the working folder, with its own key."""
    from outlast.deploy import manifest
    from outlast.deploy.environment import DEFAULT, Environment
    from outlast.deploy.errors import DeployError

    try:
        if name is None and not manifest.find(Path.cwd()):
            return None
        env = Environment.around(Path.cwd(), DEFAULT if name is None else name)
        if name is None and not (env.exists and env.state.live):
            return None
        if not (live := env.state.live):
            fail(f"'{name}' is not deployed. Run `{env.command('deploy')}`.")
        if live.cluster:
            from outlast.deploy.kubernetes import KubernetesTarget

            KubernetesTarget(env, live.cluster).forward(live)
    except DeployError as error:
        fail(str(error))
    except OSError as error:
        fail(f"Cannot look for a deployment here: {error}. Name a server with --endpoint.")
    return Endpoint(live.settings.url, env.state.api_key)


def _local_url() -> str:
    return f"http://127.0.0.1:{_variable('OUTLAST_PORT') or 8088}/v1"


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _tidy(url: str) -> str:
    return url.strip().rstrip("/")
