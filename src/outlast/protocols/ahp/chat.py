"""A subscription to a chat: its turns as they are committed, and its waiting messages."""

import asyncio
import contextlib
from collections.abc import Iterable
from dataclasses import dataclass

from outlast.core.events import Created
from outlast.core.records import Conversation
from outlast.core.refusals import Refusal
from outlast.protocols.ahp.channels import ConversationChannel
from outlast.protocols.ahp.peer import Peer
from outlast.protocols.ahp.pending import Entry, Pending, entries
from outlast.protocols.ahp.sessions import Sessions
from outlast.protocols.ahp.shapes import Dispatch
from outlast.protocols.ahp.snapshot import chat_state, joined
from outlast.protocols.ahp.transcript import Transcript
from outlast.protocols.bodies import Json

_OVERTAKEN = "The turn ended or was withdrawn before this took effect."


@dataclass(frozen=True)
class _Owed:
    """A client's action that is stored, and will be echoed when a log shows its effect."""

    dispatch: Dispatch
    turn_id: str  # whose log


class Chat(ConversationChannel):
    def __init__(self, uri: str, peer: Peer, sessions: Sessions, record: Conversation) -> None:
        super().__init__(uri, peer, sessions, record)
        self.transcript = Transcript()
        self.pending = Pending()
        self._waiting: dict[str, Created] = {}  # the queued turns
        self._owed: dict[tuple[object, ...], _Owed] = {}
        self._running = asyncio.Event()

    async def snapshot(self) -> Json:
        actions = await self._look(self.record, whole=True)
        of_turns = (action for action in actions if "turnId" in action)
        return {
            "resource": self.uri,
            "title": "",  # no action could change it, so clients take the session's
            **chat_state(of_turns, self.record.created_at),
            **self.pending.state(),
        }

    async def refresh(self) -> None:
        record = await self._sessions.get(self.record.id)
        if record.version != self.record.version:
            turn = self.transcript.turn
            followed = turn and not turn.ending and _runs(record, turn.id)
            await self._publish(await self._look(record, whole=not followed))
        for key, owed in list(self._owed.items()):
            if not (_runs(record, owed.turn_id) or owed.turn_id in self._waiting):
                del self._owed[key]
                await self._peer.reject(owed.dispatch, _OVERTAKEN)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            following = tasks.create_task(self._follow_turns())
            await super().run()
            following.cancel()

    def owes(self, dispatch: Dispatch) -> bool:
        return _key(dispatch.action) in self._owed

    def owe(self, dispatch: Dispatch, turn_id: str) -> None:
        self._owed[_key(dispatch.action)] = _Owed(dispatch, turn_id)

    def starting(self, name: str) -> str | None:
        """The stored turn that this client has started as `name`, if it still waits."""
        owed = self._owed.get(_key({"type": "chat/turnStarted", "turnId": name}))
        return owed.turn_id if owed else None

    async def _look(self, record: Conversation, *, whole: bool) -> list[Json]:
        """Everything is read before anything changes, so a look that fails can be repeated."""
        sessions, logs = self._sessions, None
        waiting = {each.turn_id: await self._created(each.turn_id) for each in record.queue}
        if whole:
            logs = await sessions.runtime.conversations.logs(sessions.caller, record.id)

        self.record, self._waiting = record, waiting
        turns: list[Json] = []
        if logs is not None:
            if not self.transcript.leads_to(logs):
                self.transcript, turns = Transcript(), [{"type": "chat/truncated"}]
            turns += self.transcript.catch_up(logs)
        self._running.set()
        queue = self._entries()
        return [*self.pending.keep_only(queue), *turns, *self.pending.fill(queue)]

    def _entries(self) -> list[Entry]:
        started = set(self.transcript.turn_ids)  # the logs may be newer than the record
        queue = [queued for queued in self.record.queue if queued.turn_id not in started]
        return entries(queue, self._waiting)

    async def _created(self, turn_id: str) -> Created:
        created = self._waiting.get(turn_id) or (await self._sessions.runtime.log(turn_id))[0]
        assert isinstance(created, Created)
        return created

    async def _follow_turns(self) -> None:
        while True:
            await self._running.wait()
            self._running.clear()
            if (turn := self.transcript.turn) and not turn.ending:
                try:
                    await self._follow(turn.id)
                except Refusal as refusal:
                    if refusal.kind != "not_found":
                        raise

    async def _follow(self, turn_id: str) -> None:
        position = 0
        async with contextlib.aclosing(self._sessions.runtime.follow(turn_id)) as batches:
            async for batch in batches:
                async with self.lock:
                    if self.transcript.turn_ids[-1:] != [turn_id]:
                        return
                    await self._publish(self.transcript.read(turn_id, position, batch))
                position += len(batch)

    async def _publish(self, actions: Iterable[Json]) -> None:
        for action in joined(actions):
            owed = self._owed.pop(_key(action), None)
            await self._peer.act(self.uri, action, owed.dispatch if owed else None)


def _runs(record: Conversation, turn_id: str) -> bool:
    return record.head == turn_id and record.phase == "running"


def _key(action: Json) -> tuple[object, ...]:
    call_id = action.get("toolCallId") if action["type"] == "chat/toolCallConfirmed" else None
    return action["type"], str(action.get("turnId")), str(call_id)
