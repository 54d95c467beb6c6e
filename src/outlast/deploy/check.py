"""Run by a new release while the old one still serves: do its agents load and open, and can its
workflows resume the turns that are unfinished? If a trial is asked for, do they get through a turn?

Opening also downloads a local model, which keeps that out of the gap between the two.
"""

import asyncio
import json
import logging
import os
import sys
import time
from pathlib import Path

from outlast.core.messages import prompt
from outlast.core.parts import ModelError
from outlast.core.refusals import Refusal
from outlast.deploy import manifest, profile
from outlast.host import Host, Settings, SetupError
from outlast.host.departures import check_workflows
from outlast.host.host import reachable_agents
from outlast.host.loading import load_host, users_traceback
from outlast.host.trial import try_turn

TRIAL_VARIABLE = "OUTLAST_DEPLOY_TRIAL"
PASSED = "Trial: "


async def _open_and_close(host: Host) -> None:
    for agent in reachable_agents(host):
        await agent.open()
        await agent.aclose()


def _refuse_workspaces_in(release: Path, host: Host) -> None:
    root = Settings().workspaces or host.settings.workspaces
    is_inside = root and root.expanduser().resolve().is_relative_to(release.resolve())
    if is_inside and any(agent.workspace for agent in reachable_agents(host)):
        raise SetupError(
            f"The folder for workspaces, {root}, is inside the release and would be deleted with "
            "it. Give OUTLAST_WORKSPACES an absolute path, or leave the setting out."
        )


def _refuse_departures(host: Host, timeout_s: float) -> None:
    logging.disable(logging.WARNING)  # only the end of the output is shown
    if departures := asyncio.run(check_workflows(host, timeout_s=timeout_s)):
        for departure in departures:
            print(*str(departure).splitlines())
        raise SetupError(
            f"Unfinished workflows that this code could not resume: {len(departures)}. The "
            "environment's logs/build.log lists them all. Mend the code, let them finish, cancel "
            "them, or deploy with --force."
        )


def _takes(host: Host, agent: str, message: str) -> bool:
    try:
        host.agents[agent].check_input((prompt(message),))
    except Refusal:
        print(f"{PASSED}{agent} was left out, since its input is of another type.")
        return False
    return True


def _try_turns(host: Host, messages: str | dict[str, str], timeout_s: float) -> None:
    if isinstance(messages, str):
        messages = {agent: messages for agent in host.agents if _takes(host, agent, messages)}
    if not messages or messages.keys() - host.agents.keys():
        raise SetupError(
            "Give deploy.trial a message for some of these agents, by name: "
            f"{', '.join(host.agents) or 'none is public'}."
        )
    asyncio.run(_try_each(host, messages, time.monotonic() + timeout_s))


async def _try_each(host: Host, messages: dict[str, str], deadline: float) -> None:
    for agent, message in messages.items():
        verdict = await try_turn(host, agent, message, round(deadline - time.monotonic()))
        if not verdict.passed:
            raise SetupError(f"In the trial turn, {agent} {verdict.detail}")
        print(f"{PASSED}{agent} {verdict.detail}")


def problem_of(folder: Path, replay_s: float = 0) -> str | None:
    try:
        host = load_host(manifest.load(folder).served)
        _refuse_workspaces_in(folder, host)
        asyncio.run(_open_and_close(host))
        print(profile.line(host))
        if replay_s:
            _refuse_departures(host, replay_s)
        if trial := os.environ.get(TRIAL_VARIABLE):
            _try_turns(host, **json.loads(trial))
    except (manifest.ManifestError, SetupError, ModelError) as error:
        return str(error)
    except Exception as error:
        return users_traceback(error)
    return None


if __name__ == "__main__":
    problem = problem_of(Path(sys.argv[1]), *map(float, sys.argv[2:]))
    print(problem or "The agents load.", flush=True)
    os._exit(1 if problem else 0)  # a thread that the project started must not hold this up
