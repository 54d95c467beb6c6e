"""Writes the files of a new project."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

from outlast.deploy.errors import DeployError
from outlast.deploy.manifest import FILE, NAME, NAME_RULE
from outlast.deploy.variables import read_dotenv

TEMPLATES = {
    "chat": "answers questions, with no tools",
    "tools": "looks up orders, and refunds one after approval",
    "workspace": "keeps notes in a folder with checkpoints",
}
# Each provider, with what it is and the model to offer first.
PROVIDERS = {
    "local": ("a small model on this machine, no account", "ibm-granite/granite-4.0-350m"),
    "openai": ("OpenAI's Responses API", "gpt-4o-mini"),
    "openai-chat": ("any Chat Completions server", "gpt-4o-mini"),
    "anthropic": ("Anthropic's Messages API", "claude-haiku-4-5"),
    "ollama": ("an Ollama server", "llama3.2"),
}
MODES = {
    "code": "a supervised process on this machine",
    "container": "an OCI image, run with docker, podman or buildah",
}
URL_VARIABLE = "OPENAI_BASE_URL"
OPENAI_URL = "https://api.openai.com/v1"

_HOSTED_NAME = re.compile(r"[\w@/.~]([\w@/.:+=~-]*\w)?", re.ASCII)
_LOCAL_NAME = re.compile(r"[\w.-]+/[\w.-]+(:\w+)?|[./~].+|.+\.gguf")


@dataclass(frozen=True)
class Choices:
    name: str
    template: str
    model: str
    mode: str


def name_for(folder: Path) -> str:
    words = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower())
    return words.lstrip("-0123456789")[:28].rstrip("-") or "assistant"


def name_problem(name: str) -> str | None:
    return None if NAME.fullmatch(name) else f"A name is {NAME_RULE}."


def model_problem(model: str) -> str | None:
    provider, _, name = model.partition(":")
    if not (provider in PROVIDERS and name.strip() and name.isprintable()):
        return (
            "A model is written PROVIDER:NAME, such as openai:gpt-4o-mini. "
            f"The providers are {', '.join(PROVIDERS)}."
        )
    example = PROVIDERS[provider][1]
    if name.startswith(tuple(f"{each}:" for each in PROVIDERS)):
        return f"The provider is {provider} already. Give only the name, such as {example}."
    if provider != "local" and not _HOSTED_NAME.fullmatch(name):
        return f"A model's name is one word, such as {example}."
    if provider == "local" and not (_LOCAL_NAME.fullmatch(name) or os.access(name, os.F_OK)):
        return f"A local model is a .gguf file, a folder, or OWNER/REPO, such as {example}."
    return None


def url_problem(url: str) -> str | None:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = url.isprintable() and not re.search(r"""[\s'"$#\\]""", url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and is_plain:
            return None
    return "Give an http:// or https:// URL, such as http://localhost:8000/v1."


def keep_url(folder: Path, url: str) -> bool:
    """Adds it to `.env`. False if that names another server already, or cannot be added to."""
    dotenv = folder / ".env"
    try:
        if known := read_dotenv(dotenv).get(URL_VARIABLE):
            return known == url
        gap = "\n" if dotenv.exists() and dotenv.read_bytes()[-1:] not in b"\n" else ""
        dotenv.touch(mode=0o600)  # a key is likely to follow
        with dotenv.open("a", encoding="utf-8") as file:
            file.write(f"{gap}{URL_VARIABLE}={url}\n")
    except (DeployError, OSError):
        return False
    return True


def write(folder: Path, choices: Choices) -> dict[str, bool]:
    """Returns each file's name, and whether it was written: one that exists is kept."""
    is_local = choices.model.startswith("local:")
    values: dict[str, object] = {
        "name": choices.name,
        "model": json.dumps(choices.model, ensure_ascii=False),
        "mode": choices.mode,
        "ready_timeout_s": 900 if is_local else 120,  # the first start downloads the model
        # A small model wanders unless it is held to its likeliest words.
        "imports": ", ModelSettings" if is_local else "",
        "settings": "    settings=ModelSettings(temperature=0),\n" if is_local else "",
    }
    sources = {
        "agent.py": f"{choices.template}.py",
        "test_agent.py": f"{choices.template}_test.py",
        "pyproject.toml": "pyproject.toml",
        ".gitignore": "gitignore",
        FILE: FILE,  # last, so that a folder with a manifest has the rest too
    }
    if (folder / "agent.py").exists() and not _is_ours(folder, sources["agent.py"], values):
        del sources["test_agent.py"]  # it would test another agent than the one that is there
    folder.mkdir(parents=True, exist_ok=True)
    return {
        name: _create(folder / name, _render(source, values)) for name, source in sources.items()
    }


def _render(source: str, values: dict[str, object]) -> str:
    text = (files("outlast.deploy") / "templates" / f"{source}.txt").read_text("utf-8")
    return Template(text).substitute(values)


def _is_ours(folder: Path, source: str, values: dict[str, object]) -> bool:
    return (folder / "agent.py").read_bytes() == _render(source, values).encode()


def _create(path: Path, text: str) -> bool:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True
