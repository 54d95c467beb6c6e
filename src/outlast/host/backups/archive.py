"""The backup file: a gzipped tar, whose checksum covers all of it.

outlast-backup.json    the format and the time
database.sqlite        a snapshot, whichever store it is of
workspaces/NAME/...    each conversation's files and checkpoints
moved-on.json          the conversations that changed while those were read
"""

import gzip
import io
import os
import shutil
import stat
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import msgspec

from outlast.core.messages import Value
from outlast.host.backups.places import BackupError

FORMAT = 1
MAGIC = b"\x1f\x8b"

MANIFEST = "outlast-backup.json"
DATABASE = "database.sqlite"
WORKSPACES = "workspaces"
MOVED_ON = "moved-on.json"

CHUNK_BYTES = 2**20


class _Versioned(Value):
    format: int


class Manifest(_Versioned):
    created_at: int  # Unix seconds
    workspaces: bool  # whether it holds all that there were, if only none


class Contents(Value):
    manifest: Manifest
    workspaces: int
    moved_on: list[str]


class Writer:
    def __init__(self, tar: tarfile.TarFile, scratch: Path) -> None:
        self._tar = tar
        self._scratch = scratch
        self.left_out: list[Path] = []

    def add_json(self, name: str, value: object) -> None:
        data = msgspec.json.encode(value)
        self._add(name, io.BytesIO(data), len(data), 0o600, time.time())

    def add_database(self, snapshot: Path) -> None:
        with snapshot.open("rb") as file:
            self._add(DATABASE, file, snapshot.stat().st_size, 0o600, time.time())

    def add_workspace(self, home: Path) -> None:
        """No link is followed, and a tool may be changing the files meanwhile."""
        pending = [home.name]
        while pending:
            name = pending.pop()
            try:
                pending += self._add_entry(f"{home.parent}/{name}", f"{WORKSPACES}/{name}")
            except FileNotFoundError:
                pass
            except _Unreadable:
                self.left_out.append(home.parent / name)

    def _add_entry(self, path: str, name: str) -> list[str]:
        """Returns what a folder holds."""
        member, inner = tarfile.TarInfo(name), list[str]()
        with tempfile.SpooledTemporaryFile(CHUNK_BYTES, dir=str(self._scratch)) as copy:
            with _reading():
                found = os.lstat(path)
                if stat.S_ISDIR(found.st_mode):
                    member.type = tarfile.DIRTYPE
                    inner = sorted((entry.name for entry in os.scandir(path)), reverse=True)
                elif stat.S_ISLNK(found.st_mode):
                    member.type = tarfile.SYMTYPE
                    member.linkname = os.readlink(path)  # noqa: PTH115 - a Path would tidy it
                elif not stat.S_ISREG(found.st_mode):
                    raise _Unreadable
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                descriptor = os.open(path, flags) if member.isreg() else None
            if descriptor is not None:  # tar states a size first, and the file may yet shrink
                with os.fdopen(descriptor, "rb") as file:
                    while chunk := file.read(min(CHUNK_BYTES, found.st_size - copy.tell())):
                        copy.write(chunk)
            member.size, member.mode = copy.tell(), stat.S_IMODE(found.st_mode)
            member.mtime = int(found.st_mtime)
            copy.seek(0)
            self._write(member, copy)
        return [f"{name.removeprefix(f'{WORKSPACES}/')}/{each}" for each in inner]

    def _add(self, name: str, content: IO[bytes], size: int, mode: int, mtime: float) -> None:
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = size, mode, int(mtime)
        self._write(member, content)

    def _write(self, member: tarfile.TarInfo, content: IO[bytes]) -> None:
        self._tar.addfile(member, content)
        _forget_members(self._tar)


class _Unreadable(Exception):
    pass


@contextmanager
def _reading() -> Iterator[None]:
    """Tells the errors of a workspace's files from those of the backup's own disk."""
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError:
        raise _Unreadable from None


@contextmanager
def writing(file: Path, *, workspaces: bool) -> Iterator[Writer]:
    file.touch(mode=0o600, exist_ok=False)
    with (
        gzip.GzipFile(file, "wb", compresslevel=1) as packed,
        tarfile.open(fileobj=packed, mode="w|") as tar,
    ):
        writer = Writer(tar, file.parent)
        writer.add_json(MANIFEST, Manifest(FORMAT, int(time.time()), workspaces))
        yield writer


