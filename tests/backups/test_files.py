"""The backup's file, what a restore refuses and keeps, and workspaces."""

import asyncio
import gzip
import io
import os
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest

from outlast.host.backups import archive, restoring, saving
from outlast.host.backups.places import BackupError, Data
from outlast.host.keys import create_key, list_keys
from outlast.store import StoreError, StoreInUse, open_store, snapshots
from outlast.testing import Error, wait_until
from tests.server.served import agent_with, serve


def checkpoints(site, turn):
    path = f"/conversations/{turn['conversation']['id']}/checkpoints"
    return [each["id"] for each in site.http.get(path).raise_for_status().json()["data"]]


def files_of(site, turn):
    return site.workspaces / "v1" / turn["conversation"]["id"] / "files"


def write(site, text, after=None):
    place = {"conversation": after["conversation"]["id"]} if after else {}
    turn = site.run(f"write:{text}", model="writer", **place)
    wait_until(lambda: turn["id"] in checkpoints(site, turn))
    return turn


async def restore(file, data, folder):
    (scratch := folder / "scratch").mkdir()
    try:
        ready = await restoring.prepare(file, scratch)
        await restoring.put_in_place(ready, data, restoring.free_name(folder, "kept"))
    finally:
        shutil.rmtree(scratch)


def test_workspaces_come_back_as_the_database_knew_them_and_a_restore_can_be_undone(
    site, monkeypatch
):
    site.host.start()
    first, untouched = write(site, "one"), write(site, "other")
    odd = files_of(site, untouched)
    (odd / "link").symlink_to("../../outside/")
    (odd / "locked").mkdir()
    (odd / "locked" / os.fsdecode(b"\xff run")).touch(mode=0o755)
    (odd / "locked").chmod(0o500)
    os.mkfifo(odd / "pipe")
    later, take = [], snapshots.take

    async def take_and_go_on(*arguments):
        await take(*arguments)
        later.extend([write(site, "two", after=first), write(site, "new")])

    monkeypatch.setattr(snapshots, "take", take_and_go_on)
    backup = site.folder / "site.backup"
    saved = asyncio.run(saving.back_up(Data(site.database, site.workspaces), backup))
    assert (saved.workspaces, saved.left_out) == (2, [odd / "pipe"])
    assert backup.stat().st_mode & 0o077 == 0
    site.host.kill()

    site.restore(backup)
    site.host.start()
    assert checkpoints(site, first) == [first["id"]]
    assert (files_of(site, first) / "note.txt").read_text() == "one"
    assert not files_of(site, later[1]).exists()
    assert os.readlink(odd / "link") == "../../outside/"  # noqa: PTH115
    assert (odd / "locked").stat().st_mode & 0o777 == 0o500
    assert os.access(odd / "locked" / os.fsdecode(b"\xff run"), os.X_OK)
    write(site, "three", after=first)
    site.host.kill()

    [kept] = (each for each in site.folder.glob("*.replaced-*") if each.is_file())
    site.restore(kept)
    site.host.start()
    assert checkpoints(site, first) == [first["id"], later[0]["id"]]
    assert (files_of(site, later[1]) / "note.txt").read_text() == "new"


def test_a_restore_that_is_killed_between_workspaces_and_database_is_repeated(site):
    site.host.start()
    first = write(site, "one")
    backup = site.back_up()
    write(site, "two", after=first)
    site.host.kill()
    (site.folder / "sitecustomize.py").write_text(
        "import os\nfrom outlast.host.backups import restoring as r\nswap = r._swap_workspaces\n"
        "r._swap_workspaces = lambda *given: (swap(*given), os.kill(os.getpid(), 9))"
    )
    site.outlast.env["PYTHONPATH"] = str(site.folder)
    site.db("restore", backup, "--force", status=-9)
    del site.outlast.env["PYTHONPATH"]
    with pytest.raises(RuntimeError, match="Run `outlast db restore` again"):
        site.host.start()

    [kept] = site.folder.glob("*.replaced-*.workspaces")
    site.restore(backup)
    assert [note.read_text() for note in kept.glob("v1/*/files/note.txt")] == ["two"]
    assert not list(site.folder.rglob(".outlast-partial-*"))
    site.host.start()
    assert checkpoints(site, first) == [first["id"]]


