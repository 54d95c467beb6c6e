"""How commands from outside move a conversation on. Each gives a Transition."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from outlast.core import batch, titles
from outlast.core import events as ev
from outlast.core.answers import only_answers
from outlast.core.callers import Caller
from outlast.core.children import answer_of, refuse_if_child
from outlast.core.records import Conversation, Queued, Stop
from outlast.core.refusals import Refusal
from outlast.core.state import Turn
from outlast.core.transition import Transition

IfBusy = Literal["reject", "queue", "steer"]


def admit(
    conversation: Conversation,
    head: Turn | None,
    created: ev.Created,
    caller: Caller,
    *,
    if_busy: IfBusy,
    answers: bool,
    max_queue: int,
) -> Transition:
    """A new message. `answers` says that it answers calls that the latest turn left open."""
    t = Transition(titles.titled(conversation, created), created.at)
    queue, phase = conversation.queue, conversation.phase
    busy = phase == "running" or bool(queue and (phase == "idle" or queue[0].urgent))
    if busy and (answers or if_busy == "reject"):
        raise _locked("Wait for it, cancel it, or set if_busy to 'queue' or 'steer'.")
    urgent = answers or if_busy != "queue"
    if len(queue) >= max_queue and (busy or not urgent):
        message = f"{len(queue)} messages already wait in this conversation. Wait, or cancel some."
        raise Refusal("overloaded", "queue_full", message)
    if phase == "failed" and urgent:
        assert head
        _abandon(t, head, caller)
    elif head and created.continues:
        t.tell_parent(head)
    elif head and urgent and (busy or phase == "awaiting"):
        t.stop_children(head, head.batch)

    steer_by = caller.label if busy and if_busy == "steer" else None
    place = sum(queued.urgent for queued in queue) if urgent else len(queue)
    entry = Queued(created.turn_id, urgent, steer_by)
    t.set(queue=(*queue[:place], entry, *queue[place:]), agent=created.agent)
    if conversation.agent not in ("", created.agent, *conversation.earlier_agents):
        t.set(earlier_agents=(*conversation.earlier_agents, conversation.agent))
    if steer_by and phase == "running" and not conversation.stop:
        t.set(stop=Stop("steer", steer_by))
    return t.start_next()


def dismiss(
    conversation: Conversation, head: Turn, created: ev.Created, caller: Caller
) -> Transition:
    """Closes the calls that wait for answers, by a turn that is cancelled as it starts."""
    if not _can_be_dismissed(conversation):
        raise nothing_to_dismiss()
    t = Transition(conversation, created.at)
    t.set(queue=(Queued(created.turn_id, urgent=True, cancel_by=caller.label), *conversation.queue))
    t.stop_children(head, head.batch)
    return t.start_next()


def cancel_must_dismiss(conversation: Conversation, turn: Turn) -> bool:
    """Whether the turn has completed, but has left something that a cancel should prevent.

    An unstored turn is cancelled when its client leaves, which it does to get the approval.
    """
    is_waiting = conversation.head == turn.id and _can_be_dismissed(conversation)
    asks = any(left.to == "approver" for left in turn.open_calls)
    return is_waiting and turn.created.options.store and (asks or bool(turn.waits))


def nothing_to_dismiss() -> Refusal:
    return _locked("Look at it again, then stop what is still waiting.")


def _can_be_dismissed(conversation: Conversation) -> bool:
    return conversation.phase == "awaiting" and not any(each.urgent for each in conversation.queue)


def check_may_stop(caller: Caller, turn: Turn) -> None:
    """For a turn that is to be left behind, or is a descendant of one that is to be stopped."""
    if turn.is_held:
        caller.require("resolve", "move on from a turn that came back in a backup")
    elif turn.unknown_calls:
        caller.require("resolve", "move on from a tool call whose outcome is unknown")


def edit(conversation: Conversation, changes: Mapping[str, object], now: int) -> Transition:
    """New values for descriptive fields."""
    refuse_if_child(conversation)
    return Transition(replace(conversation, **changes), now)


def reorder(conversation: Conversation, first: Sequence[str], now: int) -> Transition:
    """Of the plain queued turns, those in `first` go ahead, in that order."""
    refuse_if_child(conversation)
    places = {turn_id: place for place, turn_id in enumerate(first)}
    urgent = [queued for queued in conversation.queue if queued.urgent]
    plain = [queued for queued in conversation.queue if not queued.urgent]
    plain.sort(key=lambda queued: places.get(queued.turn_id, len(first)))
    return Transition(replace(conversation, queue=(*urgent, *plain)), now)


def add_note(conversation: Conversation, note: Turn, began: tuple[ev.Event, ...]) -> Transition:
    """Input that joins the history and asks for no answer."""
    refuse_if_child(conversation)
    if conversation.phase != "idle" or conversation.queue:
        raise _locked("Add items once it has ended and nothing waits for an answer.")
    t = Transition(titles.titled(conversation, note.created), note.created.at)
    t.set(head=note.id)
    t.append(note, (*began, ev.Ended(t.now, "completed")))
    return t


def forget(conversation: Conversation, turn: Turn, event: ev.Forgotten) -> Transition:
    refuse_if_child(conversation)
    # The turn that follows an asker takes its open calls over only as it begins.
    is_passing_on = conversation.asker == turn.id and any(
        left.call.id in event.calls for left in turn.open_calls
    )
    if (conversation.head == turn.id or is_passing_on) and conversation.phase != "idle":
        raise _locked("Delete its items once it has ended and nothing waits for an answer.")
    retitled = titles.without_inputs(conversation, turn, event.inputs)
    t = Transition(retitled, event.at, [(turn, (event,))])
    t.set(deletions=conversation.deletions + 1)
    return t


def cancel(conversation: Conversation, turn: Turn, caller: Caller, now: int) -> Transition:
    """Changes nothing if the turn has ended for good or is being cancelled already."""
    t = Transition(conversation, now)
    _cancel(t, turn, caller)
    return t.start_next()


def delete(
    conversation: Conversation, turn: Turn, urgent: list[Turn], caller: Caller, now: int
) -> Transition:
    """Cancels the turn. If it was the latest and is at rest, the next will not follow from it.

    `urgent` are the turns at the front of the queue, among which is any answer to its calls.
    """
    refuse_if_child(conversation)
    retitled = titles.without_inputs(conversation, turn, range(len(turn.created.input)))
    t = Transition(retitled, now, deleted=turn.id)
    _cancel(t, turn, caller)
    t.set(deletions=conversation.deletions + 1)
    t.stop_children(turn, turn.batch)  # they go with it, even if a later turn now waits for them
    if conversation.head == turn.id and conversation.phase != "running":
        t.set(head=turn.previous, phase="idle")
        for queued in urgent:
            if only_answers(queued.created.input, turn.open_calls):
                _cancel(t, queued, caller)  # those calls are gone now
    return t.start_next()


def delete_conversation(
    conversation: Conversation, head_and_queue: list[Turn], caller: Caller, now: int
) -> Transition:
    refuse_if_child(conversation)
    t = cancel_all(replace(conversation, hidden=True), head_and_queue, caller, now)
    for turn in head_and_queue:
        t.stop_children(turn, turn.batch)
    return t


def cancel_all(
    conversation: Conversation, head_and_queue: list[Turn], caller: Caller, now: int
) -> Transition:
    t = Transition(conversation, now)
    for turn in head_and_queue:
        _cancel(t, turn, caller)
    return t


def restore(conversation: Conversation, turn: Turn, now: int) -> Transition:
    """Takes the workspace back to a turn's checkpoint, by a job that the next turn waits for."""
    refuse_if_child(conversation)
    busy = conversation.phase in ("running", "failed") or conversation.checkpointing
    if busy or turn.ending is None:
        raise _locked("Wait for it or cancel it, then restore.")
    t = Transition(conversation, now)
    occasion = f"version{conversation.version}"
    t.add_job(turn, ev.FollowUp("restore"), occasion, turn.ending.status)
    return t


