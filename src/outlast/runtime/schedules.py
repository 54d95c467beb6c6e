"""Starts the turns of schedules. Every replica tries, and the store lets one of them through."""

import asyncio
import logging
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from outlast.agent.schedule import Schedule
from outlast.core import codec, commands, schedules
from outlast.core.callers import Caller
from outlast.core.events import Created, Options
from outlast.core.messages import prompt
from outlast.core.records import Reservation
from outlast.core.refusals import Refusal
from outlast.core.schedules import Progress, Run
from outlast.core.transition import Transition
from outlast.runtime import metering, new_turns
from outlast.runtime.environment import Environment
from outlast.runtime.feeds import shutting_down
from outlast.runtime.ledger import Ledger
from outlast.runtime.repeats import Identity
from outlast.runtime.scheduler import Scheduler
from outlast.runtime.screening import Screen
from outlast.runtime.tasks import PeriodicTask, Tasks
from outlast.store import StoreUnavailable, Swap, TurnRecord

log = logging.getLogger("outlast.runtime")


@dataclass(frozen=True)
class Report:
    schedule: Schedule
    progress: Progress
    next_at: int
    latest: TurnRecord | None  # the last turn, or the one that answered it; None once deleted
    is_busy: bool


@dataclass(frozen=True)
class _Reading:
    schedule: Schedule
    now: int
    fact: str | None
    stored: Progress | None
    progress: Progress
    due_at: int


class _Versioned(msgspec.Struct):
    format: int


