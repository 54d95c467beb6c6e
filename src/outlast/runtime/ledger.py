"""Reads turns from the store, and commits the core's transitions to it."""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from msgspec.structs import replace

from outlast.core import approvals, codec, commands
from outlast.core import events as ev
from outlast.core.callers import Caller
from outlast.core.fold import apply, fold
from outlast.core.history import Past
from outlast.core.messages import ToolResult
from outlast.core.records import Conversation
from outlast.core.refusals import Refusal
from outlast.core.state import Turn
from outlast.core.transition import Transition
from outlast.runtime.committer import Committer
from outlast.runtime.environment import Environment
from outlast.runtime.feeds import Feeds
from outlast.runtime.history_cache import HistoryCache
from outlast.runtime.parked import ParkedPrograms
from outlast.store import (
    NEVER,
    Append,
    Change,
    Lease,
    Mail,
    StoreUnavailable,
    Swap,
    TurnRecord,
    TurnUpdate,
)

T = TypeVar("T")

UNSTORED_LIFETIME_MS = 600_000

Rule = Callable[[Conversation], Awaitable[Transition | None] | Transition | None]


class Ledger:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._store = env.store
        self.committer = Committer(env.store, env.observer)
        self.feeds = Feeds(env.store)
        self.histories = HistoryCache(env.store)
        self.parked = ParkedPrograms(env.store)
        self.observer = env.observer
        self.listeners: list[Callable[[Change], None]] = []

    # Reading

    async def record(self, caller: Caller, turn_id: str) -> TurnRecord:
        """Another owner's turn is refused exactly as one that does not exist."""
        record = await self._store.turn(turn_id)
        if (
            record is None
            or record.hidden
            or not record.agent
            or not await self.sees(caller, record)
        ):
            raise not_found("turn", turn_id)
        if record.child and await self._is_gone(
            await self._store.conversation(record.conversation_id)
        ):
            raise not_found("turn", turn_id)
        return record

    async def sees(self, caller: Caller, record: TurnRecord) -> bool:
        """Whether the turn exists for this caller, if it does for anyone."""
        if not record.child or (caller.agents is None and "resolve" in caller.permissions):
            return caller.sees(record, record.agent)
        its = await self._store.conversation(record.conversation_id)
        return its is not None and caller.sees(its, *its.agents)

    async def conversation(self, caller: Caller | None, conversation_id: str) -> Conversation:
        """With no caller, the host itself asks, and finds deleted ones too."""
        found = await self._store.conversation(conversation_id)
        if found is None or (
            caller and (not caller.sees(found, *found.agents) or await self._is_gone(found))
        ):
            raise not_found("conversation", conversation_id)
        return found

    async def _is_gone(self, conversation: Conversation | None) -> bool:
        """A child is deleted with its parent, though it stays stored for as long as that does."""
        if conversation is None or conversation.hidden:
            return True
        if (parent := conversation.parent) is None:
            return False
        record = await self._store.turn(parent.turn_id)
        if record is None or is_deleted(record):
            return True
        return record.child and await self._is_gone(
            await self._store.conversation(parent.conversation_id)
        )

    async def log(self, turn_id: str) -> list[ev.Event]:
        if rows := await self._store.events(turn_id):
            return [codec.decode(row) for row in rows]
        raise not_found("turn", turn_id)

    async def turn(self, turn_id: str) -> Turn:
        return await self.parked.turn(turn_id) or fold(await self.log(turn_id))

    async def ancestry(self, turn_id: str) -> list[tuple[str, int]]:
        return await self._store.ancestry(turn_id)

    async def linked_before(self, turn: Turn) -> list[Turn]:
        """The turns whose open calls led to this one by an answer or a cancel, oldest first."""
        linked: list[Turn] = []
        while turn.previous and (
            turn.created.continues or (turn.inherited and not turn.created.input)
        ):
            turn = await self.turn(turn.previous)
            linked.append(turn)
        return linked[::-1]

    async def unfinished(self, conversation: Conversation) -> list[Turn]:
        """The queued turns, and the head unless nothing more can come of it."""
        turn_ids = [queued.turn_id for queued in conversation.queue]
        if conversation.head and conversation.phase != "idle":
            turn_ids.append(conversation.head)
        return [await self.turn(turn_id) for turn_id in turn_ids]

    async def descendants(self, turn: Turn) -> list[Turn]:
        """Those that stop if the turn does: each child that it waits for, and theirs."""
        found: list[Turn] = []
        for _, wait in turn.waits:
            child = (
                await self._store.conversation(wait.child.conversation_id) if wait.child else None
            )
            for each in await self.unfinished(child) if child else ():
                found += [each, *await self.descendants(each)]
        return found

    async def check_may_stop_descendants(self, caller: Caller, turn: Turn) -> None:
        for each in await self.descendants(turn):
            commands.check_may_stop(caller, each)

    async def settled(self, turn: Turn, past: Past) -> dict[str, ToolResult]:
        """The results of those calls left open before `turn` that another turn has answered."""
        known = {}
        if past.previous and (left := approvals.left_behind(turn, past)):
            taken = await self._store.reservation(approvals.handover_name(past.previous))
            if taken:
                answering = await self._unless_deleted(taken.value)
                known = {call_id: approvals.carried_on(call_id, answering) for call_id in left}
        for call_id in approvals.unanswered_by(turn, past):
            if taken := await self._store.reservation(approvals.reservation_name(call_id)):
                answering = await self._unless_deleted(taken.value)
                known[call_id] = approvals.settled(call_id, taken, answering)
        return known

    async def _unless_deleted(self, turn_id: str) -> Turn | None:
        record = await self._store.turn(turn_id)
        return await self.turn(turn_id) if record and not is_deleted(record) else None

    async def patiently(self, ask_store: Callable[..., Awaitable[T]], *args: object) -> T:
        """For a worker: an outage pauses its turn. Giving up would lose track of its tools."""
        while True:
            with contextlib.suppress(StoreUnavailable):
                return await ask_store(*args)
            await asyncio.sleep(self._env.tuning.poll_s)

    # Writing

    async def transact(
        self, conversation_id: str, rule: Rule, caller: Caller | None = None
    ) -> Transition | None:
        """Reads the record, asks the rule, commits, and starts over if another write came first.

        The rule reads turns after the record, so a commit against that vouches for them too. It
        gives None if there is nothing to do. The result holds the record as it was stored.
        """
        while True:
            decided = rule(await self.conversation(caller, conversation_id))
            t = await decided if inspect.isawaitable(decided) else decided
            if t is None:
                return None
            if stored := await self.commit(t):
                t.conversation = stored
                return t

    async def commit(
        self,
        t: Transition,
        *,
        token: int | None = None,
        lease: bool = False,
        fingerprint: str | None = None,
        swap: Swap | None = None,
    ) -> Conversation | None:
        """The new record, with the transition's turns folded forward; or None on a conflict.

        `token` is a worker's. `lease` and `fingerprint` are for a new turn.
        """
        sealed = [(turn, [codec.seal(event) for event in events]) for turn, events in t.appends]
        appends = {}
        if t.new_turn:
            created, data = t.new_turn
            appends[created.turn_id] = Append(created.turn_id, 0, (data,))
        positions = []
        for turn, pairs in sealed:
            append = appends.get(turn.id) or Append(turn.id, turn.length, (), token)
            positions.append(append.position + len(append.events))
            appends[turn.id] = replace(
                append, events=(*append.events, *(data for _, data in pairs))
            )
        change_id = self._env.new_id("change")
        change = Change(
            id=change_id,
            conversation=replace(
                t.conversation,
                version=t.conversation.version + 1,
                updated_at=t.now if appends else t.conversation.updated_at,
            ),
            new_turn=_record(t.new_turn[0], t.conversation, fingerprint) if t.new_turn else None,
            appends=tuple(appends.values()),
            updates=tuple(_updates(t)),
            lease_ms=self._env.tuning.lease_ms if lease or t.resumed else None,
            resume=Lease(*t.resumed) if t.resumed else None,
            reservations=tuple(t.reservations),
            jobs=tuple(t.jobs),
            finished_job=t.finished_job,
            sent=tuple(
                Mail(
                    f"{change_id}:{place}",
                    each.conversation_id,
                    each.inbox,
                    codec.seal(each.letter)[1],
                )
                for place, each in enumerate(t.sent)
            ),
            read=t.read,
            empty_inbox=t.empty_inbox,
            swap=swap,
        )
        # A worker has nobody waiting for an answer, so it waits out an outage.
        patience_s = self._env.tuning.store_patience_s if token is None else None
        if not await self.committer.commit(change, patience_s):
            return None
        for (turn, pairs), position in zip(sealed, positions, strict=True):
            events = [event for event, _ in pairs]
            self.feeds.publish(turn.id, position, events)
            # A parked turn's fold is shared, so another reader may have got to these first.
            for event in events[turn.length - position :]:
                apply(turn, event)
            self.observer.committed(turn, events)
        for listener in list(self.listeners):
            listener(change)
        return change.conversation


