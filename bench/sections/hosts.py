"""Outlast against Azure's server and a bare relay."""

import asyncio
import time
from statistics import median

from bench import loads, peers, servers
from bench.client import Reading, connected
from bench.report import ratios, spread, table, target, targets
from bench.script import Script

NAMES = (
    *("Outlast, SQLite", "Outlast, PostgreSQL", "Azure, file store", "Azure, no store", "Relay"),
    *("Azure, file store, merging", "Azure, no store, merging"),
)
SQLITE, POSTGRES, AZURE, AZURE_BARE, RELAY, MERGING, MERGING_BARE = range(7)
REPLAYED_DELTAS = 1000


async def run(upstream):
    with servers.postgres() as cluster:
        async with connected(
            servers.outlast(upstream),
            servers.outlast(upstream, cluster.create_database()),
            peers.azure(upstream, stores=True),
            peers.azure(upstream, stores=False),
            peers.relay(upstream),
            peers.azure(upstream, stores=True, merges=True),
            peers.azure(upstream, stores=False, merges=True),
        ) as clients:
            await loads.warm_up(clients)
            plain = clients[:MERGING]  # only the unpaced load has deltas to merge
            targets(*await one_turn(plain), *await paced(plain), *await unpaced(clients))


async def unpaced(clients):
    columns = {"deltas/s": "Deltas/s", "cpu_us": "CPU per delta, µs", "events": "Events per turn"}
    rate, _, _ = show("Unpaced", columns, await loads.rounds(loads.unpaced, clients, 5))
    print(
        f"With a handler that merges deltas as Outlast does, Outlast's rate over Azure's is "
        f"{spread(ratios(rate, SQLITE, MERGING))} with its store, and "
        f"{spread(ratios(rate, SQLITE, MERGING_BARE))} with none.\n"
    )
    return [
        target("Unpaced rate over Azure with its store", ratios(rate, SQLITE, AZURE), "≥", 30),
        target("Unpaced rate over Azure with none", ratios(rate, SQLITE, AZURE_BARE), "≥", 5),
        target("Unpaced rate, PostgreSQL over SQLite", ratios(rate, POSTGRES, SQLITE), "≥", 0.5),
    ]


async def paced(clients):
    columns = {"cpu_us": "CPU per delta, µs", "first_ms": "First delta, ms"}
    columns["events"] = "Events per turn"
    cpu, first, _ = show("Paced", columns, await loads.rounds(loads.paced, clients))
    return [
        target("Paced CPU per delta over the relay", ratios(cpu, SQLITE, RELAY), "≤", 2),
        target("Paced first delta over the relay", ratios(first, SQLITE, RELAY), "≤", 3),
        target("Paced first delta, Azure's over Outlast's", ratios(first, AZURE, SQLITE), "≥", 8),
    ]


async def one_turn(clients):
    results = await loads.rounds(loads.lone_turn, clients, 31)
    (first,) = show("One turn", {"first_ms": "First delta, ms"}, results)
    (rate,) = show("Replay", {"deltas/s": "Deltas/s"}, await replays(clients[:AZURE_BARE]))
    later_ms = median(first[SQLITE]) - median(first[RELAY])
    return [
        target("One turn's first delta, after the relay's", later_ms, "≤", 5, " ms"),
        target("Replay rate over Azure", ratios(rate, SQLITE, AZURE), "≥", 5),
    ]


def show(load, columns, results):
    """Prints a row for each host. For each column, gives the hosts' results."""
    rows = [
        (NAMES[n], *(spread(result[figure]) for figure in columns))
        for n, result in enumerate(results)
    ]
    table((load, *columns.values()), rows)
    return [[result[figure] for result in results] for figure in columns]


async def replays(clients):
    """The turns are paced, so that their deltas are stored one by one."""
    turns = [client.turn(Script(REPLAYED_DELTAS, gap_ms=15)) for client in clients]
    turns = dict(zip(clients, await asyncio.gather(*turns), strict=True))

    async def replay(client):
        turn = turns[client]
        reading = await client.follow(Reading(turn.script, response=turn.response))
        rate = REPLAYED_DELTAS / (time.monotonic() - reading.began)
        reading.check()
        return {"deltas/s": rate}

    return await loads.rounds(replay, clients, 9)
