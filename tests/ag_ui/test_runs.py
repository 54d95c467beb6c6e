"""What each request asks of its thread, and who may ask it."""

import asyncio
import base64
import json
import uuid

import pytest

from outlast import Agent, Caller, ToolContext, Wait, WorkflowContext, tool, workflow
from outlast.host.keys import create_key, id_of, revoke_key
from outlast.protocols.ag_ui import messages as thread_messages
from outlast.runtime import Runtime
from outlast.store import StoreUnavailable
from outlast.testing import Call, Error, Gate, ScriptedModel, Stall
from tests.ag_ui.events import apply, parse
from tests.server.served import agent_with, bearer, serve

PATH = "/v1/ag-ui/shop"
HI = {"id": "u1", "role": "user", "content": "Hi"}
NEXT = {"id": "u2", "role": "user", "content": "Never mind."}


@pytest.fixture
def file(tmp_path):
    return str(tmp_path / "outlast.db")


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds):
    @tool(approval=True)
    def refund() -> str:
        refunds.append(1)
        return "Refunded."

    return refund


@tool
def ask() -> Wait:
    return Wait(signal="size", prompt="Which size?", from_user=True)


def body(*messages, **fields):
    return {"threadId": "t", "runId": str(uuid.uuid4()), "messages": messages, **fields}


def post(http, *messages, key=None, **fields):
    return http("POST", PATH, key, json=body(*messages, **fields))


async def run(http, *messages, **fields):
    reply = await post(http, *messages, **fields)
    assert reply.status == 200, reply.text
    return parse(reply.text.encode())


async def connect(http, key=None):
    return parse((await http("GET", f"{PATH}/t", key)).text.encode())


async def read_until(stream, text):
    seen = b""
    while text.encode() not in seen:
        seen += (line := await stream.content.readline())
        assert line, seen
    return seen


def texts(events):
    return [each["content"] for each in apply(events) if "content" in each]


def resume(events, status="resolved", **fields):
    interrupts = events[-1]["outcome"]["interrupts"]
    return [{"interruptId": each["id"], "status": status, **fields} for each in interrupts]


async def test_copies_of_a_request_start_one_turn(database):
    async with serve(database, agent_with(["Hello."])) as http:
        copies = await asyncio.gather(*(run(http, HI, runId="r") for _ in range(3)))
        for events in (*copies, await run(http, HI, runId="r")):
            assert texts(events) == ["Hi", "Hello."]
        assert len((await http("GET", "/v1/responses")).json["data"]) == 1


async def test_a_late_copy_of_a_retry_neither_retries_nor_regenerates(file):
    async with serve(file, agent_with([Error(401), Error(401), "Hello."])) as http:
        for run_id in ("first", "first", "second", "second"):
            assert (await run(http, HI, runId=run_id))[-1]["type"] == "RUN_ERROR"
        for _ in range(2):
            assert texts(await run(http, HI, runId="third")) == ["Hi", "Hello."]


@pytest.mark.parametrize("was_retried", [False, True])
async def test_a_retry_that_is_cut_short_counts_once_with_its_copy(file, monkeypatch, was_retried):
    retry = Runtime.retry

    async def cut_short(runtime, caller, turn_id, **options):
        monkeypatch.setattr(Runtime, "retry", retry)
        if was_retried:
            await retry(runtime, caller, turn_id, **options)
            await runtime.outcome(turn_id)
        raise StoreUnavailable("The database has gone.")

    async with serve(file, agent_with([Error(401), Error(401), "Hello."])) as http:
        await run(http, HI, runId="first")
        monkeypatch.setattr(Runtime, "retry", cut_short)
        assert (await post(http, HI, runId="second")).status == 503
        assert (await run(http, HI, runId="second"))[-1]["type"] == "RUN_ERROR"
        assert texts(await run(http, HI, runId="third")) == ["Hi", "Hello."]


