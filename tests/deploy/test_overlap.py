"""What two hosts of one deployment share while they overlap. Releases use the tests' own Python."""

import shlex
import sys
import threading

import pytest

from outlast.deploy import code, deploying, processes, profile, rollout, supervisor
from outlast.testing import Gate, ScriptedProvider, wait_until
from tests.deploy.project import InProcess
from tests.deploy.test_handover import TOOLS, Shop

pytestmark = pytest.mark.timeout(300)


class QuickShop(InProcess, Shop):
    def provision(self, **variables):
        self.write_dotenv(**variables)
        self("provision")

    def start_charging(self, client, order):
        turn = client.responses.create(model="shop", input=f"charge {order}", background=True)
        wait_until(lambda: self.runs(order))
        return turn.id


def borrow_python(env, folder, install):
    python = folder / "venv/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setattr(code, "build", borrow_python)
    with QuickShop(tmp_path) as found, ScriptedProvider(found.script) as provider:
        found.use(provider)
        found.write_agent("one")
        yield found


def ending(client, turn_id):
    def has_ended():
        return client.responses.retrieve(turn_id).status not in ("queued", "in_progress")

    wait_until(has_ended, timeout_s=120)
    return client.responses.retrieve(turn_id)


@pytest.mark.parametrize("old_host_runs_it", [False, True])
def test_a_host_that_lingers_spoils_a_probe_only_if_it_may_be_running_a_tool(
    shop, old_host_runs_it
):
    file = shop.folder / "agent.py"
    probed = TOOLS.replace("timeout_s=600", "timeout_s=600, probe=lambda ctx: None")
    file.write_text(file.read_text().replace(TOOLS, probed))
    shop.provision(OUTLAST_LEASE_S=3)
    shop("deploy")
    gate = shop.gates["a"] = Gate()
    with shop.client() as reader, shop.client() as client:
        stream = reader.responses.create(model="shop", input="stream a", stream=True)
        gate.wait_until_reached()
        if old_host_runs_it:
            turn = shop.start_charging(client, "a")
        shop("deploy", "--restart")
        if not old_host_runs_it:
            turn = shop.start_charging(client, "a")
        old, new = sorted(shop.hosts(), key=lambda host: host.create_time())
        new.kill()
        wait_until(lambda: not processes.is_alive(new))
        if not old_host_runs_it:
            shop.finish("a")
        with shop.client() as reconnected:
            outcome = ending(reconnected, turn).status, shop.runs("a")
        assert outcome == (("failed", 1) if old_host_runs_it else ("completed", 2))
        assert processes.is_alive(old)
        shop.finish("a")
        gate.open()
        assert list(stream)[-1].response.output_text == "first last"


def test_the_old_host_keeps_its_grace_when_the_new_one_has_less(shop, monkeypatch):
    shop.provision(OUTLAST_GRACE_S=120)
    shop("deploy")
    shop.provision(OUTLAST_GRACE_S=0)

    def progress(line):
        if "The old host finishes" in line:  # the tool ends well after the new grace
            threading.Timer(3, shop.finish, ["a"]).start()

    env = shop.env
    with shop.client() as client, monkeypatch.context() as patched, rollout.changing(env):
        turn = shop.start_charging(client, "a")
        patched.setattr(profile, "AFTER_GRACE_S", 0)
        patched.setattr(supervisor, "KILL_S", 0)
        deploying.restart(env, progress)
        assert ending(client, turn).output_text == "one heard charged"


def test_the_old_host_does_not_write_over_a_log_that_it_has_rotated(shop):
    shop("deploy")
    log = shop.env.logs / "host.log"
    with log.open("ab") as file:
        file.write(b"." * 10 * 2**20 + b"\n")
    with shop.client() as client:
        client.responses.create(model="shop", input="Hello")
    wait_until(log.with_name("host.log.1").exists)
    shop("deploy", "--restart")
    wait_until(shop.has_one_host)
    said = shop("logs").stdout
    for words in ("Starting release", "Serving shop", "Stopping."):
        assert words in said
