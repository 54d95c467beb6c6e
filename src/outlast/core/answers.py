"""What a caller may put in a new turn, and which of it answers the calls left open before it."""

from outlast.core.callers import Caller
from outlast.core.events import OpenCall, Options
from outlast.core.messages import Approval, Input, Prompt, Reply, ToolCall, ToolResult
from outlast.core.refusals import Refusal

Answer = Approval | ToolResult


def check_permissions(caller: Caller, given: tuple[Input, ...], options: Options) -> None:
    approvals = sum(isinstance(each, Approval) for each in given)
    if approvals:
        caller.require("approve", "approve or deny a tool call")
    if not approvals or approvals < len(given):
        caller.require("chat", "send a message")
    instructs = any(isinstance(each, Prompt) and each.role != "user" for each in given)
    forces_a_call = options.settings.tool_choice not in (None, "auto", "none")
    if instructs or options.instructions or options.client_tools or forces_a_call:
        caller.require("override", "set instructions, declare tools or force a tool call")


def answers_in(given: tuple[Input, ...], open_calls: tuple[OpenCall, ...]) -> list[Answer]:
    """Results whose calls are in the input as well are the client's own history, not answers."""
    own = {
        part.id
        for each in given
        if isinstance(each, Reply)
        for part in each.content
        if isinstance(part, ToolCall)
    } - {left.call.id for left in open_calls}
    return [
        each
        for each in given
        if isinstance(each, Approval) or (isinstance(each, ToolResult) and each.call_id not in own)
    ]


def only_answers(given: tuple[Input, ...], open_calls: tuple[OpenCall, ...]) -> bool:
    return 0 < len(answers_in(given, open_calls)) == len(given)


def check_answers(answers: list[Answer], open_calls: tuple[OpenCall, ...]) -> None:
    waiting = {left.call.id: left.to for left in open_calls}
    for answer in answers:
        kind = "approver" if isinstance(answer, Approval) else "client"
        if waiting.pop(answer.call_id, None) != kind:
            wanted = "an approval" if kind == "approver" else "a result"
            raise Refusal(
                "invalid",
                "no_such_open_call",
                f"No call {answer.call_id!r} waits for {wanted} here. Answer each request once, "
                "in the turn that follows the one that made it.",
                param="input",
            )
