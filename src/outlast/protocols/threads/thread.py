"""One thread, as one request finds it: reading it, following it and stopping it."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any

from outlast.agent import Hosted
from outlast.core import codec
from outlast.core.callers import Caller
from outlast.core.events import Event
from outlast.core.records import Conversation
from outlast.core.refusals import Refusal
from outlast.core.state import Turn
from outlast.protocols.delivery import cancel_and_wait
from outlast.protocols.endpoints import Exchange
from outlast.protocols.names import ConversationName
from outlast.protocols.pacing import SMALL_BYTES, give_way
from outlast.protocols.threads.rounds import PROTOCOL, Round, newest_first
from outlast.protocols.view import View
from outlast.runtime import Runtime
from outlast.runtime.ledger import not_found

_EVENT_BYTES = 256  # an event costs about as much time as this much text


@dataclass(frozen=True, kw_only=True)
class Thread:
    """A thread that has no conversation is empty. Each owner has their own, with each agent."""

    runtime: Runtime
    caller: Caller
    agent: Hosted[Any]
    name: ConversationName
    first_id: str
    first: Conversation | None
    conversation: Conversation | None

    @classmethod
    async def find(cls, exchange: Exchange, agent_name: str, thread_id: str) -> "Thread":
        runtime, caller = exchange.runtime, exchange.caller
        agent = runtime.env.agent(caller, agent_name)
        name = ConversationName(runtime, caller, PROTOCOL, agent.name, thread_id)
        first_id, first = await name.first()
        current = await name.current(first)
        if current and not caller.sees(current, *current.agents):
            raise not_found("conversation", current.id)
        return cls(
            runtime=runtime,
            caller=caller,
            agent=agent,
            name=name,
            first_id=first_id,
            first=first,
            conversation=current,
        )

    async def newest_first(self) -> AsyncGenerator[Round, None]:
        if self.conversation:
            async for each in newest_first(self.runtime.env.store, self.conversation):
                yield each

    async def rounds(self) -> list[Round]:
        """Oldest first."""
        return [each async for each in self.newest_first()][::-1]

    async def latest(self) -> Round | None:
        async with contextlib.aclosing(self.newest_first()) as rounds:
            return await anext(rounds, None)

    async def read(self, view: View, *turn_ids: str) -> None:
        """Gives the view all that is stored of these turns."""
        for turn_id in turn_ids:
            async for event in self.stored(turn_id):
                view.read(event)

    async def stored(self, turn_id: str) -> AsyncGenerator[Event, None]:
        """A log as it stands, without holding up the event loop."""
        if not (rows := await self.runtime.env.store.events(turn_id, 0)):
            raise not_found("turn", turn_id)
        weight = 0
        for row in rows:
            weight += len(row) + _EVENT_BYTES
            if weight >= SMALL_BYTES:
                await give_way(weight)
                weight = 0
            yield codec.decode(row)

    async def follow(self, view: View) -> AsyncGenerator[None, None]:
        """After `read`: gives the view the rest of its last turn, and yields after each batch.

        It stops at the attempt's ending, even if someone retries the turn at once.
        """
        if view.turn.ending:
            return
        known = view.turn.length
        async with contextlib.aclosing(self.runtime.follow(view.turn.id)) as batches:
            async for batch in batches:
                for event in batch[known:]:
                    view.read(event)
                    if view.turn.ending:
                        yield
                        return
                known = max(0, known - len(batch))
                yield

    async def retry(self, turn: Turn, attempt: int | None = None) -> None:
        try:
            await self.runtime.retry(self.caller, turn.id, attempt=attempt or turn.attempt.number)
        except Refusal as refusal:
            if refusal.code != "not_resumable":  # which means that another request came first
                raise

    async def stop(self) -> None:
        """Cancels what is queued, runs, has failed or waits for an approval."""
        self.caller.require("chat", "stop an answer")
        if not (conversation := self.conversation):
            return
        turn_ids = [queued.turn_id for queued in reversed(conversation.queue)]
        if conversation.head and conversation.phase != "idle":
            turn_ids.append(conversation.head)
        for turn_id in turn_ids:
            await cancel_and_wait(self.runtime, self.caller, turn_id)
