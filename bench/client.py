"""One Responses client for every host. It times what it reads, and refuses a wrong answer."""

import asyncio
import contextlib
import re
import time
from dataclasses import dataclass, field

import aiohttp
import msgspec

from bench.script import Script

PATIENCE_S = 180
_STAMP = re.compile(r"@(\d+)")


class WrongAnswer(Exception):
    pass


class _Event(msgspec.Struct):
    type: str
    sequence_number: int = -1
    delta: str = ""
    response: dict | None = None


_decode = msgspec.json.Decoder(_Event).decode


def answer_in(response):
    parts = [part for item in response["output"] for part in item.get("content", [])]
    return _STAMP.sub("", "".join(part["text"] for part in parts))


@dataclass
class Reading:
    """What one client has seen of one turn."""

    script: Script
    began: float = field(default_factory=time.monotonic)
    first_delta_s: float | None = None
    deltas: list[str] = field(default_factory=list)
    delays_ms: list[float] = field(default_factory=list)  # since the upstream sent each delta
    response: dict = field(default_factory=dict)
    cursor: int = -1
    snapshot: tuple[dict, int] | None = None  # the last one in mid-text, and the deltas before it

    @property
    def text(self):
        return _STAMP.sub("", "".join(self.deltas))

    @property
    def text_after_reset(self):
        """The text of a client that starts over from each `response.in_progress`."""
        if not self.snapshot:
            return self.text
        response, seen = self.snapshot
        return answer_in(response) + _STAMP.sub("", "".join(self.deltas[seen:]))

    @property
    def status(self):
        return self.response.get("status")

    def has_half(self):
        return len(self.text) >= len(self.script.answer) // 2

    def expect(self, status):
        if self.status != status:
            raise WrongAnswer(f"{self.script} ended {self.status}: {self.response.get('error')}")

    def check(self):
        self.expect("completed")
        if self.text != self.script.answer:
            raise WrongAnswer(f"{self.script} gave {len(self.text)} characters: {self.text:.60}")
        if "output" in self.response and answer_in(self.response) != self.script.answer:
            raise WrongAnswer(f"{self.script} streamed one answer, and ended with another.")
        return self

    async def read(self, request, until=None):
        async with request as reply:
            rest = b""
            async for data in reply.content.iter_any():
                *lines, rest = (rest + data).split(b"\n")
                for line in lines:
                    if line.startswith(b"data: {"):
                        self._take(_decode(line[6:]))
                if until and until():
                    break
        return self

    def _take(self, event):
        self.cursor = max(self.cursor, event.sequence_number)
        self.response = event.response or self.response
        if event.type == "response.output_text.delta":
            if not self.deltas:
                self.first_delta_s = time.monotonic() - self.began
            self.deltas.append(event.delta)
            if self.script.stamped:
                now = time.monotonic_ns()
                self.delays_ms += [(now - int(at)) / 1e6 for at in _STAMP.findall(event.delta)]
        elif event.type == "response.in_progress" and self.deltas:
            self.snapshot = event.response, len(self.deltas)


class Client:
    def __init__(self, server):
        self.server = server

    async def __aenter__(self):
        self.http = aiohttp.ClientSession(
            self.server.url,
            # Shorter than any host's, or a request could meet a connection that is closing.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            timeout=aiohttp.ClientTimeout(sock_read=PATIENCE_S),
            raise_for_status=True,
        )
        return self

    async def __aexit__(self, *exception):
        await self.http.close()

    async def turn(self, script, **fields):
        """Streams a whole turn, and checks its answer."""
        return (await self.stream(Reading(script), **fields)).check()

    async def stream(self, reading, **fields):
        body = self._create(reading.script, stream=True, **fields)
        return await reading.read(self.http.post("/responses", json=body))

    async def start(self, script, **fields):
        """Leaves a turn running, for `follow`."""
        reading, body = Reading(script), self._create(script, stream=True, **fields)
        return await reading.read(self.http.post("/responses", json=body), lambda: reading.response)

    async def follow(self, reading, until=None):
        """Reads on from the cursor, to the stream's end or until the condition holds."""
        query = "stream=true" + f"&starting_after={reading.cursor}" * (reading.cursor >= 0)
        request = self.http.get(f"/responses/{reading.response['id']}?{query}")
        return await reading.read(request, until)

    async def post(self, path, body=None):
        async with self.http.post(path, json=body or {}) as reply:
            return await reply.json()

    async def get(self, path):
        async with self.http.get(path) as reply:
            return await reply.json(content_type=None)

    def _create(self, script, **fields):
        return {"model": "bench", "input": script.input, **self.server.request_fields, **fields}


@contextlib.asynccontextmanager
async def connected(*servers):
    """Starts the servers, and gives a client of each."""
    async with contextlib.AsyncExitStack() as exits:
        enter = exits.enter_async_context
        yield [await enter(Client(await enter(server))) for server in servers]


async def until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():
            await asyncio.sleep(0.01)
