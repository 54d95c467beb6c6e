"""`useChat`'s own class and transport, against a host on a socket."""

import asyncio
import json

import pytest

from outlast import Budget, ToolContext, Wait
from outlast.core.messages import File, Image, Prompt, Text, ToolResult
from outlast.core.parts import Reasoning, ReasoningEnd
from outlast.testing import Call, Drop, Error, Gate, Stall
from tests.ai_sdk.chats import Chat

DONE, ASKED = "output-available", "approval-requested"
REFUND, LOOK_UP = Call("refund", {"order": 17}), Call("look_up", {"order": 17})
TOOLS = {"locate": {"description": "Where the user is.", "parameters": {"type": "object"}}}


@pytest.fixture
def start(serve, node):
    async def start(script, tools=(), **body):
        served = await serve(script, tools=tools)
        return served, await Chat.open(node, served, **body)

    return start


def said(request):
    return [each.content[0].text for each in request.messages if isinstance(each, Prompt)]


def results(request):
    return [each.output for each in request.messages if isinstance(each, ToolResult)]


def posted(text, **more):
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": text}]}
    return {"id": "c", "messages": [message], **more}


async def approve(chat, approved=True):
    parts = (await chat.last())["parts"]
    request = next(part["approval"] for part in parts if part.get("state") == ASKED)
    await chat.call("addToolApprovalResponse", {**request, "approved": approved})
    await chat.call("sendMessage")


async def test_text_reasoning_files_and_hosted_tools(start):
    served, chat = await start(
        [[Reasoning("Hm."), ReasoningEnd(), "A moment.", LOOK_UP], "Shipped.", "Bye."]
    )
    image, pdf = "data:image/png;base64,AAAA", "data:application/pdf;base64,BBBB"
    files = [
        {"type": "file", "mediaType": "image/png", "url": image},
        {"type": "file", "mediaType": "application/pdf", "url": pdf, "filename": "a.pdf"},
    ]
    await chat.say("Where?", files=files)
    await chat.say("Thanks")
    assert await chat.screen() == [
        [image, pdf, "Where?"],
        ["Hm.", "A moment.", ("look_up", DONE), "Shipped."],
        ["Thanks"],
        ["Bye."],
    ]
    first = served.model.requests[0].messages[0]
    assert first.content == (Image(image), File(pdf, filename="a.pdf"), Text("Where?"))
    assert await chat.run("chat.toolCalls") == []


async def test_superseded_text_leaves_the_screen_and_earlier_steps_stay(start):
    seen = Gate()
    _, chat = await start([["A moment.", LOOK_UP], ["It is lost", seen, Drop()], "Shipped."])
    await chat.start("sendMessage", {"text": "Where?"})
    await chat.until_shown("It is lost")
    seen.open()
    assert (await chat.screen())[1] == ["A moment.", ("look_up", DONE), "Shipped."]


async def test_a_reload_resumes_and_stop_stops(start, node):
    served, chat = await start([["One, two", Stall()]])
    await chat.call("resumeStream")
    assert (await chat.last(), await chat.error()) == (None, None)
    await chat.start("sendMessage", {"text": "Count"})
    await chat.until_shown("One, two")
    await chat.call("stop")
    again = await Chat.open(node, served)
    await again.start("resumeStream")
    assert (await served.post("/ui/shop/c/stop")).status == 204
    assert await again.screen() == [["Count"], ["One, two"]]
    assert (await again.last())["metadata"]["status"] == "cancelled"


async def test_a_message_after_a_disconnect_stops_the_running_answer(start):
    _, chat = await start([["One", Stall()], "Fine."])
    await chat.start("sendMessage", {"text": "Count"})
    await chat.until_shown("One")
    await chat.call("stop")
    await chat.say("Never mind")
    assert (await chat.last())["parts"][-1]["text"] == "Fine."
    assert (await chat.stored())[1]["metadata"]["status"] == "incomplete"


@pytest.mark.parametrize(("approved", "state"), [(True, DONE), (False, "output-denied")])
async def test_an_approval_carries_on_the_same_message(start, node, approved, state):
    served, chat = await start([["Let me ask.", REFUND], "Settled."])
    await chat.say("Refund")
    assert (await chat.screen())[1] == ["Let me ask.", ("refund", ASKED)]
    chat, other_tab = await Chat.open(node, served), chat
    for tab in (chat, other_tab):  # the second answer is late, and is shown what the first led to
        await approve(tab, approved)
        assert (await tab.screen())[1:] == [["Let me ask.", ("refund", state), "Settled."]]
    await chat.call("resumeStream")
    assert len(await chat.screen()) == 2
    assert served.ran == [("refund", 17)] * approved


