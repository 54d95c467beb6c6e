"""Owning a SQLite file: the lock, the permissions, and what a killed owner left unsynced."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from outlast.store.contract import StoreError, StoreInUse

PRIVATE = 0o600
_HAS_IT_OPEN, _RUNS_TURNS = 0, 1  # the bytes of DATABASE.hosts that a host locks while it does so

_held: set["Ownership"] = set()


class Ownership:
    """A lock on a file beside the database. The kernel drops it if the process dies.

    The database itself cannot carry the lock: closing any descriptor of it would drop SQLite's own.
    """

    _kind = fcntl.LOCK_EX

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise StoreError(f"{path} is a folder. Name a file, such as {path / 'outlast.db'}.")
        if not path.parent.is_dir():
            raise StoreError(
                f"The folder {path.parent} does not exist. Create it, or choose another database."
            )
        self._descriptor = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, PRIVATE)
        self.is_first = True  # no other process had the database open, or opens it until `admit`
        self.clock_offset_ns = wall_clock_offset_ns()
        _held.add(self)
        try:
            fcntl.flock(self._descriptor, self._kind | fcntl.LOCK_NB)
        except BlockingIOError:
            self._forget()
            raise StoreInUse(
                f"{path} is in use by another Outlast process. Stop that one or choose another "
                "file; to run several hosts on one database, use PostgreSQL."
            ) from None
        except OSError:
            self._forget()
            raise

    def admit(self) -> None:
        """The database is ready for others, if any are allowed."""

    def is_sole(self) -> bool:
        return True

    def retire(self) -> None:
        """This process runs no tool any more, and never will."""

    def release(self) -> None:
        if self in _held:
            # Closing is not enough while a child, between fork and exec, shares the descriptor.
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            self._forget()

    def _forget(self) -> None:
        _held.discard(self)
        os.close(self._descriptor)


class SharedOwnership(Ownership):
    """For a deployment's hosts, which overlap in a redeploy. Together they keep all others out.

    Two more locks tell each whether another has the file open, and whether another runs turns.
    Those are record locks, because a `flock` is lost in a failed try to make it exclusive.
    """

    _kind = fcntl.LOCK_SH

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._hosts = hosts = os.open(f"{path}.hosts", os.O_RDWR | os.O_CREAT, PRIVATE)
        self._is_retired = False
        self._share(_RUNS_TURNS)
        self.is_first = self._exclude_others(_HAS_IT_OPEN)
        # Leases need one clock, and the wall clock may have stepped since the first host began.
        if self.is_first:
            os.pwrite(hosts, self.clock_offset_ns.to_bytes(8, signed=True), 0)
        else:
            self.admit()
            if stored := os.pread(hosts, 8, 0):
                self.clock_offset_ns = int.from_bytes(stored, signed=True)

    def admit(self) -> None:
        self._share(_HAS_IT_OPEN)

    def is_sole(self) -> bool:
        if is_sole := not self._is_retired and self._exclude_others(_RUNS_TURNS):
            self._share(_RUNS_TURNS)
        return is_sole

    def retire(self) -> None:
        self._is_retired = True
        fcntl.lockf(self._hosts, fcntl.LOCK_UN, 1, _RUNS_TURNS)

    def release(self) -> None:
        """The locks stay until the process ends, as a tool's thread may run until then."""

    def _share(self, byte: int) -> None:
        fcntl.lockf(self._hosts, fcntl.LOCK_SH, 1, byte)

    def _exclude_others(self, byte: int) -> bool:
        try:
            fcntl.lockf(self._hosts, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True


def wall_clock_offset_ns() -> int:
    return time.time_ns() - time.monotonic_ns()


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
