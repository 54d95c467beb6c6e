"""The same answers in each provider's dialect. Every event is checked by the provider's SDK."""

from functools import cache
from typing import Any

from anthropic.types import ErrorResponse, RawMessageStreamEvent
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat import ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses import ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import BaseModel, TypeAdapter

from outlast.models import Anthropic, OpenAIChat, OpenAIResponses

validator = cache(TypeAdapter)
DONE = b"data: [DONE]\n\n"


def checked(kind, value):
    validator(kind).validate_python(value)
    return value


def check_request(kind, body):
    """Fails on a field that the SDK's type refuses, and on one that it does not know."""
    adapter = validator(kind)  # held, since the SDKs' iterables are validated only when walked

    def walk(value: Any):
        if isinstance(value, BaseModel):
            return value.model_dump(exclude_unset=True)
        if isinstance(value, dict):
            return {key: walk(item) for key, item in value.items()}
        if hasattr(value, "__iter__") and not isinstance(value, str):
            return [walk(item) for item in value]
        return value

    assert walk(adapter.validate_python(body)) == body


class Chat:
    name = "openai-chat"
    adapter = OpenAIChat
    request_type = CompletionCreateParamsStreaming

    def chunk(self, delta=None, finish=None, **fields):
        choices = [{"index": 0, "delta": delta or {}, "finish_reason": finish}]
        chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        return checked(ChatCompletionChunk, chunk | {"choices": choices} | fields)

    def start(self):
        return [self.chunk({"role": "assistant", "content": ""})]

    def text(self, *pieces):
        return [self.chunk({"content": piece}) for piece in pieces]

    def thought(self, text, *, finished=True):
        return [self.chunk({"reasoning_content": text})]

    def call(self, index, call_id, name, *pieces):
        first = {"id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}
        rest = [{"function": {"arguments": piece}} for piece in pieces]
        return [self.chunk({"tool_calls": [{"index": index, **d}]}) for d in (first, *rest)]

    def end(self, reason="stop"):
        usage = {
            "prompt_tokens": 30,
            "completion_tokens": 7,
            "total_tokens": 37,
            "prompt_tokens_details": {"cached_tokens": 20},
            "completion_tokens_details": {"reasoning_tokens": 2},
        }
        return [self.chunk(finish=reason), self.chunk(choices=[], usage=usage), DONE]

    def error(self, kind, message):
        code = {"busy": "server_error", "limited": "rate_limit_exceeded", "bad": "invalid_prompt"}
        return {"error": {"message": message, "type": code[kind], "code": None}}


class Responses:
    name = "openai"
    adapter = OpenAIResponses
    request_type = ResponseCreateParamsStreaming

    def event(self, kind, **fields):
        event = {"type": f"response.{kind}", "sequence_number": 0, **fields}
        return checked(ResponseStreamEvent, event)

    def response(self, kind, **fields):
        response = {"id": "resp", "object": "response", "created_at": 1, "model": "m", "output": []}
        response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        return self.event(kind, response=response | fields)

    def item(self, stage, item, index=0):
        return self.event(f"output_item.{stage}", output_index=index, item=item)

    def start(self):
        return [self.response("created", status="in_progress")]

    def text(self, *pieces):
        at = {"item_id": "msg", "output_index": 0, "content_index": 0, "logprobs": []}
        return [self.event("output_text.delta", delta=piece, **at) for piece in pieces]

    def thought(self, text, *, finished=True):
        item = {"type": "reasoning", "id": "rs_1", "summary": []}
        whole = {"summary": [{"type": "summary_text", "text": text}], "encrypted_content": "SEAL"}
        at = {"item_id": "rs_1", "output_index": 0, "summary_index": 0}
        return [
            self.item("added", item),
            self.event("reasoning_summary_text.delta", delta=text, **at),
            *([self.item("done", item | whole)] if finished else []),
        ]

    def call(self, index, call_id, name, *pieces):
        item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name}
        at = {"item_id": item["id"], "output_index": index}
        return [
            self.item("added", item | {"arguments": ""}, index),
            *(self.event("function_call_arguments.delta", delta=p, **at) for p in pieces),
            self.item("done", item | {"arguments": "".join(pieces)}, index),
        ]

    def end(self, reason="stop"):
        usage = {
            "input_tokens": 30,
            "output_tokens": 7,
            "total_tokens": 37,
            "input_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 2},
        }
        why = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(reason)
        status = "incomplete" if why else "completed"
        details = why and {"reason": why}
        return [self.response(status, status=status, usage=usage, incomplete_details=details)]

    def error(self, kind, message):
        code = {"busy": "server_error", "limited": "rate_limit_exceeded", "bad": "invalid_prompt"}
        return self.response(
            "failed", status="failed", error={"code": code[kind], "message": message}
        )


class Messages:
    name = "anthropic"
    adapter = Anthropic
    request_type = MessageCreateParamsStreaming

    def event(self, kind, **fields):
        return checked(RawMessageStreamEvent, {"type": kind, **fields})

    def block(self, start, *deltas, index=0):
        return [
            self.event("content_block_start", index=index, content_block=start),
            *(self.event("content_block_delta", index=index, delta=d) for d in deltas),
            self.event("content_block_stop", index=index),
        ]

    def start(self):
        usage = {
            "input_tokens": 6,
            "cache_creation_input_tokens": 4,
            "cache_read_input_tokens": 20,
            "output_tokens": 1,
        }
        message = {"id": "msg", "type": "message", "role": "assistant", "model": "m", "content": []}
        return [self.event("message_start", message=message | {"usage": usage}), {"type": "ping"}]

    def text(self, *pieces):
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
        return self.block({"type": "text", "text": ""}, *deltas)

    def thought(self, text, *, finished=True):
        events = self.block(
            {"type": "thinking", "thinking": "", "signature": ""},
            {"type": "thinking_delta", "thinking": text},
            {"type": "signature_delta", "signature": "SEAL"},
        )
        return events if finished else events[:2]

    def call(self, index, call_id, name, *pieces, kind="tool_use"):
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        start = {"type": kind, "id": call_id, "name": name, "input": {}}
        return self.block(start, *deltas, index=index)

    def end(self, reason="stop"):
        reasons = {
            "stop": "end_turn",
            "tool_calls": "tool_use",
            "length": "max_tokens",
            "content_filter": "refusal",
        }
        usage = {"output_tokens": 7, "output_tokens_details": {"thinking_tokens": 2}}
        delta = {"stop_reason": reasons.get(reason, reason)}
        return [self.event("message_delta", delta=delta, usage=usage), self.event("message_stop")]

    def error(self, kind, message):
        types = {
            "busy": "overloaded_error",
            "limited": "rate_limit_error",
            "bad": "invalid_request_error",
        }
        error = {"type": "error", "error": {"type": types[kind], "message": message}}
        return checked(ErrorResponse, error)


DIALECTS = CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
