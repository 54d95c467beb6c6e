"""Malformed frames, too many of them, and a client that stops reading."""

import copy
import json
import logging
import random

import pytest

from outlast.protocols.ahp import peer
from outlast.testing import Gate, until
from tests.ahp.client import ROOT, RpcError, message

ODD_VALUES = [
    *(None, True, -1, 0, 1.5, 2**70, 1e308, "", " ", "\x00", "\ud83d", "é" * 3000, "a:/\x00"),
    *([], [None], [[]], {}, {"type": []}, {"text": 1}, {"markdown": {}}),
    *(
        "ahp-chat://default/",
        "ahp-chat://default/=é",
        "ahp-chat://default/_w",
        "shop:/conv_0",
        ROOT,
    ),
]


def sound_frames(chat, number):
    said = message("Hi", attachments=[{"label": "a"}], model={"id": "shop"})
    calls = {
        "initialize": {"protocolVersions": ["1.0.0"], "clientId": "c", "initialSubscriptions": []},
        "reconnect": {"clientId": "c", "lastSeenServerSeq": 1, "subscriptions": [chat.uri]},
        "subscribe": {"channel": chat.uri},
        "listSessions": {"limit": 1, "cursor": "conv_0"},
        "createSession": {"channel": f"a:/{number}", "provider": "shop", "workingDirectories": []},
        "disposeSession": {"channel": f"a:/{number - 1}"},
        "resourceList": {"uri": "file:///"},
        "unsubscribe": {"channel": chat.session},
    }
    for method, params in calls.items():
        yield {"jsonrpc": "2.0", "id": f"r{number}", "method": method, "params": params}
    actions = {
        "chat/turnStarted": {"turnId": f"t{number}", "message": said},
        "chat/turnCancelled": {"turnId": "t1"},
        "chat/turnResume": {"turnId": "t1"},
        "chat/toolCallConfirmed": {"turnId": "t1", "toolCallId": "c", "approved": False},
        "chat/pendingMessageSet": {"kind": "queued", "id": f"m{number}", "message": said},
        "chat/pendingMessageRemoved": {"kind": "steering", "id": "m"},
        "chat/queuedMessagesReordered": {"order": ["m"]},
        "chat/draftChanged": {"draft": said},
        "session/titleChanged": {"title": "T"},
        "session/isReadChanged": {"isRead": True},
    }
    for kind, fields in actions.items():
        params = {"channel": chat.uri, "clientSeq": 0, "action": {"type": kind, **fields}}
        yield {"jsonrpc": "2.0", "method": "dispatchAction", "params": params}


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def spoiled(rng, frame):
    frame = copy.deepcopy(frame)
    holder, key = rng.choice(list(places(frame)))
    if rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = rng.choice(ODD_VALUES)
    text = json.dumps(frame)
    return rng.choice([text] * 8 + [text[: rng.randrange(len(text))], rng.randbytes(8)])


async def test_no_frame_crashes_the_connection_or_spoils_a_session(shop, caplog):
    rng, chat = random.Random(1), await shop.chat()
    await chat.say("Hi")
    for number in range(2, 1500):
        frame = spoiled(rng, rng.choice(list(sound_frames(chat, number))))
        await chat.client.socket.send(frame)
        if "clientId" in str(frame) and rng.random() < 0.3:
            newcomer = await shop.client(greet=False)
            await newcomer.socket.send(frame)
            await newcomer.socket.send('{"jsonrpc": "2.0", "id": "last", "method": "ping"}')
            await until(lambda it=newcomer: "last" in it.replies or it.reading.done())
            await newcomer.socket.close()
    await chat.client.call("ping")
    fresh = await shop.client()
    for listed in await fresh.sessions():
        assert (await fresh.join(listed["resource"])).turns
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


async def test_a_frame_that_is_not_json_or_is_nested_too_deeply_gets_an_error(small_shop):
    client = (await small_shop.chat()).client
    for frame, code in [("{", -32700), ("[]", -32600), ("[" * 100_000, -32600)]:
        await client.socket.send(frame)
        assert (await client.until(lambda: client.replies.pop(None, None)))["error"]["code"] == code
    with pytest.raises(RpcError, match="does not offer"):
        await client.call("createTerminal")


async def test_frames_count_towards_the_callers_rate(small_shop):
    await small_shop.open(max_requests_per_minute=5)
    client = await small_shop.client()
    with pytest.raises(ConnectionError, match="1008"):
        for _ in range(20):
            await client.call("ping")
    assert "over its limit" in client.socket.close_reason


async def test_a_connection_holds_a_bounded_number_of_subscriptions(small_shop):
    chat = await small_shop.chat()
    await chat.say("Hi")
    conversation = (await small_shop.responses())[0]["conversation"]["id"]
    with pytest.raises(RpcError, match="256 subscriptions"):
        for number in range(300):
            await chat.client.send("subscribe", {"channel": f"s{number}:/{conversation}"}, id="s")
        await chat.client.call("subscribe", channel=f"last:/{conversation}")


async def flood(shop, before_flooding=lambda: None):
    """A turn says more than the socket's buffers hold, to a client that has stopped reading."""
    gate, piece = Gate(), "0123456789" * 15_000
    await shop.open([[gate, *[piece] * 100], "Next."])
    chat = await (await shop.client(compression=None)).new_chat()
    await chat.say("Hi")
    await chat.leave("More", "m1")
    chat.client.socket.transport.pause_reading()
    before_flooding()
    gate.open()
    await until(lambda: len(shop.model.requests) == 2, "the turn to end without its reader")
    return chat, piece * 100


async def test_a_client_that_stops_reading_holds_up_no_turn_and_misses_nothing(small_shop):
    chat, text = await flood(small_shop)
    chat.client.socket.transport.resume_reading()
    await chat.ended(2)
    assert chat.turns[0]["responseParts"][0]["content"] == text


async def test_a_client_that_reads_nothing_for_too_long_is_dropped(small_shop, monkeypatch):
    chat, _ = await flood(small_shop, lambda: monkeypatch.setattr(peer, "STALL_S", 0.05))
    watchers = small_shop.http.host._runtime._watchers
    await until(lambda: not watchers, "the connection to end")
    chat.client.socket.transport.resume_reading()
    await chat.client.socket.wait_closed()
