"""Lists of turns by agent, cause and time."""

from outlast.core import codec
from outlast.core import events as ev
from outlast.core.ids import new_id
from outlast.core.records import Parent
from outlast.store import Append, Page, TurnFilter
from tests.store.records import change, conversation, ids, turn


def failure(code, message="No."):
    return ev.Ended(1, "failed", failure=ev.Failure(code, message))


async def add(store, id, *events, phase="idle", changed=1, root=None, owner="ann", **fields):
    parent = root and Parent("c", "t", "call", "t", root_agent=root)
    record = conversation(
        f"c-{id}", head=id, phase=phase, updated_at=changed, parent=parent, owner=owner
    )
    fields = {"status": "failed", "child": bool(root), "owner": owner} | fields
    log = Append(id, 0, (b"first", *(codec.seal(event)[1] for event in events)))
    new = change(record, new_turn=turn(id, record.id, **fields), appends=(log,))
    assert await store.commit([new]) == [True]


async def found(store, *, page=None, status=None, owner=None, children=False, **where):
    options = {"status": status, "owner": owner, "children": children}
    return ids(await store.turns(page or Page(order="asc"), **options, where=TurnFilter(**where)))


async def test_a_cause_is_the_code_of_the_latest_ending_of_a_failed_turn(store):
    await add(store, "a", failure("down"), phase="failed")
    await add(store, "b", failure("down"), ev.Retried(2, "x"), failure("downer"), phase="failed")
    await add(store, "c", failure("down", "\x00 \ud800"), ev.Abandoned(2, "x"), ended_at=2)
    await add(store, "d", failure("down"), ev.Retried(2, "x"), status="in_progress")
    await add(store, "e", failure("other", '"failure":{"code":"down",'))
    await add(store, "f", failure("down"), owner="bob")
    await add(store, "g", failure('é"%'))

    assert await found(store, cause="down") == ["a", "c", "f"]
    assert await found(store, cause="down", owner="ann", unfinished=True) == ["a"]
    assert await found(store, cause="down", status="in_progress") == []
    assert await found(store, cause='é"%') == ["g"]
    assert await found(store, cause="%") == await found(store, cause="\x00") == []
    assert (
        ids(await store.turns(Page(), conversation_id="c-b", where=TurnFilter(cause="down"))) == []
    )
    heads = await store.conversations(Page(), phases=["failed"], head=TurnFilter(cause="down"))
    assert ids(heads) == ["c-a"]


async def test_an_agents_turns_include_those_that_descend_from_them(store):
    await add(store, "a", agent="shop")
    await add(store, "b", agent="clerk", root="shop")
    await add(store, "c", agent="clerk", root="shopper")

    assert await found(store, agent="shop") == ["a"]
    assert await found(store, agent="shop", children=True) == ["a", "b"]
    assert await found(store, agent="clerk", children=True) == ["b", "c"]
    heads = await store.conversations(Page(), children=True, head=TurnFilter(agent="shop"))
    assert ids(heads) == ["c-b", "c-a"]


async def test_times_go_by_the_latest_change_however_old_the_turn_is(store):
    stale, revived, late, recent, newest = (new_id("resp", at, 0) for at in (1, 2, 3, 60, 70))
    await add(store, stale, status="completed", ended_at=10, changed=90)
    await add(store, revived, phase="failed", changed=80)
    await add(store, late, status="completed", ended_at=50, changed=50)
    await add(store, recent, status="completed", ended_at=61, changed=61)
    await add(store, newest, status="in_progress", phase="running", changed=70)
    await add(store, new_id("resp", 4, 0), changed=80, root="shop")
    since = [revived, late, recent, newest]

    assert await found(store, since=50) == await found(store, since=50, owner="ann") == since
    assert await found(store, since=50, owner="bob") == []
    assert await found(store, until=50) == [stale, late]
    assert await found(store, since=51, until=70) == [recent, newest]
    assert await found(store, since=50, status="failed") == [revived]
    assert await found(store, since=50, unfinished=True) == [revived, newest]
    assert await found(store, since=50, page=Page(limit=3)) == [newest, recent, late]
    assert await found(store, since=50, page=Page(after=late)) == [revived]
    assert (
        await found(store, since=50, page=Page(limit=2, after=revived, order="asc")) == since[1:3]
    )
    heads = await store.conversations(Page(), head=TurnFilter(since=61, until=70))
    assert ids(heads) == [f"c-{newest}", f"c-{recent}"]


async def test_a_turn_that_waits_for_answers_is_unfinished(store):
    await add(store, "a", status="completed", ended_at=1, phase="awaiting")
    await add(store, "b", status="completed", ended_at=1)
    await add(store, "c", status="queued")
    await add(store, "d", ended_at=1)

    assert await found(store, unfinished=True) == ["a", "c"]
    assert await found(store, unfinished=True, status="completed", owner="ann") == ["a"]
    assert await found(store, unfinished=True, status="cancelled") == []
    for name, expected in (("c-a", ["a"]), ("c-b", [])):
        listed = await store.turns(Page(), conversation_id=name, where=TurnFilter(unfinished=True))
        assert ids(listed) == expected
