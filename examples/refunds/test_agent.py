import runpy
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from outlast import Caller, Host, Refusal
from outlast.testing import Call

ALICE, BOB = Caller("alice"), Caller("bob")
STAFF = Caller("staff", permissions=("approve", "all_owners"))
REFUND = Call("refund", {"order": 17, "reason": "It arrived broken."})


@pytest.fixture
def agent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return runpy.run_path(str(Path(__file__).with_name("agent.py")))["agent"]


def paid():
    if not Path("payments.db").exists():
        return []
    with closing(sqlite3.connect("payments.db")) as db:
        return db.execute("SELECT order_id, euros FROM refunds").fetchall()


async def ask(host, customer):
    turn = await host.start("refunds", "Please refund order 17.", caller=customer)
    (request,) = (await turn.result()).approvals
    return turn.id, {request.id: True}


async def test_only_staff_can_approve_and_may_do_so_after_a_restart(agent, scripted_model):
    scripted_model(agent, [REFUND, "Refunded."])
    async with Host([agent], database="turns.db") as host:
        approval = await ask(host, ALICE)
        with pytest.raises(Refusal, match="'approve' permission"):
            await host.answer(*approval, caller=ALICE)
    assert paid() == []

    async with Host([agent], database="turns.db") as host:
        turn = await host.answer(*approval, caller=STAFF)
        assert (await turn.result()).output_text == "Refunded."
    assert paid() == [(17, 24)]


async def test_an_order_is_refunded_once_and_only_to_its_customer(agent, scripted_model):
    model = scripted_model(agent, [REFUND, "Done."] * 3)
    async with Host([agent], database="turns.db") as host:
        for customer, told in [(BOB, "no order 17"), (ALICE, "24 euros"), (ALICE, "already")]:
            turn = await host.answer(*await ask(host, customer), caller=STAFF)
            await turn.result()
            assert told in model.requests[-1].messages[-1].output
    assert paid() == [(17, 24)]
