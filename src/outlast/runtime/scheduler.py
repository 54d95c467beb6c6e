"""Keeps a worker on each turn that this replica should run: claims, heartbeats and draining."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from outlast.core.codec import NEWER_FORMAT
from outlast.core.records import Conversation
from outlast.core.refusals import Refusal
from outlast.core.state import Turn
from outlast.runtime.environment import Environment
from outlast.runtime.journal import LeaseLost
from outlast.runtime.late_results import LateResults
from outlast.runtime.ledger import Ledger
from outlast.runtime.tasks import PeriodicTask, Tasks
from outlast.runtime.worker import Worker
from outlast.store import FIRST_TOKEN, Change, Lease, Sharing, StoreUnavailable, account

log = logging.getLogger("outlast.runtime")

CLAIM_BATCH = 500
LET_GO_S = 3.0  # for the last commits, once the grace period is over


@dataclass(slots=True)
class _Held:
    lease: Lease
    task: asyncio.Task[None]
    worker: Worker | None = None  # None while the turn is being read


class Scheduler:
    def __init__(self, env: Environment, ledger: Ledger) -> None:
        self._env = env
        self._ledger = ledger
        self._name = env.new_id("worker")
        # A worker that has lost its lease may not know yet, so a conversation can have several.
        self._by_conversation: dict[str, list[Worker]] = {}
        self._stale: dict[str, None] = {}  # conversations whose records must be read again
        self._unreadable: set[str] = set()  # turns of a newer release, which are left alone
        self._places_kept = 0
        self._more_to_claim = False
        self._has_caps = bool(env.tuning.max_running_per_owner or env.tuning.max_running_per_tenant)
        self._last_served = ""  # the account whose turn last gave up a place
        self._renewed_at = -math.inf
        self.workers = Tasks()
        self.held: dict[str, _Held] = {}
        self.draining = False
        self.has_successor = False  # which runs the turns that are stored here while draining
        self.late_results = LateResults(env, ledger)
        self.claiming = PeriodicTask(self._claim, env.tuning.poll_s)
        self.heartbeat = PeriodicTask(self._renew, env.tuning.lease_s / 4)
        self.rereading = PeriodicTask(self._reread, env.tuning.lease_s)

    @property
    def refuses_turns(self) -> bool:
        return self.draining and not self.has_successor

    @property
    def _room(self) -> int:
        taken = len(self.held) + self._places_kept
        return 0 if self.draining else self._env.tuning.max_running_turns - taken

    @contextlib.contextmanager
    def keep_place(self) -> Iterator[bool]:
        """Whether a new turn may be leased in the commit that creates it, which saves a claim.

        Only a claim can count an owner's turns on all replicas.
        """
        granted = self._room > 0 and not (self._more_to_claim or self._has_caps)
        self._places_kept += granted
        try:
            yield granted
        finally:
            self._places_kept -= granted

    @contextlib.contextmanager
    def _lend_place(self) -> Iterator[None]:
        """For a worker that only passes on what another says."""
        self._places_kept -= 1
        if self._more_to_claim:
            self.claiming.wake()
        try:
            yield
        finally:
            self._places_kept += 1

    def start(
        self, lease: Lease, conversation: Conversation, turn: Turn, previous_id: str | None
    ) -> None:
        """For a turn that was leased in the commit that created it or woke it."""
        held = self.held.get(turn.id)
        if (
            not held or held.lease.token < lease.token
        ):  # or that lease ran out, and a claim came first
            self._hold(lease, (self._worker(lease, conversation, turn), previous_id))

    def on_change(self, change: Change) -> None:
        conversation = change.conversation
        self._tell_workers(conversation)
        for mail in change.sent:
            for worker in self._by_conversation.get(mail.conversation_id, ()):
                worker.notice_mail()
        freed = not change.lease_ms and any(u.status == "in_progress" for u in change.updates)
        if freed or change.sent or (conversation.stop and conversation.head not in self.held):
            self.claiming.wake()
        for wake_at in (update.wake_at for update in change.updates if update.wake_at is not None):
            self.claiming.wake_in((wake_at - self._env.now() + 1) / 1000)

    def on_foreign_change(self, conversation_ids: Iterable[str]) -> None:
        self.claiming.wake()
        self._mark_stale(conversation_ids)

    async def drain(self) -> None:
        self.draining = True
        for grace_is_over, wait_s in ((False, self._env.tuning.grace_s), (True, LET_GO_S)):
            for worker in chain.from_iterable(self._by_conversation.values()):
                worker.drain(grace_is_over=grace_is_over)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    while self.workers:
                        await self.workers.wait(None)
        await self.workers.cancel()

    async def _claim(self) -> None:
        # After an outage or a stall, our own turns look abandoned. Claiming them would cut off
        # their running tools.
        if asyncio.get_running_loop().time() - self._renewed_at > self._env.tuning.lease_s / 2:
            await self._renew()
        while not self.draining:
            # Even with no room, since turns that are to be stopped come on top of it.
            wanted = max(0, min(self._room, CLAIM_BATCH))
            self._places_kept += wanted
            self._more_to_claim = False
            try:
                env = self._env
                leases = await env.store.claim(
                    list(env.hosted),
                    wanted,
                    env.tuning.lease_ms,
                    now=env.now(),
                    skip=list(self._unreadable),
                    sharing=self._sharing(),
                )
            finally:
                self._places_kept -= wanted
            self._more_to_claim = len(leases) >= wanted
            for lease in leases:
                self._hold(lease, None)
            may_be_more = self._more_to_claim or (self._has_caps and leases)
            if not (may_be_more and self._room > 0):
                return

    def _sharing(self) -> Sharing:
        """A parent that cannot park must not keep its child from the last place under a cap."""
        held = self.held.items() if self._has_caps else ()
        return Sharing(
            after=self._last_served,
            per_owner=self._env.tuning.max_running_per_owner,
            per_tenant=self._env.tuning.max_running_per_tenant,
            uncounted=tuple(id for id, each in held if each.worker and each.worker.waits_for_child),
        )

    async def _renew(self) -> None:
        if not (asked := list(self.held.values())):
            return
        leases = [held.lease for held in asked]
        asked_at = asyncio.get_running_loop().time()
        stopping = await self._env.store.renew(leases, self._env.tuning.lease_ms)
        self._renewed_at = asked_at
        for held in asked:
            if held.worker and held.lease.turn_id not in stopping:
                held.worker.lose_lease()
            elif held.worker and stopping[held.lease.turn_id]:
                self._mark_stale([held.worker.conversation.id])

    def _mark_stale(self, conversation_ids: Iterable[str]) -> None:
        self._stale.update((id, None) for id in conversation_ids if id in self._by_conversation)
        if self._stale:
            self.rereading.wake()

    async def _reread(self) -> None:
        for conversation_id in list(self._stale):
            del self._stale[conversation_id]
            if stored := await self._env.store.conversation(conversation_id):
                self._tell_workers(stored)
            for worker in self._by_conversation.get(conversation_id, ()):
                worker.notice_mail()

    def _tell_workers(self, conversation: Conversation) -> None:
        for worker in self._by_conversation.get(conversation.id, ()):
            worker.notice(conversation)

    def _hold(self, lease: Lease, ready: tuple[Worker, str | None] | None) -> None:
        if earlier := self.held.get(lease.turn_id):
            if earlier.lease.token > lease.token:
                return
            earlier.task.cancel()
        task = self.workers.spawn(self._work(lease, ready))
        self.held[lease.turn_id] = held = _Held(lease, task, ready[0] if ready else None)
        task.add_done_callback(lambda _: self._let_go(held))

    def _worker(self, lease: Lease, conversation: Conversation, turn: Turn) -> Worker:
        worker = Worker(self._env, self._ledger, lease, conversation, turn, self._lend_place)
        self._by_conversation.setdefault(conversation.id, []).append(worker)
        if self.draining:
            worker.drain(grace_is_over=False)
        return worker

    async def _work(self, lease: Lease, ready: tuple[Worker, str | None] | None) -> None:
        extra = {"turn": lease.turn_id}
        try:
            if not await self._run(lease, ready):
                await self._env.store.release([lease])
        except LeaseLost:
            log.warning("The turn's lease has passed to another worker.", extra=extra)
        except StoreUnavailable as error:
            log.warning("The turn waits for its lease to run out: %s", error, extra=extra)
        except Exception:
            log.exception("A worker failed. Its turn will be claimed again.", extra=extra)

    async def _run(self, lease: Lease, ready: tuple[Worker, str | None] | None) -> bool:
        """False if the turn is left for another worker."""
        try:
            worker, previous_id = ready or await self._read(lease)
            is_new = ready and lease.token == FIRST_TOKEN
            with (
                self._ledger.feeds.begun_here(worker.created)
                if is_new
                else contextlib.nullcontext()
            ):
                return await worker.run(self._name, previous_id)
        except Refusal as refusal:
            if refusal.code == NEWER_FORMAT:
                self.leave_alone(lease.turn_id)
                return False
            if refusal.kind == "not_found":  # another worker has ended it, and it has been erased
                raise LeaseLost from None
            raise

    def leave_alone(self, turn_id: str) -> None:
        if turn_id not in self._unreadable:
            self._unreadable.add(turn_id)
            message = "A newer release of Outlast stored this turn, so it is left for one."
            log.warning(message, extra={"turn": turn_id})

    async def _read(self, lease: Lease) -> tuple[Worker, str | None]:
        record = await self._env.store.turn(lease.turn_id)
        if record is None:
            raise LeaseLost
        conversation = await self._ledger.conversation(None, record.conversation_id)
        turn = await self._ledger.turn(record.id)
        if turn.ending or conversation.head != turn.id:
            raise LeaseLost
        worker = self.held[turn.id].worker = self._worker(lease, conversation, turn)
        worker.notice_mail()
        self._mark_stale([conversation.id])  # a stop may have been stored during these reads
        return worker, record.parent_id

    def _let_go(self, held: _Held) -> None:
        turn_id, worker = held.lease.turn_id, held.worker
        if self.held.get(turn_id) is held:
            del self.held[turn_id]
        if worker:
            self._last_served = account(worker.conversation.owner, worker.conversation.tenant)
            self._by_conversation[worker.conversation.id].remove(worker)
            if not self._by_conversation[worker.conversation.id]:
                del self._by_conversation[worker.conversation.id]
            for run in worker.tool_runs.runs:
                self.late_results.adopt(run, turn_id, worker.conversation.id)
        if self._more_to_claim or self._has_caps:
            self.claiming.wake()
