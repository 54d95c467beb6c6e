"""Checks a project and its deployment, and says what to do about each fault. Changes nothing."""

import asyncio
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from outlast.deploy import (
    archive,
    database,
    engines,
    failures,
    manifest,
    releases,
    rollout,
    stopping,
    variables,
)
from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployError
from outlast.deploy.probes import status_of
from outlast.store import StoreError, open_store
from outlast.store.migrations import FORMAT

MIN_FREE_BYTES = 500 * 2**20


class Finding(NamedTuple):
    subject: str
    ok: bool
    detail: str


def examine(env: Environment) -> Iterator[Finding]:
    checks: dict[str, Callable[[Environment], str]] = {"project": _project, "disk": _disk}
    if env.exists:
        checks |= {"secrets": _secrets, "database": _database, "host": _host}
    else:
        checks |= {"host": lambda env: f"not deployed; `{env.command('deploy')}` does that"}
    for subject, check in checks.items():
        try:
            yield Finding(subject, True, check(env))
        except (DeployError, OSError) as error:
            yield Finding(subject, False, str(error))
    if env.exists and env.state.live:
        with suppress(StoreError):  # which the check of the database has reported
            yield from _turns(env)


def _project(env: Environment) -> str:
    project = manifest.load(env.project)
    files = archive.select(project)
    found = variables.gather(project, env.state.settings.variables if env.exists else {})
    if missing := [name for name in project.deploy.variables if name not in found]:
        raise DeployError(f"{', '.join(missing)} is not set. Put it in .env or the environment.")
    if absent := variables.missing_key(project, found):
        raise DeployError(f"The agent's model needs {absent}. Put it in .env or the environment.")
    detail = f"{project.name}, {len(files)} files, {project.deploy.mode} mode"
    if project.deploy.mode == "container":
        detail += f" with {engines.choose(project.container.engine)}"
    return detail


def _disk(env: Environment) -> str:
    free = shutil.disk_usage(env.project).free
    if free < MIN_FREE_BYTES:
        raise DeployError(f"Only {free // 2**20} MiB are free. Make room for releases and turns.")
    return f"{free / 2**30:.1f} GiB free"


def _secrets(env: Environment) -> str:
    for path, mode in ((env.folder, 700), (env.record, 600)):
        if path.stat().st_mode & 0o077:
            raise DeployError(f"Other users can read {path}. Give it mode {mode}.")
    if not env.state.provisioned:
        return f"not provisioned; `{env.command('provision')}` does that"
    if stale := variables.stale(manifest.load(env.project), env.state.settings.variables):
        return f"private; `{env.command('provision')}` would change {', '.join(stale)}"
    return "private and up to date"


def _database(env: Environment) -> str:
    database.refuse_missing(env, env.state.settings)
    return database.describe(database.location(env, env.state.settings))


def _turns(env: Environment) -> Iterator[Finding]:
    """Under the live release alone, so a deploy or a rollback that mends an agent clears it."""
    assert env.state.live
    location = database.location(env, env.state.live.settings)
    if asyncio.run(open_store(location).migrated_format()) != FORMAT:
        return  # another version of Outlast made the release
    records = asyncio.run(failures.recent(location, since_s=env.state.live_since or 0))
    if not any(record.failures for record in records):
        yield Finding("turns", True, "none has failed under this release in the last hour")
    for record in (record for record in records if record.failures):
        counts = record.failures.most_common()
        causes = ", ".join(f"{count} with {cause}" for cause, count in counts)
        listing = ["responses", "list", "--agent", record.agent, "--cause", counts[0][0]]
        yield Finding(
            "turns",
            not record.is_failing,
            f"{record.agent}: {record.failures.total()} of its last {len(record.causes)} failed "
            f"({causes}). See `{env.command(shlex.join(listing))}`.",
        )


def _host(env: Environment) -> str:
    state, again = env.state, f"`{env.command('deploy')}`"
    restart = f"`{env.command('deploy --restart')}`"
    if state.stopped:
        raise DeployError(stopping.notice(env))
    if state.switching:
        raise DeployError(f"A command is at work, or was interrupted. Repeat it, or run {again}.")
    if not (live := state.live):
        return f"not deployed; {again} does that"
    if not releases.is_present(env, state.releases[live.release]):
        raise DeployError(f"Release {live.release} has lost its Python or its image. Run {again}.")
    if state.moved:
        raise DeployError(f"The project has moved, and the host has its old paths. Run {restart}.")
    if not rollout.is_serving(env, live):
        raise DeployError(
            f"Release {live.release} is not ready, or not supervised. "
            f"Read `{env.command('logs')}`, then run {restart}."
        )
    if not live.cluster and status_of(live.settings, "/v1/me", state.api_key) != 200:
        raise DeployError(f"The host refuses the stored key. Run `{env.command('provision')}`.")
    waiting = "" if live.settings == state.settings else f"; {restart} applies the new settings"
    return f"release {live.release} is ready{waiting}"
