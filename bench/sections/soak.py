"""One long-lived host under a light load, full of faults. Its memory should stay flat."""

import asyncio
import contextlib
import random
import socket
import statistics
import time
from collections import Counter

from bench import report, servers
from bench.client import Client, Reading
from bench.script import Script

CLIENTS = 6
PAUSE_S = 1.2
SAMPLES = 120
LONG_ANSWER_DELTAS = 250_000  # its stream has the text five times: over 6 MB


def paced(**fields):
    return Script(20, gap_ms=20, **fields)


async def conversation(client):
    previous = None
    for _ in range(3):
        previous = (await client.turn(Script(200), previous_response_id=previous)).response["id"]


async def provider_fault(client):
    await client.turn(paced(fault=random.choice(["drop", "end_early"])))


async def cut_arguments(client):
    await client.turn(paced(tool="pay", fault="cut_arguments"))


async def tool_error(client):
    await client.turn(paced(tool="refuse"))


async def retry(client):
    script = random.choice([paced(fault="error"), paced(tool="explode")])
    reading = await client.stream(Reading(script))
    reading.expect("failed")
    await client.post(f"/responses/{reading.response['id']}/retry")
    (await client.follow(reading)).check()


async def cancel(client):
    reading = await client.start(paced(fault="stall"))
    await asyncio.sleep(0.1)
    await client.post(f"/responses/{reading.response['id']}/cancel")
    (await client.follow(reading)).expect("cancelled")


async def steer(client):
    reading = await client.start(paced(fault="stall"))
    await asyncio.sleep(0.1)
    await client.turn(paced(), previous_response_id=reading.response["id"], if_busy="steer")
    (await client.follow(reading)).expect("incomplete")


async def dropped_reader(client):
    reading = await client.start(paced())
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(client.follow(reading), 0.15)
    (await client.follow(reading)).check()


async def stalled_reader(client):
    """Asks for more than the sockets can hold, and reads none of it."""
    (turn,) = (await client.get("/responses?order=asc&limit=1"))["data"]
    host, port = client.server.url.removeprefix("http://").split(":")
    with socket.socket() as reader:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        reader.connect((host, int(port)))
        path = f"/responses/{turn['id']}?stream=true"
        reader.sendall(f"GET {path} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n".encode())
        await client.turn(paced())
        await asyncio.sleep(3)


CASES = [conversation, provider_fault, cut_arguments, tool_error, retry, cancel, steer]
CASES = [*CASES, dropped_reader] * 4 + [stalled_reader]


async def keep_busy(client, tally):
    while True:
        case = random.choice(CASES)
        await case(client)
        tally[case.__name__.replace("_", " ")] += 1
        await asyncio.sleep(random.uniform(0, 2 * PAUSE_S))


async def run(upstream, minutes):
    tally, samples = Counter(), []
    async with servers.outlast(upstream) as host, Client(host) as client:
        await client.turn(Script(LONG_ANSWER_DELTAS))  # the first turn, for stalled readers
        began = time.monotonic()
        async with asyncio.TaskGroup() as group:
            clients = [group.create_task(keep_busy(client, tally)) for _ in range(CLIENTS)]
            for n in range(1, SAMPLES + 1):
                await asyncio.sleep(began + n * minutes * 60 / SAMPLES - time.monotonic())
                samples.append((n * minutes / SAMPLES, host.memory_mb))
                if n % (SAMPLES // 12) == 0:
                    print(
                        f"- minute {samples[-1][0]:g}: {host.memory_mb:.1f} MB, "
                        f"{host.process.num_fds()} open files, {tally.total():,} cases",
                        flush=True,
                    )
            for task in clients:
                task.cancel()
        load = host.cpu_s / (minutes * 60)
    print(f"\nThe host used {load:.1%} of a core.\n")
    report.table(("Case", "Runs"), sorted(tally.items()))
    # Caches and the allocator's pools fill during the first half.
    slope = statistics.linear_regression(*zip(*samples[SAMPLES // 2 :], strict=True)).slope
    report.targets(report.target("Memory's trend, second half", slope * 60, "<", 5, " MB/h"))
