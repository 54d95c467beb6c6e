"""Each conversation's folder, and its checkpoints.

    ROOT/v1/CONVERSATION/files/              ctx.workspace
    ROOT/v1/CONVERSATION/checkpoints.git/    one commit for each turn, and for each restore
    ROOT/v1/CONVERSATION/lock                held by whoever writes to either

Any operation may be killed at any point and then repeated.
"""

import asyncio
import contextlib
import fcntl
import os
import re
import shutil
from collections.abc import Callable, Container, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from outlast.agent.folders import erase, log, sync
from outlast.agent.git import Git
from outlast.agent.snapshots import Commit, FileChange, Snapshots
from outlast.agent.user_code import call_user_code
from outlast.core.messages import Value
from outlast.core.refusals import Refusal

T = TypeVar("T")

FORMAT = 1
MAX_DIFF_BYTES = 1_000_000
MAX_AT_ONCE = 8  # operations that run git

TURN = "turn "  # a checkpoint's label is this and the turn's id
RESTORING = "restoring"  # while this file is in the store, the tree it names is to be restored
REMOVED = ".removed"
HOMES = f"v{FORMAT}"
HALF_RESTORED = "restore-unfinished"  # in the root, while it may not fit its database


class Checkpoint(Value, frozen=True):
    id: str  # the turn's
    created_at: int  # Unix seconds
    files: tuple[FileChange, ...]


class Rewind(Value, frozen=True):
    """How far a backup's database had come, when it is behind its copy of a workspace."""

    newest_turn: str  # ids sort by time
    unfinished: frozenset[str]
    files: bool  # they go back to the last checkpoint that stays


class Workspaces:
    def __init__(self, root: Path) -> None:
        git = shutil.which("git")
        if git is None:
            raise RuntimeError(
                "Workspaces need git for their checkpoints, and it is not on PATH. Install git, "
                "or remove workspace=True from the agent."
            )
        if any(re.fullmatch(r"v\d+", v.name) and int(v.name[1:]) > FORMAT for v in root.glob("v*")):
            raise RuntimeError(
                f"A newer release of Outlast wrote the workspaces in {root}. Upgrade Outlast."
            )
        if (root / HALF_RESTORED).exists():
            raise RuntimeError(
                f"A restore was cut short while it replaced the workspaces in {root}. "
                "Run `outlast db restore` again."
            )
        self._git = str(Path(git).absolute())
        self._root = root.resolve() / HOMES
        self._slots = asyncio.Semaphore(MAX_AT_ONCE)

    def folder(self, conversation_id: str) -> Path:
        """Where the conversation's folder is, once it has been prepared."""
        return self._history(conversation_id).folder

    async def prepare(
        self, conversation_id: str, branched_from: tuple[str, str] | None = None
    ) -> Path:
        """The conversation's folder. A branch's starts as that (conversation, turn) left it."""
        history = self._history(conversation_id)
        ready = history.folder.is_dir() and history.store.exists()
        if not ready or (history.store / RESTORING).exists():
            await self._off_loop(self._prepare, conversation_id, branched_from)
        return history.folder

    async def checkpoint(self, conversation_id: str, turn_id: str) -> None:
        """Record the folder under the turn's id, unless that has been done."""
        await self._off_loop(self._checkpoint, conversation_id, turn_id)

    async def checkpoints(self, conversation_id: str) -> list[Checkpoint]:
        """Oldest first, each with the files that its turn changed."""
        return await self._off_loop(self._checkpoints, conversation_id)

    async def diff(self, conversation_id: str, turn_id: str) -> str:
        """What the turn changed, as a patch. Raises Refusal if it has no checkpoint."""
        return await self._off_loop(self._diff, conversation_id, turn_id)

    async def restore(self, conversation_id: str, turn_id: str) -> None:
        """Put the folder back as the turn left it. Later checkpoints stay, and changes made since
        the last one are committed first. No turn may be running. Raises Refusal."""
        await self._off_loop(self._restore, conversation_id, turn_id)

    async def remove(self, conversation_id: str) -> None:
        """Erase the folder and its checkpoints."""
        await self._off_loop(self._remove, conversation_id)

    def rewind(self, conversation_id: str, to: Rewind) -> None:
        """Drop the checkpoints of turns that had not ended. For a folder that no host has."""

        def is_known(commit: Commit) -> bool:
            turn_id = unquote(commit.label.removeprefix(TURN))
            is_later = turn_id > to.newest_turn or turn_id in to.unfinished
            return not (commit.label.startswith(TURN) and is_later)

        if not self._history(conversation_id).store.exists():
            return
        with contextlib.suppress(Refusal), self._writing(conversation_id) as history:
            last = next(reversed(list(takewhile(is_known, history.commits()))), None)
            history.end_at(last)
            if last and to.files:
                _mark_pending_restore(history, last.tree)
                _finish_restore(history)

    def conversation_ids(self) -> list[str]:
        """Every conversation that has something on disk, a half-finished removal included."""
        homes = (home for home in self._root.glob("*") if home.is_dir())
        return sorted({unquote(home.name.removesuffix(REMOVED)) for home in homes})

    async def _off_loop(self, operation: Callable[..., T], *args: Any) -> T:
        async with self._slots:
            result: T = await call_user_code(operation, *args)
            return result

    def _prepare(self, conversation_id: str, branched_from: tuple[str, str] | None) -> None:
        with self._writing(conversation_id, branched_from):
            pass

    def _checkpoint(self, conversation_id: str, turn_id: str) -> None:
        with self._writing(conversation_id) as history:
            commits, label = history.commits(), _label(turn_id)
            if all(commit.label != label for commit in commits):
                tree, _ = history.record()
                history.commit(tree, label, commits[-1] if commits else None)

    def _checkpoints(self, conversation_id: str) -> list[Checkpoint]:
        history = self._history(conversation_id)
        commits = [commit for commit in history.commits() if commit.label.startswith(TURN)]
        changes = history.changes(commits)
        return [
            Checkpoint(unquote(label.removeprefix(TURN)), created_at, tuple(changes[id]))
            for id, _, created_at, label in commits
        ]

    def _diff(self, conversation_id: str, turn_id: str) -> str:
        history = self._history(conversation_id)
        patch = history.patch(_require(history, turn_id), MAX_DIFF_BYTES + 1)
        if len(patch) > MAX_DIFF_BYTES:
            note = b"\n[Cut: the diff is longer than %d bytes.]\n" % MAX_DIFF_BYTES
            patch = patch[:MAX_DIFF_BYTES] + note
        return patch.decode(errors="replace")

    def _restore(self, conversation_id: str, turn_id: str) -> None:
        tree = _require(self._history(conversation_id), turn_id).tree
        with self._writing(conversation_id) as history:
            _mark_pending_restore(history, tree)
            try:
                _finish_restore(history)
            finally:  # the caller has been told of a failure, so it must not be tried again unasked
                (history.store / RESTORING).unlink(missing_ok=True)

    def _remove(self, conversation_id: str) -> None:
        home = self._home(conversation_id)
        removed = home.with_name(home.name + REMOVED)
        erase(removed)
        if home.exists():
            with _locked(home):
                home.rename(removed)
            erase(removed)

    def _home(self, conversation_id: str) -> Path:
        if not conversation_id:
            raise ValueError("A workspace needs a conversation id.")
        return self._root / quote(conversation_id, safe="").replace(".", "%2E")

    def _history(self, conversation_id: str, lock: int | None = None) -> Snapshots:
        home = self._home(conversation_id)
        return Snapshots(Git(self._git, home / "checkpoints.git", home / "files", lock))

    @contextlib.contextmanager
    def _writing(
        self, conversation_id: str, branched_from: tuple[str, str] | None = None
    ) -> Iterator[Snapshots]:
        """Lock the conversation's history, and finish whatever a killed writer left undone."""
        home = self._home(conversation_id)
        with _locked(home) as lock:
            history = self._history(conversation_id, lock)
            history.folder.mkdir(exist_ok=True)
            if not os.access(history.folder, os.R_OK | os.X_OK):  # a tool has locked the host out
                history.folder.chmod(0o700)
            if not history.store.exists():
                draft = Snapshots(Git(self._git, home / "draft.git", history.folder, lock))
                self._create(draft, branched_from)
                draft.store.rename(history.store)
                sync(home, self._root, self._root.parent)
            history.drop_stale_locks()
            if (history.store / RESTORING).exists():
                _finish_restore(history)
            yield history

    def _create(self, draft: Snapshots, branched_from: tuple[str, str] | None) -> None:
        keep_out_of_git(self._root)
        erase(draft.store)
        draft.create()
        if branched_from is None:
            return
        source = self._history(branched_from[0])
        if start := _find(source, branched_from[1]):
            source.copy_tree(start.tree, draft)
            _mark_pending_restore(draft, start.tree)
        elif source.store.exists():
            log.warning("Turn %s has no checkpoint, so its branch starts empty.", branched_from[1])


