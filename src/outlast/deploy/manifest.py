"""`outlast.toml`: what a project is called, where its agents are, and how it is deployed."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from outlast.deploy.errors import DeployError
from outlast.entries import split_entry

FILE = "outlast.toml"
FORMAT = 1
# Short enough that two such names fit in one Kubernetes name.
NAME = re.compile(r"[a-z]([a-z0-9-]{0,26}[a-z0-9])?")
NAME_RULE = "up to 28 lower-case letters, digits and inner hyphens, starting with a letter"

Mode = Literal["code", "container"]
Engine = Literal["docker", "podman", "buildah"]
Extra = Literal["local", "mcp", "postgres", "pydantic-ai", "openai-agents", "langgraph"]
_Message = Annotated[str, Meta(pattern=r"\S")]


class ManifestError(DeployError):
    """The manifest is missing or has a mistake."""


class Deploy(Struct, frozen=True):
    mode: Mode = "code"
    extras: tuple[Extra, ...] = ()
    variables: tuple[Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*\Z")], ...] = ()
    trial: _Message | dict[str, _Message] | None = None
    ready_timeout_s: Annotated[float, Meta(gt=0, le=86_400)] = 120


class Container(Struct, frozen=True):
    base: Annotated[str, Meta(pattern=r"^\w\S*\Z")] = "docker.io/library/python:3.12-slim"
    engine: Engine | None = None
    platform: Literal["linux/amd64", "linux/arm64"] | None = None


class Manifest(Struct, frozen=True):
    folder: Path
    name: str
    entry: Path
    deploy: Deploy
    container: Container
    variable: str | None = None  # the one in `entry` to serve

    @property
    def served(self) -> Path:
        return Path(f"{self.entry}:{self.variable}") if self.variable else self.entry


class _Written(Struct):
    name: str
    format: Annotated[int, Meta(ge=1)] = FORMAT
    entry: str = "agent.py"
    deploy: Deploy = Deploy()
    container: Container = Container()


def find(start: Path) -> Path | None:
    """The folder of the project that `start` is in."""
    return next((folder for folder in (start, *start.parents) if (folder / FILE).is_file()), None)


def load(folder: Path) -> Manifest:
    folder = folder.resolve()
    path = folder / FILE
    try:
        written = _check(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        file, variable = split_entry(Path(written.entry))
        entry = _entry(folder, str(file) if variable else written.entry)
    except (FileNotFoundError, NotADirectoryError):
        raise ManifestError(f"{folder} has no {FILE}. Start one with `outlast init`.") from None
    except UnicodeDecodeError:
        raise ManifestError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise ManifestError(f"{path}: {error}") from None
    return Manifest(folder, written.name, entry, written.deploy, written.container, variable)


def _check(table: dict[str, Any]) -> _Written:
    if isinstance(found := table.get("format"), int) and found > FORMAT:
        raise ValueError(f"`format` is {found}, and this Outlast reads {FORMAT}. Upgrade Outlast.")
    _refuse_unknown(table, _Written, "")
    _refuse_unknown(table.get("deploy"), Deploy, "deploy.")
    _refuse_unknown(table.get("container"), Container, "container.")
    if "name" not in table:
        raise ValueError('`name` is missing. Add a line such as name = "shop" at the top.')
    try:
        written = msgspec.convert(table, _Written)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).rpartition(" - at `$.")
        key = re.sub(r"\[[\d.]+\]|`", "", place)
        raise ValueError(f"`{key}` must be {_EXPECTED[key]} ({problem}).") from None
    if not NAME.fullmatch(written.name):
        raise ValueError(f"`name` must be {NAME_RULE}, not {written.name!r}.")
    return written


_EXPECTED = {
    "format": f"the number {FORMAT}",
    "name": "text in quotes",
    "entry": "a file's path in quotes",
    "deploy": "a table, [deploy]",
    "deploy.mode": '"code" or "container"',
    "deploy.extras": f"a list of some of {', '.join(get_args(Extra))}",
    "deploy.variables": 'a list of names, such as ["SHOP_TOKEN"]',
    "deploy.ready_timeout_s": "a number of seconds, up to a day",
    "deploy.trial": 'a message in quotes, or one for each agent, as in { shop = "Hello" }',
    "container": "a table, [container]",
    "container.base": "an image's name",
    "container.engine": '"docker", "podman" or "buildah"',
    "container.platform": '"linux/amd64" or "linux/arm64"',
}


def _refuse_unknown(table: object, kind: type[Struct], prefix: str) -> None:
    for key in table if isinstance(table, dict) else ():
        if key not in kind.__struct_fields__:
            by_last_word = {known.rpartition(".")[2]: known for known in _EXPECTED}
            close = difflib.get_close_matches(key.lower(), by_last_word, n=1)
            hint = (
                f"Did you mean `{by_last_word[close[0]]}`?"
                if close
                else f"The keys there are {', '.join(kind.__struct_fields__)}."
            )
            raise ValueError(f"`{prefix}{key}` is not a key. {hint}")


def _entry(folder: Path, written: str) -> Path:
    entry = (folder / written).resolve()
    if Path(written).is_absolute() or not entry.is_relative_to(folder):
        raise ValueError(f"`entry` must be a relative path inside the project, not {written!r}.")
    if not entry.is_file():
        raise ValueError(f"`entry` names {written!r}, and there is no such file.")
    return entry
