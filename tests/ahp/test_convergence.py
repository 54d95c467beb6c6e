"""Whatever happens, a client that applies our actions reaches our snapshot."""

import asyncio
import contextlib
import random

import pytest

from outlast.testing import Call, Drop, Error, Finish, Reasoning, Stall, Usage, until
from tests.ahp.client import message
from tests.ahp.reducer import tool_calls

MOVES = 60


def answer(rng):
    words = [rng.choice(["Yes", "No"]), ", ", rng.choice(["now", "later"])][: rng.randrange(4)]
    tools = [Call("refund", {"order": order}) for order in (-1, 0, 1)]
    tools += [Call("close", {"user": user}) for user in "abc"]
    calls = rng.sample(tools, rng.randint(1, 3))
    endings = [[], [Drop()], [Error(401)], [Stall()], [Finish("length")], [calls[0].cut()]]
    ending = rng.choice([*endings, calls, calls, calls, [Call("nothing")]])
    return [*rng.choice([[], [Reasoning("Hm")]]), *words, Usage(3, 1), *ending]


async def over_ahp(rng, chat, number):
    """Mostly what fits the state that the client sees, which may be out of date."""
    turn = chat.turns[-1] if chat.turns else {"id": "none", "responseParts": []}
    calls = [call["toolCallId"] for call in tool_calls(turn)] or ["none"]
    waiting = [each["id"] for each in chat.state.get("queuedMessages", [])] or ["none"]
    said, on_turn = message(f"Message {number}"), {"turnId": turn["id"]}
    start = ("turnStarted", {"turnId": f"t{number}", "message": said})
    resume, cancel = ("turnResume", on_turn), ("turnCancelled", on_turn)
    answered = {"toolCallId": calls[-1], "approved": rng.random() < 0.6}
    confirm = ("toolCallConfirmed", {**on_turn, **answered})
    kind, id = rng.choice(["queued", "queued", "steering"]), rng.choice([f"m{number}", *waiting])
    others = [
        ("pendingMessageSet", {"kind": kind, "id": id, "message": said}),
        ("pendingMessageSet", {"kind": kind, "id": f"m{number}", "message": said}),
        ("pendingMessageRemoved", {"kind": "queued", "id": id}),
        ("queuedMessagesReordered", {"order": rng.sample(waiting, len(waiting))}),
    ]
    fitting = {1: start, 2: resume, 8: cancel, 24: confirm}[chat.state["status"]]
    name, fields = rng.choice([fitting] * 6 + [start, resume, cancel, confirm, *others])
    if rng.random() < 0.1:
        flag = rng.random() < 0.5
        await chat.client.post(chat.session, "session/isReadChanged", isRead=flag)
        await chat.client.post(chat.session, "session/titleChanged", title=f"Title {number}")
    return await chat.client.post(chat.uri, f"chat/{name}", **fields)


async def over_http(rng, shop):
    responses = (await shop.http("GET", "/v1/responses")).json["data"]
    latest, conversation = responses[0], responses[0]["conversation"]["id"]
    approvals = [
        {"type": "mcp_approval_response", "approval_request_id": item["id"], "approve": True}
        for item in latest["output"]
        if item["type"] == "mcp_approval_request"
    ]
    path = f"/v1/responses/{latest['id']}"
    if approvals:
        extra = rng.choice([[], [{"role": "user", "content": "And this"}]])
        given = rng.sample(approvals, rng.randint(1, len(approvals))) + extra
        await shop.http.create(conversation=conversation, input=given, background=True)
    elif latest["status"] == "failed":
        await shop.http("POST", path + "/retry", json={"resolution": "rerun"})
    elif rng.random() < 0.2 and len(responses) > 3:
        await shop.http("DELETE", f"/v1/responses/{rng.choice(responses[:3])['id']}")
    elif rng.random() < 0.5:
        await shop.http("POST", path + "/cancel")
    else:
        if_busy = rng.choice(["queue", "steer"])
        await shop.http.create(conversation=conversation, if_busy=if_busy, background=True)


@pytest.mark.parametrize("seed", range(4))
async def test_clients_that_apply_every_action_reach_the_snapshot(shop, seed):
    rng, model_rng = random.Random(seed), random.Random(-seed)
    first = await shop.chat(lambda request: answer(model_rng))
    chats, sent = [first], []
    await first.say("Hi", "first")
    for number in range(MOVES):
        if number % 20 == 5:  # so that snapshots taken in mid-turn are built on too
            chats.append(await (await shop.client()).join(first.session))
        if rng.random() < 0.25:
            await over_http(rng, shop)
            continue
        chat = rng.choice(chats)
        sent.append((chat.client, await over_ahp(rng, chat, number)))
        if rng.random() < 0.8:
            await chat.client.call("ping")

    await until(lambda: all(number in client.echoes for client, number in sent), "every echo")
    fresh = await shop.client()

    async def in_step():
        await fresh.join(first.session)
        return all(seen_by(chat.client, first) == seen_by(fresh, first) for chat in chats)

    with contextlib.suppress(TimeoutError):
        await until(in_step)
    for chat in chats:
        assert not chat.client.reading.done(), await asyncio.wait_for(chat.client.reading, 1)
        assert seen_by(chat.client, first) == seen_by(fresh, first)
    assert len({each["action"]["type"] for each in first.client.envelopes}) > 10


def seen_by(client, chat):
    return client.states[chat.session], client.states[chat.uri]
