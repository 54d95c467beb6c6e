"""No query reads more of a database as it grows. The tests count work, never time."""

import re
import sqlite3

import pytest

from outlast import Caller
from outlast.core.callers import Scope
from outlast.core.records import Stop
from outlast.core.usage import Totals
from outlast.runtime.committer import MAX_BATCH
from outlast.store import (
    NEVER,
    Append,
    Delivered,
    Lease,
    Page,
    Reservation,
    Sharing,
    Spend,
    Swap,
    TurnFilter,
    TurnUpdate,
    UsageQuery,
)
from tests.store.memory import MemoryStore, memory_database
from tests.store.records import (
    HOUR_MS,
    add_ended,
    change,
    child,
    conversation,
    edit,
    job,
    logs,
    mail,
    owned,
    parked,
    running,
    until,
)

PARTIAL_INDEXES = {
    "turns_queued",
    "conversations_vacant",
    "conversations_stopping",
    "erasures_pending",
}


def numbers(count):
    return f"""WITH RECURSIVE each (n) AS (
        SELECT 1 UNION ALL SELECT n + 1 FROM each WHERE n < {count}
    )"""


def history(count):
    """SQL for that many finished turns. Half of them are deleted, but still have a successor."""
    each = numbers(count)
    return f"""
        INSERT INTO conversations
            (id, owner, version, updated_at, phase, head, named, hidden, stopping, record)
        {each} SELECT 'old-' || n, 'old', 1, 1000 + n, 'idle', 'old-' || n, FALSE, n % 2 = 0, FALSE,
            '{{"id":"old","owner":"old","created_at":1,"updated_at":1}}' FROM each;
        INSERT INTO turns (id, conversation_id, owner, agent, format, created_at, parent_id, status,
            ended_at, hidden, erase_at, held_until, fingerprint)
        {each} SELECT 'old-' || n, 'old-' || n, 'old', 'shop', 1, n,
            CASE WHEN n % 2 = 1 THEN 'old-' || (n + 1) END, 'completed', 1000 + n, n % 2 = 0,
            CASE WHEN n % 2 = 0 THEN 0 END, (1 - n % 2) * 86400000, 'same' FROM each;
        UPDATE conversations SET tenant = 'acme' WHERE updated_at % 3 = 0;
        UPDATE turns SET tenant = 'acme' WHERE ended_at % 3 = 0;
        INSERT INTO events SELECT number, 0, 0, 'x' FROM turns WHERE owner = 'old';
        INSERT INTO reservations SELECT id, id, '' FROM turns WHERE owner = 'old';
        INSERT INTO receipts (change_id, applied_at) SELECT id, 0 FROM turns WHERE owner = 'old';
    """


def crowd(count):
    """SQL for that many parked children, each with a question, mail and a webhook that is due."""
    each = numbers(count)
    return f"""
        INSERT INTO conversations (id, owner, version, updated_at, phase, head, named, hidden,
            stopping, asking, child, parent_turn, record)
        {each} SELECT 'old-p' || n, 'old', 1, 2 * n, 'running', 'old-p' || n, FALSE, FALSE, FALSE,
            TRUE, TRUE, 'gone', '{{"id":"old","owner":"old","created_at":1,"updated_at":1}}'
        FROM each;
        INSERT INTO turns
            (id, conversation_id, owner, agent, format, created_at, status, hidden, child, wake_at)
        {each} SELECT 'old-p' || n, 'old-p' || n, 'old', 'shop', 2, n, 'in_progress', FALSE, TRUE,
            CASE WHEN n % 2 = 0 THEN {NEVER} ELSE 1000 + n END FROM each;
        INSERT INTO mail (id, conversation_id, turn_id, body)
        {each} SELECT 'old-p' || n, 'old-p' || n, 'old-p' || n, 'x' FROM each;
        INSERT INTO jobs (id, turn_id, agent, created_at, tries, due_at, lane, record)
        {each} SELECT 'old-p' || n, 'old-p' || n, 'shop', 0, 0, 0, 'webhook:slow', '{{}}' FROM each;
    """


async def wait_and_wake(store):
    await store.commit([parked("p"), parked("timer", 5), parked("stopped"), child("kid", "p")])
    await edit(store, "c-t", sent=(mail("m", "p"),))
    await store.commit([Swap("fact", await store.fact("fact"), "set")])
    await edit(store, "c-stopped", {"stop": Stop("cancel", "ann")}, swap=Swap("fact", "set", ""))
    assert len(await store.claim(["shop"], 5, 0, now=5, skip=["t"])) == 3
    await store.too_new(5), await store.inbox("p")
    parking = (TurnUpdate("p", wake_at=NEVER),)
    await edit(store, "c-p", read=("m",), empty_inbox="p", updates=parking)
    await edit(store, "c-p", resume=Lease("p", 4), appends=(Append("p", 1, (bytes(10**5),)),))
    await store.commit([Append("p", 2, (bytes(10**5),), 4)] * 2)
    for name in ("p", "timer", "stopped"):
        ending = TurnUpdate(name, "failed", ended_at=1)
        await edit(store, f"c-{name}", {"hidden": True}, updates=(ending,))
    assert await store.erase(1, 9) >= 8


