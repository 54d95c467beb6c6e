"""Who gets in: keys, the keyless mode, origins and an app's own authentication."""

import asyncio
import contextlib
import logging

import aiohttp
import pytest
from fastapi import FastAPI, HTTPException

from outlast import Caller, Host
from outlast.host import Settings
from outlast.host.keys import create_key, list_keys, revoke_key
from outlast.testing import Gate, until
from tests.server.served import Served, agent_with, listen, serve


async def revoke_all(database):
    for key in await list_keys(database):
        await revoke_key(database, key.id)


def seen_from(address, app):
    async def disguised(scope, receive, send):
        await app({**scope, "client": (address, 1234)}, receive, send)

    return disguised


async def test_without_keys_this_machine_may_do_everything_with_any_token(file):
    async with serve(file) as http:
        for name in ("localhost:80", "127.0.0.1", "[::1]:8088", "shop.localhost"):
            me = await http("GET", "/v1/me", "anything", headers={"host": name})
            assert me.json["owner"] == "local"
            assert "all_owners" in me.json["permissions"]


async def test_without_keys_a_foreign_name_or_a_proxy_is_refused(file):
    signs = [
        {"host": "shop.example"},
        {"host": "127.0.0.1.example"},
        {"host": "localhost.example:8088"},
        {"x-forwarded-for": "127.0.0.1"},
        {"x-forwarded-port": "443"},
        {"forwarded": "for=127.0.0.1"},
        {"x-real-ip": "127.0.0.1"},
    ]
    async with serve(file) as http:
        for headers in signs:
            assert (await http.create(headers=headers)).refusal == (403, "keys_required")
            assert (await http("GET", "/readiness", headers=headers)).status == 200


@pytest.mark.parametrize(("allow_keyless", "status"), [(False, 403), (True, 200)])
async def test_without_keys_another_machine_needs_the_explicit_setting(file, allow_keyless, status):
    host = Host([agent_with()], database=file, settings=Settings(allow_keyless=allow_keyless))
    async with listen(seen_from("192.0.2.7", host.app)) as url, aiohttp.ClientSession() as session:
        assert (await Served(host, url, session).create()).status == status


async def test_revoking_the_last_key_leaves_the_host_closed_also_after_a_restart(file):
    async with serve(file, allow_keyless=True) as http:
        key = await http.key("acme")
        assert (await http.create()).refusal == (401, "invalid_api_key")
        assert (await http.create(key)).json["status"] == "completed"
        await revoke_all(file)
        assert [(await http.create(each)).status for each in (key, None)] == [401, 401]
    async with serve(file, allow_keyless=True) as http:
        assert [(await http.create(each)).status for each in (key, None)] == [401, 401]


async def test_every_replica_takes_a_new_key_at_once_and_drops_a_revoked_one(postgres_url):
    await create_key(postgres_url)
    async with serve(postgres_url, poll_s=600) as slow, serve(postgres_url, poll_s=0.05) as quick:
        key = await slow.key("acme")
        assert [(await each.create(key)).status for each in (slow, quick)] == [200, 200]
        await revoke_all(postgres_url)

        async def refused():
            return (await quick("GET", "/v1/me", key)).status == 401

        await until(refused)


async def test_a_revocation_ends_the_keys_stream_but_not_its_turn(file):
    gate = Gate()
    async with serve(file, agent_with([["Before ", gate, "after."]])) as http:
        async with http.stream(await http.key("acme")) as stream:
            await gate.until_reached()
            await revoke_all(file)
            assert "response.completed" not in await stream.text()
        gate.open()
        [listed] = (await http("GET", "/v1/responses", await http.key("acme"))).json["data"]
        result = await (await http.host.turn(listed["id"])).result()
        assert result.output_text == "Before after."


async def test_a_websocket_brings_its_key_as_tkn_which_no_log_shows(file, echo, caplog):
    caplog.set_level(logging.INFO)
    async with serve(file) as http:
        key = await http.key("acme")
        assert (await http("GET", f"/v1/me?tkn={key}")).status == 401
        with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
            await http.session.ws_connect(f"{http.url}/echo?tkn={key}x")
        async with http.session.ws_connect(f"{http.url}/echo?a=1&tkn={key}") as socket:
            await socket.send_str("Who am I?")
            assert await socket.receive_str() == "acme"
            await revoke_all(file)
            closing = await socket.receive()
            assert (closing.data, closing.extra) == (1008, "The API key has been revoked.")
    assert "/echo?a=1" in caplog.text
    assert key not in caplog.text
    # asyncio's logger also reports what other tests left to the garbage collector.
    errors = [record for record in caplog.records if record.levelno >= logging.ERROR]
    assert [record for record in errors if record.name != "asyncio"] == []


