"""The part of the contract that is one plain statement, and so the same on both databases.

Statements are in PostgreSQL's spelling, which the SQLite side translates.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Sequence
from typing import Any

import msgspec

from outlast.core.callers import Scope
from outlast.core.records import Conversation, Job, Phase, Reservation, Status
from outlast.core.refusals import Refusal
from outlast.store import listings, logs, rows, usage
from outlast.store.contract import (
    ANY_TURN,
    ApiKey,
    Mail,
    Page,
    TurnFilter,
    TurnRecord,
    UsageGroup,
    UsageQuery,
)
from outlast.store.erasures import ErasureQueries
from outlast.store.migrations import FORMAT
from outlast.store.rows import CONVERSATION_COLUMNS, TURN_COLUMNS, Row, unescape

ALL = 2**62

# The turn $1 and its ancestors, $2 in all at most.
LINE = """WITH RECURSIVE line (member, parent, depth) AS (
    SELECT id, parent_id, CAST(1 AS bigint) FROM turns WHERE id = $1
    UNION ALL
    SELECT id, parent_id, depth + 1 FROM line JOIN turns ON id = parent WHERE depth < $2
)"""


class Queries(ErasureQueries, ABC):
    _spelling = listings.Spelling(listed_id="id", find="instr", among="IN ({})")

    @abstractmethod
    async def _read(self, sql: str, *parameters: Any) -> Sequence[Row]: ...

    @abstractmethod
    async def _write(self, sql: str, *parameters: Any) -> Sequence[Row]:
        """Run one statement as a transaction of its own."""

    async def ping(self) -> None:
        await self._read("SELECT max(format) FROM outlast_migrations")

    async def conversation(self, conversation_id: str) -> Conversation | None:
        found = await self._read(
            f"SELECT {CONVERSATION_COLUMNS} FROM conversations WHERE id = $1", conversation_id
        )
        if not found:
            return None
        if conversation := rows.to_conversation(found[0]):
            return conversation
        raise Refusal(
            "unavailable",
            "newer_format",
            "This release of Outlast cannot read the conversation's record, which a newer one may "
            "have stored. Upgrade Outlast.",
        )

    async def turn(self, turn_id: str) -> TurnRecord | None:
        found = await self._read(f"SELECT {TURN_COLUMNS} FROM turns WHERE id = $1", turn_id)
        return rows.to_turn(found[0]) if found else None

    async def events(self, turn_id: str, start: int = 0, limit: int | None = None) -> list[bytes]:
        return await logs.events(self._read, turn_id, start, limit)

    def logs(self, turn_ids: Sequence[str]) -> AsyncIterator[list[bytes]]:
        return logs.logs(self._read, turn_ids)

    async def lengths(self, turn_ids: Collection[str]) -> dict[str, int]:
        return await logs.lengths(self._read, turn_ids)

    async def inbox(self, turn_id: str) -> list[Mail]:
        found = await self._read(
            "SELECT id, conversation_id, body FROM mail WHERE turn_id = $1 ORDER BY number + 0",
            turn_id,
        )
        return [Mail(unescape(row[0]), unescape(row[1]), turn_id, row[2]) for row in found]

    async def line(self, turn_id: str, limit: int) -> list[TurnRecord]:
        return list(map(rows.to_turn, await self._walk_line(TURN_COLUMNS, turn_id, limit)))

    async def ancestry(self, turn_id: str) -> list[tuple[str, int]]:
        found = await self._walk_line(f"id, {logs.LENGTH}", turn_id, ALL)
        return [(unescape(each), length) for each, length in reversed(found)]

    async def _walk_line(self, columns: str, turn_id: str, limit: int) -> list[Row]:
        """These columns of a turn and its ancestors, newest first, read a page at a time."""
        sql = f"{LINE} SELECT {columns}, parent FROM line JOIN turns ON id = member ORDER BY depth"
        found: list[Row] = []
        while len(found) < limit:
            page = await self._read(sql, turn_id, min(limit - len(found), logs.PAGE_ROWS))
            found += [row[:-1] for row in page]
            if not page or page[-1][-1] is None:
                break
            turn_id = unescape(page[-1][-1])
        return found

    async def turns(
        self,
        page: Page,
        *,
        owner: str | None = None,
        tenant: str | None = None,
        conversation_id: str | None = None,
        status: Status | None = None,
        children: bool = False,
        where: TurnFilter = ANY_TURN,
    ) -> list[TurnRecord]:
        scope, found = Scope(owner, tenant), list[Row]()
        for statement in listings.turns(
            page, self._spelling, scope, conversation_id, status, children, where
        ):
            found += await self._read(*statement)
            if len(found) >= page.limit:
                break
        return [rows.to_turn(row[:-1]) for row in found[: page.limit]]

    async def conversations(
        self,
        page: Page,
        *,
        owner: str | None = None,
        tenant: str | None = None,
        phases: Collection[Phase] = (),
        asking: bool = False,
        children: bool = False,
        head: TurnFilter = ANY_TURN,
    ) -> list[Conversation]:
        scope, listed = Scope(owner, tenant), list[Conversation]()
        while True:
            found = await self._read(
                *listings.conversations(page, self._spelling, scope, phases, asking, children, head)
            )
            readable = [each for row in found if (each := rows.to_conversation(row[:-2]))]
            listed += readable
            if len(readable) == len(found):
                return listed
            # A short page would look like the last one, so it is filled up.
            page = msgspec.structs.replace(
                page, limit=page.limit - len(readable), after=unescape(found[-1][-1])
            )

    async def reservation(self, name: str) -> Reservation | None:
        found = await self._read(
            "SELECT turn_id, value FROM reservations WHERE name = $1", rows.name_key(name)
        )
        return Reservation(name, *map(unescape, found[0])) if found else None

    async def undelivered(self, fingerprint: str, ended_after: int) -> list[TurnRecord]:
        select = f"SELECT {TURN_COLUMNS} FROM turns WHERE fingerprint = $1"
        found = await self._read(
            f"{select} AND ended_at IS NULL UNION ALL {select} AND ended_at > $2",
            fingerprint,
            ended_after,
        )
        return sorted(map(rows.to_turn, found), key=lambda turn: turn.id)

    async def backlog(self) -> int:
        found = await self._read(
            """SELECT (SELECT count(*) FROM turns WHERE status = 'queued')
            + (SELECT count(*) FROM turns
               WHERE status = 'in_progress' AND wake_at IS NULL AND lease_until <= now_ms())"""
        )
        return int(found[0][0])

    async def parked(self) -> int:
        found = await self._read(
            "SELECT count(*) FROM turns WHERE status = 'in_progress' AND wake_at IS NOT NULL"
        )
        return int(found[0][0])

    async def usage(self, query: UsageQuery) -> list[UsageGroup]:
        return [usage.to_group(query, row) for row in await self._read(*usage.select(query))]

    async def forget_usage(self, owner: str, tenant: str | None) -> None:
        await self._write(
            "DELETE FROM usage WHERE owner = $1 AND tenant = $2", owner, tenant or rows.NO_TENANT
        )

    async def too_new(self, limit: int) -> list[str]:
        found = await self._read(
            f"""SELECT id FROM turns WHERE status = 'in_progress' AND format > {FORMAT}
            ORDER BY format, id LIMIT $1""",
            max(limit, 0),
        )
        return [unescape(row[0]) for row in found]

    async def _readable_jobs(self, taken: Sequence[Row]) -> list[Job]:
        """From rows of id, record and tries. Taking a job that cannot be read was no try."""
        jobs = {job_id: rows.to_job(record, tries) for job_id, record, tries in taken}
        if unreadable := [unescape(job_id) for job_id, job in jobs.items() if job is None]:
            await self._write(
                """UPDATE jobs SET tries = tries - 1
                WHERE id IN (SELECT id FROM jobs WHERE id = ANY($1) ORDER BY id FOR UPDATE)""",
                unreadable,
            )
        return sorted(filter(None, jobs.values()), key=lambda job: (job.created_at, job.id))

    async def drop_stranded_jobs(self, lanes: Collection[str], overdue_ms: int, now: int) -> int:
        dropped = await self._write(
            """DELETE FROM jobs WHERE id IN (
                SELECT id FROM jobs
                WHERE due_at <= now_ms() - $2 AND NOT (lane = ANY($1))
                    AND (lane LIKE 'hook:%' OR lane LIKE 'webhook:%')
                    AND (SELECT hidden AND erase_at <= $3 FROM turns WHERE id = jobs.turn_id)
                LIMIT 1000 FOR UPDATE SKIP LOCKED
            ) RETURNING 1""",
            [rows.lane_key(lane) for lane in lanes],
            overdue_ms,
            now,
        )
        return len(dropped)

    async def add_key(self, key: ApiKey) -> None:
        await self._write(
            """INSERT INTO keys (id, created_at, revoked_at, record) VALUES ($1, $2, $3, $4)
            ON CONFLICT DO NOTHING""",
            key.id,
            key.created_at,
            key.revoked_at,
            rows.dump_key(key),
        )

    async def keys(self) -> list[ApiKey]:
        found = await self._read("SELECT record, revoked_at FROM keys ORDER BY created_at, id")
        return [rows.to_key(*row) for row in found]

    async def revoke_key(self, key_id: str, now: int) -> bool:
        found = await self._write(
            "UPDATE keys SET revoked_at = coalesce(revoked_at, $2) WHERE id = $1 RETURNING id",
            key_id,
            now,
        )
        return bool(found)

    async def fact(self, name: str) -> str | None:
        found = await self._read("SELECT value FROM facts WHERE name = $1", rows.name_key(name))
        return unescape(found[0][0]) if found else None

    async def get_or_set(self, name: str, value: str) -> str:
        await self._write(
            "INSERT INTO facts (name, value) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            rows.name_key(name),
            value,
        )
        stored = await self.fact(name)
        return value if stored is None else stored
