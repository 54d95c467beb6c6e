"""Which environment variables a deployed host gets, and from where."""

import io
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from outlast.deploy.errors import DeployError
from outlast.deploy.manifest import Manifest
from outlast.deploy.state import Settings
from outlast.host.door import FOLDER_VARIABLE, NAME_VARIABLE

PROVIDERS = (
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_BASE_URL",
    "OLLAMA_API_KEY",
    "OLLAMA_HOST",
    "HF_TOKEN",
)
PUBLIC_URL = "OUTLAST_PUBLIC_URL"
# In a .env these are for `outlast run` and the CLI. A deployment has its own.
_NOT_PASSED = re.compile(
    r"OUTLAST_(API_KEY|DATABASE|ENDPOINT|ENV|FAULTS|HOME|HOST|OPEN|PORT|RELOAD)|PORT"
)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_HOSTED_MODEL = re.compile(r"""model\s*=\s*["'](openai|anthropic)(?:-chat)?:""")
_NETWORK = re.compile(r"(?i:(https?|no|all)_proxy)|HF_(ENDPOINT|HUB_(?!CACHE)\w+)")
_MACHINE = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LC_\w+|TZ|TMPDIR|XDG_\w+|LD_LIBRARY_PATH"
    r"|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE|HF_(HOME|\w+_CACHE)"
)


def gather(manifest: Manifest, earlier: Mapping[str, str]) -> dict[str, str]:
    """The environment wins over `.env`, and that over what was stored. `NAME=` there removes."""
    written = read_dotenv(manifest.folder / ".env")
    named = {*PROVIDERS, PUBLIC_URL, *manifest.deploy.variables}
    found = {name: value for name, value in earlier.items() if name in named} | written
    for name in named | set(written):
        found[name] = os.environ.get(name, "").strip() or found.get(name, "")
    return {
        name: value
        for name, value in sorted(found.items())
        if value and not _NOT_PASSED.fullmatch(name)
    }


def stale(manifest: Manifest, stored: Mapping[str, str]) -> list[str]:
    """The names that another `provision` would change."""
    return sorted({name for name, _ in gather(manifest, stored).items() ^ stored.items()})


def missing_key(manifest: Manifest, found: Mapping[str, str]) -> str | None:
    """The key that a hosted model named in the entry file lacks."""
    for named in _HOSTED_MODEL.findall(manifest.entry.read_text("utf-8", "replace")):
        if not {f"{named.upper()}_API_KEY", f"{named.upper()}_BASE_URL"} & found.keys():
            return f"{named.upper()}_API_KEY"
    return None


def read_dotenv(path: Path) -> dict[str, str]:
    if not path.is_file():  # some call their virtual environment .env
        return {}
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DeployError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    for entry in parse_stream(io.StringIO(text)):
        source = entry.original.string
        sound = entry.key is None or (_NAME.fullmatch(entry.key) and entry.value is not None)
        if entry.error or not sound or "\0" in source:
            line = entry.original.line + source[: -len(source.lstrip())].count("\n")
            raise DeployError(f"{path}, line {line}: write NAME=value, with any quote closed.")
    return {name: value or "" for name, value in dotenv_values(stream=io.StringIO(text)).items()}


def of_host(settings: Settings, *, host: str, port: int, data: str) -> dict[str, str]:
    """The variables of `outlast run`, with `data` as the folder that outlives releases."""
    return {
        "PYTHONUNBUFFERED": "1",
        "OUTLAST_WORKSPACES": f"{data}/workspaces",
        **default_public_url(settings, settings.url.removesuffix("/v1")),
        **settings.variables,
        "OUTLAST_HOST": host,
        "OUTLAST_PORT": str(port),
        "OUTLAST_DATABASE": settings.postgres_url or f"{data}/outlast.db",
    }


def of_door(folder: str, name: str) -> dict[str, str]:
    """Where a host finds the door, and what it is called there."""
    return {FOLDER_VARIABLE: folder, NAME_VARIABLE: name}


def default_public_url(settings: Settings, url: str) -> dict[str, str]:
    """Marked as a default, so that `outlast run` lets a Host's own setting win over it."""
    is_set = PUBLIC_URL in settings.variables
    return {} if is_set else {PUBLIC_URL: url, f"{PUBLIC_URL}_IS_DEFAULT": "1"}


def of_network() -> dict[str, str]:
    """How this machine reaches the outside. A container here needs these too."""
    return {name: value for name, value in os.environ.items() if _NETWORK.fullmatch(name)}


def of_machine() -> dict[str, str]:
    """What any program needs to run here, without the rest of the deployer's shell."""
    own = {name: value for name, value in os.environ.items() if _MACHINE.fullmatch(name)}
    return own | of_network()


def as_script(variables: Mapping[str, str]) -> str:
    """For a shell to source, which keeps the values off every command line."""
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
