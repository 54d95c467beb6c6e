"""Runs one worker's tool calls and probes, and reports what becomes of them."""

import asyncio
import contextlib
import json
import logging
import math
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any

from outlast.agent import ToolContext, ToolError, Wait
from outlast.agent.context import CURRENT_CALL
from outlast.agent.tools import Returned, Runnable, Stored
from outlast.agent.waits import as_recorded
from outlast.core import attachments, results, signals
from outlast.core import events as ev
from outlast.core.children import Delegation
from outlast.core.codec import mend
from outlast.core.messages import ToolResult
from outlast.core.state import Call, Turn
from outlast.runtime.describe import confide
from outlast.runtime.environment import Environment
from outlast.runtime.model_call import QuietModelError

log = logging.getLogger("outlast.runtime")

CANCEL_WAIT_S = 1.0
PROGRESS_EVERY_S = 0.5
MAX_PROGRESS_CHARS = 1000


class ToolRun:
    """One run of a tool or of its probe. It is also the host's side of that run's context."""

    task: asyncio.Task[ToolResult | Returned | None]

    def __init__(
        self, env: Environment, call: Call, tool: Runnable, news: asyncio.Event, *, probe: bool
    ) -> None:
        self.call_id = call.id
        self.tool = tool
        self.is_probe = probe
        self.deadline = asyncio.get_running_loop().time() + tool.timeout_s
        self.has_begun = False  # it may have to wait for a thread
        self.timed_out = False
        self.given_up = False  # the log says that it is lost, but it may still return
        self.unsaid: deque[str] = deque(maxlen=1)  # the latest progress
        self.may_speak_at = 0.0
        self._env = env
        self._news = news
        self._loop = asyncio.get_running_loop()
        self._has_woken = False

    @property
    def holds_thread(self) -> bool:
        """A thread cannot be stopped, and a tool's result is still wanted."""
        return self.has_begun and self.tool.threaded and not self.is_probe

    @property
    def error(self) -> BaseException | None:
        return asyncio.CancelledError() if self.task.cancelled() else self.task.exception()

    def late_result(self, now: int) -> ev.ToolFinishedLate | None:
        """What to record if it has returned after the turn went on without it."""
        if self.is_probe or self.error:
            return None
        match self.task.result():
            case ToolResult() as result:
                return ev.ToolFinishedLate(now, result)
            case str(output):
                return ev.ToolFinishedLate(now, ToolResult(self.call_id, output))
            case Stored() as stored:
                return ev.ToolFinishedLate(now, stored.as_result(self.call_id), stored.value)
            case Wait():
                return ev.ToolFinishedLate(now, results.could_not_wait(self.call_id))
        return None

    def cancel(self) -> None:
        if not self.holds_thread:
            self.task.cancel()

    def signal_url(self, name: str) -> str:
        return self._env.signal_urls.url(self.call_id, name)

    def progress(self, text: str) -> None:
        self.unsaid.append(text)
        if not self._has_woken:
            self._has_woken = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._news.set)

    def take_progress(self, clock: float) -> str | None:
        if not (self.unsaid and (clock >= self.may_speak_at or self.task.done())):
            return None
        self._has_woken, self.may_speak_at = False, clock + PROGRESS_EVERY_S
        return signals.masked(mend(self.unsaid.pop()))[:MAX_PROGRESS_CHARS]


