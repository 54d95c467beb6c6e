"""Releases side by side on PostgreSQL: the migration, the wait for quiet, and the fence."""

import asyncio
import hashlib
import itertools
from pathlib import Path

import pytest

from outlast.store import Append, Lease, StoreUnavailable, open_store
from outlast.store.postgres import schema
from tests.store.records import HOUR_MS, ids, running
from tests.store.released import released_store
from tests.store.sessions import session, until_blocked

OLD_WRITES = [
    "store.commit([Append('t', 1, (b'x',), 1)])",
    "store.claim(['shop'], 9, 0)",
    "store.renew([Lease('t', 1)], HOUR_MS)",
    "store.release([Lease('t', 7)])",
    "store.claim_jobs(['nobody'], 9, 0)",
    "store.expire(0, 9)",
    "store.erase(0, 9)",
]
OLD_READS = ["store.backlog()", "store.turns(Page())", "store.conversations(Page())"]
OLD_JOBS = """(
    job('hook', conversation_id='\\0'),
    replace(job('save'), follow_up=FollowUp('checkpoint')),
    replace(job('web'), follow_up=FollowUp('webhook', 'a"}\\\\é')),
)""".replace("\n", " ")
PROCEDURES = ["89db8c4364dc2993"]  # the digest of each revision, oldest first
LANES = {"hook:shop": ["hook"], "workspace": ["save"], 'webhook:a"}\\é': ["web"]}


@pytest.fixture
async def old(release, postgres_url):
    async with released_store(release, postgres_url) as ask:
        assert await ask("store.commit([running()])") == [True]
        yield ask


@pytest.fixture
def sql(postgres_cluster, postgres_url):
    return lambda statement: postgres_cluster.sql(statement, postgres_url)


def let_two_hours_pass(sql):
    sql(f"UPDATE outlast.outlast_releases SET heard_at = heard_at - {2 * HOUR_MS}")


async def jobs_by_lane(store):
    return {lane: ids(await store.take_jobs({lane: 9}, 0)) for lane in LANES}


async def test_a_new_database_is_at_the_newest_format_at_once(store):
    assert store.format == await store.advance_format(HOUR_MS) == 2


async def test_a_released_replica_works_through_the_migration(old, postgres_url, opened):
    before = [await old(call) for call in OLD_WRITES + OLD_READS]  # which prepares them
    assert not any(isinstance(answer, str) for answer in before), before
    assert await open_store(postgres_url).migrated_format() == 1
    opening = asyncio.create_task(opened(postgres_url))
    for number in itertools.count():
        was_open = opening.done()
        assert [await old(call) for call in OLD_WRITES] == before[: len(OLD_WRITES)]
        assert await old(f"store.commit([running('n{number}'), Delivered('t')])") == [True, True]
        assert [type(await old(call)) for call in OLD_READS] == [int, list, list]
        if was_open:
            break
    store = opening.result()
    assert (store.format, await store.migrated_format()) == (1, 2)

    more = "(Append('t', 2, (b'a', bytes(99)), 1), Append('t', 4, (), 1), "
    more += "Append('t', 4, (b'c',), 1))"
    batch = f"[change(conversation('c-t', 2), appends={more}), Append('t', 5, (b'd',), 1)]"
    assert await old(f"store.commit({batch})") == [True, True]
    assert await store.events("t") == [b"first", b"x", b"a", bytes(99), b"c", b"d"]


async def test_the_migration_gives_way_to_a_replica_that_takes_tables_in_another_order(
    old, postgres_url, opened
):
    async with session(postgres_url) as sweep:
        await sweep.execute("BEGIN; SELECT FROM conversations")
        opening = asyncio.create_task(opened(postgres_url))
        await until_blocked(postgres_url)
        await sweep.execute("SELECT FROM turns; COMMIT")
    assert (await opening).format == 1


@pytest.mark.parametrize("stored", ["before the migration", "after it"])
async def test_a_released_replicas_jobs_get_their_lanes(old, postgres_url, opened, stored):
    store = await opened(postgres_url) if stored == "after it" else None
    assert await old(f"store.commit([running('u', jobs={OLD_JOBS})])") == [True]
    assert await jobs_by_lane(store or await opened(postgres_url)) == LANES


async def test_a_released_files_jobs_get_their_lanes(release, tmp_path, opened):
    async with released_store(release, tmp_path / "old.db") as old:
        assert await old(f"store.commit([running(jobs={OLD_JOBS})])") == [True]
    assert await jobs_by_lane(await opened(tmp_path / "old.db")) == LANES


