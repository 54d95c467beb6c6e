"""Looking after what is stored: backups, retention, and the folder for workspaces."""

import asyncio
import re
import shutil
import subprocess

import openai
import pytest

from outlast import Host, Refusal
from outlast.host import Settings, SetupError
from outlast.host.folders import MARKER
from outlast.host.keys import create_key
from outlast.testing import Gate, HostProcess, ScriptedProvider, until
from tests.server.served import agent_with, serve


def host_on(database, workspaces):
    settings = Settings(database=database, workspaces=workspaces)
    return Host([agent_with(workspace=True)], settings=settings)


async def start_and_stop(host):
    async with host:
        pass


async def test_on_postgres_workspaces_need_a_folder_to_be_named(postgres_url):
    with pytest.raises(SetupError, match="Set OUTLAST_WORKSPACES"):
        await start_and_stop(host_on(postgres_url, None))


async def test_a_replica_with_a_folder_of_its_own_is_refused(postgres_url, tmp_path):
    await asyncio.gather(*(start_and_stop(host_on(postgres_url, tmp_path / "a")) for _ in range(3)))
    with pytest.raises(SetupError, match="Mount that one") as raised:
        await start_and_stop(host_on(postgres_url, tmp_path / "b"))
    (tmp_path / "b" / MARKER).write_text(re.search(r"write (\S+) into", str(raised.value))[1])
    await start_and_stop(host_on(postgres_url, tmp_path / "b"))


async def test_another_databases_folder_is_refused_and_left_whole(tmp_path):
    async with host_on(str(tmp_path / "one.db"), tmp_path / "files") as host:
        turn = await host.start("shop", "Hi")
        await turn.result()
    with pytest.raises(SetupError, match="belong to another database"):
        await start_and_stop(host_on(str(tmp_path / "two.db"), tmp_path / "files"))
    assert list((tmp_path / "files").glob(f"*/{turn.conversation_id}"))


async def test_retention_is_off_until_it_is_set(database):
    async with serve(database) as http:
        turn = (await http.create()).json["id"]
    async with serve(database) as http:
        await http.create()
        assert (await (await http.host.turn(turn)).result()).status == "completed"
    async with serve(database, retention_s=0.001) as http:

        async def gone():
            try:
                await http.host.turn(turn)
            except Refusal:
                return True

        await until(gone)


async def test_a_host_that_has_handed_over_leaves_retention_to_its_successor(database):
    async with serve(database, retention_s=60) as http:
        turn, runtime = (await http.create()).json["id"], http.host._running
        await runtime.hand_over()
        later = runtime.env.now() + 120_000
        runtime.env.now = lambda: later
        await runtime._housekeeping._sweep()
        assert await http.host.turn(turn)


def restored_copy(database, request, tmp_path):
    """By hand, so that nothing is held."""
    if not database.startswith("postgresql:"):
        if not shutil.which("sqlite3"):
            pytest.skip("needs sqlite3 (Debian package: sqlite3)")
        command = ["sqlite3", "-readonly", database, "VACUUM INTO 'backup.db'"]
        subprocess.run(command, cwd=tmp_path, check=True)
        return str(tmp_path / "backup.db")
    cluster = request.getfixturevalue("postgres_cluster")
    url, dump = cluster.create_database(), tmp_path / "backup.dump"
    subprocess.run([cluster.binaries / "pg_dump", "-Fc", "-f", dump, database], check=True)
    subprocess.run([cluster.binaries / "pg_restore", "--no-owner", "-d", url, dump], check=True)
    return url


async def test_a_backup_of_a_running_host_restores_its_keys_streams_and_unfinished_turns(
    database, agent_file, request, tmp_path
):
    _, key = await create_key(database)
    gate = Gate()
    with (
        ScriptedProvider(["First.", ["Sec", gate, "ond."]]) as provider,
        HostProcess(agent_file, database=database, env=provider.env) as host,
        openai.OpenAI(base_url=host.url, api_key=key) as client,
    ):
        finished = client.responses.create(input="One").id
        unfinished = client.responses.create(input="Two", background=True).id
        gate.wait_until_reached()
        replay = [e.to_dict() for e in client.responses.retrieve(finished, stream=True)]
        copy = restored_copy(database, request, tmp_path)

    async with serve(copy, agent_with(["Second."])) as http:
        assert (await http("GET", "/v1/me")).status == 401
        async with openai.AsyncOpenAI(base_url=f"{http.url}/v1", api_key=key) as client:
            stream = await client.responses.retrieve(finished, stream=True)
            assert [event.to_dict() async for event in stream] == replay
        assert (await (await http.host.turn(unfinished)).result()).output_text == "Second."
