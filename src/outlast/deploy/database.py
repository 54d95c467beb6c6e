"""What provisioning and teardown do to an environment's database."""

import asyncio
import os
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployError, DeployFailed
from outlast.deploy.manifest import NAME
from outlast.deploy.state import Settings
from outlast.host import keys
from outlast.server.keyring import digest_of
from outlast.store import StoreError

T = TypeVar("T")

TIMEOUT_S = 30


def location(env: Environment, settings: Settings) -> str:
    return settings.postgres_url or str(env.data / "outlast.db")


def owner_of(file: Path) -> Environment | None:
    """The environment whose SQLite file this is."""
    match file.absolute().parts:
        case (*project, ".outlast", "envs", name, "data", "outlast.db") if NAME.fullmatch(name):
            return Environment(Path(*project), name)
    return None


def refuse_missing(env: Environment, settings: Settings) -> None:
    """A host would start an empty one, which has neither the turns nor the key."""
    database = location(env, settings)
    if not (has_schema if settings.postgres_url else os.path.exists)(database):
        raise DeployError(
            f"{describe(database)} has no tables. "
            f"Restore a backup, or start afresh with `{env.command('provision')}`."
        )


def copy_note(env: Environment) -> Path:
    """It exists from a `db copy` of the SQLite file until `provision` chooses that file anew."""
    return env.data / "copied-to-postgresql"


def refuse_copied(env: Environment, settings: Settings) -> None:
    if not settings.postgres_url and copy_note(env).exists():
        choose = env.command("provision --database URL")
        raise DeployError(
            "The SQLite database has been copied to PostgreSQL, so a host on it would finish the "
            f"same turns as one on the copy. Run `{choose}` and `{env.command('deploy')}` to move. "
            f"To give up the copy instead, run `{env.command('provision --database sqlite')}`."
        )


def describe(database: str) -> str:
    """Without a password."""
    if not database.startswith("postgresql://"):
        return f"SQLite at {database}"
    parts = urlsplit(database)
    return f"PostgreSQL at {parts.netloc.rpartition('@')[2]}{parts.path}"


def migrate_and_add_key(database: str, secret: str) -> bool:
    """False if that key has been revoked."""
    key, _ = _run(keys.create_key(database, secret=secret))
    return key.revoked_at is None


def has_key(database: str, secret: str) -> bool:
    return digest_of(secret) in (key.digest for key in _run(keys.list_keys(database)))


def revoke_key(url: str, secret: str) -> None:
    """Without opening the store, which would migrate tables that others still use."""
    if _run(_query(url, "SELECT to_regclass('outlast.keys') IS NOT NULL")):
        statement = """UPDATE outlast.keys
            SET revoked_at = coalesce(revoked_at, extract(epoch FROM now()) * 1000) WHERE id = $1"""
        _run(_query(url, statement, keys.id_of(secret)))


def has_schema(url: str) -> bool:
    return bool(_run(_query(url, "SELECT to_regnamespace('outlast') IS NOT NULL")))


def drop_schema(url: str) -> None:
    _run(_query(url, "DROP SCHEMA IF EXISTS outlast CASCADE"))


async def _query(url: str, statement: str, *parameters: object) -> object:
    from outlast.store.postgres.connections import Server

    server = Server(url, TIMEOUT_S)
    with server.explained():
        connection = await server.connect()
        try:
            return await connection.fetchval(statement, *parameters)
        finally:
            connection.terminate()


def _run(work: Coroutine[Any, Any, T]) -> T:
    try:
        return asyncio.run(work)
    except StoreError as error:
        raise DeployFailed(str(error)) from None
