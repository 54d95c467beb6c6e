"""What the tests of backups serve. Every effect is a line in the file named by EFFECTS."""

import os
import time
from pathlib import Path

from outlast import Agent, Limits, Schedule, ToolContext, Wait, tool, workflow
from outlast.testing import Call, Error, ScriptedModel

EFFECTS = Path(os.environ["EFFECTS"])


def act(what):
    """An effect that starts with `slow` does not return until there is a file EFFECTS.go."""
    with EFFECTS.open("a") as effects:
        effects.write(f"{what}\n")
    while what.startswith("slow") and not EFFECTS.with_suffix(".go").exists():
        time.sleep(0.02)
    return f"did {what}"


def play(request):
    """A message is a list of orders, such as `pay:17`. The answer lists the outcomes so far."""
    last = request.messages[-1]
    if getattr(last, "role", "") == "user":
        orders = [order.split(":", 1) for order in last.content[0].text.split()]
        if orders[0] == ["fail", "once"] and not EFFECTS.with_suffix(".go").exists():
            return Error(401, "No key.")
        if orders[0] == ["fail", "down"] and not EFFECTS.with_suffix(".go").exists():
            return Error(503, "Down.", retry_after_s=600)
        if calls := [Call(name, {"message": what}) for name, what in orders if name != "fail"]:
            return calls
    return " ".join(each.outcome for each in request.messages if hasattr(each, "outcome")) or "-"


@tool(parallel=False)
def pay(message: str):
    return act(message)


@tool(approval=True)
def refund(message: str):
    return act(message)


@tool
def ship(message: str) -> Wait:
    return Wait(signal="delivered")


helper = Agent("helper", model=ScriptedModel(play), tools=[pay, refund, ship], public=False)
depot = Agent("depot", model=ScriptedModel(play), tools=[pay, refund, ship, helper.as_tool()])
writer = Agent("writer", model=ScriptedModel(play), workspace=True)
patient = Agent("patient", model=ScriptedModel(play), limits=Limits(retry_for_s=3600))


@writer.tool
def write(message: str, ctx: ToolContext):
    (ctx.workspace / "note.txt").write_text(message)
    return act(message)


@workflow
async def errand(ctx, message: str):
    await ctx.wait_for("go")
    await ctx.sleep(0.01)
    await ctx.step(act, message)
    return await ctx.step(refund, f"refund-{message}")


@workflow
async def nap(ctx, message: str):
    await ctx.sleep(3600)


if os.environ.get("TICKING"):

    @workflow
    async def tick(ctx, message):
        await ctx.step(act, "tick")

    hourly = Schedule("hourly", tick, "Tick.", every_s=3600)
