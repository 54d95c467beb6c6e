"""What a run asks of its thread: a message, answers to interrupts and calls, or another try."""

import contextlib
from dataclasses import replace

from outlast.core.answers import Answer
from outlast.core.messages import Approval, Prompt
from outlast.core.records import Conversation
from outlast.core.refusals import Refusal
from outlast.core.state import Turn
from outlast.protocols.ag_ui import children
from outlast.protocols.ag_ui.endings import QUESTION_PREFIX, questions
from outlast.protocols.ag_ui.inputs import RunInput, approval
from outlast.protocols.ag_ui.messages import ABRIDGED, PROTOCOL, RESULT_IDS
from outlast.protocols.errors import invalid
from outlast.protocols.threads import Submission, Thread, UserMessage, submit
from outlast.protocols.view import View, resumable
from outlast.runtime import Identity

# In a conversation's record: the latest run that brought no new message, and what it found.
_LAST_RUN, _FOUND = "last_run", "last_run_found"


async def carry_out(thread: Thread, run: RunInput, head: Turn | None) -> None:
    """`head` is the thread's last turn, as it stood when the request came."""
    message, latest = await _message(thread, run), await thread.latest()
    is_known = bool(message and latest and message.id == latest.message_id)
    if head and (message is None or is_known) and await _is_late_copy(thread, run, head):
        return
    submission = _submission(thread, run, head)
    resumes = is_known and any(entry.status == "resolved" for entry in run.resume)
    if message and not resumes:
        attempt = head.attempt.number if head else None
        await submit(
            thread,
            replace(submission, message=message, regenerate=True, attempt=attempt, key=run.run_id),
        )
    elif head is None:
        raise invalid("messages", "This thread has no message yet. End the list with the user's.")
    else:
        await _go_on(thread, run, head, submission)


async def _message(thread: Thread, run: RunInput) -> UserMessage | None:
    """One that came back without its attachments stands for the stored one, unless deleted."""
    message = run.new_message()
    abridged = {each.id for each in run.messages if each.metadata and ABRIDGED in each.metadata}
    if message and message.id in abridged:
        for each in await thread.rounds():
            if each.message_id == message.id:
                view = View()
                await thread.read(view, each.answer_id)
                for place, given in enumerate(each.opening.input):
                    if isinstance(given, Prompt) and place not in view.turn.forgotten_inputs:
                        return UserMessage(message.id, given, message.after)
    return message


def _submission(thread: Thread, run: RunInput, head: Turn | None) -> Submission:
    open_calls = head.open_calls if head else ()
    results = run.results({left.call.id for left in open_calls if left.to == "client"})
    # The client must name each interrupt to go on, even one that its user may not decide.
    may_deny = "approve" in thread.caller.permissions
    answers: list[Answer] = [
        approval(entry, place)
        for place, entry in enumerate(run.resume)
        if not entry.interrupt_id.startswith(QUESTION_PREFIX)
        and (may_deny or entry.status == "resolved")
    ]
    result_ids = {result.call_id: id for id, result in results.items()}
    protocol = {PROTOCOL: {RESULT_IDS: result_ids}} if results else {}
    options = run.options(protocol)
    return Submission(answers=[*answers, *results.values()], options=options)


async def _go_on(thread: Thread, run: RunInput, head: Turn, submission: Submission) -> None:
    """The client keeps its interrupts after an error, so old answers come with each new try."""
    runtime, caller = thread.runtime, thread.caller
    asked = questions(head, caller)
    answered = {answer.call_id for answer in submission.answers}
    waiting = {*asked, *(left.call.id for left in head.open_calls)} - answered
    entries = {entry.interrupt_id: entry for entry in run.resume if entry.interrupt_id in waiting}
    if resumable(head):
        await thread.retry(head)
    elif any(entry.status == "cancelled" for entry in entries.values()):
        await thread.stop()
    elif not head.ending:
        verdicts = [each for each in submission.answers if isinstance(each, Approval)]
        await children.answer(thread, await children.requests_of(thread, head), verdicts)
        for id, (_, need) in asked.items():
            if need.signal and (entry := entries.get(id)):
                await runtime.signals.send(caller, need.turn_id, need.signal, entry.payload, id)
    elif answered & {left.call.id for left in head.open_calls}:
        await submit(thread, submission)


async def _is_late_copy(thread: Thread, run: RunInput, head: Turn) -> bool:
    """A late copy of a request must not pass for the user's wish to try again.

    A run is noted before it acts, with the turn as it found it. Wherever the host stops, a copy
    then acts only if the turn is still so, which is when the first has had no effect.
    """
    assert thread.conversation
    digest = Identity.digest_of(run.run_id)
    notes = {_LAST_RUN: digest, _FOUND: f"{head.id} {head.attempt.number} {head.status}"}
    first = notes

    def note(record: Conversation) -> dict[str, object]:
        nonlocal first
        stored = record.protocol.get(PROTOCOL, {})
        first = stored if stored.get(_LAST_RUN) == digest else notes
        return {"protocol": record.protocol | {PROTOCOL: first}}

    with contextlib.suppress(Refusal):  # the conversation may be gone, or the caller only reads
        await thread.runtime.conversations.update(thread.caller, thread.conversation.id, note)
    return first != notes