def test_the_commands_ask_overwrite_nothing_and_name_a_missing_folder(sqlite_site):
    site = sqlite_site
    assert "does not exist" in site.db("backup", status=2).stderr
    site.host.start()
    turn = write(site, "one")
    backup = site.back_up()
    assert "--force" in site.db("backup", backup, status=2).stderr
    assert "another place" in site.db("backup", site.database, "--force", status=2).stderr
    assert "--no-workspaces" in site.db("backup", "--workspaces", "elsewhere", status=2).stderr
    write(site, "two", after=turn)
    site.outlast.env["OUTLAST_DATABASE"] = site.database
    rehearsal = site.outlast("db", "restore", backup.name, "--database=trial.db", "--force")
    assert rehearsal.returncode == 0, rehearsal.stderr
    assert [each.read_text() for each in site.folder.glob("trial.db.*/v1/*/files/*")] == ["one"]
    site.host.kill()
    said = site.db("restore", backup, status=2).stderr
    assert site.database in said
    assert str(site.workspaces) in said
    assert (files_of(site, turn) / "note.txt").read_text() == "two"
    with site.outlast.terminal(
        "db", "restore", backup.name, "--database", site.database
    ) as terminal:
        terminal.wait_for("Restore it")
        terminal.send("y\n")
        terminal.wait_for("Restored")
    assert (files_of(site, turn) / "note.txt").read_text() == "one"


def repacked(whole, *members, manifest=None):
    out = io.BytesIO()
    with (
        tarfile.open(fileobj=io.BytesIO(whole)) as source,
        tarfile.open(fileobj=out, mode="w:gz") as target,
    ):
        for member in source:
            data = source.extractfile(member).read()
            data = manifest if manifest and member.name == archive.MANIFEST else data
            member.size = len(data)
            target.addfile(member, io.BytesIO(data))
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, link
            target.addfile(member)
    return out.getvalue()


def changed(plain, statement):
    with closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(plain)
        database.executescript(statement)
        return database.serialize()


