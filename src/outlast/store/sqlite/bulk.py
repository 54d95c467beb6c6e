"""Many rows in one statement.

Each statement, and each row that it returns, gives up the interpreter lock and must win it back
from a busy event loop. So their number matters more than their size.
"""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from sqlite3 import Connection, Cursor
from typing import Any

import msgspec

MAX_ROWS = 1024  # in one statement


class Bulk:
    """A statement that reads its rows from a table called `new`."""

    def __init__(self, columns: str, sql: str) -> None:
        self._columns = columns
        self._sql = sql

    def run(self, db: Connection, rows: Sequence[Sequence[Any]]) -> None:
        for start in range(0, len(rows), MAX_ROWS):
            self.execute(db, rows[start : start + MAX_ROWS])

    def execute(self, db: Connection, rows: Sequence[Sequence[Any]]) -> Cursor:
        """For at most MAX_ROWS."""
        # Padding to a power of two keeps the number of prepared statements small.
        size, width = 1 << (len(rows) - 1).bit_length(), len(rows[0])
        values = [*chain.from_iterable(rows), *[0] * (width * (size - len(rows)))]
        return db.execute(_spelled(self._columns, self._sql, size), [*values, len(rows)])


@cache
def _spelled(columns: str, sql: str, size: int) -> str:
    row = f"({','.join('?' * len(columns.split(',')))})"
    given = f"SELECT * FROM (VALUES {','.join([row] * size)}) LIMIT ?"
    return f"WITH new ({columns}) AS ({given}) {sql}"


def json_list(values: Sequence[Any]) -> str:
    return msgspec.json.encode(values).decode()
