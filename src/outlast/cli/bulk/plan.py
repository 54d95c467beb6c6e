"""Which turns a bulk command acts on and which it skips. Nothing joins the plan later."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from outlast.cli.filters import Filters
from outlast.cli.listing import standing
from outlast.cli.session import Session, say_notice
from outlast.client import HTTPError, Response
from outlast.client.backoff import persistently
from outlast.client.listing import PAGE_SIZE, bounds

RESTORED = "restored_from_backup"
_WORKFLOW_CHANGED = "workflow_changed"

Choice = Literal["continue", "rerun", "failed"]
Skipped = Literal["unknown_outcome", "needs_result", "restored", "approval", "with_parent"]
Retried = Literal["completed", "incomplete", "waiting", "running", "failed_again"]
Cancelled = Literal["cancelled", "stopping"]
Outcome = Literal["planned", "changed", "refused", "unconfirmed"] | Skipped | Retried | Cancelled


@dataclass(frozen=True, kw_only=True)
class Order:
    action: Literal["retry", "cancel"]
    filters: Filters
    rate: float  # turns a second
    unknown: Choice | Literal["abandon"] | None = None  # what to do with unknown outcomes
    max_failures: int = 0


@dataclass(slots=True)
class Entry:
    """What is kept of a turn as the preview saw it, and what has become of it."""

    id: str
    agent: str
    status: str
    label: str  # its cause, or else how it stands
    cause: str | None
    attempt: int
    parent: str | None
    unknown_calls: list[str]  # by name
    outcome: Outcome
    detail: str | None = None


def find(session: Session, order: Order) -> list[Entry]:
    """In the order in which to act."""
    filters = order.filters.copy()
    fixed = bounds(filters["since"], filters["until"])
    filters["since"], filters["until"] = fixed["since"], fixed["until"]
    if order.action == "retry":
        filters["status"] = "failed"
    entries: list[Entry] = []
    after = None
    while True:
        page = session.client.list(
            limit=PAGE_SIZE, after=after, children=True, unfinished=True, **filters
        )
        entries += [_entry(session, order, turn) for turn in page.data if _is_open(order, turn)]
        if not (page.has_more and page.data):
            break
        after = page.data[-1].id
    entries.reverse()
    if order.action == "retry":
        # A few turns that always fail must not stop every repeat of the command.
        return sorted(entries, key=lambda entry: entry.attempt)
    _spare_parents(entries)
    _leave_to_parents(entries)
    # Or cancelling a running turn would start the one that is queued behind it.
    return sorted(entries, key=lambda entry: entry.status != "queued")


def _is_open(order: Order, turn: Response) -> bool:
    if turn.resumable or order.action == "retry":
        return turn.resumable
    return not turn.ended or bool(turn.approval_requests or turn.waits)


def _entry(session: Session, order: Order, turn: Response) -> Entry:
    at_stake = [turn, *(_failed_descendants(session, turn) if order.action == "cancel" else ())]
    unknown = [call for each in at_stake if each.outlast for call in each.outlast.unknown_calls]
    outcome: Outcome = "planned"
    if any(each.cause == RESTORED for each in at_stake) and order.filters["cause"] != RESTORED:
        outcome = "restored"
    elif turn.status == "completed" and order.filters["status"] != "completed":
        outcome = "approval"
    elif unknown and order.unknown is None:
        outcome = "unknown_outcome"
    elif order.action == "retry" and turn.cause != _WORKFLOW_CHANGED:  # which may be tried again
        fits = all(order.unknown in call.resolutions for call in unknown)
        outcome = "planned" if fits else "needs_result"
    return Entry(
        id=turn.id,
        agent=turn.model or "",
        status=turn.status,
        label=turn.cause or ("waits for approval" if turn.approval_requests else standing(turn)),
        cause=turn.cause,
        attempt=turn.outlast.attempt if turn.outlast else 1,
        parent=turn.parent.response_id if turn.parent else None,
        unknown_calls=[call.name for call in unknown],
        outcome=outcome,
    )


def _failed_descendants(session: Session, turn: Response) -> Iterator[Response]:
    for need in (need for wait in turn.waits for need in wait.needs if need.type == "retry"):
        try:
            yield persistently(partial(session.client.show, need.response_id), say_notice)
        except HTTPError as error:
            if error.status != 404:  # the host checks again, also those that this key cannot see
                raise


def _spare_parents(oldest_first: list[Entry]) -> None:
    """Of children that are skipped. A parent that has failed too has not heard what they need."""
    by_id = {entry.id: entry for entry in oldest_first}
    for child in reversed(oldest_first):
        parent = by_id.get(child.parent or "")
        is_spared = child.outcome in ("unknown_outcome", "restored")
        if is_spared and parent and parent.outcome == "planned":
            parent.outcome, parent.unknown_calls = child.outcome, child.unknown_calls


def _leave_to_parents(oldest_first: list[Entry]) -> None:
    """A cancel reaches a turn's children. Sent to a child first, it would wake the parent."""
    cancelled: set[str] = set()
    for entry in oldest_first:
        if entry.parent in cancelled:
            entry.outcome = "with_parent"
        if entry.outcome in ("planned", "with_parent"):
            cancelled.add(entry.id)
