"""Puts a backup in place. All of it is checked, and its turns are held, in a copy first."""

import itertools
import os
import sqlite3
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from outlast.agent import workspace
from outlast.agent.folders import sync
from outlast.agent.git import GitError
from outlast.host import keys
from outlast.host.backups import archive, places, saving
from outlast.host.backups.places import BackupError, Data, scratch_in
from outlast.host.folders import MARKER
from outlast.runtime.environment import Environment
from outlast.runtime.holding import Held, hold_all, skip_missed_times
from outlast.store import dumps, snapshots
from outlast.store.migrations import FORMAT
from outlast.store.rows import unescape
from outlast.store.sqlite.database import Database
from outlast.store.sqlite.store import SqliteStore

SQLITE_MAGIC = b"SQLite format 3\0"

UNFINISHED = """SELECT id FROM conversations WHERE phase <> 'idle'
    UNION SELECT conversation_id FROM turns WHERE status = 'queued'"""


@dataclass(frozen=True)
class Ready:
    """A backup that has been checked, and only has to be put in place."""

    snapshot: Path
    format: int
    created_at: int  # Unix seconds
    held: Held
    workspaces_in: Path | None  # an archive; None leaves today's workspaces as they are
    workspaces: int
    rewinds: dict[str, workspace.Rewind]  # by conversation


async def prepare(file: Path, scratch: Path, *, api_key: str | None = None) -> Ready:
    """Writes only to `scratch`. `api_key` is added, unless the backup knows it."""
    snapshot = scratch / "snapshot.db"
    packed, contents = await _unpack(file, snapshot)
    format = snapshots.verified_format(snapshot, str(file))
    if api_key:
        await keys.create_key(snapshot, secret=api_key)
    store = SqliteStore(snapshot)
    await store.open()
    try:
        store.format = format  # so that the release which made it can still read every turn
        with snapshots.opened(snapshot, "ro") as database:
            unfinished = [unescape(each) for (each,) in database.query(UNFINISHED)]
            rows = database.query("SELECT name, value FROM facts")
            facts = {unescape(name): unescape(value) for name, value in rows}
            moved_on = contents.moved_on if contents else []
            rewinds = {each: _rewind(database, each, files=packed == file) for each in moved_on}
        held = await hold_all(Environment(store=store, agents={}), unfinished)
        await skip_missed_times(store, facts)
    finally:
        await store.close()
    if format < FORMAT:
        snapshots.convert(snapshot, snapshot := scratch / "earlier.db", format)
    return Ready(
        snapshot,
        format,
        contents.manifest.created_at if contents and packed == file else int(file.stat().st_mtime),
        held,
        packed if contents and contents.manifest.workspaces else None,
        contents.workspaces if contents else 0,
        rewinds,
    )


async def put_in_place(ready: Ready, data: Data, keep_as: Path) -> None:
    """What was there stays as `keep_as`, which is a backup too. It can be repeated if cut short."""
    root = data.workspaces
    with ExitStack() as exits:
        unpacked = None
        if root and ready.workspaces_in and (ready.workspaces or root.exists()):
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            unpacked = exits.enter_context(scratch_in(root))
            _unpack_workspaces(ready, ready.workspaces_in, unpacked)
        async with snapshots.replace(data.database, ready.snapshot, keep_as):
            if root and unpacked:
                (root / workspace.HALF_RESTORED).touch()
                sync(root)
                _swap_workspaces(root, unpacked, keep_as)
    if root and unpacked:
        (root / workspace.HALF_RESTORED).unlink()
        sync(root)


def free_name(folder: Path, stem: str) -> Path:
    """For what a restore replaces."""
    stem = f"{stem}.replaced-{places.timestamp()}"
    names = (folder / (f"{stem}-{count}" if count else stem) for count in itertools.count())
    return next(name for name in names if not any(map(os.path.lexists, (name, beside(name)))))


def beside(file: Path) -> Path:
    """Where a SQLite file's workspaces are."""
    return Path(f"{file}.workspaces")


async def _unpack(file: Path, snapshot: Path) -> tuple[Path | None, archive.Contents | None]:
    with file.open("rb") as opened:
        start = opened.read(len(SQLITE_MAGIC))
    if start.startswith(archive.MAGIC):
        return file, archive.read(file, database=snapshot)
    if start.startswith(dumps.MAGIC):
        dumps.read(file, snapshot)
    elif start == SQLITE_MAGIC:
        _copy_plain(file, snapshot)
    else:
        raise BackupError(
            f"{file} is not a backup. Give a file of `outlast db backup`, a copy of a SQLite "
            "database, or a file of `pg_dump -Fc`."
        )
    if not beside(file).is_dir():
        return None, None
    snapshots.verified_format(snapshot, str(file))
    packed = snapshot.with_name("workspaces.backup")
    with archive.writing(packed, workspaces=True) as writer:
        copied = await saving.add_workspaces(writer, snapshot, beside(file))
        writer.add_json(archive.MOVED_ON, list(copied))  # nobody noted which of them did
    return packed, archive.read(packed)


def _rewind(database: Database, conversation_id: str, *, files: bool) -> workspace.Rewind:
    """Files go back only where a checkpoint holds them as they were. Of others, none is known."""
    ((newest,),) = database.query("SELECT coalesce(max(id), '') FROM turns")
    unfinished = database.query(
        "SELECT id FROM turns WHERE conversation_id = $1 AND ended_at IS NULL", conversation_id
    )
    is_at_rest = database.query(
        """SELECT 1 FROM conversations WHERE id = $1 AND phase IN ('idle', 'awaiting')
        AND json_extract(record, '$.checkpointing') IS NULL""",
        conversation_id,
    )
    return workspace.Rewind(
        newest, frozenset(each for (each,) in unfinished), files and bool(is_at_rest)
    )


def _unpack_workspaces(ready: Ready, packed: Path, root: Path) -> None:
    homes = root / workspace.HOMES
    homes.mkdir()
    archive.read(packed, workspaces=homes)
    workspace.keep_out_of_git(homes)
    if ready.rewinds:
        try:
            workspaces = workspace.Workspaces(root)
            for conversation_id, rewind in ready.rewinds.items():
                workspaces.rewind(conversation_id, rewind)
        except (RuntimeError, GitError) as error:
            raise BackupError(str(error)) from None
    if mark := places.expected_mark(ready.snapshot):
        (root / MARKER).write_text(f"{mark}\n")
    os.sync()


def _swap_workspaces(root: Path, unpacked: Path, keep_as: Path) -> None:
    """By renames within the root, which may be a volume of its own."""
    names = (workspace.HOMES, MARKER)
    if present := [name for name in names if (root / name).exists()]:
        kept = root / f"replaced-{keep_as.name.rpartition('.replaced-')[2]}"
        kept.mkdir(mode=0o700)
        beside(keep_as).symlink_to(os.path.relpath(kept.resolve(), keep_as.parent.resolve()))
        for name in present:
            (root / name).rename(kept / name)
        sync(kept)
    for name in names:
        if (unpacked / name).exists():
            (unpacked / name).rename(root / name)
    sync(root)


def _copy_plain(file: Path, snapshot: Path) -> None:
    """SQLite reads it with its log, if it has one."""
    try:
        with snapshots.opened(file, "ro") as source:
            snapshot.touch(mode=0o600)
            source.query("VACUUM INTO $1", str(snapshot))
    except sqlite3.Error as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise BackupError(f"{file} is cut short or damaged. Use another backup.") from None
        raise BackupError(f"Cannot copy {file}: {error}.") from None
