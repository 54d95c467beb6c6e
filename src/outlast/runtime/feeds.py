"""Committed events, live. A follower that falls behind reads the store, so it holds up nothing."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Collection, Iterator, Sequence

from outlast.core import codec
from outlast.core.events import Created, Ended, Event, Retried
from outlast.core.refusals import Refusal
from outlast.store import Store, StoreUnavailable

TAIL_EVENTS = 32
PAGE_EVENTS = 1000
PAUSE_S = 0.5


class _Feed:
    __slots__ = ("begun_here", "changed", "hints", "length", "tail", "users")

    def __init__(self) -> None:
        self.users = 0
        self.begun_here = False  # and its first worker is still at it
        self.length = 0  # at least this many events are committed
        self.tail: list[Event] = []  # the last of those
        self.hints = 0  # counts the signs that the store may hold more
        self.changed = asyncio.Event()

    def wake(self) -> None:
        self.changed.set()
        self.changed.clear()


class Feeds:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._feeds: dict[str, _Feed] = {}
        self.closed = False

    @property
    def in_use(self) -> bool:
        return bool(self._feeds)

    def publish(self, turn_id: str, position: int, events: Sequence[Event]) -> None:
        """Only ever called with events that are committed."""
        feed = self._feeds.get(turn_id)
        if feed is None or position + len(events) <= feed.length:
            return
        kept = feed.tail[-TAIL_EVENTS:] if position == feed.length else []
        feed.tail, feed.length = [*kept, *events], position + len(events)
        feed.wake()

    @contextlib.contextmanager
    def begun_here(self, created: Created) -> Iterator[None]:
        """Surrounds a new turn's first worker, so that its creator need not ask the store."""
        with self._using(created.turn_id) as feed:
            self.publish(created.turn_id, 0, [created])
            feed.begun_here = True
            try:
                yield
            finally:
                feed.begun_here = False

    def hint(self, turn_id: str) -> None:
        if feed := self._feeds.get(turn_id):
            feed.hints += 1
            feed.wake()

    async def poll(self, written_here: Collection[str]) -> None:
        """Catches up with what other processes wrote, in case their notices were lost."""
        if turn_ids := [turn_id for turn_id in self._feeds if turn_id not in written_here]:
            lengths = await self._store.lengths(turn_ids)
            for turn_id in turn_ids:
                if (feed := self._feeds.get(turn_id)) and lengths.get(turn_id) != feed.length:
                    self.hint(turn_id)

    def close(self) -> None:
        self.closed = True
        for feed in self._feeds.values():
            feed.wake()

    async def follow(self, turn_id: str) -> AsyncGenerator[list[Event], None]:
        """The whole log in batches, until it is exhausted and the turn is at rest."""
        with self._using(turn_id) as feed:
            # Only a new turn's feed is surely whole. An older one may have been retried elsewhere.
            is_new = feed.begun_here and feed.length == 1
            position, at_rest, hints_seen = 0, False, 0 if is_new else -1
            while True:
                behind = feed.length - position
                if 0 < behind <= len(feed.tail):
                    events = feed.tail[-behind:]
                elif self.closed and not at_rest:
                    raise shutting_down()
                elif not self.closed and (behind > 0 or hints_seen != feed.hints):
                    hints = feed.hints
                    events = await self._read(turn_id, position)
                    hints_seen = hints if len(events) < PAGE_EVENTS else -1
                elif at_rest:
                    return
                else:
                    await feed.changed.wait()
                    continue
                for event in events:
                    if isinstance(event, Ended | Retried):
                        at_rest = isinstance(event, Ended)
                if events:
                    position += len(events)
                    yield events

    @contextlib.contextmanager
    def _using(self, turn_id: str) -> Iterator[_Feed]:
        feed = self._feeds.setdefault(turn_id, _Feed())
        feed.users += 1
        try:
            yield feed
        finally:
            feed.users -= 1
            if not feed.users:
                del self._feeds[turn_id]

    async def _read(self, turn_id: str, position: int) -> list[Event]:
        # The event before `position` comes too, to tell an exhausted log from an erased one.
        overlap = min(position, 1)
        while not self.closed:
            try:
                rows = await self._store.events(turn_id, position - overlap, PAGE_EVENTS + overlap)
            except StoreUnavailable:
                await asyncio.sleep(PAUSE_S)
                continue
            if not rows:
                raise Refusal("not_found", "not_found", f"Turn {turn_id} has been erased.")
            events = [codec.decode(row) for row in rows[overlap:]]
            self.publish(
                turn_id, position + max(0, len(events) - TAIL_EVENTS), events[-TAIL_EVENTS:]
            )
            return events
        raise shutting_down()


def shutting_down() -> Refusal:
    message = "This host is shutting down. Its turns go on elsewhere or after a restart; ask again."
    return Refusal("unavailable", "shutting_down", message)
