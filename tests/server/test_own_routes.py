"""An app's own routes, served beside its host's."""

import contextlib

import aiohttp
import pytest
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles

from outlast import Host
from tests.server.served import Served, agent_with, listen


def hello(request):
    return PlainTextResponse("Hello from the shop.")


@contextlib.asynccontextmanager
async def serve(file, *routes, under=""):
    host = Host([agent_with()], database=file, routes=routes, authenticate=lambda request: None)
    app = Starlette(routes=[Mount(under, host.app)]) if under else host.app
    async with host, listen(app) as url, aiohttp.ClientSession() as session:
        yield Served(host, url + under, session)


async def test_they_need_no_key_while_the_api_still_does(file):
    async with serve(file, Route("/shop", hello)) as served:
        assert (await served("GET", "/shop")).text == "Hello from the shop."
        assert (await served("POST", "/shop")).status == 405
        assert (await served.create()).status == 401
        assert (await served("GET", "/responses")).status == 401
        assert "Outlast" in (await served("GET", "/")).text


@pytest.mark.parametrize("under", ["", "/agents"])
async def test_a_mount_at_the_root_leaves_the_host_what_deploys_and_clients_need(file, under):
    everything = Starlette(routes=[Route("/{path:path}", hello, methods=["GET", "POST"])])
    async with serve(file, Mount("/", everything), under=under) as served:
        for path in ("/", "/responses", "/v1beta"):
            assert (await served("GET", path)).text == "Hello from the shop."
        assert (await served("GET", "/readiness")).json == {"status": "ready"}
        assert (await served("GET", "/metrics")).status == 401
        answer = await served.create(await served.key("ann"))
        assert answer.json["status"] == "completed"


async def test_a_fastapi_app_files_and_a_websocket_are_served(file, tmp_path):
    api = FastAPI()
    api.get("/orders/{order}")(lambda order: {"order": order})
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist/index.html").write_text("Built.")

    async def greet(socket):
        await socket.accept()
        await socket.send_text("Hello.")
        await socket.close()

    files = Mount("/app", StaticFiles(directory=tmp_path / "dist", html=True))
    async with serve(file, Mount("/api", api), files, WebSocketRoute("/live", greet)) as served:
        assert (await served("GET", "/api/orders/17")).json == {"order": "17"}
        assert [(await served("GET", path)).text for path in ("/app", "/app/")] == ["Built."] * 2
        assert (await served("GET", "/app/missing.js")).status == 404
        async with served.session.ws_connect(served.url + "/live") as socket:
            assert await socket.receive_str() == "Hello."


async def test_what_a_route_raises_is_logged_and_not_shown(file, caplog):
    def broken(request):
        raise RuntimeError("a secret")

    async with serve(file, Route("/shop", broken)) as served:
        answer = await served("GET", "/shop")
    assert (answer.status, answer.text) == (500, "Internal Server Error")
    assert "a secret" in caplog.text


@pytest.mark.parametrize("routes", [FastAPI(), Route("/shop", hello), [hello], "/shop", None])
def test_what_is_no_list_of_routes_is_refused(routes):
    with pytest.raises(TypeError, match="routes takes a list"):
        Host([agent_with()], routes=routes)


@pytest.mark.parametrize("route", [Route("/v1/orders", hello), Mount("/metrics", FastAPI())])
def test_a_route_that_could_never_be_reached_is_refused(route):
    with pytest.raises(ValueError, match="would never be reached"):
        Host([agent_with()], routes=[route])
