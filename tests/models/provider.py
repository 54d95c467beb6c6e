"""A provider on a raw socket, so that a test decides every byte and how the connection ends."""

import asyncio
import json
import socket
import struct
from dataclasses import dataclass

from outlast.core.messages import ModelRequest, Text, prompt
from outlast.core.parts import CallFragment, ModelError

KEY = "sk-test-0123456789"
HELLO = ModelRequest(messages=(prompt("Hello"),))
RESET, HANG = "reset", "hang"


def sse(*events):
    """Dicts become events; bytes are taken as they are."""
    return b"".join(
        e if isinstance(e, bytes) else b"data: %b\n\n" % json.dumps(e).encode() for e in events
    )


@dataclass
class Received:
    target: str
    headers: dict
    body: dict


class Provider:
    def __init__(self):
        self.requests = []
        self.connections = 0
        self.hung_up = asyncio.Event()
        self._models = []
        self._handlers = set()
        self.answer()

    def answer(self, *steps, status=200, headers=None):
        """Each step is bytes to write, RESET, HANG, or an async function to wait for."""
        self._script = steps, status, {"content-type": "text/event-stream"} | (headers or {})

    def model(self, adapter, name="m", **options):
        self._models.append(adapter(name, **{"base_url": self.url, "api_key": KEY} | options))
        return self._models[-1]

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=512)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        for model in self._models:
            await model.aclose()
        self._server.close()
        await asyncio.gather(*self._handlers)

    async def _serve(self, reader, writer):
        self.connections += 1
        self._handlers.add(asyncio.current_task())
        try:
            while await self._exchange(reader, writer):
                pass
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            self.hung_up.set()
            writer.transport.abort()

    async def _exchange(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {k.lower(): v for k, _, v in (line.partition(": ") for line in lines)}
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        self.requests.append(Received(first.split()[1], headers, json.loads(body or "{}")))

        steps, status, extra = self._script
        head = "".join(f"{name}: {value}\r\n" for name, value in extra.items())
        writer.write(f"HTTP/1.1 {status} X\r\n{head}transfer-encoding: chunked\r\n\r\n".encode())
        for step in steps:
            if step is RESET:
                linger = struct.pack("ii", 1, 0)
                sock = writer.get_extra_info("socket")
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                return False
            if step is HANG:
                await reader.read()
                return False
            if callable(step):
                await step()
            elif step:
                writer.write(b"%x\r\n%b\r\n" % (len(step), step))
                await writer.drain()
        writer.write(b"0\r\n\r\n")
        return True


class Heard(list):
    """The parts of one call, and the error that ended it, if any."""

    error = None

    def of(self, kind):
        return [part for part in self if isinstance(part, kind)]

    @property
    def text(self):
        return "".join(part.text for part in self.of(Text))

    @property
    def calls(self):
        calls = {}
        for part in self.of(CallFragment):
            name, arguments = calls.get(part.index, ("", ""))
            calls[part.index] = (part.name or name, arguments + part.arguments)
        return list(calls.values())


async def hear(model, request=HELLO):
    heard = Heard()
    try:
        async for part in model.stream(request):
            heard.append(part)
    except ModelError as error:
        heard.error = error
    return heard
