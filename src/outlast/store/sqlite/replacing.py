"""Puts another file in a SQLite database's place."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from outlast.store.contract import StoreInUse
from outlast.store.sqlite import files
from outlast.store.sqlite.database import Database
from outlast.store.sqlite.store import explained


@contextmanager
def sole_use(path: Path) -> Iterator[None]:
    try:
        with explained(path):
            ownership = files.Ownership(path)
    except StoreInUse:
        raise StoreInUse(f"A host is using {path}. Stop it, then restore.") from None
    try:
        # A damaged file is what a restore is for, but another program's is refused.
        with suppress(sqlite3.Error), closing(_connect(path, "ro")) as connection:
            Database(connection, lambda: 0).migrated_format(str(path))
        yield
    finally:
        ownership.release()


@contextmanager
def replace(path: Path, snapshot: Path, keep_as: Path) -> Iterator[None]:
    """`snapshot` must be on the same file system."""
    with sole_use(path):
        with explained(path):
            if path.exists():
                _keep(path, keep_as, snapshot.with_name("replaced.db"))
            files.create_and_sync(snapshot)
        yield
        with explained(path):
            for suffix in ("-wal", "-shm", "-journal"):  # SQLite would apply them to the new file
                Path(f"{path}{suffix}").unlink(missing_ok=True)
            snapshot.replace(path)
            files.create_and_sync(path)


def _keep(path: Path, keep_as: Path, draft: Path) -> None:
    """Byte for byte, since it may be too damaged to read."""
    # This empties the log, so that a crash between its removal and the rename loses nothing.
    with suppress(sqlite3.Error), closing(_connect(path, "rw")) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    for suffix in ("-wal", ""):
        if (source := Path(f"{path}{suffix}")).exists() and source.stat().st_size:
            draft.touch(mode=files.PRIVATE)
            shutil.copyfile(source, draft)
            files.create_and_sync(draft)
            files.create_and_sync(draft.replace(f"{keep_as}{suffix}"))


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True)
