"""What one process on SQLite carries."""

import asyncio

from bench import loads, servers
from bench.client import Reading, connected, until
from bench.report import number, target, targets
from bench.script import Script

IDLE_S = 10
FOLLOWERS = 5000
FOLLOWED_TURNS = 100


async def run(upstream):
    async with connected(servers.outlast(upstream)) as (client,):
        host = client.server
        await loads.warm_up([client])
        cpu_s = host.cpu_s
        await asyncio.sleep(IDLE_S)
        idle_mb, idle_percent = host.memory_mb, (host.cpu_s - cpu_s) * 100 / IDLE_S
        crowd = await loads.crowd(client)
    # A fresh process, since a used one would take the followers into memory that it had freed.
    async with connected(servers.outlast(upstream)) as (client,):
        followers_mb = await idle_followers(client)
    async with connected(servers.outlast(upstream)) as (client,):
        beside = await delay_beside_a_flood(client)
    print(
        f"With 1,000 turns the median delay was {number(crowd['p50_ms'])} ms, and a delta took "
        f"{number(crowd['cpu_us'])} µs of CPU. Beside one endless unpaced stream, the p99 delay of "
        f"50 turns was {number(beside)} ms.\n"
    )
    targets(
        target("Idle: memory", idle_mb, "<", 80, " MB"),
        target("Idle: CPU", idle_percent, "<", 1, "%"),
        target("1,000 turns at 5 deltas/s: memory", crowd["memory_mb"], "<", 300, " MB"),
        target("1,000 turns at 5 deltas/s: p99 delay", crowd["p99_ms"], "<", 250, " ms"),
        target("5,000 idle followers: more memory", followers_mb, "<", 200, " MB"),
    )


async def idle_followers(client):
    turns = await loads.stalled_turns(client, FOLLOWED_TURNS)
    before_mb, following = client.server.memory_mb, []
    for _ in range(FOLLOWERS // FOLLOWED_TURNS):
        readings = [Reading(turn.script, response=turn.response) for turn in turns]
        following += [asyncio.create_task(client.follow(reading)) for reading in readings]
        await until(lambda readings=readings: all(map(Reading.has_half, readings)))
    more_mb = client.server.memory_mb - before_mb
    for turn in turns:
        await client.post(f"/responses/{turn.response['id']}/cancel")
    for reading in await asyncio.gather(*following):
        reading.expect("cancelled")
    return more_mb


async def delay_beside_a_flood(client):
    await client.turn(Script(50_000))  # the upstream prepares this answer once
    crowd = asyncio.create_task(loads.crowd(client, turns=50, deltas=20, ramp_s=1))
    while not crowd.done():
        await client.turn(Script(50_000))
    return crowd.result()["p99_ms"]
