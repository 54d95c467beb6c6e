"""A request for an approval is open in one place, and once it is closed it stays closed.

That place is the head of the conversation that asked, while it awaits answers. An answer also
takes reservations, by which any turn that later follows the asker learns what became of the call,
and of the other calls that went on with it.
"""

from collections.abc import Mapping

from outlast.core import events as ev
from outlast.core import ids, results
from outlast.core.answers import only_answers
from outlast.core.history import Past
from outlast.core.messages import Approval, Input, ToolResult
from outlast.core.records import Conversation, Reservation
from outlast.core.refusals import Refusal
from outlast.core.state import Turn

_DENIED = "denied"


def reservation_name(call_id: str) -> str:
    return f"approval:{call_id}"


def reservation(approval: Approval, answering_turn_id: str) -> Reservation:
    """It belongs to the turn that made the call, which outlives every turn that follows it."""
    asker = ids.turn_of(approval.call_id) or ""
    value = answering_turn_id if approval.approved else _DENIED
    return Reservation(reservation_name(approval.call_id), asker, value)


def handover_name(asker_id: str) -> str:
    return f"handover:{asker_id}"


def handover(asker: Turn, answering_turn_id: str) -> Reservation:
    """Says that all which the asker left unfinished has gone on in another turn."""
    return Reservation(handover_name(asker.id), asker.id, answering_turn_id)


def is_open(conversation: Conversation, head: Turn | None, call_id: str) -> bool:
    open_calls = head.open_calls if head and conversation.awaits_answers else ()
    return any(left.call.id == call_id for left in open_calls)


def refusal(
    conversation: Conversation, head: Turn | None, call_id: str, *, answered: bool
) -> Refusal:
    """For an approval of a request that was made, but cannot be answered here and now."""
    if answered:
        message = f"The request {call_id} has been answered already."
        return Refusal("conflict", "already_answered", message, param="input")
    call = head.calls.get(call_id) if head else None
    is_carried = call.state == "pending" if call else head and head.created.continues
    if is_carried and conversation.phase in ("running", "failed"):
        message = "The turn that answered another request has not ended. Answer this one after it."
        return Refusal("conflict", "conversation_locked", message)
    return _closed(call_id)


def check_not_reopened(
    conversation: Conversation, head: Turn | None, given: tuple[Input, ...]
) -> None:
    """A turn of nothing but a client's results would ask again for its step's approvals."""
    if head and only_answers(given, head.open_calls) and not conversation.awaits_answers:
        for left in head.open_calls:
            if left.to == "approver":
                raise _closed(left.call.id)


def unanswered_by(turn: Turn, past: Past) -> list[str]:
    """The requests left open before a turn that it does not answer, though another may have."""
    own = {each.call_id for each in turn.created.input if isinstance(each, Approval)}
    return [
        left.call.id
        for left in past.open_calls
        if left.to == "approver" and left.call.id not in own
    ]


def left_behind(turn: Turn, past: Past) -> list[str]:
    """The calls left unfinished before a turn that it closes, though they may have gone on."""
    given = turn.created.input
    moves_on = not given or not all(isinstance(each, Approval | ToolResult) for each in given)
    handed = past.handover.calls if past.handover and not turn.created.continues else ()
    return [*(unanswered_by(turn, past) if moves_on else ()), *(each.call.id for each in handed)]


def carried_on(call_id: str, answering: Turn | None) -> ToolResult:
    """Until the turn that took a call over has its result, it may still run."""
    call = answering.calls.get(call_id) if answering else None
    if call and call.result and not call.forgotten:
        return call.result
    return results.went_on_elsewhere(call_id)


def settled(call_id: str, taken: Reservation, answering: Turn | None) -> ToolResult:
    """What became of a call that a turn outside this history answered. That may be gone by now."""
    if taken.value == _DENIED:
        return results.denied(call_id, None)
    if answering is None:
        return results.answered_elsewhere(call_id)
    call = answering.calls.get(call_id)
    if call is None and answering.ending:  # it was cancelled in the queue
        return results.skipped(call_id)
    if call and call.result and not call.forgotten:
        return call.result
    return results.answered_elsewhere(call_id)


def begin(
    turn: Turn, past: Past, known: Mapping[str, ToolResult], now: int
) -> tuple[ev.Event, ...]:
    """The events by which a turn takes its place. `known` holds what `settled` gave."""
    if turn.format >= 2:
        return (ev.Began(past.previous, past.open_calls, past.handover, tuple(known.values())),)
    finished = (ev.ToolFinished(now, result) for result in known.values())
    return (ev.Began(past.previous, past.open_calls), *finished)


def _closed(call_id: str) -> Refusal:
    message = (
        f"The request {call_id} is closed: the conversation was cancelled, deleted or went on "
        "without an answer to it. Send a message to have it made again."
    )
    return Refusal("conflict", "request_closed", message, param="input")
