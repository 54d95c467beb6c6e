"""Every framework's turns come back held from a backup, and a retry takes each of them up."""

import asyncio

from outlast.host.backups import saving
from outlast.host.backups.places import Data
from outlast.testing import Stall
from tests.backups.test_files import restore


def test_a_model_call_a_tool_and_an_approval_are_held_and_go_on(rig, tmp_path):
    speaking, paying, asking = cases = [rig.case() for _ in range(3)]
    speaking.start(["Your or", Stall()], ["Your", " order."]).wait_for_text("Your or")
    paying.hold("pay")
    paying.start(paying.call("pay"), "Paid.").wait_for_effect("pay")
    asking.start(asking.call("refund"), "Refunded.").final()
    data = Data(str(rig.host.database), None)
    asyncio.run(saving.back_up(data, tmp_path / "backup"))
    rig.host.kill()
    paying.let_go("pay")
    try:
        asyncio.run(restore(tmp_path / "backup", data, tmp_path))
    finally:
        rig.host.start()

    query = {"conversation": asking.now().conversation.id}
    latest = rig.sdk.get("/responses", cast_to=object, options={"params": query})
    asking.id = latest["data"][0]["id"]
    assert {case.now().error.code for case in cases} == {"restored_from_backup"}
    assert speaking.retry().answer() == "Your order."
    assert paying.retry(resolution={"result": "paid by hand"}).answer() == "Paid."
    assert (paying.effects(), paying.told("tool")) == (["pay"], ["paid by hand"])
    assert asking.retry().final().status == "completed"
    assert asking.effects() == []
    assert (asking.decide(True).answer(), asking.effects()) == ("Refunded.", ["refund"])
