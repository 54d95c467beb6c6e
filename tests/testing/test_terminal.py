import signal
import sys

import psutil
import pytest

from outlast.testing import Choose, Keys, Terminal

WIZARD = """
import sys, questionary as q
print("Welcome. Name your agent below.\\n" * 50)
name = q.text("Name", default="my-agent", validate=lambda t: t.islower() or "Lower case!").ask()
template = q.select("Template", ["chat", "tools", "research"]).ask()
model = q.text("Model", default="small").ask()
deploy = q.confirm("Deploy now?", default=False).ask()
city = input("City: ")
print("made", name, template, model, deploy, city, sys.stdin.isatty())
sys.exit(7)
"""
RULES = {
    "City": "Zürich",
    "Deploy": Keys("y"),
    "Never asked": "x",
    "Model": "",
    "Template": Choose("research"),
    "Name": "shop",
}


def python(program, **options):
    return Terminal([sys.executable, "-c", program], **options)


def test_a_wizard_is_answered_by_rule_whatever_the_rules_order():
    with python(WIZARD) as terminal:
        assert terminal.drive(RULES) == 7
    assert terminal.screen.endswith("made shop research small True Zürich True")
    assert terminal.unmatched == []


def test_an_unknown_prompt_is_logged_and_fails(caplog):
    program = "import questionary; questionary.text('Region').ask()"
    with (
        python(program, patience_s=0.2) as terminal,
        pytest.raises(AssertionError, match="No rule"),
    ):
        terminal.drive(RULES)
    assert terminal.unmatched == ["? Region"]
    assert "Region" in caplog.text
    assert not psutil.pid_exists(terminal.pid)


def test_an_unknown_plain_prompt_is_named_when_time_runs_out():
    with python("input('Region: ')") as terminal:
        terminal.wait_for("Region")
        with pytest.raises(AssertionError, match=r"out of time. No rule matched \['Region:'\]"):
            terminal.drive(RULES, timeout_s=1)


def test_a_prompt_that_keeps_returning_fails():
    with (
        python("while True: input('Name: ')") as terminal,
        pytest.raises(AssertionError, match="'Name:' keeps returning"),
    ):
        terminal.drive(RULES)
    assert terminal.screen.count("shop") == 3


def test_a_rejected_answer_fails():
    with (
        python(WIZARD, patience_s=1) as terminal,
        pytest.raises(AssertionError, match="did not accept its answer"),
    ):
        terminal.drive({"Name": "SHOP"})


def test_a_missing_menu_entry_fails_with_those_on_offer():
    with python(WIZARD) as terminal, pytest.raises(AssertionError, match="'tools', 'research'"):
        terminal.drive(RULES | {"Template": Choose("poetry")})


def test_the_screen_is_rendered_and_the_tail_is_bounded():
    program = r"[print(n) for n in range(1000)]; print('working\r\x1b[K\x1b[32mdone\x1b[0m')"
    with python(program) as terminal:
        assert terminal.drive({}) == 0
        with pytest.raises(AssertionError, match="ended without showing 'working'"):
            terminal.wait_for("working")
    assert terminal.tail.split("\n") == [*map(str, range(802, 1000)), "done"]


def test_control_c_reaches_the_program_as_a_signal():
    with python(
        "import signal as s; s.signal(s.SIGINT, s.SIG_DFL); print('ready'); s.pause()"
    ) as terminal:
        terminal.wait_for("^ready$")
        terminal.send("\x03")
        assert terminal.drive({}) == -signal.SIGINT
