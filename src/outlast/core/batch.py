"""What comes next for a turn's open calls: refuse, run, wait, recover, defer, or ask a person.

The rules are the same whether a model or a program opened them.
"""

from dataclasses import dataclass, field
from typing import Literal, assert_never

from outlast.core import results
from outlast.core.actions import (
    Action,
    AwaitTools,
    End,
    Park,
    Probe,
    Record,
    Situation,
    StartTools,
    backoff_ms,
    fail,
    is_resting,
)
from outlast.core.advice import Advice
from outlast.core.events import (
    Ended,
    Event,
    ToolBackingOff,
    ToolDeferred,
    ToolFinished,
    ToolStarted,
)
from outlast.core.messages import ToolResult
from outlast.core.policy import ToolRules, Tools
from outlast.core.state import OUTCOME_UNKNOWN, Call, Turn
from outlast.core.wait_endings import end_waits

Recovery = Literal["tell_model", "back_off", "rest", "probe", "run_again", "ask_person"]


@dataclass(slots=True)
class _Sorted:
    """The open calls, by what each needs now."""

    settled: list[Event] = field(default_factory=list)  # all that can be said at once
    to_probe: list[Call] = field(default_factory=list)
    ready: list[Call] = field(default_factory=list)
    running: list[Call] = field(default_factory=list)  # or being probed, or between two tries
    waiting: list[Call] = field(default_factory=list)
    deferred: list[ToolDeferred] = field(default_factory=list)
    unknown: list[Call] = field(default_factory=list)
    times: list[int] = field(default_factory=list)  # when to look again


def advance(turn: Turn, tools: Tools, at: Situation) -> Action | None:
    """None once every call has its result."""
    if not turn.batch:
        return None
    if ended := end_waits(turn, tools, at.now):
        return ended
    calls = _sort(turn, tools, at)
    if calls.settled:
        return Record(tuple(calls.settled))
    if calls.to_probe:
        return Probe(calls.to_probe[0])
    if calls.unknown:  # finish, but begin nothing
        calls.ready = [call for call in calls.ready if call.state == "lost"]
    if starting := [*filter(_only_waits, calls.ready), *_may_start(calls, tools, at)]:
        rules = ((call.id, tools[call.tool_key]) for call in starting)
        return StartTools(tuple(ToolStarted(at.now, id, t.repeat, t.server) for id, t in rules))
    if calls.running:
        return AwaitTools(min(calls.times, default=None))
    if calls.unknown:
        return fail(at.now, OUTCOME_UNKNOWN, _explain(calls.unknown))
    if calls.deferred and not _must_outlast_a_child(turn):
        return End(Ended(at.now, "completed"), tuple(calls.deferred))
    return Park(min(calls.times, default=None)) if calls.waiting else None


def _must_outlast_a_child(turn: Turn) -> bool:
    """An unstored turn is soon erased once it ends, and nobody could then reach its child."""
    return not turn.created.options.store and any(wait.child for _, wait in turn.waits)


def can_continue(call: Call) -> bool:
    """Whether there is a model to tell that its outcome is unknown, or a request to make again."""
    return call.spot is None or call.spot.kind == "tool" or is_request(call)


def is_request(call: Call) -> bool:
    return call.state == "pending" and call.deferred_to is not None


def close(turn: Turn, now: int) -> tuple[ToolFinished, ...]:
    """A result for each call that has none, for a turn that will not go on."""

    def result(call: Call) -> ToolResult:
        may_have_run = turn.is_held and call.could_have_acted
        return results.unknown(call.id) if may_have_run else results.stopped(call)

    return tuple(ToolFinished(now, result(call)) for call in turn.batch if call.state != "done")


def _sort(turn: Turn, tools: Tools, at: Situation) -> _Sorted:
    calls = _Sorted()
    for call in turn.batch:
        if call.state == "running" or call.id in at.probing:
            calls.running.append(call)
        elif call.spot and call.tool_key not in tools and not _needs_a_person(call):
            continue  # it lies dormant until its program's replay gets to it
        elif call.state == "waiting":
            calls.waiting.append(call)
            if call.wait and call.wait.until is not None:
                calls.times.append(call.wait.until)
        elif call.state == "lost":
            _sort_lost(turn, call, tools, at, calls)
        elif call.state == "pending":
            match _vet(turn, call, tools, at):
                case ToolResult() as refusal:
                    calls.settled.append(ToolFinished(at.now, refusal))
                case ToolDeferred() as deferral:
                    calls.deferred.append(deferral)
                case None:
                    calls.ready.append(call)
    return calls


def _needs_a_person(call: Call) -> bool:
    """Whatever its tool is today."""
    is_unknown = call.state == "lost" and call.run is not None and call.run.repeat == "never"
    return is_unknown or is_request(call)