async def use_everything(store):
    await store.commit([running(lease_ms=0, jobs=(job(),), reservations=(Reservation("r", "t"),))])
    await store.commit([Append("t", 1, (b"x",), 1), Append("old-1", 0, (b"y",)), Delivered("t")])
    await store.backlog()
    await store.renew(await store.claim(["shop"], 5, 0), 0)
    await store.release([Lease("t", 2)])
    await store.take_jobs({"hook:shop": 5}, 0)
    await store.postpone_jobs(["j"], 0)
    await store.turn("t"), await store.events("t"), await store.lengths(["t"])
    await store.line("old-1", 5), await store.ancestry("old-1"), await store.reservation("r")
    await logs(store, ["old-1", "old-2", "t"])
    await wait_and_wake(store)
    await store.undelivered("same", 10**9)
    for page in (
        Page(limit=5),
        Page(limit=5, after="old-3", order="asc"),
        Page(limit=5, after="old-5"),
    ):
        for tenant in ("acme", "nobody"):
            for owner in (None, "old", "nobody"):
                await store.turns(page, owner=owner, tenant=tenant, children=True)
                await store.conversations(page, owner=owner, tenant=tenant)
                await store.conversations(page, owner=owner, tenant=tenant, asking=True)
        for owner in (None, "old", "nobody"):
            for status in (None, "completed", "failed"):
                await store.turns(page, owner=owner, status=status)
                await store.turns(page, owner=owner, status=status, conversation_id="old-1")
            for phases in ((), ("failed", "awaiting")):
                await store.conversations(page, owner=owner, phases=phases)
            await store.conversations(page, owner=owner, phases=["failed"], asking=True)
            await store.conversations(page, owner=owner, asking=True, children=True)
            await store.turns(page, owner=owner, status="in_progress", children=True)
            outage = TurnFilter(agent="shop", cause="down", since=10**9)
            for where in (outage, TurnFilter(since=10**9), TurnFilter(unfinished=True)):
                await store.turns(page, owner=owner, where=where)
            await store.conversations(page, owner=owner, head=outage)
    await store.pending_erasures(), await store.has_conversations(Caller("nobody"))
    await store.drop_failing_jobs(Caller("nobody"), 3)
    ending = TurnUpdate("t", "failed", ended_at=1)
    await edit(store, "c-t", {"hidden": True}, updates=(ending,), finished_job="j")
    await add_ended(store, "aged")
    assert await store.expire(10**9, 3) == 3
    assert await store.erase(1, 5) >= 5


async def test_sqlite_does_the_same_work_with_few_turns_or_many():
    async def steps(count):
        database, taken = memory_database(lambda: 0), []
        database.connection.executescript(history(count) + crowd(count))
        database.connection.set_progress_handler(lambda: taken.append(None), 1)
        await MemoryStore(database, sole=True).open()
        await use_everything(MemoryStore(database))
        return len(taken)

    assert await steps(20_000) < await steps(200) + 2000


def test_the_largest_batch_takes_few_statements_and_fits_the_default_build_of_sqlite():
    database, statements = memory_database(lambda: 0), []
    database.connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 32_766)
    database.connection.set_trace_callback(statements.append)
    assert all(database.commit([running(f"t{number}") for number in range(MAX_BATCH)]))
    assert len(statements) < 40


@pytest.mark.parametrize("analyzed", [False, True], ids=["plain", "analyzed while small"])
async def test_no_sqlite_plan_scans_a_table_that_grows(tmp_path, opened, analyzed):
    store = await opened(tmp_path / "outlast.db")
    if analyzed:
        await store.commit([running("first", agent="other", jobs=(job("first", "first"),))])
        await store._write("ANALYZE")
        await store.close()
        await store.open()
    database, statements = store._session.writer, []
    database.connection.executescript(history(200) + crowd(200))
    database.connection.set_trace_callback(statements.append)
    database.free_leases()
    await use_everything(MemoryStore(database))
    database.connection.set_trace_callback(None)
    assert len(statements) > 100
    for statement in statements:
        for *_, step in database.connection.execute(f"EXPLAIN QUERY PLAN {statement}"):
            if re.match(
                r"SCAN (turns|successor|conversations|events|reservations|jobs|mail)\b", step
            ):
                assert step.split()[-1] in PARTIAL_INDEXES, statement


# As in a healthy database, where the primary key is in the table's order and so looks cheap.
ALL_ALIKE = """
    UPDATE turns SET hidden = FALSE, erase_at = NULL WHERE number > 20;
    UPDATE turns SET conversation_id = 'long' WHERE number > 20;
    UPDATE conversations SET hidden = FALSE WHERE updated_at > 1020;
    CLUSTER turns USING turns_pkey; CLUSTER conversations USING conversations_pkey;
"""


