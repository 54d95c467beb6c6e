"""Group commit: whatever arrives while one commit is in flight shares the next.

A commit costs as much as dozens of deltas. So unless someone is held up, commits keep a distance.
A large write goes by itself, in a second lane, so that no other turn's deltas wait for it.
New turns come in a few to a commit: each then takes the event loop for a millisecond, and a crowd
that started together would hold up its own first words and every running answer.
"""

import asyncio
import contextlib
import logging
import math
from collections import deque
from typing import Protocol

from outlast.runtime.observer import Observer
from outlast.store import Append, Change, Delivered, Store, StoreUnavailable, Write

log = logging.getLogger("outlast.runtime")

MAX_BATCH = 4096
MAX_NEW_TURNS = 16
MAX_BATCH_BYTES = 2 * 2**20
LARGE_WRITE_BYTES = 2**20
GATHER_S = 0.02  # from the start of one commit to that of the next: about a frame on a screen
PAUSE_S = 0.25


class Entry(Protocol):
    def take(self) -> Write:
        """Asked at the last moment, so that the write holds all that has gathered."""

    def settle(self, outcome: bool | Exception) -> None:
        """True if it was applied, False if it conflicted."""

    def gives_up(self, error: StoreUnavailable) -> bool: ...


class _Awaited:
    def __init__(self, write: Write, patience_s: float | None) -> None:
        loop = asyncio.get_running_loop()
        self.outcome: asyncio.Future[bool] = loop.create_future()
        self._write = write
        self._deadline = None if patience_s is None else loop.time() + patience_s

    def take(self) -> Write:
        return self._write

    def settle(self, outcome: bool | Exception) -> None:
        if self.outcome.done():
            return
        if isinstance(outcome, Exception):
            self.outcome.set_exception(outcome)
        else:
            self.outcome.set_result(outcome)

    def gives_up(self, error: StoreUnavailable) -> bool:
        if self._deadline is None:
            return False
        return error.full or self.outcome.get_loop().time() >= self._deadline


class Committer:
    def __init__(self, store: Store, observer: Observer | None = None) -> None:
        self._store = store
        self._observer = observer or Observer()
        self._waiting: deque[Entry] = deque()
        self._new_turns: deque[Entry] = deque()  # they join `_waiting` a few at a time
        self._large: asyncio.Queue[tuple[Entry, Write]] = asyncio.Queue()
        self._wanted = asyncio.Event()
        self._hurried = asyncio.Event()
        self._began = -math.inf
        self._stopped = False
        self.outage: StoreUnavailable | None = None

    def enlist(self, entry: Entry, *, new_turn: bool = False) -> None:
        if self._stopped:
            entry.settle(StoreUnavailable("This host has stopped. Ask again, or ask another."))
        else:
            (self._new_turns if new_turn else self._waiting).append(entry)
            self._wanted.set()

    def hurry(self) -> None:
        """Let the next commit begin as soon as it can."""
        self._hurried.set()

    async def commit(self, write: Write, patience_s: float | None) -> bool:
        """With no limit to its patience, the write waits out any outage."""
        entry = _Awaited(write, patience_s)
        self.enlist(entry, new_turn=isinstance(write, Change) and write.new_turn is not None)
        if not isinstance(write, Delivered):
            self.hurry()
        return await entry.outcome

    async def run(self) -> None:
        batch: list[tuple[Entry, Write]] = []
        try:
            while True:
                if not (batch or self._waiting or self._new_turns):
                    self._wanted.clear()
                    await self._wanted.wait()
                await self._gather()
                self._let_new_turns_in()
                self._fill(batch)
                if batch and (batch := await self._commit(batch)):
                    await asyncio.sleep(PAUSE_S)
        finally:
            self._stop(batch)

    async def run_large(self) -> None:
        batch: list[tuple[Entry, Write]] = []
        try:
            while True:
                batch = [await self._large.get()]
                while batch := await self._commit(batch):
                    await asyncio.sleep(PAUSE_S)
        finally:
            self._stop(batch)

    def _stop(self, batch: list[tuple[Entry, Write]]) -> None:
        self._stopped = True
        while not self._large.empty():
            batch.append(self._large.get_nowait())
        waiting = [*self._waiting, *self._new_turns]
        self._waiting.clear()
        self._new_turns.clear()
        for entry in (*(entry for entry, _ in batch), *waiting):
            self.enlist(entry)  # which now refuses it, so that nobody waits forever

    def _let_new_turns_in(self) -> None:
        """In an outage all come in, so that each is refused as soon as its patience is over."""
        count = len(self._new_turns)
        for _ in range(count if self.outage else min(count, MAX_NEW_TURNS)):
            self._waiting.append(self._new_turns.popleft())

    def _fill(self, batch: list[tuple[Entry, Write]]) -> None:
        room_bytes = MAX_BATCH_BYTES - sum(_size(write) for _, write in batch)
        while self._waiting and len(batch) < MAX_BATCH and room_bytes > 0:
            entry = self._waiting[0]
            write = entry.take()
            self._waiting.popleft()
            if (size := _size(write)) > LARGE_WRITE_BYTES:
                self._large.put_nowait((entry, write))
            else:
                batch.append((entry, write))
                room_bytes -= size
        if self._waiting or self._new_turns:
            self.hurry()

    async def _gather(self) -> None:
        due = self._began + GATHER_S
        if not self._hurried.is_set() and asyncio.get_running_loop().time() < due:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(due):
                    await self._hurried.wait()
        self._hurried.clear()

    async def _commit(self, batch: list[tuple[Entry, Write]]) -> list[tuple[Entry, Write]]:
        """Returns the writes to repeat. They stay as they are, which is what makes that safe."""
        loop = asyncio.get_running_loop()
        self._began = loop.time()
        try:
            outcomes = await self._store.commit([write for _, write in batch])
        except StoreUnavailable as error:
            if not self.outage:
                log.error("Work is paused until the database takes writes again: %s", error)
            self.outage = error
            again = []
            for entry, write in batch:
                if entry.gives_up(error):
                    entry.settle(error)
                else:
                    again.append((entry, write))
            return again
        except Exception as error:
            if len(batch) == 1:
                batch[0][0].settle(error)
                return []
            # One write that the database rejects must not fail the other turns.
            return [left for one in batch for left in await self._commit([one])]
        self._observer.synced(loop.time() - self._began)
        if self.outage:
            log.info("The database takes writes again.")
            self.outage = None
        for (entry, _), outcome in zip(batch, outcomes, strict=True):
            entry.settle(outcome)
        return []


def _size(write: Write) -> int:
    if isinstance(write, Append):
        return sum(map(len, write.events))
    if isinstance(write, Change):
        return sum(map(_size, write.appends)) + sum(len(mail.body) for mail in write.sent)
    return 0
