"""Finds the deployment of the project around the working folder."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from outlast.cli.output import fail

if TYPE_CHECKING:
    from outlast.deploy.environment import Environment

EnvOption = Annotated[
    str | None,
    typer.Option("--env", metavar="NAME", help="The project's environment. Default: OUTLAST_ENV."),
]


def find_environment(name: str | None, *, even_down: bool = False) -> "Environment | None":
    """The one that is named, which must be on record. Else the default one, if it is deployed."""
    from outlast.deploy import manifest
    from outlast.deploy.environment import DEFAULT, Environment
    from outlast.deploy.errors import DeployError

    name = variable("OUTLAST_ENV") if name is None else name
    try:
        if name is None and not manifest.find(Path.cwd()):
            return None
        env = Environment.around(Path.cwd(), DEFAULT if name is None else name)
        if name is None and not env.exists:
            return None
        return env if env.state.live or name or even_down else None
    except DeployError as error:
        fail(str(error))
    except OSError as error:
        fail(f"Cannot look for a deployment here: {error}. Change to another folder.")


def variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None
