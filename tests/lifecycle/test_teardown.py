"""Whatever happens to a run of the golden path, nothing of it stays unnoticed."""

import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from outlast.deploy.processes import is_alive
from outlast.testing import wait_until
from tests.lifecycle.deadlines import MODE_S, PHASE_S
from tests.lifecycle.runs import CHECKOUT, Run, TeardownFailed, private_run, root
from tests.lifecycle.sweep import sweep


@pytest.fixture(autouse=True)
def own_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("LIFECYCLE_RUNS", str(tmp_path / "runs"))


def provision(run):
    run.project.mkdir()
    for words in (["init", "--model", "ollama:any"], ["provision"]):
        assert run.command(*words, timeout_s=60).returncode == 0


def test_a_run_that_fails_is_torn_down_and_sees_no_settings_from_outside(tmp_path, monkeypatch):
    monkeypatch.setenv("OUTLAST_DATABASE", "not a database")
    with pytest.raises(ZeroDivisionError), private_run(tmp_path) as run:
        provision(run)
        raise ZeroDivisionError
    assert "Everything is gone" in (run.logs / "teardown.log").read_text()
    assert list(root().iterdir()) == []


def test_a_teardown_that_fails_fails_the_run_and_keeps_what_a_sweep_needs(tmp_path, capsys):
    with pytest.raises(TeardownFailed, match="is not on record"), private_run(tmp_path) as run:
        provision(run)
        stray = run.project / ".outlast/envs/default/stray"
        stray.touch()
    (root() / "run-z").mkdir()

    assert sweep(tmp_path) == 1
    assert "is not on record" in capsys.readouterr().err
    assert list(root().iterdir()) == [run.folder]

    stray.unlink()
    assert sweep(tmp_path) == 0
    assert list(root().iterdir()) == []


def test_a_process_that_down_overlooks_fails_the_run(tmp_path):
    with pytest.raises(TeardownFailed, match="Left: process"), private_run(tmp_path) as run:
        run.project.mkdir()
        stray = subprocess.Popen(["sleep", "60"], cwd=run.project)
    stray.kill()
    stray.wait()


def test_a_teardown_that_hangs_meets_its_own_deadline(tmp_path):
    run = Run(tmp_path / "run", tmp_path, [sys.executable, "-c", "import time; time.sleep(600)"])
    run.project.mkdir(parents=True)
    (run.project / "outlast.toml").touch()
    with pytest.raises(TeardownFailed, match=r"did not end within 0\.5 s"):
        run.tear_down(timeout_s=0.5)


def test_a_sweep_leaves_a_live_run_alone(tmp_path):
    with private_run(tmp_path) as run:
        assert sweep(tmp_path) == 0
        assert run.folder.exists()


def runs_something_like(run, words):
    for process in run.processes():
        with suppress(psutil.Error):
            if words in " ".join(process.cmdline()):
                return True
    time.sleep(0.05)  # a look at every process is too costly to repeat at once
    return False


@pytest.mark.timeout(MODE_S)
@pytest.mark.parametrize(
    ("mode", "doing"),
    [
        ("code", "-m outlast run"),
        pytest.param("code", "outlast.deploy.check", marks=pytest.mark.live),
        pytest.param("container", " build ", marks=pytest.mark.live),
        pytest.param("container", "-m outlast run", marks=pytest.mark.live),
    ],
)
def test_a_sweep_purges_a_run_that_was_killed_in_mid_deploy(tmp_path, mode, doing):
    walk = (
        "import sys, pathlib; from tests.lifecycle.recording import replay;"
        "replay(sys.argv[1], pathlib.Path(sys.argv[2]))"
    )
    try:
        with subprocess.Popen([sys.executable, "-c", walk, mode, tmp_path], cwd=CHECKOUT) as test:
            try:
                run = Run(wait_until(lambda: next(root().iterdir(), None)), tmp_path)
                wait_until(
                    lambda: runs_something_like(run, doing) or test.poll() is not None,
                    timeout_s=PHASE_S["deploy"],
                )
                commands = psutil.Process(test.pid).children()
            finally:
                test.kill()
        # Until the hang-up of its terminal ends it, `outlast deploy` holds the lock.
        wait_until(lambda: not any(map(is_alive, commands)), timeout_s=PHASE_S["deploy"])
        assert test.returncode < 0 and run.leftovers()
    finally:
        failures = sweep(tmp_path)
    assert (failures, run.leftovers(), list(root().iterdir())) == (0, [], [])
