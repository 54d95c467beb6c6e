"""`outlast keys`, on a database alone and through the host that owns it."""

import asyncio
import json
import stat
from pathlib import Path

from outlast.host import admin
from outlast.host.keys import create_key, list_keys, new_secret
from outlast.server.keyring import Keyring
from outlast.testing import HostProcess
from tests.server.served import serve


def test_keys_are_created_listed_and_revoked(outlast, database):
    outlast.env["OUTLAST_DATABASE"] = database
    mine = outlast("keys", "create").stdout.strip()
    outlast("keys", "create", "--owner", "acme")
    words = ["--owner", "staff", "--name", "Sam", "--permissions", "approve, all_owners", "--json"]
    sams = json.loads(outlast("keys", "create", *words).stdout)
    assert outlast("keys", "revoke", sams["id"]).returncode == 0

    listed = outlast("keys", "list", "--json").stdout
    assert [(k["owner"], k["permissions"], bool(k["revoked_at"])) for k in json.loads(listed)] == [
        ("local", ["chat", "approve", "resolve", "override", "all_owners"], False),
        ("acme", ["chat"], False),
        ("staff", ["approve", "all_owners"], True),
    ]
    assert mine.startswith("outlast_sk_")
    assert mine not in listed + repr(asyncio.run(list_keys(database)))


def test_mistakes_are_refused_and_create_nothing(outlast, tmp_path):
    for words, cause in [
        (["list"], "There is no database outlast.db"),
        (["create", "--permissions", "admin"], "Choose from"),
        (["create", "--owner", " "], "An owner must be"),
        (["create", "--tenant", ""], "A tenant must be"),
        (["create", "--agents", ","], "at least one name"),
    ]:
        done = outlast("keys", *words)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert not list(tmp_path.glob("*.db"))
    secret = outlast("keys", "create").stdout.strip()
    done = outlast("keys", "revoke", secret)
    assert (done.returncode, secret in done.stderr) == (2, False)


async def test_a_host_takes_its_socket_back_from_a_successor_that_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(admin, "LOOK_EVERY_S", 0.01)
    database = str(tmp_path / "outlast.db")
    async with serve(database) as http:
        store = http.host._running.env.store
        async with admin.listening(database, store, Keyring(store)):
            key, _ = await create_key(database)
        assert await list_keys(database) == [key]


def test_commands_go_through_the_host_also_by_a_long_path_and_after_a_crash(outlast, agent_file):
    database = agent_file.parent / ("a long name " * 12) / "my turns.db"
    database.parent.mkdir()
    outlast.env["OUTLAST_DATABASE"] = str(database)
    with HostProcess(agent_file, database=database, env=outlast.env) as host:
        host.kill()
        host.start()
        key = json.loads(outlast("keys", "create", "--json").stdout)
        assert stat.S_IMODE(Path(f"{database}.admin").stat().st_mode) == 0o700
        listing = ("responses", "list", "--endpoint", host.url, "--api-key", key["secret"])
        assert outlast(*listing).returncode == 0
        outlast("keys", "revoke", key["id"])
        assert "revoked" in outlast(*listing).stderr
        host.stop()
    for path in database.parent.iterdir():
        assert key["secret"].encode() not in path.read_bytes()


async def test_simultaneous_and_repeated_creations_each_count_once(database):
    secrets = [new_secret() for _ in range(3)]
    await asyncio.gather(*(create_key(database, secret=secret) for secret in secrets * 2))
    assert len(await list_keys(database)) == 3
    async with serve(database) as http:
        assert [(await http("GET", "/v1/me", secret)).status for secret in secrets] == [200] * 3
