"""`outlast drill` as a user runs it."""

import json
import re
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from outlast.testing import wait_until
from tests.cli.command import Outlast, finish
from tests.drill import agents


@pytest.fixture
def outlast(tmp_path):
    command = Outlast(tmp_path, endpoint="")
    with TemporaryDirectory() as command.env["TMPDIR"]:  # short enough to hold a socket
        yield command


def test_a_sound_agent_heals_from_all_but_a_refused_key_and_leaves_nothing(outlast, tmp_path):
    own_host = '\n    host = Host([agent], database="precious.db")'
    agents.write(tmp_path, agents.paying(agents.HONEST) + own_host)
    (tmp_path / "outlast.toml").write_text('name = "bank"')

    done = outlast("drill", ".", "Pay", "--yes", "--json")

    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["answer"], report["executions"]) == ("Paid.", {"pay": 1})
    runs = {run["trouble"]: run for run in report["runs"]}
    assert len(runs) == len(report["runs"])
    for stored in ("the message", "the intent to run pay", "the result of pay", "the turn's end"):
        assert {f"kill before storing {stored}", f"kill after storing {stored}"} <= runs.keys()
    assert {"kill in pay, before its effect", "kill in pay, after its effect"} <= runs.keys()
    assert {trouble: run["outcome"] for trouble, run in runs.items() if run["why"]} == {
        "model call 1: HTTP 401": "needs a retry",
        "model call 2: HTTP 401": "needs a retry",
    }
    assert all(run["executions"] == {"pay": 1} for run in runs.values())
    effects = Counter(agents.effects(tmp_path))
    assert effects.pop("model") == 2
    assert list(effects.values()) == [1] * (len(runs) + 2)  # the recording, and its plain replay
    assert not list(tmp_path.glob("*.db*")) and not list(Path(outlast.env["TMPDIR"]).iterdir())


def test_a_probe_that_denies_its_effect_is_broken_and_fails_the_command(outlast, tmp_path):
    agents.write(tmp_path, agents.paying("probe=lambda ctx: None"))

    done = outlast("drill", "agent.py", "Pay", "--yes")

    assert done.returncode == 1
    assert re.search(r"^kill in pay, after its effect +2x  broken \[1\]$", done.stdout, re.M)
    assert re.search(r"^kill in pay, before its effect +1x  healed$", done.stdout, re.M)
    assert "[1] One call to pay ran to its end twice" in done.stdout
    assert "Broken: 2." in done.stderr
    paid = Counter(line for line in agents.effects(tmp_path) if line != "model")
    assert list(paid.values()).count(2) == 2


def test_without_a_terminal_it_refuses_and_runs_nothing(outlast, tmp_path):
    agents.write(tmp_path, agents.paying())
    done = outlast("drill", "agent.py", "Pay", stdin=b"y\n")
    assert done.returncode == 2
    assert "real tools" in done.stderr and "--yes" in done.stderr
    assert agents.effects(tmp_path) == []


def test_on_a_terminal_it_asks_and_the_default_is_no(outlast, tmp_path):
    agents.write(tmp_path, agents.paying())
    with outlast.terminal("drill", "agent.py", "Pay") as terminal:
        assert terminal.drive({r"Go on\?": ""}) == 2
    assert agents.effects(tmp_path) == []

    with outlast.terminal("drill", "agent.py", "Pay") as terminal:
        terminal.wait_for(r"Go on\?")
        terminal.send("y\r")
        terminal.wait_for("Answer: Paid.")
        terminal.send("\x03")
        assert terminal.drive({}) == 130
    assert "Traceback" not in terminal.tail


def test_ctrl_c_while_the_first_host_is_starting_shows_no_traceback(outlast, tmp_path):
    agents.write(tmp_path, agents.paying())
    with outlast.terminal("drill", "agent.py", "Pay", "--yes") as terminal:
        terminal.wait_for("Recording")
        children = psutil.Process(terminal.pid).children()
        [parent_of_hosts] = [child for child in children if "forkserver" in child.cmdline()[-1]]
        wait_until(lambda: parent_of_hosts.cpu_times().user > 0.05, "it to be importing Outlast")
        terminal.send("\x03")
        assert terminal.drive({}) == 130
    assert "Traceback" not in terminal.tail


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_drill_ends_its_host_and_what_that_started(outlast, tmp_path, number):
    source = """
    import subprocess
    agent = Agent("a", model=model(Call("work", {})))

    @agent.tool
    def work() -> str:
        child = subprocess.Popen(["sleep", "600"])
        act(child.pid)
        child.wait()
    """
    agents.write(tmp_path, source)
    with outlast.start("drill", "agent.py", "Go", "--yes") as process:
        wait_until(lambda: len(agents.effects(tmp_path)) == 2)
        started = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        assert finish(process).returncode == 130
    assert int(agents.effects(tmp_path)[1]) in [child.pid for child in started]
    wait_until(lambda: not any(map(is_alive, started)))
    assert not list(Path(outlast.env["TMPDIR"]).iterdir())


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_file_that_is_named_like_one_of_pythons_own_does_no_harm(tmp_path):
    (tmp_path / "secrets.py").write_text("raise SystemExit('shadowed')")
    agents.write(tmp_path, 'a = Agent("a", model=model(Error(401, "Got as far as the model")))')
    command = [Path(sys.executable).with_name("outlast"), "drill", "agent.py", "Hi", "--yes"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "Got as far as the model" in done.stderr


TWO_AGENTS = 'one, two = Agent("one", model=model()), Agent("two", model=model())'


@pytest.mark.parametrize(
    ("source", "words", "expected"),
    [
        ("", ["missing.py", "Hi"], "There is no missing.py"),
        ("", [".", "Hi"], "has no outlast.toml"),
        ("", ["agent.py", "Hi", "--context", "[1]"], "--context must be a JSON object"),
        ("", ["agent.py", "Hi"], "defines no Agent"),
        (TWO_AGENTS, ["agent.py", "Hi"], "Choose the agent with --agent: one, two."),
        ('a = Agent("a", model=model(Error(401, "Bad key")))', ["agent.py", "Hi"], "Bad key"),
    ],
)
def test_what_cannot_be_drilled_is_refused_with_its_cause(
    outlast, tmp_path, source, words, expected
):
    agents.write(tmp_path, source)
    done = outlast("drill", *words, "--yes")
    assert (done.returncode, done.stdout) == (2, "")
    assert expected in done.stderr
