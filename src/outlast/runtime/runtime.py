"""The runtime as protocols see it: its life cycle, and the commands and queries on turns."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping

from outlast.core import commands, retries
from outlast.core.callers import Caller
from outlast.core.conditions import ALWAYS, Condition
from outlast.core.events import Event
from outlast.core.fold import apply, fold
from outlast.core.records import Conversation
from outlast.core.refusals import Refusal
from outlast.core.retries import Resolution
from outlast.core.state import Turn
from outlast.core.transition import Transition
from outlast.runtime import rehearsal, stopping
from outlast.runtime.admission import Accepted, Admission, NewTurn
from outlast.runtime.checkpoints import Checkpoints
from outlast.runtime.conversations import Conversations
from outlast.runtime.environment import Environment
from outlast.runtime.feeds import shutting_down
from outlast.runtime.housekeeping import Housekeeping
from outlast.runtime.jobs import Jobs
from outlast.runtime.ledger import Ledger
from outlast.runtime.repeats import key_name
from outlast.runtime.scheduler import LET_GO_S, Scheduler
from outlast.runtime.schedules import Schedules
from outlast.runtime.signalling import Signals
from outlast.runtime.tasks import PeriodicTask, Tasks
from outlast.store import Change, Delivered, Notice, StoreUnavailable, TurnRecord

log = logging.getLogger("outlast.runtime")

NEWER_TURNS_EVERY_S = 60

_closing_later = Tasks()


class Runtime:
    """Started and stopped once. Methods raise Refusal, or StoreUnavailable.

    Those that take a caller check what that caller may see and do. The others are for ids that
    have passed such a check.
    """

    def __init__(self, env: Environment) -> None:
        self.env = env
        self._ledger = ledger = Ledger(env)
        self._scheduler = Scheduler(env, ledger)
        self._admission = Admission(env, ledger, self._scheduler)
        self._jobs = Jobs(env, ledger)
        self._housekeeping = Housekeeping(env, ledger, self._jobs.rooms)
        self._background = Tasks()
        self._marks = Tasks()
        self._polling = PeriodicTask(self._poll_feeds, env.tuning.poll_s)
        self._watchers: list[Callable[[str], None]] = []
        self._is_broken = False
        ledger.listeners.append(self._on_change)
        self.conversations = Conversations(env, ledger)
        self.erasures = self._housekeeping.erasures
        self.checkpoints = Checkpoints(env, ledger)
        self.signals = Signals(env, ledger, self._scheduler)
        self.schedules = Schedules(env, ledger, self._scheduler)

    # Life cycle

    async def start(self) -> None:
        env, scheduler, jobs = self.env, self._scheduler, self._jobs
        await env.store.open(self._on_notice)
        try:
            secret = f"{env.rng.getrandbits(256):064x}"
            env.signal_urls.secret = await env.store.get_or_set("signal_secret", secret)
        except BaseException:
            await env.store.close()
            raise
        for lane in (self._ledger.committer.run, self._ledger.committer.run_large):
            self._background.spawn(lane()).add_done_callback(self._committer_ended)
        for task in (
            *(scheduler.claiming, scheduler.heartbeat, scheduler.rereading),
            *(jobs.claiming, jobs.heartbeat, self._housekeeping.sweeping),
            *([self.schedules.firing] if env.schedules else []),
            self._polling,
            PeriodicTask(self._advance_format, env.tuning.poll_s),
            PeriodicTask(self._note_newer_turns, NEWER_TURNS_EVERY_S),
        ):
            self._background.spawn(task.run())

    def look_for_work(self) -> None:
        """At once, as after a jump of the clock."""
        self._scheduler.claiming.wake()
        self.schedules.firing.wake()

    @property
    def draining(self) -> bool:
        return self._scheduler.draining

    async def check_ready(self) -> None:
        if self._is_broken:
            message = "This host can no longer write to its database. See its log, and restart it."
            raise Refusal("unavailable", "host_broken", message)
        if self._scheduler.refuses_turns:
            raise shutting_down()
        if self._ledger.committer.outage:
            await self._ledger.committer.commit(Delivered(""), 0)  # is it over?
        await self.env.store.ping()

    async def drain(self) -> None:
        """Gives running work its grace period, leaves the rest for others, and ends all feeds."""
        if self._jobs.draining and not self._scheduler.has_successor:
            return
        self._scheduler.has_successor = False
        await self._let_go()
        self._ledger.feeds.close()

    async def hand_over(self) -> bool:
        """Like `drain`, but commands are still stored, and feeds follow what other hosts do.

        True if all its tools have ended by themselves. One that was cut off may have left a thread
        or a process at work.
        """
        late = self._scheduler.late_results
        cut_before = late.adopted
        self._scheduler.has_successor = True
        self._housekeeping.retention_s = None  # the successor's may be longer
        await self._let_go()
        return late.adopted == cut_before and not late.unfinished

    async def _let_go(self) -> None:
        if not self._jobs.draining:
            self._jobs.draining = True
            await asyncio.gather(
                self._scheduler.drain(), self._jobs.tasks.wait(self.env.tuning.grace_s)
            )

    def catch_up(self) -> None:
        """With another host, which has written something and may have sent no notice."""
        self._scheduler.claiming.wake()
        self._jobs.claiming.wake()
        self._polling.wake()

    @property
    def is_followed(self) -> bool:
        return self._ledger.feeds.in_use

    async def stop(self) -> None:
        await self.drain()
        late = self._scheduler.late_results
        requests = (self._admission.in_flight, self.signals.in_flight, self.schedules.in_flight)
        await asyncio.gather(*(tasks.wait(LET_GO_S) for tasks in (*requests, self._marks)))
        # Creates and claims that were under way have started workers, which let go at once.
        await self._scheduler.workers.wait(LET_GO_S)
        starters = (*requests, self._background, self._scheduler.workers)
        for tasks in (*starters, self._marks, self._jobs.tasks, late.recording):
            await tasks.cancel()
        self._ledger.parked.clear()
        await self.env.loans.aclose()
        await late.unfinished.wait(0.1)
        if late.unfinished and self.env.store.sole:
            # The next owner of the file takes its lock as proof that our tools have stopped.
            log.warning("The database stays locked while %d tools run on.", len(late.unfinished))
            _closing_later.spawn(self._close_after(late.unfinished))
        else:
            await self.env.store.close()

    # Commands

    async def create(self, request: NewTurn) -> Accepted:
        if self._scheduler.refuses_turns:
            raise shutting_down()
        return await self._admission.create(request)

    def delivered(self, turn_id: str) -> None:
        """The reply to a create has reached its client, so no repeat of it will come."""
        self._marks.spawn(self._mark_delivered(turn_id))

    async def cancel(self, caller: Caller, turn_id: str, condition: Condition = ALWAYS) -> str:
        """Returns once the request is stored, with the id of the turn whose ending carries it out.

        That is a new turn if this one has completed, and left requests that are to be closed.
        """
        caller.require("chat", "cancel a turn")
        record = await self.record(caller, turn_id)
        return await stopping.cancel(self.env, self._ledger, caller, record, condition)

    async def cancel_own(self, caller: Caller, record: TurnRecord) -> None:
        """Without the checks: for the request that created an unstored turn, as it leaves."""
        await stopping.cancel(self.env, self._ledger, caller, record)

    async def withdraw(
        self, caller: Caller, conversation_id: str, call_id: str | None = None
    ) -> None:
        """Closes the open requests for approval, if there are any and `call_id` is among them."""
        caller.require("chat", "withdraw a request")
        await stopping.withdraw(self.env, self._ledger, caller, conversation_id, call_id)

    async def retry(
        self,
        caller: Caller,
        turn_id: str,
        *,
        attempt: int | None = None,
        resolution: Resolution | Mapping[str, Resolution] = "continue",
    ) -> int:
        """Returns the length of the log just after the turn reopened."""
        record = await self.record(caller, turn_id)

        async def rule(conversation: Conversation) -> Transition:
            nonlocal attempt
            turn = await self._ledger.turn(turn_id)
            retries.check_resumable(conversation, turn, attempt)
            # If another retry wins and fails again at once, this one must not count as the next.
            attempt = turn.attempt.number
            chosen = retries.resolutions(turn, resolution)
            retries.check_may_retry(caller, turn, chosen)
            chosen = await rehearsal.with_values(self.env, self._ledger, turn, chosen)
            return retries.retry(conversation, turn, caller, self.env.now(), chosen)

        t = await self._ledger.transact(record.conversation_id, rule)
        assert t
        return t.appends[0][0].length

    async def delete(self, caller: Caller, turn_id: str) -> None:
        caller.require("chat", "delete a turn")
        record = await self.record(caller, turn_id)

        async def rule(conversation: Conversation) -> Transition:
            turn = await self._ledger.turn(turn_id)
            await self._ledger.check_may_stop_descendants(caller, turn)
            urgent = [await self._ledger.turn(q.turn_id) for q in conversation.queue if q.urgent]
            return commands.delete(conversation, turn, urgent, caller, self.env.now())

        await self._ledger.transact(record.conversation_id, rule)

    # Queries

    async def record(self, caller: Caller, turn_id: str) -> TurnRecord:
        return await self._ledger.record(caller, turn_id)

    async def sees(self, caller: Caller, record: TurnRecord) -> bool:
        return await self._ledger.sees(caller, record)

    async def created_under(self, caller: Caller, idempotency_key: str) -> str | None:
        """The id of the turn that the caller's owner created with this key."""
        taken = await self.env.store.reservation(key_name(caller, idempotency_key))
        record = await self.env.store.turn(taken.turn_id) if taken else None
        return record.id if record and await self.sees(caller, record) else None

    async def log(self, turn_id: str) -> list[Event]:
        return await self._ledger.log(turn_id)

    def follow(self, turn_id: str) -> AsyncGenerator[list[Event], None]:
        """The log from its start, in batches, until it is exhausted and the turn is at rest."""
        return self._ledger.feeds.follow(turn_id)

    async def outcome(self, turn_id: str) -> Turn:
        """Interruptions until the turn is at rest."""
        async with contextlib.aclosing(self.follow(turn_id)) as batches:
            return fold([event async for batch in batches for event in batch])

    async def input_needed(self, turn_id: str) -> Turn:
        """Waits until the turn is at rest, or has parked for something that a person must do."""
        stored = (await self.env.store.lengths([turn_id])).get(turn_id, 0)
        turn = None
        async with contextlib.aclosing(self.follow(turn_id)) as batches:
            async for batch in batches:
                for event in batch:
                    if turn:
                        apply(turn, event)
                    else:
                        turn = fold([event])
                if turn and turn.length >= stored and turn.is_asking and await self.is_news(turn):
                    break
        assert turn
        return turn

    async def is_news(self, turn: Turn) -> bool:
        """Whether no answer is on its way. Mail moves from inbox to log, hence the order."""
        store = self.env.store
        has_mail = await store.inbox(turn.inbox)
        return not has_mail and (await store.lengths([turn.id])).get(turn.id) == turn.length

    @contextlib.contextmanager
    def watch(self, on_change: Callable[[str], None]) -> Iterator[None]:
        """Hints at each conversation whose record changes. Other replicas' hints may be lost."""
        self._watchers.append(on_change)
        try:
            yield
        finally:
            self._watchers.remove(on_change)

    def _committer_ended(self, task: asyncio.Task[None]) -> None:
        """Its turns are left for other replicas, and readiness tells whoever can restart it."""
        if not task.cancelled():
            log.critical("Commits have stopped. Restart this host.", exc_info=task.exception())
            self._is_broken = True
            self._marks.spawn(self.drain())

    async def _advance_format(self) -> None:
        store, tuning = self.env.store, self.env.tuning
        before = store.format
        quiet_ms = round(max(2 * tuning.lease_s, 3 * tuning.poll_s) * 1000)
        if await store.advance_format(quiet_ms) != before:
            log.info("No older replica is left, so new turns are in format %d.", store.format)

    async def _note_newer_turns(self) -> None:
        for turn_id in await self.env.store.too_new(100):
            self._scheduler.leave_alone(turn_id)

    def _on_change(self, change: Change) -> None:
        self._scheduler.on_change(change)
        if change.jobs:
            self._jobs.claiming.wake()
        if change.conversation.hidden or any(update.hidden for update in change.updates):
            self._housekeeping.sweeping.wake()
        for watcher in self._watchers:
            watcher(change.conversation.id)

    def _on_notice(self, notice: Notice) -> None:
        for turn_id in notice.turns:
            self._ledger.feeds.hint(turn_id)
        if notice.conversations:
            self._scheduler.on_foreign_change(notice.conversations)
        for watcher in self._watchers:
            for conversation_id in notice.conversations:
                watcher(conversation_id)

    async def _poll_feeds(self) -> None:
        await self._ledger.feeds.poll(self._scheduler.held)

    async def _mark_delivered(self, turn_id: str) -> None:
        with contextlib.suppress(StoreUnavailable):
            await self._ledger.committer.commit(
                Delivered(turn_id), self.env.tuning.store_patience_s
            )

    async def _close_after(self, tools: Tasks) -> None:
        await tools.wait(None)
        await self.env.store.close()
