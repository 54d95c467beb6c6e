"""The CLI against a real Outlast host, in another process, with a scripted model."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from outlast.client import Client, Unreachable, backoff, transport
from outlast.testing import (
    Call,
    Drop,
    Error,
    Gate,
    HostProcess,
    ScriptedProvider,
    Stall,
    wait_until,
)
from tests.cli.command import Outlast

AGENT = '''
from outlast import Agent

agent = Agent("shop", model="openai-chat:any")


def note(effect):
    with open("effects.txt", "a") as effects:
        print(effect, file=effects)
    return "done"


@agent.tool
def refund(order: int) -> str:
    """Refund an order."""
    return note("refund")


@agent.tool
def mail(to: str) -> str:
    """Send a mail."""
    note("mail")
    raise ConnectionError("The mail server hung up.")


@agent.tool(approval=True)
def close(account: int) -> str:
    """Close an account."""
    return note("close")
'''


class Shop:
    def __init__(self, stack, folder, script):
        (folder / "agent.py").write_text(AGENT)
        self.provider = stack.enter_context(ScriptedProvider(script))
        self.host = stack.enter_context(HostProcess("agent.py", env=self.provider.env, cwd=folder))
        self.outlast = Outlast(folder, self.host.url)
        self._effects = folder / "effects.txt"
        self._effects.touch()

    @property
    def effects(self):
        return self._effects.read_text().split()

    @property
    def last_history(self):
        return json.dumps(self.provider.requests[-1]["messages"])

    def wait_for_statuses(self, *statuses):
        """Those of all turns as a client sees them, the newest first."""
        client = Client(self.host.url)
        wait_until(lambda: tuple(turn.status for turn in client.list().data) == statuses)


@pytest.fixture
def serve(tmp_path):
    with ExitStack() as stack:
        yield lambda *script: Shop(stack, tmp_path, script)


def test_a_plain_invoke_finishes_across_kill_9_with_its_side_effect_done_once(serve):
    shop = serve(Call("refund", {"order": 17}), ["Refunded or", Stall()], "Refunded order 17.")
    with shop.outlast.terminal("invoke", "Refund order 17") as terminal:
        terminal.wait_for("Refunded or")
        shop.host.kill()
        shop.host.start()
        assert terminal.drive({}) == 0
        lines = re.sub(r"\[[^]]*\]\n", "", terminal.screen).splitlines()  # a notice may wrap
    assert re.fullmatch(r'> refund \{"order": ?17\}', lines[0])
    assert lines[1] == "< refund completed: done"
    assert lines[2:] == ["Refunded or", "der 17."]
    assert shop.effects == ["refund"]


def test_a_script_gets_the_final_answer_when_the_model_changes_its_mind(serve):
    gate = Gate()
    shop = serve(["It is lost.", gate, Drop()], "It has shipped.")
    shop.outlast("invoke", "Where is it?", "--resumable", "--no-wait")
    with shop.outlast.terminal("invoke", "--resume") as terminal:
        terminal.wait_for("It is lost.")
        gate.open()
        assert terminal.drive({}) == 0
        assert "the last 11 characters shown above are superseded" in terminal.screen
    assert shop.outlast("responses", "follow").stdout == "It has shipped.\n"


def test_the_printed_retry_command_finishes_a_failed_turn(serve):
    shop = serve(Error(401, "Bad key."), ["Mailing. ", Call("mail", {"to": "ada"})], "Sent.")
    failed = shop.outlast("invoke", "Mail Ada")
    assert (failed.returncode, "Bad key." in failed.stderr) == (1, True)
    assert "failed (provider_unauthorized: " in failed.stderr
    retry = re.search(r"To retry: outlast (.*)", failed.stderr)[1].split()
    unknown = shop.outlast(*retry)
    assert (unknown.returncode, "whether mail took effect" in unknown.stderr) == (1, True)
    assert '  mail {"to": "ada"}\n' in shop.outlast("responses", "show").stderr
    assert shop.outlast(*retry, "--attempt", "1").returncode == 2
    done = shop.outlast(*retry, "--result", "It arrived.")
    assert (done.returncode, done.stdout, shop.effects) == (0, "Mailing. Sent.\n", ["mail"])
    assert "failed" not in done.stderr
    assert "It arrived." in shop.last_history


def test_ctrl_c_and_steering_keep_the_conversation(serve):
    gate = Gate()
    shop = serve(["First", Stall()], ["Second", gate], "Third.")
    with shop.outlast.terminal("invoke", "one") as terminal:
        terminal.wait_for("First")
        terminal.send("\x03")
        assert terminal.drive({}) == 130
    shop.wait_for_statuses("cancelled")
    shop.outlast("invoke", "two", "--resumable", "--no-wait")
    gate.wait_until_reached()
    shop.wait_for_statuses("in_progress", "cancelled")
    assert shop.outlast("invoke", "three", "--steer").stdout == "Third.\n"
    assert re.search("one.*First.*two.*three", shop.last_history)
    listed = json.loads(shop.outlast("responses", "list", "--json").stdout)["data"]
    assert [turn["status"] for turn in listed] == ["completed", "incomplete", "cancelled"]


def test_a_call_is_denied_by_a_script_and_approved_in_a_terminal(serve):
    close = Call("close", {"account": 7})
    shop = serve(close, "Left open.", close, "Closed.")
    with shop.outlast.terminal("invoke", "--no-prompt", "Close 7") as terminal:
        assert terminal.drive({}) == 0
        assert "Needs approval" in terminal.screen
    assert "Needs approval" in shop.outlast("responses", "follow").stderr
    denied = shop.outlast("responses", "deny", "--reason", "Not yet.")
    assert (denied.stdout, shop.effects) == ("Left open.\n", [])
    with shop.outlast.terminal("invoke", "Now close it") as terminal:
        assert terminal.drive({"Run close": "y"}) == 0
        assert "Closed." in terminal.screen
    assert shop.effects == ["close"]


def test_invocations_are_answered_shown_and_cancelled(serve):
    outlast, protocol = serve("Hello.", Stall()).outlast, ("--protocol", "invocations")
    assert outlast("invoke", "shop", "hi", *protocol).stdout == "Hello.\n"
    assert outlast("responses", "show", *protocol).stdout == "Hello.\n"
    turn_id = outlast("invoke", "hi", "--resumable", "--no-wait", *protocol).stdout.strip()
    assert outlast("responses", "cancel", *protocol).stderr == f"{turn_id}: cancelled\n"


def test_a_create_whose_reply_is_lost_starts_one_turn(serve, monkeypatch):
    shop, send = serve("Once."), transport.Transport.send

    def lose_the_first_reply(*arguments, **options):
        monkeypatch.setattr(transport.Transport, "send", send)
        send(*arguments, **options).read()
        raise Unreachable("The reply was lost.")

    monkeypatch.setattr(transport.Transport, "send", lose_the_first_reply)
    monkeypatch.setattr(backoff, "FIRST_DELAY_S", 0)
    client = Client(shop.host.url)
    assert client.start("hi").follow().output_text == "Once."
    assert len(client.list().data) == 1


def test_the_manuals_example_runs(serve):
    shop = serve("It has shipped.", "Refunded.")
    page = (Path(__file__).parents[2] / "docs/client.md").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    command = [sys.executable, "-c", code.replace("http://127.0.0.1:8088/v1", shop.host.url)]
    assert subprocess.check_output(command, text=True) == "It has shipped.\ncompleted: Refunded.\n"
    assert "It has shipped." in shop.last_history


def test_a_failed_call_and_the_step_limit_are_told_in_plain_words(serve):
    done = serve(*[Call("missing", {})] * 25).outlast("invoke", "Go")
    assert "< missing failed: There is no tool named 'missing'." in done.stderr
    assert (done.returncode, done.stderr.endswith(": incomplete (max_steps)\n")) == (1, True)


def test_cancelling_a_failure_says_that_it_is_now_final(serve):
    outlast = serve(Error(401, "Bad key.")).outlast
    outlast("invoke", "Hi")
    assert "can no longer be retried" in outlast("invoke", "--cancel").stderr


def test_a_refusal_names_the_turn_in_the_way_if_that_is_not_the_saved_one(serve):
    shop = serve(Stall())
    outlast = shop.outlast
    running = outlast("invoke", "one", "--resumable", "--no-wait").stdout.strip()
    outlast("invoke", "two", "--queue", "--resumable", "--no-wait")
    outlast("invoke", "--cancel")
    shop.wait_for_statuses("cancelled", "in_progress")
    assert f"To stop it: outlast responses cancel {running}" in outlast("invoke", "three").stderr


def test_input_and_output_that_go_nowhere_are_mentioned(serve):
    outlast = serve("Hello.").outlast
    (outlast.folder / "ticket.txt").write_text("It is late.")
    for redirection, words, code, said in [
        ("< ticket.txt", ["invoke", "Sum this up"], 0, "stdin is not sent"),
        ("> /dev/full", ["responses", "follow"], 1, "No space left on device.\n"),
        (">&-", ["responses", "show"], 2, "stdout is closed"),
    ]:
        outlast.prefix = ["sh", "-c", f'exec "$@" {redirection}', "sh"]
        done = outlast(*words)
        assert (done.returncode, said in done.stderr) == (code, True), done.stderr
