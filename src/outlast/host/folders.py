"""Finds the folder for workspaces, and refuses one that is not the database's own.

A replica with a folder of its own would give a conversation an empty workspace, and a host with
another database's folder would erase what it finds there as orphans.
"""

import contextlib
import logging
import os
import secrets
import tempfile
from pathlib import Path

from outlast.agent.workspace import Workspaces
from outlast.server.settings import Settings, SetupError
from outlast.store import Store, open_store
from outlast.store.opening import postgres_url, sqlite_path

log = logging.getLogger("outlast.host")

MARKER = "outlast-folder-v1"  # holds the database's id and the folder's


async def open_workspaces(settings: Settings, *, shared: bool = False) -> Workspaces:
    if (root := _root(settings)) is None:
        raise SetupError(
            "An agent has a workspace, and PostgreSQL does not hold those. Set OUTLAST_WORKSPACES "
            "to a folder that outlives this host and that every replica shares."
        )
    try:
        workspaces = Workspaces(root)
        if settings.workspaces:
            await _pair(root, open_store(settings.database, shared=shared))
    except RuntimeError as error:
        raise SetupError(str(error)) from None
    except OSError as error:
        raise SetupError(
            f"Cannot keep workspaces in {root}: {error.strerror}. Check OUTLAST_WORKSPACES."
        ) from None
    return workspaces


async def open_leftovers(settings: Settings, *, shared: bool = False) -> Workspaces | None:
    """No agent has a workspace today, but one that a deploy removed may have left some."""
    root = _root(settings)
    if root is None or not any(root.glob("v*/*")):
        return None
    try:
        return await open_workspaces(settings, shared=shared)
    except SetupError as error:
        log.warning("The workspaces of earlier agents are left as they are. %s", error)
        return None


def find_workspaces(settings: Settings) -> Workspaces | None:
    """To read them. It pairs nothing, which would write to the database."""
    return Workspaces(root) if (root := _root(settings)) else None


def _root(settings: Settings) -> Path | None:
    if settings.workspaces:
        return settings.workspaces.expanduser()
    if postgres_url(settings.database):
        return None
    return Path(f"{sqlite_path(settings.database)}.workspaces")


async def _pair(root: Path, store: Store) -> None:
    await store.open()
    try:
        database_id = await store.get_or_set("database_id", secrets.token_hex(8))
        found = _mark(root / MARKER, f"{database_id}:{secrets.token_hex(8)}")
        if not found.startswith(f"{database_id}:"):
            raise SetupError(
                f"The workspaces in {root} belong to another database. "
                "Set OUTLAST_WORKSPACES to a folder for this one alone."
            )
        expected = await store.get_or_set("workspaces", found)
    finally:
        await store.close()
    if found != expected:
        raise SetupError(
            f"{root} is not the folder that holds this database's workspaces. Mount that one "
            f"there, on every replica. If it is lost for good, write {expected} into "
            f"{root / MARKER}: conversations then go on with empty workspaces."
        )


def _mark(marker: Path, text: str) -> str:
    """Returns the marker's text. Of replicas that start together, the first one's stays."""
    if not marker.exists():
        marker.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=marker.parent) as draft:
            print(text, file=draft, flush=True)
            os.fsync(draft.fileno())
            with contextlib.suppress(FileExistsError):
                marker.hardlink_to(draft.name)
    return marker.read_text(errors="replace").strip()
