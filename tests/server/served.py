"""A host on a real socket in the test's own event loop, and a small client for it."""

import asyncio
import contextlib
import json
import socket
from dataclasses import dataclass

import aiohttp
import uvicorn

from outlast import Agent, Caller, Host
from outlast.host import Settings
from outlast.host.keys import create_key
from outlast.testing import ScriptedModel


@dataclass
class Answer:
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def refusal(self):
        return self.status, self.json["error"]["code"]


@dataclass
class Served:
    host: Host
    url: str
    session: aiohttp.ClientSession

    async def __call__(self, method, path, key=None, *, headers=(), **options):
        headers = {**bearer(key), **dict(headers)}
        async with self.session.request(method, self.url + path, headers=headers, **options) as got:
            return Answer(got.status, got.headers, await got.text())

    async def create(self, key=None, *, headers=(), **fields):
        return await self(
            "POST", "/v1/responses", key, headers=headers, json={"input": "Hi", **fields}
        )

    def stream(self, key=None):
        body = {"input": "Hi", "stream": True}
        return self.session.post(self.url + "/v1/responses", json=body, headers=bearer(key))

    async def key(self, owner, *permissions, name=None):
        caller = Caller(owner, permissions=permissions or ("chat",), name=name)
        return (await create_key(self.host.settings.database, caller))[1]


def bearer(key):
    return {"authorization": f"Bearer {key}"} if key else {}


def agent_with(script=lambda request: "Hello.", **options):
    return Agent("shop", model=ScriptedModel(script), **options)


@contextlib.asynccontextmanager
async def serve(database, agent=None, *, authenticate=None, **settings):
    settings = Settings(**{"grace_s": 0, **settings})
    agents = [agent or agent_with()]
    host = Host(agents, database=database, authenticate=authenticate, settings=settings)
    async with listen(host.app) as url, aiohttp.ClientSession() as session:
        yield Served(host, url, session)
        await host.drain()


@contextlib.asynccontextmanager
async def listen(app):
    """Plain uvicorn, which starts and stops the app through its lifespan."""
    config = uvicorn.Config(app, log_config=None, log_level="info", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    server.capture_signals = contextlib.nullcontext
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        while not (server.started or serving.done()):
            await asyncio.sleep(0.005)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving
