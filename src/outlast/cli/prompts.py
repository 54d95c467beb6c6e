"""Every question that a lifecycle command can ask."""

import sys
from collections.abc import Callable, Mapping
from typing import Annotated, NamedTuple

import typer

from outlast.deploy import scaffold


class Prompt(NamedTuple):
    text: str
    menu: Mapping[str, str] | None = None  # each answer, and what it means


PROMPTS = {
    "name": Prompt("Name of the agent"),
    "template": Prompt("Template", scaffold.TEMPLATES),
    "provider": Prompt("Model provider", {k: v[0] for k, v in scaffold.PROVIDERS.items()}),
    "model": Prompt("Model name"),
    "url": Prompt("URL of the server"),
    "mode": Prompt("Deploy mode", scaffold.MODES),
    "rolled-back": Prompt("Make it live again?"),
    "down": Prompt("Remove all of this?"),
}

NoPrompt = Annotated[bool, typer.Option("--no-prompt", help="Never ask anything.")]


def may_ask(no_prompt: bool) -> bool:
    return not no_prompt and all(s is not None and s.isatty() for s in (sys.stdin, sys.stdout))


def ask(key: str, default: str, problem: Callable[[str], str | None] = lambda _: None) -> str:
    import questionary

    text, menu = PROMPTS[key]
    if menu:
        choices = [questionary.Choice(f"{k}: {about}", k) for k, about in menu.items()]
        question = questionary.select(text, choices, default=default)
    else:
        # The default is not put in the line, where typing would add to it.
        question = questionary.text(
            text,
            instruction=f"({default})",
            validate=lambda answer: problem(answer.strip() or default) or True,
        )
    try:
        return str(question.unsafe_ask()).strip() or default
    except EOFError:
        raise KeyboardInterrupt from None


def confirm(key: str) -> bool:
    import questionary

    try:
        return bool(questionary.confirm(PROMPTS[key].text, default=False).unsafe_ask())
    except EOFError:
        return False