HOME, FILE = ("workspaces/c", tarfile.DIRTYPE, ""), tarfile.REGTYPE
LINK = ("workspaces/c/link", tarfile.SYMTYPE, "../../../..")
BAD_FILES = {
    "empty": (lambda whole, plain: b"", "not a backup"),
    "text": (lambda whole, plain: b"CREATE TABLE turns", "not a backup"),
    "other gzip": (lambda whole, plain: gzip.compress(b"x" * 2000), "damaged"),
    "cut": (lambda whole, plain: whole[: len(whole) // 2], "damaged"),
    "no checksum": (lambda whole, plain: whole[:-4], "damaged"),
    "wrong checksum": (lambda whole, plain: whole[:-8] + bytes(4) + whole[-4:], "damaged"),
    "newer": (lambda whole, plain: repacked(whole, manifest=b'{"format": 2}'), "Upgrade"),
    "dots": (lambda w, p: repacked(w, HOME, ("workspaces/c/../../x", FILE, "")), "no place"),
    "absolute": (lambda w, p: repacked(w, ("/x", FILE, "")), "no place"),
    "by a link": (lambda w, p: repacked(w, HOME, LINK, (f"{LINK[0]}/x", FILE, "")), "no place"),
    "over a link": (lambda w, p: repacked(w, HOME, LINK, (LINK[0], FILE, "")), "no place"),
    "hard link": (lambda w, p: repacked(w, HOME, (LINK[0], tarfile.LNKTYPE, "x")), "no place"),
    "cut copy": (lambda whole, plain: plain[: len(plain) // 2], "damaged"),
    "foreign copy": (lambda w, p: changed(p, "DROP TABLE outlast_migrations"), "another program"),
    "partial copy": (lambda w, p: changed(p, "DROP TABLE mail"), "damaged"),
    "newer copy": (lambda w, p: changed(p, "INSERT INTO outlast_migrations VALUES (9)"), "Upgrade"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
async def test_a_bad_file_is_refused_before_anything_is_touched(kind, tmp_path):
    database, file, plain = tmp_path / "outlast.db", tmp_path / "backup", tmp_path / "plain"
    data = Data(str(database), tmp_path / "workspaces")
    await create_key(database)
    await saving.back_up(data, file)
    await snapshots.take(data.database, plain)
    spoil, cause = BAD_FILES[kind]
    file.write_bytes(spoil(file.read_bytes(), plain.read_bytes()))
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    with pytest.raises(StoreError, match=cause):
        await restore(file, data, tmp_path)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


async def test_a_backup_that_fails_leaves_nothing(tmp_path, monkeypatch):
    (folder := tmp_path / "backups").mkdir()
    await create_key(database := tmp_path / "outlast.db")

    def fail(*arguments):
        raise BackupError

    monkeypatch.setattr(saving, "each_at_rest", fail)
    with pytest.raises(BackupError):
        await saving.back_up(Data(str(database), tmp_path), folder / "backup")
    assert not list(folder.iterdir())


async def test_a_damaged_database_is_replaced_and_kept(tmp_path):
    data = Data(str(database := tmp_path / "outlast.db"), None)
    key, _ = await create_key(database)
    await saving.back_up(data, tmp_path / "backup")
    database.write_bytes(b"noise" * 1000)
    await restore(tmp_path / "backup", data, tmp_path)
    assert await list_keys(database) == [key]
    assert [each.read_bytes() for each in tmp_path.glob("kept.*")] == [b"noise" * 1000]


async def test_a_replica_behind_a_pooler_is_found_and_its_idle_connections_are_not(
    postgres_url, pgbouncer, tmp_path
):
    url = pgbouncer("transaction").url(postgres_url)
    data, store = Data(url, None), open_store(url)
    key, _ = await create_key(url)
    await saving.back_up(data, tmp_path / "backup")
    await create_key(url)
    await store.open()

    async def poll():
        while True:
            await store.claim(["any"], 1, 1000)
            await asyncio.sleep(0.5)

    polling = asyncio.create_task(poll())
    with pytest.raises(StoreInUse):
        await restore(tmp_path / "backup", data, tmp_path)
    polling.cancel()
    await store.close()
    await restore(tmp_path / "backup", data, tmp_path)
    assert await list_keys(url) == [key]


async def test_a_backup_of_either_store_restores_into_the_other(postgres_url, tmp_path):
    first, last = (str(tmp_path / name) for name in ("first.db", "last.db"))
    agent = agent_with(lambda request: Error(401, "No key."))
    async with serve(first, agent) as http:
        turn = (await http.create(input="a\0b \\ é", metadata={"k": "\0"})).json
    with closing(sqlite3.connect(first)) as database:
        database.execute("CREATE TABLE _litestream_seq (id INTEGER PRIMARY KEY, seq INTEGER)")
    for source, target in ((first, postgres_url), (postgres_url, last)):
        await saving.back_up(Data(source, None), tmp_path / "backup", overwrite=True)
        await restore(tmp_path / "backup", Data(target, None), tmp_path)
    for database in (postgres_url, last):
        async with serve(database) as http:
            [held] = (await http("GET", "/v1/responses?cause=restored_from_backup")).json["data"]
            assert (held["id"], held["metadata"]) == (turn["id"], turn["metadata"])
            assert held["outlast"]["attempt"] == 2  # the second restore found it held
            await http("POST", f"/v1/responses/{held['id']}/retry", json={})
            assert "Hello." in (await http("GET", f"/v1/responses/{held['id']}?stream=true")).text
            assert (await http.create()).json["status"] == "completed"


@pytest.mark.parametrize("spoilt", ["events SET body = x'7b'", "conversations SET record = '{'"])
async def test_a_damaged_row_is_counted_and_does_not_stop_a_restore(spoilt, tmp_path):
    database = str(tmp_path / "outlast.db")
    async with serve(database, agent_with(lambda request: Error(401, "No key."))) as http:
        await http.create()
        await http.create()
    with closing(sqlite3.connect(database)) as link, link:
        first = "turn = 1" if "events" in spoilt else "id = (SELECT min(id) FROM conversations)"
        link.execute(f"UPDATE {spoilt} WHERE {first}")
    await saving.back_up(Data(database, None), tmp_path / "backup")
    held = (await restoring.prepare(tmp_path / "backup", tmp_path)).held
    assert (held.turns, held.unreadable) == (1, 1)
