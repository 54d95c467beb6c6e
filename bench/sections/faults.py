"""Four faults, and what a client of each host sees of them."""

import asyncio
import shutil
from functools import partial

from bench import peers, servers
from bench.client import PATIENCE_S, answer_in, connected, until
from bench.report import table
from bench.script import Script

DELTAS = 20


async def kill_in_text(client):
    reading = await client.start(Script(DELTAS, gap_ms=20, fault="stall"))
    await client.follow(reading, until=reading.has_half)
    client.server.kill()
    await client.server.start()
    return reading


async def kill_in_tool(client):
    host = client.server
    (host.folder / "hold").touch()
    reading = await client.start(Script(DELTAS, tool="pay"))
    await until(lambda: tool_runs(host))
    host.kill()
    (host.folder / "hold").unlink()
    await host.start()
    return reading


async def early_end(client):
    return await client.start(Script(DELTAS, fault="end_early"))


async def cut_arguments(client):
    return await client.start(Script(DELTAS, tool="pay", fault="cut_arguments"))


CASES = {
    kill_in_text: "`kill -9` in mid-text",
    kill_in_tool: "`kill -9` in a tool",
    early_end: "The stream ends early",
    cut_arguments: "A call's arguments are cut",
}


async def run(upstream):
    # A host as it comes meets every fault. A variant meets the one fault that it is meant for.
    rows = await measure("Outlast", servers.outlast(upstream))
    rows += await measure("Azure", peers.azure(upstream, stores=True))
    rows += await measure("DBOS", peers.dbos(upstream))
    rows += await measure("DBOS, finish checked", peers.dbos(upstream, "check-finish"), early_end)
    if program := shutil.which("temporal"):
        with peers.temporal_service(program) as address:
            worker = partial(peers.temporal, upstream, address)
            rows += await measure("Temporal", worker())
            rows += await measure("Temporal, one attempt", worker("one-attempt"), kill_in_tool)
            rows += await measure("Temporal, finish checked", worker("check-finish"), early_end)
    else:
        print("Temporal is left out: its `temporal` program is not on PATH.\n")
    rows += await measure("LangGraph", peers.langgraph(upstream))
    checked = peers.langgraph(upstream, "check-arguments")
    rows += await measure("LangGraph, arguments checked", checked, cut_arguments)
    rows.sort(key=lambda row: list(CASES.values()).index(row[0]))
    table(("Fault", "Host", "Ends as", "Words streamed", "Words in the answer", "Tool runs"), rows)


async def measure(name, host, *cases):
    rows = []
    async with connected(host) as (client,):
        for case in cases or CASES:
            (host.folder / "effects").write_text("")
            async with asyncio.timeout(PATIENCE_S):
                rows.append((CASES[case], name, *await outcome(client, await case(client))))
    return rows


async def outcome(client, reading):
    while reading.status in ("queued", "in_progress"):
        await client.follow(reading)
    final = await client.get(f"/responses/{reading.response['id']}")
    ending = [final["status"]]
    if final.get("error"):
        ending.append(f"`{final['error']['code']}`")
    if final.get("outlast", {}).get("resumable"):
        ending.append("resumable")
    streamed = words(reading.text)
    if reading.text_after_reset != reading.text:
        streamed += f"; {len(reading.text_after_reset.split())} after a reset"
    tags = tool_runs(client.server)
    runs = str(len(tags))
    if cut := sum(tag != reading.script.tag for tag in tags):
        runs += f"; {cut} with the cut argument"
    return ", ".join(ending), streamed, words(answer_in(final)), runs


def words(text):
    return f"{len(text.split())} of {DELTAS}"


def tool_runs(host):
    """The argument of each run of the tool since this case began."""
    return (host.folder / "effects").read_text().splitlines()
