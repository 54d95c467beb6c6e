"""Writing files that hold secrets, and deleting folders without deleting the wrong one."""

import os
import shutil
from pathlib import Path

from outlast.deploy.errors import DeployError

_HOLDERS_OF_HOMES = ("/home", "/Users")
_SYSTEM_TREES = ("/bin", "/boot", "/etc", "/lib", "/sbin", "/usr/bin", "/usr/lib", "/System")
_SYSTEM_FOLDERS = ("/usr/local", "/usr/share", "/var/lib", "/var/log", "/var/tmp", "/tmp", "/var")


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step with one that only its owner can read."""
    draft = draft_of(path)
    draft.unlink(missing_ok=True)
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(descriptor)
    draft.replace(path)


def draft_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.new")


def is_protected(path: Path) -> bool:
    """Whether the path is, or leads to, a root, home or system folder."""
    real = path.resolve()
    return (
        len(real.parts) <= 2
        or Path.home().resolve().is_relative_to(real)
        or any(real.parent == Path(holder).resolve() for holder in _HOLDERS_OF_HOMES)
        or any(real == Path(folder).resolve() for folder in _SYSTEM_FOLDERS)
        or any(real.is_relative_to(Path(tree).resolve()) for tree in _SYSTEM_TREES)
    )


def refuse_protected(path: Path) -> None:
    if is_protected(path):
        raise DeployError(
            f"{path} leads to {path.resolve()}, which is a root, home or system folder. "
            "Outlast deletes nothing there. Remove the link, then try again."
        )


def remove_tree(path: Path) -> None:
    """Of a link, only the link goes."""
    refuse_protected(path.parent)
    refuse_protected(path)
    if path.is_symlink() or path.is_file():
        path.unlink()
    elif path.exists():
        shutil.rmtree(path)
