"""Tries one turn of an agent, in a database of its own, up to the first thing with an effect.

The instructions, the input hooks, the listing of tools and the model call are real. No tool or
step runs, nobody is asked to approve, and no schedule, webhook or `on_turn_end` hook starts.
"""

import asyncio
import contextlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from outlast.agent.workspace import Workspaces
from outlast.core import events as ev
from outlast.core.callers import OPERATOR
from outlast.core.messages import prompt
from outlast.core.refusals import Refusal
from outlast.core.state import Call, Turn
from outlast.host.host import Host, opened
from outlast.runtime import NewTurn, Runtime
from outlast.runtime.observer import Observer
from outlast.store import open_store

_WITHOUT_EFFECT = ("model", "wait", "child")  # a child's own calls are held in their turn


@dataclass(frozen=True)
class Verdict:
    passed: bool
    detail: str  # goes on from the agent's name


async def try_turn(host: Host, agent: str, message: str, timeout_s: float) -> Verdict:
    """The host is not started. It loses its `on_turn_end` hooks, so it must not serve later."""
    judge = _Judge()
    async with contextlib.AsyncExitStack() as exits:
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="outlast-trial-")))
        env = host._environment(open_store(str(folder / "trial.db")))
        env.schedules, env.budgets, env.tuning = {}, (), replace(env.tuning, grace_s=0)
        env.observer, env.before_call = judge, judge.hold
        if any(each.workspace for each in env.hosted.values()):
            env.workspaces = Workspaces(folder / "workspaces")
        for each in env.hosted.values():
            each.end_hooks.clear()
            await exits.enter_async_context(opened(each))
        runtime = Runtime(env)
        await runtime.start()
        exits.push_async_callback(runtime.stop)
        try:
            async with asyncio.timeout(timeout_s):
                await runtime.create(
                    NewTurn(caller=OPERATOR, input=(prompt(message),), agent=agent)
                )
                return await asyncio.shield(judge.verdict)
        except Refusal as refusal:
            return Verdict(False, f"refused the message: {refusal.message}")
        except TimeoutError:
            return Verdict(False, f"did not get through it within {timeout_s:g} s.")


class _Judge(Observer):
    """The first verdict counts, be it of the turn or of a child."""

    def __init__(self) -> None:
        self.verdict: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()

    async def hold(self, call: Call) -> None:
        if not (call.spot and call.spot.kind in _WITHOUT_EFFECT):
            self._decide(True, f"got as far as calling {call.request.name}, which was not run.")
            await asyncio.Event().wait()  # until the runtime stops

    def committed(self, turn: Turn, events: Sequence[ev.Event]) -> None:
        for event in events:
            match event:
                case ev.Ended(failure=ev.Failure(code, message)):
                    causes = "".join(f"\n{confided.text}" for confided in turn.confided[-1:])
                    self._decide(False, f"failed with {code}: {message}{causes}")
                case ev.BackingOff(outage=True):
                    self._decide(False, f"reaches no model: {turn.errors[-1].message}")
                case ev.Ended() if turn.open_calls:
                    name = turn.open_calls[0].call.name
                    self._decide(True, f"got as far as asking about {name}, which was not run.")
                case ev.Ended() if not turn.created.origin:
                    self._decide(True, "answered.")
                case ev.Parked() if not any(wait.child for _, wait in turn.waits):
                    self._decide(True, "got as far as a wait.")

    def _decide(self, passed: bool, detail: str) -> None:
        if not self.verdict.done():
            self.verdict.set_result(Verdict(passed, detail))
