"""Writes a backup, beside running hosts: first the database, then the workspaces that it knows."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from outlast.agent.folders import sync
from outlast.agent.workspace import each_at_rest
from outlast.host.backups import archive
from outlast.host.backups.places import BackupError, Data, expected_mark, mark_in, scratch_in
from outlast.store import snapshots

Wanted = Literal["all", "none", "if_found"]  # of the workspaces


@dataclass(frozen=True)
class Saved:
    workspaces: int
    left_out: list[Path]


async def back_up(
    data: Data, file: Path, *, overwrite: bool = False, workspaces: Wanted = "all"
) -> Saved:
    """The file appears whole or not at all. Raises StoreError or OSError."""
    if not overwrite and os.path.lexists(file):
        raise _exists(file)
    with scratch_in(file.parent) as scratch:
        snapshot, draft = scratch / "snapshot.db", scratch / "backup"
        await snapshots.take(data.database, snapshot)
        is_found = expected_mark(snapshot) in (None, mark_in(data.workspaces))
        if workspaces == "all" and not is_found:
            raise _not_found(data)
        root = data.workspaces if workspaces != "none" and is_found else None
        with archive.writing(draft, workspaces=root is not None) as writer:
            writer.add_database(snapshot)
            versions = await add_workspaces(writer, snapshot, root) if root else {}
            now = await snapshots.versions(data.database) if versions else {}
            moved_on = [each for each, version in versions.items() if now.get(each) != version]
            writer.add_json(archive.MOVED_ON, moved_on)
        sync(draft)
        if not overwrite and os.path.lexists(file):
            raise _exists(file)
        draft.replace(file)
        sync(file.parent)
    return Saved(len(versions), writer.left_out)


async def add_workspaces(writer: archive.Writer, snapshot: Path, root: Path) -> dict[str, int]:
    """Returns the versions that their conversations have in the snapshot."""
    known, added = await snapshots.versions(str(snapshot)), {}
    for conversation_id, home in each_at_rest(root, known):
        writer.add_workspace(home)
        added[conversation_id] = known[conversation_id]
    return added


def _not_found(data: Data) -> BackupError:
    place = f"not in {data.workspaces}" if data.workspaces else "in a folder of their own"
    return BackupError(
        f"This database's workspaces are {place}. Name their folder with --workspaces, or "
        "leave them out with --no-workspaces."
    )


def _exists(file: Path) -> BackupError:
    return BackupError(f"{file} exists. Choose another name, or add --force to replace it.")
