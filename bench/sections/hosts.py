"""Outlast against Azure's server and a bare relay."""

import asyncio
import time
from statistics import median

from bench import loads, peers, servers
from bench.client import Reading, connected
from bench.report import ratios, spread, table, target, targets
from bench.script import Script

NAMES = ("Outlast, SQLite", "Outlast, PostgreSQL", "Azure, file store", "Azure, no store", "Relay")
SQLITE, POSTGRES, AZURE, AZURE_BARE, RELAY = range(5)
REPLAYED_DELTAS = 1000


async def run(upstream):
    with servers.postgres() as cluster:
        async with connected(
            servers.outlast(upstream),
            servers.outlast(upstream, cluster.create_database()),
            peers.azure(upstream, stores=True),
            peers.azure(upstream, stores=False),
            peers.relay(upstream),
        ) as clients:
            await loads.warm_up(clients)
            lone = await loads.rounds(loads.lone_turn, clients, 31)
            replays = await replay_rates(clients[:AZURE_BARE])
            paced = await loads.rounds(loads.paced, clients)
            unpaced = await loads.rounds(loads.unpaced, clients, 3)

    rate, cpu = ([each[figure] for each in unpaced] for figure in ("deltas/s", "cpu_us"))
    table(
        ("Unpaced", "Deltas/s", "CPU per delta, µs", "Text events per turn"),
        [
            (name, spread(rate[n]), spread(cpu[n]), spread(unpaced[n]["events"]))
            for n, name in enumerate(NAMES)
        ],
    )
    cpu, first = ([each[figure] for each in paced] for figure in ("cpu_us", "first_ms"))
    table(
        ("Paced", "CPU per delta, µs", "First delta, ms", "Text events per turn"),
        [
            (name, spread(cpu[n]), spread(first[n]), spread(paced[n]["events"]))
            for n, name in enumerate(NAMES)
        ],
    )
    alone = [each["first_ms"] for each in lone]
    table(
        ("One turn", "First delta, ms", "Replay, deltas/s"),
        zip(NAMES, map(spread, alone), [*map(spread, replays), "", ""], strict=True),
    )
    later_ms = median(alone[SQLITE]) - median(alone[RELAY])
    targets(
        target("Unpaced rate over Azure with its store", ratios(rate, SQLITE, AZURE), "≥", 30),
        target("Unpaced rate over Azure with none", ratios(rate, SQLITE, AZURE_BARE), "≥", 5),
        target("Unpaced rate, PostgreSQL over SQLite", ratios(rate, POSTGRES, SQLITE), "≥", 0.5),
        target("Paced CPU per delta over the relay", ratios(cpu, SQLITE, RELAY), "≤", 2),
        target("Paced first delta, Azure's over Outlast's", ratios(first, AZURE, SQLITE), "≥", 8),
        target("One turn's first delta, after the relay's", later_ms, "≤", 5, " ms"),
        target("Replay rate over Azure", ratios(replays, SQLITE, AZURE), "≥", 5),
    )


async def replay_rates(clients):
    """The turns are paced, so that their deltas are stored one by one."""
    turns = [client.turn(Script(REPLAYED_DELTAS, gap_ms=15)) for client in clients]
    turns = dict(zip(clients, await asyncio.gather(*turns), strict=True))

    async def replay(client):
        turn = turns[client]
        reading = await client.follow(Reading(turn.script, response=turn.response))
        rate = REPLAYED_DELTAS / (time.monotonic() - reading.began)
        reading.check()
        return {"deltas/s": rate}

    return [each["deltas/s"] for each in await loads.rounds(replay, clients, 9)]
