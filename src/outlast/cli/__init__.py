"""The `outlast` command. Only the module of the command that was named is imported."""

import pkgutil
import sys
from collections.abc import Container
from typing import Annotated

import typer

__all__ = ["main"]

# A function is a command; a Typer is a group of them.
COMMANDS = {
    "run": ("outlast.cli.run:run", "Serve the agents of a file or project."),
    "invoke": ("outlast.cli.invoke:invoke", "Send a message to an agent and stream the answer."),
    "responses": ("outlast.cli.responses:app", "List, show, follow, cancel, retry or approve."),
    "checkpoints": ("outlast.cli.checkpoints:app", "See or undo what turns did to a workspace."),
    "schedules": ("outlast.cli.schedules:app", "See when schedules run, or run one now."),
    "erase": ("outlast.cli.erase:erase", "Erase all that an owner has."),
    "usage": ("outlast.cli.usage:usage", "Show tokens and their cost."),
    "drill": ("outlast.cli.drill:drill", "Prove an agent against crashes and provider faults."),
    "init": ("outlast.cli.init:init", "Start a project."),
    "provision": ("outlast.cli.lifecycle:provision", "Create a database, an API key and a port."),
    "deploy": ("outlast.cli.lifecycle:deploy", "Build a release and switch to it."),
    "show": ("outlast.cli.status:show", "Describe the deployment."),
    "logs": ("outlast.cli.status:logs", "Print the deployment's log."),
    "rollback": ("outlast.cli.lifecycle:rollback", "Go back to the previous release."),
    "releases": ("outlast.cli.status:releases", "List the releases that are kept."),
    "stop": ("outlast.cli.lifecycle:stop", "Stop the host, and keep everything."),
    "start": ("outlast.cli.lifecycle:start", "Start the live release again."),
    "doctor": ("outlast.cli.status:doctor", "Check the project and its deployment."),
    "down": ("outlast.cli.lifecycle:down", "Remove the deployment."),
    "keys": ("outlast.cli.keys:app", "Manage API keys."),
    "db": ("outlast.cli.db:app", "Look after the database."),
}


def main() -> None:
    if sys.stdout is None:
        print("Error: stdout is closed. To discard it, send it to /dev/null.", file=sys.stderr)
        sys.exit(2)
    named = [word for word in sys.argv[1:] if not word.startswith("-")][:1]
    try:
        build_app(load=named)(prog_name="outlast")
    except KeyboardInterrupt:  # Typer covers the command itself, but not its import
        sys.exit(130)


def build_app(load: Container[str] = COMMANDS) -> typer.Typer:
    """The command tree. A command that is not in `load` has only its name and summary."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,  # Rich would double the time that --help takes
        pretty_exceptions_enable=False,  # they can print local variables, and so keys
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_outlast)
    for name, (target, summary) in COMMANDS.items():
        command = pkgutil.resolve_name(target) if name in load else lambda: None
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, short_help=summary, no_args_is_help=True)
        else:
            app.command(name, short_help=summary)(command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"outlast {version('outlast')}")
        raise typer.Exit


def _outlast(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """A self-hosted, durable host for AI agents."""
