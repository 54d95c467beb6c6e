"""A migration cannot be undone: back up before one, and start no older release after it."""

import asyncio
import hashlib
import shlex
from pathlib import Path

from outlast.deploy import database, variables
from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployError, DeployFailed
from outlast.deploy.state import Launch, Settings
from outlast.deploy.target import Progress
from outlast.host.backups.places import Data
from outlast.host.backups.saving import back_up
from outlast.store import StoreError, open_store
from outlast.store.migrations import FORMAT


def check(env: Environment, launch: Launch) -> None:
    """Refuse a release that cannot open the database."""
    release, stored = env.state.releases[launch.release], stored_format(env, launch.settings)
    if stored > release.database_format:
        raise DeployError(
            f"The database has been migrated to format {stored}, and release {release.id} reads "
            f"up to format {release.database_format}. To keep today's data, deploy with the newer "
            f"Outlast.\n{_way_back(env, launch, release.database_format)}"
        )


def take_if_due(
    env: Environment, settings: Settings, progress: Progress, *, next_format: int = FORMAT
) -> None:
    """Call before anything opens the database. One backup is kept of each format: its latest."""
    if not 0 < (stored := stored_format(env, settings)) < next_format:
        return
    backup = _path(env, settings, stored, ".backup")
    progress(f"Backing up the database to {backup}, before it is migrated to format {next_format}")
    try:
        folder(env)
        asyncio.run(back_up(data_of(env, settings), backup, overwrite=True, workspaces="if_found"))
    except (OSError, StoreError) as error:
        raise DeployFailed(f"The backup failed, so nothing was migrated. {error}") from None


def stored_format(env: Environment, settings: Settings) -> int:
    try:
        return asyncio.run(open_store(database.location(env, settings)).migrated_format())
    except StoreError as error:
        raise DeployFailed(str(error)) from None


def data_of(env: Environment, settings: Settings) -> Data:
    given = variables.of_host(settings, host=settings.host, port=settings.port, data=str(env.data))
    return Data(database.location(env, settings), Path(given["OUTLAST_WORKSPACES"]).expanduser())


def folder(env: Environment) -> Path:
    """It is made if it is missing."""
    env.data.mkdir(mode=0o700, exist_ok=True)
    (env.data / "backups").mkdir(mode=0o700, exist_ok=True)
    return env.data / "backups"


def _path(env: Environment, settings: Settings, stored: int, suffix: str) -> Path:
    name = f"format-{stored}"
    if url := settings.postgres_url:
        name += f"-{hashlib.sha256(database.describe(url).encode()).hexdigest()[:8]}"
    return env.data / "backups" / f"{name}{suffix}"


def _way_back(env: Environment, launch: Launch, stored: int) -> str:
    # An earlier Outlast wrote a plain copy, or a file of pg_dump's.
    paths = [_path(env, launch.settings, stored, suffix) for suffix in (".backup", ".db", ".dump")]
    if (backup := next(filter(Path.exists, paths), None)) is None:
        return f"Going back takes a backup from before that, and there is none at {paths[0]}."
    is_live = env.state.live is not None and env.state.live.release == launch.release
    restore = f"db restore {shlex.quote(str(backup))}"
    steps = ["stop", restore, *([] if is_live else ["rollback"]), "start"]
    return f"To go back, and lose what was stored since, use the backup {backup}\n" + "\n".join(
        f"  {number}. Run `{env.command(step)}`." for number, step in enumerate(steps, 1)
    )