async def test_a_thread_is_its_owners_alone(file):
    async with serve(file) as http:
        ann, bob = await http.key("ann"), await http.key("bob")
        await run(http, HI, key=ann)
        assert texts(await connect(http, bob)) == []
        assert texts(await run(http, NEXT, key=bob)) == ["Never mind.", "Hello."]
        assert texts(await connect(http, ann)) == ["Hi", "Hello."]
        _, limited = await create_key(file, Caller("ann", agents=["faq"]))
        assert (await http("GET", f"{PATH}/t", limited)).status == 404


async def test_a_customer_cannot_approve_but_can_go_on(file, refund, refunds):
    async with serve(file, agent_with([Call("refund"), "Very well."], tools=[refund])) as http:
        key = await http.key("ann")
        asked = await run(http, HI, key=key)
        yes = resume(asked, payload={"approved": True})
        assert (await post(http, *apply(asked), key=key, resume=yes)).status == 403
        went_on = await run(http, *apply(asked), NEXT, key=key, resume=resume(asked, "cancelled"))
        assert (texts(went_on)[-1], refunds) == ("Very well.", [])


@pytest.mark.parametrize(
    "answer", [{"status": "cancelled"}, {"payload": {"approved": False, "reason": "Too late."}}]
)
async def test_a_denied_call_stays_denied(file, refund, refunds, answer):
    async with serve(file, agent_with([Call("refund"), "Sorry."], tools=[refund])) as http:
        asked = await run(http, HI)
        edited = resume(asked, payload={"approved": True, "editedArgs": {}})
        assert (await post(http, *apply(asked), resume=edited)).status == 400
        for entries in (resume(asked, **answer), resume(asked, payload={"approved": True})):
            messages = apply(await run(http, *apply(asked), resume=entries))
            assert messages[2]["metadata"] == {"outlast.outcome": "denied"}
        assert (messages[-1]["content"], refunds) == ("Sorry.", [])


async def test_stop_closes_a_request_for_approval(file, refund, refunds):
    async with serve(file, agent_with([Call("refund")], tools=[refund])) as http:
        asked = await run(http, HI)
        assert (await http("POST", f"{PATH}/t/stop")).status == 204
        late = await run(http, *apply(asked), resume=resume(asked, payload={"approved": True}))
        assert (late[-1]["outcome"], refunds) == ({"type": "cancelled"}, [])


async def test_a_childs_questions_are_interrupts_and_an_old_answer_serves_no_new_one(file):
    model = ScriptedModel([Call("ask"), Call("ask"), "Two shirts."])
    clerk = Agent("clerk", model=model, tools=[ask], public=False)
    script = [Call("clerk", {"message": "Shirts."}), "Ordered."]
    async with serve(file, agent_with(script, tools=[clerk.as_tool()])) as http:
        key = await http.key("ann")
        first = await run(http, HI, key=key)
        for _ in range(2):
            second = await run(http, *apply(first), key=key, resume=resume(first, payload="S"))
            assert resume(second) != resume(first)
        done = await run(http, *apply(second), key=key, resume=resume(second, payload="L"))
        assert texts(done) == ["Hi", "Two shirts.", "Ordered."]


async def test_a_childs_approval_is_an_interrupt_and_counts_once(file, refund, refunds):
    model = ScriptedModel([Call("refund"), "Paid back."])
    clerk = Agent("clerk", model=model, tools=[refund], public=False)
    script = [Call("clerk", {"message": "Refund it."}), "Done."]
    async with serve(file, agent_with(script, tools=[clerk.as_tool()])) as http:
        asked = await run(http, HI)
        [interrupt] = asked[-1]["outcome"]["interrupts"]
        assert interrupt["toolCallId"] == apply(asked)[1]["toolCalls"][0]["id"]
        assert (interrupt["metadata"]["outlast"]["call"]["name"], refunds) == ("refund", [])
        for _ in range(2):
            done = await run(http, *apply(asked), resume=resume(asked, payload={"approved": True}))
            assert (texts(done), refunds) == (["Hi", "Paid back.", "Done."], [1])


