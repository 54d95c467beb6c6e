"""Real host processes that are killed, and clients that come back to them or to another."""

import contextlib
from pathlib import Path

import pytest

from outlast.testing import Call, Error, Gate, HostProcess, ScriptedProvider, Stall, until
from tests.ahp.client import Chat, connect

SHOP = Path(__file__).with_name("shop.py")


@pytest.fixture
def hosts(tmp_path):
    with contextlib.ExitStack() as exits:

        def start(script, database, count=1):
            provider = exits.enter_context(ScriptedProvider(script))
            env = {**provider.env, "EFFECTS": str(tmp_path / "effects"), "OUTLAST_GRACE_S": "0"}
            for _ in range(count):
                yield exits.enter_context(HostProcess(SHOP, database=database, env=env))

        yield start


@contextlib.asynccontextmanager
async def come_back(chat, host):
    async with connect(host.url, greet=False) as client:
        assert (await client.reconnect(chat.client))["type"] == "snapshot"
        assert client.states.keys() == chat.client.states.keys()
        await client.until(lambda: client.news)  # the list of sessions is brought up to date too
        yield Chat(client, chat.session)


async def test_after_kill_9_a_turn_comes_back_resumable_or_running(hosts, database, tmp_path):
    (host,) = hosts([Call("refund", {"order": 1}), ["Hel", Stall()], "Hello", "Bye"], database)
    effects = tmp_path / "effects"
    effects.touch()
    (tmp_path / "hold").touch()
    async with connect(host.url) as client:
        chat = await client.new_chat()
        await chat.say("Refund")
        await chat.leave("Thanks", "m1")
        await until(effects.read_text)
        host.kill()
    host.start()
    async with come_back(chat, host) as chat:
        assert (await chat.ended(), chat.queued) == (["error"], ["Thanks"])
        assert "repeats" in await chat.say("Refund")
        await chat.do("turnResume", turnId="t1")
        await chat.shows("Hel")
        host.kill()
    host.start()
    async with come_back(chat, host) as chat:
        assert await chat.ended(2) == ["complete", "complete"]
        assert chat.turns[0]["responseParts"][-1]["content"] == "Hello"
    assert effects.read_text() == "refund 1\n"
    assert "Traceback" not in host.log


async def test_clients_on_two_replicas_stay_in_step_and_outlast_one(hosts, postgres_url):
    gate = Gate()  # either replica may be the one that runs the retry
    one, two = hosts([Error(401), ["Hel", gate, "lo"], "Hello"], postgres_url, 2)
    async with connect(one.url) as first, connect(two.url) as second:
        chat = await first.new_chat()
        watched = await second.join(chat.session)
        await chat.say("Hi")
        await watched.ended()
        await watched.do("turnResume", turnId="t1")
        await chat.shows("Hel")
        await watched.shows("Hel")
        assert chat.state == watched.state
        two.kill()
        gate.open()
        async with come_back(watched, one) as watched:
            assert await chat.ended() == await watched.ended() == ["complete"]
            assert (chat.state, chat.story[-1]) == (watched.state, "Hello")


async def test_a_host_that_shuts_down_tells_its_clients_to_come_back(hosts, tmp_path):
    (host,) = hosts([["Hel", Stall()]], tmp_path / "turns.db")
    async with connect(host.url) as client:
        chat = await client.new_chat()
        await chat.say("Hi")
        await chat.shows("Hel")
        assert host.stop() == 0
        await client.socket.wait_closed()
    assert (client.socket.close_code, "Traceback" in host.log) == (1012, False)