@pytest.mark.parametrize("closed_by", ["stop", "message", "edit"])
async def test_a_request_that_was_left_behind_cannot_be_approved(start, node, closed_by):
    served, chat = await start([REFUND, "Fine."])
    await chat.say("Refund")
    stale = await Chat.open(node, served)
    if closed_by == "stop":
        await served.post("/ui/shop/c/stop")
    else:
        edited = {"messageId": (await chat.stored())[0]["id"]} if closed_by == "edit" else {}
        await chat.say("No", **edited)
        assert [part["type"] for part in (await chat.last())["parts"]] == ["step-start", "text"]
    assert ASKED not in json.dumps(await chat.stored())
    await approve(stale)
    assert served.ran == []


async def test_a_clients_tool_is_called_once_beside_an_approval(start):
    served, chat = await start([[Call("locate"), REFUND], "Done."], system="Be brief.")
    await chat.run(f"void (chat.transport.body.tools = {json.dumps(TOOLS)})")
    await chat.say("Go")
    assert (await chat.screen())[1] == [("tool-locate", "input-available"), ("refund", ASKED)]
    call_id = (await chat.last())["parts"][1]["toolCallId"]
    await chat.call("addToolOutput", {"toolCallId": call_id, "output": {"city": "Oslo"}})
    await chat.call("sendMessage")
    assert not await chat.run("ai.lastAssistantMessageIsCompleteWithToolCalls(chat)")
    await approve(chat)
    await chat.call("resumeStream")
    assert (await chat.screen())[1] == [("tool-locate", DONE), ("refund", DONE), "Done."]
    assert await chat.run("chat.toolCalls") == ["locate"]
    assert results(served.model.requests[1]) == ['{"city":"Oslo"}', "Refunded 17."]
    assert served.model.requests[1].instructions == "Be brief."


async def test_progress_and_a_question_show_until_they_are_over(start):
    seen = asyncio.Event()

    async def ask(ctx: ToolContext) -> Wait:
        ctx.progress("Halfway")
        await seen.wait()
        return Wait(signal="size", prompt="Which size?", from_user=True)

    served, chat = await start([Call("ask"), "Large, then."], tools=[ask])
    await chat.start("sendMessage", {"text": "Order"})
    await chat.until_shown("Halfway")
    seen.set()
    await chat.until_shown("Which size?")
    message = await chat.last()
    turn, signal = (
        message["metadata"]["responseId"],
        message["parts"][1]["output"]["wait"]["signal"],
    )
    await served.post(f"/responses/{turn}/signals/{signal}", "large")
    assert (await chat.screen())[1] == [("ask", DONE), "Large, then."]


async def test_regenerating_a_failed_turn_retries_it_in_place(start):
    served, chat = await start([LOOK_UP, Error(401, "Bad key."), "Shipped."])
    await chat.say("Where?")
    failed = await chat.last()
    assert "Bad key." in await chat.error()
    await chat.call("regenerate")
    assert (await chat.screen())[1] == [("look_up", DONE), "Shipped."]
    assert (await chat.last())["id"] == failed["id"]
    assert served.ran == [("look_up", 17)]


async def test_a_regenerated_answer_keeps_the_calls_that_may_not_be_made_twice(start):
    served, chat = await start(["Hello.", LOOK_UP, REFUND, "One.", "Two.", "Three.", "Bye."])
    await chat.say("Hi")
    await chat.say("Refund")
    await approve(chat)
    for text in ("Two.", "Three."):
        await chat.call("regenerate")
        assert (await chat.screen())[1:] == [["Hello."], ["Refund"], [("refund", DONE), text]]
        assert results(served.model.requests[-1]) == ["Refunded 17."]
    await chat.say("Thanks")
    assert said(served.model.requests[-1]) == ["Hi", "Refund", "Thanks"]
    assert served.ran == [("look_up", 17), ("refund", 17)]


@pytest.mark.parametrize(("place", "new_id"), [(0, False), (2, False), (2, True)])
async def test_an_edit_replaces_all_from_that_message_on(start, place, new_id):
    served, chat = await start(lambda request: f"Re {said(request)[-1]}")
    for text in "abc":
        await chat.say(text)
    if new_id:
        await chat.run(f"void (chat.messages = chat.messages.slice(0, {place}))")
    await chat.say("x", **({} if new_id else {"messageId": (await chat.stored())[place]["id"]}))
    await chat.say("y")
    expected = ["a", "x", "y"] if place else ["x", "y"]
    assert await chat.screen() == [each for text in expected for each in ([text], [f"Re {text}"])]
    assert said(served.model.requests[-1]) == expected


