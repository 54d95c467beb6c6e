"""The items of a turn's input and output, as JSON, and their ids."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from outlast.core.messages import (
    Approval,
    File,
    Image,
    Prompt,
    ProviderWork,
    Reply,
    Text,
    Thought,
    ToolCall,
    ToolResult,
)
from outlast.core.state import Call, Item, Turn
from outlast.protocols.bodies import Json

PROVIDER_LABEL = "(provider)"  # no agent can have this name

ItemStatus = Literal["in_progress", "completed", "incomplete", "failed"]
Kind = Literal["message", "reasoning", "mcp_call", "mcp_approval_request", "function_call"]

_ITEM_ID = re.compile(r"[a-z]+_([0-9a-f]{28})(_\d+)+")


def item_id(prefix: str, turn_id: str, *numbers: int) -> str:
    """An item's id names its turn, so a reference to it needs no index."""
    return "_".join((prefix, turn_id.removeprefix("resp_"), *map(str, numbers)))


def turn_of_item(item_id: str) -> str | None:
    match = _ITEM_ID.fullmatch(item_id)
    return f"resp_{match[1]}" if match else None


@dataclass(slots=True, eq=False)
class Output:
    """One place in a Response's output. It shows either an item of the turn or a call."""

    index: int
    id: str
    kind: Kind
    label: str = ""
    item: Item | None = None
    call: Call | None = None
    status: ItemStatus = "in_progress"
    result: ToolResult | None = None  # not the call's, which may belong to a later run

    @property
    def forgotten(self) -> bool:
        source = self.item or self.call
        return source is not None and source.forgotten

    def as_json(self) -> Json:
        if self.call:
            return self._call_json(self.call)
        assert self.item
        if self.item.work:
            return _work_json(self.id, self.item.work, self.status)
        if self.item.superseded:
            return self.with_text(None) | {"outlast": {"superseded": True, "text": self.item.text}}
        return self.with_text(self.item.text if self.item.chunks else None)

    def with_text(self, text: str | None) -> Json:
        shape = _message_json if self.kind == "message" else _reasoning_json
        return shape(self.id, text, self.status)

    def _call_json(self, call: Call) -> Json:
        if self.kind == "function_call":
            return _function_call_json(self.id, call.request, self.status)
        shown: Json = {
            "id": self.id,
            "type": self.kind,
            "server_label": self.label,
            "name": call.request.name,
            "arguments": call.request.arguments or "{}",
        }
        if self.kind == "mcp_approval_request":
            return shown
        output = self.result.output if self.result else None
        return shown | {
            "approval_request_id": call.id if call.approved else None,
            **_outcome_json(output, self.status),
            "outlast": {"call_id": call.id, "outcome": self.result and self.result.outcome},
        }


@dataclass(slots=True)
class Given:
    """One item of a turn's input. `place` is that of the input which holds it."""

    json: Json
    place: int


def input_items(turn: Turn) -> Iterator[Given]:
    for place, given in enumerate(turn.created.input):
        if isinstance(given, Reply):
            for spot, part in enumerate(given.content):
                yield Given(_said_json(item_id("in", turn.id, place, spot), part), place)
        else:
            yield Given(_told_json(item_id("in", turn.id, place), given), place)


def text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def summary_part(text: str) -> Json:
    return {"type": "summary_text", "text": text}


def _message_json(id: str, text: str | None, status: ItemStatus) -> Json:
    content = [] if text is None else [text_part(text)]
    return {"id": id, "type": "message", "role": "assistant", "status": status, "content": content}


def _reasoning_json(id: str, text: str | None, status: ItemStatus) -> Json:
    summary = [] if text is None else [summary_part(text)]
    return {"id": id, "type": "reasoning", "status": status, "summary": summary}


def _function_call_json(id: str, call: ToolCall, status: ItemStatus) -> Json:
    return {
        "id": id,
        "type": "function_call",
        "call_id": call.id,
        "name": call.name,
        "arguments": "" if status == "in_progress" else call.arguments,
        "status": status,
    }


def _work_json(id: str, work: ProviderWork, status: ItemStatus) -> Json:
    return {
        "id": id,
        "type": "mcp_call",
        "server_label": PROVIDER_LABEL,
        "name": work.name,
        "arguments": work.arguments or "{}",
        "approval_request_id": None,
        **_outcome_json(work.output, status),
    }


def _outcome_json(output: str | None, status: ItemStatus) -> Json:
    if output is None or status == "completed":
        return {"status": status, "output": output, "error": None}
    error = {"type": "mcp_tool_execution_error", "content": output}
    return {"status": status, "output": None, "error": error}


def _said_json(id: str, part: Text | Thought | ProviderWork | ToolCall) -> Json:
    match part:
        case Text():
            return _message_json(id, part.text, "completed")
        case Thought():
            return _reasoning_json(id, part.text or None, "completed")
        case ProviderWork():
            return _work_json(id, part, "failed" if part.failed else "completed")
        case ToolCall():
            return _function_call_json(id, part, "completed")


def _told_json(id: str, given: Prompt | ToolResult | Approval) -> Json:
    match given:
        case Prompt():
            content = [_content_json(part) for part in given.content]
            fields: Json = {"type": "message", "role": given.role, "content": content}
        case ToolResult():
            fields = {
                "type": "function_call_output",
                "call_id": given.call_id,
                "output": given.output,
            }
        case Approval():
            fields = {
                "type": "mcp_approval_response",
                "approval_request_id": given.call_id,
                "approve": given.approved,
                "reason": given.reason,
            }
    return {"id": id, **fields, "status": "completed"}


def _content_json(part: Text | Image | File) -> Json:
    match part:
        case Text():
            return {"type": "input_text", "text": part.text}
        case Image():
            source = {"image_url": part.url, "file_id": part.file_id}
            return {"type": "input_image", **source, "detail": part.detail or "auto"}
        case File():
            key = "file_data" if part.url and part.url.startswith("data:") else "file_url"
            source = {key: part.url, "file_id": part.file_id, "filename": part.filename}
            return {"type": "input_file"} | {k: v for k, v in source.items() if v is not None}
