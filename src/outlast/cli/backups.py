"""`outlast db backup` and `outlast db restore`."""

import asyncio
import os
import shlex
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from outlast.cli import prompts
from outlast.cli.database import DatabaseOption, find_database
from outlast.cli.output import ExitCode, fail, say, write
from outlast.cli.project import EnvOption, variable
from outlast.core.state import RESTORED
from outlast.deploy import backups, rollout
from outlast.deploy.database import describe, owner_of
from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployError, DeployFailed
from outlast.host import Settings, SetupError
from outlast.host.backups import places, restoring, saving
from outlast.host.backups.places import Data
from outlast.host.loading import load_env
from outlast.store import StoreError, StoreUnavailable, snapshots
from outlast.store.migrations import FORMAT
from outlast.store.opening import postgres_url, sqlite_path

MOST_NAMED = 10

WorkspacesOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FOLDER",
        help="Where the workspaces are. "
        "Default: the deployment's, OUTLAST_WORKSPACES, or beside a SQLite file.",
    ),
]
NoWorkspaces = Annotated[bool, typer.Option("--no-workspaces", help="Only the database.")]


def backup(
    file: Annotated[
        Path | None,
        typer.Argument(
            help="The file to write, or a folder for it. "
            "Default: the deployment's data/backups, or this folder."
        ),
    ] = None,
    database: DatabaseOption = None,
    env: EnvOption = None,
    workspaces: WorkspacesOption = None,
    no_workspaces: NoWorkspaces = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write the database and its workspaces to one file, and print its path. Hosts may run."""
    with _reported("No backup was written."):
        data, deployment = _find(database, env, workspaces)
        file = file or (backups.folder(deployment) if deployment else Path())
        if file.is_dir():
            file /= f"outlast-{places.timestamp()}.backup"
        if not file.parent.is_dir():
            fail(f"The folder {file.parent} does not exist. Create it, or choose another.")
        if _is_in_use_by(data, file):
            fail(f"{file} is part of what is to be backed up. Choose another place.")
        wanted: saving.Wanted = "none" if no_workspaces else "all"
        saved = asyncio.run(saving.back_up(data, file, overwrite=force, workspaces=wanted))
    for path in saved.left_out[:MOST_NAMED]:
        say(f"Left out, as it is not a readable file: {str(path)[:200]}")
    if len(saved.left_out) > MOST_NAMED:
        say(f"So are {len(saved.left_out) - MOST_NAMED:,} more.")
    say(f"Backed up {describe(data.database)}, and {_count(saved.workspaces, 'workspace')}.")
    write(f"{file}\n")


def restore(
    file: Annotated[
        Path,
        typer.Argument(
            help="From `outlast db backup`, SQLite's VACUUM INTO or `pg_dump -Fc`.",
            exists=True,
            dir_okay=False,
        ),
    ],
    database: DatabaseOption = None,
    env: EnvOption = None,
    workspaces: WorkspacesOption = None,
    no_workspaces: NoWorkspaces = False,
    force: Annotated[bool, typer.Option("--force", help="Do not ask first.")] = False,
    no_prompt: prompts.NoPrompt = False,
) -> None:
    """Replace the database and its workspaces by a backup. Stop every host first.

    Unfinished turns and open approvals then wait for someone with the `resolve` permission.
    """
    with _reported("Put that right, then run this command again."), ExitStack() as exits:
        data, deployment = _find(database, env, workspaces)
        if deployment:
            exits.enter_context(rollout.changing(deployment))
            _refuse_if_running(deployment)
        keep_as = _place_to_keep(data, deployment)
        asyncio.run(snapshots.refuse_if_in_use(data.database))
        scratch = exits.enter_context(places.scratch_in(keep_as.parent))
        api_key = deployment.state.api_key if deployment else None
        ready = asyncio.run(restoring.prepare(file, scratch, api_key=api_key))
        if no_workspaces:
            ready = replace(ready, workspaces_in=None)
        _ask(ready, data, keep_as, force=force, no_prompt=no_prompt)
        asyncio.run(restoring.put_in_place(ready, data, keep_as))
    _report(ready, keep_as, deployment)


def _find(
    given: str | None, env_name: str | None, workspaces: Path | None
) -> tuple[Data, Environment | None]:
    database, env = find_database(given, env_name)
    url = postgres_url(database)
    if not (env or url) and (owner := owner_of(sqlite_path(database))) and owner.exists:
        env = owner
    if env:
        found = backups.data_of(env, (env.state.live or env.state).settings).workspaces
    else:
        load_env(Path())
        found = Settings().workspaces if _is_configured(database) else None
        found = found or (None if url else restoring.beside(sqlite_path(database)))
    root = workspaces or found
    return Data(url or str(sqlite_path(database)), root and root.expanduser()), env


def _is_configured(database: str) -> bool:
    """A rehearsal on another database must not replace the workspaces of the one in use."""
    configured = variable("OUTLAST_DATABASE") or database
    if url := postgres_url(configured):
        return describe(url) == describe(postgres_url(database) or "")
    return sqlite_path(configured).resolve() == Path(database).expanduser().resolve()


def _is_in_use_by(data: Data, file: Path) -> bool:
    real = file.resolve()
    is_in_workspaces = data.workspaces and real.is_relative_to(data.workspaces.resolve())
    own = {f"{os.path.realpath(data.database)}{end}" for end in ("", "-wal", "-shm", ".lock")}
    return bool(is_in_workspaces) or str(real) in own


def _refuse_if_running(env: Environment) -> None:
    if env.state.cluster and env.state.stopped:  # its objects stay, with no pods
        return
    if any(target.running() for target in rollout.all_targets(env)):
        fail(f"'{env.name}' is running. Run `{env.command('stop')}` first.")


def _place_to_keep(data: Data, env: Environment | None) -> Path:
    """For SQLite, on the database's file system, since the restored copy is made there too."""
    folder = backups.folder(env) if env else Path()
    if postgres_url(data.database):
        return restoring.free_name(folder, "postgres")
    path = Path(os.path.realpath(data.database))
    return restoring.free_name(path.parent, path.name)


def _ask(
    ready: restoring.Ready, data: Data, keep_as: Path, *, force: bool, no_prompt: bool
) -> None:
    has_workspaces = ready.workspaces_in and ready.workspaces
    if has_workspaces and not data.workspaces:
        fail(
            f"The backup holds {_count(ready.workspaces, 'workspace')}. Name their folder with "
            "--workspaces or OUTLAST_WORKSPACES, or leave them out with --no-workspaces."
        )
    taken = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(ready.created_at))
    say(f"The backup is of {taken}. It will replace:\n  {describe(data.database)}")
    if data.workspaces and (has_workspaces or data.workspaces.exists()):
        say(
            f"  the workspaces in {data.workspaces}"
            if ready.workspaces_in
            else f"The workspaces in {data.workspaces} are not restored. A host will erase those "
            "whose conversations the backup does not have."
        )
    say(f"Whatever is there now is kept as {keep_as}")
    if force:
        return
    if not prompts.may_ask(no_prompt):
        fail("Nothing was restored. Add --force to go ahead.")
    if not typer.confirm("Restore it?", err=True):
        fail("Nothing was restored.")


