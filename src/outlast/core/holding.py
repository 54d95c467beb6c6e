"""What becomes of unfinished work that comes back in a backup.

It may have gone on after the backup was taken, and nobody knows how far. So each such turn fails,
resumably, and only a caller with `resolve` can retry it or give it up. A hold is made of events
that every release knows, so none of them runs a held turn by itself.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from outlast.core import approvals, commits
from outlast.core import events as ev
from outlast.core.actions import End, fail
from outlast.core.advice import Advice
from outlast.core.batch import is_request
from outlast.core.messages import Approval, Input, ToolResult
from outlast.core.records import Conversation, Queued
from outlast.core.refusals import Refusal
from outlast.core.state import RESTORED, Turn
from outlast.core.transition import Transition

BY = "restore"

# A turn keeps the requests before it open only if its input is an answer. This one answers none.
NO_ANSWER = Approval(RESTORED, approved=False)


def ending(now: int) -> End:
    message = (
        "This turn came back in a backup. It may have gone on after the backup was taken, so its "
        f"open calls, and whatever it would do next, may have happened already. {Advice.RESTORED}"
    )
    return fail(now, RESTORED, message)


def check_not_answered(head: Turn, given: Sequence[Input]) -> None:
    """Refuses an approval or a client's result for a request that a held turn has taken over."""
    held = {call.id for call in head.batch if is_request(call)} if head.is_held else ()
    for each in given:
        if isinstance(each, Approval | ToolResult) and each.call_id in held:
            message = (
                f"The request {each.call_id} came back in a backup, and may have been answered "
                "after that was taken. Someone with the `resolve` permission must first retry "
                f"{head.id}."
            )
            raise Refusal("conflict", RESTORED, message, param="input")


def mark_queue(conversation: Conversation, now: int) -> Transition | None:
    """Only a head can fail, so `decide` holds each of these when it leaves the queue."""
    queued = tuple(each.turn_id for each in conversation.queue)
    if set(queued) <= set(conversation.restored):
        return None
    return Transition(replace(conversation, restored=queued), now)


def start_queued(conversation: Conversation, now: int) -> Transition:
    """A turn that only waits for a checkpoint starts now, so that it can be held."""
    t = Transition(replace(conversation, checkpointing=None), now).start_next()
    t.set(checkpointing=conversation.checkpointing)
    return t


def has_requests(conversation: Conversation) -> bool:
    return conversation.awaits_answers and not conversation.hidden


def take_requests(conversation: Conversation, asker: Turn, created: ev.Created) -> Transition:
    """A completed turn cannot be held, so its open requests pass to a new turn that can be."""
    queue = (Queued(created.turn_id, urgent=True), *conversation.queue)
    t = start_queued(replace(conversation, queue=queue), created.at)
    t.reservations.append(approvals.handover(asker, created.turn_id))
    return t


def has_work(conversation: Conversation) -> bool:
    """A turn with a stored stop starts nothing more, and is left to end."""
    return conversation.phase in ("running", "failed") and conversation.stop is None


def take_over(
    conversation: Conversation, turn: Turn, beginning: tuple[ev.Event, ...], now: int
) -> Transition:
    """As a worker would after a crash. `beginning` is for a turn that has not taken its place."""
    events = (*([ev.Retried(now, BY)] if turn.ending else []), ev.Claimed(now, BY), *beginning)
    if turn.created.input == (NO_ANSWER,) and not turn.forgotten_inputs:
        events = (*events, ev.Forgotten(now, BY, inputs=(0,)))
    return Transition(replace(conversation, phase="running"), now, [(turn, events)])


def hold(conversation: Conversation, turn: Turn, now: int) -> Transition:
    """Mail stays in the inbox for the retry. No hook or webhook hears of the hold."""
    t = commits.end(conversation, turn, ending(now))
    t.empty_inbox = None
    t.jobs = [job for job in t.jobs if job.follow_up.kind not in ("hook", "webhook")]
    return t
