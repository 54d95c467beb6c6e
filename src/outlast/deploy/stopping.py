"""`outlast stop` and `outlast start`: releases, variables and data all stay in between."""

from contextlib import nullcontext, suppress

from outlast.deploy import backups, database, releases, rollout, stranding
from outlast.deploy.container import EngineTarget
from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployError, DeployFailed
from outlast.deploy.files import write_private
from outlast.deploy.kubernetes import KubernetesTarget
from outlast.deploy.state import Launch
from outlast.deploy.target import Progress

KEPT_LOG_LINES = 1000


def stop(env: Environment, progress: Progress) -> None:
    """The caller holds the lock. `stopped` is recorded last, so it means that nothing runs."""
    state = env.state
    serving = None if state.stopped else state.live
    if serving:
        progress("Stopping the host, which drains first")
        _keep_log(env, serving)
    with stranding.named(env, serving, progress) if serving else nullcontext():
        _stop_all(env)
        state.stopped = state.live is not None
        env.save()


def _stop_all(env: Environment) -> None:
    for target in rollout.all_targets(env):
        if isinstance(target, KubernetesTarget):
            target.scale_to_zero()  # the Service stays, and with it the address
            continue
        target.stop()
        if left := target.running():
            raise DeployFailed(f"Still there: {', '.join(left)}. Repeat this command.")


def start(env: Environment, progress: Progress) -> None:
    """What was live, under the settings that it had. The project's files are not read."""
    live, provisioned = env.state.live, env.state.settings
    if live is None:
        raise DeployError(f"There is no release to start. Run `{env.command('deploy')}`.")
    if rollout.is_serving(env, live):
        progress("It is running already")
        return
    if live.settings.postgres_url != provisioned.postgres_url:
        # After `db copy`, both databases hold the unfinished turns, and each would finish them.
        old, new = (
            database.describe(database.location(env, s)) for s in (live.settings, provisioned)
        )
        raise DeployError(
            f"Release {live.release} ran on {old}, and `provision` has since chosen {new}. "
            f"Run `{env.command('deploy')}` to move there, or provision the old database again."
        )
    if live.settings != provisioned:
        restart = env.command("deploy --restart")
        progress(f"Note: it starts with its old settings. `{restart}` applies the new ones.")
    rollout.activate(env, live, progress)


def roll_back(env: Environment, progress: Progress) -> None:
    """Choose the previous release for `start`. A stopped deployment stays stopped."""
    state, live = env.state, env.state.live
    assert live
    if state.switching and state.switching_forward:
        progress("Undoing a deploy that did not finish")
        state.rolled_back = True
    elif state.rolled_back:
        progress(f"Already rolled back to release {live.release}")
    elif state.previous:
        launch = Launch(state.previous, live.settings, live.cluster)
        backups.check(env, launch)
        state.make_live(launch, is_rollback=True)
    else:
        raise DeployError(f"There is no earlier release to go back to. {notice(env)}")
    state.switching = False
    env.save()
    releases.prune(env)


def notice(env: Environment) -> str:
    assert env.state.live
    release, start = env.state.live.release, env.command("start")
    return f"'{env.name}' is stopped. `{start}` starts release {release}."


def _keep_log(env: Environment, live: Launch) -> None:
    """A container's or a pod's log goes with it, and is often why it was stopped."""
    target = rollout.target_of(env, live)
    if isinstance(target, EngineTarget | KubernetesTarget):
        with suppress(DeployError):
            text = "".join(target.logs(KEPT_LOG_LINES, follow=False))
            env.logs.mkdir(exist_ok=True)
            write_private(env.logs / "host.log", text)