class ToolRuns:
    def __init__(self, env: Environment, turn: Turn, context: dict[str, Any]) -> None:
        self._env = env
        self._turn = turn
        self._context = context  # the fields of the turn's TurnContext
        self._news = asyncio.Event()
        self.runs: list[ToolRun] = []
        self.delegated: deque[tuple[str, Delegation]] = deque()  # for the worker to start

    @property
    def busy(self) -> bool:
        return any(not (run.given_up or run.is_probe) for run in self.runs)

    @property
    def probing(self) -> set[str]:
        return {run.call_id for run in self.runs if run.is_probe}

    def start(self, call: Call, tool: Runnable, *, probe: bool = False) -> None:
        run = ToolRun(self._env, call, tool, self._news, probe=probe)
        arguments = json.loads(call.request.arguments)
        ctx = ToolContext(
            **self._context, idempotency_key=call.idempotency_key, arguments=arguments, _running=run
        )
        work = self._probe(run, ctx) if probe else self._run(run, call, ctx)
        run.task = asyncio.create_task(work, context=tool.context and tool.context.copy())
        run.task.add_done_callback(lambda _: self._news.set())
        self.runs.append(run)

    def drop(self, call_ids: Collection[str]) -> None:
        """Whatever these runs still return was caused by their being stopped, and is not heard."""
        for run in [run for run in self.runs if run.call_id in call_ids]:
            self.runs.remove(run)
            run.task.cancel()
            run.task.add_done_callback(lambda done: done.cancelled() or done.exception())

    def wake(self) -> None:
        self._news.set()

    def mark_news_seen(self) -> None:
        """Called just before a decision, which takes in all but what `collect` has yet to give."""
        if not any(run.task.done() or run.unsaid for run in self.runs):
            self._news.clear()

    async def wait(self, longest_s: float = math.inf) -> None:
        """Until a run has news or is overdue, or `wake` is called."""
        loop = asyncio.get_running_loop()
        due = loop.time() + longest_s
        for run in self.runs:
            if not run.given_up:
                due = min(due, run.deadline, run.may_speak_at if run.unsaid else math.inf)
        timer = loop.call_at(due, self._news.set) if due < math.inf else None
        try:
            await self._news.wait()
        finally:
            if timer:
                timer.cancel()
        self._news.clear()

    def collect(self) -> Iterator[ev.Event]:
        """What has become of the runs since the last time."""
        clock, now = asyncio.get_running_loop().time(), self._env.now()
        for run in list(self.runs):
            text = run.take_progress(clock)
            if text is not None and not run.given_up and self._turn.format >= 2:
                yield ev.Progressed(now, run.call_id, text)
            if run.task.done():
                self.runs.remove(run)
                yield from self._ended(run, now)
            elif not run.given_up and clock >= run.deadline:
                if run.timed_out or run.holds_thread:
                    run.timed_out = run.given_up = True
                    if run.is_probe:
                        self.runs.remove(run)
                    yield from self._lost(run, now)
                else:  # once it has honoured the cancel, it has provably stopped
                    run.timed_out, run.deadline = True, clock + CANCEL_WAIT_S
                    run.cancel()

    async def _run(self, run: ToolRun, call: Call, ctx: ToolContext) -> ToolResult | Returned:
        tool = run.tool
        CURRENT_CALL.set(ctx)
        if self._env.before_call:
            await self._env.before_call(call)

        async def in_its_span() -> Returned:
            with self._env.observer.running_tool(self._turn.id, call):
                return await tool.run(ctx)

        def begin() -> Any:
            run.has_begun = True
            run.deadline = asyncio.get_running_loop().time() + tool.timeout_s
            return in_its_span()

        try:
            name = f"tool {tool.spec.name!r} of {self._turn.created.agent}"
            returned: Returned = await self._env.threads.run(name, begin, threaded=tool.threaded)
        except ToolError as error:
            return ToolResult(call.id, str(error), "error")
        return self._recordable(returned)

    async def _probe(self, run: ToolRun, ctx: ToolContext) -> Returned | None:
        tool = run.tool
        name = f"probe of {tool.spec.name!r} of {self._turn.created.agent}"
        found = await self._env.threads.run(
            name, lambda: tool.probe(ctx), threaded=tool.probe_threaded
        )
        return found and self._recordable(found)

    def _recordable(self, returned: Returned) -> Returned:
        if isinstance(returned, Stored) and returned.attachments and self._turn.format < 2:
            return attachments.noted(returned.output, attachments.LEFT_OUT)
        return returned

    def _ended(self, run: ToolRun, now: int) -> Iterator[ev.Event]:
        call_id = run.call_id
        if run.given_up:
            if late := run.late_result(now):
                yield late
        elif run.error:
            yield from self._lost(run, now)
        elif self._turn.calls[call_id].state != "done":  # a late result may have beaten a probe
            yield from filter(None, [self._outcome(call_id, run.task.result(), now)])

    def _outcome(
        self, call_id: str, returned: ToolResult | Returned | None, now: int
    ) -> ev.Event | None:
        match returned:
            case None:
                return ev.ToolProbed(now, call_id)
            case ToolResult():
                return ev.ToolFinished(now, returned)
            case str():
                return ev.ToolFinished(now, ToolResult(call_id, returned))
            case Stored(value=value, usage=usage):
                return ev.ToolFinished(now, returned.as_result(call_id), value, usage=usage)
            case _ if self._turn.format < 2:
                return ev.ToolFinished(now, results.could_not_wait(call_id))
            case Wait():
                return ev.WaitBegan(now, call_id, as_recorded(returned, now))
            case Delegation():
                self.delegated.append((call_id, returned))
                return None

    def _lost(self, run: ToolRun, now: int) -> Iterator[ev.Event]:
        call, name = self._turn.calls[run.call_id], run.tool.spec.name
        if call.state == "done":
            return
        if run.timed_out:
            why = f"did not return within {run.tool.timeout_s:g} s"
        else:
            error = run.error
            assert error
            what = f"The probe of {name}" if run.is_probe else f"Tool {name}"
            log.warning("%s raised.", what, exc_info=error, extra={"turn": self._turn.id})
            yield from confide(self._turn, error, now, call.id)
            why = f"raised {type(error).__name__}"
        if run.is_probe:
            yield ev.ToolProbed(now, call.id, f"It {why}")
        elif run.timed_out and not run.has_begun and not call.repeated_in_doubt:
            yield ev.ToolFinished(now, results.no_thread(call.id))
        else:
            stopped = (
                run.task.done() and run.tool.server is None
            )  # a server may be working on still
            if not run.timed_out and isinstance(run.error, QuietModelError):
                yield ev.ToolLost(now, call.id, why, stopped, run.error.usage)
            else:  # even an empty `usage` would be stored, and format 1 has no such field
                yield ev.ToolLost(now, call.id, why, stopped)
