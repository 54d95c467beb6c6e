"""Retrying and cancelling many turns, against a real host."""

import json
import signal
from datetime import timedelta

import pytest

from outlast.client import Client
from outlast.testing import HostProcess, wait_until
from tests.cli.command import Outlast, finish

AGENT = '''
from pathlib import Path

from outlast import Agent, Limits, Wait
from outlast.testing import Call, Error, ScriptedModel


def obey(request):
    """The message names a tool to call. While the file `down` exists, no answer comes."""
    name, _, message = request.messages[0].content[0].text.partition(":")
    if name != "hi" and len(request.messages) == 1:
        return Call(name, {"message": message} if message else {})
    return Error(503, "Down.") if Path("down").exists() else "Done."


def ask() -> Wait:
    """Ask."""
    return Wait(prompt="Which colour?")


def mail() -> str:
    """Mail."""
    with open("mails", "a") as mails:
        mails.write("x")
    raise ConnectionError("The mail server hung up.")


options = {"model": ScriptedModel(obey), "limits": Limits(model_retries=0)}
clerk = Agent("clerk", tools=[ask, mail], public=False, **options)
shop = Agent("shop", tools=[ask, mail, clerk.as_tool()], **options)
news = Agent("news", **options)


@shop.tool(approval=True)
def close() -> str:
    """Close."""
    return "closed"
'''
OUTAGE = ("--cause", "provider_unavailable")


class Shop:
    def __init__(self, folder, url):
        self.client, self.outlast = Client(url), Outlast(folder, url)
        self.down, self.mails = folder / "down", folder / "mails"
        self.down.touch()

    def start(self, message="hi", agent="shop"):
        """The id of a turn that has gone as far as it can."""
        turn = self.client.start(message, agent=agent)
        turn.detach()

        def is_stuck():
            now = self.client.show(turn.id)
            return now.ended or any(wait.prompt or wait.needs for wait in now.waits)

        wait_until(is_stuck)
        return turn.id

    def bulk(self, *words):
        """The exit code, and how many turns had each outcome."""
        result = self.outlast("responses", *words, "--yes", "--rate", "1000", "--json")
        return result.returncode, json.loads(result.stdout)["counts"]

    def attempts(self, *ids):
        return [self.client.show(each).outlast.attempt for each in ids]

    def statuses(self, *ids):
        return [self.client.show(each).status for each in ids]


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    with HostProcess("agent.py", cwd=tmp_path) as host:
        yield Shop(tmp_path, host.url)


def test_one_command_recovers_an_agent_and_its_children_from_an_outage(shop):
    plain, parent, other = shop.start(), shop.start("clerk:hi"), shop.start(agent="news")
    chosen = (*OUTAGE, "--agent", "shop", "--since", "2h")
    listed = shop.outlast("responses", "list", *chosen).stdout.splitlines()
    assert [line.split()[-1] for line in listed] == ["CAUSE", OUTAGE[1], OUTAGE[1]]
    assert len(shop.client.list(cause=OUTAGE[1], since=timedelta(hours=1)).data) == 3
    shop.down.unlink()

    looked = shop.outlast("responses", "retry", *chosen, "--dry-run")
    rows = sorted(line.split() for line in looked.stdout.splitlines()[2:])
    assert (looked.returncode, rows) == (0, [["1", "clerk", OUTAGE[1]], ["1", "shop", OUTAGE[1]]])
    unasked = shop.outlast("responses", "retry", *chosen)
    assert (unasked.returncode, "Add --yes" in unasked.stderr) == (2, True)
    assert shop.attempts(plain) == [1]

    assert shop.bulk("retry", *chosen) == (0, {"completed": 2})
    wait_until(lambda: shop.statuses(plain, parent, other) == ["completed", "completed", "failed"])
    assert shop.bulk("retry", *chosen) == (0, {})


def test_an_unknown_outcome_is_skipped_and_named_until_a_flag_decides_it(shop):
    shop.down.unlink()
    undecided = shop.start("mail")
    for action in ("retry", "cancel"):
        result = shop.outlast("responses", action, "--all", "--yes")
        assert (result.returncode, f"{undecided}  shop  mail" in result.stdout) == (1, True)
    assert shop.client.show(undecided).resumable
    assert shop.attempts(undecided) == [1]
    assert shop.bulk("retry", "--all", "--continue") == (0, {"completed": 1})
    assert shop.mails.read_text() == "x"


def test_a_retry_stops_while_the_outage_lasts_and_a_repeat_tries_the_others_first(shop):
    ids = [shop.start() for _ in range(5)]
    command = ("retry", *OUTAGE, "--max-failures", "2")
    assert shop.bulk(*command) == (1, {"failed_again": 2, "planned": 3})
    assert shop.attempts(*ids) == [2, 2, 1, 1, 1]
    shop.bulk(*command)
    assert shop.attempts(*ids) == [2, 2, 2, 2, 1]
    assert shop.bulk("retry", *OUTAGE, "--max-failures", "0") == (1, {"failed_again": 5})


@pytest.mark.parametrize("action", ["retry", "cancel"])
def test_what_changes_or_fails_after_the_preview_is_left_alone(shop, action):
    same, retried = shop.start(), shop.start()
    with shop.outlast.terminal("responses", action, *OUTAGE) as terminal:
        terminal.wait_for(r"2 turns\?")
        shop.client.retry(retried).follow()
        later = shop.start()
        shop.down.unlink()
        terminal.send("y\n")
        assert terminal.drive({}) == 0
        assert "1 turn changed meanwhile" in terminal.screen
    assert [shop.client.show(each).resumable for each in (same, retried, later)] == [
        False,
        True,
        True,
    ]
    assert shop.attempts(retried, later) == [2, 1]


def test_a_cancel_takes_children_along_and_spares_approvals_and_unknown_outcomes(shop):
    parked, parent = shop.start("ask"), shop.start("clerk:ask")
    asking, undecided = shop.start("close"), shop.start("clerk:mail")
    its = shop.client.show(parked).conversation_id
    queued = shop.client.start("hi", conversation=its, if_busy="queue")
    queued.detach()
    refused = shop.outlast("responses", "cancel", "--agent", "shop", "--yes")
    assert (refused.returncode, "Add --all" in refused.stderr) == (2, True)

    counts = {"cancelled": 3, "with_parent": 1, "approval": 1, "unknown_outcome": 2}
    assert shop.bulk("cancel", "--all", "--agent", "shop") == (1, counts)
    assert shop.statuses(parked, parent, queued.id) == ["cancelled"] * 3
    assert shop.statuses(undecided) == ["in_progress"]
    assert shop.bulk("cancel", "--status", "completed") == (0, {"cancelled": 1})
    assert shop.outlast("responses", "approve", asking).returncode == 2
    assert shop.bulk("cancel", "--all", "--abandon-unknown")[0] == 0
    wait_until(lambda: not shop.client.list(unfinished=True, children=True).data)


def test_ctrl_c_says_what_was_done_and_a_repeat_does_the_rest(shop):
    first, second = shop.start(), shop.start()
    shop.down.unlink()
    words = ("responses", "retry", "--all", "--yes", "--rate", "0.001")
    with shop.outlast.start(*words) as process:
        wait_until(lambda: shop.statuses(first) == ["completed"])
        process.send_signal(signal.SIGINT)
        result = finish(process)
    assert (result.returncode, "1 turn not reached" in result.stdout) == (130, True)
    assert shop.bulk("retry", "--all") == (0, {"completed": 1})
    assert shop.attempts(first, second) == [2, 2]
