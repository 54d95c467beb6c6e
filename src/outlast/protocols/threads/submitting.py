"""A client's messages as one command: a message, an edit, answers, a retry, or nothing new."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from outlast.agent.workflows import Workflow
from outlast.core import regenerating
from outlast.core.answers import Answer, check_permissions
from outlast.core.events import Options
from outlast.core.fold import fold
from outlast.core.messages import Approval, Input, Prompt, Text
from outlast.core.refusals import Refusal
from outlast.core.state import Turn
from outlast.protocols.errors import invalid
from outlast.protocols.threads.rounds import PROTOCOL, Notes, Round
from outlast.protocols.threads.thread import Thread
from outlast.protocols.view import creation
from outlast.runtime import Identity, NewTurn
from outlast.runtime.screening import Screen


@dataclass(frozen=True)
class UserMessage:
    id: str
    prompt: Prompt
    after: str | None = None  # the id of the user's message before it, if the client sent that


@dataclass(frozen=True, kw_only=True)
class Submission:
    message: UserMessage | None = None  # the client's last message, if that is the user's
    answers: Sequence[Answer] = ()  # those to calls that are no longer open are ignored
    options: Options = field(default_factory=Options)
    regenerate: bool = False  # if the thread has this very message, answer it again
    replaces: str | None = None  # but only while its answer has this id
    attempt: int | None = None  # and a failed answer only while it is at this attempt
    key: str | None = None  # the same in each copy of one request


@dataclass(frozen=True)
class Submitted:
    """The round to show. The client has seen the first `seen` of its turns."""

    round: Round
    seen: int = 0


async def submit(thread: Thread, submission: Submission) -> Submitted:
    if submission.message is None:
        return await _answer(thread, submission)
    check_permissions(thread.caller, (submission.message.prompt,), submission.options)
    said = await _digest(thread, submission.message.prompt)
    return Submitted(await _Sending(thread, submission, submission.message, said).carry_out())


async def _answer(thread: Thread, submission: Submission) -> Submitted:
    if (latest := await thread.latest()) is None:
        raise invalid("messages", "This thread has no message yet. End the list with the user's.")
    assert thread.conversation
    if not (answers := await _open_answers(thread, submission.answers)):
        return Submitted(latest, await _answered_in(thread, latest, submission.answers))
    digest = Identity.digest_of(PROTOCOL, thread.conversation.head, ascii(answers))
    accepted = await thread.runtime.create(
        NewTurn(
            caller=thread.caller,
            input=answers,
            agent=thread.agent.name,
            options=submission.options,
            conversation_id=thread.conversation.id,
            identity=Identity(digest=digest, idempotency_key=digest),
        )
    )
    started = tuple(each for each in latest.turn_ids if each != accepted.turn_id)
    return Submitted(Round(latest.opening, (*started, accepted.turn_id)), len(started))


async def _open_answers(thread: Thread, answers: Sequence[Answer]) -> tuple[Answer, ...]:
    conversation = thread.conversation
    if not (answers and conversation and conversation.head and conversation.awaits_answers):
        return ()
    waiting = {
        left.call.id: left.to for left in (await _turn(thread, conversation.head)).open_calls
    }
    fitting = {
        each.call_id: each
        for each in answers
        if waiting.get(each.call_id) == ("approver" if isinstance(each, Approval) else "client")
    }
    return tuple(fitting.values())


async def _answered_in(thread: Thread, latest: Round, answers: Sequence[Answer]) -> int:
    """For answers that come too late: the place of the turn that took or closed their calls."""
    if not answers:
        raise invalid("messages", "There is nothing new. End the list with the user's message.")
    call_ids = {each.call_id for each in answers}
    for place in reversed(range(len(latest.turn_ids) - 1)):
        asker = await _turn(thread, latest.turn_ids[place])
        if any(left.call.id in call_ids for left in asker.open_calls):
            return place + 1
    message = "No call waits for these answers: the thread has gone on. Load its messages again."
    raise Refusal("conflict", "request_closed", message, param="messages")


@dataclass(frozen=True)
class _Sending:
    thread: Thread
    submission: Submission
    message: UserMessage
    said: str

    async def carry_out(self) -> Round:
        following: Round | None = None  # the round after the one in hand
        async with contextlib.aclosing(self.thread.newest_first()) as rounds:
            async for each in rounds:
                if each.message_id == self.message.id:
                    return await self._again(each, await anext(rounds, None))
                if each.message_id == self.message.after:
                    # Some clients edit by cutting their list, and give the message a new id.
                    if following and following.notes.message_id:
                        return await self._branch(following, each)
                    break
                following = each
        return await self._append()

    async def _append(self) -> Round:
        thread = self.thread
        answers = await _open_answers(thread, self.submission.answers)
        place = thread.conversation.id if thread.conversation else None
        request = self._request((*answers, self.message.prompt), place or thread.first_id)
        if thread.first is None:
            return await self._create(replace(request, conversation_id=thread.first_id, opens=True))
        return await self._create(replace(request, conversation_id=place))

    async def _again(self, old: Round, before: Round | None) -> Round:
        """For a message that the thread has already."""
        thread, asked = self.thread, self.submission
        if old.notes.said != self.said and self.message.prompt not in old.opening.input:
            return await self._branch(old, before)
        is_copy = asked.key is not None and old.notes.request == Identity.digest_of(asked.key)
        if is_copy or not asked.regenerate or asked.replaces not in (None, old.answer_id):
            return old
        turns = [await _turn(thread, turn_id) for turn_id in old.turn_ids]
        if turns[-1].resumable:
            await thread.retry(turns[-1], asked.attempt)
        if turns[-1].resumable or not turns[-1].ending:
            return old
        if not thread.agent.models:
            regenerating.check_program(turns, is_workflow=isinstance(thread.agent, Workflow))
        return await self._branch(old, before, regenerating.kept_calls(turns))

    async def _branch(self, old: Round, before: Round | None, kept: Sequence[Input] = ()) -> Round:
        """The user will no longer see the old conversation, so nothing may go on in it."""
        request = self._request((self.message.prompt, *kept), old.answer_id)
        previous = before.turn_ids[-1] if before else None
        return await self._create(
            replace(request, previous_turn_id=previous, make_way=self.thread.stop)
        )

    def _request(self, given: tuple[Input, ...], place: str) -> NewTurn:
        """Copies of a request that arrive together find the same `place`, and so the same key."""
        options, key = self.submission.options, self.submission.key
        notes = Notes(self.message.id, self.said, Identity.digest_of(key) if key else "")
        digest = Identity.digest_of(PROTOCOL, place, self.message.id, self.said)
        return NewTurn(
            caller=self.thread.caller,
            input=given,
            agent=self.thread.agent.name,
            options=replace(
                options, protocol=options.protocol | {PROTOCOL: msgspec.to_builtins(notes)}
            ),
            # A front end's own Stop only disconnects, and its next message must not be refused.
            if_busy="steer",
            identity=Identity(digest=digest, idempotency_key=digest),
        )

    async def _create(self, request: NewTurn) -> Round:
        thread = self.thread
        turn_id = (await thread.runtime.create(request)).turn_id
        async with contextlib.aclosing(thread.stored(turn_id)) as events:
            opening = creation(await anext(events))
        if thread.first and thread.name.holder_id(thread.first) != opening.conversation_id:
            await thread.name.move(thread.first, opening.conversation_id)
        return Round(opening, (turn_id,))


async def _turn(thread: Thread, turn_id: str) -> Turn:
    return fold([event async for event in thread.stored(turn_id)])


async def _digest(thread: Thread, prompt: Prompt) -> str:
    """It is stored, so it holds nothing that the agent's hooks remove."""
    screen = Screen(thread.runtime.env, [thread.agent], thread.caller, thread.conversation)
    texts = [part.text for part in prompt.content if isinstance(part, Text)]
    attachments = [part for part in prompt.content if not isinstance(part, Text)]
    return Identity.digest_of(*await screen.survivors(texts), ascii(attachments))
