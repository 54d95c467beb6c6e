import socket
import subprocess
import sys

import pytest

from outlast.client import Client, ClientError, ContactLost, HTTPError, Unreachable
from tests.client.scripted import (
    CANCEL,
    CREATE,
    DROP,
    MODELS,
    OUTLAST_MODELS,
    SNAPSHOT,
    Reply,
    Server,
    answer,
    refusal,
    response,
)


def test_a_create_whose_reply_was_lost_is_repeated_on_outlast_with_the_same_key(server, client):
    server.on(CREATE, DROP, [DROP], answer("once"))
    server.on(MODELS, DROP, DROP, OUTLAST_MODELS)
    assert client.start("hi").follow().output_text == "once"
    client.start("hi").follow()
    keys = [request.headers["Idempotency-Key"] for request in server.got(CREATE)]
    assert keys[0] == keys[1] == keys[2] != keys[3]


@pytest.mark.parametrize("models", [refusal(404), {"data": [{"owned_by": "openai"}]}, DROP])
def test_a_create_is_never_repeated_on_a_server_that_may_ignore_the_key(server, client, models):
    server.on(CREATE, DROP, answer("twice"))
    server.on(MODELS, models)
    with pytest.raises(ContactLost, match="may have been accepted"):
        client.start("hi")
    assert len(server.got(CREATE)) == 1


def test_an_overloaded_host_is_asked_five_times(server, client, waits):
    server.on(CREATE, refusal(503, retry_after="2"))
    server.on(MODELS, OUTLAST_MODELS)
    with pytest.raises(HTTPError, match="HTTP 503"):
        client.start("hi")
    assert (len(server.got(CREATE)), waits) == (5, [2] * 4)


def test_a_host_that_is_not_running_is_reported_at_once(waits):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(Unreachable, match="refused"):
            Client(f"http://127.0.0.1:{unused.getsockname()[1]}").start("hi")
    assert waits == []


def test_a_refused_cancel_is_an_error_unless_the_turn_has_ended(server, client):
    server.on(CANCEL, refusal(400, "Cannot cancel."))
    server.on(SNAPSHOT, response("in_progress"), response("completed"))
    with pytest.raises(HTTPError, match="Cannot cancel"):
        client.cancel("r1")
    assert client.cancel("r1").status == "completed"


def test_the_key_follows_no_redirect_and_appears_in_no_error(server):
    with Server() as elsewhere:
        server.on(SNAPSHOT, Reply(307, "Bad key s3cret", {"Location": elsewhere.url}))
        with pytest.raises(HTTPError) as caught:
            Client(server.url, api_key="s3cret\n").show("r1")
    assert server.requests[0].headers["Authorization"] == "Bearer s3cret"
    assert "s3cret" not in str(caught.value)
    assert elsewhere.requests == []


def test_loopback_is_reached_without_the_proxy(server, monkeypatch):
    with Server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        server.on(SNAPSHOT, response("completed"))
        assert Client(server.url).show("r1").ended


def test_an_id_stays_one_path_segment_and_the_endpoints_query_is_kept(server):
    with pytest.raises(HTTPError):
        Client(f"{server.url}/?api-version=1").show("../x?y")
    request = server.requests[0]
    assert (request.route, request.query) == ("GET /responses/..%2Fx%3Fy", {"api-version": "1"})


@pytest.mark.parametrize(
    "url",
    [
        "localhost:8088",
        "ftp://localhost",
        "http://",
        "http://localhost:x",
        "http://[",
        "http://a b",
    ],
)
def test_a_bad_endpoint_is_refused_with_an_example(url):
    with pytest.raises(ClientError, match="must be a URL such as"):
        Client(url)


def test_the_client_commands_load_nothing_of_the_server_side():
    code = "import sys, outlast.cli.invoke, outlast.cli.responses; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = {name.split(".")[1] for name in loaded if name.startswith("outlast.")}
    assert ours == {"cli", "client"}
    assert not {"aiohttp", "rich", "asyncio"} & set(loaded)