async def test_the_first_key_closes_the_sockets_that_had_none(file, echo):
    async with serve(file) as http, http.session.ws_connect(f"{http.url}/echo") as socket:
        await http.key("acme")
        assert (await socket.receive()).data == 1008


async def test_only_the_hosts_own_pages_and_listed_origins_may_call_it(file, echo):
    friend = "https://app.example"
    async with serve(file, cors_origins="https://App.example/") as http:
        for origin in (http.url, friend):
            assert (await http.create(headers={"origin": origin})).status == 200
            await (await http.session.ws_connect(f"{http.url}/echo", origin=origin)).close()
        for origin in ("https://other.example", "null", "http://127.0.0.1:1", f"{friend}.org"):
            assert (await http.create(headers={"origin": origin})).refusal[1] == "foreign_origin"
            with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
                await http.session.ws_connect(f"{http.url}/echo", origin=origin)

        await http.key("acme")
        asks = {"origin": friend, "access-control-request-method": "POST"}
        asks["access-control-request-headers"] = "authorization"
        assert (await http("OPTIONS", "/v1/responses", headers=asks)).status == 200
        refused = await http.create(headers={"origin": friend})
        assert (refused.status, refused.headers["access-control-allow-origin"]) == (401, friend)


async def test_an_apps_own_authentication_names_the_caller_and_ends_the_keyless_mode(file):
    def who(connection):
        match connection.headers.get("x-user"):
            case None:
                return None
            case "banned":
                raise HTTPException(403, "Banned.")
            case "bug":
                raise KeyError("private detail")
            case "sloppy":
                return True
            case name:
                return Caller(name, context={"plan": "gold"})

    agent = agent_with(instructions=lambda ctx: f"{ctx.caller.owner} {ctx.caller.context['plan']}")
    async with serve(file, agent, authenticate=who) as http:
        users = ("ada", "banned", "bug", "sloppy")
        answers = [await http.create(headers={"x-user": user}) for user in users]
        assert [answer.status for answer in answers] == [200, 403, 500, 500]
        assert "private detail" not in answers[2].text
        assert agent.models[0].requests[0].instructions == "ada gold"
        assert (await http.create()).status == 401
        assert (await http("GET", "/v1/me", await http.key("acme"))).json["owner"] == "acme"


async def test_a_mounted_host_serves_under_its_prefix_only_while_it_runs(file):
    host, app = Host([agent_with()], database=file), FastAPI()
    app.mount("/agents", host.app)
    async with listen(app) as url, aiohttp.ClientSession() as session:
        http = Served(host, f"{url}/agents", session)
        for _ in range(2):
            assert (await http("GET", "/readiness")).refusal == (503, "not_running")
            async with host:
                assert (await http("GET", "/readiness")).status == 200
                assert (await http.create()).json["status"] == "completed"
                assert (await http.create(headers={"host": "shop.example"})).status == 403


async def test_routes_stand_at_the_root_too_and_mistakes_have_openais_shape(file):
    async with serve(file) as http:
        assert (await http("POST", "/responses", json={"input": "Hi"})).status == 200
        for path in ("/nothing", "/v1/nothing", "/v1", "/v1/%ff%00"):
            assert (await http("GET", path)).refusal == (404, "not_found")
        assert (await http("PUT", "/v1/responses")).refusal == (405, "method_not_allowed")


async def test_readiness_follows_the_database(postgres_cluster, postgres_url):
    async with serve(postgres_url) as http:

        async def ready():
            return (await http("GET", "/readiness")).status == 200

        await until(ready)
        await asyncio.to_thread(postgres_cluster.stop)
        with contextlib.ExitStack() as afterwards:
            afterwards.callback(postgres_cluster.start)
            assert (await http("GET", "/readiness")).refusal == (503, "storage_unavailable")
            assert "outlast_queue_depth NaN" in (await http("GET", "/metrics")).text
        await until(ready)