def _sort_lost(turn: Turn, call: Call, tools: Tools, at: Situation, calls: _Sorted) -> None:
    assert call.run
    match recovery := _recovery(turn, call, tools.get(call.tool_key), at):
        case "tell_model":
            told = ToolResult(call.id, f"The tool {call.run.why_lost}.", "error")
            calls.settled.append(ToolFinished(at.now, told))
        case "back_off":
            until = at.now + round(backoff_ms(at.limits, call.faults, at.jitter))
            calls.settled.append(ToolBackingOff(at.now, call.id, until))
        case "rest":
            assert call.run.backoff
            calls.running.append(call)
            calls.times.append(call.run.backoff.until)
        case "probe":
            calls.to_probe.append(call)
        case "run_again":
            calls.ready.append(call)
        case "ask_person":
            calls.unknown.append(call)
        case _:
            assert_never(recovery)


def _vet(turn: Turn, call: Call, tools: Tools, at: Situation) -> ToolResult | ToolDeferred | None:
    """Holds a call against today's definitions. None means that it can run."""
    name = call.request.name
    if call.deferred_to:
        return ToolDeferred(at.now, call.id, call.deferred_to, call.server)
    tool = tools.get(call.tool_key)
    if tool is None:
        client_tools = [spec.name for spec in turn.created.options.client_tools]
        if call.run:
            return results.unknown(call.id)
        if name in client_tools and not call.approved:
            return ToolDeferred(at.now, call.id, "client")
        return results.no_such_tool(call.id, name, [*tools, *client_tools])
    verdict = at.vet(tool, call.request)
    if verdict.error:
        # An error says "this did not happen", which nobody can say of a call that ran before.
        return results.unknown(call.id) if call.run else ToolResult(call.id, verdict.error, "error")
    if tool.waits and turn.format < 2 and not call.run:
        return results.needs_format_2(call.id)
    if verdict.needs_approval and not (call.approved or call.run):
        meant = verdict.arguments if turn.format >= 2 else None
        return ToolDeferred(at.now, call.id, "approver", tool.server, meant)
    return None


def _recovery(turn: Turn, call: Call, today: ToolRules | None, at: Situation) -> Recovery:
    """The table for a call with no known outcome."""
    run = call.run
    assert run
    if run.repeat == "never" or today is None or today.repeat == "never":
        return "ask_person"
    if at.vet(today, call.request).error:
        return "ask_person"
    if run.repeat == today.repeat == "idempotent":
        if run.backoff:
            return "rest" if is_resting(run.backoff, at.now) else "run_again"
        if run.crashed:
            return "run_again"
        return "back_off" if call.faults <= today.retries and turn.format >= 2 else "tell_model"
    if today.repeat != "probe" or run.repeat != "probe":
        return "ask_person"
    if not run.probed:
        return "probe"
    # Crashes have their own bound. A tool that keeps raising gets one more run, not a loop.
    return "run_again" if run.absent and (run.crashed or call.faults == 1) else "ask_person"


def _only_waits(call: Call) -> bool:
    """A program's sleep or wait for a signal does no work, so it is in no other call's way."""
    return call.spot is not None and call.spot.kind == "wait"


def _may_start(calls: _Sorted, tools: Tools, at: Situation) -> list[Call]:
    """Calls start in order. One that opts out of parallel runs is alone, also as it waits."""
    if not calls.ready:
        return []

    def alone(call: Call) -> bool:
        return call.tool_key in tools and not tools[call.tool_key].parallel

    def delegates(call: Call) -> bool:
        return call.tool_key in tools and tools[call.tool_key].delegates

    ready, running, waiting = (
        [call for call in each if not _only_waits(call)]
        for each in (calls.ready, calls.running, calls.waiting)
    )
    begun = [*running, *waiting]
    # A call that was lost has had its place, and must be settled before the turn can end.
    lost = [call for call in ready if call.state == "lost"]
    if lost:
        begun = running
    if any(map(alone, begun)):
        return []
    room = at.limits.max_parallel_calls - len(running)
    room_for_children = at.limits.max_children - sum(map(delegates, begun))
    starting: list[Call] = []
    for call in lost or ready:
        if len(starting) >= room:
            break
        if alone(call):
            return starting if starting or begun else [call]
        if delegates(call):
            if room_for_children <= 0:
                continue
            room_for_children -= 1
        starting.append(call)
    return starting


def _explain(unknown: list[Call]) -> str:
    causes = dict.fromkeys(f"Tool '{c.request.name}' {c.run.why_lost}." for c in unknown if c.run)
    advice = Advice.RESOLVE_CALL if all(map(can_continue, unknown)) else Advice.RESOLVE_STEP
    return f"{' '.join(causes)} Whether that took effect is unknown. {advice}"
