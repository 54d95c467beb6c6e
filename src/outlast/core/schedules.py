"""When a schedule starts a turn, skips a time, or does nothing.

All replicas share one Progress for each schedule, and replace it only if it is as they read it.
A turn is created in the commit that moves the Progress past its time, so no time gets two.
"""

from typing import Literal, Protocol

from msgspec.structs import replace

from outlast.core.messages import Value
from outlast.core.records import Conversation

FORMAT = 1
WRONG_CLOCK_MS = 86_400_000  # a step back by more than this corrects a clock that was wrong
NOTHING_EXPECTED = 2**62

Outcome = Literal["started", "skipped"]


class Timetable(Protocol):
    def after(self, at: int, origin: int) -> int:
        """The first due time that is later than `at`. An interval counts from `origin`."""


class Run(Value, kw_only=True):
    turn_id: str
    conversation_id: str
    started_at: int
    due_at: int | None  # the first of the times that it stands for; None if a person started it


class Progress(Value, kw_only=True):
    """How far a schedule has come. It holds no cron line, since replicas may differ in that."""

    format: int
    change: str = ""  # unique to each write, so that only its writer takes it for its own
    origin: int  # when the schedule was first seen
    through: int  # no time up to this one is due any more
    next_at: int  # the earliest time that any replica has said it expects
    wrong_through: int | None = None  # what `through` was before the clock was set far back
    last: Run | None = None
    skips: int = 0
    last_skipped_at: int | None = None


def begin(timetable: Timetable, now: int) -> Progress:
    return Progress(format=FORMAT, origin=now, through=now, next_at=timetable.after(now, now))


def with_clock(progress: Progress, timetable: Timetable, now: int) -> Progress:
    """A clock that was once years ahead must not silence the schedule for those years."""
    if now < progress.through - WRONG_CLOCK_MS:
        wrong = max(progress.through, progress.wrong_through or 0)
        next_at = timetable.after(now, progress.origin)
        return replace(progress, through=now, next_at=next_at, wrong_through=wrong)
    if progress.wrong_through is not None and progress.wrong_through <= now:
        through = max(progress.through, progress.wrong_through)  # that clock was right after all
        return replace(progress, through=through, wrong_through=None)
    return progress


def without_past(progress: Progress) -> Progress:
    """After a restore, times since the backup may have had their turns. So none is made up for."""
    return replace(progress, next_at=NOTHING_EXPECTED)


def next_due(progress: Progress, timetable: Timetable, running_since: int) -> int:
    """The first time that has been neither started nor skipped. It may be in the past.

    A time from before this replica started counts only if a time was expected by then. So times
    are missed while all replicas are down, but a changed cron line has no past to make up for.
    """
    counts_after = max(progress.through, min(running_since, progress.next_at - 1))
    return timetable.after(counts_after, progress.origin)


def expecting(progress: Progress, due_at: int) -> Progress:
    """Only ever earlier, so that two releases do not take turns at overwriting it."""
    return replace(progress, next_at=min(progress.next_at, due_at))


def started(progress: Progress, timetable: Timetable, run: Run) -> Progress:
    if run.due_at is not None:
        progress = _past(progress, timetable, run.started_at)
    return replace(progress, last=run)


def skipped(progress: Progress, timetable: Timetable, due_at: int, now: int) -> Progress:
    return replace(
        _past(progress, timetable, now), skips=progress.skips + 1, last_skipped_at=due_at
    )


def is_under_way(conversation: Conversation) -> bool:
    """Whether its head runs, is parked or waits for an approval.

    A failed turn is not: one bad night would stop the schedule until somebody noticed.
    """
    return conversation.phase == "running" or (
        conversation.awaits_answers and not conversation.hidden
    )


def _past(progress: Progress, timetable: Timetable, now: int) -> Progress:
    """Deals with every time up to now at once, which makes one of all those that were missed."""
    next_at = timetable.after(now, progress.origin)
    if progress.next_at > now:
        next_at = min(next_at, progress.next_at)
    return replace(progress, through=now, next_at=next_at)
