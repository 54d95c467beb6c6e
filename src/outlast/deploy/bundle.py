"""What a release is built from: the project's zip, Outlast's wheel, and how to install them."""

import hashlib
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec
from uv import find_uv_bin

from outlast.deploy import archive, wheel
from outlast.deploy.errors import DeployError
from outlast.deploy.manifest import Manifest
from outlast.deploy.processes import ask

_SIGNS = {
    "local": re.compile(rb"""["']local:|\bLocalModel\("""),
    "mcp": re.compile(rb"\bMCPServer\b"),
    "git": re.compile(rb"\bworkspace\s*=\s*True"),
}
_OUTLAST_EXTRAS = re.compile(r"\s*outlast\s*\[([^\]]*)\]", re.IGNORECASE)


class _Project(msgspec.Struct):
    dependencies: list[str] = []


class _Pyproject(msgspec.Struct, rename="kebab"):
    project: _Project | None = None
    build_system: object = None


@dataclass(frozen=True)
class Bundle:
    folder: Path
    extras: list[str]
    uses_workspaces: bool
    install: list[str]  # the arguments of `uv pip install`, run in `folder`

    def release_id(self, *how_built: str) -> str:
        digest = hashlib.sha256(repr((self.install, how_built)).encode())
        for path in sorted(self.folder.iterdir()):
            if path.is_file():
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:12]


def gather(manifest: Manifest, folder: Path, *, postgres: bool) -> Bundle:
    """Fill an empty folder with project.zip, its contents as app/, and the files to install."""
    app = folder / "app"
    archive.pack(manifest.folder, archive.select(manifest), folder / "project.zip")
    archive.unpack(folder / "project.zip", app)
    pyproject = _read_pyproject(app / "pyproject.toml")

    needs = _needs(app)
    extras = (needs - {"git"}) | set(manifest.deploy.extras) | ({"postgres"} if postgres else set())
    for requirement in pyproject.project.dependencies if pyproject.project else ():
        if listed := _OUTLAST_EXTRAS.match(requirement):
            extras |= set(re.findall(r"[\w-]+", listed[1]))

    # As an override, this replaces every mention of Outlast, in the project or in a dependency.
    listed_extras = f"[{','.join(sorted(extras))}]" if extras else ""
    (folder / "outlast.txt").write_text(f"./{wheel.pack(folder).name}{listed_extras}\n")
    install = ["--requirement", "outlast.txt", "--override", "outlast.txt"]
    if pyproject.build_system is not None:
        shutil.copytree(app, folder / "source", copy_function=shutil.copyfile)  # builds write there
        install += ["./source"]
    elif pyproject.project:
        install += ["--requirement", "app/pyproject.toml"]
    if (app / "requirements.txt").is_file():
        install += ["--requirement", "app/requirements.txt"]
    if (app / "uv.lock").is_file():
        (folder / "locked.txt").write_text(_locked_versions(app))
        install += ["--constraint", "locked.txt"]
    return Bundle(folder, sorted(extras), "git" in needs, install)


def _read_pyproject(path: Path) -> _Pyproject:
    try:
        text = path.read_text(encoding="utf-8-sig") if path.is_file() else ""
        return msgspec.toml.decode(text, type=_Pyproject)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise DeployError(f"pyproject.toml has a mistake: {error}") from None


def _needs(app: Path) -> set[str]:
    """Read from the code's text, since the code cannot be imported before it is installed."""
    found: set[str] = set()
    for path in filter(Path.is_file, app.rglob("*.py")):
        source = path.read_bytes()
        found |= {need for need, sign in _SIGNS.items() if sign.search(source)}
    return found


def _locked_versions(app: Path) -> str:
    options = ["--frozen", "--no-hashes", "--no-emit-project", "--no-emit-package", "outlast"]
    exported = ask([find_uv_bin(), "export", "--directory", app, *options]).stdout
    return "".join(f"{line}\n" for line in exported.splitlines() if re.match(r"[\w.-]+==", line))
