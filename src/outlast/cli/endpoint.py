"""Which server a command talks to, and with which key. A key goes only where it was meant to."""

from dataclasses import dataclass, field, replace
from typing import Annotated

import typer

from outlast.cli.output import fail
from outlast.cli.project import find_environment, variable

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
    tunnel: str | None = None  # the URL to dial instead, which differs from command to command


def resolve(url: str | None, api_key: str | None, local: bool, env: str | None = None) -> Endpoint:
    """Flags win over the environment, and that over the project's deployment."""
    if url is not None and local:
        fail("--endpoint and --local name two servers. Give one of them.")
    if env is not None and (url is not None or local):
        fail("--env names a server, as --endpoint and --local do. Give one of them.")
    if url is not None and not url.strip():
        fail("--endpoint is empty. Give a URL such as http://127.0.0.1:8088/v1.")
    env_url, env_key = variable("OUTLAST_ENDPOINT"), variable("OUTLAST_API_KEY")
    if env is None and (url := (_local_url() if local else url or env_url)):
        found = Endpoint(_tidy(url))
    else:
        found = _deployment(env) or Endpoint(_local_url())
    # Beside OUTLAST_ENDPOINT, the environment's key belongs to that server alone.
    if env_url and _tidy(env_url) != found.url:
        env_key = None
    return replace(found, api_key=api_key or found.api_key or env_key)


def _deployment(name: str | None) -> Endpoint | None:
    """The project's deployment, with its own key."""
    if (env := find_environment(name)) is None:
        return None
    if not (live := env.state.live):
        fail(f"'{env.name}' is not deployed. Run `{env.command('deploy')}`.")
    if env.state.stopped:
        fail(
            f"'{env.name}' is stopped. Run `{env.command('start')}`, or add --local to talk to "
            "`outlast run`."
        )
    found = Endpoint(live.settings.url, env.state.api_key)
    if not live.cluster:
        return found

    from outlast.deploy.errors import DeployError
    from outlast.deploy.kubernetes import KubernetesTarget

    try:
        return replace(found, tunnel=KubernetesTarget(env, live.cluster).open_tunnel())
    except (DeployError, OSError) as error:
        fail(str(error))


def _local_url() -> str:
    return f"http://127.0.0.1:{variable('OUTLAST_PORT') or 8088}/v1"


def _tidy(url: str) -> str:
    return url.strip().rstrip("/")
