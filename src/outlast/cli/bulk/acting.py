"""Sends a plan's commands at its pace. Each holds only if the turn is as the preview saw it."""

import time
from dataclasses import dataclass
from functools import partial

from outlast.cli.bulk.plan import Entry, Order, Outcome
from outlast.cli.output import say
from outlast.cli.session import Session, say_notice
from outlast.client import ClientError, HTTPError, Response, Unreachable
from outlast.client.backoff import is_transient, persistently
from outlast.client.wire import check_id, parse_response

MOST_WATCHED = 50
WATCH_S = 30.0  # a retried turn that runs for this long has got past its failure
FIRST_LOOK_S, LONGEST_LOOK_S = 0.2, 4.0
PROGRESS_EVERY_S = 5.0

_CHANGES = ("not_resumable", "turn_changed", "not_found")


class _Actor:
    def __init__(self, session: Session, order: Order) -> None:
        self._client = session.client
        self._order = order
        self._next_at = 0.0
        self._reported_at = time.monotonic()

    def _wait_for_slot(self, done: int, total: int) -> None:
        """Time that was lost is not made up for, which would be a burst."""
        time.sleep(max(0, self._next_at - time.monotonic()))
        if time.monotonic() > self._reported_at + PROGRESS_EVERY_S:
            say(f"{done:,} of {total:,} sent.", dim=True)
            self._reported_at = time.monotonic()

    def _show(self, entry: Entry) -> Response:
        return persistently(partial(self._client.show, entry.id), say_notice)

    def _command(
        self, entry: Entry, query: dict[str, object], body: object = None
    ) -> Response | None:
        """None if it was refused: the entry says why. Its condition makes a repeat safe."""
        action, may_have_arrived = self._order.action, False

        def send() -> Response:
            nonlocal may_have_arrived
            self._next_at = time.monotonic() + 1 / self._order.rate
            entry.outcome, path = "unconfirmed", ("responses", entry.id, action)
            try:
                doing = f"{action} {entry.id}"
                reply = self._client.send(doing, "POST", *path, query=query, body=body)
                return check_id(parse_response(reply.json()), entry.id)
            except ClientError as error:
                may_have_arrived = may_have_arrived or _may_have_arrived(error)
                entry.outcome = "unconfirmed" if may_have_arrived else "planned"
                raise

        try:
            return persistently(send, say_notice)
        except HTTPError as error:
            if is_transient(error) or error.status == 401:
                raise
            if may_have_arrived and error.status == 409 and (now := self._if_applied(entry)):
                return now
            entry.outcome = "changed" if error.code in _CHANGES else "refused"
            if error.code == "tool_outcome_unknown":
                entry.outcome = "unknown_outcome"
            entry.detail = str(error)
            return None

    def _if_applied(self, entry: Entry) -> Response | None:
        now = self._show(entry)
        if self._order.action == "retry":
            return now if _attempt(now) > entry.attempt else None
        return now if now.status == "cancelled" else None


class Canceller(_Actor):
    def run(self, planned: list[Entry]) -> str | None:
        for done, entry in enumerate(planned):
            self._wait_for_slot(done, len(planned))
            self._cancel(entry, entry.status)
            has_started = entry.status == "queued" and entry.outcome == "changed"
            if has_started and self._order.filters["status"] is None:
                self._cancel(entry, "in_progress")
        return None

    def _cancel(self, entry: Entry, status: str) -> None:
        known = None if self._order.unknown else "true"
        query: dict[str, object] = {
            "attempt": entry.attempt,
            "status": status,
            "known_outcomes": known,
        }
        if now := self._command(entry, query):
            outran = status != now.status and now.status not in ("cancelled", "in_progress")
            entry.outcome = "changed" if outran else "cancelled" if now.ended else "stopping"
            entry.detail = None


@dataclass
class _Watch:
    entry: Entry
    began_at: float
    look_at: float


class Retrier(_Actor):
    """Few turns are under way at first and after a failure, so that few attempts are wasted."""

    def __init__(self, session: Session, order: Order) -> None:
        super().__init__(session, order)
        self._watched: list[_Watch] = []
        self._failures = 0  # in a row
        self._is_going_well = False

    def run(self, planned: list[Entry]) -> str | None:
        """Returns why it stopped early, if it did."""
        for done, entry in enumerate(planned):
            self._wait_for_slot(done, len(planned))
            self._look()
            while self._watched and len(self._watched) >= self._room:
                self._wait_and_look()
            if self._room <= 0:
                return (
                    f"Stopped, since {self._failures} in a row failed again. "
                    "If that is no outage, --max-failures 0 goes on regardless."
                )
            self._retry(entry)
        while self._watched:
            self._wait_and_look()
        return None

    @property
    def _room(self) -> int:
        if self._is_going_well or not self._order.max_failures:
            return MOST_WATCHED
        return min(self._order.max_failures - self._failures, MOST_WATCHED)

    def _retry(self, entry: Entry) -> None:
        body: dict[str, object] = {"attempt": entry.attempt}
        if entry.unknown_calls:
            body["resolution"] = self._order.unknown
        if self._command(entry, {}, body):
            entry.outcome, now = "running", time.monotonic()
            self._watched.append(_Watch(entry, now, now + FIRST_LOOK_S))

    def _wait_and_look(self) -> None:
        time.sleep(max(0, min(watch.look_at for watch in self._watched) - time.monotonic()))
        self._look()

    def _look(self) -> None:
        for watch in [each for each in self._watched if each.look_at <= time.monotonic()]:
            age_s = time.monotonic() - watch.began_at
            if outcome := self._outcome(watch.entry, age_s):
                self._watched.remove(watch)
                watch.entry.outcome = outcome
                if outcome != "changed":
                    self._is_going_well = outcome != "failed_again"
                    self._failures = 0 if self._is_going_well else self._failures + 1
            else:
                watch.look_at = time.monotonic() + min(age_s, LONGEST_LOOK_S)

    def _outcome(self, entry: Entry, age_s: float) -> Outcome | None:
        """None while it is too early to tell."""
        try:
            turn = self._show(entry)
        except HTTPError as error:
            if error.status != 404:
                raise
            return "changed"
        backoff = turn.outlast and turn.outlast.waiting
        is_held_up = age_s >= WATCH_S or any(wait.type == "provider" for wait in turn.waits)
        if turn.status == "failed" or _attempt(turn) > entry.attempt + 1:
            entry.detail = turn.cause
            return "failed_again"
        if backoff and is_held_up:
            entry.detail = f"{backoff.code}, and the host goes on trying"
            return "failed_again"
        if turn.status == "cancelled":
            return "changed"
        if turn.waits or turn.approval_requests:
            return "waiting"
        if turn.ended:
            return "completed" if turn.status == "completed" else "incomplete"
        return "running" if age_s >= WATCH_S else None


def _attempt(turn: Response) -> int:
    return turn.outlast.attempt if turn.outlast else 1


def _may_have_arrived(error: ClientError) -> bool:
    if isinstance(error, HTTPError):
        return error.status >= 500
    return not isinstance(error, Unreachable) or error.sent
