"""Backups of the first release, made as its manual says, on either release's hosts."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import pytest

from outlast.testing import wait_until
from tests.backups.test_holding import approval, request_in
from tests.upgrade.fleet import READ_LOGS, Fleet


@pytest.fixture
def fleet(release, database, tmp_path):
    with ExitStack() as exits:
        yield Fleet(release, database, tmp_path, exits)


def plain_backup(fleet):
    file = fleet.folder / "plain"
    if fleet.database.startswith("postgresql:"):
        subprocess.run(["pg_dump", "-Fc", "-f", file, fleet.database], check=True)
    else:
        with closing(sqlite3.connect(fleet.database)) as database:
            database.execute("VACUUM INTO ?", [str(file)])
    shutil.copytree(fleet.folder / "workspaces", f"{file}.workspaces")
    return file


def test_a_plain_backup_is_held_in_its_own_format_so_that_either_release_can_start(fleet):
    old = fleet.serve("old")
    written = old.run("write:a\\b\ttab", model="writer", metadata={"odd": "\\N \n\\. \0"})
    running, asker = old.start("pay:stuck"), old.run("refund:1")
    wait_until(lambda: "pay stuck" in fleet.effects())
    wait_until(
        lambda: old.get(f"/conversations/{written['conversation']['id']}/checkpoints")["data"]
    )
    backup = plain_backup(fleet)
    old.process.kill()
    fleet.command("new", "db", "migrate", "--database", fleet.database)
    shutil.rmtree(fleet.folder / "workspaces")
    fleet.command("new", "db", "restore", backup, "--force", "--database", fleet.database)

    fleet.command("new", "db", "backup", "again", "--database", fleet.database)
    subprocess.run(["tar", "xf", "again", "database.sqlite"], cwd=fleet.folder, check=True)
    with closing(sqlite3.connect(fleet.folder / "database.sqlite")) as database:
        bodies = [body.decode() for (body,) in database.execute("SELECT body FROM events")]
    fleet.python("old", "-c", READ_LOGS, stdin=json.dumps(bodies))
    old = fleet.serve("old")
    assert old.get(f"/responses/{written['id']}") == written
    assert len(old.get("/responses", status="failed")["data"]) == 2
    old.process.kill()

    new = fleet.serve("new")
    held = {each["id"] for each in new.get("/responses", status="failed")["data"]}
    [request] = held - {running["id"]}
    assert fleet.effects() == ["pay stuck"]
    assert new.http.post("/responses", json=approval(asker)).status_code == 409
    for turn_id in held:
        new.post(f"/responses/{turn_id}/retry")
    assert new.ended(running)["status"] == "completed"
    assert request_in(again := new.ended({"id": request})) == request_in(asker)
    assert new.post("/responses", **approval(again))["status"] == "completed"
    assert fleet.effects() == ["pay stuck", "refund 1"]
    assert [note.read_text() for note in fleet.folder.glob("workspaces/v1/*/files/*")] == ["a\\b"]
