"""The agents that the clients talk to. Each run of a tool is a line in runs.log."""

from pathlib import Path

from outlast import Agent, Limits, tool


def note(line):
    with Path("runs.log").open("a") as log:
        print(line, file=log)


@tool
def look_up(order: int) -> str:
    """Give the status of an order."""
    note("look_up")
    return "shipped"


@tool(approval=True)
def refund(order: int) -> str:
    """Pay an order back."""
    note("refund")
    return "refunded"


shop = Agent(
    "shop", model="openai-chat:any", tools=[look_up, refund], limits=Limits(backoff_s=0.01)
)
# llm-comply skips its reasoning test for other names, and wants two agents: see docs/clients.md.
thinker = Agent("like-gpt-5", model="openai-chat:any")
