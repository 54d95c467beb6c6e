"""Deletion and retention, on every store."""

from outlast.store import Page, Reservation, TurnUpdate
from tests.store.records import add_ended, edit, ids, job


async def test_a_hidden_conversation_goes_whole_with_its_events_and_names(store):
    for name, parent in zip("abc", [None, "a", "b"], strict=True):
        await add_ended(store, name, parent_id=parent)
    await edit(store, "c", {"hidden": True}, reservations=(Reservation("key", "a"),))
    assert await store.turns(Page()) == []
    assert [await store.erase(1, 2) for _ in range(3)] == [2, 2, 0]
    assert await store.conversation("c") is await store.reservation("key") is None
    await add_ended(store, "a")
    assert await store.events("a") == [b"a"]


async def test_a_turn_stays_until_it_is_due_has_ended_and_has_no_job(store):
    await add_ended(store, "t", erase_at=100, ended_at=None)
    assert await store.erase(100, 9) == 0
    await edit(store, "c", updates=(TurnUpdate("t", ended_at=5),), jobs=(job(),))
    assert await store.erase(100, 9) == 0
    await edit(store, "c", finished_job="j")
    assert [await store.erase(now, 9) for now in (99, 100)] == [0, 2]


async def test_a_parent_goes_as_soon_as_its_last_child_does(store):
    await add_ended(store, "a", erase_at=0)
    await add_ended(store, "b", "branch", parent_id="a")
    assert await store.erase(1, 9) == 0
    await edit(store, "branch", {"hidden": True})
    assert await store.erase(1, 9) == 4


async def test_the_head_of_another_conversation_stays_as_long_as_that_does(store):
    await add_ended(store, "a", erase_at=0)
    await edit(store, "branch", {"head": "a", "named": True})
    assert await store.erase(1, 9) == 0
    await edit(store, "branch", {"hidden": True})
    assert await store.erase(1, 9) == 3


async def test_erasing_the_head_moves_it_back_and_a_named_conversation_stays(store):
    await edit(store, "c", {"named": True})
    await add_ended(store, "a", erase_at=20)
    await add_ended(store, "b", parent_id="a", erase_at=10)
    for now, head, version in ((10, "a", 4), (20, None, 5)):
        assert await store.erase(now, 9) == 1
        stored = await store.conversation("c")
        assert (stored.head, stored.version) == (head, version)


async def test_expiry_hides_old_turns_of_idle_conversations_a_few_at_a_time(store):
    for name in ("old-1", "old-2", "old-3"):
        await add_ended(store, name, "old")
    await add_ended(store, "late", "late", ended_at=50)
    for name, fields in {"recent": {"updated_at": 50}, "waiting": {"phase": "awaiting"}}.items():
        await add_ended(store, name, name)
        await edit(store, name, fields)
    assert [await store.expire(50, 2) for _ in range(3)] == [2, 1, 0]
    assert ids(await store.turns(Page())) == ["waiting", "recent", "late"]
    assert await store.erase(1, 9) == 4


async def test_expiry_takes_named_conversations_with_or_without_turns(store):
    await edit(store, "empty", {"named": True})
    await edit(store, "used", {"named": True})
    await add_ended(store, "t", "used")
    assert await store.expire(50, 9) == 3
    stored = await store.conversation("empty")
    assert (stored.hidden, stored.version) == (True, 2)
    assert await store.erase(1, 9) == 3