def _cancel(t: Transition, turn: Turn, caller: Caller) -> None:
    conversation = t.conversation
    if any(queued.turn_id == turn.id and queued.cancel_by for queued in conversation.queue):
        return  # it is cancelled as it starts, and without it the requests would be open again
    others = tuple(queued for queued in conversation.queue if queued.turn_id != turn.id)
    phase = conversation.phase if conversation.head == turn.id else None
    if others != conversation.queue:
        t.set(queue=others)
        t.append(turn, (ev.Ended(t.now, "cancelled", by=caller.label),))
        t.follow_up(turn, "cancelled", final=True)
    elif phase == "failed":
        _abandon(t, turn, caller)
    elif phase == "running" and not (conversation.stop and conversation.stop.kind == "cancel"):
        t.set(stop=Stop("cancel", caller.label))
        t.stop_children(turn, turn.batch)


def _abandon(t: Transition, turn: Turn, caller: Caller) -> None:
    check_may_stop(caller, turn)
    t.append(turn, (*batch.close(turn, t.now), ev.Abandoned(t.now, caller.label)))
    t.set(phase="idle")
    t.follow_up(turn, "failed", final=True)
    if turn.ending:  # or it was retried after the record was read, and this commit will conflict
        t.tell_parent(turn, answer=answer_of(turn, turn.ending))


def _locked(next_step: str) -> Refusal:
    message = f"This conversation is busy with another turn. {next_step}"
    return Refusal("conflict", "conversation_locked", message)