async def test_a_cancelled_question_stops_the_turn(file):
    async with serve(file, agent_with([Call("ask")], tools=[ask])) as http:
        asked = await run(http, HI)
        ended = await run(http, *apply(asked), resume=resume(asked, "cancelled"))
        assert ended[-1]["outcome"] == {"type": "cancelled"}


async def test_a_run_stays_open_through_a_wait_for_staff_and_gives_a_typed_answer(file):
    @workflow
    async def shop(ctx: WorkflowContext, message: str) -> dict[str, int]:
        ctx.progress("Asking.")
        return {"paid": await ctx.wait_for("paid", prompt="How much?")}

    async with serve(file, shop) as http:
        ann, staff = await http.key("ann"), await http.key("sam", "approve", "all_owners")
        async with http.session.post(http.url + PATH, json=body(HI), headers=bearer(ann)) as stream:
            assert b"Asking." in await read_until(stream, "outlast.wait")
            [turn] = (await http("GET", "/v1/responses", ann)).json["data"]
            await http("POST", f"/v1/responses/{turn['id']}/signals/paid", staff, json=24)
            assert parse(await stream.content.read())[-1]["result"] == {"paid": 24}


async def test_a_new_message_steers_an_answer_that_is_under_way(file):
    async with (
        serve(file, agent_with([["Well, ", Stall()], "Very well."])) as http,
        http.session.post(http.url + PATH, json=body(HI)) as stream,
    ):
        await read_until(stream, "Well, ")
        events = await run(http, HI, NEXT)
        assert texts(events) == ["Hi", "Well, ", "Never mind.", "Very well."]
        assert parse(await stream.content.read())[-1]["outcome"] == {"type": "cancelled"}


async def test_an_edit_replaces_what_followed(file):
    async with serve(file, agent_with(["Hello.", "Very well.", "Hallo."])) as http:
        await run(http, *apply(await run(http, HI)), NEXT)
        await run(http, HI | {"content": "Hej"})
        assert texts(await connect(http)) == ["Hej", "Hallo."]


async def test_what_is_deleted_leaves_the_thread(file):
    async with serve(file, agent_with(["Hello.", "Very well."])) as http:
        await run(http, *apply(await run(http, HI)), NEXT)
        [conversation] = (await http("GET", "/v1/conversations")).json["data"]
        items = f"/v1/conversations/{conversation['id']}/items"
        for item in (await http("GET", f"{items}?order=asc&limit=2")).json["data"]:
            await http("DELETE", f"{items}/{item['id']}")
        assert texts(await connect(http)) == ["Never mind.", "Very well."]
        await http("DELETE", f"/v1/conversations/{conversation['id']}")
        assert texts(await connect(http)) == []


async def test_a_private_call_shows_only_its_name(file):
    @tool(private=True)
    def score(card: str, ctx: ToolContext) -> str:
        ctx.progress("secret progress")
        return "secret score"

    script = [Call("score", {"card": "secret card"}), "Hello."]
    async with serve(file, agent_with(script, tools=[score])) as http:
        for events in (await run(http, HI), await connect(http), await run(http, HI)):
            assert '"score"' in json.dumps(events) and "secret" not in json.dumps(events)


async def test_instructions_and_tools_take_override(file):
    system = {"id": "s", "role": "system", "content": "Be brief."}
    context = [{"description": "The page", "value": "Checkout"}]
    model = ScriptedModel(["Hello."])
    async with serve(file, Agent("shop", model=model)) as http:
        customer, trusted = await http.key("ann"), await http.key("ann", "chat", "override")
        for fields in ({"context": context}, {"tools": [{"name": "go", "description": ""}]}):
            assert (await post(http, HI, key=customer, **fields)).status == 403
        assert (await post(http, system, HI, key=customer)).status == 403
        assert apply(await run(http, system, HI, key=trusted, context=context))[0] == system
        assert model.requests[0].instructions.endswith("Be brief.\n\nThe page:\nCheckout")