class RowsRead:
    """Counts the rows that PostgreSQL reads."""

    def __init__(self, cluster, url, opened):
        self._cluster, self._url, self._opened = cluster, url, opened

    async def fill(self, rows):
        await (await self._opened(self._url)).close()
        self._sql(rows)
        await until(self._others_have_left)

    async def by(self, work, statistics):
        self._sql(statistics)
        self._sql("SELECT pg_stat_reset()")
        store = await self._opened(self._url)
        await work(store)
        await store.close()
        await until(self._others_have_left)
        read = self._sql(
            """SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables)
            + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)"""
        )
        return int(read), self._sql("SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes")

    def _sql(self, statement):
        return self._cluster.sql(f"SET search_path = outlast; {statement}", self._url)

    def _others_have_left(self):  # a session reports its counts as it ends
        here = "datname = current_database() AND backend_type = 'client backend'"
        return self._sql(f"SELECT count(*) FROM pg_stat_activity WHERE {here}") == "1"


@pytest.fixture
def rows_read(postgres_cluster, postgres_url, opened):
    return RowsRead(postgres_cluster, postgres_url, opened)


@pytest.mark.parametrize(
    "rows",
    [history(20_000), history(20_000) + ALL_ALIKE, history(200) + crowd(20_000)],
    ids=["mixed", "all alike", "parked children"],
)
async def test_postgresql_reads_few_rows_of_a_large_database(rows_read, rows):
    await rows_read.fill(rows)
    for statistics in ("SELECT", "ANALYZE"):  # first with none
        read, indexes = await rows_read.by(use_everything, statistics)
        assert 100 < read < 4000, indexes


def backlog(count):
    """SQL for that many waiting turns of one owner, and as many owners of one tenant."""
    columns = "id, conversation_id, owner, tenant, agent, format, created_at, status, hidden"
    return f"""
        INSERT INTO turns ({columns}) {numbers(count)}
        SELECT 'a' || n, 'a', 'ann', '', 'shop', 2, n, 'in_progress', FALSE FROM each;
        INSERT INTO turns ({columns}) {numbers(count)}
        SELECT 'b' || n, 'b', 'b' || n, 'acme', 'shop', 2, n, 'in_progress', FALSE FROM each;
        INSERT INTO usage {numbers(count)}
        SELECT 'b' || n, 'acme', 1, 'shop', 'shop', 'm', 1, 1, 1, 0, 0, 0, 1 FROM each;
    """


async def share_and_count(store):
    await store.commit([owned("z", "zed", "zoo", lease_ms=None)])
    assert len(await store.claim(["shop"], 2, HOUR_MS)) == 2
    capped = Sharing(per_owner=1, per_tenant=1)
    assert await store.claim(["shop"], 2, HOUR_MS, sharing=capped) == [Lease("z", 1)]
    spend = Spend(1, "shop", "shop", "m", Totals(calls=1))
    assert await store.commit([Append("z", 1, (b"x",), 1, spent=(spend,))]) == [True]
    for scope in (Scope(), Scope(tenant="acme"), Scope("b1", "acme")):
        await store.usage(UsageQuery(scope, range(9), ("model",)))
    await store.usage(UsageQuery(Scope(tenant="zoo"), range(9), ("tenant", "owner")))
    await store.forget_usage("b1", "acme")


async def test_sqlite_does_not_wade_through_a_backlog():
    async def steps(count):
        database, taken = memory_database(lambda: 0), []
        database.connection.executescript(backlog(count))
        database.connection.set_progress_handler(lambda: taken.append(None), 1)
        await share_and_count(MemoryStore(database))
        return len(taken)

    assert await steps(10_000) < await steps(100) + 1000


@pytest.mark.parametrize("statistics", ["SELECT", "ANALYZE"], ids=["fresh", "analyzed"])
async def test_postgresql_does_not_wade_through_a_backlog(rows_read, statistics):
    await rows_read.fill(backlog(10_000))
    read, indexes = await rows_read.by(share_and_count, statistics)
    assert 10 < read < 500, indexes


async def test_only_receipts_that_are_both_old_and_many_are_dropped(store):
    async def receipts_after_a_commit(applied_at):
        await store._write("UPDATE receipts SET applied_at = $1", applied_at)
        await store.commit([change(conversation(f"{applied_at}-{n}")) for n in range(10)])
        return (await store._read("SELECT count(*) FROM receipts"))[0][0]

    await store._write(
        """WITH RECURSIVE each (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM each WHERE n < 9995)
        INSERT INTO receipts (change_id, applied_at) SELECT 'old-' || n, 0 FROM each"""
    )
    assert await receipts_after_a_commit(-(10**9)) == 10_000
    assert await receipts_after_a_commit(10**15) == 10_010
