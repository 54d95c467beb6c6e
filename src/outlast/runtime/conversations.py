"""Commands on whole conversations, and on the history that they hold."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from outlast.core import codec, commands
from outlast.core.answers import answers_in, check_answers, check_permissions
from outlast.core.callers import Caller
from outlast.core.commands import Transition
from outlast.core.events import FORMAT, Created, Event, Forgotten, Options
from outlast.core.fold import fold
from outlast.core.messages import Input
from outlast.core.records import Conversation
from outlast.core.refusals import Refusal
from outlast.runtime.admission import new_conversation, record_of
from outlast.runtime.environment import Environment
from outlast.runtime.ledger import Ledger, not_found
from outlast.store import TurnUpdate


class Conversations:
    def __init__(self, env: Environment, ledger: Ledger) -> None:
        self._env = env
        self._ledger = ledger

    async def get(self, caller: Caller, conversation_id: str) -> Conversation:
        return await self._ledger.conversation(caller, conversation_id)

    async def create(
        self, caller: Caller, *, items: tuple[Input, ...] = (), id: str | None = None, **fields: Any
    ) -> Conversation:
        """`fields` are the record's descriptive ones: agent, title, metadata and protocol."""
        caller.require("chat", "create a conversation")
        fresh = new_conversation(self._env, caller.owner)
        fresh = replace(fresh, id=id or fresh.id, named=True, **fields)
        if items:
            stored = await self._add_note(caller, fresh, items)
        else:
            stored = await self._ledger.commit(Transition(fresh, fresh.created_at))
        if stored is None:
            raise Refusal("conflict", "already_exists", "That conversation exists already.")
        return stored

    async def update(
        self, caller: Caller, conversation_id: str, edit: Callable[[Conversation], dict[str, Any]]
    ) -> Conversation:
        """`edit` gives new values for descriptive fields, and may be asked more than once."""
        caller.require("chat", "change a conversation")
        while True:
            found = await self.get(caller, conversation_id)
            edited = Transition(replace(found, **edit(found)), self._env.now())
            if stored := await self._ledger.commit(edited):
                return stored

    async def reorder(self, caller: Caller, conversation_id: str, first: Sequence[str]) -> None:
        """Moves these queued turns to the front of the queue, in this order."""
        caller.require("chat", "reorder queued messages")
        while True:
            found = await self.get(caller, conversation_id)
            if await self._ledger.commit(commands.reorder(found, first, self._env.now())):
                return

    async def delete(
        self,
        caller: Caller,
        conversation_id: str,
        only_if: Callable[[Conversation], bool] = lambda _: True,
    ) -> bool:
        """Returns whether it did. `only_if` sees the very record that the deletion replaces."""
        caller.require("chat", "delete a conversation")
        while only_if(found := await self.get(caller, conversation_id)):
            unfinished = [queued.turn_id for queued in found.queue]
            if found.head and found.phase in ("running", "failed"):
                unfinished.append(found.head)
            turns = [await self._ledger.turn(turn_id) for turn_id in unfinished]
            now = self._env.now()
            if await self._ledger.commit(commands.delete_conversation(found, turns, caller, now)):
                return True
        return False

    async def logs(self, caller: Caller, conversation_id: str) -> list[list[Event]]:
        """The logs of the turns that have started, oldest first, without deleted or unstored ones.

        A branch's list begins with the turns that it shares with its origin.
        """
        found = await self.get(caller, conversation_id)
        visible = []
        for rows in await self._env.store.lineage(found.head) if found.head else []:
            log = [codec.decode(row) for row in rows]
            assert isinstance(log[0], Created)
            record = await self._env.store.turn(log[0].turn_id)
            if record and not record.hidden:
                visible.append(log)
        return visible

    async def add_items(
        self, caller: Caller, conversation_id: str, items: tuple[Input, ...]
    ) -> str:
        """Returns the id of the note that holds them."""
        while True:
            stored = await self._add_note(caller, await self.get(caller, conversation_id), items)
            if stored and stored.head:
                return stored.head

    async def forget(
        self,
        caller: Caller,
        conversation_id: str,
        turn_id: str,
        *,
        inputs: tuple[int, ...] = (),
        items: tuple[int, ...] = (),
        calls: tuple[str, ...] = (),
    ) -> None:
        """Takes parts of one of the conversation's own turns out of later history."""
        caller.require("chat", "delete an item")
        while True:
            found = await self.get(caller, conversation_id)
            turn, now = await self._ledger.turn(turn_id), self._env.now()
            if turn.created.conversation_id != found.id:
                raise not_found("turn", turn_id)
            event = Forgotten(now, caller.label, inputs, items, calls)
            if await self._ledger.commit(commands.forget(found, turn, event)):
                return

    async def _add_note(
        self, caller: Caller, conversation: Conversation, items: tuple[Input, ...]
    ) -> Conversation | None:
        check_permissions(caller, items, Options())
        check_answers(answers_in(items, ()), ())
        created, data = codec.seal(
            Created(
                at=self._env.now(),
                format=FORMAT,
                turn_id=self._env.new_id("resp"),
                conversation_id=conversation.id,
                agent="",
                caller=caller,
                by=caller.label,
                input=items,
            )
        )
        note = fold([created])
        return await self._ledger.commit(
            commands.add_note(conversation, note),
            new_turn=(record_of(note.created, conversation, None), data),
            updates=[TurnUpdate(note.id, parent_id=conversation.head)],
        )
