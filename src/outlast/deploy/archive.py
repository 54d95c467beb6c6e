"""Zips a project, without its secrets, databases, environments and what `.gitignore` names."""

import re
import shutil
import stat
import zipfile
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from outlast.deploy.errors import DeployError
from outlast.deploy.manifest import FILE, Manifest

MAX_BYTES = 500 * 2**20

_NEVER = GitIgnoreSpec.from_lines(
    """
    .git .hg .svn .outlast __pycache__ .*_cache .hypothesis .tox .nox .venv node_modules .DS_Store
    .env .env.* *.env .envrc .netrc .pypirc .npmrc .pgpass .git-credentials .ssh .aws .kube
    *.key *.p12 *.pfx *.db *.db-* *.db.* *.sqlite *.sqlite-* *.sqlite3 *.sqlite3-*
    """.split()  # noqa: SIM905
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----(\s|\\n)+[\w+/:-]{10}")

_Rules = tuple[tuple[Path, GitIgnoreSpec], ...]


def select(manifest: Manifest) -> list[Path]:
    """The files of a release, relative to the project and in a fixed order."""
    root = manifest.folder
    files, size = [], 0
    for path in _walk(root, _inherited_rules(root)):
        files.append(path)
        if (size := size + path.stat().st_size) > MAX_BYTES:
            raise DeployError(
                f"The project is larger than {MAX_BYTES // 2**20} MiB, reached at {path}. "
                "Name what the agent does not need in .gitignore."
            )
    chosen = set(files)
    for needed in (root / FILE, manifest.entry):
        if needed not in chosen:
            raise DeployError(f"A release needs {needed}, but .gitignore leaves it out.")
    # A link must not smuggle in what was left out.
    return [path.relative_to(root) for path in files if path.resolve() in chosen]


def pack(root: Path, files: list[Path], target: Path) -> None:
    """The same files give the same bytes, whatever their dates."""
    with zipfile.ZipFile(target, "w") as archive:
        for name in files:
            entry = zipfile.ZipInfo(name.as_posix())
            entry.compress_type = zipfile.ZIP_DEFLATED
            runnable = (root / name).stat().st_mode & stat.S_IXUSR
            entry.external_attr = (stat.S_IFREG | (0o555 if runnable else 0o444)) << 16
            with (root / name).open("rb") as source, archive.open(entry, "w") as member:
                shutil.copyfileobj(source, member)


def unpack(source: Path, target: Path) -> None:
    """The files come out read-only, and readable by a container's user whatever the umask."""
    with zipfile.ZipFile(source) as archive:
        for entry in archive.infolist():
            Path(archive.extract(entry, target)).chmod(stat.S_IMODE(entry.external_attr >> 16))
    for folder in (target, *target.glob("**/")):
        folder.chmod(0o755)


def _walk(folder: Path, rules: _Rules) -> Iterator[Path]:
    rules += _rules_of(folder)
    for path in sorted(folder.iterdir()):
        if _NEVER.match_file(path.name) or _is_ignored(path, rules) or _is_environment(path):
            continue
        if path.is_symlink() and not (path.is_file() and _stays_inside(path)):
            raise DeployError(
                f"{path} is a link to a folder, or to something outside the project. "
                "Put a copy in its place, or name it in .gitignore."
            )
        if path.is_dir():
            yield from _walk(path, rules)
        elif path.is_file() and not _is_key_or_database(path):
            yield path


def _stays_inside(link: Path) -> bool:
    projects = (folder for folder in link.parents if (folder / FILE).is_file())
    return any(link.resolve().is_relative_to(project) for project in projects)


def _inherited_rules(root: Path) -> _Rules:
    """Those of a repository around the project, unless it ignores the project as a whole."""
    rules: _Rules = ()
    for folder in (root, *root.parents):
        if folder != root:
            rules = _rules_of(folder) + rules
        if (folder / ".git").exists():
            return () if _is_ignored(root, rules) else rules
    return ()


def _rules_of(folder: Path) -> _Rules:
    file = folder / ".gitignore"
    if not file.is_file():
        return ()
    try:
        return ((folder, GitIgnoreSpec.from_lines(file.read_text("utf-8-sig").splitlines())),)
    except ValueError as error:
        raise DeployError(f"{file} is not UTF-8 text with one pattern a line: {error}") from None


def _is_ignored(path: Path, rules: _Rules) -> bool:
    """As in git, the nearest file with a matching pattern decides."""
    slash = "/" if path.is_dir() else ""
    verdicts = (spec.check_file(f"{path.relative_to(base)}{slash}") for base, spec in rules[::-1])
    return next((verdict.include for verdict in verdicts if verdict.include is not None), False)


def _is_environment(path: Path) -> bool:
    return (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()


def _is_key_or_database(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(16_384)
    is_key = path.suffix != ".py" and _PRIVATE_KEY.search(head)
    return bool(is_key) or head.startswith(b"SQLite format 3\0")
