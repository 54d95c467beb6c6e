"""Reads a stream of Anthropic's Messages API."""

import json
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from outlast.core.messages import ProviderWork, Text
from outlast.core.parts import CallFragment, FinishReason, Reasoning, ReasoningEnd, Usage
from outlast.models.errors import from_detail
from outlast.models.wire import Json, Reader, decode

SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _OutputDetails(Struct):
    thinking_tokens: int | None = None


class _Usage(Struct):
    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None
    output_tokens_details: _OutputDetails | None = None


class _Message(Struct):
    usage: _Usage | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: _Message | None = None
    usage: _Usage | None = None
    error: Any = None


_EVENT = Decoder(_Event)
_REASONS: dict[str, FinishReason] = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
    "pause_turn": "pause",
}


@dataclass
class _Block:
    start: Json
    call_index: int | None = None
    pieces: list[str] = field(default_factory=list)
    signature: str = ""


class AnthropicReader(Reader):
    def __init__(self, origin: str, max_tokens: int) -> None:
        super().__init__(origin)
        self._max_tokens = max_tokens
        self._blocks: dict[int, _Block] = {}
        self._call_count = 0
        self._server_calls: dict[str, Json] = {}  # those with no result yet
        self._used_server_tools = False
        self._counts = _Usage()

    def read(self, event: bytes) -> None:
        if event.startswith(b"[DONE]"):  # from gateways
            self.done = True
            return
        e = decode(_EVENT, event)
        if e.type == "content_block_delta" and e.delta:
            self._delta(e.index, e.delta)
        elif e.type == "content_block_start" and e.content_block:
            self._start(e.index, e.content_block)
        elif e.type == "content_block_stop" and e.index in self._blocks:
            self._stop(self._blocks.pop(e.index))
        elif e.type == "message_start" and e.message:
            self._count(e.message.usage)
        elif e.type == "message_delta":
            self._count(e.usage)
            if e.delta and e.delta.stop_reason:
                self._finish(e.delta.stop_reason)
        elif e.type == "message_stop":
            if not self.reason:
                self._finish("end_turn")
            self.done = True
        elif e.error:
            raise from_detail({"error": e.error})

    def _start(self, index: int, start: Json) -> None:
        block = self._blocks[index] = _Block(start)
        kind = start.get("type")
        if kind == "tool_use":
            block.call_index = self._call_count
            self._call_count += 1
            self.parts.append(CallFragment(block.call_index, start.get("name") or ""))
        elif kind in SERVER_CALLS:
            self._used_server_tools = True
            self.parts.append(ProviderWork(start["id"], start["name"]))
        elif "tool_use_id" in start:
            self._server_result(start)
        else:
            self._delta(
                index, _Delta(start.get("text"), start.get("thinking"), start.get("signature"))
            )

    def _delta(self, index: int, delta: _Delta) -> None:
        if delta.text:
            self.parts.append(Text(delta.text))
        elif block := self._blocks.get(index):
            block.signature += delta.signature or ""
            if delta.thinking:
                block.pieces.append(delta.thinking)
                self.parts.append(Reasoning(delta.thinking))
            elif delta.partial_json:
                block.pieces.append(delta.partial_json)
                if block.call_index is not None:
                    self.parts.append(CallFragment(block.call_index, "", delta.partial_json))

    def _stop(self, block: _Block) -> None:
        kind, streamed = block.start.get("type"), "".join(block.pieces)
        if kind == "thinking" and block.signature:
            whole = {"type": kind, "thinking": streamed, "signature": block.signature}
            self.parts.append(ReasoningEnd(self.opaque({"blocks": [whole]})))
        elif kind == "redacted_thinking":
            self.parts.append(ReasoningEnd(self.opaque({"blocks": [block.start]})))
        elif block.call_index is not None and not streamed and block.start.get("input"):
            self.parts.append(CallFragment(block.call_index, "", json.dumps(block.start["input"])))
        elif kind in SERVER_CALLS:
            self._server_calls[block.start["id"]] = block.start | {
                "input": _input(streamed) or block.start.get("input") or {}
            }

    def _server_result(self, result: Json) -> None:
        work_id, content = result["tool_use_id"], result.get("content")
        call = self._server_calls.pop(work_id, None)
        name = call["name"] if call else result["type"].removesuffix("_tool_result")
        if call is None:  # it was called in the step before, which paused
            self._used_server_tools = True
            self.parts.append(ProviderWork(work_id, name))
        refused = isinstance(content, dict) and content.get("type", "").endswith("_error")
        self.parts.append(
            ProviderWork(
                work_id,
                name,
                arguments=json.dumps(call["input"], ensure_ascii=False) if call else "",
                output=json.dumps(_readable(content), ensure_ascii=False),
                failed=refused or bool(result.get("is_error")),
                opaque=self.opaque({"blocks": [call, result] if call else [result]}),
            )
        )

    def _finish(self, stop_reason: str) -> None:
        if stop_reason == "schema_enforcement_failed":
            raise from_detail("its answer did not match the schema, and must be discarded.")
        for work_id, call in self._server_calls.items():  # they go on in the next step
            arguments = json.dumps(call["input"], ensure_ascii=False)
            opaque = self.opaque({"blocks": [call]})
            self.parts.append(ProviderWork(work_id, call["name"], arguments, "", opaque=opaque))
        self._server_calls.clear()
        self.reason = _REASONS.get(stop_reason, "stop")
        # The core cannot know of a cap that is ours. With server tools, usage spans several caps.
        at_cap = (self._counts.output_tokens or 0) >= self._max_tokens
        if at_cap and self.reason in ("stop", "tool_calls") and not self._used_server_tools:
            self.reason = "length"

    def _count(self, usage: _Usage | None) -> None:
        if usage is None:
            return
        counts = self._counts
        for name in usage.__struct_fields__:
            if (value := getattr(usage, name)) is not None:
                setattr(counts, name, value)
        cached = counts.cache_read_input_tokens or 0
        fresh = (counts.input_tokens or 0) + (counts.cache_creation_input_tokens or 0)
        thinking = (counts.output_tokens_details or _OutputDetails()).thinking_tokens or 0
        self.usage = Usage(fresh + cached, counts.output_tokens or 0, cached, thinking)


def _input(streamed: str) -> Any:
    try:
        return json.loads(streamed, strict=False)
    except (ValueError, RecursionError):
        return None


def _readable(content: Any) -> Any:
    """Without the encrypted page text, which is large and means nothing to a client."""
    if isinstance(content, list):
        return [_readable(item) for item in content]
    if isinstance(content, dict):
        return {key: value for key, value in content.items() if not key.startswith("encrypted_")}
    return content