def keep_out_of_git(homes: Path) -> None:
    # A bare * would also hide the files from search tools that run inside a workspace.
    (homes / ".gitignore").write_text("/*\n")


def each_at_rest(root: Path, conversation_ids: Container[str]) -> Iterator[tuple[str, Path]]:
    """These conversations' homes, each while nothing writes to its checkpoints."""
    for home in sorted((root / HOMES).iterdir()) if (root / HOMES).exists() else ():
        if unquote(home.name) in conversation_ids:
            try:
                lock = (home / "lock").open()
            except FileNotFoundError:  # it has just been removed, or is not made yet
                continue
            with lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield unquote(home.name), home


def _label(turn_id: str) -> str:
    return TURN + quote(turn_id, safe="")


def _find(history: Snapshots, turn_id: str) -> Commit | None:
    label = _label(turn_id)
    return next((commit for commit in history.commits() if commit.label == label), None)


def _require(history: Snapshots, turn_id: str) -> Commit:
    if commit := _find(history, turn_id):
        return commit
    raise Refusal(
        "not_found",
        "checkpoint_not_found",
        f"Turn {turn_id} has no checkpoint. A turn gets one once it has ended for good, if its "
        "agent has workspace=True.",
    )


def _mark_pending_restore(history: Snapshots, tree: str) -> None:
    draft = history.store / f"{RESTORING}.new"
    draft.write_text(tree)
    sync(draft)
    draft.rename(history.store / RESTORING)
    sync(history.store)


def _finish_restore(history: Snapshots) -> None:
    marker = history.store / RESTORING
    wanted = marker.read_text()
    found, contents = history.record()
    if obstacle := history.obstacle(wanted, contents):
        marker.unlink()
        raise Refusal(
            "conflict",
            "restore_blocked",
            f"Restoring would destroy {obstacle!r}, which no checkpoint can hold. Move it out of "
            "the workspace and try again.",
        )
    last = next(reversed(history.commits()), None)
    if last is None or last.tree != found:
        last = history.commit(found, "before a restore", last)
    if found != wanted:
        history.check_out(wanted, contents)
        history.commit(wanted, "restored", last)  # so the next turn's diff shows only its own work
    marker.unlink()
    sync(history.store)


@contextlib.contextmanager
def _locked(home: Path) -> Iterator[int]:
    """The kernel releases this lock when its holders have died, so it is never stale."""
    path = home / "lock"
    while True:
        home.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            # A removal may have taken the file away while this waited.
            if path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno())):
                yield file.fileno()
                return
