"""An agent that loads but fails every turn: in a trial, and in `doctor` once it serves."""

import asyncio
import json
import time

import pytest

from outlast import Agent, Host
from outlast.deploy import failures, manifest
from outlast.testing import Error, ScriptedModel, ScriptedProvider
from tests.deploy.project import InProcess, say_instructions

BROKEN = """
from outlast import Agent

def instructions(ctx):
    raise KeyError("plan")

agent = Agent("shop", model="openai-chat:any", instructions=instructions)
"""


@pytest.mark.timeout(600)
def test_a_trial_keeps_a_broken_agent_out_and_doctor_reports_one_that_got_in(tmp_path):
    with ScriptedProvider(say_instructions) as provider, InProcess(tmp_path) as shop:
        shop.use(provider)
        shop.write_agent("one")
        assert "Trial: shop answered." in shop("deploy", "--trial", "Hi").stderr
        assert json.loads(shop("responses", "list", "--json").stdout)["data"] == []
        pid = shop("show", "--pid").stdout

        (shop.folder / "agent.py").write_text(BROKEN)
        with (shop.folder / manifest.FILE).open("a") as file:
            file.write('trial = { shop = "Hi" }\n')
        said = shop("deploy", status=1).stderr
        assert "shop failed with agent_error" in said and "KeyError: 'plan'" in said
        assert shop("show", "--pid").stdout == pid

        shop("deploy", "--no-trial")
        shop("invoke", "Hi", status=1)
        found = shop("doctor", status=1).stdout.splitlines()[-1]
        assert found.startswith("FAIL  turns     shop: 1 of its last 1 failed (1 with agent_error)")
        assert "resp_" in shop(*found.split("`")[1].split()[1:]).stdout

        shop("stop")
        assert shop.processes() == []
        shop("rollback")
        shop("start")
        assert shop("invoke", "--new", "Hi").stdout.strip() == "one"
        shop("doctor")


@pytest.mark.parametrize(
    ("turns", "is_failing"), [("x", True), ("..xx", True), ("xxx.", False), ("...x", False)]
)
def test_an_agent_is_failing_while_most_of_its_latest_turns_do(tmp_path, turns, is_failing):
    database = str(tmp_path / "outlast.db")

    async def serve():
        model = ScriptedModel([Error(401) if turn == "x" else "Hello." for turn in turns])
        async with Host([Agent("shop", model=model)], database=database) as host:
            for _ in turns:
                await (await host.start("shop", "Hi")).result()

    asyncio.run(serve())
    [record] = asyncio.run(failures.recent(database, since_s=0))
    assert (record.is_failing, record.failures.total()) == (is_failing, turns.count("x"))
    assert asyncio.run(failures.recent(database, since_s=time.time() + 1)) == []


@pytest.mark.parametrize("value", ["true", '" "', "{ shop = 1 }"])
def test_a_trial_that_is_no_message_is_refused(project, value):
    with (project.folder / manifest.FILE).open("a") as file:
        file.write(f"trial = {value}\n")
    assert "`deploy.trial` must be a message" in project("deploy", status=2).stderr
