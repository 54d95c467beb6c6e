"""Applies a batch of writes, inside the caller's transaction.

Each statement gives up the interpreter lock and must win it back from a busy event loop, so the
number of statements matters more than their size.
"""

from collections.abc import Sequence
from functools import cache
from itertools import chain, groupby
from operator import itemgetter
from sqlite3 import Connection
from typing import Any

import msgspec

from outlast.store.batches import NO_TOKEN, AppendRow, Batch, ChangeRows, EventRow
from outlast.store.contract import FIRST_TOKEN, TurnRecord
from outlast.store.queries import LENGTH
from outlast.store.rows import TURN_COLUMNS

# A receipt goes once it is both this old and this far from the newest.
RECEIPT_AGE_MS = 3_600_000
RECEIPTS_KEPT = 10_000

MAX_ROWS = 1024  # in one statement
PADDING = (-1, "", NO_TOKEN, -1, -1, 0)  # an event that no log accepts

# SQLite reads the whole SELECT before it inserts, since both touch `events`.
INSERT_ACCEPTABLE = f"""
    INSERT INTO events (turn, position, token, body)
    SELECT turns.number, new.position, new.token, new.body
    FROM new CROSS JOIN turns ON turns.id = new.turn_id
    WHERE iif(new.token = {NO_TOKEN}, lease_until <= now_ms(), new.token = turns.token)
        AND new.length = {LENGTH}"""

SELECT_NOT_STORED = """
    SELECT DISTINCT write FROM new WHERE write >= 0 AND NOT EXISTS (
        SELECT 1 FROM turns CROSS JOIN events ON turn = turns.number
        WHERE turns.id = new.turn_id AND events.position = new.position
            AND events.token = new.token AND events.body = new.body
    )"""

INSERT_TURN = f"""
    INSERT INTO turns ({TURN_COLUMNS})
    VALUES ({", ".join(f":{name}" for name in TurnRecord.__struct_fields__)})"""

UPDATE_TURN = """
    UPDATE turns SET
        status = coalesce(:status, status),
        token = token + (:status IS NOT NULL),
        lease_until = iif(:status IS NULL, lease_until, 0),
        parent_id = coalesce(:parent_id, parent_id),
        ended_at = coalesce(:ended_at, ended_at),
        hidden = coalesce(:hidden, hidden),
        erase_at = coalesce(:erase_at, erase_at)
    WHERE id = :turn_id"""

STORE_CONVERSATION = """
    INSERT OR REPLACE INTO conversations
        (id, owner, version, updated_at, phase, head, named, hidden, stopping, record)
    VALUES
        (:id, :owner, :version, :updated_at, :phase, :head, :named, :hidden, :stopping, :record)"""

INSERT_JOB = """
    INSERT OR IGNORE INTO jobs (id, turn_id, agent, created_at, tries, record)
    VALUES (:id, :turn_id, :agent, :created_at, :tries, :record)"""


class _Log(msgspec.Struct):
    """What decides whether a turn takes an append."""

    token: int
    leased: bool
    length: int

    def accepts(self, token: int, position: int) -> bool:
        allowed = not self.leased if token == NO_TOKEN else token == self.token
        return allowed and position == self.length


def apply(db: Connection, batch: Batch, now: int) -> list[int]:
    """Returns the indexes of the writes that conflicted."""
    conflicts = list(batch.refused)
    changes = 0
    for part in batch.rounds:
        conflicts += _append(db, part.events)
        conflicts += [change.write for change in part.changes if not _change(db, change, now)]
        changes += len(part.changes)
    if batch.delivered:
        db.execute(
            "UPDATE turns SET fingerprint = NULL WHERE id IN (SELECT value FROM json_each(?))",
            (json_list(batch.delivered),),
        )
    if changes:
        db.execute(
            """DELETE FROM receipts
            WHERE number IN (SELECT number FROM receipts ORDER BY number LIMIT ?)
                AND applied_at < ? AND number <= (SELECT max(number) FROM receipts) - ?""",
            (2 * changes, now - RECEIPT_AGE_MS, RECEIPTS_KEPT),
        )
    return conflicts


def json_list(values: Sequence[Any]) -> str:
    return msgspec.json.encode(values).decode()


def _append(db: Connection, events: list[EventRow]) -> list[int]:
    conflicts: list[int] = []
    # An append that is empty, or too long for one statement, is judged by itself.
    odd = {row[0] for row in events if row[5] is None or row[4] - row[3] == MAX_ROWS}
    if odd:
        for write, group in groupby(events, itemgetter(0)):
            if write in odd and not _append_one(db, list(group)):
                conflicts.append(write)
        events = [row for row in events if row[0] not in odd]
    start = 0
    while start < len(events):
        end = start + MAX_ROWS
        if end < len(events):
            _, _, _, length, position, _ = events[end]
            end -= position - length  # back to where that append begins
        conflicts += _append_many(db, events[start:end])
        start = end
    return conflicts