async def test_an_edit_that_is_refused_leaves_the_old_answer_as_it_was(serve):
    served = await serve([REFUND])
    await served.post("/ui/shop", posted("Hi"))
    served.runtime.env.budgets = [Budget(owner="*", tokens=0)]
    refused = await served.post("/ui/shop", posted("Edited"))
    assert refused.refusal[:2] == (429, "budget_exceeded")
    (conversation,) = (await served.get("/conversations"))["data"]
    assert conversation["outlast"]["phase"] == "awaiting"


async def test_a_request_that_is_sent_twice_starts_one_turn(serve):
    served = await serve(lambda request: "Hello.")

    async def send_copies(body, **options):
        before = len(served.model.requests)
        replies = await asyncio.gather(*(served.post("/ui/shop", body, **options) for _ in "abc"))
        replies.append(await served.post("/ui/shop", body, **options))
        (start,) = {reply.body.splitlines()[0] for reply in replies}
        assert all(b"Hello." in reply.body for reply in replies)
        assert len(served.model.requests) == before + 1
        return json.loads(start.removeprefix(b"data: "))["messageId"]

    await send_copies(posted("Hi"))
    answer = await send_copies(posted("Edited"))
    await send_copies(posted("Edited", trigger="regenerate-message", messageId=answer))
    keyed = {"idempotency-key": "k"}
    await send_copies(posted("Edited", trigger="regenerate-message"), headers=keyed)


async def test_each_owner_has_chats_of_their_own_and_permissions_hold(serve, node):
    served = await serve([REFUND])
    ann = await Chat.open(node, served, key="ann")
    await ann.say("Refund")
    assert await served.get("/ui/shop/c", key="bob") == []
    assert (await served.send("GET", "/ui/shop/c/stream", key="bob")).status == 204
    await served.post("/ui/shop/c/stop", key="bob")
    assert (await ann.screen())[1] == [("refund", ASKED)]
    await approve(ann)
    assert "'approve' permission" in await ann.error()
    assert (await served.post("/ui/shop", posted("Hi", tools=TOOLS), key="bob")).status == 403
    assert served.ran == []


async def test_what_is_deleted_or_sent_by_another_protocol_shows_after_a_reload(start, node):
    served, chat = await start(["One.", "Two.", "Three."])
    await chat.say("a")
    await chat.say("b")
    ids = (await chat.last())["metadata"]
    await served.post("/responses", {"input": "c", "conversation": ids["conversationId"]})
    await served.send("DELETE", f"/responses/{ids['responseId']}")
    again = await Chat.open(node, served)
    assert await again.screen() == [["a"], ["One."], ["c"], ["Three."]]
    await served.send("DELETE", f"/conversations/{ids['conversationId']}")
    assert await chat.stored() == []


async def test_a_host_that_shuts_down_ends_the_stream_with_an_error(start):
    served, chat = await start([["One", Stall()]])
    await chat.start("sendMessage", {"text": "Count"})
    await chat.until_shown("One")
    await served.runtime.drain()
    await chat.run("chat.pending")
    assert "shutting down" in await chat.error()


async def test_a_result_that_the_clients_parser_would_refuse_comes_as_text(start):
    async def fetch() -> str:
        return '{"\\u005f_proto__": 1}'

    _, chat = await start([Call("fetch"), "Done."], tools=[fetch])
    await chat.say("Go")
    assert (await chat.screen())[1] == [("fetch", DONE), "Done."]


async def test_bad_input_is_refused_by_its_place(serve):
    served = await serve([])

    def ending_in(role, *parts):
        return {"id": "c", "messages": [{"id": "m", "role": role, "parts": parts}]}

    blob = {"type": "file", "mediaType": "image/png", "url": "blob:1"}
    undecided = {"state": "approval-responded", "toolCallId": "x", "approval": {}}
    for body, param in [
        ({"messages": []}, "messages"),
        (posted("Hi", trigger="other"), "trigger"),
        (posted(""), "messages[0].parts"),
        (posted(5), "messages[0].parts[0].text"),
        (ending_in("user", blob), "messages[0].parts[0].url"),
        (ending_in("system"), "messages"),
        (ending_in("assistant"), "messages"),
        (ending_in("assistant", undecided), "messages[0].parts[0].approval.approved"),
    ]:
        assert (await served.post("/ui/shop", body)).refusal == (400, "invalid_value", param)
    assert (await served.post("/ui/other", posted("Hi"))).status == 404
