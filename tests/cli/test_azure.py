"""The CLI against Azure's real server package, both in a network that has only loopback."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from outlast.client.wire import ENDINGS
from outlast.testing import wait_until
from tests.cli.command import Outlast

UNSHARE = ["unshare", "--map-root-user", "--net"]


class Azure:
    def __init__(self, folder, prefix):
        self._folder, self._prefix = folder, prefix

    def start(self):
        log = self._folder / "azure.log"
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [*self._prefix, sys.executable, Path(__file__).with_name("azure_server.py")],
                cwd=self._folder,
                env={
                    "PATH": os.environ["PATH"],
                    "HOME": str(self._folder),
                    "OTEL_SDK_DISABLED": "true",
                    "AGENTSERVER_STATE_ROOT": str(self._folder / "azure"),
                },
                stdout=output,
                stderr=output,
            )
        wait_until(lambda: "Running on" in log.read_text() or self._process.poll() is not None)
        assert self._process.poll() is None, log.read_text()

    def kill(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture(scope="module")
def isolated():
    """The words that put a command inside a private network."""
    for program in ("unshare", "nsenter", "ip"):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare to be allowed a user and a network namespace")
    hold = [*UNSHARE, "sh", "-c", "ip link set lo up && echo up && exec cat"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"up\n"
        yield ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("azure")


@pytest.fixture(scope="module")
def azure(folder, isolated):
    azure = Azure(folder, isolated)
    try:
        azure.start()
        yield azure
    finally:
        azure.kill()


@pytest.fixture
def gate(folder):
    (folder / "gate").unlink(missing_ok=True)
    return folder / "gate"


@pytest.fixture
def outlast(azure, gate, isolated, tmp_path):
    outlast = Outlast(tmp_path, "http://127.0.0.1:8088")
    outlast.prefix = isolated
    return outlast


def interrupt_the_story(outlast, *flags):
    with outlast.terminal("invoke", "story", *flags) as terminal:
        terminal.wait_for("Once upon")
        terminal.send("\x03")
        assert terminal.drive({}) == 130


def wait_for_ending(outlast):
    """The server ends the saved turn, and stores it, in its own time."""

    def has_ended():
        shown = outlast("responses", "show", "--json").stdout
        return shown and json.loads(shown)["status"] in ENDINGS

    wait_until(has_ended)


def test_a_conversation_continues(outlast):
    assert outlast("invoke", "one").stdout == "one after 0 items\n"
    assert outlast("invoke", "two").stdout == "two after 2 items\n"


def test_a_detached_turn_is_resumed_and_followed(outlast, gate):
    interrupt_the_story(outlast, "--resumable")
    assert outlast("invoke", "too soon").returncode == 2
    gate.touch()
    resumed = outlast("invoke", "--resume")
    assert (resumed.returncode, resumed.stdout) == (0, " a time\n")
    assert outlast("responses", "follow").stdout == "Once upon a time\n"
    again = outlast("invoke", "--resume")
    assert (again.returncode, again.stdout) == (0, "")


def test_a_cancelled_turn_leaves_the_conversation_usable(outlast):
    turn_id = outlast("invoke", "story", "--resumable", "--no-wait").stdout.strip()
    cancelled = outlast("invoke", "--cancel")
    assert (cancelled.returncode, cancelled.stderr) == (0, f"{turn_id}: cancelled\n")
    followed = outlast("responses", "follow", "--json")
    assert (followed.returncode, json.loads(followed.stdout)["status"]) == (1, "cancelled")
    assert outlast("invoke", "next").stdout.startswith("next after")


def test_ctrl_c_on_a_plain_turn_leaves_the_conversation_usable(outlast):
    outlast("invoke", "one")
    interrupt_the_story(outlast)
    wait_for_ending(outlast)
    result = outlast("invoke", "next")
    assert result.returncode == 0, result.stderr
    assert not result.stdout.startswith("next after 0")


def test_its_crash_recovery_is_marked_as_a_reset_and_old_turns_still_show(outlast, azure, gate):
    old_id = json.loads(outlast("invoke", "old", "--resumable", "--json").stdout)["id"]
    interrupt_the_story(outlast, "--resumable")
    azure.kill()
    azure.start()
    gate.touch()
    wait_for_ending(outlast)
    resumed = outlast("invoke", "--resume")
    assert (resumed.returncode, resumed.stdout) == (0, "Once upon a time\n"), resumed.stderr
    assert "reset its output" in resumed.stderr
    assert outlast("responses", "follow", old_id).stdout == "old after 0 items\n"
