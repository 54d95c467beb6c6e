"""The commands that change a deployment: provision, deploy, rollback, stop, start and down."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from outlast.cli.output import ExitCode, fail, say, write
from outlast.cli.prompts import NoPrompt, confirm, may_ask
from outlast.deploy import manifest
from outlast.deploy.environment import DEFAULT, Environment
from outlast.deploy.errors import DeployError, DeployFailed
from outlast.deploy.state import Launch


class Target(StrEnum):
    LOCAL = "local"
    KUBERNETES = "kubernetes"


class Engine(StrEnum):
    DOCKER = "docker"
    PODMAN = "podman"
    BUILDAH = "buildah"


Env = Annotated[
    str,
    typer.Option("--env", envvar="OUTLAST_ENV", metavar="NAME", help="The project's environment."),
]


@contextmanager
def environment(name: str) -> Iterator[Environment]:
    """The environment of the project around the working folder, with errors as exit codes."""
    try:
        yield Environment.around(Path.cwd(), name)
    except DeployFailed as error:
        fail(str(error), ExitCode.FAILED)
    except DeployError as error:
        fail(str(error))
    except BrokenPipeError:
        raise
    except OSError as error:
        fail(f"{error}. Put that right, then repeat this command.", ExitCode.FAILED)


def provision(
    env_name: Env = DEFAULT,
    database: Annotated[
        str | None,
        typer.Option(
            envvar="OUTLAST_DATABASE",
            metavar="sqlite|URL",
            help="SQLite (the first time's default), or a postgresql:// URL.",
        ),
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Where to listen. Default: 127.0.0.1.")
    ] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: a free one.")] = None,
    no_prompt: NoPrompt = False,
) -> None:
    """Create a database, an API key and a port, and store the provider's variables.

    Run it again to change any of them. What is not given stays as it is.
    """
    from outlast.deploy import provision, rollout

    with environment(env_name) as env:
        project = manifest.load(env.project)
        with rollout.changing(env):
            provision.provision(env, project, say, database_choice=database, host=host, port=port)
        live = env.state.live
        if not live or live.settings != env.state.settings:
            say(f"Provisioned. It takes effect with `{env.command('deploy')}`.")


def deploy(
    env_name: Env = DEFAULT,
    restart: Annotated[
        bool, typer.Option("--restart", help="Build nothing: start the live release again.")
    ] = False,
    engine: Annotated[
        Engine | None, typer.Option(envvar="OUTLAST_ENGINE", help="Replaces container.engine.")
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(envvar="OUTLAST_BASE", metavar="IMAGE", help="Replaces container.base."),
    ] = None,
    target: Annotated[
        Target | None, typer.Option(help="Default: the last deploy's, or local.")
    ] = None,
    replicas: Annotated[
        int | None, typer.Option(min=1, max=1000, help="Kubernetes: how many. Default: 2.")
    ] = None,
    registry: Annotated[
        str | None, typer.Option(metavar="PREFIX", help="Kubernetes: where to push the image.")
    ] = None,
    image: Annotated[
        str | None, typer.Option(metavar="NAME", help="Kubernetes: run this image; build none.")
    ] = None,
    context: Annotated[
        str | None, typer.Option(metavar="NAME", help="Kubernetes: default, kubectl's current one.")
    ] = None,
    namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Kubernetes: default, the context's.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Kubernetes: print the objects; apply nothing.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Do not check unfinished workflows against the code.")
    ] = False,
    trial_message: Annotated[
        str | None,
        typer.Option(
            "--trial",
            metavar="MESSAGE",
            help="Try a turn with this first; no tool runs. Replaces deploy.trial.",
        ),
    ] = None,
    no_trial: Annotated[bool, typer.Option("--no-trial", help="Leave out deploy.trial.")] = False,
    no_prompt: NoPrompt = False,
) -> None:
    """Build a release of the project and switch to it. One that is not ready is rolled back.

    An environment that was never provisioned is provisioned first.
    """
    from outlast.deploy import deploying, provision, rollout, trial

    where = deploying.Destination(
        kubernetes=None if target is None else target is Target.KUBERNETES,
        context=context,
        namespace=namespace,
        replicas=replicas,
        registry=registry,
        image=image,
    )
    if restart and (dry_run or where != deploying.Destination()):
        fail("--restart keeps the release where and as it is, so it takes no Kubernetes option.")
    if trial_message is not None and (no_trial or restart or not trial_message.strip()):
        fail(
            '--trial takes a message, as in --trial "Hello", and neither --no-trial nor --restart.'
        )
    began = time.monotonic()
    with environment(env_name) as env, rollout.changing(env):
        if restart:
            deploying.restart(env, say)
        else:
            project = manifest.load(env.project)
            given = {"engine": engine and engine.value, "base": base}
            chosen = replace(project.container, **{k: v for k, v in given.items() if v})
            project = replace(project, container=chosen)
            if dry_run:
                items = deploying.preview(env, project, where)
                write(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=2))
                write("\n")
                say("The Secret's values are hidden. Nothing was built or applied.")
                return

            def vet(launch: Launch) -> None:
                _warn_if_rolled_back(env, launch, may_ask(no_prompt or force))
                if not no_trial and (messages := trial_message or project.deploy.trial):
                    trial.run(env, launch, messages, say)

            provision.ensure(env, project, say)
            deploying.deploy(env, project, where, say, force=force, vet=vet)
        _announce(env, began)


def rollback(env_name: Env = DEFAULT, no_prompt: NoPrompt = False) -> None:
    """Go back to the release before this one. The database stays as it is.

    A stopped deployment stays stopped, and `start` then starts that release.
    """
    from outlast.deploy import rollout, stopping

    began = time.monotonic()
    with environment(env_name) as env, rollout.changing(env):
        if env.state.stopped:
            stopping.roll_back(env, say)
            say(stopping.notice(env))
        else:
            rollout.roll_back(env, say)
            _announce(env, began)


def stop(env_name: Env = DEFAULT, no_prompt: NoPrompt = False) -> None:
    """Drain and stop the host. Releases, variables and data stay, for `start`."""
    from outlast.deploy import rollout, stopping

    with environment(env_name) as env, rollout.changing(env):
        stopping.stop(env, say)
        say(stopping.notice(env) if env.state.live else "Nothing is deployed, and nothing runs.")


def start(env_name: Env = DEFAULT, no_prompt: NoPrompt = False) -> None:
    """Start the release that was live. Nothing is built, and the project's files are not read."""
    from outlast.deploy import rollout, stopping

    began = time.monotonic()
    with environment(env_name) as env, rollout.changing(env):
        stopping.start(env, say)
        _announce(env, began)


