"""What comes next for a step's tool calls: refuse, run, wait, recover, defer, or ask a person."""

from collections.abc import Mapping
from typing import Literal

from outlast.core import results
from outlast.core.actions import Action, AwaitTools, End, Probe, Record, StartTools, fail
from outlast.core.events import Ended, ToolDeferred, ToolFinished, ToolStarted
from outlast.core.messages import ToolResult
from outlast.core.policy import ToolRules
from outlast.core.state import OUTCOME_UNKNOWN, Call, Turn

Tools = Mapping[str, ToolRules]


def advance(turn: Turn, tools: Tools, now: int) -> Action | None:
    """None once every call has its result."""
    running, ready, deferred, unknown = [], [], [], []
    for call in turn.batch:
        if call.state == "running":
            running.append(call)
        elif call.state == "pending":
            match _vet(turn, call, tools, now):
                case ToolResult() as refusal:
                    return Record((ToolFinished(now, refusal),))
                case ToolDeferred() as deferral:
                    deferred.append(deferral)
                case None:
                    ready.append(call)
        elif call.state == "lost":
            assert call.run
            match _recovery(call, tools.get(call.request.name)):
                case "tell_model":
                    told = ToolResult(call.id, f"The tool {call.run.why_lost}.", "error")
                    return Record((ToolFinished(now, told),))
                case "probe":
                    return Probe(call)
                case "run_again":
                    ready.append(call)
                case "ask_person":
                    unknown.append(call)

    if unknown:
        ready = [call for call in ready if call.state == "lost"]  # finish, but begin nothing
    if starting := _may_start(ready, running, tools):
        rules = ((call.id, tools[call.request.name]) for call in starting)
        return StartTools(tuple(ToolStarted(now, id, t.repeat, t.server) for id, t in rules))
    if running:
        return AwaitTools()
    if unknown:
        return fail(now, OUTCOME_UNKNOWN, _explain(unknown))
    return End(Ended(now, "completed"), tuple(deferred)) if deferred else None


def close(turn: Turn, now: int) -> tuple[ToolFinished, ...]:
    """A result for each call that has none, for a turn that will not go on."""
    return tuple(
        ToolFinished(now, results.unknown(call.id) if call.run else results.skipped(call.id))
        for call in turn.batch
        if call.state != "done"
    )


def _vet(turn: Turn, call: Call, tools: Tools, now: int) -> ToolResult | ToolDeferred | None:
    """Holds a call against today's definitions. None means that it can run."""
    name = call.request.name
    client_tools = [spec.name for spec in turn.created.options.client_tools]
    if call.deferred_to:
        return ToolDeferred(now, call.id, call.deferred_to, call.server)
    tool = tools.get(name)
    if tool is None:
        if call.run:
            return results.unknown(call.id)
        if name in client_tools and not call.approved:
            return ToolDeferred(now, call.id, "client")
        return results.no_such_tool(call.id, name, [*tools, *client_tools])
    verdict = tool.vet(call.request.arguments)
    if verdict.error:
        # An error says "this did not happen", which nobody can say of a call that ran before.
        return results.unknown(call.id) if call.run else ToolResult(call.id, verdict.error, "error")
    if verdict.needs_approval and not (call.approved or call.run):
        return ToolDeferred(now, call.id, "approver", tool.server)
    return None


def _recovery(
    call: Call, today: ToolRules | None
) -> Literal["tell_model", "probe", "run_again", "ask_person"]:
    """The table for a call with no known outcome."""
    run = call.run
    assert run
    if run.repeat == "never" or today is None or today.repeat == "never":
        return "ask_person"
    if today.vet(call.request.arguments).error:
        return "ask_person"
    if run.repeat == today.repeat == "idempotent":
        return "run_again" if run.crashed else "tell_model"
    if today.repeat != "probe" or run.repeat != "probe":
        return "ask_person"
    if not run.probed:
        return "probe"
    # Crashes have their own bound. A tool that keeps raising gets one more run, not a loop.
    return "run_again" if run.absent and (run.crashed or call.faults == 1) else "ask_person"


def _may_start(ready: list[Call], running: list[Call], tools: Tools) -> list[Call]:
    """Calls start in order, and one whose tool opts out of parallel runs is alone."""

    def alone(call: Call) -> bool:
        return not tools[call.request.name].parallel

    if any(map(alone, running)):
        return []
    starting: list[Call] = []
    for call in ready:
        if alone(call):
            return starting if starting or running else [call]
        starting.append(call)
    return starting


def _explain(unknown: list[Call]) -> str:
    causes = " ".join(f"Tool '{c.request.name}' {c.run.why_lost}." for c in unknown if c.run)
    return (
        f"{causes} Whether that took effect is unknown. Retry the turn to go on without knowing, "
        "to run it again, or to give the result that you have verified."
    )
