"""A worker: it holds one turn's lease, asks the core what comes next, does it, and repeats."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import assert_never

from msgspec.structs import replace

from outlast.agent.tools import Runnable
from outlast.core import actions, children, commits, results
from outlast.core import events as ev
from outlast.core.advice import Advice
from outlast.core.children import Delegation
from outlast.core.decide import decide
from outlast.core.history import Past
from outlast.core.messages import ToolCall, ToolResult
from outlast.core.policy import Limits, ToolRules, Verdict
from outlast.core.records import Conversation
from outlast.core.refusals import Refusal
from outlast.core.state import Turn
from outlast.runtime import metering, new_turns
from outlast.runtime.describe import confide
from outlast.runtime.environment import Environment
from outlast.runtime.journal import Journal, LeaseLost
from outlast.runtime.ledger import Ledger
from outlast.runtime.preparing import context_of
from outlast.runtime.screening import Screen
from outlast.runtime.tasks import Interruptions
from outlast.runtime.tenure import Tenure
from outlast.runtime.tool_runs import ToolRuns
from outlast.runtime.turn_setup import Declined
from outlast.runtime.work import Bench, work_for
from outlast.store import Lease

log = logging.getLogger("outlast.runtime")


class Worker:
    def __init__(
        self,
        env: Environment,
        ledger: Ledger,
        lease: Lease,
        conversation: Conversation,
        turn: Turn,
        lend_place: Callable[[], contextlib.AbstractContextManager[object]],
    ) -> None:
        self._env = env
        self._ledger = ledger
        self._turn = turn
        self._interruptions = Interruptions()
        meter = partial(metering.spend, env, conversation, turn)
        self._journal = Journal(ledger, turn, lease.token, self._interrupt, meter)
        self._tenure = Tenure(env, ledger, lease, conversation, self._journal, self._interrupt)
        self._budget: actions.BudgetStanding = "unchecked"
        self._past = Past()
        self._settled: Mapping[str, ToolResult] = {}
        self._verdicts: dict[str, Verdict] = {}
        self._draining = self._grace_is_over = False
        self.created = turn.created
        context = context_of(env, turn)
        self.tool_runs = ToolRuns(env, turn, context)
        self._agent = env.hosted.get(turn.created.agent)  # to stop a turn takes no agent
        self._work = work_for(
            Bench(env, ledger, self._journal, self.tool_runs, context, lend_place), self._agent
        )

    @property
    def conversation(self) -> Conversation:
        return self._tenure.conversation

    @property
    def waits_for_child(self) -> bool:
        return any(wait.child for _, wait in self._turn.waits)

    def notice(self, conversation: Conversation) -> None:
        self._tenure.notice(conversation)

    def notice_mail(self) -> None:
        """Only a hint: a turn with unread mail can neither park nor end, and so finds it then."""
        self._tenure.may_have_mail = True
        self.tool_runs.wake()

    def lose_lease(self) -> None:
        self._journal.fail(LeaseLost())

    def drain(self, *, grace_is_over: bool) -> None:
        """Begin nothing new. Once the grace is over, stop what is running too."""
        self._draining, self._grace_is_over = True, grace_is_over
        self.tool_runs.wake()
        if grace_is_over or self._turn.attempt.backoff:
            self._interruptions.interrupt()

    async def run(self, name: str, previous_id: str | None) -> bool:
        """True if the turn ended or parked, False if it is left for another. Raises LeaseLost."""
        turn = self._turn
        with self._env.observer.working(turn):
            self._journal.append([ev.Claimed(self._env.now(), name, self._env.store.sole)])
            if turn.attempt.crashes:
                await self._journal.flush()  # or a turn that kills its host would never be counted
            try:
                if previous_id and self._work.needs_past:
                    await self._read_past(previous_id)
                while turn.worker:
                    await self._step()
            finally:
                self._work.close()
        return turn.ending is not None or turn.parked

    def _interrupt(self) -> None:
        self._interruptions.interrupt()
        self.tool_runs.wake()

    async def _step(self) -> None:
        self._journal.check()
        await self._collect()
        if self._tenure.may_have_mail and self._turn.waits:
            await self._tenure.read_mail()
        if not self.conversation.stop:
            await self._work.advance()
        self._journal.check()
        if not (self._tenure.may_have_mail and self._turn.waits):
            self.tool_runs.mark_news_seen()
        situation, driver = self._situation(), self._work.driver
        action = decide(self._turn, situation, driver)
        if isinstance(action, actions.Record) and isinstance(action.events[-1], ev.CallsOpened):
            self._journal.append(action.events)  # which gives a program nothing to go on with
            action = decide(self._turn, situation, driver)
        try:
            await self._do(action)
        except Declined as declined:
            await self._fail_for(declined.__cause__ or declined, "A before_model_call hook")

    async def _do(self, action: actions.Action) -> None:
        turn, now = self._turn, self._env.now()
        self._budget = "unchecked"
        match action:
            case actions.Record(events):
                self._journal.append(events)
            case actions.Commit(events):
                await self._tenure.commit(commits.go_on(self.conversation, turn, events, now))
            case actions.Park(until):
                parked = ev.Parked(now, until)
                await self._tenure.commit(commits.park(self.conversation, turn, parked))
            case actions.End():
                await self._tenure.commit(commits.end(self.conversation, turn, action))
            case actions.Suspend(call_ids, events):
                self._work.suspend()
                self.tool_runs.drop(call_ids)
                self._journal.append(events)
            case _ if self._draining and (self._grace_is_over or not self.tool_runs.busy):
                await self._release()
            case actions.StartTools(intents) if not self._draining:
                await self._start_tools(intents)
            case actions.StartTools():
                await self._await_tools(None)
            case actions.AwaitTools(until):
                await self._await_tools(until)
            case actions.Probe(call):
                self.tool_runs.start(call, self._tool(call.id), probe=True)
            case actions.CallModel(fallback, plan) if plan:
                async with self._interruptions.interruptible():
                    await self._work.summarize(fallback, plan)
            case actions.CallModel(fallback):
                async with self._interruptions.interruptible():
                    await self._work.call_model(fallback, self._past)
            case actions.CheckBudgets():
                await self._check_budgets()
            case actions.BackOff(until):
                async with self._interruptions.interruptible():
                    await asyncio.sleep((until - now) / 1000)
            case actions.Prepare():
                await self._prepare()
            case _:
                assert_never(action)

    def _situation(self) -> actions.Situation:
        agent = self._agent
        return actions.Situation(
            now=self._env.now(),
            jitter=self._env.jitter(),
            stop=self.conversation.stop,
            past=self._past,
            limits=agent.limits if agent else Limits(),
            models=self._work.models,
            summarize_at=self._work.summarize_at,
            tools=self._work.tools,
            settled=self._settled,
            probing=self.tool_runs.probing,
            restored=self._turn.id in self.conversation.restored,
            vet=self._vet,
            budget=self._budget if self._env.budgets else "within",
        )

    # The store

    async def _check_budgets(self) -> None:
        await self._journal.flush()  # so that the turn's own last call counts
        if self.conversation.stop:
            return
        async with self._interruptions.interruptible():
            overrun = await self._ledger.patiently(metering.overrun, self._env, self.conversation)
            self._budget = overrun or "within"

    async def _release(self) -> None:
        self._journal.append([ev.Released(self._env.now())])
        await self._journal.flush()

    async def _read_past(self, previous_id: str) -> None:
        """A stop does not wait for a long history: all that it needs is the turn before."""
        histories, past = self._ledger.histories, None
        try:
            while past is None and not self._grace_is_over:
                self._journal.check()
                async with self._interruptions.interruptible():
                    if self.conversation.stop:
                        past = await self._ledger.patiently(histories.only, previous_id)
                    else:
                        past = await self._ledger.patiently(
                            histories.after, previous_id, self.conversation.id
                        )
            if past and not self._turn.began:
                self._settled = await self._ledger.patiently(self._ledger.settled, self._turn, past)
        except Refusal:
            await self._release()  # so that whoever can read it counts no crash
            raise
        if past:
            self._past = past
        else:
            await self._release()

    # Calls

    def _vet(self, tool: ToolRules, call: ToolCall) -> Verdict:
        if call.id not in self._verdicts:
            self._verdicts[call.id] = tool.vet(call.arguments)
        return self._verdicts[call.id]

    async def _start_tools(self, intents: tuple[ev.ToolStarted, ...]) -> None:
        if not await self._tenure.commit_intents(intents):
            return
        for intent in intents:
            self.tool_runs.start(self._turn.calls[intent.call_id], self._tool(intent.call_id))

    async def _await_tools(self, until: int | None) -> None:
        await self.tool_runs.wait(math.inf if until is None else (until - self._env.now()) / 1000)

    async def _collect(self) -> None:
        runs = self.tool_runs
        while (events := list(runs.collect())) or runs.delegated:
            self._journal.append(events)
            await self._journal.flush()  # a result that a crash took would be unknown
            while runs.delegated:
                await self._start_child(*runs.delegated.popleft())

    async def _start_child(self, call_id: str, delegation: Delegation) -> None:
        """One commit creates the child and logs the wait for it, so neither exists alone."""
        assert self._agent
        limits = self._agent.limits
        refusal = children.too_deep(self.conversation, call_id, limits)
        screen = Screen(self._env, [self._env.hosted[delegation.agent]], self.created.caller)
        try:
            delegation = replace(delegation, message=await screen.text("user", delegation.message))
        except Refusal as error:
            refusal = ToolResult(call_id, f"The agent did not start: {error.message}", "error")
        if result := results.skipped(call_id) if self.conversation.stop else refusal:
            self._journal.append([ev.ToolFinished(self._env.now(), result)])
            return
        await self._journal.flush()
        t = new_turns.child(self._env, self.conversation, self._turn, call_id, delegation, limits)
        await self._tenure.commit_child(t)

    def _tool(self, call_id: str) -> Runnable:
        assert self._work.tools is not None
        return self._work.tools[self._turn.calls[call_id].tool_key]

    async def _prepare(self) -> None:
        if self._agent is None:  # it was claimed for a stop that another worker has carried out
            raise LeaseLost
        try:
            async with self._interruptions.interruptible():
                await self._work.prepare(self._past)
        except Declined:
            raise
        except Exception as error:
            await self._fail_for(error, "Preparing the agent")

    async def _fail_for(self, error: BaseException, what: str) -> None:
        """Resumably. A Refusal is meant for the caller, and any other exception's text is not."""
        now, extra = self._env.now(), {"turn": self._turn.id}
        if isinstance(error, Refusal):
            code, message = error.code, error.message
        else:
            log.error("%s raised, in %r.", what, self._agent, exc_info=error, extra=extra)
            self._journal.append(confide(self._turn, error, now))
            cause = f"The host's log has the cause. {Advice.FIX}"
            code, message = "agent_error", f"{what} raised {type(error).__name__}. {cause}"
        if not self.conversation.stop:
            await self._do(actions.fail(now, code, message))
