"""Where a host's data is, and where a backup or a restore works until it is whole."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from outlast.agent.folders import erase
from outlast.host.folders import MARKER
from outlast.store import StoreError, snapshots

_SCRATCH = ".outlast-partial-"


class BackupError(StoreError):
    """The message names the cause and the next step."""


@dataclass(frozen=True)
class Data:
    database: str
    workspaces: Path | None  # None where no folder is known, or none is wanted


def mark_in(root: Path | None) -> str | None:
    if root is None or not (root / MARKER).is_file():
        return None
    return (root / MARKER).read_text(errors="replace").strip()


def expected_mark(snapshot: Path) -> str | None:
    """That of the folder which holds the database's workspaces, if a host was given one."""
    with snapshots.opened(snapshot, "ro") as database:
        found = database.query("SELECT value FROM facts WHERE name = 'workspaces'")
    return found[0][0] if found else None


def timestamp() -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """A private folder. What a killed command left there is erased by the next one."""
    for left in folder.glob(f"{_SCRATCH}*"):
        with suppress(OSError), _held(left):
            erase(left)
    scratch = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=folder)).absolute()
    with _held(scratch):
        try:
            yield scratch
        finally:
            erase(scratch)


@contextmanager
def _held(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
