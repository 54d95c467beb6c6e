"""A worker's end of its turn's log. Appending never waits; followers see events once committed."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace

from outlast.core import codec
from outlast.core.events import DELTAS, Event
from outlast.core.fold import apply
from outlast.core.state import Turn
from outlast.runtime.ledger import Ledger
from outlast.runtime.observer import is_routine
from outlast.store import Append, Spend, StoreUnavailable


class LeaseLost(Exception):
    """The store has refused this worker's write, so the turn is no longer its own."""


class Journal:
    """`turn` runs ahead of the store. Flush before doing anything that cannot be taken back."""

    def __init__(
        self,
        ledger: Ledger,
        turn: Turn,
        token: int,
        on_lost: Callable[[], None],
        meter: Callable[[Event], Spend | None],
    ) -> None:
        self.turn = turn
        self._ledger = ledger
        self._token = token
        self._on_lost = on_lost
        self._meter = meter
        self._spent: tuple[Spend, ...] = ()  # by the pending events
        self._spent_in_flight: tuple[Spend, ...] = ()
        self._pending: list[Event] = []
        self._in_flight: list[Event] = []
        self._intents: tuple[Event, ...] = ()  # they follow those, and join the turn once stored
        self._intents_in_flight = self._intents_stored = False
        self._position = 0  # of the events in flight
        self._is_enlisted = False  # with the committer, until all is stored
        self._flushed: asyncio.Event | None = None  # only while someone waits for that
        self._failure: Exception | None = None

    def append(self, events: Iterable[Event]) -> None:
        for event in events:
            if not isinstance(event, DELTAS):  # the reader has mended those
                event, _ = codec.seal(event)
                if spend := self._meter(event):
                    self._spent += (spend,)
            elif event.item == len(self.turn.items):  # a reader is waiting for the first words
                self._ledger.committer.hurry()
            apply(self.turn, event)
            self._pending.append(event)
            self._enlist()

    async def commit_intents(self, intents: tuple[Event, ...]) -> bool:
        """False if the conversation has a stop request, or the lease is lost.

        Whatever is pending shares the commit. Nothing may be appended meanwhile.
        """
        self._intents, self._intents_stored = intents, False
        self._enlist()
        await self.flush()
        return self._intents_stored

    def _enlist(self) -> None:
        if not (self._is_enlisted or self._failure):
            self._is_enlisted = True
            self._ledger.committer.enlist(self)

    def fail(self, error: Exception) -> None:
        self._failure = error
        self._on_lost()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    async def flush(self) -> None:
        if self._is_enlisted:
            self._ledger.committer.hurry()
            self._flushed = self._flushed or asyncio.Event()
            await self._flushed.wait()
        self.check()

    # The committer calls the rest.

    def take(self) -> Append:
        pending, self._pending = self._pending, []
        self._position = self.turn.length - len(pending)
        self._in_flight = pending if len(pending) == 1 else list(_merged(pending))
        self.turn.length = self._position + len(self._in_flight)
        self._intents_in_flight = bool(self._intents)
        rows = tuple(map(codec.encode, (*self._in_flight, *self._intents)))
        self._spent_in_flight, self._spent = self._spent, ()
        guarded, spent = self._intents_in_flight, self._spent_in_flight
        return Append(self.turn.id, self._position, rows, self._token, guarded, spent)

    def settle(self, outcome: bool | Exception) -> None:
        events, intents = self._in_flight, self._intents if self._intents_in_flight else ()
        if intents:
            self._intents, self._intents_stored = (), outcome is True
        if outcome is True:
            for intent in intents:
                apply(self.turn, intent)
            self._publish([*events, *intents] if intents else events)
        elif intents and outcome is False:
            # These may still be taken, without the intents.
            self._pending, self._spent = events, self._spent_in_flight
        else:
            self.fail(outcome or LeaseLost())
        if (self._pending or self._intents) and not self._failure:
            self._ledger.committer.enlist(self)
            if intents or self._intents:
                self._ledger.committer.hurry()
        else:
            self._is_enlisted = False
            if self._flushed:
                self._flushed.set()
                self._flushed = None

    def _publish(self, events: list[Event]) -> None:
        self._ledger.feeds.publish(self.turn.id, self._position, events)
        if len(events) == 1 and isinstance(events[0], DELTAS):  # nearly every commit
            return
        if news := [event for event in events if not is_routine(self.turn, event)]:
            # Behind the followers that have just been woken: no reader waits for a log line.
            asyncio.get_running_loop().call_soon(self._ledger.observer.committed, self.turn, news)

    def gives_up(self, error: StoreUnavailable) -> bool:
        return False


def _merged(events: list[Event]) -> Iterator[Event]:
    """Deltas for one item that gathered during a commit become one event."""
    for item, group in groupby(events, lambda e: e.item if isinstance(e, DELTAS) else None):
        if item is None:
            yield from group
        else:
            deltas = [event for event in group if isinstance(event, DELTAS)]
            yield replace(deltas[0], text="".join([delta.text for delta in deltas]))