def read(file: Path, *, database: Path | None = None, workspaces: Path | None = None) -> Contents:
    """Checks all of it, and unpacks the parts that are given a place."""
    try:
        with gzip.open(file) as packed, tarfile.open(fileobj=packed, mode="r|") as tar:
            contents = _read(tar, str(file), database, workspaces)
            while packed.read(CHUNK_BYTES):  # the checksum is at the end
                pass
    except (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError, msgspec.DecodeError) as error:
        raise BackupError(f"{file} is cut short or damaged: {error}. Use another backup.") from None
    return contents


def _read(
    tar: tarfile.TarFile, name: str, database: Path | None, workspaces: Path | None
) -> Contents:
    first = tar.next()
    if not (first and first.name == MANIFEST and first.size < CHUNK_BYTES):
        raise BackupError(f"{name} is not a backup of Outlast's.")
    text = _content(tar, first).read()
    if (format := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
        raise BackupError(
            f"{name} has the backup format {format}, and this release reads up to {FORMAT}. "
            "Upgrade Outlast."
        )
    manifest, moved_on, tree = msgspec.json.decode(text, type=Manifest), None, _Tree(workspaces)
    while member := tar.next():
        if member.name == MOVED_ON:
            moved_on = msgspec.json.decode(_content(tar, member).read(), type=list[str])
        elif member.name != DATABASE:
            tree.add(tar, member)
        elif database:
            database.touch(mode=0o600)
            with database.open("wb") as file:
                shutil.copyfileobj(_content(tar, member), file, CHUNK_BYTES)
        _forget_members(tar)
    if moved_on is None or (database and not database.exists()):
        raise tarfile.ReadError("a part is missing")
    tree.finish()
    return Contents(manifest, tree.homes, moved_on)


class _Tree:
    """Each member must lie in a folder that an earlier one made, so none can get outside."""

    def __init__(self, root: Path | None) -> None:
        self._root = root
        self._folders: dict[str, int] = {}  # their modes
        self._others: set[str] = set()
        self.homes = 0

    def add(self, tar: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        name = member.name
        parent, _, last = name.rpartition("/")
        is_placed = parent in self._folders or (parent == WORKSPACES and member.isdir())
        is_new = name not in self._folders and name not in self._others
        is_plain = member.isdir() or member.isreg() or (member.issym() and member.linkname)
        is_named = last not in ("", ".", "..") and "\0" not in name + member.linkname
        if not (is_placed and is_new and is_plain and is_named):
            raise tarfile.ReadError(f"{name[:200]!r} has no place in a backup")
        self.homes += parent == WORKSPACES
        if member.isdir():
            self._folders[name] = member.mode & 0o777
        else:
            self._others.add(name)
        if self._root:
            self._unpack(tar, member, self._root)

    def finish(self) -> None:
        """A read-only folder gets its mode once it is filled."""
        if self._root:
            with _opened(self._root) as root:
                for name, mode in reversed(self._folders.items()):
                    os.chmod(_relative(name), mode, dir_fd=root)

    def _unpack(self, tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
        name = _relative(member.name)
        with _opened(folder) as root:  # so that no path is longer than it was
            if member.isdir():
                os.mkdir(name, 0o700, dir_fd=root)
            elif member.issym():
                os.symlink(member.linkname, name, dir_fd=root)
            else:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with os.fdopen(os.open(name, flags, 0o600, dir_fd=root), "wb") as file:
                    shutil.copyfileobj(_content(tar, member), file, CHUNK_BYTES)
                    file.flush()
                    os.fchmod(file.fileno(), member.mode & 0o777)
                    os.utime(file.fileno(), (member.mtime, member.mtime))


def _relative(name: str) -> str:
    return name.removeprefix(f"{WORKSPACES}/")


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    if not (member.isreg() and (content := tar.extractfile(member))):
        raise tarfile.ReadError(f"{member.name} is not a file")
    return content


def _forget_members(tar: tarfile.TarFile) -> None:
    """It would keep a record of each."""
    tar.members.clear()  # type: ignore[attr-defined]
