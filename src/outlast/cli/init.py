"""`outlast init`: start a project."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from outlast.cli.output import fail, say
from outlast.cli.project import variable
from outlast.cli.prompts import NoPrompt, ask, may_ask
from outlast.deploy import scaffold
from outlast.deploy.manifest import FILE


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The project's folder.")] = Path(),
    name: Annotated[str | None, typer.Option(help="Default: the folder's name.")] = None,
    template: Annotated[
        str | None, typer.Option(metavar="|".join(scaffold.TEMPLATES), help="Default: chat.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="PROVIDER:NAME", help="Default: a small local model.")
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The server of an openai-chat: model.")
    ] = None,
    deploy_mode: Annotated[
        str | None, typer.Option(metavar="|".join(scaffold.MODES), help="Default: code.")
    ] = None,
    no_prompt: NoPrompt = False,
) -> None:
    """Start a project: a manifest, an agent and its test. No file is overwritten.

    In a terminal it asks for what the options leave open.
    """
    if name is not None and (problem := scaffold.name_problem(name)):
        fail(f"--name: {problem}")
    if model is not None and (problem := scaffold.model_problem(model)):
        fail(f"--model: {problem}")
    if base_url is not None and (problem := scaffold.url_problem(base_url)):
        fail(f"--base-url: {problem}")
    if base_url is not None and not (model or "").startswith(("openai:", "openai-chat:")):
        fail("--base-url needs a model of that server, as in --model openai-chat:NAME.")
    for flag, given, menu in (
        ("--template", template, scaffold.TEMPLATES),
        ("--deploy-mode", deploy_mode, scaffold.MODES),
    ):
        if given is not None and given not in menu:
            fail(f"{flag} is one of {', '.join(menu)}, not {given!r}.")
    if (folder / FILE).exists():
        say(f"{folder / FILE} exists, so this is a project already. Nothing was changed.")
        return

    choose = ask if may_ask(no_prompt) else _take_default
    name = name or choose("name", scaffold.name_for(folder), scaffold.name_problem)
    template = template or choose("template", "chat")
    if model is None:
        provider = choose("provider", "local")
        offered = scaffold.PROVIDERS[provider][1]
        if provider == "openai-chat":
            usual = variable(scaffold.URL_VARIABLE) or scaffold.OPENAI_URL
            base_url = choose("url", usual, scaffold.url_problem)
        model = f"{provider}:" + choose(
            "model", offered, lambda answer: scaffold.model_problem(f"{provider}:{answer}")
        )
    choices = scaffold.Choices(name, template, model, deploy_mode or choose("mode", "code"))
    try:
        written = scaffold.write(folder, choices)
    except OSError as error:
        fail(f"Cannot write {error.filename}: {error.strerror}. Name another folder.")
    for file, is_new in written.items():
        say(f"Wrote {folder / file}" if is_new else f"Kept {folder / file}, which exists")
    if base_url and base_url != scaffold.OPENAI_URL:
        _use_server(folder, base_url.rstrip("/").removesuffix("/chat/completions"))
    else:
        _suggest_key(folder, model)
    _suggest_next_steps(folder, choices)


def _take_default(
    key: str, default: str, problem: Callable[[str], str | None] = lambda _: None
) -> str:
    return default


def _use_server(folder: Path, url: str) -> None:
    name, dotenv = scaffold.URL_VARIABLE, folder / ".env"
    if scaffold.keep_url(folder, url):
        say(f"Wrote {name} to {dotenv}")
    else:
        say(f"Kept {dotenv} as it is. Set {name} there to this server's URL.")
    if (variable(name) or url).rstrip("/") != url:
        say(f"\nYour shell has another {name}, which wins over .env. Unset it.")
    if not urlsplit(url).path:
        say(f"\nMost servers' URLs end in /v1. If calls get a 404, add that in {dotenv}.")
    say(f"\nThe server is sent OPENAI_API_KEY, if your shell or {dotenv} has one.")
    _warn_unless_ignored(folder)


def _warn_unless_ignored(folder: Path) -> None:
    if ".env" not in (folder / ".gitignore").read_text(errors="replace").split():
        say("Your .gitignore does not list .env. Add it before you put a key there.")


def _suggest_key(folder: Path, model: str) -> None:
    provider = model.partition(":")[0].removesuffix("-chat")
    if provider in ("openai", "anthropic"):
        say(f"\nThe model needs {provider.upper()}_API_KEY, in your shell or in {folder / '.env'}.")
        if model.startswith("openai-chat:"):
            say(f"For a server other than OpenAI's, set {scaffold.URL_VARIABLE} there too.")
        _warn_unless_ignored(folder)


def _suggest_next_steps(folder: Path, choices: scaffold.Choices) -> None:
    if choices.model == f"local:{scaffold.PROVIDERS['local'][1]}":
        say("\nThis model (705 MB) suits a first run. Real work needs a larger one.")
    change = [] if folder.resolve() == Path.cwd() else [shlex.join(["cd", str(folder)])]
    say("\n  ".join(["\nNext:", *change, "outlast deploy", 'outlast invoke "What is 2+2?"']))
