"""Picks the store that a `--database` value names. No error repeats a value with a password."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

from outlast.store.contract import Store, StoreError

CHOICES = "Give the path of a SQLite file, or a URL like postgresql://USER@HOST/DATABASE."


def open_store(database: str | os.PathLike[str], *, shared: bool = False) -> Store:
    """The store for a SQLite path or a PostgreSQL URL. Nothing is touched until its `open()`.

    Processes that all say `shared` can have one SQLite file open together.
    """
    if url := postgres_url(database):
        from outlast.store.postgres.store import PostgresStore

        return PostgresStore(url)

    from outlast.store.sqlite.store import SqliteStore

    return SqliteStore(sqlite_path(database), shared=shared)


def postgres_url(database: str | os.PathLike[str]) -> str | None:
    """The value as a PostgreSQL URL, or None if it is something else."""
    scheme, separator, rest = os.fspath(database).strip().partition("://")
    # SQLAlchemy adds the name of a driver, as in postgresql+psycopg://.
    if not separator or not re.fullmatch(r"postgres(ql)?(\+\w+)?", scheme.lower()):
        return None
    if find_spec("asyncpg") is None:
        raise StoreError(
            "PostgreSQL needs the asyncpg package. Install Outlast with its 'postgres' extra."
        )
    return f"postgresql://{rest}"


def sqlite_path(database: str | os.PathLike[str]) -> Path:
    text = os.fspath(database).strip()
    # One slash is enough: that is what is left of a URL that has been through Path().
    if url := re.match(r"([a-z][a-z0-9+.:-]+?):/", text, re.IGNORECASE):
        raise StoreError(f"Outlast cannot use a '{url[1]}:' address as its database. {CHOICES}")
    if text in ("", ":memory:") or re.search(r"(?i)://|\0|\b(password|dbname)\s*=", text):
        raise StoreError(f"The database is neither a file's path nor a PostgreSQL URL. {CHOICES}")
    return Path(text).expanduser()
