"""The SQLite store's own SQL, run inline on a database in memory, for deterministic simulation."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import cache
from typing import Any, TypeVar

from outlast.store.contract import Notice
from outlast.store.sqlite.database import Database, SqliteQueries

T = TypeVar("T")


def memory_database(now_ms: Callable[[], int]) -> Database:
    """An empty, migrated database whose leases run on the given clock."""
    connection = sqlite3.connect(":memory:", cached_statements=512)
    connection.deserialize(_empty_image())
    connection.execute("PRAGMA temp_store = MEMORY")
    return Database(connection, now_ms)


@cache
def _empty_image() -> bytes:
    with closing(sqlite3.connect(":memory:")) as connection:
        database = Database(connection, lambda: 0)
        database.migrate(database.pending_migrations("memory"))
        return connection.serialize()


class MemoryStore(SqliteQueries):
    """One worker's view of a database that others may share. No call ever suspends."""

    def __init__(self, database: Database, *, sole: bool = False) -> None:
        self.database = database
        self.sole = sole

    async def open(self, on_notice: Callable[[Notice], None] | None = None) -> None:
        if self.sole:
            self.database.free_leases()

    async def close(self) -> None:
        """The database outlives its workers."""

    async def _on_reader(self, method: Callable[..., T], *arguments: Any) -> T:
        return method(self.database, *arguments)

    async def _on_writer(self, method: Callable[..., T], *arguments: Any) -> T:
        return method(self.database, *arguments)
