"""The commands that look at a deployment: show, releases, logs and doctor."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from outlast.cli.lifecycle import Env, environment
from outlast.cli.output import ExitCode, JsonOption, fail, say, write, write_json, write_table
from outlast.cli.prompts import NoPrompt
from outlast.deploy.environment import DEFAULT, Environment


def show(
    env_name: Env = DEFAULT,
    key: Annotated[bool, typer.Option("--key", help="Print only the API key.")] = False,
    pid: Annotated[bool, typer.Option("--pid", help="Print only the host's process id.")] = False,
    json: JsonOption = False,
    no_prompt: NoPrompt = False,
) -> None:
    """Describe the deployment: its status, address, release and database."""
    from outlast.deploy import stopping

    with environment(env_name) as env:
        if key:
            write(f"{env.state.api_key}\n")
        elif pid:
            if (found := _host_pid(env)) is None:
                fail(
                    stopping.notice(env)
                    if env.state.stopped
                    else "No host process runs here, outside a container. "
                    f"See `{env.command('show')}`."
                )
            write(f"{found}\n")
        elif json:
            write_json(_describe(env))
        else:
            for name, value in _describe(env).items():
                if value:
                    write(f"{name:<12} {', '.join(value) if isinstance(value, list) else value}\n")
            if env.state.stopped:
                say(stopping.notice(env))


def releases(
    env_name: Env = DEFAULT, json: JsonOption = False, no_prompt: NoPrompt = False
) -> None:
    """List the live release, the one that `rollback` goes to, and the last that was rolled back."""
    with environment(env_name) as env:
        rows = _releases(env) if env.exists else []
        if json:
            write_json(rows)
            return
        if rows:
            names = ("id", "status", "built", "live_since", "mode")
            head = ("RELEASE", "STATUS", "BUILT", "LIVE SINCE", "MODE")
            write_table([head, *([row[name] or "-" for name in names] for row in rows)])
        if not (rows and env.state.live):
            say(f"No release is live. Run `{env.command('deploy')}`.")


def logs(
    env_name: Env = DEFAULT,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on as it grows.")] = False,
    lines: Annotated[
        int, typer.Option("--lines", "-n", min=0, help="How far back to begin.")
    ] = 100,
    no_prompt: NoPrompt = False,
) -> None:
    """Print the end of the host's log."""
    from outlast.deploy import rollout
    from outlast.deploy.supervisor import Supervisor

    with environment(env_name) as env:
        live = env.state.live
        if not (live or (env.logs / "host.log").exists()):
            fail(f"Nothing has run, so there is no log. Run `{env.command('deploy')}`.")
        source = rollout.target_of(env, live) if live and not env.state.stopped else Supervisor(env)
        for text in source.logs(lines, follow):
            write(text)


def doctor(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[MODEL]",
            help="With --model: a model such as openai:gpt-5, or an agent's file or folder. "
            "Default: the project's models.",
        ),
    ] = None,
    model: Annotated[
        bool, typer.Option("--model", help="Check the models instead, with a few real calls.")
    ] = False,
    record: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --model: save the calls, without secrets."),
    ] = None,
    env_name: Env = DEFAULT,
    json: JsonOption = False,
    no_prompt: NoPrompt = False,
) -> None:
    """Check the project and its deployment. Exits with 1 if something needs attention."""
    if model:
        from outlast.cli.checkup import check_models

        check_models(target, record, json)
    elif target is not None or record:
        fail("Add --model to check a model. That makes a few calls to its provider.")
    else:
        _check_deployment(env_name, json)


def _check_deployment(env_name: str, json: bool) -> None:
    from outlast.deploy.doctor import examine

    findings = []
    with environment(env_name) as env:
        for finding in examine(env):
            findings.append(finding)
            if not json:
                write(
                    f"{'ok' if finding.ok else 'FAIL':<5} {finding.subject:<9} {finding.detail}\n"
                )
    if json:
        write_json([finding._asdict() for finding in findings])
    if not all(finding.ok for finding in findings):
        raise typer.Exit(ExitCode.FAILED)


def _describe(env: Environment) -> dict[str, object]:
    from outlast.deploy import database, rollout

    state, live = env.state, env.state.live
    release = state.releases[live.release] if live else None
    settings = live.settings if live else state.settings
    running = [item for target in rollout.all_targets(env) for item in target.running()]
    if state.stopped:
        status = "stopped"
    elif state.switching:
        status = "changing"
    elif live:
        status = "ready" if rollout.is_serving(env, live) else "not ready" if running else "stopped"
    else:
        status = "provisioned" if state.provisioned else "down"
    cluster = state.cluster
    return {
        "environment": env.name,
        "status": status,
        "url": f"http://{state.name}.{cluster.namespace}.svc/v1" if cluster else settings.url,
        "cluster": cluster and cluster.context,
        "release": release and release.id,
        "built": release and _time(release.created_at),
        "mode": release and ("container" if release.image else "code"),
        "engine": release and release.engine,
        "image": release and release.image,
        "previous": state.previous,
        "database": database.describe(database.location(env, settings)),
        "variables": list(settings.variables),
        "running": list(dict.fromkeys(running)),
        "pid": _host_pid(env),
        "folder": str(env.folder),
    }


def _host_pid(env: Environment) -> int | None:
    """The newest, since an earlier release's host may still be draining."""
    from outlast.deploy import processes

    live = env.state.live
    if not live or env.state.releases[live.release].image:
        return None
    hosts = processes.outermost(processes.marked(env.mark("host")))
    return max(hosts, key=lambda host: host.create_time()).pid if hosts else None


def _releases(env: Environment) -> list[dict[str, str | None]]:
    state = env.state
    live = state.live.release if state.live else None
    # Later entries win. Any other is left from a deploy that is under way or was killed.
    statuses = {
        state.rolled_back_from: "rolled back",
        state.previous: "previous",
        live: "stopped" if state.stopped else "live",
    }
    rows = []
    for name in filter(None, dict.fromkeys([*reversed(statuses), *state.releases])):
        release = state.releases.get(name)
        rows.append(
            {
                "id": name,
                "status": statuses.get(name, "unused"),
                "built": _time(release.created_at) if release else None,
                "live_since": _time(state.live_since) if name == live else None,
                "mode": ("container" if release.image else "code") if release else None,
                "image": release.image if release else None,
            }
        )
    return rows


def _time(seconds: int | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat()
