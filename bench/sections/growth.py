"""Costs at the usual size, and at ten times that. Each size has a host, and they take turns."""

import asyncio
import contextlib
import sqlite3
import time
from functools import partial
from statistics import median

from bench import loads, servers
from bench.client import WrongAnswer, connected
from bench.report import number, ratios, spread, table, verdict
from bench.script import Script

FLAT = 1.5  # at ten times the size, a cost may be this many times as high
TURN_DELTAS = 50

# Copies of the first turn, each in its own conversation, under ids that sort before real ones.
SEED = """
    CREATE TEMP TABLE copies AS
    WITH RECURSIVE counted (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < {count}),
    padded AS (SELECT n, substr(CAST(1000000000000 + n AS text), 2) AS digits FROM counted)
    SELECT n, 'resp_00000000000000' || digits AS turn_id, 'conv_00000000000000' || digits AS its
    FROM padded;

    INSERT INTO conversations
        (id, owner, version, updated_at, phase, head, named, hidden, stopping, record)
    SELECT its, owner, version, n, phase, turn_id, named, hidden, stopping, record
    FROM conversations CROSS JOIN copies WHERE head = (SELECT id FROM turns WHERE number = 1);

    INSERT INTO turns
        (id, conversation_id, owner, agent, format, created_at, status, ended_at, hidden)
    SELECT turn_id, its, owner, agent, format, n, status, n, hidden
    FROM turns CROSS JOIN copies WHERE number = 1;

    INSERT INTO events SELECT number, position, events.token, body
    FROM copies CROSS JOIN turns CROSS JOIN events WHERE id = turn_id AND turn = 1;
"""


async def run(upstream):
    rows = []
    for measure in (long_turn, long_conversation, partial(many_turns, upstream, seed_sqlite)):
        rows += await compare(measure, servers.outlast(upstream), servers.outlast(upstream))
    show("SQLite", rows)
    with servers.postgres() as cluster:
        urls = [cluster.create_database() for _ in range(2)]
        hosts = {servers.outlast(upstream, url): url for url in urls}

        def seed_postgres(host, script):
            cluster.sql(script, hosts[host])
            cluster.sql("CHECKPOINT")

        show("PostgreSQL", await compare(partial(many_turns, upstream, seed_postgres), *hosts))


async def compare(measure, *hosts):
    rows = []
    async with connected(*hosts) as clients:
        await loads.warm_up(clients)
        for usual, large in await measure(*clients):
            for figure in usual:
                growth = ratios([usual[figure], large[figure]], 1, 0)
                shown = (number(median(each[figure])) for each in (usual, large))
                rows.append((figure, *shown, spread(growth), verdict(median(growth) <= FLAT)))
    return rows


def show(store, rows):
    table((store, "Usual", "Ten times", f"Ratio (target ≤ {FLAT})", ""), rows)


async def long_turn(usual, large):
    async def costs(client):
        deltas, before = 5000 if client is usual else 50_000, stored_bytes(client.server)
        turn = await loads.together(client, 1, deltas=deltas, gap_ms=0.5)
        return {
            "5,000 deltas in a turn: CPU per delta, µs": turn["cpu_us"],
            "… bytes stored per delta": (stored_bytes(client.server) - before) / deltas,
        }

    return [await loads.rounds(costs, [usual, large], 1)]


async def long_conversation(usual, large):
    conversations = {each: (await each.post("/conversations"))["id"] for each in (usual, large)}

    async def turns(client, count, gap_ms):
        scripts = (Script(TURN_DELTAS, gap_ms=gap_ms) for _ in range(count))
        return [await client.turn(each, conversation=conversations[client]) for each in scripts]

    async def costs(client, count=8):
        host, deltas = client.server, count * TURN_DELTAS
        cpu_s, before = host.cpu_s, stored_bytes(host)
        readings = await turns(client, count, gap_ms=20)
        return {
            "100 turns in a conversation: CPU per delta, µs": (host.cpu_s - cpu_s) * 1e6 / deltas,
            "… bytes stored per delta": (stored_bytes(host) - before) / deltas,
            "… first delta, ms": median(each.first_delta_s for each in readings) * 1000,
        }

    await asyncio.gather(turns(usual, 88, gap_ms=0), turns(large, 988, gap_ms=0))
    return [await loads.rounds(costs, [usual, large], 3)]


async def many_turns(upstream, seed, usual, large):
    counts = {usual: 100_000, large: 1_000_000}
    for client, count in counts.items():
        client.server.kill()
        seed(client.server, SEED.format(count=count))
        await client.server.start()

    async def writing(client):
        killed = await loads.restart(client, upstream, 100)
        return {
            "100,000 stored turns: CPU per paced delta, µs": (await loads.paced(client))["cpu_us"],
            "… start to readiness, s": killed["start_s"],
            "… until 100 killed turns continue, s": killed["continued_s"],
        }

    async def listing(client):
        middle = f"{counts[client] // 2:026}"
        return {
            "… a page of turns, ms": await page_ms(client, f"/responses?after=resp_{middle}"),
            "… of conversations, ms": await page_ms(client, f"/conversations?after=conv_{middle}"),
        }

    return [await loads.rounds(writing, counts, 3), await loads.rounds(listing, counts, 51)]


async def page_ms(client, path):
    began = time.monotonic()
    page = await client.get(path)
    if len(page["data"]) != 20:
        raise WrongAnswer(f"{path} gave {len(page['data'])} entries.")
    return (time.monotonic() - began) * 1000


def seed_sqlite(host, script):
    with contextlib.closing(sqlite3.connect(host.folder / "outlast.db")) as database:
        database.executescript(script)


def stored_bytes(host):
    uri = f"{(host.folder / 'outlast.db').as_uri()}?mode=ro"
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return database.execute(query).fetchone()[0]
