"""Gives an environment its database, API key, port and variables."""

import os
import secrets
import shlex

from msgspec.structs import replace

from outlast.deploy import backups, database, variables
from outlast.deploy.environment import DEFAULT, Environment
from outlast.deploy.errors import DeployError
from outlast.deploy.manifest import Manifest
from outlast.deploy.probes import port_problem
from outlast.deploy.state import Settings, State
from outlast.deploy.target import Progress
from outlast.host.keys import new_secret
from outlast.store import StoreError
from outlast.store.opening import postgres_url

_PORTS = range(20_000, 30_000)  # below those that systems hand to outgoing connections


def provision(
    env: Environment,
    manifest: Manifest,
    progress: Progress,
    *,
    database_choice: str | None = None,
    host: str | None = None,
    port: int | None = None,
) -> None:
    """What is not given stays as it was. The caller holds the lock."""
    earlier = env.state.settings if env.exists else None
    url = earlier.postgres_url if earlier else None
    if database_choice is not None:
        url = _url(database_choice)
    host = (host or (earlier.host if earlier else "127.0.0.1")).strip("[] ")
    settings = Settings(
        host=host,
        port=_port(env, host, port),
        postgres_url=url,
        variables=variables.gather(manifest, earlier.variables if earlier else {}),
    )
    # This also proves the URL, before it replaces one that works.
    new_schemas = [url] if url and not database.has_schema(url) else []

    if not earlier:
        env.state = new_state(env, manifest, settings)
    state = env.state
    state.settings, state.provisioned = settings, False
    state.created_schemas = sorted({*state.created_schemas, *new_schemas})
    env.save()

    location = database.location(env, settings)
    progress(f"Database: {database.describe(location)}")
    env.data.mkdir(mode=0o700, exist_ok=True)
    backups.take_if_due(env, settings, progress)
    leaves_data = earlier is not None and earlier.postgres_url != url
    if leaves_data and url and not new_schemas:  # a copy brings the key along
        leaves_data = not database.has_key(url, state.api_key)
    while not database.migrate_and_add_key(location, state.api_key):
        progress("The API key has been revoked, so it is replaced.")
        state.api_key = new_secret()
        env.save()
    if database_choice is not None and not url:
        database.copy_note(env).unlink(missing_ok=True)
    state.provisioned = True
    env.save()
    progress(f"API key: stored; `{env.command('show --key')}` prints it")
    progress(f"Address: {settings.url}")
    progress(f"Variables: {', '.join(settings.variables) or 'none'}")
    if not (earlier or url) and "OUTLAST_DATABASE" in variables.read_dotenv(env.project / ".env"):
        progress("Note: OUTLAST_DATABASE in .env is for `outlast run`. Here, give --database.")
    if leaves_data:
        progress("The earlier database keeps its data, and none of it is copied.")
    if leaves_data and earlier and not earlier.postgres_url:
        sqlite = database.location(env, earlier)
        progress(
            f"To take it along, run `outlast db copy --database {shlex.quote(sqlite)} URL` "
            "into another, empty database, and provision that one."
        )


def ensure(env: Environment, manifest: Manifest, progress: Progress) -> None:
    """What `deploy` does by itself. It never replaces a stored value."""
    if not env.exists:
        provision(
            env, manifest, progress, database_choice=os.environ.get("OUTLAST_DATABASE") or None
        )
    elif not env.state.provisioned:
        provision(env, manifest, progress)
    elif not env.state.live:  # the last try may have failed for want of a key that is there now
        settings = env.state.settings
        found = variables.gather(manifest, {}) | settings.variables
        env.state.settings = replace(settings, variables=dict(sorted(found.items())))
        env.save()


def new_state(env: Environment, manifest: Manifest, settings: Settings) -> State:
    return State(
        id=secrets.token_hex(6),
        name=manifest.name if env.name == DEFAULT else f"{manifest.name}-{env.name}",
        folder=str(env.folder),
        api_key=new_secret(),
        settings=settings,
    )


def _url(choice: str) -> str | None:
    if choice.strip().lower() == "sqlite":
        return None
    try:
        url = postgres_url(choice)
    except StoreError as error:
        raise DeployError(str(error)) from None
    if url is None:
        raise DeployError(
            "--database (OUTLAST_DATABASE) must be `sqlite` or a URL like "
            "postgresql://USER@HOST/DATABASE. A deployment keeps its SQLite file in .outlast."
        )
    return url


def _port(env: Environment, host: str, wanted: int | None) -> int:
    state = env.state if env.exists else None
    is_ours = bool(state and state.live and wanted == state.live.settings.port)
    if state and wanted is None and (state.provisioned or state.live):
        wanted, is_ours = state.settings.port, True
    earlier = [state.settings.port] if state else []
    candidates = [wanted] if wanted else [*earlier, *(secrets.choice(_PORTS) for _ in range(20))]
    for port in candidates:
        if not (problem := port_problem(host, port, is_ours=is_ours)):
            return port
    raise DeployError(f"{problem} Choose another --port or --host.")
