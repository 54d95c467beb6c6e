"""A redeploy and a rollback, as clients that never retry see them.

Releases are built without a network, so uv's cache must hold Outlast's dependencies. Any
`outlast deploy` on PostgreSQL puts them there.
"""

import asyncio
import itertools
import tempfile
import time
from pathlib import Path

import aiohttp
import msgspec

from bench import servers
from bench.report import number, table
from bench.script import Script
from tests.deploy.project import Project

REQUESTS_PER_S = 4
STREAM_S = 40
TOOL_S = 50
GRACES_S = (120, 20)  # under the default, the stream outlasts the grace; the tool is then left out
GAP_MS = 100

AGENT = """
import pathlib, time
from outlast import Agent, tool

@tool(timeout_s=600)
def slow(tag: str) -> str:
    "Take a while."
    with pathlib.Path({runs!r}, tag).open("a") as runs:
        runs.write("x")
    time.sleep({tool_s})
    return "done"

agent = Agent("shop", model="openai-chat:any", instructions={label!r}, tools=[slow])
"""


async def run(upstream):
    rows = []
    with servers.postgres() as cluster:
        for store, grace_s in itertools.product(("SQLite", "PostgreSQL"), GRACES_S):
            database = "sqlite" if store == "SQLite" else cluster.create_database()
            with tempfile.TemporaryDirectory() as folder, Project(Path(folder)) as project:
                project.variables |= servers.pointing_at(upstream) | {"UV_OFFLINE": "1"}
                project.write_dotenv(OUTLAST_GRACE_S=grace_s)
                write_agent(project, "one")
                project("provision", "--database", database)
                project("deploy")
                write_agent(project, "two")
                for command in ("deploy", "rollback"):
                    figures = await switch(project, command, with_tool=grace_s > TOOL_S)
                    rows.append((store, f"{grace_s} s", f"`{command}`", *figures))
    header = ("Database", "Grace", "Command", "Refused", "Slowest request", "Median request")
    table((*header, "Stream", "Its longest pause", "Tool runs"), rows)


def write_agent(project, label):
    source = AGENT.format(runs=str(project.flags), tool_s=TOOL_S, label=label)
    (project.folder / "agent.py").write_text(source)


async def switch(project, command, *, with_tool):
    state = project.env.state
    url, headers = f"{state.settings.url}/responses", {"Authorization": f"Bearer {state.api_key}"}
    tooled = Script(1, tool="slow")
    async with (
        aiohttp.ClientSession(headers=headers) as kept,
        aiohttp.ClientSession(
            headers=headers, connector=aiohttp.TCPConnector(force_close=True)
        ) as fresh,
    ):
        streaming = asyncio.create_task(stream(kept, url))
        switching = asyncio.create_task(asyncio.to_thread(project, command))
        long_work = [streaming, switching]
        if with_tool:
            long_work.append(waiting := asyncio.create_task(request_s(kept, url, tooled)))
        requests, sessions = [], itertools.cycle([kept, fresh])
        while not all(task.done() for task in long_work):
            requests.append(asyncio.create_task(request_s(next(sessions), url, Script(5))))
            await asyncio.sleep(1 / REQUESTS_PER_S)
        answered = sorted(filter(None, await asyncio.gather(*requests)))
    switching.result()
    is_whole, pause_s = streaming.result()
    runs = "-"
    if with_tool:
        count = len((project.flags / tooled.tag).read_text())
        runs = f"{count}, {'result kept' if waiting.result() else '**no answer**'}"
    return (
        f"{len(requests) - len(answered)} of {len(requests)}",
        f"{number(answered[-1] * 1000)} ms",
        f"{number(answered[len(answered) // 2] * 1000)} ms",
        "whole" if is_whole else "**broken**",
        f"{number(pause_s)} s",
        runs,
    )


async def request_s(http, url, script):
    """None if it was refused, or did not complete."""
    began = time.monotonic()
    try:
        async with http.post(url, json={"model": "shop", "input": script.input}) as reply:
            is_completed = reply.ok and (await reply.json())["status"] == "completed"
    except aiohttp.ClientError:
        return None
    return time.monotonic() - began if is_completed else None


async def stream(http, url):
    """Whether it ended whole, and the longest time between two of its deltas."""
    script = Script(STREAM_S * 1000 // GAP_MS, GAP_MS)
    body = {"model": "shop", "input": script.input, "stream": True}
    text, last, times = "", None, []
    try:
        async with http.post(url, json=body) as reply:
            async for line in reply.content:
                if line.startswith(b"data: {"):
                    event = msgspec.json.decode(line[6:])
                    if (last := event["type"]) == "response.output_text.delta":
                        text += event["delta"]
                        times.append(time.monotonic())
    except aiohttp.ClientError:
        last = None
    pause_s = max((b - a for a, b in itertools.pairwise(times)), default=0)
    return (last, text) == ("response.completed", script.answer), pause_s
