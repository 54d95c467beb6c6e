"""Changes which release serves, and goes back if the new one does not become ready."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from outlast.deploy import backups, database, door, processes, profile, releases, stranding
from outlast.deploy.code import CodeTarget
from outlast.deploy.container import BuildahTarget, EngineTarget
from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployError, DeployFailed
from outlast.deploy.kubernetes import KubernetesTarget
from outlast.deploy.manifest import Engine
from outlast.deploy.probes import refuse_busy_port
from outlast.deploy.state import Launch
from outlast.deploy.supervisor import Supervisor
from outlast.deploy.target import Progress, Target


@contextmanager
def changing(env: Environment) -> Iterator[None]:
    """Take the lock, and end what a killed command left running."""
    with env.locked():
        if env.exists:
            processes.end_tasks(env)
        try:
            yield
        finally:
            if not env.exists and not any(env.folder.iterdir()):  # refused before it began
                env.remove_folder()


def target_of(env: Environment, launch: Launch) -> Target:
    if launch.cluster:
        return KubernetesTarget(env, launch.cluster)
    return _local_target(env, env.state.releases[launch.release].engine)


def all_targets(env: Environment) -> list[Target]:
    """Every place where the record says that something may run."""
    if env.state.cluster:
        return [KubernetesTarget(env, env.state.cluster)]
    engines = {release.engine for release in env.state.releases.values()}
    return [_local_target(env, engine) for engine in engines | {None}]


def is_serving(env: Environment, launch: Launch) -> bool:
    state = env.state
    is_settled = state.live == launch and not (state.switching or state.moved or state.stopped)
    return is_settled and target_of(env, launch).is_ready(launch)


def activate(
    env: Environment,
    launch: Launch,
    progress: Progress,
    *,
    is_rollback: bool = False,
    replay: bool = False,
) -> None:
    old = env.state.live
    progress(f"Checking release {launch.release}")
    _check(env, launch, replay)
    with stranding.named(env, launch, progress) if old else nullcontext(), door.held(env):
        _make_live(env, launch, progress, is_rollback)
        Supervisor(env).await_drain(progress)


def _make_live(env: Environment, launch: Launch, progress: Progress, is_rollback: bool) -> None:
    state, old = env.state, env.state.live
    spares_old = not state.switching and _can_overlap(env, launch)
    state.switching, state.stopped = True, False
    state.switching_forward = bool(old and old.release != launch.release and not is_rollback)
    env.save()
    try:
        _switch(env, launch, progress)
    except KeyboardInterrupt:
        progress("Interrupted. Undoing the switch; a second Ctrl-C leaves it as it is.")
        progress(_restore(env, progress))
        raise
    except DeployError as error:
        raise DeployFailed(f"{error}\n{_restore(env, progress, spares_old)}") from None
    state.make_live(launch, is_rollback=is_rollback)
    state.switching = False
    env.save()


def roll_back(env: Environment, progress: Progress) -> None:
    """Run the previous release under the settings in use. A repeat does not go forward again."""
    state = env.state
    if state.live and state.switching and state.switching_forward:
        progress("Undoing a deploy that did not finish")
        state.rolled_back = True
        activate(env, state.live, progress)
    elif state.live and state.rolled_back:
        progress(f"Already rolled back to release {state.live.release}")
        if not is_serving(env, state.live):
            activate(env, state.live, progress)
    elif state.live and state.previous:
        launch = Launch(state.previous, state.live.settings, state.live.cluster)
        activate(env, launch, progress, is_rollback=True)
    else:
        raise DeployError("There is no earlier release to go back to.")
    releases.prune(env)


def _check(env: Environment, launch: Launch, replay: bool) -> None:
    """Whatever can be known while the old release still serves, so that it costs no outage."""
    state, settings, release = env.state, launch.settings, env.state.releases[launch.release]
    if settings.postgres_url and "postgres" not in release.extras:
        raise DeployError(
            f"Release {release.id} was built for SQLite. Run `{env.command('deploy')}`."
        )
    database.refuse_missing(env, settings)
    database.refuse_copied(env, settings)
    backups.check(env, launch)
    if not launch.cluster:
        keeps_port = state.live is not None and state.live.settings.port == settings.port
        refuse_busy_port(settings, is_ours=keeps_port or state.switching)
    timeout_s = release.ready_timeout_s
    with processes.task_output(env) as output:
        target_of(env, launch).check(launch, timeout_s, timeout_s if replay else 0)
        release.profile = profile.find(output()) or release.profile


def _keeps_door(env: Environment, launch: Launch) -> bool:
    return env.state.releases[launch.release].hands_over and door.is_at(env, launch.settings)


def _can_overlap(env: Environment, launch: Launch) -> bool:
    """Whether its host can start beside the one that runs, on the same port and data."""
    state, settings = env.state, launch.settings
    return (
        _keeps_door(env, launch)
        and not state.moved
        and state.live is not None
        and state.live.settings.postgres_url == settings.postgres_url
        and backups.stored_format(env, settings) == state.releases[launch.release].database_format
    )


def _switch(env: Environment, launch: Launch, progress: Progress) -> None:
    if not (launch.cluster or _can_overlap(env, launch)):
        _stop_first(env, launch, progress)
    release = env.state.releases[launch.release]
    # After the stop, so that it holds all that the old host did. Going back migrates nothing.
    if launch != env.state.live:
        backups.take_if_due(env, launch.settings, progress, next_format=release.database_format)
    progress(f"Starting release {release.id}")
    target_of(env, launch).start(launch, release.ready_timeout_s)
    env.state.moved = False


def _stop_first(env: Environment, launch: Launch, progress: Progress) -> None:
    if _keeps_door(env, launch):
        progress("Stopping the running host, which drains first. Requests wait meanwhile")
        Supervisor(env).stop_hosts()
        return
    if any(target.running() for target in all_targets(env)):
        progress("Stopping the running host, which drains first. Requests are refused meanwhile")
    for target in all_targets(env):
        target.stop()


def _restore(env: Environment, progress: Progress, was_spared: bool = False) -> str:
    """Go back to what last was ready, settings included. Returns how that went."""
    state = env.state
    try:
        with suppress(DeployFailed):  # a database that is away may come back
            if state.live:
                database.refuse_copied(env, state.live.settings)
                backups.check(env, state.live)
    except DeployError as refusal:
        return f"Nothing was rolled back. {refusal}"
    try:
        if state.live and was_spared and target_of(env, state.live).is_ready(state.live):
            progress(f"Release {state.live.release} has served all along")
        elif state.live:
            progress(f"Rolling back to release {state.live.release}")
            _switch(env, state.live, progress)
        else:
            for target in all_targets(env):
                target.stop()
    except DeployError as error:
        return f"Going back failed too. {error}\nSee `{env.command('doctor')}`."
    state.switching = False
    env.save()
    return f"Rolled back: release {state.live.release} serves." if state.live else "Nothing runs."


def _local_target(env: Environment, engine: Engine | None) -> Target:
    if engine is None:
        return CodeTarget(env)
    return BuildahTarget(env) if engine == "buildah" else EngineTarget(env, engine)