def is_deleted(record: TurnRecord) -> bool:
    """An unstored turn is hidden from its start, but is not due for erasure until it has ended."""
    return record.hidden and record.erase_at is not None


def _record(created: ev.Created, conversation: Conversation, fingerprint: str | None) -> TurnRecord:
    return TurnRecord(
        id=created.turn_id,
        conversation_id=conversation.id,
        owner=conversation.owner,
        tenant=conversation.tenant,
        agent=created.agent,
        format=created.format,
        created_at=created.at,
        hidden=not created.options.store,
        fingerprint=fingerprint,
        child=conversation.parent is not None,
    )


def _updates(t: Transition) -> Iterator[TurnUpdate]:
    """Keeps each turn's index entry in step with its log."""
    for turn, events in t.appends:
        for event in events:
            if isinstance(event, ev.Began):
                yield TurnUpdate(turn.id, parent_id=event.previous)
            if isinstance(event, ev.Parked):
                yield TurnUpdate(turn.id, wake_at=NEVER if event.until is None else event.until)
            if isinstance(event, ev.Retried):
                yield TurnUpdate(turn.id, "in_progress")
            if isinstance(event, ev.Ended):
                yield TurnUpdate(turn.id, event.status)
            if isinstance(event, ev.Abandoned) or (
                isinstance(event, ev.Ended) and event.status != "failed"
            ):
                erase_at = None if turn.created.options.store else event.at + UNSTORED_LIFETIME_MS
                yield TurnUpdate(turn.id, ended_at=event.at, erase_at=erase_at)
    if t.started:
        yield TurnUpdate(t.started, "in_progress", parent_id=t.started_after)
    if t.deleted:
        yield TurnUpdate(t.deleted, hidden=True, erase_at=t.now)


def not_found(thing: str, name: str) -> Refusal:
    return Refusal("not_found", "not_found", f"There is no {thing} with the id {name[:100]!r}.")