async def test_attachments_come_back_unless_the_client_could_not_read_them(file, monkeypatch):
    data = base64.b64encode(b"%PDF" * 500).decode()
    source = {"type": "data", "mimeType": "application/pdf", "value": data}
    document = {"type": "document", "source": source, "metadata": {"filename": "bill.pdf"}}
    sent = HI | {"content": [{"type": "text", "text": "Hi"}, document]}
    model = ScriptedModel([Error(401), "A bill."])
    async with serve(file, Agent("shop", model=model)) as http:
        assert apply(await run(http, sent)) == [sent]
        monkeypatch.setattr(thread_messages, "MAX_SNAPSHOT_BYTES", 1000)
        [abridged] = apply(await connect(http))
        assert data not in json.dumps(abridged)
        assert texts(await run(http, abridged))[-1] == "A bill."
        assert model.requests[1].messages == model.requests[0].messages


@pytest.mark.parametrize("cause", ["invalid_api_key", "shutting_down"])
async def test_a_stream_that_is_cut_short_ends_with_an_error(file, cause):
    async with serve(file, agent_with([["Well, ", Gate()]])) as http:
        key = await http.key("ann")
        headers = bearer((await http("POST", "/v1/tokens", key)).json["token"])
        async with http.session.post(http.url + PATH, json=body(HI), headers=headers) as stream:
            await read_until(stream, "Well, ")
            await (http.host.drain() if cause == "shutting_down" else revoke_key(file, id_of(key)))
            last = parse(await stream.content.read())[-1]
            assert (last["type"], last["code"]) == ("RUN_ERROR", cause)


async def test_bad_requests_name_their_field(file):
    def sending(part):
        return body(HI | {"content": [part]})

    bad = [
        ("messages", body()),
        ("threadId", body(HI, threadId="a/b")),
        ("runId", body(HI, runId="")),
        ("role", body(HI | {"role": "king"})),
        ("content", body(HI | {"content": ""})),
        ("content", body(HI | {"content": 7})),
        ("content", sending({"type": "image"})),
        ("content", sending({"type": "audio", "source": {"type": "url", "value": "x"}})),
        ("tools", body(HI, tools=[{"name": "a b"}])),
        ("tools", body(HI, tools=[{"name": "a"}] * 2)),
        ("payload", body(HI, resume=[{"interruptId": "x", "status": "resolved"}])),
    ]
    async with serve(file) as http:
        for field, request in bad:
            refused = await http("POST", PATH, json=request)
            assert refused.status == 400 and field in refused.json["error"]["param"], request
        assert (await http("POST", "/v1/ag-ui/nobody", json=body(HI))).status == 404
        assert (await http("GET", "/v1/responses")).json["data"] == []


async def test_an_abridged_message_does_not_bring_back_a_deleted_one(file):
    async with serve(file) as http:
        turn_id = (await run(http, HI))[-1]["metadata"]["outlast"]["responseId"]
        conversation = (await http("GET", f"/v1/responses/{turn_id}")).json["conversation"]
        items = f"/v1/conversations/{conversation['id']}/items"
        asked = (await http("GET", f"{items}?order=asc")).json["data"][0]
        await http("DELETE", f"{items}/{asked['id']}")
        abridged = HI | {"content": "A note", "metadata": {thread_messages.ABRIDGED: True}}
        assert texts(await run(http, abridged)) == ["A note", "Hello."]


@pytest.mark.parametrize(
    "part",
    [{"type": "text", "text": ""}, {"type": "image", "source": {"type": "url", "value": "a.png"}}],
)
async def test_a_message_that_no_provider_would_take_is_not_stored(file, part):
    async with serve(file) as http:
        assert (await post(http, HI | {"content": [part]})).status == 400
        assert texts(await connect(http)) == []
