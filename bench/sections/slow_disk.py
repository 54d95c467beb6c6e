"""The same loads, with 5 ms added to every sync."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from unittest.mock import patch

from bench import loads, servers
from bench.client import connected
from bench.report import ratios, spread, table, target, targets

NAMES = ("SQLite", "SQLite, slow", "PostgreSQL", "PostgreSQL, slow")


def build_shim(folder):
    folder.chmod(0o755)  # PostgreSQL may run as another user
    source, shim = servers.ROOT / "bench" / "slow_sync.c", folder / "slow_sync.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, source], check=True)
    return {"LD_PRELOAD": str(shim)}


def check_slowed(lone):
    """A library that failed to load would pass every target."""
    first_ms = [median(each["first_ms"]) for each in lone]
    for n in (1, 3):
        if first_ms[n] < first_ms[n - 1] + 5:
            sys.exit(f"The syncs of {NAMES[n - 1]} were not slowed. Does LD_PRELOAD work here?")


async def run(upstream):
    with ExitStack() as exits:
        slow = build_shim(Path(exits.enter_context(tempfile.TemporaryDirectory())))
        cluster = exits.enter_context(servers.postgres())
        with patch.dict(os.environ, slow):
            slow_cluster = exits.enter_context(servers.postgres())
        async with connected(
            servers.outlast(upstream),
            servers.outlast(upstream, env=slow),
            servers.outlast(upstream, cluster.create_database()),
            servers.outlast(upstream, slow_cluster.create_database()),
        ) as clients:
            await loads.warm_up(clients)
            lone = await loads.rounds(loads.lone_turn, clients, 15)
            check_slowed(lone)
            unpaced = await loads.rounds(loads.unpaced, clients, 9)
            paced = await loads.rounds(loads.paced, clients, 3)
            crowds = [await loads.crowd(client) for client in clients[1::2]]

    rate, paced_rate = ([each["deltas/s"] for each in load] for load in (unpaced, paced))
    columns = (rate, paced_rate, *([each["first_ms"] for each in load] for load in (paced, lone)))
    table(
        (
            "Store",
            "Unpaced, deltas/s",
            "Paced, deltas/s",
            "Paced first delta, ms",
            "Alone, ms",
        ),
        [(name, *(spread(column[n]) for column in columns)) for n, name in enumerate(NAMES)],
    )
    rows = []
    for n, crowd in zip((0, 2), crowds, strict=True):
        rows += [
            target(f"{NAMES[n]}: unpaced rate, slow over fast", ratios(rate, n + 1, n), "≥", 0.8),
            target(f"{NAMES[n]}: paced rate", ratios(paced_rate, n + 1, n), "≥", 0.8),
            target(f"{NAMES[n]}: 1,000 turns, p99 delay", crowd["p99_ms"], "<", 250, " ms"),
        ]
    targets(*rows)