async def test_the_format_advances_only_after_a_quiet_time_and_then_for_good(
    old, postgres_url, opened, sql
):
    store, peer = await opened(postgres_url), await opened(postgres_url)
    assert await store.advance_format(HOUR_MS) == 1  # nobody has called since the migration
    for call in OLD_WRITES:
        let_two_hours_pass(sql)
        await old(call)
        assert await store.advance_format(HOUR_MS) == 1, call

    let_two_hours_pass(sql)
    assert await store.advance_format(HOUR_MS) == store.format == 2
    for call in OLD_WRITES:
        answer = await old(call)
        assert answer.startswith("StoreUnavailable") and "Upgrade this replica" in answer
    assert (peer.format, await peer.advance_format(10**12)) == (1, 2)
    assert (await opened(postgres_url)).format == 2


async def test_no_fence_goes_up_while_a_released_replicas_commit_is_under_way(
    old, postgres_url, opened
):
    store = await opened(postgres_url)
    async with session(postgres_url) as other:
        # With its row locked, the replica cannot even record that it is alive.
        await other.execute("BEGIN; SELECT FROM turns FOR UPDATE; SAVEPOINT heard")
        await other.execute("SELECT FROM outlast_releases FOR UPDATE")
        commit = asyncio.create_task(old(OLD_WRITES[0]))
        await until_blocked(postgres_url)
        await other.execute("ROLLBACK TO heard")
        assert await store.advance_format(0) == 1
    assert await commit == [True]
    assert await store.advance_format(0) == 2


async def test_a_call_that_arrives_as_the_fence_goes_up_is_refused(old, postgres_url, opened):
    store = await opened(postgres_url)
    async with session(postgres_url) as other:
        await other.execute("BEGIN; SELECT FROM outlast_releases FOR UPDATE")
        fence = asyncio.create_task(store.advance_format(0))
        await until_blocked(postgres_url)
        commit = asyncio.create_task(old(OLD_WRITES[0]))
        await until_blocked(postgres_url, 2)
    assert await fence == 2
    assert "Upgrade this replica" in await commit
    assert await store.events("t") == [b"first"]


async def test_the_next_release_can_wait_for_this_one_and_fence_it_out(postgres_url, opened, sql):
    def next_release_polls():
        return sql(f"CALL outlast.advance_format(3, {HOUR_MS}, NULL)")

    store = await opened(postgres_url)
    await store.commit([running()])
    sql("INSERT INTO outlast.outlast_releases (format) VALUES (3)")
    assert await store.advance_format(HOUR_MS) == 2
    assert next_release_polls() == "2"
    let_two_hours_pass(sql)
    assert next_release_polls() == "3"
    for write in (
        store.advance_format(0),
        store.commit([Append("t", 1, (b"x",), 1)]),
        store.claim(["shop"], 1, 0),
        store.renew([Lease("t", 1)], 0),
        store.release([Lease("t", 1)]),
        store.take_jobs({"workspace": 1}, 0),
        store.postpone_jobs(["j"], 0),
        store.drop_stranded_jobs([], 0, 0),
        store.expire(0, 1),
        store.erase(0, 1),
        store.get_or_set("name", "value"),
    ):
        with pytest.raises(StoreUnavailable, match="Upgrade this replica"):
            await write


@pytest.mark.parametrize(("theirs", "replaced"), [(-1, True), (0, True), (1, False)])
async def test_changed_procedures_are_applied_anew_but_never_by_an_older_release(
    postgres_url, opened, sql, theirs, replaced
):
    await opened(postgres_url)
    sql(
        f"""UPDATE outlast.outlast_procedures
        SET digest = 'other', revision = {schema.REVISION + theirs};
        CREATE OR REPLACE FUNCTION outlast.now_ms() RETURNS bigint LANGUAGE sql AS 'SELECT 7'"""
    )
    await opened(postgres_url)
    assert (sql("SELECT outlast.now_ms()") != "7") == replaced


def test_the_revision_rises_with_each_change_to_the_procedures():
    text = Path(schema.__file__).with_name("procedures.sql").read_text("utf-8")
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    assert (schema.REVISION, digest) == (len(PROCEDURES), PROCEDURES[-1]), (
        f"Raise schema.REVISION by one, and append {digest!r} to PROCEDURES. "
        "Otherwise a replica that restarts in a rolling upgrade puts the old procedures back."
    )
