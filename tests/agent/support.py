"""What the tests of agents and tools share."""

from outlast import Caller, ToolContext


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
