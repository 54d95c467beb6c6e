"""One folder's history, as a line of commits in a git directory that lies outside the folder.

Only git's plumbing is used, and it is told which files to record. So it never looks for a
repository, and no configuration, hook or ignore file has a say.
"""

import logging
import os
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from outlast.core.messages import Value

log = logging.getLogger("outlast.workspace")

BRANCH = "refs/heads/checkpoints"
TIMEOUT_S = 900

SETTINGS = {
    "core.fsync": "all",
    "core.fsyncMethod": "batch",
    "core.fsyncObjectFiles": "true",  # what git before 2.36 understands
    "core.bigFileThreshold": "8m",  # larger files are streamed, and not compared line by line
    "core.hooksPath": os.devnull,
    "core.protectNTFS": "false",  # or git would skip names that only Windows dislikes
    "core.quotePath": "false",
    "user.name": "Outlast",
    "user.email": "outlast@localhost",
}

# These outrank any .gitattributes in the folder, so bytes are stored and restored as they are.
ATTRIBUTES = "* -text -filter -ident !eol !working-tree-encoding !diff\n"


class GitError(Exception):
    """git failed, for instance on a full disk."""


class FileChange(Value, frozen=True):
    path: str
    change: Literal["added", "modified", "deleted"]


class Commit(NamedTuple):
    id: str
    tree: str
    created_at: int  # Unix seconds
    label: str


