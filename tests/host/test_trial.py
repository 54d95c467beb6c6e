"""A trial turn goes as far as it can without an effect."""

import pytest

from outlast import Agent, Host, Limits, Schedule, workflow
from outlast.host import Settings
from outlast.host.trial import try_turn
from outlast.testing import Call, Error, ScriptedModel, Stall


def shop_with(effects, answer, **options):
    agent = Agent("shop", model=ScriptedModel(lambda request: answer), **options)

    @agent.tool
    def refund(order: int):
        effects.append("refund")

    @agent.tool(approval=True)
    async def close(user: str):
        effects.append("close")

    @agent.on_turn_end
    async def bill(end):
        effects.append("bill")

    return agent


def broken(ctx):
    raise KeyError("plan")


@pytest.mark.parametrize(
    ("answer", "options", "passed", "detail"),
    [
        ("Hello.", {"workspace": True}, True, "answered"),
        (Call("refund", {"order": 1}), {}, True, "calling refund, which was not run"),
        (Call("close", {"user": "ada"}), {}, True, "asking about close"),
        ("Hello.", {"instructions": broken}, False, "KeyError: 'plan'"),
        (Error(401), {}, False, "provider_unauthorized"),
        (Error(503), {"limits": Limits(model_retries=0, retry_for_s=3600)}, False, "no model"),
    ],
)
async def test_a_trial_tells_how_far_an_agent_gets_and_leaves_no_trace(
    tmp_path, answer, options, passed, detail
):
    effects = []
    agent = shop_with(effects, answer, **options)
    settings = Settings(database=str(tmp_path / "real.db"), workspaces=tmp_path / "folders")
    verdict = await try_turn(Host([agent], settings=settings), "shop", "Hi", 60)
    assert verdict.passed == passed and detail in verdict.detail, verdict
    assert effects == [] and list(tmp_path.iterdir()) == []


async def test_a_workflow_gets_through_children_but_starts_no_step_and_no_schedule():
    effects = []
    helper = shop_with(effects, "17")
    unfit = Agent("unfit", model=ScriptedModel([]), instructions=broken)
    nightly = Agent("nightly", model=ScriptedModel([]))

    def pay(order: str) -> None:
        effects.append("pay")

    @workflow
    async def returns(ctx, message: str) -> str:
        if message == "wait":
            await ctx.wait_for("go")
        await ctx.run(unfit if message == "unfit" else helper, message)
        await ctx.step(pay, message)
        return "Paid."

    schedules = [Schedule("often", nightly, "Go", every_s=1)]
    host = Host([returns, helper, unfit], schedules=schedules)
    for message, detail in [("Hi", "calling pay"), ("wait", "a wait"), ("unfit", "KeyError")]:
        verdict = await try_turn(host, "returns", message, 60)
        assert verdict.passed == (message != "unfit") and detail in verdict.detail, verdict
    assert effects == [] and nightly.models[0].requests == []


async def test_a_model_that_never_answers_fails_the_trial():
    verdict = await try_turn(Host([shop_with([], Stall())]), "shop", "Hi", 0.2)
    assert not verdict.passed and "within 0.2 s" in verdict.detail
