"""Just enough of the Responses API for the benchmark's client to read an engine that has none.

It stores nothing and mends nothing. An engine gives it three functions:
`start(run_id, text)`, `read(run_id, offset)`, which yields the run's stream from that offset, and
`result(run_id)`, which returns the answer or raises what the run failed with.
"""

import asyncio
import json
import sys
import uuid

from aiohttp import web

RESET = None  # in a stream: the text so far came from an attempt that failed


def event(kind, **fields):
    return f"data: {json.dumps({'type': f'response.{kind}', **fields})}\n\n".encode()


def under_way(run_id):
    return {"id": run_id, "status": "in_progress", "output": []}


async def serve(start, read, result):
    async def ended(run_id):
        try:
            answer = await result(run_id)
        except Exception as error:
            code = type(error.__cause__ or error).__name__
            return {"id": run_id, "status": "failed", "error": {"code": code}, "output": []}
        return {"id": run_id, "status": "completed", "output": [{"content": [{"text": answer}]}]}

    async def create(request):
        run_id = uuid.uuid4().hex
        await start(run_id, (await request.json())["input"])
        return web.Response(body=event("created", response=under_way(run_id)))

    async def retrieve(request):
        run_id = request.match_info["id"]
        if "stream" not in request.query:
            return web.json_response(await ended(run_id))
        stream = web.StreamResponse()
        await stream.prepare(request)
        offset = int(request.query.get("starting_after", -1)) + 1
        async for text in read(run_id, offset):
            if text is RESET:  # as Azure's server says it
                data = event("in_progress", sequence_number=offset, response=under_way(run_id))
            else:
                data = event("output_text.delta", sequence_number=offset, delta=text)
            await stream.write(data)
            offset += 1
        response = await ended(run_id)
        await stream.write_eof(event(response["status"], response=response))
        return stream

    async def ready(request):
        return web.Response()

    app = web.Application()
    app.router.add_post("/responses", create)
    app.router.add_get("/responses/{id}", retrieve)
    app.router.add_get("/readiness", ready)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(sys.argv[-1])).start()
    await asyncio.Future()
