"""Held turns, as each protocol's clients meet them."""

import json

import pytest

from outlast import Agent, tool
from outlast.host.backups import saving
from outlast.host.backups.places import Data
from outlast.testing import Call, ScriptedModel
from tests.ahp.client import connect
from tests.backups.test_files import restore
from tests.server.served import serve

USER = ("chat", "approve", "override")


class Shop:
    """Its model calls the tool that a message names."""

    def __init__(self, folder):
        self.folder, self.effects = folder, []
        self.data = Data(str(folder / "outlast.db"), None)

    def serving(self):
        @tool(approval=True)
        def close():
            self.effects.append("close")

        def play(request):
            last = request.messages[-1]
            return Call(last.content[0].text, {}) if hasattr(last, "role") else "Done."

        return serve(self.data.database, Agent("shop", model=ScriptedModel(play), tools=[close]))

    async def restore(self):
        await saving.back_up(self.data, self.folder / "backup")
        await restore(self.folder / "backup", self.data, self.folder)


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


async def keys(http):
    return await http.key("ada", *USER), await http.key("ada", *USER, "resolve")


async def test_a_chat_of_the_agent_host_protocol_asks_again_after_the_retry(shop):
    async with shop.serving() as http:
        user, staff = await keys(http)
        async with connect(http.url, user) as client:
            chat = await client.new_chat()
            await chat.say("close")
            first = await chat.asks()
    await shop.restore()
    async with shop.serving() as http:
        async with connect(http.url, user) as client:
            chat = await client.join(chat.session)
            unknown = "Whether close took effect is unknown"
            assert chat.story == [unknown, "error restored_from_backup"]
            assert "makes the request again" in chat.parts[-1]["error"]["message"]
            assert await chat.do("toolCallConfirmed", turnId="t1", toolCallId=first, approved=True)
            assert "'resolve'" in await chat.do("turnResume", turnId="t1")
            assert "'resolve'" in await chat.say("close", "t2")
            assert "'resolve'" in await chat.leave("close", "m1", "steering")
        async with connect(http.url, staff) as client:
            chat = await client.join(chat.session)
            assert await chat.do("turnResume", turnId="t1") is None
            again = {"turnId": "t1", "toolCallId": await chat.asks(), "approved": True}
            assert await chat.do("toolCallConfirmed", **again | {"toolCallId": first})
            assert shop.effects == []
            assert await chat.do("toolCallConfirmed", **again) is None
            assert await chat.ended() == ["complete"]
            assert chat.story[2:] == ["Ran close", "Done."]
    assert shop.effects == ["close"]


async def test_use_chat_gets_past_a_hold_only_with_resolve(shop):
    def said(id, text):
        return {"id": id, "role": "user", "parts": [{"type": "text", "text": text}]}

    def send(key, *messages, trigger="submit-message"):
        body = {"id": "c", "messages": messages, "trigger": trigger}
        return http("POST", "/v1/ui/shop", key, json=body)

    async with shop.serving() as http:
        user, staff = await keys(http)
        await send(user, said("m1", "close"))
        asked, answer = (await http("GET", "/v1/ui/shop/c", user)).json
    answer["parts"][-1]["state"] = "approval-responded"
    answer["parts"][-1]["approval"]["approved"] = True
    await shop.restore()
    async with shop.serving() as http:
        for shown in (await send(user, asked), await send(user, asked, answer)):
            assert "restored_from_backup" in shown.text
        for refused in (
            await send(user, asked, trigger="regenerate-message"),
            await send(user, asked, answer, said("m2", "close")),
            await send(user, said("m1", "edited")),
            await http("POST", "/v1/ui/shop/c/stop", user),
        ):
            assert refused.refusal == (403, "permission_denied")
        again = await send(staff, asked, trigger="regenerate-message")
        assert ("tool-approval-request" in again.text, shop.effects) == (True, [])
        assert "Done." in (await send(user, asked, answer)).text
    assert shop.effects == ["close"]


async def test_an_ag_ui_run_gets_past_a_hold_only_with_resolve(shop):
    def run(key, run_id, **fields):
        messages = [{"id": "m1", "role": "user", "content": "close"}]
        body = {"threadId": "t", "runId": run_id, "messages": messages, **fields}
        return http("POST", "/v1/ag-ui/shop", key, json=body)

    def interrupt_of(answer):
        [interrupt] = json.loads(answer.text.rpartition("data: ")[2])["outcome"]["interrupts"]
        return interrupt["id"]

    async with shop.serving() as http:
        user, staff = await keys(http)
        asked = interrupt_of(await run(user, "r1"))
    resume = [{"interruptId": asked, "status": "resolved", "payload": {"approved": True}}]
    await shop.restore()
    async with shop.serving() as http:
        assert "restored_from_backup" in (await run(user, "r1")).text
        for refused in (await run(user, "r2"), await run(user, "r3", resume=resume)):
            assert refused.refusal == (403, "permission_denied")
        assert interrupt_of(await run(staff, "r4", resume=resume)) == asked
        assert shop.effects == []
        assert "Done." in (await run(user, "r5", resume=resume)).text
    assert shop.effects == ["close"]


async def test_a_clients_result_is_refused_until_the_retry_and_starts_no_branch(shop):
    look = {"type": "function", "name": "look", "parameters": {"type": "object"}}
    async with shop.serving() as http:
        user, staff = await keys(http)
        asker = (await http.create(user, input="look", tools=[look])).json
    call_id, conversation = asker["output"][-1]["call_id"], asker["conversation"]["id"]
    result = [{"type": "function_call_output", "call_id": call_id, "output": "Seen."}]
    await shop.restore()
    async with shop.serving() as http:
        for place in ({"conversation": conversation}, {"previous_response_id": asker["id"]}):
            refused = await http.create(user, input=result, **place)
            assert refused.refusal == (409, "restored_from_backup")
        [held] = (await http("GET", "/v1/responses?status=failed", staff)).json["data"]
        await http("POST", f"/v1/responses/{held['id']}/retry", staff, json={})
        await http("GET", f"/v1/responses/{held['id']}?stream=true", staff)
        done = await http.create(user, input=result, conversation=conversation)
        assert done.json["status"] == "completed"
