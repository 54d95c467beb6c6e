"""Arranges a batch of writes so that a database can apply most of it in one statement."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from outlast.store import rows, usage
from outlast.store.contract import Append, Change, Swap, Write
from outlast.store.rows import escape, storable

NO_TOKEN = 0
_INDEXED = ("id", "conversation_id", "owner", "tenant", "agent", "fingerprint", "parent_turn")

# One event of an append: the write's index in the batch, the turn, the token, the length that the
# log must have, the event's own position, `unless_stopping`, and its bytes. An append of nothing
# has one, without bytes, so that it is still judged.
EventRow = tuple[int, str, int, int, int, bool, bytes | None]


class AppendRow(Struct):
    turn_id: str
    token: int
    position: int
    events: tuple[bytes, ...]


class MailRow(Struct):
    id: str
    conversation_id: str
    turn_id: str
    body: bytes


class ResumeRow(Struct):
    turn_id: str
    token: int
    lease_ms: int


class SwapRow(Struct):
    write: int
    name: str
    before: str | None
    after: str


class ChangeRows(Struct):
    """A Change with its parts as rows, by column name."""

    write: int
    id: str
    conversation: dict[str, Any]
    new_turn: dict[str, Any] | None
    appends: list[AppendRow]
    resume: ResumeRow | None
    updates: list[dict[str, Any]]
    lease_ms: int | None
    reservations: list[dict[str, Any]]
    jobs: list[dict[str, Any]]
    finished_job: str | None
    empty_inbox: str | None
    read: list[str]
    sent: list[MailRow]
    swap: SwapRow | None
    needs: list[str]  # the turns that must exist already


@dataclass
class Round:
    """Appends to different turns, and then changes and swaps in order."""

    events: list[EventRow] = field(default_factory=list)
    changes: list[ChangeRows | SwapRow] = field(default_factory=list)


@dataclass
class Batch:
    rounds: list[Round]
    delivered: list[str]
    refused: list[int]
    spent: list[dict[str, Any]] = field(default_factory=list)


def arrange(writes: Sequence[Write]) -> Batch:
    """Moves each append ahead of the writes that leave its turn alone, which changes no outcome."""
    current = Round()
    batch = Batch([current], [], [])
    touched: set[str] = set()
    for index, write in enumerate(writes):
        if isinstance(write, Append):
            turn_id, token, length = escape(write.turn_id), write.token or NO_TOKEN, write.position
            if turn_id in touched:
                current, touched = Round(), set()
                batch.rounds.append(current)
            touched.add(turn_id)
            for position, body in enumerate(write.events or (None,), length):
                current.events.append(
                    (index, turn_id, token, length, position, write.unless_stopping, body)
                )
            for nth, spend in enumerate(write.spent):
                place = {"write": index, "turn_id": turn_id, "position": length, "nth": nth}
                batch.spent.append(place | usage.columns(spend))
        elif isinstance(write, Change):
            change = _change_rows(index, write)
            if not _keys_fit(change):
                batch.refused.append(index)
                continue
            current.changes.append(change)
            touched.update(change.needs)
            if change.new_turn:
                touched.add(change.new_turn["id"])
        elif isinstance(write, Swap):
            current.changes.append(_swap_row(index, write))
        else:
            batch.delivered.append(escape(write.turn_id))
    return batch


def outcomes(count: int, conflicts: Sequence[int]) -> list[bool]:
    applied = [True] * count
    for index in conflicts:
        applied[index] = False
    return applied


def _change_rows(index: int, change: Change) -> ChangeRows:
    new_turn = change.new_turn
    named = {change.conversation.head, new_turn.parent_id if new_turn else None}
    named.update(update.parent_id for update in change.updates)
    for parts in (change.appends, change.updates, change.reservations, change.jobs):
        named.update(part.turn_id for part in parts)
    resume, lease_ms = change.resume, change.lease_ms or 0
    named.add(resume.turn_id if resume else None)
    named.discard(new_turn.id if new_turn else None)
    return ChangeRows(
        write=index,
        id=escape(rows.name_key(change.id)),
        conversation=rows.conversation_columns(change.conversation),
        new_turn=rows.turn_columns(new_turn) if new_turn else None,
        appends=[
            AppendRow(escape(part.turn_id), part.token or NO_TOKEN, part.position, part.events)
            for part in change.appends
        ],
        resume=ResumeRow(escape(resume.turn_id), resume.token, lease_ms) if resume else None,
        updates=[rows.columns(update) for update in change.updates],
        lease_ms=change.lease_ms if new_turn else None,
        reservations=[
            rows.columns(part) | {"name": escape(rows.name_key(part.name))}
            for part in change.reservations
        ],
        jobs=[rows.job_columns(job) for job in change.jobs],
        finished_job=storable(change.finished_job),
        empty_inbox=storable(change.empty_inbox),
        read=[escape(mail_id) for mail_id in change.read],
        sent=[MailRow(**rows.columns(mail)) for mail in change.sent],
        swap=_swap_row(index, change.swap) if change.swap else None,
        needs=sorted(escape(turn_id) for turn_id in named if turn_id is not None),
    )


def _swap_row(index: int, swap: Swap) -> SwapRow:
    name = escape(rows.name_key(swap.name))
    return SwapRow(index, name, storable(swap.before), escape(swap.after))


def _keys_fit(change: ChangeRows) -> bool:
    keys = [
        row.get(key) or ""
        for row in (change.conversation, change.new_turn or {}, *change.jobs)
        for key in _INDEXED
    ]
    keys += [key for mail in change.sent for key in (mail.id, mail.conversation_id)]
    return rows.fits_index("".join(keys)) or all(map(rows.fits_index, keys))
