"""Clients that leave, repeat themselves or stop reading, and a host that shuts down."""

import asyncio

import openai
import pytest

from outlast.protocols import delivery
from outlast.testing import Gate, until

AGAIN = {"x-stainless-retry-count": "1"}


async def leave_at(gate, api, body):
    request = asyncio.create_task(api.post("/responses", body))
    await gate.until_reached()
    request.cancel()
    await api.idle()


async def test_a_create_whose_reply_was_lost_is_joined_by_its_repeat(serve):
    gate = Gate()
    api = await serve([[gate, "Once."]])
    await leave_at(gate, api, {"input": "Hi"})
    gate.open()
    assert (await api.post("/responses", {"input": "Hi"}, headers=AGAIN)).json[
        "status"
    ] == "completed"
    assert (len(api.model.requests), api.model.hangups) == (1, [])


@pytest.mark.parametrize("mode", [{}, {"stream": True}, {"background": True}])
async def test_a_create_whose_reply_arrived_is_never_joined(serve, mode):
    api = await serve(["A", "B"])
    await api.post("/responses", {"input": "Hi", **mode})
    (record,) = (await api.get("/responses"))["data"]
    async with asyncio.timeout(30):
        while (await api.runtime.env.store.turn(record["id"])).fingerprint:
            await asyncio.sleep(0)
    await api.post("/responses", {"input": "Hi", **mode}, headers=AGAIN)
    assert len((await api.get("/responses"))["data"]) == 2


async def test_an_idempotency_key_names_one_request(serve):
    api = await serve(["A"])
    key = {"idempotency-key": "k"}
    first = await api.post("/responses", {"input": "Hi", "model": "shop"}, headers=key)
    assert (
        await api.post("/responses", {"model": "shop", "input": "Hi"}, headers=key)
    ).body == first.body
    other = await api.post("/responses", {"input": "Bye"}, headers=key)
    assert other.refusal == (409, "idempotency_key_reused", None)


@pytest.mark.parametrize("stream", [False, True])
async def test_an_unstored_turn_is_cancelled_when_its_client_leaves(serve, stream):
    gate = Gate()
    api = await serve([["Half", gate]])
    await leave_at(gate, api, {"input": "Hi", "store": False, "stream": stream})
    await until(lambda: api.model.hangups == [0])


async def test_an_unstored_turn_answers_but_cannot_be_retrieved(serve):
    api = await serve(["A"])
    response = await api.sdk.responses.create(input="Hi", store=False)
    assert response.output_text == "A"
    assert (await api.send("GET", f"/responses/{response.id}")).status == 404


async def test_at_shutdown_a_stream_breaks_and_a_waiting_create_gets_503(serve):
    gates = Gate(), Gate()
    api = await serve([[gate] for gate in gates])
    waiting = asyncio.create_task(api.post("/responses", {"input": "Hi"}))
    stream = await api.sdk.responses.create(input="Hi", stream=True)
    await gates[1].until_reached()
    await api.runtime.drain()
    assert (await waiting).refusal == (503, "shutting_down", None)
    with pytest.raises(openai.APIError, match="shutting down"):
        _ = [event async for event in stream]


async def test_a_silent_stream_is_kept_alive_with_comments(serve, monkeypatch):
    monkeypatch.setattr(delivery, "KEEP_ALIVE_S", 0.01)
    api = await serve([Gate()])
    body, headers = {"input": "Hi", "stream": True}, {"authorization": "Bearer ann"}
    async with api.http.post(f"{api.url}/responses", json=body, headers=headers) as reply:
        assert reply.headers["x-accel-buffering"] == "no"
        assert (await reply.content.readuntil(b": keep-alive\n\n")).endswith(
            b"\n\n: keep-alive\n\n"
        )


async def test_a_reader_that_stops_reading_holds_up_nothing_and_is_let_go(serve):
    gate = Gate()
    api = await serve([[gate, *["x" * 100_000] * 40]])
    started = await api.sdk.responses.create(input="Hi", background=True)
    url = f"{api.url}/responses/{started.id}?stream=true"
    async with api.http.get(url, headers={"authorization": "Bearer operator"}):
        gate.open()
        assert (await api.runtime.outcome(started.id)).status == "completed"
    await api.idle()


async def test_cancel_answers_with_the_turn_as_it_stands_if_no_worker_ends_it(serve, monkeypatch):
    monkeypatch.setattr(delivery, "CANCEL_PATIENCE_S", 0.01)
    gate = Gate()
    api = await serve([gate])
    started = await api.sdk.responses.create(input="Hi", background=True)
    await gate.until_reached()
    await api.runtime.drain()
    assert await api.runtime.env.store.claim(["shop"], 1, 3_600_000)  # as a replica that freezes
    assert (await api.sdk.responses.cancel(started.id)).status == "in_progress"


async def test_the_rest_of_a_stream_is_not_made_for_a_reader_that_has_left():
    made, messages = [], asyncio.Queue()

    async def chunks():
        for number in range(100):
            made.append(number)
            yield b"data: x\n\n"

    async def send(message):
        """As a server does: a write waits for a stalled reader, and none waits once it has left."""
        if len(made) == 2:
            messages.put_nowait({"type": "http.disconnect"})
            await asyncio.sleep(0)

    await delivery.EventStream(chunks())({}, messages.get, send)
    assert made == [0, 1]
