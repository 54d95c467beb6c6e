"""Agents to drill, as the files that users write. Each effect is a line in effects.log."""

import textwrap

PRELUDE = """
import os
import uuid
from pathlib import Path

from outlast import Agent, Host, Limits, ToolContext, ToolError
from outlast.testing import Call, Error, Reasoning, ScriptedModel

EFFECTS = Path(__file__).with_name("effects.log")


def act(line):
    with EFFECTS.open("a") as log:
        log.write(f"{line}\\n")
    return f"receipt {uuid.uuid4()}"  # never the same twice


def acted(line):
    return EFFECTS.exists() and line in EFFECTS.read_text().splitlines()


def model(*answers):
    def answer(request):
        act("model")
        return script.pop(0)

    script = list(answers)
    return ScriptedModel(answer)
"""


def write(folder, source):
    path = folder / "agent.py"
    path.write_text(PRELUDE + textwrap.dedent(source))
    return path


def effects(folder):
    path = folder / "effects.log"
    return path.read_text().splitlines() if path.exists() else []


def paying(options=""):
    return f"""
    agent = Agent("bank", model=model(Call("pay", {{"cents": 5}}), "Paid."))

    @agent.tool({options})
    def pay(cents: int, ctx: ToolContext) -> str:
        return act(ctx.idempotency_key)
    """


HONEST = "probe=lambda ctx: 'paid' if acted(ctx.idempotency_key) else None"
