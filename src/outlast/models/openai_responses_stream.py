"""Reads a stream of OpenAI's Responses API."""

import json
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from outlast.core.messages import ProviderWork, Text
from outlast.core.parts import CallFragment, ModelError, Reasoning, ReasoningEnd, Usage
from outlast.models.errors import from_detail
from outlast.models.wire import Json, Reader, decode


class _TokenDetails(Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _TokenDetails | None = None
    output_tokens_details: _TokenDetails | None = None


class _Response(Struct):
    status: str | None = None
    usage: _Usage | None = None
    error: Any = None
    incomplete_details: Json | None = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item_id: str | None = None
    output_index: int | None = None
    summary_index: int | None = None
    item: Json | None = None
    response: _Response | None = None
    error: Any = None


_EVENT = Decoder(_Event)
_TEXT = ("response.output_text.delta", "response.refusal.delta")
_REASONING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
# These wait for an answer that Outlast cannot give. Passing over them would drop work.
_UNANSWERABLE = (
    "apply_patch_call",
    "computer_call",
    "custom_tool_call",
    "local_shell_call",
    "mcp_approval_request",
)


@dataclass
class _Call:
    index: int
    name: str
    arguments: list[str] = field(default_factory=list)


class ResponsesReader(Reader):
    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._calls: dict[str | int | None, _Call] = {}  # by item id, and by output index
        self._call_count = 0
        self._started_work: set[str] = set()
        self._streamed_text: set[int | None] = set()

    def read(self, event: bytes) -> None:
        if event.startswith(b"[DONE]"):
            self.done = True
            return
        e = decode(_EVENT, event)
        if e.delta and isinstance(e.delta, str):
            self._delta(e)
        elif e.type == "response.reasoning_summary_part.added" and e.summary_index:
            self.parts.append(Reasoning("\n\n"))
        elif e.type == "response.output_item.added" and e.item:
            self._added(e.item, e.output_index)
        elif e.type == "response.output_item.done" and e.item:
            self._done(e.item, e.output_index)
        elif e.type in _ENDINGS:
            self._end(e.type.removeprefix("response."), e.response or _Response())
        elif e.type == "error" or e.error:
            raise from_detail(decode(Decoder(), event))

    def _delta(self, e: _Event) -> None:
        if e.type in _TEXT:
            self._streamed_text.add(e.output_index)
            self.parts.append(Text(e.delta))
        elif e.type in _REASONING:
            self.parts.append(Reasoning(e.delta))
        elif e.type == "response.function_call_arguments.delta" and (
            call := self._call(e.item_id, e.output_index)
        ):
            call.arguments.append(e.delta)
            self.parts.append(CallFragment(call.index, "", e.delta))

    def _call(self, item_id: str | None, position: int | None) -> _Call | None:
        return (self._calls.get(item_id) if item_id else None) or self._calls.get(position)

    def _added(self, item: Json, position: int | None) -> None:
        kind = item.get("type", "")
        if kind == "function_call":
            call = _Call(self._call_count, item.get("name") or "")
            self._calls[position] = self._calls[item.get("id") or position] = call
            self._call_count += 1
            self.parts.append(CallFragment(call.index, call.name))
        elif kind in _UNANSWERABLE:
            raise ModelError(
                "unsupported_by_model",
                f"The model sent {kind}, which Outlast cannot answer. "
                "Keep provider_tools to tools that the provider runs without approval.",
            )
        elif _is_work(kind):
            work_id, name = _identity(item, position)
            self._started_work.add(work_id)
            self.parts.append(ProviderWork(work_id, name))

    def _done(self, item: Json, position: int | None) -> None:
        kind = item.get("type", "")
        if kind == "function_call":
            self._call_done(item, position)
        elif kind == "reasoning" and item.get("status") != "incomplete":
            # Nothing is stored upstream, so an item with only an id could not be looked up.
            readable = item.get("encrypted_content") or item.get("content")
            self.parts.append(ReasoningEnd(self.opaque(_sendable(item)) if readable else None))
        elif kind == "message" and not self._streamed_text & {position, None}:
            texts = (part.get("text") or part.get("refusal") for part in item.get("content") or ())
            self.parts += [Text(text) for text in texts if text]
        elif _is_work(kind):
            self._work_done(item, position)

    def _call_done(self, item: Json, position: int | None) -> None:
        """Some servers stream none of a call, or only its beginning."""
        if not self._call(item.get("id"), position):
            self._added(item, position)
        call = self._call(item.get("id"), position)
        assert call
        streamed, whole = "".join(call.arguments), item.get("arguments") or ""
        rest = whole[len(streamed) :] if whole.startswith(streamed) else ""
        name = "" if call.name else item.get("name") or ""
        if rest or name:
            call.arguments.append(rest)
            self.parts.append(CallFragment(call.index, name, rest))
        if self._calls.get(position) is call:
            del self._calls[position]

    def _work_done(self, item: Json, position: int | None) -> None:
        work_id, name = _identity(item, position)
        if work_id not in self._started_work:
            self._added(item, position)
        # A generated image can be referred to only in a stored response.
        resend = item["type"] != "image_generation_call"
        self.parts.append(
            ProviderWork(
                work_id,
                name,
                arguments=item.get("arguments") or _fields(item, "action", "queries", "code"),
                output=_first(item, "error", "output", "outputs", "results", "result", "tools"),
                failed=item.get("status") == "failed" or bool(item.get("error")),
                opaque=self.opaque(item) if resend else None,
            )
        )

    def _end(self, ending: str, response: _Response) -> None:
        self.done = True
        if usage := response.usage:
            self.usage = Usage(
                usage.input_tokens or 0,
                usage.output_tokens or 0,
                (usage.input_tokens_details or _TokenDetails()).cached_tokens or 0,
                (usage.output_tokens_details or _TokenDetails()).reasoning_tokens or 0,
            )
        why = (response.incomplete_details or {}).get("reason")
        endings = (ending, response.status)
        if response.error or "failed" in endings or "cancelled" in endings:
            raise from_detail(response.error)
        if "incomplete" not in endings:
            self.reason = "tool_calls" if self._call_count else "stop"
        elif why in ("max_output_tokens", "max_tokens"):
            self.reason = "length"
        elif why == "content_filter":
            self.reason = "content_filter"
        else:
            raise from_detail(f"it left its answer incomplete ({why or 'no reason given'}).")


def _is_work(kind: str) -> bool:
    return kind.endswith(("_call", "_output")) or kind == "mcp_list_tools"


def _identity(item: Json, position: int | None) -> tuple[str, str]:
    name = item.get("name") or item["type"].removesuffix("_call")
    return item.get("id") or f"work_{position}", name


def _sendable(reasoning: Json) -> Json:
    return {key: value for key, value in reasoning.items() if value is not None and key != "status"}


def _fields(item: Json, *names: str) -> str:
    return json.dumps({name: item[name] for name in names if name in item}, ensure_ascii=False)


def _first(item: Json, *names: str) -> str:
    value = next((item[name] for name in names if item.get(name)), "")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
