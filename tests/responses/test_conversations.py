"""Conversations, their items and their checkpoints."""

import openai
import pytest

from outlast import ToolContext
from outlast.testing import Call, Drop, Error
from tests.responses.served import WEATHER
from tests.responses.test_answers import ASK_WEATHER, HI, LOOK_UP, REFUND, approve, result, told


async def items_of(api, conversation_id, **options):
    pages = api.sdk.conversations.items.list(conversation_id, order="asc", **options)
    return [item async for item in pages]


async def test_a_conversation_is_created_changed_and_deleted(serve):
    api = await serve(["Hello."])
    conversations = api.sdk.conversations
    created = await conversations.create(metadata={"a": "1"})
    assert await conversations.retrieve(created.id) == created
    assert (await conversations.update(created.id, metadata={"b": "2"})).metadata == {"b": "2"}
    response = await api.sdk.responses.create(input="Hi", conversation={"id": created.id})
    assert (await conversations.delete(created.id)).deleted
    with pytest.raises(openai.NotFoundError):
        await api.sdk.responses.retrieve(response.id)


async def test_items_are_what_the_model_is_told_and_come_in_pages(serve):
    api = await serve([LOOK_UP, ["Wrong", Drop()], "Shipped."])
    conversation = await api.sdk.conversations.create(items=[HI])
    added = await api.sdk.conversations.items.create(
        conversation.id, items=[{"role": "assistant", "content": "Yes?"}]
    )
    await api.sdk.responses.create(input="17?", conversation=conversation.id)
    assert told(api)[:3] == ["Hi", ["Yes?"], "17?"]

    items = await items_of(api, conversation.id, limit=2)
    texts = [item.output if item.type == "mcp_call" else item.content[0].text for item in items]
    assert texts == ["Hi", "Yes?", "17?", "Order 17 has shipped.", "Shipped."]
    assert items[1] == added.data[0]
    assert (await api.sdk.conversations.items.list(conversation.id)).data == items[::-1]
    assert (
        await api.sdk.conversations.items.retrieve(items[3].id, conversation_id=conversation.id)
        == items[3]
    )


WHOLE = [
    "Hi",
    ["Sure.", "look_up", "refund", "weather"],
    "Order 17 has shipped.",
    "Refunded 17.",
    "Rain.",
]


@pytest.mark.parametrize(
    ("places", "words"),
    [
        ([0], ["Hi"]),
        ([1], ["Sure."]),
        ([2], ["look_up", "Order 17 has shipped."]),
        ([3, 5, 7], ["refund", "Refunded 17."]),
        ([5, 3, 7], ["refund", "Refunded 17."]),
        ([4, 6], ["weather", "Rain."]),
        ([6, 4], ["weather", "Rain."]),
    ],
)
async def test_a_deleted_item_leaves_the_list_and_the_history_with_its_pair(serve, places, words):
    api = await serve([["Sure.", LOOK_UP, REFUND, ASK_WEATHER], "Done.", "Bye."])
    asked = await api.sdk.responses.create(input="Hi", tools=[WEATHER])
    its = asked.conversation.id
    await api.sdk.responses.create(
        input=[approve(asked.output[2]), result(asked.output[3])], conversation=its
    )
    before = await items_of(api, its)

    await api.sdk.conversations.items.delete(before[places[0]].id, conversation_id=its)
    assert await items_of(api, its) == [item for n, item in enumerate(before) if n not in places]
    await api.sdk.responses.create(input="Thanks", conversation=its)
    kept = (each for each in WHOLE if each not in words)
    assert told(api)[:-2] == [
        each if isinstance(each, str) else [word for word in each if word not in words]
        for each in kept
    ]


async def test_a_branch_lists_what_it_shares_but_cannot_delete_it(serve):
    api = await serve(["A", "B", "C"])
    first = await api.sdk.responses.create(input="1")
    await api.sdk.responses.create(input="2", previous_response_id=first.id)
    branch = (await api.sdk.responses.create(input="3", previous_response_id=first.id)).conversation
    items = await items_of(api, branch.id)
    assert [item.content[0].text for item in items] == ["1", "A", "3", "C"]
    refused = await api.send("DELETE", f"/conversations/{branch.id}/items/{items[0].id}")
    assert refused.refusal == (409, "item_not_deletable", None)


async def test_conversations_that_need_a_person_can_be_listed(serve):
    api = await serve(["Fine.", Error(401), REFUND])
    for title in ("fine", "broken", "refund"):
        await api.sdk.responses.create(input=title)

    async def listed(query):
        page = await api.get(f"/conversations?{query}")
        return {each["outlast"]["title"]: each["outlast"]["phase"] for each in page["data"]}

    assert await listed("needs_attention=true") == {"refund": "awaiting", "broken": "failed"}
    assert await listed("phase=idle") == {"fine": "idle"}
    first = await api.get("/conversations?limit=2")
    assert first["has_more"]
    assert len(await listed(f"after={first['last_id']}")) == 1


async def test_checkpoints_are_listed_shown_and_restored(serve):
    api = await serve(
        [Call("write", {"text": "one"}), "Ok.", Call("write", {"text": "two"}), "Ok."],
        workspace=True,
    )

    @api.agent.tool
    def write(text: str, ctx: ToolContext) -> None:
        (ctx.workspace / "note.txt").write_text(text)

    first = await api.sdk.responses.create(input="1")
    its = first.conversation.id
    second = await api.sdk.responses.create(input="2", conversation=its)
    listed = (await api.get(f"/conversations/{its}/checkpoints"))["data"]
    assert [(each["id"], each["files"]) for each in listed] == [
        (first.id, [{"path": "note.txt", "change": "added"}]),
        (second.id, [{"path": "note.txt", "change": "modified"}]),
    ]
    assert "+two" in (await api.get(f"/responses/{second.id}/checkpoint"))["diff"]
    assert (await api.post(f"/responses/{first.id}/checkpoint/restore")).json == listed[0]
    assert (api.runtime.env.workspaces.folder(its) / "note.txt").read_text() == "one"


async def test_a_title_never_quotes_a_deleted_or_unstored_message(serve):
    api = await serve(lambda request: "Ok.")
    conversation = (await api.sdk.conversations.create()).id
    path = f"/conversations/{conversation}"

    async def say(text, **fields):
        return (await api.sdk.responses.create(input=text, conversation=conversation, **fields)).id

    async def title():
        return (await api.get(path))["outlast"]["title"]

    await say("Unstored", store=False)
    assert await title() == ""
    first, second = await say("First"), await say("Second")
    await api.sdk.responses.delete(second)
    assert await title() == "First"
    await api.sdk.responses.delete(first)
    assert await title() == ""
    items = [{"role": "user", "content": text} for text in ("One", "Two")]
    added = (await api.post(f"{path}/items", {"items": items})).json["data"]
    for item, left in zip(added, ("Two", ""), strict=True):
        await api.send("DELETE", f"{path}/items/{item['id']}")
        assert await title() == left
