"""Removes what an environment has on record, and then looks for what is left."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from outlast.deploy import database, processes, releases, rollout
from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployError, DeployFailed
from outlast.deploy.files import draft_of, refuse_protected, remove_tree
from outlast.deploy.target import Progress


def inventory(env: Environment, *, purge: bool) -> list[str]:
    """What `tear_down` would remove, in words. Refuses if a link leads somewhere precious."""
    for path in (env.folder, *_folders(env, purge)):
        refuse_protected(path)
    state = env.state
    found = [f"build process {task.pid}" for task in processes.marked(env.mark("task"))]
    for target in rollout.all_targets(env):
        try:
            found += target.running()
        except DeployError as error:
            found.append(f"whatever runs where Outlast cannot look now: {error}")
    found += [f"image {r.image}" for r in state.releases.values() if r.engine]
    found += [f"folder {path}" for path in _folders(env, purge) if path.exists()]
    if state.settings.variables:
        found.append(f"the stored values of {', '.join(state.settings.variables)}")
    if purge:
        found += [
            f"all of Outlast's tables in {database.describe(u)}" for u in state.created_schemas
        ]
        found.append(f"the API key and the record, {env.record}")
    return list(dict.fromkeys(found))


def tear_down(env: Environment, progress: Progress, *, purge: bool) -> str:
    """Returns what stays, in words.

    Each stage is tried in full. The record keeps what failed, for the next run.
    """
    state, targets = env.state, rollout.all_targets(env)
    state.switching = True
    env.save()
    progress("Stopping what runs")
    _all_or_fail(partial(processes.end_tasks, env), *(target.stop for target in targets))
    _fail_for([f"{left} still exists" for target in targets for left in target.running()])
    state.live = state.previous = state.cluster = None
    state.switching = state.rolled_back = state.stopped = state.provisioned = False
    state.settings = replace(state.settings, variables={})
    env.save()

    progress("Removing releases, logs and data" if purge else "Removing releases and logs")
    steps = [partial(releases.remove, env, release) for release in state.releases.values()]
    steps += [partial(_remove, path) for path in _folders(env, purge)]
    _all_or_fail(*steps)
    place = database.describe(database.location(env, state.settings))
    if not purge:
        return f"It is down. The API key stays, and the data: {place}"
    try:
        tables_stay = _purge_postgres(env)
    except (DeployError, OSError) as error:
        raise _unfinished([str(error)]) from None
    forget(env)
    if tables_stay:
        return (
            f"The tables in {place} stay, since `provision` did not create them. "
            "The API key is revoked. Everything else is gone."
        )
    return "Everything is gone."


def forget(env: Environment) -> None:
    """The last step, and all there is to do if no record was ever written."""
    refuse_protected(env.folder)
    draft_of(env.record).unlink(missing_ok=True)
    others = sorted(path for path in env.folder.iterdir() if path != env.record)
    _fail_for([f"{path} is not on record, so it was not touched" for path in others])
    env.record.unlink(missing_ok=True)
    env.remove_folder()


def _folders(env: Environment, purge: bool) -> list[Path]:
    return [env.releases, env.run, env.scratch, env.cache, env.logs, *([env.data] if purge else [])]


def _remove(path: Path) -> None:
    if path.is_symlink() and path.is_dir() and any(path.iterdir()):
        raise DeployFailed(
            f"{path} is a link to {path.resolve()}, which Outlast did not create. "
            "Empty that folder, or remove the link"
        )
    remove_tree(path)


def _purge_postgres(env: Environment) -> bool:
    """Returns whether the tables in use stay."""
    state = env.state
    url = state.settings.postgres_url
    tables_stay = url is not None and url not in state.created_schemas and database.has_schema(url)
    if url and tables_stay:
        database.revoke_key(url, state.api_key)
    for created in list(state.created_schemas):
        database.drop_schema(created)
        state.created_schemas.remove(created)
        env.save()
    return tables_stay


def _all_or_fail(*steps: Callable[[], None]) -> None:
    problems = []
    for step in steps:
        try:
            step()
        except (DeployError, OSError) as error:
            problems.append(str(error))
    _fail_for(problems)


def _fail_for(problems: list[str]) -> None:
    if problems:
        raise _unfinished(problems)


def _unfinished(problems: list[str]) -> DeployFailed:
    listed = "".join(f"\n  {problem}" for problem in dict.fromkeys(problems))
    return DeployFailed(
        f"Not everything is gone:{listed}\nPut that right, then repeat this command."
    )