class Snapshots:
    """To write, pass the descriptor of a held lock. Every git process inherits it, so a git that
    outlives a killed host keeps the next writer waiting until it has finished."""

    def __init__(self, git: str, store: Path, folder: Path, lock: int | None = None) -> None:
        self._git = git
        self._lock = lock
        self.store = store
        self.folder = folder

    def create(self) -> None:
        self.store.mkdir()
        self._run("init", "--quiet", "--bare", "--template=", with_folder=False)
        self._run("symbolic-ref", "HEAD", BRANCH)
        (self.store / "info").mkdir(exist_ok=True)
        (self.store / "info/attributes").write_text(ATTRIBUTES)
        sync(*(self.store / name for name in ("info/attributes", "info", "HEAD", "config", ".")))

    def drop_stale_locks(self) -> None:
        for name in ("index", BRANCH, "HEAD"):
            (self.store / f"{name}.lock").unlink(missing_ok=True)

    def commits(self) -> list[Commit]:
        """Oldest first."""
        if not self.store.exists():
            return []
        lines = self._run("rev-list", "--reverse", "--format=%H %T %ct %s", "--branches")
        rows = (line.split(" ", 3) for line in lines.decode().splitlines()[1::2])
        return [Commit(id, tree, int(at), label) for id, tree, at, label in rows]

    def record(self) -> tuple[str, list[str]]:
        """Store the folder's files. Returns their tree, and the paths that it leaves out."""
        files, left_out = _scan(self.folder)
        gone = set(_split(self._run("ls-files", "-z"))) - set(files)
        # In these orders git moves no entries of its index.
        if gone:
            removed = _join(sorted(gone, reverse=True))
            self._run("update-index", "--force-remove", "-z", "--stdin", stdin=removed)
        present = _join(sorted(files))
        self._run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=present)
        return self._run("write-tree").decode().strip(), left_out

    def commit(self, tree: str, label: str, parent: Commit | None) -> Commit:
        """One rename makes the commit part of the history, so a crash leaves all of it or none."""
        parents = ("-p", parent.id) if parent else ()
        id = self._run("commit-tree", tree, *parents, "-m", label).decode().strip()
        sync(self.store / "objects" / id[:2], self.store / "objects")
        self._run("update-ref", BRANCH, id, parent.id if parent else "")
        sync((self.store / BRANCH).parent)
        return Commit(id, tree, int(time.time()), label)

    def obstacle(self, tree: str, left_out: list[str]) -> str | None:
        """A path that was not recorded, and that checking `tree` out would destroy."""
        files = set(_split(self._run("ls-tree", "-r", "--name-only", "-z", tree)))
        folders = {folder for file in files for folder in _folders_of(file)}
        for path in left_out:
            if path in files or path in folders or not files.isdisjoint(_folders_of(path)):
                return path
        return None

    def check_out(self, tree: str) -> None:
        """Replace the files that were last recorded with those of `tree`."""
        self._run("read-tree", "--reset", "-u", tree)

    def copy_tree(self, tree: str, target: "Snapshots") -> None:
        """A real copy, so that either history can be erased without the other."""
        pack = str(target.store / "objects/pack/pack")
        # Relative, because git would split the root's path at any colon.
        objects = os.path.relpath(self.store / "objects", target.store)
        borrowed = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": objects}
        stdin = f"{tree}\n".encode()
        target._run("pack-objects", "--revs", pack, stdin=stdin, with_folder=False, env=borrowed)

    def changes(self, commits: list[Commit]) -> dict[str, list[FileChange]]:
        """What each commit changed, by its id."""
        found: dict[str, list[FileChange]] = {commit.id: [] for commit in commits}
        if not commits:
            return found
        ids = "".join(f"{id}\n" for id in found).encode()
        output = self._run("diff-tree", "--stdin", "--root", "-r", "-z", "--name-status", stdin=ids)
        words = iter(output.decode(errors="replace").split("\0")[:-1])
        files: list[FileChange] = []
        for word in words:
            if word in found:
                files = found[word]
            elif word == "A":
                files.append(FileChange(next(words), "added"))
            else:
                files.append(FileChange(next(words), "deleted" if word == "D" else "modified"))
        return found

    def patch(self, commit: Commit, max_bytes: int) -> bytes:
        """The start of a commit's diff."""
        with self._start("diff-tree", "--root", "--patch", "--no-commit-id", commit.id) as process:
            assert process.stdout and process.stderr
            patch = process.stdout.read(max_bytes)
            if len(patch) == max_bytes:
                process.kill()
            elif process.wait():
                raise self._failed("diff-tree", process.stderr.read())
        return patch

    def _run(
        self,
        *args: str,
        stdin: bytes = b"",
        with_folder: bool = True,
        env: dict[str, str] | None = None,
    ) -> bytes:
        with self._start(*args, with_folder=with_folder, env=env) as process:
            try:
                output, errors = process.communicate(stdin, TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()
                raise self._failed(args[0], b"It took more than %d s." % TIMEOUT_S) from None
        if process.returncode:
            raise self._failed(args[0], errors)
        return output

    def _start(
        self, *args: str, with_folder: bool = True, env: dict[str, str] | None = None
    ) -> "subprocess.Popen[bytes]":
        with_folder = with_folder and self._lock is not None  # a reader needs only the store
        return subprocess.Popen(
            [
                self._git,
                f"--git-dir={self.store}",
                *([f"--work-tree={self.folder}"] if with_folder else []),
                *(word for name, value in SETTINGS.items() for word in ("-c", f"{name}={value}")),
                *args,
            ],
            cwd=self.folder if with_folder else self.store,
            # With no HOME, git finds none of the user's files.
            env={
                "PATH": os.environ.get("PATH", os.defpath),
                "GIT_CONFIG_NOSYSTEM": "1",
                "GIT_ATTR_NOSYSTEM": "1",
                **(env or {}),
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=() if self._lock is None else (self._lock,),
            start_new_session=True,  # Ctrl-C drains the host, and must not stop its checkpoints
        )

    def _failed(self, command: str, errors: bytes) -> GitError:
        lines = errors.decode(errors="replace").splitlines()
        reason = " ".join(line for line in lines[-5:] if not line.startswith("warning:"))
        return GitError(f"git {command} failed for {self.folder}: {reason or 'it was killed'}")


def sync(*paths: Path) -> None:
    """Flush files, or the names in folders, to the disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _scan(folder: Path) -> tuple[list[str], list[str]]:
    """The files and links that git can record, and everything else."""
    files: list[str] = []
    left_out: list[str] = []
    pending = [""]
    while pending:
        prefix = pending.pop()
        for entry in list(os.scandir(folder / prefix)):
            path = prefix + entry.name
            if entry.name.lower() == ".git":
                left_out.append(path)
            elif entry.is_symlink():
                files.append(path)
            elif entry.is_dir() and os.access(entry, os.R_OK | os.X_OK):
                pending.append(f"{path}/")
            elif entry.is_file() and os.access(entry, os.R_OK):
                files.append(path)
            else:
                log.warning("Checkpoints leave out %r: it is not a readable file.", entry.path)
                left_out.append(path)
    return files, left_out


def _folders_of(path: str) -> Iterable[str]:
    return map(str, PurePosixPath(path).parents)


def _split(paths: bytes) -> list[str]:
    return os.fsdecode(paths).split("\0")[:-1]


def _join(paths: list[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))
