"""What the model is told about a call that has no result of its own."""

from outlast.core.messages import ToolResult
from outlast.core.state import Step


def cut_off(call_id: str) -> ToolResult:
    text = "This call did not run: its arguments were cut off. Make it again, in full."
    return ToolResult(call_id, text, "error")


def cut_beside(call_id: str) -> ToolResult:
    text = "This call did not run, because another in its batch was cut off. Make it again."
    return ToolResult(call_id, text, "error")


def no_such_tool(call_id: str, name: str, known: list[str]) -> ToolResult:
    text = f"There is no tool named '{name}'. The tools are: {', '.join(known) or 'none'}."
    return ToolResult(call_id, text, "error")


def unknown(call_id: str) -> ToolResult:
    text = (
        "The outcome of this call is unknown: it was interrupted, and may or may not have taken "
        "effect. Do not repeat it without checking first or asking the user."
    )
    return ToolResult(call_id, text, "unknown")


def skipped(call_id: str) -> ToolResult:
    return ToolResult(call_id, "This call was skipped: the turn was stopped first.", "skipped")


def unanswered(call_id: str) -> ToolResult:
    text = "This call was skipped: a new message came instead of an answer to it."
    return ToolResult(call_id, text, "skipped")


def denied(call_id: str, reason: str | None) -> ToolResult:
    text = "This call did not run: a person denied it."
    return ToolResult(call_id, f"{text} Their reason: {reason}" if reason else text, "denied")


def cut_names(step: Step) -> str:
    names = (call.request.name for call in step.calls if call.id in step.cut)
    return ", ".join(dict.fromkeys(f"'{name}'" for name in names))
