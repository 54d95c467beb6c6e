"""Names the turns that a switch or a stop has left in need of someone."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import contextmanager

from outlast.core import codec
from outlast.core.events import Claimed, Released
from outlast.core.fold import apply, fold
from outlast.core.records import Conversation
from outlast.core.refusals import Refusal
from outlast.core.state import Call
from outlast.deploy import database
from outlast.deploy.environment import Environment
from outlast.deploy.state import Launch
from outlast.deploy.target import Progress
from outlast.store import Page, Store, StoreError, open_store
from outlast.store.migrations import FORMAT

PAGE_SIZE = 500
MAX_NAMED = 20


@contextmanager
def named(env: Environment, launch: Launch, progress: Progress) -> Iterator[None]:
    """Surrounds the stopping of hosts. `launch` is what will go on with their turns."""
    since_ms = time.time_ns() // 1_000_000
    yield
    profile = env.state.releases[launch.release].profile
    store = open_store(database.location(env, launch.settings))
    try:
        found = asyncio.run(_stranded(store, profile.agents if profile else None, since_ms))
    except (StoreError, Refusal) as error:
        progress(f"Note: the unfinished turns were not checked. {error}")
        return
    if found:
        progress(
            f"Warning: turns that are stranded: {len(found)}. See `outlast responses show ID`."
        )
        for problem in found[:MAX_NAMED]:
            progress(f"  {problem}")
    if len(found) > MAX_NAMED:
        progress(f"  and {len(found) - MAX_NAMED} more, which `outlast responses list` finds")


async def _stranded(store: Store, agents: Collection[str] | None, since_ms: int) -> list[str]:
    if await store.migrated_format() != FORMAT:
        return []
    await store.open_to_read()
    try:
        cut = [
            f"{turn_id}: its call of {call.request.name} was cut off, and the outcome is unknown. "
            "A longer OUTLAST_GRACE_S prevents that."
            async for turn_id in _lately_at_work(store)
            for call in _cut_off(await store.events(turn_id), since_ms)
        ]
        return cut + [
            f"{conversation.head}: this release has no agent named {conversation.agent}. "
            "Bring it back, or cancel the turn."
            async for conversation in _unfinished(store)
            if agents is not None and conversation.agent not in agents
        ]
    finally:
        await store.close()


def _cut_off(log: list[bytes], since_ms: int) -> list[Call]:
    """Those that were running as their worker went, have no result, and will not just run again."""
    if not log:
        return []
    turn, cut = fold([codec.decode(log[0])]), dict[str, Call]()
    for event in map(codec.decode, log[1:]):
        if isinstance(event, Released | Claimed) and event.at >= since_ms:
            cut |= {call.id: call for call in turn.batch if call.state == "running"}
        apply(turn, event)
    return [
        call
        for call in cut.values()
        if call.run and call.run.repeat != "idempotent" and call.state != "done"
    ]


async def _lately_at_work(store: Store) -> AsyncIterator[str]:
    after, seen = None, set[str]()
    while page := await store.turns(
        Page(limit=PAGE_SIZE, after=after), status="in_progress", children=True
    ):
        for record in page:
            if record.parked_token is None:
                seen.add(record.id)
                yield record.id
        after = page[-1].id
    latest = Page(limit=PAGE_SIZE, order="desc")
    for conversation in await store.conversations(latest, phases=["failed"], children=True):
        if conversation.head and conversation.head not in seen:
            yield conversation.head


async def _unfinished(store: Store) -> AsyncIterator[Conversation]:
    after = None
    while page := await store.conversations(
        Page(limit=PAGE_SIZE, after=after), phases=["running", "awaiting"], children=True
    ):
        for conversation in page:
            yield conversation
        after = page[-1].id
