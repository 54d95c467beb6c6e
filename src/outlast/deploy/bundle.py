"""What a release is built from: the project's zip, Outlast's wheel, and how to install them."""

import hashlib
import re
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
    for requirement in pyproject.get("project", {}).get("dependencies", ()):
        if listed := _OUTLAST_EXTRAS.match(str(requirement)):
            extras |= set(re.findall(r"[\w-]+", listed[1]))

    # As an override, this replaces every mention of Outlast, in the project or in a dependency.
    listed_extras = f"[{','.join(sorted(extras))}]" if extras else ""
    (folder / "outlast.txt").write_text(f"./{wheel.pack(folder).name}{listed_extras}\n")
    install = ["--requirement", "outlast.txt", "--override", "outlast.txt"]
    if "build-system" in pyproject:
        shutil.copytree(app, folder / "source", copy_function=shutil.copyfile)  # builds write there
        install += ["./source"]
    elif "project" in pyproject:
        install += ["--requirement", "app/pyproject.toml"]
    if (app / "requirements.txt").is_file():
        install += ["--requirement", "app/requirements.txt"]
    if (app / "uv.lock").is_file():
        (folder / "locked.txt").write_text(_locked_versions(app))
        install += ["--constraint", "locked.txt"]
    return Bundle(folder, sorted(extras), "git" in needs, install)


def _read_pyproject(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.is_file() else {}
    except ValueError as error:
        raise DeployError(f"pyproject.toml is not valid TOML: {error}") from None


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
