"""Two hosts of a deployment on one SQLite file. Its locks belong to processes, so we start one."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from outlast.store import StoreInUse, open_store

OTHER = """
import asyncio, sys, time
from outlast.store import open_store
from tests.store.records import running

async def main():
    wall_clock = time.time_ns
    time.time_ns = lambda: wall_clock() - 10**15  # which has stepped by days when the test opens it
    store = open_store(sys.argv[1], shared=True)
    await store.open()
    await store.commit([running("t")])
    await store.close()  # a tool's thread could still run
    print("open", flush=True)
    sys.stdin.read()

asyncio.run(main())
"""


@contextmanager
def other_host(file):
    command = [sys.executable, "-c", OTHER, file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"open\n"
            yield
        finally:
            process.kill()


async def test_a_host_is_sole_and_frees_leases_only_while_it_is_alone(tmp_path):
    store = open_store(tmp_path / "db", shared=True)
    with other_host(tmp_path / "db"):
        await store.open()
        assert not store.sole
        assert await store.claim(["shop"], 10, 1000) == []
    assert store.sole
    await store.close()

    await store.open()
    assert [lease.turn_id for lease in await store.claim(["shop"], 10, 1000)] == ["t"]
    await store.close()


@pytest.mark.parametrize("first_is_shared", [True, False])
async def test_only_a_deployments_hosts_share(tmp_path, first_is_shared):
    first = open_store(tmp_path / "db", shared=first_is_shared)
    await first.open()
    with pytest.raises(StoreInUse):
        await open_store(tmp_path / "db", shared=not first_is_shared).open()
    await first.close()
