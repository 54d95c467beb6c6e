"""Which agents' turns have been failing. It only reads the database, so it works on any target."""

import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass

from outlast.core import codec
from outlast.core.fold import fold
from outlast.core.refusals import Refusal
from outlast.store import Page, Store, TurnRecord, open_store

RECENT_S = 3600
MOST_TURNS = 500
TURNS_PER_AGENT = 10


@dataclass(frozen=True)
class Record:
    """One agent's latest turns that are over, newest first: the cause of each that failed."""

    agent: str
    causes: list[str | None]

    @property
    def failures(self) -> Counter[str]:
        return Counter(filter(None, self.causes))

    @property
    def is_failing(self) -> bool:
        """Neither one failure among many turns, nor an outage that is over."""
        return self.causes[0] is not None and 2 * self.failures.total() >= len(self.causes)


async def recent(database: str, *, since_s: float) -> list[Record]:
    """Turns that failed before `since_s`, or more than an hour ago, are left out."""
    since_ms = 1000 * max(since_s, time.time() - RECENT_S)
    store = open_store(database)
    await store.open_to_read()
    try:
        causes: dict[str, list[str | None]] = defaultdict(list)
        for turn in await store.turns(Page(limit=MOST_TURNS, order="desc"), children=True):
            if len(causes[turn.agent]) >= TURNS_PER_AGENT:
                continue
            if turn.status == "failed":
                if cause := await _cause(store, turn, since_ms):
                    causes[turn.agent].append(cause)
            elif turn.status in ("completed", "incomplete") and (turn.ended_at or 0) >= since_ms:
                causes[turn.agent].append(None)
    finally:
        await store.close()
    return [Record(agent, found) for agent, found in sorted(causes.items()) if found]


async def _cause(store: Store, turn: TurnRecord, since_ms: float) -> str | None:
    with suppress(Refusal):  # a newer release wrote it
        log = [codec.decode(data) for data in await store.events(turn.id)]
        if log and (ending := fold(log).ending) and ending.failure and ending.at >= since_ms:
            return ending.failure.code
    return None
