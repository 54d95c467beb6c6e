"""What comes next in a turn. New, crashed and retried turns all get their answer here.

Stops, crash loops, calls and model faults are the same for every turn. Only what to do once they
are dealt with is left to the turn's driver. A worker asks only between actions, so a model call
that the log leaves open was interrupted.
"""

from typing import Protocol

from outlast.core import approvals, batch, budgets, faults, holding, results
from outlast.core.actions import (
    Action,
    AwaitTools,
    BackOff,
    Commit,
    End,
    Park,
    Prepare,
    Record,
    Rest,
    Situation,
    fail,
    is_resting,
)
from outlast.core.advice import Advice
from outlast.core.chat import ChatLoop
from outlast.core.events import Ended, Superseded, ToolFinished
from outlast.core.policy import Tools
from outlast.core.records import Stop
from outlast.core.state import Turn

MAX_CRASHES = 5


class Driver(Protocol):
    """What gives a turn its work."""

    writes_history: bool  # the host's rules for trimming and simplifying a history apply

    def answer(self, turn: Turn, at: Situation) -> End | None:
        """The ending, if the turn has its answer and nothing is left to do."""

    def lead(self, turn: Turn, at: Situation) -> Action | None:
        """What must come before the open calls move on, such as opening more."""

    def proceed(self, turn: Turn, at: Situation, rest: Rest | None) -> Action:
        """The next work, when no call and no fault needs attention. None: no call is open."""

    def await_calls(self, turn: Turn, now: int, rest: AwaitTools) -> Action:
        """For when running calls are to finish, and nothing else is to begin."""


CHAT_LOOP = ChatLoop()


def decide(turn: Turn, at: Situation, driver: Driver = CHAT_LOOP) -> Action:
    attempt = turn.attempt
    if not turn.began:
        return Record(approvals.begin(turn, at.past, at.settled, at.now))
    if unfinished := _unfinished_reasoning(turn):
        return Record((Superseded(unfinished),))

    answered = driver.answer(turn, at)
    # A failed turn holds up its queue, so a steer must come before a failure.
    if at.stop and (at.stop.kind == "cancel" or not answered or answered.ending.failure):
        stop = _stop(turn, at.stop, at.now)
        return driver.await_calls(turn, at.now, stop) if isinstance(stop, AwaitTools) else stop
    if answered:
        return answered
    if at.restored and attempt.number == 1:
        return holding.ending(at.now)
    if attempt.crashes >= MAX_CRASHES:
        message = f"The turn's worker was lost {attempt.crashes} times in a row with no progress."
        return fail(at.now, "crash_loop", f"{message} {Advice.SEE_LOG}")
    if attempt.provider_worked:
        return faults.interrupted_beside_provider_work(attempt.fault, at.now)

    if at.tools is None:
        return Prepare()
    work = _work(turn, at, at.tools, driver)
    allowed = budgets.guard(work, turn, at)
    if allowed is not work and isinstance(allowed, AwaitTools):
        return driver.await_calls(turn, at.now, allowed)
    return allowed


def _work(turn: Turn, at: Situation, tools: Tools, driver: Driver) -> Action:
    action = driver.lead(turn, at) or batch.advance(turn, tools, at)
    if not (action is None or isinstance(action, Rest)):
        return action
    if pause := _after_model_fault(turn, at, driver):
        # Running calls finish first, and are watched meanwhile.
        if isinstance(action, AwaitTools) and isinstance(pause, End):
            return driver.await_calls(turn, at.now, action)
        if isinstance(action, AwaitTools) and isinstance(pause, BackOff | Park):
            return AwaitTools(min(filter(None, (action.until, pause.until)), default=None))
        return pause
    return driver.proceed(turn, at, action)


def _after_model_fault(turn: Turn, at: Situation, driver: Driver) -> Action | None:
    attempt = turn.attempt
    if attempt.fault:
        return faults.after_fault(turn, attempt.fault, at, may_shorten=driver.writes_history)
    if (backoff := attempt.backoff) and is_resting(backoff, at.now):
        return Park(backoff.until) if backoff.outage else BackOff(backoff.until)
    return None


def _unfinished_reasoning(turn: Turn) -> tuple[int, ...]:
    reasoning = (item for item in turn.draft if item.kind == "reasoning")
    return tuple(item.index for item in reasoning if not (item.whole or item.superseded))


def _stop(turn: Turn, stop: Stop, now: int) -> Action:
    if stop.kind == "cancel":
        return End(Ended(now, "cancelled", by=stop.by), batch.close(turn, now))
    if any(call.state == "running" for call in turn.batch):
        stopped = tuple(ToolFinished(now, results.stopped(call)) for call, _ in turn.waits)
        return Commit(stopped) if stopped else AwaitTools()
    return End(Ended(now, "incomplete", "steered", by=stop.by), batch.close(turn, now))
