"""A program, as a driver: a workflow, or an agent of another framework.

The worker lets the function run until it waits, and then asks `decide`, which asks this.
"""

from dataclasses import dataclass
from typing import Protocol

from outlast.core import batch, results
from outlast.core import events as ev
from outlast.core.actions import (
    Action,
    AwaitTools,
    CallModel,
    Commit,
    End,
    Park,
    Record,
    Rest,
    Situation,
    Suspend,
    fail,
)
from outlast.core.advice import Advice
from outlast.core.children import tokens_left
from outlast.core.messages import ToolCall, Value
from outlast.core.replay import Ask, Replay
from outlast.core.state import WORKFLOW_CHANGED, WORKFLOW_ERROR, Call, Turn
from outlast.core.voice import Relay, Voice

LOOK_AGAIN_MS = 50  # at a function that waits for something other than its calls
_MAX_SHOWN_CHARS = 200


class Answer(Value):
    """What a function returned."""

    text: str = ""  # to be said after all that was spoken
    output: str | None = None  # JSON
    memory: str | None = None  # JSON
    incomplete: ev.IncompleteReason | None = None


@dataclass(slots=True, frozen=True)
class Raised:
    what: str  # the exception's type
    call_ids: tuple[str, ...]  # the calls whose failures led to it
    confided: tuple[ev.Confided, ...]


class Function(Protocol):
    """The running function, as far as decisions depend on it."""

    @property
    def outcome(self) -> Answer | Raised | None: ...

    def is_idle(self) -> bool:
        """Whether only a call's result can move it on."""

    def is_quiet(self) -> bool:
        """Whether it is idle, or has asked for nothing new for a moment."""


