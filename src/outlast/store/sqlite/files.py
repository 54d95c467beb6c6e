"""Owning a SQLite file: the lock, the permissions, and what a killed owner left unsynced."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from outlast.store.contract import StoreError, StoreInUse

PRIVATE = 0o600

_held: set["Ownership"] = set()


class Ownership:
    """An exclusive lock on a file beside the database. The kernel drops it if the process dies.

    The database itself cannot carry the lock: closing any descriptor of it would drop SQLite's own.
    """

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise StoreError(f"{path} is a folder. Name a file, such as {path / 'outlast.db'}.")
        if not path.parent.is_dir():
            raise StoreError(
                f"The folder {path.parent} does not exist. Create it, or choose another database."
            )
        self._descriptor = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, PRIVATE)
        _held.add(self)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._forget()
            raise StoreInUse(
                f"{path} is in use by another Outlast process. Stop that one or choose another "
                "file; to run several hosts on one database, use PostgreSQL."
            ) from None
        except OSError:
            self._forget()
            raise

    def release(self) -> None:
        if self in _held:
            # Closing is not enough while a child, between fork and exec, shares the descriptor.
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            self._forget()

    def _forget(self) -> None:
        _held.discard(self)
        os.close(self._descriptor)


def _disown_in_child() -> None:
    for ownership in list(_held):
        ownership._forget()


os.register_at_fork(after_in_child=_disown_in_child)


def create_and_sync(path: Path) -> None:
    """Call before connecting. SQLite recovers a commit that was written but never synced, and a
    client that saw it must not lose it to a power cut.
    """
    os.close(os.open(path, os.O_RDWR | os.O_CREAT, PRIVATE))
    for name in (f"{path}-wal", path, path.parent):
        with suppress(FileNotFoundError):
            descriptor = os.open(name, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def make_private(path: Path) -> None:
    """For a file that came from a backup. Those that SQLite creates later take after it."""
    for suffix in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError, PermissionError):
            Path(f"{path}{suffix}").chmod(PRIVATE)
