"""An agent for host processes. A refund leaves a line in the file named by EFFECTS."""

import os
import time
from pathlib import Path

from outlast import Agent

EFFECTS = Path(os.environ["EFFECTS"])
agent = Agent("shop", model="openai-chat:scripted", description="Helps with orders.")


@agent.tool
def refund(order: int):
    with EFFECTS.open("a") as effects:
        effects.write(f"refund {order}\n")
    while EFFECTS.with_name("hold").exists():
        time.sleep(0.01)
    return "Refunded."


@agent.tool(approval=True)
def close_account(user: str):
    return "Closed."