class Program:
    writes_history = False

    def __init__(self, function: Function, replay: Replay, voice: Voice) -> None:
        self._function = function
        self._replay = replay
        self._voice = voice
        self._is_suspended = False

    def answer(self, turn: Turn, at: Situation) -> End | None:
        """Calls that run finish first, and one with no known outcome is dealt with first."""
        outcome, replay = self._function.outcome, self._replay
        if replay.was_a_chat:
            message = "A chat agent of this name began the turn. Go back to that agent, or cancel."
            return fail(at.now, WORKFLOW_CHANGED, message)
        if outcome is None or replay.unlogged or any(map(self._is_under_way, turn.batch)):
            return None
        if isinstance(outcome, Raised):
            message = f"The workflow raised {outcome.what}. The host's log has the cause."
            ending = fail(at.now, WORKFLOW_ERROR, f"{message} {Advice.FIX}").ending
            return (
                End(ending, (*outcome.confided, ev.Raised(outcome.call_ids)))
                if self._has_said_all()
                else None
            )
        if replay.unmatched:
            return self._departure(at.now)
        if not self._voice.is_silent or not turn.concluded:
            return None
        status: ev.EndStatus = "incomplete" if outcome.incomplete else "completed"
        return End(ev.Ended(at.now, status, outcome.incomplete), batch.close(turn, at.now))

    def lead(self, turn: Turn, at: Situation) -> Action | None:
        replay, outcome = self._replay, self._function.outcome
        if replay.unlogged:
            events, replay.unlogged = tuple(replay.unlogged), []
            return Record(events)
        if self._is_suspended:
            return None
        if events := self._voice.speak():
            return Record(events)
        if isinstance(outcome, Raised):
            self._begin_nothing(turn)  # its open calls pass to the retry
            return None
        if unwanted := [call for call in turn.batch if self._can_be_closed(call, outcome)]:
            return Commit(
                tuple(ev.ToolFinished(at.now, results.stopped(call)) for call in unwanted)
            )
        if outcome is None:
            return Record(events) if (events := replay.open_new_calls(at.now)) else None
        is_last = self._voice.is_silent and not any(map(self._is_under_way, turn.batch))
        if is_last and not (turn.concluded or replay.unmatched):
            return Record(
                (*self._voice.conclude(outcome.text), ev.Concluded(outcome.output, outcome.memory))
            )
        return None

    def proceed(self, turn: Turn, at: Situation, rest: Rest | None) -> Action:
        function, speaker = self._function, self._voice.speaker
        if self._is_suspended and rest:
            return rest
        if isinstance(speaker, Ask) and speaker.call_id and function.outcome is None:
            if tokens_left(turn, at.limits) != 0:
                return CallModel(0)
            if not isinstance(rest, AwaitTools):
                return End(
                    ev.Ended(at.now, "incomplete", "token_budget"), batch.close(turn, at.now)
                )
        if isinstance(rest, AwaitTools):
            return self.await_calls(turn, at.now, rest)
        has_failed = isinstance(rest, End) and rest.ending.failure
        if not has_failed and self._is_stuck_on_its_record():
            return self._departure(at.now)
        if isinstance(rest, End) and not has_failed and self._is_relaying_a_whole_answer():
            return _look_again(at.now, None)  # whoever is asked to approve should have read it
        if isinstance(rest, End) and function.is_quiet():
            return rest
        is_listening = isinstance(speaker, Relay) and speaker.is_listening
        if isinstance(rest, Park) and not is_listening and function.is_idle():
            return rest
        until = rest.until if isinstance(rest, Park) else None
        return (
            AwaitTools(until)
            if is_listening and not isinstance(rest, End)
            else _look_again(at.now, until)
        )

    def _is_relaying_a_whole_answer(self) -> bool:
        speaker = self._voice.speaker
        call = self._voice.call_of(speaker) if isinstance(speaker, Relay) else None
        return call is not None and call.state == "done"

    def _has_said_all(self) -> bool:
        return self._voice.is_silent or self._voice.speaker is not None

    def _is_under_way(self, call: Call) -> bool:
        return call.state == "running" or (call.state == "lost" and call.id in self._replay.asks)

    def _can_be_closed(self, call: Call, outcome: Answer | None) -> bool:
        if call.state == "done" or self._is_under_way(call) or call.id in self._replay.unmatched:
            return False
        return outcome is not None or self._replay.is_unwanted(call)

    def _begin_nothing(self, turn: Turn) -> None:
        for call in turn.batch:
            if not self._is_under_way(call):
                self._replay.tools.pop(call.tool_key, None)

    def _is_stuck_on_its_record(self) -> bool:
        """A call that a retry has opened again may wait ahead of calls that are still to come."""
        replay = self._replay
        if not replay.unmatched:
            return False
        cannot_go_on = (
            replay.new
            or not replay.asks
            or any(call.state != "done" for call in replay.unmatched.values())
        )
        return bool(cannot_go_on) and self._function.is_idle()

    def _departure(self, now: int) -> End:
        replay = self._replay
        departed = replay.departure()
        return End(
            fail(now, WORKFLOW_CHANGED, explain_departure(replay, departed)).ending, (departed,)
        )

    def await_calls(self, turn: Turn, now: int, rest: AwaitTools) -> Action:
        """A call that only waits for one inside it must not keep the turn from coming to rest."""
        replay = self._replay
        # After a steer, no call is opened and no result is handed over, so those count too.
        blocked = {ask.within for ask in (*replay.asks.values(), *replay.new) if ask.within}
        if self._is_suspended or not blocked:
            return rest
        asked = [call for call in turn.batch if call.id in replay.asks]
        running = [call for call in turn.batch if call.state == "running"]
        is_resting = any(call.state == "lost" and call.run and call.run.backoff for call in asked)
        if is_resting or not running or not all(call.id in blocked for call in running):
            return rest
        if not self._function.is_quiet():
            return _look_again(now, rest.until)
        self._is_suspended = True
        for call in running:
            del self._replay.tools[call.tool_key]
        return Suspend(
            tuple(call.id for call in running), tuple(_suspended(call, now) for call in running)
        )


def explain_departure(replay: Replay, departed: ev.Departed) -> str:
    recorded = _shown(next(iter(replay.unmatched.values())).request)
    asked = next(iter(replay.new), None)
    today = (
        f"calls {_shown(ToolCall('', asked.name, asked.arguments, private=asked.private))}"
        if asked
        else "makes no such call"
    )
    accept = "resolve each call that had an effect" if departed.effects else "just retry"
    return (
        f"The code has changed since this turn began. Its record has {recorded}, where today's "
        f"code {today}. Go back to the old code and retry; or to accept the new code, {accept}."
    )


def _shown(call: ToolCall) -> str:
    if call.private:
        return f"{call.name}(…)"
    cut = "…" if len(call.arguments) > _MAX_SHOWN_CHARS else ""
    return f"{call.name}({call.arguments[:_MAX_SHOWN_CHARS]}{cut})"


def _suspended(call: Call, now: int) -> ev.Event:
    if call.run and call.run.repeat == "idempotent":
        return ev.ToolSuspended(now, call.id)
    return ev.ToolLost(now, call.id, "was stopped, since a call inside it needs a person", False)


def _look_again(now: int, until: int | None) -> AwaitTools:
    return AwaitTools(min(filter(None, (until, now + LOOK_AGAIN_MS))))
