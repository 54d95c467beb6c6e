"""What the tests of agents and tools share."""

import asyncio

from outlast.agent import ToolContext
from outlast.core.callers import Caller


def context(**arguments):
    return ToolContext(
        turn_id="resp_1",
        conversation_id="conv_1",
        caller=Caller("acme"),
        deps=None,
        workspace=None,
        idempotency_key="key_1",
        arguments=arguments,
    )


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.01)
