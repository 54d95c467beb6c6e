"""The workflows, and the deadlines that must nest inside the live one's."""

import re
import subprocess
import sys

import pytest
import yaml

from tests.lifecycle.deadlines import MODE_S, MODES, PHASE_S, RUN_S, TEARDOWN_S
from tests.lifecycle.runs import CHECKOUT

MARGIN_S = 60


def workflow(name):
    return yaml.load((CHECKOUT / ".github/workflows" / name).read_text(), yaml.BaseLoader)


LIVE = workflow("live.yml")
[JOB] = LIVE["jobs"].values()


def step(words):
    [found] = (each for each in JOB["steps"] if words in each.get("run", each.get("uses")))
    return found


def seconds(part):
    return 60 * int(part["timeout-minutes"])


def test_deadlines_nest_with_room_for_teardown_in_the_worst_case():
    assert sum(PHASE_S.values()) + TEARDOWN_S + MARGIN_S <= MODE_S
    # A mode that is stopped at its deadline has its teardown still ahead.
    assert len(MODES) * (MODE_S + TEARDOWN_S) + MARGIN_S <= RUN_S
    assert seconds(step("make test-live")) >= RUN_S + MARGIN_S
    assert seconds(step("make sweep")) >= len(MODES) * TEARDOWN_S + MARGIN_S
    assert sum(map(seconds, JOB["steps"])) + MARGIN_S <= seconds(JOB)


def test_the_live_workflow_runs_weekly_and_on_demand_and_always_sweeps_and_uploads():
    assert LIVE["on"].keys() == {"schedule", "workflow_dispatch", "pull_request"}
    assert {*LIVE["on"]["workflow_dispatch"]["inputs"]["mode"]["options"]} == {*MODES, "both"}
    last = [step("make test-live"), step("make sweep"), step("upload-artifact")]
    assert JOB["steps"][-3:] == last
    assert [each.get("if") for each in last] == [None, "always()", "always()"]
    assert not any("continue-on-error" in each for each in JOB["steps"])


def test_a_label_runs_it_on_a_pull_request_whose_code_gets_no_secret():
    assert LIVE["on"]["pull_request"] == {"types": ["labeled"]}
    assert "github.event.label.name == 'live'" in JOB["if"]
    assert LIVE["permissions"] == {"contents": "read"}
    uses = re.findall(r"\$\{\{[^}]*secrets[^}]*\}\}", str(LIVE))
    assert uses and all("github.event_name != 'pull_request' && secrets." in use for use in uses)


def test_the_merge_gate_runs_the_projects_own_script_and_nothing_live():
    [job] = workflow("ci.yml")["jobs"].values()
    assert job["steps"][-1]["run"] == ".ci/run"
    assert "test-live" not in (CHECKOUT / ".ci/run").read_text()


@pytest.mark.parametrize(
    ("words", "expected"),
    [(["all"], "invalid choice"), (["code", "gpt"], "PROVIDER:NAME")],
)
def test_a_live_run_that_cannot_work_is_refused_at_once(words, expected):
    command = [sys.executable, "-m", "tests.lifecycle.live", *words]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 2 and expected in done.stderr