class Schedules:
    def __init__(self, env: Environment, ledger: Ledger, scheduler: Scheduler) -> None:
        self._env = env
        self._ledger = ledger
        self._scheduler = scheduler
        self._running_since = env.now()
        self._quiet: dict[str, range] = {}  # the times at which each needs no look at the store
        self._alarm: asyncio.TimerHandle | None = None
        self._said: set[str] = set()
        self.in_flight = Tasks()
        # A timer alone would sleep through a step of the clock, or a suspended machine.
        self.firing = PeriodicTask(self._fire_due, env.tuning.poll_s)

    async def reports(self, caller: Caller) -> list[Report]:
        caller.require("all_owners", "list schedules")
        return [await self._report(schedule) for schedule in self._seen_by(caller).values()]

    async def run(self, caller: Caller, name: str, idempotency_key: str | None = None) -> str:
        """Starts a turn now, beside those at the due times. Returns its id."""
        caller.require("all_owners", "run a schedule")
        if (schedule := self._seen_by(caller).get(name)) is None:
            known = ", ".join(self._seen_by(caller)) or "none"
            message = f"There is no schedule named {name[:100]!r}. This host has: {known}."
            raise Refusal("not_found", "not_found", message)
        caller.require("chat", "run a schedule")
        for permission in schedule.caller.permissions:
            caller.require(permission, "run a schedule whose turns have that permission")
        self._require_format()
        if self._scheduler.refuses_turns:
            raise shutting_down()
        return await self.in_flight.shielded(self._run(schedule, caller, idempotency_key))

    def _seen_by(self, caller: Caller) -> dict[str, Schedule]:
        every = self._env.schedules.items()
        return {name: each for name, each in every if caller.sees(each.caller, each.agent.name)}

    async def _run(self, schedule: Schedule, caller: Caller, key: str | None) -> str:
        digest = Identity.digest_of(caller.account, key)
        reservation = f"schedule:{schedule.name}:{digest}" if key else None
        while True:
            reading = await self._read(schedule)
            if reservation and (taken := await self._env.store.reservation(reservation)):
                return taken.turn_id
            if busy := await self._under_way(reading.progress.last):
                message = (
                    f"The schedule's last turn, {busy}, is still running or waiting. "
                    "Let it end, answer it or cancel it."
                )
                raise Refusal("conflict", "schedule_busy", message)
            await metering.refuse_past_budget(self._env, schedule.caller)
            if turn_id := await self._start(reading, None, caller.label, reservation):
                return turn_id

    async def _fire_due(self) -> None:
        began = self._env.now()
        for name, schedule in self._env.schedules.items():
            try:
                done = not self._needs_look(name)
                while not (done or self._scheduler.draining):
                    self._require_format()
                    done = await self._look(schedule)
            except Refusal as refusal:
                if refusal.message not in self._said:
                    self._said.add(refusal.message)
                    log.warning("%s", refusal.message)
            except StoreUnavailable:
                raise
            except Exception:  # which must not hold up the schedules after it
                log.exception(
                    "A schedule failed, and will be tried again.", extra={"schedule": name}
                )
        self._set_alarm(began)

    def _set_alarm(self, after: int) -> None:
        if self._alarm:
            self._alarm.cancel()
        if coming := [quiet.stop for quiet in self._quiet.values() if quiet.stop > after]:
            delay_s = min((min(coming) - self._env.now() + 1) / 1000, self._env.tuning.poll_s)
            self._alarm = asyncio.get_running_loop().call_later(delay_s, self.firing.wake)

    def _needs_look(self, name: str) -> bool:
        return self._env.now() not in self._quiet.get(name, ())

    def _require_format(self) -> None:
        self._env.require_format(2, "Schedules wait until they can start a turn")

    async def _look(self, schedule: Schedule) -> bool:
        """Takes one step. False if another replica took one first."""
        reading = await self._read(schedule)
        progress, due_at, now = reading.progress, reading.due_at, reading.now
        name, timetable = schedule.name, schedule.timetable
        if now < due_at:
            expecting = schedules.expecting(progress, due_at)
            if expecting != reading.stored and not await self._write(reading, expecting):
                return False
            self._quiet[name] = range(now, due_at)
            return True
        busy = await self._under_way(progress.last)
        if busy or await metering.overrun(self._env, schedule.caller):
            if not await self._write(reading, schedules.skipped(progress, timetable, due_at, now)):
                return False
            self._env.observer.scheduled(name, "skipped", due_at, busy)
        elif turn_id := await self._start(reading, due_at, f"schedule:{name}"):
            self._env.observer.scheduled(name, "started", due_at, turn_id)
        else:
            return False
        self._quiet[name] = range(now, timetable.after(now, progress.origin))
        return True

    async def _read(self, schedule: Schedule) -> _Reading:
        fact = await self._env.store.fact(_fact_name(schedule))
        stored = None if fact is None else _decode(schedule, fact)
        now, timetable = self._env.now(), schedule.timetable
        progress = stored or schedules.begin(timetable, min(self._running_since, now))
        progress = schedules.with_clock(progress, timetable, now)
        due_at = schedules.next_due(progress, timetable, self._running_since)
        return _Reading(schedule, now, fact, stored, progress, due_at)

    def _swap(self, reading: _Reading, progress: Progress) -> Swap:
        after = msgspec.json.encode(replace(progress, change=self._env.new_id("change")))
        return Swap(_fact_name(reading.schedule), reading.fact, after.decode())

    async def _write(self, reading: _Reading, progress: Progress) -> bool:
        swap = self._swap(reading, progress)
        return await self._ledger.committer.commit(swap, self._env.tuning.store_patience_s)

    async def _start(
        self, reading: _Reading, due_at: int | None, by: str, reservation: str | None = None
    ) -> str | None:
        """None if the schedule has moved on since it was read."""
        t = await _new_turn(self._env, reading.schedule, by)
        assert t.started
        if reservation:
            t.reservations.append(Reservation(reservation, t.started))
        run = Run(
            turn_id=t.started,
            conversation_id=t.conversation.id,
            started_at=reading.now,
            due_at=due_at,
        )
        progress = schedules.started(reading.progress, reading.schedule.timetable, run)
        stored = await self._ledger.commit(t, swap=self._swap(reading, progress))
        return run.turn_id if stored else None

    async def _follow(self, run: Run | None) -> tuple[str | None, bool]:
        """The turn that carries the run on through its approvals, and whether it is under way."""
        store = self._env.store
        conversation = await store.conversation(run.conversation_id) if run else None
        if not (run and conversation and conversation.head):
            return None, False
        if conversation.head != run.turn_id:
            first = [codec.decode(row) for row in await store.events(conversation.head, 0, 1)]
            if not any(isinstance(e, Created) and e.continues == run.turn_id for e in first):
                return run.turn_id, False  # a person has taken the conversation further
        return conversation.head, schedules.is_under_way(conversation)

    async def _under_way(self, run: Run | None) -> str | None:
        turn_id, is_busy = await self._follow(run)
        return turn_id if is_busy else None

    async def _report(self, schedule: Schedule) -> Report:
        reading = await self._read(schedule)
        turn_id, is_busy = await self._follow(reading.progress.last)
        record = await self._env.store.turn(turn_id) if turn_id else None
        latest = record if record and not record.hidden else None
        return Report(schedule, reading.progress, reading.due_at, latest, is_busy)


async def _new_turn(env: Environment, schedule: Schedule, by: str) -> Transition:
    agent, caller = env.hosted[schedule.agent.name], schedule.caller
    message = await Screen(env, [agent], caller).text("user", schedule.message)
    own = new_turns.conversation(env, caller)
    first, data = new_turns.created(
        env,
        own,
        None,
        agent=agent.name,
        caller=caller,
        by=by,
        input=(prompt(message),),
        options=Options(metadata={"schedule": schedule.name}),
        follow_ups=new_turns.follow_ups(env, agent),
    )
    t = commands.admit(own, None, first, caller, if_busy="reject", answers=False, max_queue=1)
    t.new_turn = (first, data)
    return t


def _fact_name(schedule: Schedule) -> str:
    return f"schedule:{schedule.name}"


def _decode(schedule: Schedule, fact: str) -> Progress:
    if msgspec.json.decode(fact, type=_Versioned).format > schedules.FORMAT:
        message = f"{schedule} is left to the newer release of Outlast that has run it. Upgrade."
        raise Refusal("unavailable", codec.NEWER_FORMAT, message)
    return msgspec.json.decode(fact, type=Progress)
