"""A client's actions on a chat, as the runtime's commands. Each raises Refusal to reject."""

import msgspec

from outlast.core.commands import IfBusy
from outlast.core.events import Options
from outlast.core.messages import Approval, Input, prompt
from outlast.core.refusals import Refusal
from outlast.core.state import Turn
from outlast.protocols.ahp import shapes
from outlast.protocols.ahp.chat import Chat
from outlast.protocols.ahp.memos import TurnMemo
from outlast.protocols.ahp.pending import Entry
from outlast.protocols.ahp.questions import FIELD
from outlast.protocols.ahp.sessions import Sessions, not_taken
from outlast.protocols.bodies import Json, checked
from outlast.protocols.errors import invalid
from outlast.runtime import Identity, NewTurn

MAX_EXTRAS_BYTES = 64 * 1024
REPEATED = "This repeats an action that the host has had already."


class ChatActions:
    """Actions are judged against what the client has been sent, and then by the runtime."""

    def __init__(self, chat: Chat, sessions: Sessions) -> None:
        self._chat = chat
        self._sessions = sessions
        self._runtime = sessions.runtime
        self._caller = sessions.caller

    async def take(self, dispatch: shapes.Dispatch) -> Json | None:
        """Returns the echo, unless that has to wait for a turn's log."""
        action = dispatch.action
        match dispatch.type:
            case "chat/pendingMessageSet":
                return await self._set(checked(action, shapes.PendingMessageSet))
            case "chat/pendingMessageRemoved":
                return await self._remove(checked(action, shapes.OnPending))
            case "chat/queuedMessagesReordered":
                return await self._reorder(checked(action, shapes.Reordered).order)
            case "chat/turnStarted" | "chat/turnCancelled" | "chat/inputCompleted" if (
                self._chat.owes(dispatch)
            ):
                raise _stale(REPEATED)
            case "chat/turnStarted":
                turn_id = await self._start(checked(action, shapes.TurnStarted))
            case "chat/turnCancelled":
                turn_id = await self._cancel(checked(action, shapes.OnTurn).turn_id)
            case "chat/turnResume":
                turn_id = await self._resume(checked(action, shapes.OnTurn).turn_id)
            case "chat/toolCallConfirmed":
                turn_id = await self._confirm(checked(action, shapes.ToolCallConfirmed))
            case "chat/inputCompleted":
                turn_id = await self._answer(checked(action, shapes.InputCompleted))
            case _:
                raise not_taken(dispatch)
        self._chat.owe(dispatch, turn_id)
        return None

    async def _start(self, action: shapes.TurnStarted) -> str:
        text, extras = _split(action.message)
        if action.turn_id in self._chat.transcript.names:
            raise _stale(REPEATED)
        record = await self._sessions.get(self._chat.record.id)
        if record.phase == "awaiting" and self._chat.transcript.active_id:
            raise _stale("A tool call waits for you. Allow it, skip it or stop the turn first.")
        # A client takes a turn for ended as soon as it has asked to cancel it.
        stopping = record.stop is not None and record.stop.kind == "cancel"
        memo = TurnMemo(turn_id=action.turn_id, extras=extras)
        return await self._send(text, memo, "steer" if stopping else "reject", action.turn_id)

    async def _cancel(self, name: str) -> str:
        turn_id = self._chat.starting(name)
        if turn_id is None:
            turn = self._active(name)
            if turn.ending:
                return await self._create(dismisses=True)
            turn_id = turn.id
        await self._runtime.cancel(self._caller, turn_id)
        return turn_id

    async def _resume(self, name: str) -> str:
        turn = self._chat.transcript.turn
        if turn is None or name != self._chat.transcript.latest_id:
            raise _stale("Only the chat's last turn can be tried again.")
        if self._chat.transcript.active_id:
            raise _stale("This turn is running, so there is nothing to try again.")
        await self._runtime.retry(self._caller, turn.id, attempt=turn.attempt.number)
        return turn.id

    async def _confirm(self, action: shapes.ToolCallConfirmed) -> str:
        turn = self._active(action.turn_id)
        if not (call_id := self._chat.transcript.call_to_confirm(action.tool_call_id)):
            raise _stale("This tool call does not wait for a confirmation.")
        asked = turn.calls.get(call_id)
        if asked and action.edited_tool_input not in (None, asked.request.arguments):
            raise invalid(None, "A call runs as the model made it. Skip it and say what to change.")
        reason = action.reason_message
        if isinstance(reason, dict):
            reason = str(reason.get("markdown", ""))
        return await self._create(Approval(call_id, action.approved, reason))

    async def _answer(self, action: shapes.InputCompleted) -> str:
        transcript = self._chat.transcript
        question = transcript.questions.open.get(action.request_id)
        if not (question and question.signal and transcript.turn):
            raise _stale("This question no longer waits for an answer.")
        answer = action.answers.get(FIELD)
        if action.response != "accept" or not (answer and answer.value):
            raise invalid(
                "answers", "This question cannot be skipped. Answer it, or stop the turn."
            )
        await self._runtime.signals.send(
            self._caller,
            question.turn_id,
            question.signal,
            answer.value.value,
            action.request_id,
            question.call_id,
        )
        return transcript.turn.id

    async def _set(self, action: shapes.PendingMessageSet) -> Json:
        """A stored message never changes, so an edited one is replaced by a new one."""
        pending = self._chat.pending
        text, extras = _split(action.message)
        message = {**extras, "text": text, "origin": {"kind": "user"}}
        old = pending.find("queued", action.id) or pending.find("steering", action.id)
        if action.id in self._chat.transcript.names:
            raise _stale("This message has been sent to the agent already.")
        if old and (old.kind, old.message) == (action.kind, message):
            raise _stale(REPEATED)
        if old:
            await self._withdraw(old)
        memo = TurnMemo(message_id=action.id, extras=extras)
        if_busy: IfBusy = "steer" if action.kind == "steering" else "queue"
        key = (action.id, action.kind, old.turn_id if old else None)
        turn_id = await self._send(text, memo, if_busy, *key)
        echo = pending.set(Entry(action.kind, action.id, message, turn_id))
        if old and old.kind == action.kind == "queued":
            await self._store_order(pending.of_kind("queued"))
        return echo

    async def _remove(self, action: shapes.OnPending) -> Json:
        entry = self._chat.pending.find(action.kind, action.id)
        if entry is None:
            raise _stale("No such message is waiting.")
        await self._withdraw(entry)
        return self._chat.pending.remove(entry)

    async def _reorder(self, order: list[str]) -> Json:
        pending = self._chat.pending
        named = [entry for id in dict.fromkeys(order) if (entry := pending.find("queued", id))]
        await self._store_order(named)
        return pending.reorder(order)

    async def _store_order(self, first: list[Entry]) -> None:
        turn_ids = [entry.turn_id for entry in first]
        await self._runtime.conversations.reorder(self._caller, self._chat.record.id, turn_ids)

    async def _withdraw(self, entry: Entry) -> None:
        if (await self._runtime.record(self._caller, entry.turn_id)).status != "queued":
            raise _stale("This message no longer waits.")
        await self._runtime.cancel(self._caller, entry.turn_id)

    def _active(self, name: str) -> Turn:
        transcript = self._chat.transcript
        if transcript.turn is None or name != transcript.active_id:
            raise _stale("This turn is not running.")
        return transcript.turn

    async def _send(self, text: str, memo: TurnMemo, if_busy: IfBusy, *key: str | None) -> str:
        """The key makes a message count once, whichever connections and replicas it reaches."""
        unique = Identity.digest_of("ahp", self._chat.record.id, *key)
        return await self._create(
            prompt(text),
            options=Options(protocol=memo.written_to({})),
            if_busy=if_busy,
            identity=Identity(digest="", idempotency_key=unique),
        )

    async def _create(self, *given: Input, **fields: object) -> str:
        record = self._chat.record
        agent = None if record.agent else self._sessions.provider(record)
        request = NewTurn(caller=self._caller, input=given, agent=agent, conversation_id=record.id)
        accepted = await self._runtime.create(msgspec.structs.replace(request, **fields))
        if accepted.repeated:
            raise _stale(REPEATED)
        return accepted.turn_id


def _split(message: Json) -> tuple[str, Json]:
    """VS Code compares a waiting message with its own copy, so all its fields are kept."""
    text = checked(message, shapes.Message, at="message").text
    if not text.strip():
        raise invalid("message.text", "The message has no text. Write something.")
    extras = {name: value for name, value in message.items() if name not in ("text", "origin")}
    if len(msgspec.json.encode(extras)) > MAX_EXTRAS_BYTES:
        raise invalid("message", "Agents here get only a message's text. Remove its attachments.")
    return text, extras


def _stale(message: str) -> Refusal:
    return Refusal("conflict", "stale_action", message)
