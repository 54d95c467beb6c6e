"""Two replicas on PostgreSQL, and what a commit costs the database."""

import asyncio
import operator
import re
import time
from statistics import median

import psutil

from bench import loads, servers
from bench.client import connected
from bench.report import number, percentile, table, target, targets
from bench.script import Script

TURNS = 100


async def run(upstream):
    with servers.postgres() as cluster:
        url = cluster.create_database()
        async with connected(*(servers.outlast(upstream, url) for _ in range(2))) as (one, other):
            await loads.warm_up([one, other])
            delays_ms = await delays_across(one, other)
            frozen_s = await takeover_s(one, other, upstream, psutil.Process.suspend)
            drained_s = await takeover_s(one, other, upstream, psutil.Process.terminate)
            killed_s = await takeover_s(one, other, upstream, psutil.Process.kill)
            costs = [await database_costs(one, cluster, turns) for turns in (100, 1000)]
    print(
        f"The p99 delay to another replica was {number(percentile(delays_ms, 99))} ms. A drained "
        f"replica's stalled turns continued {number(drained_s)} s after SIGTERM.\n"
    )
    targets(
        target("Median delay to a follower on another replica", median(delays_ms), "≤", 50, " ms"),
        target("A killed replica's 100 turns continue in", killed_s, "≤", 10, " s"),
        target("A frozen replica's", frozen_s, "≤", 10, " s"),
    )
    table(costs[0], [map(number, each.values()) for each in costs])


@loads.without_pauses()
async def delays_across(writer, reader):
    async def turn(n):
        await asyncio.sleep(n / TURNS)
        reading = await writer.start(Script(25, gap_ms=200, stamped=True))
        return (await reader.follow(reading)).check().delays_ms

    return [delay for each in await asyncio.gather(*map(turn, range(TURNS))) for delay in each]


async def takeover_s(victim, survivor, upstream, strike):
    readings = await loads.stalled_turns(victim, TURNS)
    calls, began = await loads.model_calls(upstream), time.monotonic()
    strike(victim.server.process)
    await loads.until_model_calls(upstream, calls + TURNS)
    took_s = time.monotonic() - began
    await loads.finish(survivor, readings)
    victim.server.kill()
    await victim.server.start()
    return took_s


async def database_costs(client, cluster, turns, deltas=75):
    server = psutil.Process(int((cluster.folder / "data/postmaster.pid").read_text().split()[0]))

    async def counters():
        async with client.http.get("/metrics") as reply:
            commits = re.search(r"^outlast_commit_seconds_count (.*)", await reply.text(), re.M)
        # The first four times include those of children that have exited.
        cpu_s = sum(sum(each.cpu_times()[:4]) for each in (server, *server.children()))
        log_bytes = cluster.sql("SELECT pg_current_wal_lsn() - '0/0'")
        return time.monotonic(), float(commits[1]), cpu_s, int(log_bytes)

    before = await counters()
    crowd = await loads.crowd(client, turns, deltas, ramp_s=2)
    took_s, commits, cpu_s, log_bytes = map(operator.sub, await counters(), before)
    return {
        "Turns at 5 deltas/s": turns,
        "Commits/s": commits / took_s,
        "Deltas per commit": turns * deltas / commits,
        "Database CPU per commit, µs": cpu_s * 1e6 / commits,
        "WAL per delta, bytes": log_bytes / (turns * deltas),
        "Replica CPU per delta, µs": crowd["cpu_us"],
        "p99 delay, ms": crowd["p99_ms"],
    }
