"""Runs one worker's tool calls and probes, and reports how each of them ended."""

import asyncio
import json
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from outlast.agent import Tool, ToolContext, ToolError
from outlast.core.events import Event, ToolFinished, ToolFinishedLate, ToolLost, ToolProbed
from outlast.core.messages import ToolResult
from outlast.core.state import Call
from outlast.runtime.describe import describe
from outlast.runtime.environment import Environment

log = logging.getLogger("outlast.runtime")

CANCEL_WAIT_S = 1.0


@dataclass(slots=True)
class ToolRun:
    call_id: str
    tool: Tool
    task: asyncio.Task[ToolResult]
    deadline: float
    timed_out: bool = False
    given_up: bool = False  # the log says that it is lost, but it may still return

    @property
    def result(self) -> ToolResult | None:
        returned = self.task.done() and not self.task.cancelled() and not self.task.exception()
        return self.task.result() if returned else None

    def cancel(self) -> None:
        if not self.tool.threaded:  # a thread cannot be stopped, and its result is still wanted
            self.task.cancel()


class ToolRuns:
    def __init__(self, env: Environment, context: dict[str, Any]) -> None:
        self._env = env
        self._context = context  # the fields of the turn's TurnContext
        self.runs: list[ToolRun] = []

    @property
    def busy(self) -> bool:
        return any(not run.given_up for run in self.runs)

    def start(self, call: Call, tool: Tool) -> None:
        deadline = asyncio.get_running_loop().time() + tool.timeout_s
        watched = self._env.observer.running_tool(self._context["turn_id"], call)
        task = asyncio.create_task(_result(tool, self._tool_context(call), watched))
        self.runs.append(ToolRun(call.id, tool, task, deadline))

    async def wait(self) -> None:
        """Until a run ends or is overdue."""
        deadline = min(run.deadline for run in self.runs if not run.given_up)
        await asyncio.wait(
            [run.task for run in self.runs],
            timeout=deadline - asyncio.get_running_loop().time(),
            return_when=asyncio.FIRST_COMPLETED,
        )

    def collect(self) -> Iterator[Event]:
        """What has become of the runs since the last time."""
        clock, now = asyncio.get_running_loop().time(), self._env.now()
        for run in list(self.runs):
            if run.task.done():
                self.runs.remove(run)
                if result := run.result:
                    yield (ToolFinishedLate if run.given_up else ToolFinished)(now, result)
                elif not run.given_up:
                    yield self._lost(run, now)
            elif not run.given_up and clock >= run.deadline:
                if run.timed_out or run.tool.threaded:
                    run.timed_out = run.given_up = True
                    yield self._lost(run, now)
                else:  # once it has honoured the cancel, it has provably stopped
                    run.timed_out, run.deadline = True, clock + CANCEL_WAIT_S
                    run.cancel()

    async def probe(self, call: Call, tool: Tool) -> Event:
        try:
            async with asyncio.timeout(tool.timeout_s):
                output = await tool.probe(self._tool_context(call))
        except Exception as error:
            self._log(f"The probe of {tool.spec.name}", error)
            return ToolProbed(self._env.now(), call.id, describe(error))
        if output is None:
            return ToolProbed(self._env.now(), call.id)
        return ToolFinished(self._env.now(), ToolResult(call.id, output))

    def _lost(self, run: ToolRun, now: int) -> ToolLost:
        if run.timed_out:
            message = f"did not return within {run.tool.timeout_s:g} s"
        else:
            error = asyncio.CancelledError() if run.task.cancelled() else run.task.exception()
            assert error
            self._log(f"Tool {run.tool.spec.name}", error)
            message = f"raised {describe(error)}"
        stopped = run.task.done() and run.tool.server is None  # a server may be working on still
        return ToolLost(now, run.call_id, message, stopped)

    def _tool_context(self, call: Call) -> ToolContext:
        arguments = json.loads(call.request.arguments)
        return ToolContext(**self._context, idempotency_key=call.id, arguments=arguments)

    def _log(self, what: str, error: BaseException) -> None:
        log.warning("%s raised.", what, exc_info=error, extra={"turn": self._context["turn_id"]})


async def _result(
    tool: Tool, ctx: ToolContext, watched: AbstractContextManager[object]
) -> ToolResult:
    call_id = ctx.idempotency_key
    try:
        with watched:
            return ToolResult(call_id, await tool.run(ctx))
    except ToolError as error:
        return ToolResult(call_id, str(error), "error")
