"""Foundry's Invocations protocol."""

import asyncio

import pytest

from outlast.core.messages import prompt
from outlast.testing import Call, Error, Gate, until

ID, SESSION = "x-agent-invocation-id", "x-agent-session-id"


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (b'{"input": "Hi"}', "Hi"),
        (b'\xef\xbb\xbf{"input": "Hi"}\r\n', "Hi"),
        (b'"Hi"', "Hi"),
        (b'{"input": "Hi", "order": 17}', '{"input": "Hi", "order": 17}'),
        (b"[1,2]", "[1, 2]"),
        ("Grüß {dich".encode(), "Grüß {dich"),
    ],
)
async def test_any_body_becomes_the_message(serve, body, text):
    api = await serve(["Hello."])
    reply = await api.post("/invocations?agent=shop", data=body)
    assert (reply.status, reply.json["output"], reply.json["error"]) == (200, "Hello.", None)
    assert api.model.requests[0].messages == (prompt(text),)
    assert await api.get(f"/invocations/{reply.headers[ID]}") == reply.json


async def test_an_empty_body_or_broken_json_is_refused(serve):
    api = await serve([])
    assert (await api.post("/invocations")).status == 400
    broken = await api.post("/invocations", data=b"{", headers={"content-type": "application/json"})
    assert broken.refusal == (400, "invalid_json", None)


async def test_an_invocation_can_be_left_running_polled_and_cancelled(serve):
    gate = Gate()
    api = await serve([["Half", gate]])
    accepted = await api.post("/invocations", {"input": "Hi"}, headers={"prefer": "respond-async"})
    assert (accepted.status, accepted.json["id"]) == (202, accepted.headers[ID])
    await gate.until_reached()
    path = f"/invocations/{accepted.headers[ID]}"

    async def is_running():  # the worker is ahead of the store, which may still say "queued"
        polled = await api.send("GET", path)
        assert polled.status == 202
        return polled.json["status"] == "in_progress"

    await until(is_running)
    cancelled = await api.post(f"{path}/cancel")
    assert (cancelled.status, cancelled.json["status"], cancelled.json["output"]) == (
        200,
        "cancelled",
        "Half",
    )


async def test_the_platforms_own_id_names_one_invocation_of_one_owner(serve):
    api = await serve(["Once."])
    first = await api.post("/invocations", {"input": "Hi"}, headers={ID: "inv-1"})
    again = await api.post("/invocations", {"input": "Hi"}, headers={ID: "inv-1"})
    assert (first.headers[ID], first.json["id"], again.json) == ("inv-1", "inv-1", first.json)
    assert await api.get("/invocations/inv-1") == first.json
    assert (await api.send("GET", "/invocations/inv-1", key="bob")).status == 404


@pytest.mark.parametrize("query", ["", "?agent_session_id=s-1"])
async def test_a_session_is_a_conversation(serve, query):
    api = await serve(["A", "B", "C"])
    session = (await api.post(f"/invocations{query}", {"input": "1"})).headers[SESSION]
    second = await api.post(f"/invocations?agent_session_id={session}", {"input": "2"})
    assert (second.headers[SESSION], len(api.model.requests[1].messages)) == (session, 3)
    await api.post("/invocations?agent_session_id=s-1", {"input": "3"}, key="bob")
    assert api.model.requests[2].messages == (prompt("3"),)


async def test_a_refused_invocation_leaves_no_session_behind(serve):
    api = await serve([])
    for query in ("agent_session_id=s-1&agent=nobody", "agent_session_id=conv_unknown"):
        assert (await api.post(f"/invocations?{query}", {"input": "Hi"})).status == 404
    assert (await api.get("/conversations"))["data"] == []


async def test_of_a_sessions_simultaneous_first_invocations_one_runs(serve):
    api = await serve([Gate()])
    path, headers = "/invocations?agent_session_id=s-1", {"prefer": "respond-async"}
    replies = await asyncio.gather(*(api.post(path, "Hi", headers=headers) for _ in range(3)))
    assert sorted(reply.status for reply in replies) == [202, 409, 409]


async def test_a_failure_or_an_open_approval_names_the_response_to_act_on(serve):
    api = await serve([Error(401), Call("refund", {"order": 17})])
    failed = (await api.post("/invocations", {"input": "Hi"})).json
    assert (failed["status"], failed["error"]["code"]) == ("failed", "provider_unauthorized")
    turn_id = failed["outlast"]["response_id"]
    await api.post(f"/responses/{turn_id}/retry")
    await api.ended(turn_id)
    (approval,) = (await api.get(f"/invocations/{failed['id']}"))["outlast"]["approvals"]
    assert approval["name"] == "refund"
