"""Has a new release try a turn while the old one still serves. `check.py` is the other half."""

import json
from collections.abc import Mapping

from msgspec.structs import replace

from outlast.deploy import processes, rollout
from outlast.deploy.check import PASSED, TRIAL_VARIABLE
from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployError, DeployFailed
from outlast.deploy.state import Launch
from outlast.deploy.target import Progress


def run(
    env: Environment, launch: Launch, trial: str | Mapping[str, str], progress: Progress
) -> None:
    """`trial` is one message for every agent, or a message by each agent's name."""
    if launch.cluster:
        raise DeployError(
            "On Kubernetes the image does not run before its rollout, so it can try no turn. "
            "Add --no-trial."
        )
    progress(f"Trying a turn on release {launch.release}")
    timeout_s = env.state.releases[launch.release].ready_timeout_s
    # As a variable, which every target passes on, and which no list of processes shows.
    asked = {TRIAL_VARIABLE: json.dumps({"messages": trial, "timeout_s": timeout_s})}
    settings = replace(launch.settings, variables=launch.settings.variables | asked)
    target = rollout.target_of(env, launch)
    try:
        with processes.task_output(env) as output:
            target.check(replace(launch, settings=settings), 2 * timeout_s, 0)  # load, then try
            said = output()
    except DeployFailed as error:
        raise DeployFailed(
            f"{error}\nNothing was switched. Mend that, or deploy with --no-trial."
        ) from None
    for line in said.splitlines():
        if line.startswith(PASSED):
            progress(line)
