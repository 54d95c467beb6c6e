"""Starting, and starting again after `kill -9`."""

import subprocess
import sys
import time
from pathlib import Path

from bench import loads, servers
from bench.client import connected
from bench.report import target, targets
from bench.script import Script


async def run(upstream):
    async with connected(servers.outlast(upstream)) as (client,):
        host, starts_s = client.server, []
        for _ in range(loads.ROUNDS):
            host.kill()
            await host.start()
            starts_s.append(host.start_s)
        turn = await client.turn(Script(100))
        help_s = command_s(host, "--help")
        show_s = command_s(host, "responses", "show", turn.response["id"], "--endpoint", host.url)
        (killed,) = await loads.rounds(lambda c: loads.restart(c, upstream, 1000), [client], 3)
    targets(
        target("Start to readiness", starts_s, "<", 1, " s"),
        target("The same, after `kill -9` under 1,000 turns", killed["start_s"], "<", 1, " s"),
        target("From then until all 1,000 continue", killed["continued_s"], "<", 3, " s"),
        target("`outlast --help`", help_s, "<", 0.3, " s"),
        target("`outlast responses show`", show_s, "<", 0.3, " s"),
    )


def command_s(host, *words):
    command, times = [Path(sys.executable).with_name("outlast"), *words], []
    for _ in range(loads.ROUNDS):
        began = time.monotonic()
        subprocess.run(command, check=True, capture_output=True, cwd=host.folder, env=host.env)
        times.append(time.monotonic() - began)
    return times
