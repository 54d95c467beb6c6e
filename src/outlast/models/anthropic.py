"""Anthropic's Messages API: the model and its requests."""

import json
from base64 import b64decode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from outlast.core.messages import (
    File,
    Image,
    ModelRequest,
    ModelSettings,
    NamedTool,
    Prompt,
    ProviderWork,
    Reply,
    Text,
    Thought,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from outlast.models.anthropic_stream import SERVER_CALLS, AnthropicReader
from outlast.models.errors import unsupported
from outlast.models.remote import RemoteModel
from outlast.models.wire import (
    Json,
    Reader,
    own,
    present,
    refuse_settings,
    stand_in,
    wire_id,
    wire_name,
)

DEFAULT_MAX_TOKENS = 32_000  # the API insists on a cap
_API = "Anthropic's Messages API"
_THINKING = ("thinking", "redacted_thinking")
_CONTINUE = {"type": "text", "text": "Continue."}


@dataclass(eq=False, kw_only=True)
class Anthropic(RemoteModel):
    """`anthropic:NAME`. Recent models refuse a prefill, so it is off unless you say otherwise."""

    provider_tools: Sequence[Mapping[str, Any]] = field(default=(), repr=False)
    prefill: bool = False

    _provider = "anthropic"
    _default_url = "https://api.anthropic.com"
    _path = "/v1/messages"
    _url_variable = "ANTHROPIC_BASE_URL"
    _key_variable = "ANTHROPIC_API_KEY"

    def _own_headers(self, key: str) -> dict[str, str]:
        return present(**{"anthropic-version": "2023-06-01", "x-api-key": key or None})

    def _reader(self, request: ModelRequest, origin: str) -> Reader:
        return AnthropicReader(origin, self._max_tokens(request))

    def _max_tokens(self, request: ModelRequest) -> int:
        asked = self.extra_body.get("max_tokens") or request.settings.max_output_tokens
        return asked or DEFAULT_MAX_TOKENS

    def _body(self, request: ModelRequest, origin: str) -> Json:
        settings = request.settings
        refuse_settings(settings, _API, "presence_penalty", "frequency_penalty", "verbosity")
        tools = [*map(_tool, request.tools), *map(dict, self.provider_tools)]
        return present(
            model=self.model,
            max_tokens=self._max_tokens(request),
            stream=True,
            cache_control={"type": "ephemeral"},
            system=_system(request) or None,
            messages=_messages(request, origin),
            tools=tools or None,
            tool_choice=_tool_choice(settings) if tools else None,
            temperature=settings.temperature,
            top_p=settings.top_p,
            thinking=_thinking(request),
            output_config=_output_config(settings) or None,
        )


def _system(request: ModelRequest) -> list[Json]:
    """Most models take system text only ahead of the messages."""
    texts = [request.instructions]
    for message in request.messages:
        if isinstance(message, Prompt) and message.role != "user":
            texts += [part.text for part in message.content if isinstance(part, Text)]
    blocks = [block for text in texts for block in _text(text)]
    if blocks:  # a breakpoint of its own, so that all conversations share this part of the cache
        blocks[-1]["cache_control"] = {"type": "ephemeral"}
    return blocks


def _messages(request: ModelRequest, origin: str) -> list[Json]:
    turns: list[tuple[str, list[Json]]] = []
    for message in request.messages:
        match message:
            case Prompt():
                turns.append(("user", _prompt(message, newest=message is request.messages[-1])))
            case Reply():
                turns.append(("assistant", _reply(message, origin)))
            case ToolResult():
                turns.append(("user", [_result(message)]))
    turns.append(("assistant", _text(request.prefill)))
    turns = _alternating(_without_loose_ends(_alternating(turns)))

    if not turns or turns[0][0] == "assistant":
        turns.insert(0, ("user", [_CONTINUE]))
    role, blocks = turns[-1]
    if role == "assistant":
        paused = any(block["type"] in SERVER_CALLS or _answered_id(block) for block in blocks)
        if not paused and not request.prefill:
            turns.append(("user", [_CONTINUE]))  # or it would count as a prefill
        elif blocks[-1]["type"] == "text":
            blocks[-1]["text"] = blocks[-1]["text"].rstrip()  # the API refuses a trailing space
    return [{"role": role, "content": blocks} for role, blocks in turns]


def _alternating(turns: list[tuple[str, list[Json]]]) -> list[tuple[str, list[Json]]]:
    merged: list[tuple[str, list[Json]]] = []
    for role, blocks in turns:
        if merged and merged[-1][0] == role:
            merged[-1][1].extend(blocks)
        elif blocks:
            merged.append((role, blocks))
    return merged


def _without_loose_ends(turns: list[tuple[str, list[Json]]]) -> list[tuple[str, list[Json]]]:
    """Drops what an interruption leaves and the API refuses.

    That is a server tool's call or result without the other, and thinking that led to nothing.
    A call that the provider can still resume stays: only tool results have come since.
    """
    blocks = [block for _, content in turns for block in content]
    calls = {block["id"] for block in blocks if block["type"] in SERVER_CALLS}
    settled = {_answered_id(block) for block in blocks}
    for role, content in reversed(turns):
        if role == "assistant":
            settled |= {block["id"] for block in content if block["type"] in SERVER_CALLS}
        if role == "assistant" or any(block["type"] != "tool_result" for block in content):
            break
    loose = (calls ^ settled) - {None}

    kept = []
    for role, content in turns:
        content = [block for block in content if block.get("id", _answered_id(block)) not in loose]
        while content and content[-1]["type"] in _THINKING:
            content.pop()
        kept.append((role, content))
    return kept


def _answered_id(block: Json) -> str | None:
    """The server tool's call that this block is the result of."""
    return None if block["type"] == "tool_result" else block.get("tool_use_id")


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []  # blank blocks are refused


def _prompt(prompt: Prompt, *, newest: bool) -> list[Json]:
    blocks = []
    for part in prompt.content:
        if isinstance(part, Text):
            blocks += _text(part.text) if prompt.role == "user" else []
        elif not (source := _source(part)):
            what = "this attachment, only base64 images, PDFs and text"
            blocks += _text(stand_in(part, what, _API, newest=newest).text)
        elif isinstance(part, Image):
            blocks.append({"type": "image", "source": source})
        else:
            blocks.append(present(type="document", source=source, title=part.filename))
    return blocks


def _source(part: Image | File) -> Json | None:
    if not part.url:
        return {"type": "file", "file_id": part.file_id} if part.file_id else None
    if not part.url.startswith("data:"):
        return {"type": "url", "url": part.url}
    header, _, data = part.url.removeprefix("data:").partition(",")
    media_type = header.partition(";")[0]
    if not header.endswith(";base64"):
        return None
    if isinstance(part, Image) or media_type == "application/pdf":
        return {"type": "base64", "media_type": media_type, "data": data}
    try:
        return {"type": "text", "media_type": "text/plain", "data": b64decode(data).decode()}
    except ValueError:
        return None


def _reply(reply: Reply, origin: str) -> list[Json]:
    blocks = []
    for part in reply.content:
        match part:
            case Text():
                blocks += _text(part.text)
            case Thought() | ProviderWork():
                blocks += own(part.opaque, origin).get("blocks", [])
            case ToolCall(call_id, name, arguments):
                name = wire_name(name)
                call = {"id": wire_id(call_id), "name": name, "input": _object(arguments)}
                blocks.append({"type": "tool_use", **call})
    return blocks


def _object(arguments: str) -> Json:
    """The API takes only an object, though a model may have called with anything."""
    try:
        value = json.loads(arguments, strict=False)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _result(result: ToolResult) -> Json:
    return {
        "type": "tool_result",
        "tool_use_id": wire_id(result.call_id),
        "content": result.output if result.output.strip() else "(no output)",
        "is_error": result.outcome != "ok",
    }


def _tool(tool: ToolSpec) -> Json:
    return present(
        name=tool.name,
        description=tool.description or None,
        input_schema={"type": "object", **tool.parameters},
        strict=tool.strict,
        eager_input_streaming=True,  # or a long argument is held back and looks like a stall
    )


def _tool_choice(settings: ModelSettings) -> Json | None:
    choice: Json
    match settings.tool_choice:
        case "none":
            return {"type": "none"}
        case NamedTool(name):
            choice = {"type": "tool", "name": name}
        case other:
            choice = {"type": "any" if other == "required" else "auto"}
    if settings.parallel_tool_calls is False:
        choice["disable_parallel_tool_use"] = True
    return choice


def _thinking(request: ModelRequest) -> Json | None:
    settings = request.settings
    if settings.reasoning_effort == "none":
        return {"type": "disabled"}
    forced = settings.tool_choice not in (None, "auto", "none")
    if forced or request.prefill:  # the API refuses thinking beside either
        return None
    if settings.reasoning_effort or settings.reasoning_summary:
        return {"type": "adaptive", "display": "summarized"}
    return None


def _output_config(settings: ModelSettings) -> Json:
    effort, wanted = settings.reasoning_effort, settings.output_format
    if wanted and wanted.schema is None:
        raise unsupported("a JSON output format without a schema", _API)
    return present(
        effort={"none": None, "minimal": "low"}.get(effort or "", effort),
        format=wanted and {"type": "json_schema", "schema": wanted.schema},
    )
