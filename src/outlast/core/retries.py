"""A retry, and what a person decides in it about calls whose outcome is not known."""

from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec.structs import replace

from outlast.core import events as ev
from outlast.core import results
from outlast.core.batch import can_continue, is_request
from outlast.core.callers import Caller
from outlast.core.messages import ToolResult, Value
from outlast.core.records import Conversation
from outlast.core.refusals import Refusal
from outlast.core.state import Call, Turn
from outlast.core.transition import Transition


class Verified(Value):
    """The result of a call with no known outcome, as a person has found it to be."""

    result: str
    value: str | None = None  # for a program's call: as JSON that fits its type


Resolution = Literal["continue", "rerun", "failed"] | Verified


def choices(turn: Turn, call: Call) -> tuple[str, ...]:
    """The resolutions that settle one of the turn's unknown calls. "result" is a Verified."""
    always = ("rerun", "failed", "result")
    return ("continue", *always) if can_continue(call) and not turn.program.departed else always


def resolutions(turn: Turn, given: Resolution | Mapping[str, Resolution]) -> dict[str, Resolution]:
    """For each call that needs one."""
    unknown = [call.id for call in turn.unknown_calls]
    if isinstance(given, Mapping):
        if set(given) <= set(unknown):
            return {call_id: given.get(call_id, "continue") for call_id in unknown}
    elif not isinstance(given, Verified) or len(unknown) == 1:
        return dict.fromkeys(unknown, given)
    raise invalid_resolution(
        "A resolution must fit the calls whose outcome is unknown, and a result must be for "
        f"exactly one of them. They are: {', '.join(unknown) or 'none'}."
    )


def check_resumable(conversation: Conversation, turn: Turn, attempt: int | None) -> None:
    if not (conversation.head == turn.id and conversation.phase == "failed"):
        state = "was ended by a cancel or a new message" if turn.abandoned else f"is {turn.status}"
        message = f"Only a turn that has failed resumably can be retried, and this one {state}."
        raise Refusal("conflict", "not_resumable", message)
    if attempt not in (None, turn.attempt.number):
        message = f"The turn is at attempt {turn.attempt.number}, not {attempt}. Look at it again."
        raise Refusal("conflict", "not_resumable", message, param="attempt")


def check_may_retry(caller: Caller, turn: Turn, chosen: Mapping[str, Resolution]) -> None:
    # Trying the code again decides nothing, since it stops at the same calls unless it fits them.
    only_tries = turn.program.departed and all(each == "continue" for each in chosen.values())
    if turn.is_held:
        caller.require("resolve", "retry a turn that came back in a backup")
    elif chosen and not only_tries:
        caller.require("resolve", "decide about a tool call whose outcome is unknown")
    else:
        caller.require("chat", "retry a turn")


def retry(
    conversation: Conversation,
    turn: Turn,
    caller: Caller,
    now: int,
    chosen: Mapping[str, Resolution],
) -> Transition:
    """For a turn and a caller that have passed the checks above."""
    events: tuple[ev.Event, ...]
    if departed := turn.program.departed:
        events = (ev.Retried(now, caller.label, waived=tuple(_waivers(departed, chosen))),)
    else:
        rerun = tuple(call_id for call_id, choice in chosen.items() if choice == "rerun")
        # A request that came back in a backup is made again, unless the person has its outcome.
        settled = (
            _settled(turn, id, choice, now)
            for id, choice in chosen.items()
            if choice != "rerun" and not (choice == "continue" and is_request(turn.calls[id]))
        )
        events = (ev.Retried(now, caller.label, rerun), *settled)
    t = Transition(replace(conversation, phase="running"), now, [(turn, events)])
    t.tell_parent(turn)
    return t


def invalid_resolution(message: str) -> Refusal:
    return Refusal("invalid", "invalid_resolution", message, param="resolution")


def _settled(turn: Turn, call_id: str, choice: Resolution, now: int) -> ev.ToolFinished:
    if isinstance(choice, Verified):
        return ev.ToolFinished(now, ToolResult(call_id, choice.result), choice.value)
    if choice == "failed":
        return ev.ToolFinished(now, results.found_failed(call_id))
    call = turn.calls[call_id]
    if not can_continue(call):
        raise invalid_resolution(
            f"The step '{call.request.name}' has no model to tell that its outcome is unknown. "
            "Resolve it with 'rerun', with 'failed', or with the result that you have verified."
        )
    return ev.ToolFinished(now, results.unknown(call_id))


def _waivers(departed: ev.Departed, chosen: Mapping[str, Resolution]) -> Iterator[ev.Waiver]:
    yield from map(ev.Waiver, departed.harmless)
    for call_id, choice in chosen.items():
        if isinstance(choice, Verified):
            yield ev.Waiver(call_id, ToolResult(call_id, choice.result), choice.value)
        elif choice != "continue":
            yield ev.Waiver(call_id)
