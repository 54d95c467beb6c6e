import asyncio
import json
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from outlast import Caller
from outlast.host.keys import create_key
from outlast.testing import HostProcess, wait_until
from tests.cli.command import Outlast


class Site:
    """A database, its workspaces, a host that can be started on them, and the command."""

    def __init__(self, database, folder, exits):
        self.database, self.folder = database, folder
        self.workspaces = folder / "workspaces"
        self.effects_file = folder / "effects.txt"
        self.effects_file.touch()
        env = {"EFFECTS": str(self.effects_file), "OUTLAST_WORKSPACES": str(self.workspaces)}
        self.outlast = Outlast(folder, "")
        self.outlast.env |= env
        self.host = HostProcess(Path(__file__).with_name("depot.py"), database=database, env=env)
        exits.callback(self.host.close)
        self.http = exits.enter_context(httpx.Client(base_url=self.host.url, timeout=60))

    def db(self, *words, status=0):
        done = self.outlast("db", *map(str, words), "--database", self.database)
        assert done.returncode == status, done.stderr
        return done

    def back_up(self):
        return self.folder / self.db("backup").stdout.strip()

    def restore(self, file):
        return self.db("restore", file, "--force").stderr

    def key(self, *permissions):
        """Of the one owner that all turns here have."""
        secret = asyncio.run(create_key(self.database, Caller("ada", permissions=permissions)))[1]
        return {"authorization": f"Bearer {secret}"}

    @property
    def effects(self):
        return self.effects_file.read_text().split()

    def let_go(self):
        self.effects_file.with_suffix(".go").touch()

    def post(self, path, **body):
        reply = self.http.post(path, json=body)
        assert reply.is_success, reply.text
        return reply.json()

    def start(self, orders, model="depot", **fields):
        return self.post("/responses", model=model, input=orders, background=True, **fields)

    def run(self, orders, model="depot", **fields):
        return self.post("/responses", model=model, input=orders, **fields)

    def get(self, turn):
        return self.http.get(f"/responses/{turn['id']}").raise_for_status().json()

    def ended(self, turn):
        wait_until(lambda: self.get(turn)["status"] not in ("queued", "in_progress"))
        return self.get(turn)

    def waiting(self, turn):
        wait_until(lambda: self.get(turn)["outlast"].get("waits"))
        return self.get(turn)

    def retry(self, turn, **body):
        self.post(f"/responses/{turn['id']}/retry", **body)
        return turn

    def held(self):
        listed = self.http.get("/responses", params={"status": "failed", "limit": 100}).json()
        found = map(self.get, listed["data"])
        return {each["id"]: each for each in found if "restored_from_backup" in json.dumps(each)}


@pytest.fixture
def site(database, tmp_path):
    with ExitStack() as exits:
        yield Site(database, tmp_path, exits)


@pytest.fixture
def sqlite_site(tmp_path):
    with ExitStack() as exits:
        yield Site(str(tmp_path / "outlast.db"), tmp_path, exits)
