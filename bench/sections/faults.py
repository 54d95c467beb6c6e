"""Four faults, and what a client of each host sees of them."""

from bench import peers, servers
from bench.client import answer_in, connected, until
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
    await until(lambda: tool_runs(host, reading))
    host.kill()
    (host.folder / "hold").unlink()
    await host.start()
    return reading


async def early_end(client):
    return await client.start(Script(DELTAS, fault="end_early"))


async def cut_arguments(client):
    return await client.start(Script(DELTAS, tool="pay", fault="cut_arguments"))


CASES = {
    "`kill -9` in mid-text": kill_in_text,
    "`kill -9` in a tool": kill_in_tool,
    "The stream ends early": early_end,
    "A call's arguments are cut": cut_arguments,
}


async def run(upstream):
    rows = []
    hosts = servers.outlast(upstream), peers.azure(upstream, stores=True)
    async with connected(*hosts) as clients:
        for fault, case in CASES.items():
            for name, client in zip(("Outlast", "Azure"), clients, strict=True):
                rows.append((fault, name, *await outcome(client, await case(client))))
    table(("Fault", "Host", "Ends as", "Words streamed", "Words in the answer", "Tool runs"), rows)


async def outcome(client, reading):
    while reading.status in ("queued", "in_progress"):
        await client.follow(reading)
    final = await client.get(f"/responses/{reading.response['id']}")
    ending = [final["status"]]
    if final.get("error"):
        ending.append(f"`{final['error']['code']}`")
    if final.get("outlast", {}).get("resumable"):
        ending.append("resumable")
    words = (f"{len(text.split())} of {DELTAS}" for text in (reading.text, answer_in(final)))
    return ", ".join(ending), *words, tool_runs(client.server, reading)


def tool_runs(host, reading):
    effects = host.folder / "effects"
    return effects.read_text().count(reading.script.tag) if effects.exists() else 0
