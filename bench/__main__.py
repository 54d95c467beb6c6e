"""Measures Outlast and its peers, and prints the tables of docs/performance.md."""

import argparse
import os
import resource
import signal
import sys
import time
from functools import partial

import uvloop

from bench import isolation, peers, servers
from bench.sections import (
    capacity,
    compaction,
    faults,
    frameworks,
    growth,
    hosts,
    neighbours,
    parked,
    redeploy,
    replicas,
    restart,
    slow_disk,
    soak,
    workflows,
)

SECTIONS = {
    "hosts": hosts.run,
    "slow-disk": slow_disk.run,
    "capacity": capacity.run,
    "restart": restart.run,
    "redeploy": redeploy.run,
    "growth": growth.run,
    "replicas": replicas.run,
    "faults": faults.run,
    "neighbours": neighbours.run,
    "parked": parked.run,
    "workflows": workflows.run,
    "compaction": compaction.run,
    "frameworks": frameworks.run,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    choices = f"{', '.join(SECTIONS)} or soak"
    parser.add_argument("section", nargs="*", help=f"{choices}; by default, all but soak")
    parser.add_argument("--minutes", type=float, default=60, help="the length of the soak")
    options = parser.parse_args()
    sections = SECTIONS | {"soak": partial(soak.run, minutes=options.minutes)}
    names = options.section or list(SECTIONS)
    if unknown := set(names) - set(sections):
        parser.error(f"There is no section named {min(unknown)!r}. Choose from {choices}.")
    if not options.minutes > 0:
        parser.error("--minutes must be above 0.")

    if not isolation.is_inside() and {"hosts", "faults", "workflows"} & set(names):
        peers.install()
    isolation.enter()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # to stop servers
    for name in names:
        print(f"## {name}\n", flush=True)
        began = time.monotonic()
        uvloop.run(measure(sections[name]))
        took_s, load = time.monotonic() - began, os.getloadavg()[0]
        print(f"That took {took_s:.0f} s. Load average: {load:.1f}.\n", flush=True)


async def measure(section):
    async with servers.upstream() as upstream:
        await section(upstream)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