def down(
    env_name: Env = DEFAULT,
    force: Annotated[bool, typer.Option("--force", help="Do not ask.")] = False,
    purge: Annotated[bool, typer.Option("--purge", help="Delete the data too.")] = False,
    no_prompt: NoPrompt = False,
) -> None:
    """Stop the deployment and remove what was created for it. Data stays, unless --purge."""
    from outlast.deploy import teardown

    with environment(env_name) as env:
        if others := env.others():
            say(f"This leaves the other environments alone: {', '.join(others)}. See --env.")
        if not env.folder.exists():
            say(f"There is nothing to remove for '{env.name}'.")
            return
        with env.locked():
            if not env.exists:
                teardown.forget(env)
                say(f"There is nothing to remove for '{env.name}'.")
                return
            if doomed := teardown.inventory(env, purge=purge):
                say("\n  ".join([f"This removes, of '{env.name}':", *doomed]))
                if env.state.rolled_back and not purge:
                    say(
                        "The release that you rolled back to goes too, and the next deploy builds "
                        f"the project as it is now. `{env.command('stop')}` would keep it."
                    )
                if not (force or may_ask(no_prompt)):
                    fail("Nothing was removed, since nobody could be asked. Add --force.")
                if not (force or confirm("down")):
                    say("Nothing was removed.")
                    raise typer.Exit(ExitCode.FAILED)
            say(teardown.tear_down(env, say, purge=purge))


def _warn_if_rolled_back(env: Environment, launch: Launch, can_ask: bool) -> None:
    state, bad = env.state, env.state.rolled_back_from
    if launch.release != bad:
        # The same code gets another name with another database, base image or Outlast.
        if bad and (not state.live or (state.rolled_back and state.live.release != launch.release)):
            say(
                f"Note: release {bad} was rolled back. This deploy takes the project as it is "
                "now, so it brings that fault back unless you have mended it."
            )
        return
    say(
        f"Warning: release {launch.release} was rolled back, and the project has not changed "
        "since. This deploy makes it live again."
    )
    if can_ask and not confirm("rolled-back"):
        raise DeployFailed("Nothing was switched. Mend the project, then deploy again.")


def _announce(env: Environment, began: float) -> None:
    live = env.state.live
    assert live
    place = f"in namespace {live.cluster.namespace}" if live.cluster else f"at {live.settings.url}"
    say(f"Release {live.release} serves {place} ({time.monotonic() - began:.1f} s)")
    say(f'Try: {env.command("invoke")} "Hello"', dim=True)