def _report(ready: restoring.Ready, keep_as: Path, env: Environment | None) -> None:
    def command(words: str) -> str:
        return env.command(words) if env else f"outlast {words}"

    held = ready.held
    say("Restored. Keys that were revoked since the backup work again, and erased data is back.")
    if keep_as.exists():
        say(f"To undo this, restore {shlex.quote(str(keep_as))}. Delete that when you are sure.")
    if ready.format < FORMAT:
        say(f"The database is at format {ready.format}, until a host of this release migrates it.")
    if held.unreadable:
        say(f"Not held, as this release cannot read them: {_count(held.unreadable, 'turn')}.")
    if env:
        say(f"Next, run `{command('start' if env.state.live else 'deploy')}`.")
    if not held.turns:
        say("No unfinished turn is held.")
        return
    behind = f", with {_count(held.queued, 'message')} queued behind" if held.queued else ""
    say(
        f"Held for someone with `resolve`: {_count(held.turns, 'turn')}{behind}. Each may have "
        "gone on after the backup. Once a host runs, list them, and retry or cancel each:\n"
        f"  {command(f'responses list --cause {RESTORED}')}"
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def _reported(after_failure: str) -> Iterator[None]:
    try:
        yield
    except (StoreUnavailable, DeployFailed) as error:
        fail(str(error), ExitCode.FAILED)
    except (StoreError, DeployError, SetupError) as error:
        fail(str(error))
    except (OSError, sqlite3.Error) as error:
        fail(f"{error}. {after_failure}", ExitCode.FAILED)
