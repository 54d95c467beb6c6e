"""One folder's history, as a line of commits in a git directory that lies outside the folder.

Only git's plumbing is used, and it is told which files to record. So it never looks for a
repository, and no configuration, hook or ignore file has a say.
"""

import os
import time
from typing import Literal, NamedTuple

from outlast.agent import trees
from outlast.agent.folders import Contents, scan, sync
from outlast.agent.git import Git
from outlast.core.messages import Value

BRANCH = "refs/heads/checkpoints"

# These outrank any .gitattributes in the folder, so bytes are stored and restored as they are.
ATTRIBUTES = "* -text -filter -ident !eol !working-tree-encoding !diff\n"


class FileChange(Value, frozen=True):
    path: str
    change: Literal["added", "modified", "deleted"]


class Commit(NamedTuple):
    id: str
    tree: str
    created_at: int  # Unix seconds
    label: str


class Snapshots:
    def __init__(self, git: Git) -> None:
        self._git = git
        self.store = git.store
        self.folder = git.folder

    def create(self) -> None:
        self.store.mkdir()
        self._git.run("init", "--quiet", "--bare", "--template=", with_folder=False)
        self._git.run("symbolic-ref", "HEAD", BRANCH)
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
        lines = self._git.run("rev-list", "--reverse", "--format=%H %T %ct %s", "--branches")
        rows = (line.split(" ", 3) for line in lines.decode().splitlines()[1::2])
        return [Commit(id, tree, int(at), label) for id, tree, at, label in rows]

    def record(self) -> tuple[str, Contents]:
        """Store the folder's files. Returns their tree, and what was found there."""
        contents = scan(self.folder)
        return trees.record(self._git, contents), contents

    def commit(self, tree: str, label: str, parent: Commit | None) -> Commit:
        """One rename makes the commit part of the history, so a crash leaves all of it or none."""
        parents = ("-p", parent.id) if parent else ()
        id = self._git.run("commit-tree", tree, *parents, "-m", label).decode().strip()
        sync(self.store / "objects" / id[:2], self.store / "objects")
        self._git.run("update-ref", BRANCH, id, parent.id if parent else "")
        sync((self.store / BRANCH).parent)
        return Commit(id, tree, int(time.time()), label)

    def end_at(self, last: Commit | None) -> None:
        self._git.run("update-ref", *((BRANCH, last.id) if last else ("-d", BRANCH)))

    def obstacle(self, tree: str, contents: Contents) -> str | None:
        return trees.obstacle(self._git, tree, contents)

    def check_out(self, tree: str, contents: Contents) -> None:
        trees.check_out(self._git, tree, contents)

    def copy_tree(self, tree: str, target: "Snapshots") -> None:
        """A real copy, so that either history can be erased without the other."""
        pack = str(target.store / "objects/pack/pack")
        # Relative, because git would split the root's path at any colon.
        objects = os.path.relpath(self.store / "objects", target.store)
        borrowed = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": objects}
        stdin = f"{tree}\n".encode()
        target._git.run(
            "pack-objects", "--revs", pack, stdin=stdin, with_folder=False, env=borrowed
        )

    def changes(self, commits: list[Commit]) -> dict[str, list[FileChange]]:
        """What each commit changed, by its id."""
        found: dict[str, list[FileChange]] = {commit.id: [] for commit in commits}
        if not commits:
            return found
        ids = "".join(f"{id}\n" for id in found).encode()
        output = self._git.run(
            "diff-tree", "--stdin", "--root", "-r", "-z", "--name-status", stdin=ids
        )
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
        with self._git.start(
            "diff-tree", "--root", "--patch", "--no-commit-id", commit.id
        ) as process:
            assert process.stdout and process.stderr
            patch = process.stdout.read(max_bytes)
            if len(patch) == max_bytes:
                process.kill()
            elif process.wait():
                raise self._git.failed("diff-tree", process.stderr.read())
        return patch
