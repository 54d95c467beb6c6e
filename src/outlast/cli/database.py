"""Which database `outlast keys` and `outlast db` work on."""

from pathlib import Path
from typing import Annotated

import typer

from outlast.cli.output import fail, say
from outlast.cli.project import find_environment, variable
from outlast.deploy import backups, manifest
from outlast.deploy.database import describe, location
from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployError
from outlast.host import Settings, SetupError
from outlast.host.loading import load_env
from outlast.store import StoreError
from outlast.store.opening import postgres_url, sqlite_path

DatabaseOption = Annotated[
    str | None,
    typer.Option(
        metavar="FILE_OR_URL",
        help="A SQLite file or a postgresql:// URL. "
        "Default: OUTLAST_DATABASE, the project's deployment's, outlast.db.",
    ),
]


def choose_database(given: str | None, env_name: str | None) -> str:
    """For a command that opens it, and so may migrate it."""
    database, env = find_database(given, env_name)
    if env:
        try:
            backups.take_if_due(env, (env.state.live or env.state).settings, say)
        except (DeployError, OSError) as error:
            fail(str(error))
    return database


def find_database(given: str | None, env_name: str | None) -> tuple[str, Environment | None]:
    """Flags win over the shell, that over the project's deployment, and that over `.env`."""
    if given is not None and env_name is not None:
        fail("--database and --env name two databases. Give one of them.")
    if given is not None:
        return given, None
    may_look = env_name is not None or not variable("OUTLAST_DATABASE")
    if may_look and (env := find_environment(env_name, even_down=True)):
        settings = (env.state.live or env.state).settings
        database = location(env, settings)
        say(f"Using the database of '{env.name}': {describe(database)}", dim=True)
        return database, env
    try:
        load_env(Path())
        database = Settings().database
        name = describe(postgres_url(database) or str(sqlite_path(database)))
    except (SetupError, StoreError) as error:
        fail(str(error))
    project = manifest.find(Path.cwd()) if may_look else None
    if project and (others := Environment(project).others()):
        say(f"Using {name}, not the database of {' or '.join(others)}. See --env.")
    return database, None
