"""Reads a Chat Completions stream, with the liberties that compatible servers take."""

import json
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from outlast.core.messages import Text
from outlast.core.parts import CallFragment, FinishReason, Reasoning, ReasoningEnd, Usage
from outlast.models.errors import from_detail
from outlast.models.wire import Json, Reader, decode, present


class _Function(Struct):
    name: str | None = None
    arguments: str | Json | None = None


class _CallDelta(Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Json | None = None  # Gemini's thought signature


class _Block(Struct):
    """Mistral's reasoning models send content as a list of these."""

    text: str = ""
    thinking: "list[_Block]" = []


class _Delta(Struct, gc=False):
    content: str | list[_Block] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[_CallDelta] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _TokenDetails(Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None
    total_time: float | None = None  # Groq, in seconds


class _Timings(Struct):
    """llama.cpp's."""

    prompt_ms: float | None = None
    predicted_ms: float | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    timings: _Timings | None = None
    error: Any = None
    # An error that is not wrapped in `error`.
    message: Any = None
    detail: Any = None


_CHUNK = Decoder(_Chunk)
_REASONS: dict[str, FinishReason] = {
    "tool_calls": "tool_calls",
    "function_call": "tool_calls",
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "content_filter",
}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource", "malformed_function_call")


@dataclass
class _Call:
    index: int
    id: str | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def is_followed_by(self, call_id: str | None, name: str, arguments: str) -> bool:
        """Whether a fragment in this call's place begins another call. Only a named one can."""
        if not name or not self.name:
            return False
        if name != self.name:
            return True
        opening = arguments.lstrip()[:1]
        if call_id and call_id != self.id:
            return opening in ("", "{")
        return opening == "{" and self._is_whole()

    def _is_whole(self) -> bool:
        if not self.arguments or not self.arguments[-1].rstrip().endswith("}"):
            return False
        try:
            json.loads("".join(self.arguments))
        except (ValueError, RecursionError):
            return False
        return True


class ChatReader(Reader):
    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._call_count = 0
        self._latest_at: dict[int | None, _Call] = {}
        self._by_id: dict[tuple[int | None, str | None], _Call] = {}
        # The open block of reasoning: the field that it came in, and OpenRouter's details.
        self._field: str | None = None
        self._details: list[Json] = []

    def read(self, event: bytes) -> None:
        if event.startswith(b"[DONE]"):
            self._finish(self.reason or "stop")
            self.done = True
            return
        chunk = decode(_CHUNK, event)
        if chunk.usage or chunk.timings:
            self._count(chunk.usage, chunk.timings)
        if chunk.error or ((chunk.message or chunk.detail) and not chunk.choices):
            raise from_detail(decode(Decoder(), event))
        if not chunk.choices:
            return
        choice = chunk.choices[0]
        if choice.delta:
            self._delta(choice.delta)
        if choice.error:
            raise from_detail(choice.error)
        if (reason := choice.finish_reason) and reason != "null":  # None, as some servers spell it
            if reason.lower().endswith(_BROKEN_OFF):
                raise from_detail(f"it broke off its answer with the finish reason {reason!r}.")
            self._finish(_REASONS.get(reason.lower(), "stop"))

    def _finish(self, reason: FinishReason) -> None:
        if self.reason not in ("length", "content_filter"):  # a later `stop` does not undo a cut
            self.reason = reason
        if self.reason != "length":
            self._end_reasoning()

    def _delta(self, delta: _Delta) -> None:
        if thought := delta.reasoning_content or delta.reasoning:
            self._field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self.parts.append(Reasoning(thought))
        for detail in delta.reasoning_details or ():
            self._keep_detail(detail)
        text = delta.content or delta.refusal
        if isinstance(text, list):
            self.parts += [Reasoning(t.text) for block in text for t in block.thinking if t.text]
            text = "".join(block.text for block in text)
        if text:
            self._end_reasoning()
            self.parts.append(Text(text))
        for call in delta.tool_calls or ():
            self._end_reasoning()
            self._call(call)

    def _keep_detail(self, detail: Json) -> None:
        """Details stream in pieces, but their signature holds only for the whole."""
        last = self._details[-1] if self._details else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if key and all(last.get(same) == detail.get(same) for same in ("type", "index")):
            whole = (last.get(key) or "") + (detail.get(key) or "")
            last |= {name: value for name, value in detail.items() if value} | {key: whole}
        else:
            self._details.append(detail)

    def _end_reasoning(self) -> None:
        if self._field or self._details:
            data = present(field=self._field, details=self._details or None)
            self.parts.append(ReasoningEnd(self.opaque(data)))
            self._field, self._details = None, []

    def _call(self, delta: _CallDelta) -> None:
        function = delta.function or _Function()
        name, arguments = function.name or "", function.arguments
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)

        call = self._by_id.get((delta.index, delta.id)) or self._latest_at.get(delta.index)
        if call is None or call.is_followed_by(delta.id, name, arguments):
            call = _Call(self._call_count, delta.id)
            self._call_count += 1
            if delta.id:
                self._by_id[delta.index, delta.id] = call
        elif not arguments and not delta.extra_content and (call.name or not name):
            return
        self._latest_at[delta.index] = self._latest_at[None] = call

        new_name = "" if call.name else name
        call.name = call.name or name
        if arguments:
            call.arguments.append(arguments)
        extra = self.opaque({"extra_content": delta.extra_content}) if delta.extra_content else None
        self.parts.append(CallFragment(call.index, new_name, arguments, extra))

    def _count(self, usage: _Usage | None, timings: _Timings | None) -> None:
        if usage:
            self.usage = Usage(
                input_tokens=usage.prompt_tokens or 0,
                output_tokens=usage.completion_tokens or 0,
                cached_tokens=(usage.prompt_tokens_details or _TokenDetails()).cached_tokens or 0,
                reasoning_tokens=(
                    (usage.completion_tokens_details or _TokenDetails()).reasoning_tokens or 0
                ),
                provider_ms=round((usage.total_time or 0) * 1000),
            )
        if timings:
            spent_ms = (timings.prompt_ms or 0) + (timings.predicted_ms or 0)
            self.usage = replace(self.usage or Usage(), provider_ms=round(spent_ms))
