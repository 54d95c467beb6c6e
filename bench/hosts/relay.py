"""The limit: a relay that stores nothing, checks nothing and writes once for each read."""

import sys

import chat
import uvloop
from aiohttp import web
from msgspec.json import encode


def event(kind, **fields):
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), encode({"type": kind, **fields}))


async def create(request):
    messages = [{"role": "user", "content": (await request.json())["input"]}]
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    async for choices in chat.reads(messages):
        texts = filter(None, (choice["delta"].get("content") for choice in choices))
        await response.write(b"".join(event("response.output_text.delta", delta=t) for t in texts))
    await response.write_eof(event("response.completed", response={"status": "completed"}))
    return response


async def ready(request):
    return web.Response()


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.post("/responses", create), web.get("/readiness", ready)])
    port, loop = int(sys.argv[1]), uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=port, backlog=2048, access_log=None, loop=loop)