def _append_many(db: Connection, events: list[EventRow]) -> list[int]:
    before = db.total_changes
    _with_events(db, events, INSERT_ACCEPTABLE)
    if db.total_changes - before == len(events):
        return []
    # What was not inserted conflicts, unless it repeats what the same lease stored earlier.
    return [write for (write,) in _with_events(db, events, SELECT_NOT_STORED)]


def _append_one(db: Connection, events: list[EventRow]) -> bool:
    _, turn_id, token, length, _, _ = events[0]
    log = _log(db, turn_id)
    if log and log.accepts(token, length):
        bodies = tuple(row[5] for row in events if row[5] is not None)
        _insert_events(db, AppendRow(turn_id, token, length, bodies))
        return True
    return not any(
        _with_events(db, events[start : start + MAX_ROWS], SELECT_NOT_STORED)
        for start in range(0, len(events), MAX_ROWS)
    )


def _insert_events(db: Connection, append: AppendRow) -> None:
    db.executemany(
        """INSERT INTO events (turn, position, token, body)
        SELECT number, ?, ?, ? FROM turns WHERE id = ?""",
        [
            (position, append.token, body, append.turn_id)
            for position, body in enumerate(append.events, append.position)
        ],
    )


def _with_events(db: Connection, events: list[EventRow], statement: str) -> list[Any]:
    """Runs a statement that reads the events from a table called `new`."""
    # Padding to a power of two keeps the number of prepared statements small.
    size = 1 << (len(events) - 1).bit_length()
    values = [*chain.from_iterable(events), *PADDING * (size - len(events))]
    return db.execute(_with_placeholders(size, statement), values).fetchall()


@cache
def _with_placeholders(count: int, statement: str) -> str:
    values = ",".join(["(?,?,?,?,?,?)"] * count)
    columns = "write, turn_id, token, length, position, body"
    return f"WITH new ({columns}) AS (VALUES {values}) {statement}"


def _log(db: Connection, turn_id: str) -> _Log | None:
    query = f"SELECT token, lease_until > now_ms(), {LENGTH} FROM turns WHERE id = ?"
    row = db.execute(query, (turn_id,)).fetchone()
    return _Log(*row) if row else None


def _change(db: Connection, change: ChangeRows, now: int) -> bool:
    names = [reservation["name"] for reservation in change.reservations]
    repeated, version, clashes = db.execute(
        """SELECT
            EXISTS (SELECT 1 FROM receipts WHERE change_id = ?),
            coalesce((SELECT version FROM conversations WHERE id = ?), 0),
            EXISTS (SELECT 1 FROM turns WHERE id = ?)
            OR EXISTS (SELECT 1 FROM json_each(?) AS wanted CROSS JOIN reservations
                       ON reservations.name = wanted.value)
            OR EXISTS (SELECT 1 FROM json_each(?) AS needed
                       WHERE NOT EXISTS (SELECT 1 FROM turns WHERE turns.id = needed.value))""",
        (
            change.id,
            change.conversation["id"],
            change.new_turn and change.new_turn["id"],
            json_list(names),
            json_list(change.needs),
        ),
    ).fetchone()
    if repeated:
        return True
    if clashes or version != change.conversation["version"] - 1 or len(set(names)) < len(names):
        return False
    if not _appends_fit(db, change):
        return False
    _store(db, change, now)
    return True


def _appends_fit(db: Connection, change: ChangeRows) -> bool:
    logs: dict[str, _Log | None] = {}
    if change.new_turn:
        token = NO_TOKEN if change.lease_ms is None else FIRST_TOKEN
        logs[change.new_turn["id"]] = _Log(token, leased=False, length=0)
    for append in change.appends:
        log = logs[append.turn_id] = logs.get(append.turn_id) or _log(db, append.turn_id)
        if log is None or not log.accepts(append.token, append.position):
            return False
        log.length += len(append.events)
    return True


def _store(db: Connection, change: ChangeRows, now: int) -> None:
    db.execute("INSERT INTO receipts (change_id, applied_at) VALUES (?, ?)", (change.id, now))
    db.execute(STORE_CONVERSATION, change.conversation)
    if change.new_turn:
        db.execute(INSERT_TURN, change.new_turn)
    for append in change.appends:
        _insert_events(db, append)
    for update in change.updates:
        db.execute(UPDATE_TURN, update)
    if change.new_turn and change.lease_ms is not None:
        db.execute(
            "UPDATE turns SET token = ?, lease_until = ? WHERE id = ?",
            (FIRST_TOKEN, now + change.lease_ms, change.new_turn["id"]),
        )
    for reservation in change.reservations:
        db.execute("INSERT INTO reservations VALUES (:name, :turn_id, :value)", reservation)
    for job in change.jobs:
        db.execute(INSERT_JOB, job)
    if change.finished_job is not None:
        db.execute("DELETE FROM jobs WHERE id = ?", (change.finished_job,))
    if change.conversation["hidden"]:
        hidden = db.execute(
            "UPDATE turns SET hidden = TRUE, erase_at = 0 WHERE conversation_id = :id",
            change.conversation,
        )
        if not hidden.rowcount:
            db.execute("UPDATE conversations SET vacant = TRUE WHERE id = :id", change.conversation)
