"""`outlast db`: migrate a database, back it up, restore it, or copy it to PostgreSQL."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from outlast.cli import backups
from outlast.cli.database import DatabaseOption, choose_database
from outlast.cli.output import fail, say
from outlast.cli.project import EnvOption
from outlast.deploy.database import copy_note, owner_of
from outlast.store import StoreError, open_store
from outlast.store.migrations import FORMAT
from outlast.store.opening import postgres_url, sqlite_path

app = typer.Typer(help="Look after the database.")
app.command()(backups.backup)
app.command()(backups.restore)


@app.command()
def migrate(database: DatabaseOption = None, env: EnvOption = None) -> None:
    """Create the database's tables, or bring them up to this release's format.

    A host does the same when it starts.
    """
    chosen = choose_database(database, env)

    async def open_and_close() -> None:
        store = open_store(chosen)
        await store.open()
        await store.close()

    try:
        asyncio.run(open_and_close())
    except StoreError as error:
        fail(str(error))
    say(f"The database is at format {FORMAT}.")


@app.command()
def copy(
    target: Annotated[
        str, typer.Argument(metavar="URL", help="The postgresql:// URL of an empty database.")
    ],
    database: DatabaseOption = None,
    env: EnvOption = None,
) -> None:
    """Copy everything in a SQLite database to PostgreSQL, and verify it.

    Stop the host first. If the copy is interrupted, nothing is kept: run it again.
    """
    try:
        url = postgres_url(target)
        if url is None:
            fail("The target must be a URL like postgresql://USER@HOST/DATABASE.")
        source = choose_database(database, env)
        if postgres_url(source):
            fail("The source must be a SQLite file. Name it with --database.")

        from outlast.store import copying

        copied = asyncio.run(copying.copy(sqlite_path(source), url, _report))
    except StoreError as error:
        fail(str(error))
    if deployment := owner_of(sqlite_path(source)):
        copy_note(deployment).touch()
    outcome = "Copied and verified." if copied else "The target already holds exactly this data."
    say(f"{outcome} {_next_step(sqlite_path(source))}")


def _next_step(source: Path) -> str:
    if env := owner_of(source):
        provision, deploy = env.command("provision --database URL"), env.command("deploy")
        return f"Next, run `{provision}` with that URL, and `{deploy}`."
    start = "Start the host with the target as its --database."
    if (workspaces := Path(f"{source.absolute()}.workspaces")).is_dir():
        return f"{start} To keep its workspaces, set OUTLAST_WORKSPACES to {workspaces}."
    return start


def _report(table: str, rows: int) -> None:
    say(f"{table}: {rows:,}", dim=True)
