"""An agent with one tool of each kind. Every effect is a line in the file named by EFFECTS."""

import os
import time
from pathlib import Path

from outlast import Agent, ToolContext

EFFECTS = Path(os.environ["EFFECTS"])
agent = Agent("bank", model="openai-chat:scripted")


def act(tool, ticket, ctx):
    """A file `hold-before` or `hold-after` keeps a call on that side of its effect."""
    hold("before")
    with EFFECTS.open("a") as effects:
        effects.write(f"{tool} {ticket} {ctx.idempotency_key}\n")
    hold("after")
    time.sleep(float(os.environ.get("TOOL_S", 0)))
    return f"{tool} done"


def hold(side):
    while EFFECTS.with_name(f"hold-{side}").exists():
        EFFECTS.with_name("held").touch()
        time.sleep(0.01)


def was_mailed(ctx):
    return "mail found" if f" {ctx.idempotency_key}\n" in EFFECTS.read_text() else None


@agent.tool
def pay(ticket: str, ctx: ToolContext):
    return act("pay", ticket, ctx)


@agent.tool(probe=was_mailed)
def mail(ticket: str, ctx: ToolContext):
    return act("mail", ticket, ctx)


@agent.tool(idempotent=True)
def look(ticket: str, ctx: ToolContext):
    return act("look", ticket, ctx)
