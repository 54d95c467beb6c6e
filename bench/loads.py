"""The loads that several sections put on a host. Each checks every answer."""

import asyncio
import contextlib
import gc
import statistics
import time
from collections import defaultdict

from bench.client import PATIENCE_S, Client
from bench.report import percentile
from bench.script import Script

ROUNDS = 9


async def rounds(load, clients, count=ROUNDS):
    """For each client, the results by figure. Hosts take turns, so that noise falls on all."""
    results = [defaultdict(list) for _ in clients]
    for _ in range(count):
        for client, result in zip(clients, results, strict=True):
            for figure, value in (await load(client)).items():
                result[figure].append(value)
    return results


@contextlib.asynccontextmanager
async def without_pauses():
    """Or the client's own garbage collection would count as the host's delay."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


async def warm_up(clients):
    for client in clients:
        await together(client, 10, deltas=10)


@without_pauses()
async def together(client, turns, **script):
    cpu_s, began = client.server.cpu_s, time.monotonic()
    readings = await asyncio.gather(*(client.turn(Script(**script)) for _ in range(turns)))
    deltas = turns * script["deltas"]
    return {
        "deltas/s": deltas / (time.monotonic() - began),
        "cpu_us": (client.server.cpu_s - cpu_s) * 1e6 / deltas,
        "first_ms": statistics.median(each.first_delta_s for each in readings) * 1000,
        "events": statistics.mean(len(each.deltas) for each in readings),
    }


async def connected_first(client, turns, **script):
    """Pools drop idle connections after different times, so each host first opens its own again."""
    await together(client, turns, deltas=2, gap_ms=200)
    await asyncio.sleep(0.2)
    return await together(client, turns, **script)


async def unpaced(client):
    return await connected_first(client, 50, deltas=500)


async def paced(client):
    return await connected_first(client, 100, deltas=50, gap_ms=20)


async def lone_turn(client):
    await asyncio.sleep(0.02)
    return await together(client, 1, deltas=2, gap_ms=20)


@without_pauses()
async def crowd(client, turns=1000, deltas=100, ramp_s=4):
    """Turns at 5 deltas/s. They start over `ramp_s`, and all run together for the rest."""

    async def turn(n):
        await asyncio.sleep(n * ramp_s / turns)
        return await client.turn(Script(deltas, gap_ms=200, stamped=True))

    cpu_s, began, memory_mb = client.server.cpu_s, time.monotonic(), 0
    running = asyncio.gather(*map(turn, range(turns)))
    while not running.done():
        memory_mb = max(memory_mb, client.server.memory_mb)
        await asyncio.wait([running], timeout=0.25)
    delays_ms = [delay for reading in running.result() for delay in reading.delays_ms]
    return {
        "deltas/s": turns * deltas / (time.monotonic() - began),
        "cpu_us": (client.server.cpu_s - cpu_s) * 1e6 / (turns * deltas),
        "memory_mb": memory_mb,
        "p50_ms": statistics.median(delays_ms),
        "p99_ms": percentile(delays_ms, 99),
    }


async def stalled_turns(client, count):
    """Turns that have shown half of their answer. A second model call will say all of it."""

    async def stall():
        reading = await client.start(Script(20, gap_ms=200, fault="stall"))
        return await client.follow(reading, until=reading.has_half)

    return await asyncio.gather(*(stall() for _ in range(count)))


async def restart(client, upstream, count):
    """Kills the host under `count` turns. Gives the seconds from readiness until all continue."""
    readings = await stalled_turns(client, count)
    calls = await model_calls(upstream)
    client.server.kill()
    await client.server.start()
    ready = time.monotonic()
    await until_model_calls(upstream, calls + count)
    continued_s = time.monotonic() - ready
    await finish(client, readings)
    return {"continued_s": continued_s, "start_s": client.server.start_s}


async def finish(client, readings):
    for reading in await asyncio.gather(*map(client.follow, readings)):
        reading.check()


async def model_calls(upstream):
    async with Client(upstream) as client:
        return await client.get("/calls")


async def until_model_calls(upstream, count):
    async with asyncio.timeout(PATIENCE_S):
        while await model_calls(upstream) < count:
            await asyncio.sleep(0.01)
