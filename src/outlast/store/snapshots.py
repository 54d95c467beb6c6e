"""A snapshot is a database at one moment, as a SQLite file, whichever store it is of or for."""

import os
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path

from outlast.store import migrations
from outlast.store.contract import StoreError
from outlast.store.opening import postgres_url, sqlite_path
from outlast.store.rows import unescape
from outlast.store.sqlite import files, replacing
from outlast.store.sqlite.database import Database
from outlast.store.sqlite.store import explained


async def take(database: str, file: Path) -> None:
    """Beside running hosts. It changes nothing, and migrates nothing."""
    if url := postgres_url(database):
        from outlast.store.postgres import snapshots

        await snapshots.take(url, file)
        return
    path = _real(database)
    if not path.is_file():
        raise StoreError(f"{path} does not exist. Name the database with --database or --env.")
    with explained(path), opened(path, "ro") as source:
        if not source.migrated_format(str(path)):
            raise StoreError(f"{path} has no tables. Name the database with --database or --env.")
        file.touch(mode=files.PRIVATE)
        source.query("VACUUM INTO $1", str(file))


async def versions(database: str) -> dict[str, int]:
    """Of all conversations, in any format."""
    query = "SELECT id, version FROM conversations"
    if url := postgres_url(database):
        from outlast.store.postgres import snapshots

        rows = await snapshots.ask(url, query)
    else:
        with explained(_real(database)), opened(_real(database), "ro") as source:
            rows = source.query(query)
    return {unescape(conversation_id): version for conversation_id, version in rows}


async def refuse_if_in_use(database: str) -> None:
    """A quick look. `replace` makes sure."""
    if url := postgres_url(database):
        from outlast.store.postgres import snapshots

        await snapshots.refuse_if_in_use(url)
    else:
        with replacing.sole_use(_real(database)):
            pass


@asynccontextmanager
async def replace(database: str, snapshot: Path, keep_as: Path) -> AsyncIterator[None]:
    """Keeps hosts out, and saves what the database holds, if anything.

    When the block ends, the snapshot takes its place in one step.
    """
    if url := postgres_url(database):
        from outlast.store.postgres import snapshots

        async with snapshots.replace(url, snapshot, keep_as):
            yield
    else:
        with replacing.replace(_real(database), snapshot, keep_as):
            yield


def verified_format(file: Path, name: str) -> int:
    """Refuses anything but a whole database of a format that this release reads."""
    try:
        with opened(file, "ro") as snapshot:
            if not (format := snapshot.migrated_format(name)):
                raise StoreError(f"{name} holds none of Outlast's tables.")
            if format > migrations.FORMAT:
                raise StoreError(
                    f"{name} was written by a newer release of Outlast: its format is {format}, "
                    f"and this release reads up to {migrations.FORMAT}. Upgrade Outlast."
                )
            ((problem,),) = snapshot.query("PRAGMA integrity_check(1)")
            with created(None, format) as expected:
                if any(columns(snapshot, t) != columns(expected, t) for t in tables(expected)):
                    problem = "a table is missing, or has other columns"
    except sqlite3.Error as error:
        problem = str(error)
    if problem != "ok":
        raise StoreError(f"{name} is damaged: {problem}. Use another backup.")
    return format


def convert(source: Path, file: Path, format: int) -> None:
    """Copies the tables and columns that an earlier format has."""
    with created(file, format) as target:
        target.query("ATTACH $1 AS source", str(source))
        with target.transaction():
            for table in tables(target):
                names = ", ".join(columns(target, table))
                target.query(f"INSERT INTO main.{table} SELECT {names} FROM source.{table}")


@contextmanager
def opened(file: Path, mode: str) -> Iterator[Database]:
    with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode={mode}", uri=True)) as link:
        yield Database(link, lambda: 0)


@contextmanager
def created(file: Path | None, format: int) -> Iterator[Database]:
    """With empty tables. With no file, it is in memory."""
    if file:
        file.touch(mode=files.PRIVATE, exist_ok=False)
    with closing(sqlite3.connect(file or ":memory:")) as link:
        snapshot = Database(link, lambda: 0)
        snapshot.migrate(migrations.up_to("sqlite", format))
        yield snapshot


def tables(snapshot: Database) -> list[str]:
    """Those that hold data."""
    found = snapshot.query(
        "SELECT name FROM main.sqlite_master WHERE type = 'table' AND name <> 'outlast_migrations'"
    )
    return [name for (name,) in found if not name.startswith("sqlite_")]


def own_tables(format: int) -> list[str]:
    """Not those that another program has added to a file, as replication tools do."""
    with created(None, format) as empty:
        return tables(empty)


def columns(snapshot: Database, table: str) -> dict[str, str]:
    """Their types, by name and in order."""
    found = snapshot.query("SELECT name, type FROM pragma_table_info($1, 'main')", table)
    return {row[0]: row[1] for row in found}


def _real(database: str) -> Path:
    return Path(os.path.realpath(sqlite_path(database)))
