"""What the log says of a fault: enough to act on, and nothing that anyone wrote."""

import logging

import pytest

from outlast import Agent, Host, Limits
from outlast.models import OpenAIChat
from outlast.testing import Call, EndEarly, Error, ScriptedProvider

LOOK, REFUND = Call("look", {"order": "private"}), Call("refund", {"order": "private 17"})
CUT, FAULT, FAILED = (
    "The model's tool call was cut off.",
    "A model call failed.",
    "The turn failed.",
)


@pytest.mark.parametrize(
    ("answer", "lines"),
    [
        (
            [LOOK, REFUND.cut()],
            [(CUT, 2, "refund", 200), (CUT, 3, "refund", 200), (FAILED, 3, "refund", 200)],
        ),
        (
            [REFUND.cut(), EndEarly()],
            [(FAULT, 2, "refund", 200), (FAULT, 2, "refund", 200), (FAILED, 2, "refund", 200)],
        ),
        (
            Call("private name", {"a": 1}).cut(),
            [(CUT, 2, "unknown", 200), (CUT, 3, "unknown", 200), (FAILED, 3, "unknown", 200)],
        ),
        (Error(503, "private"), [(FAULT, 2, None, 503)] * 2 + [(FAILED, 2, None, 503)]),
        (Error(401, "private"), [(FAULT, 2, None, 401), (FAILED, 2, None, 401)]),
        (REFUND, [(FAILED, 2, "refund", None)]),
    ],
)
async def test_a_fault_is_logged_with_its_step_tool_and_status(file, caplog, answer, lines):
    async def look(order: str):
        return "private"

    async def refund(order: str):
        raise ConnectionError

    caplog.set_level(logging.INFO, "outlast.turns")
    with ScriptedProvider([LOOK, answer, answer]) as provider:
        model = OpenAIChat("any", base_url=provider.env["OPENAI_BASE_URL"])
        limits = Limits(model_retries=1, backoff_s=0, retry_for_s=0)
        agent = Agent("shop", model=model, tools=[look, refund], limits=limits)
        async with Host([agent], database=file) as host:
            await (await host.start("shop", "private")).result()
    entries = [vars(record) for record in caplog.records if record.name == "outlast.turns"]
    told = [tuple(map(each.get, ("message", "step", "tool", "http_status"))) for each in entries]
    assert told[1:] == lines
    assert "private" not in repr(entries)
