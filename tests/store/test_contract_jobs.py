"""The lanes of jobs, facts, and records that this release cannot decode."""

import asyncio

import pytest

from outlast.core.events import FollowUp
from outlast.core.refusals import Refusal
from outlast.store import Page, Swap, TurnUpdate
from tests.store.records import HOUR_MS, add_ended, change, conversation, edit, ids, job, running


def webhook(id, target="audit", **fields):
    return job(id, follow_up=FollowUp("webhook", target), **fields)


async def test_each_lane_gives_up_to_its_own_room_whatever_the_agent(store):
    jobs = (
        *(job(f"hook{number}") for number in range(3)),
        *(webhook(f"web{number}", agent="gone") for number in range(3)),
        job("save", follow_up=FollowUp("checkpoint"), agent="gone"),
        job("undo", follow_up=FollowUp("restore")),
        job("no room", agent="other"),
        webhook("odd", "\0" + "é" * 5000),
    )
    await store.commit([running(jobs=jobs)])
    rooms = {"hook:shop": 1, "webhook:audit": 2, "workspace": 9, "hook:other": 0, "empty": 9}
    assert ids(await store.take_jobs(rooms, HOUR_MS)) == ["hook0", "save", "undo", "web0", "web1"]
    assert ids(await store.take_jobs(rooms, HOUR_MS)) == ["hook1", "web2"]
    assert ids(await store.take_jobs({jobs[-1].lane: 1}, HOUR_MS)) == ["odd"]
    assert await store.take_jobs({}, HOUR_MS) == []


async def test_only_overdue_jobs_that_nobody_serves_and_that_block_an_erasure_are_dropped(store):
    await add_ended(store, "t", hidden=True, erase_at=10**14)  # due only by the host's clock
    await add_ended(store, "visible", erase_at=0)
    await add_ended(store, "not due", hidden=True, erase_at=10**15)
    stranded = (job("hook", agent="gone"), webhook("webhook"))
    kept = (
        job("served"),
        job("workspace", follow_up=FollowUp("checkpoint")),
        job("taken", agent="elsewhere"),
        webhook("of a visible turn", turn_id="visible"),
        webhook("of a turn that is not due", turn_id="not due"),
    )
    await edit(store, "c", jobs=stranded + kept)
    await store.take_jobs({"hook:elsewhere": 1}, HOUR_MS)
    assert await store.drop_stranded_jobs(["hook:shop"], 60_000, 10**14) == 0
    assert await store.drop_stranded_jobs(["hook:shop"], 0, 10**14) == 2
    await store.postpone_jobs(["taken"], 0)
    left = await store.take_jobs({each.lane: 9 for each in stranded + kept}, 0)
    assert ids(left) == sorted(ids(kept))


async def test_a_job_that_cannot_be_decoded_holds_up_no_other_and_loses_no_try(store):
    await store.commit([running(jobs=(job("a"), job("b"), job("c")))])
    await store._write("""UPDATE jobs SET record = '{"id": 3}' WHERE id <> 'b'""")
    assert await store.take_jobs({"hook:shop": 1}, HOUR_MS) == []
    assert await store.take_jobs({"hook:shop": 9}, HOUR_MS) == [job("b", tries=1)]
    assert (await store._read("SELECT sum(tries) FROM jobs"))[0][0] == 1


@pytest.mark.parametrize("record", ['{"id": "b", "phase": "dreaming"}', "not JSON"])
async def test_a_conversation_that_cannot_be_decoded_harms_no_listing_or_claim(store, record):
    await store.commit([running(name, name, lease_ms=None) for name in "abcde"])
    await store._write("UPDATE conversations SET record = $1 WHERE id = ANY($2)", record, [*"bce"])
    assert ids(await store.conversations(Page(limit=2, order="asc"))) == ["a", "d"]
    assert ids(await store.conversations(Page(limit=1))) == ["d"]
    assert ids(await store.conversations(Page())) == ["d", "a"]
    assert len(await store.claim(["shop"], 9, 0)) == 5
    with pytest.raises(Refusal, match="Upgrade"):
        await store.conversation("b")


@pytest.mark.parametrize("name", ["next", "\0" + "long" * 2000])
async def test_a_swap_sets_a_fact_only_from_the_value_it_expects(store, name):
    assert await store.fact(name) is None
    swaps = [
        Swap(name, "", "x"),
        Swap(name, None, "1"),
        Swap(name, None, "x"),
        Swap(name, "1", "\0"),
    ]
    assert await store.commit(swaps) == [False, True, False, True]
    assert await store.commit(swaps[-1:]) == [True]  # a repeat
    assert await store.fact(name) == await store.get_or_set(name, "x") == "\0"


async def test_a_change_and_its_swap_stand_or_fall_together(store):
    def swapping(name, before, after, **parts):
        return change(conversation(name), swap=Swap("next", before, after), **parts)

    winner = swapping("a", None, "1")
    batch = [
        winner,
        swapping("b", None, "1"),
        Swap("next", "1", "2"),
        swapping("c", "2", "x", updates=(TurnUpdate("unknown"),)),
        swapping("d", "2", "3"),
        winner,
    ]
    assert await store.commit(batch) == [True, False, True, False, True, True]
    assert await store.fact("next") == "3"
    assert ids(await store.conversations(Page())) == ["d", "a"]


async def test_of_racing_swaps_one_wins(store):
    for step in range(15):
        swap = Swap("next", str(step - 1) if step else None, str(step))
        rivals = [change(conversation(f"{name}{step}"), swap=swap) for name in "ab"]
        outcomes = await asyncio.gather(*(store.commit([each]) for each in rivals))
        assert sorted(outcomes) == [[False], [True]]
