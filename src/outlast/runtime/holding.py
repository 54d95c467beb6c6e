"""Holds the unfinished work in a restored database, which no host has open."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from outlast.core import approvals, holding, schedules
from outlast.core.history import Past
from outlast.core.records import Conversation
from outlast.core.refusals import Refusal
from outlast.core.state import Turn
from outlast.core.transition import Transition
from outlast.runtime import new_turns
from outlast.runtime.environment import Environment
from outlast.runtime.ledger import Ledger
from outlast.runtime.tasks import Tasks
from outlast.store import Store, StoreError, Swap

AT_ONCE = 64  # conversations, whose commits then share a sync


@dataclass(frozen=True)
class Held:
    turns: int = 0
    queued: int = 0  # messages behind those, each held when it starts
    unreadable: int = 0  # conversations, which this release neither runs nor changes


async def hold_all(env: Environment, conversation_ids: Sequence[str]) -> Held:
    ledger, committing, counts = Ledger(env), Tasks(), Counter[str]()
    committing.spawn(ledger.committer.run())
    committing.spawn(ledger.committer.run_large())

    async def hold(conversation_id: str) -> None:
        try:
            conversation = await _hold(env, ledger, conversation_id)
        except (Refusal, msgspec.DecodeError):  # a host could not read it either
            counts["unreadable"] += 1
        else:
            counts.update(turns=conversation.phase == "failed", queued=len(conversation.queue))

    try:
        for start in range(0, len(conversation_ids), AT_ONCE):
            await asyncio.gather(*map(hold, conversation_ids[start : start + AT_ONCE]))
    finally:
        await committing.cancel()
    return Held(**{name: int(count) for name, count in counts.items()})


async def skip_missed_times(store: Store, facts: Mapping[str, str]) -> None:
    swaps = []
    for name, fact in facts.items():
        with suppress(msgspec.DecodeError):  # a newer release's, which no host here acts on
            if name.startswith("schedule:"):
                progress = msgspec.json.decode(fact, type=schedules.Progress)
                if progress.format <= schedules.FORMAT:
                    after = msgspec.json.encode(schedules.without_past(progress))
                    swaps.append(Swap(name, fact, after.decode()))
    await store.commit(swaps)


async def _hold(env: Environment, ledger: Ledger, conversation_id: str) -> Conversation:
    conversation = await ledger.conversation(None, conversation_id)
    while t := await _next_step(env, ledger, conversation):
        if (stored := await ledger.commit(t)) is None:
            raise StoreError(f"The conversation {conversation_id} does not agree with its turns.")
        conversation = stored
    return conversation


async def _next_step(
    env: Environment, ledger: Ledger, conversation: Conversation
) -> Transition | None:
    now = env.now()
    if marked := holding.mark_queue(conversation, now):
        return marked
    if (starting := holding.start_queued(conversation, now)).started:
        return starting
    if conversation.head and holding.has_requests(conversation):
        return await _take_requests(env, conversation, await ledger.turn(conversation.head))
    if not (conversation.head and holding.has_work(conversation)):
        return None
    turn = await ledger.turn(conversation.head)
    if turn.is_held:
        return None
    if turn.worker == holding.BY:
        return holding.hold(conversation, turn, now)
    if turn.began:
        return holding.take_over(conversation, turn, (), now)
    record = await env.store.turn(turn.id)
    past = await ledger.histories.only(record.parent_id) if record and record.parent_id else Past()
    beginning = approvals.begin(turn, past, await ledger.settled(turn, past), now)
    return holding.take_over(conversation, turn, beginning, now)


async def _take_requests(env: Environment, conversation: Conversation, asker: Turn) -> Transition:
    was = asker.created
    first, data = new_turns.created(
        env,
        conversation,
        asker,
        agent=was.agent,
        caller=was.caller,
        by=holding.BY,
        input=(holding.NO_ANSWER,),
        options=was.options,
        follow_ups=was.follow_ups,
        continues=asker.inbox if asker.format >= 2 else None,
    )
    t = holding.take_requests(conversation, asker, first)
    t.new_turn = (first, data)
    if await env.store.reservation(approvals.handover_name(asker.id)):
        t.reservations.clear()  # by an answer that was cancelled in the queue
    return t
