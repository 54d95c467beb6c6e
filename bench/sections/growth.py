"""Costs at the usual size, and at ten times that, on SQLite."""

import contextlib
import sqlite3
import time
from statistics import median

from bench import loads, servers
from bench.client import WrongAnswer, connected
from bench.report import number, table, verdict
from bench.script import Script

FLAT = 1.5  # at ten times the size, a cost may be this many times as high
TURN_DELTAS = 20
MEASURED_TURNS = 50

# Copies of the first turn, each in its own conversation, under ids that sort before real ones.
SEED = """
    CREATE TEMP TABLE copies AS
    WITH RECURSIVE each (n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM each WHERE n < {last})
    SELECT n, printf('resp_%026d', n) AS turn_id, printf('conv_%026d', n) AS its FROM each;

    INSERT INTO conversations
        (id, owner, version, updated_at, phase, head, named, hidden, stopping, record)
    SELECT its, owner, version, n, phase, turn_id, named, hidden, stopping, record
    FROM conversations CROSS JOIN copies WHERE head = (SELECT id FROM turns WHERE number = 1);

    INSERT INTO turns
        (id, conversation_id, owner, agent, format, created_at, status, ended_at, hidden)
    SELECT turn_id, its, owner, agent, format, n, status, n, hidden
    FROM turns CROSS JOIN copies WHERE number = 1;

    INSERT INTO events SELECT number, position, events.token, body
    FROM copies CROSS JOIN turns ON id = turn_id CROSS JOIN events ON turn = 1;
"""


async def run(upstream):
    rows = []
    for measure in (long_turn, long_conversation, many_turns):
        async with connected(servers.outlast(upstream)) as (client,):
            await loads.warm_up([client])
            usual, large = await measure(client, upstream)
        for figure, value in usual.items():
            ratio = large[figure] / value
            shown = map(number, (value, large[figure], ratio))
            rows.append((figure, *shown, verdict(ratio <= FLAT)))
    table(("Figure", "Usual", "Ten times", f"Ratio (target ≤ {FLAT})", ""), rows)


async def long_turn(client, upstream):
    async def costs(deltas):
        before = stored_bytes(client.server)
        turn = await loads.together(client, 1, deltas=deltas, gap_ms=0.5)
        return {
            "5,000 deltas in a turn: CPU per delta, µs": turn["cpu_us"],
            "… bytes stored per delta": (stored_bytes(client.server) - before) / deltas,
        }

    return await costs(5000), await costs(50_000)


async def long_conversation(client, upstream):
    host, conversation = client.server, (await client.post("/conversations"))["id"]

    async def turns(count):
        script = {"deltas": TURN_DELTAS, "gap_ms": 1}
        return [
            await client.turn(Script(**script), conversation=conversation) for _ in range(count)
        ]

    async def costs(more_turns):
        await turns(more_turns - MEASURED_TURNS)
        cpu_s, before, deltas = host.cpu_s, stored_bytes(host), MEASURED_TURNS * TURN_DELTAS
        readings = await turns(MEASURED_TURNS)
        return {
            "100 turns in a conversation: CPU per delta, µs": (host.cpu_s - cpu_s) * 1e6 / deltas,
            "… first delta, ms": median(each.first_delta_s for each in readings) * 1000,
            "… bytes stored per delta": (stored_bytes(host) - before) / deltas,
        }

    return await costs(100), await costs(900)


async def many_turns(client, upstream):
    host = client.server

    async def costs(first, last):
        host.kill()
        with contextlib.closing(sqlite3.connect(host.folder / "outlast.db")) as database:
            database.executescript(SEED.format(first=first, last=last))
        await host.start()
        (killed,) = await loads.rounds(lambda c: loads.restart(c, upstream, 100), [client], 3)
        (paced,) = await loads.rounds(loads.paced, [client], 3)
        middle = f"{last // 2:026}"
        return {
            "100,000 stored turns: CPU per paced delta, µs": median(paced["cpu_us"]),
            "… start to readiness, s": median(killed["start_s"]),
            "… until 100 killed turns continue, s": median(killed["continued_s"]),
            "… a page of turns, ms": await page_ms(client, f"/responses?after=resp_{middle}"),
            "… of conversations, ms": await page_ms(client, f"/conversations?after=conv_{middle}"),
        }

    return await costs(1, 100_000), await costs(100_001, 1_000_000)


async def page_ms(client, path):
    times = []
    for _ in range(51):
        began = time.monotonic()
        page = await client.get(path)
        times.append((time.monotonic() - began) * 1000)
        if len(page["data"]) != 20:
            raise WrongAnswer(f"{path} gave {len(page['data'])} entries.")
    return median(times)


def stored_bytes(host):
    uri = f"{(host.folder / 'outlast.db').as_uri()}?mode=ro"
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return database.execute(query).fetchone()[0]
