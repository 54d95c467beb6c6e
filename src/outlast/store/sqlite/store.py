"""A SQLite file as a Store: one thread writes, and another reads without waiting for its syncs."""

import asyncio
import errno
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from outlast.store import migrations
from outlast.store.contract import Notice, StoreError, StoreInUse, StoreUnavailable
from outlast.store.sqlite import files
from outlast.store.sqlite.database import Database, SqliteQueries

T = TypeVar("T")

OLDEST_SQLITE = (3, 35)  # for RETURNING

WRITER_SETTINGS = """
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA cache_size = -16000;
    PRAGMA wal_autocheckpoint = 4000;
    PRAGMA journal_size_limit = 67108864;
"""

# A quota or a limit on file size arrives as a failed write, not as SQLITE_FULL.
NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
PASSING = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_PROTOCOL)


class SqliteStore(SqliteQueries):
    def __init__(self, path: Path, *, shared: bool = False) -> None:
        self.path = Path(os.path.realpath(path))
        self._shared = shared
        self._session: _Session | None = None

    @property
    def sole(self) -> bool:
        ownership = self._session and self._session.ownership
        return ownership.is_sole() if ownership else not self._shared

    def retire(self) -> None:
        """This process runs no tool any more, and never will. So another can be `sole`."""
        if ownership := self._open_session().ownership:
            ownership.retire()

    async def open(self, on_notice: Callable[[Notice], None] | None = None) -> None:
        await self._open(lambda session: session.open(shared=self._shared))

    async def open_to_read(self) -> None:
        await self._open(_Session.open_to_read)

    async def _open(self, how: Callable[["_Session"], None]) -> None:
        session = _Session(self.path)
        try:
            await self._run(session.writer_thread, how, session)
        except BaseException:
            await session.close()
            raise
        self._session = session

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def migrated_format(self) -> int:
        def read() -> int:
            if not self.path.exists():
                return 0
            with explained(self.path), _connected(self.path, "ro", _steady_clock()) as database:
                return database.migrated_format(str(self.path))

        return await asyncio.to_thread(read)

    async def _on_reader(self, method: Callable[..., T], *arguments: Any) -> T:
        session = self._open_session()
        return await self._run(session.reader_thread, method, session.reader, *arguments)

    async def _on_writer(self, method: Callable[..., T], *arguments: Any) -> T:
        session = self._open_session()
        return await self._run(session.writer_thread, method, session.writer, *arguments)

    def _open_session(self) -> "_Session":
        if self._session is None:
            raise StoreUnavailable(f"{self.path} is not open.")
        return self._session

    async def _run(self, thread: ThreadPoolExecutor, work: Callable[..., T], *arguments: Any) -> T:
        with explained(self.path):
            return await asyncio.get_running_loop().run_in_executor(thread, work, *arguments)


class _Session:
    """What exists between a store's `open` and its `close`."""

    writer: Database
    reader: Database
    ownership: files.Ownership | None = None

    def __init__(self, path: Path) -> None:
        self.writer_thread = ThreadPoolExecutor(1, "outlast-sqlite-writer")
        self.reader_thread = ThreadPoolExecutor(1, "outlast-sqlite-reader")
        self._path = path
        self._resources = ExitStack()

    def open(self, *, shared: bool) -> None:
        self.ownership = (files.SharedOwnership if shared else files.Ownership)(self._path)
        self.writer = self._resources.enter_context(_writing(self._path, self.ownership))
        if self.ownership.is_first:
            self.writer.drop_statistics()
            self.writer.free_leases()
        self.ownership.admit()
        # Opened last, so closed first: the final checkpoint is then the writer's too.
        self.reader = self._resources.enter_context(
            _connected(self._path, "ro", self.writer.now_ms)
        )

    def open_to_read(self) -> None:
        connected = _connected(self._path, "ro", _steady_clock())
        self.reader = self.writer = self._resources.enter_context(connected)
        name = str(self._path)
        migrations.require_current("sqlite", self.reader.migrated_format(name), name)

    async def close(self) -> None:
        finished = self.writer_thread.submit(self._finish)
        self.writer_thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(finished))

    def _finish(self) -> None:
        self.reader_thread.shutdown()
        self._resources.close()


@contextmanager
def owned(path: Path) -> Iterator[Database]:
    """The one connection that may write to the file, which is locked, synced and migrated."""
    with _writing(path, files.Ownership(path)) as database:
        yield database


@contextmanager
def _writing(path: Path, ownership: files.Ownership) -> Iterator[Database]:
    try:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise StoreError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and Outlast needs 3.35 or "
                "later. Use a newer build of Python, or PostgreSQL."
            )
        files.create_and_sync(path)
        with _connected(path, "rw", _steady_clock(ownership)) as database:
            scripts = database.pending_migrations(str(path))
            if scripts and not ownership.is_first:
                raise StoreInUse(f"{path} must be migrated, and another host uses it. Stop that.")
            files.make_private(path)
            database.connection.executescript(WRITER_SETTINGS)
            if database.query("PRAGMA journal_mode = WAL")[0][0] != "wal":
                raise StoreError(f"SQLite cannot keep its log beside {path}. Use a local disk.")
            database.migrate(scripts)
            yield database
    finally:
        ownership.release()


def _steady_clock(ownership: files.Ownership | None = None) -> Callable[[], int]:
    """Starts at the wall clock's time, and then ignores its steps, which would end live leases."""
    offset_ns = ownership.clock_offset_ns if ownership else files.wall_clock_offset_ns()
    return lambda: (offset_ns + time.monotonic_ns()) // 1_000_000


@contextmanager
def _connected(path: Path, mode: str, now_ms: Callable[[], int]) -> Iterator[Database]:
    uri = f"{path.as_uri()}?mode={mode}"
    connection = sqlite3.connect(uri, uri=True, check_same_thread=False, cached_statements=256)
    with closing(connection):
        connection.execute("PRAGMA temp_store = MEMORY")
        yield Database(connection, now_ms)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turns the errors of SQLite and the file system into the contract's."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise _explain(path, error) from error


def _explain(path: Path, error: sqlite3.Error | OSError) -> StoreError:
    code = getattr(error, "sqlite_errorcode", 0)
    if code in NO_ROOM or getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT):
        return StoreUnavailable(
            f"The disk that holds {path} is full, or refuses writes. Free some space on it.",
            full=True,
        )
    family = code & 0xFF
    if family == sqlite3.SQLITE_NOTADB:
        return StoreError(f"{path} is not a SQLite database. Choose another file.")
    if family == sqlite3.SQLITE_CORRUPT:
        return StoreError(f"{path} is damaged ({error}). Restore it from a backup.")
    if family in PASSING:
        return StoreUnavailable(f"{path} cannot be used just now: {error}.")
    reason = error.strerror if isinstance(error, OSError) else error
    return StoreError(f"Cannot use {path}: {reason}. Check the file, its folder and their owner.")
