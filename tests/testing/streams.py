"""One answer, "Hello" and a tool call, in each provider API, and a server that sends it."""

import json

import anthropic
import openai
from aiohttp import web

from outlast.testing.loopback import LoopbackServer

KEY = "sk-test-0123456789"
TEXT = ["He", "ll", "o"]
PIECES = ['{"order"', ": 17}"]
ARGUMENTS = "".join(PIECES)


def chunk(delta, finish=None):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def block_delta(index, **delta):
    return {"type": "content_block_delta", "index": index, "delta": delta}


ITEM = {"type": "function_call", "call_id": "c", "name": "refund", "arguments": ARGUMENTS}
CALL = "response.function_call_arguments"
STREAMS = {
    "/v1/chat/completions": [
        chunk({"role": "assistant", "content": ""}),
        *(chunk({"content": text}) for text in TEXT),
        *(chunk({"tool_calls": [{"index": 0, "function": {"arguments": p}}]}) for p in PIECES),
        chunk({}, "tool_calls"),
    ],
    "/v1/responses": [
        {"type": "response.created", "response": {"output": []}},
        *({"type": "response.output_text.delta", "output_index": 0, "delta": t} for t in TEXT),
        *({"type": f"{CALL}.delta", "output_index": 1, "delta": piece} for piece in PIECES),
        {"type": f"{CALL}.done", "output_index": 1, "arguments": ARGUMENTS},
        {"type": "response.output_item.done", "output_index": 1, "item": ITEM},
        {"type": "response.completed", "response": {"output": [{"type": "message"}, ITEM]}},
    ],
    "/v1/messages": [
        {"type": "message_start", "message": {"content": []}},
        *(block_delta(0, type="text_delta", text=text) for text in TEXT),
        *(block_delta(1, type="input_json_delta", partial_json=piece) for piece in PIECES),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        {"type": "message_stop"},
    ],
}


class AnyProvider(LoopbackServer):
    async def _handle(self, request):
        if KEY not in (request.headers.get("x-api-key") or request.headers["authorization"]):
            return web.json_response({"error": {"message": "Wrong key"}}, status=401)
        body = ": keep-alive\r\n\r\n"
        for event in STREAMS[request.path]:
            body += f"event: {event['type']}\r\n" if "type" in event else ""
            body += f"data: {json.dumps(event)}\r\n\r\n"
        body += "data: [DONE]\r\n\r\n" if "chat" in request.path else ""
        headers = {"Set-Cookie": "account=acme-corp"}
        return web.Response(text=body, content_type="text/event-stream", headers=headers)


def ask(path, proxy, text="Hi", key=KEY, **options):
    """The events that the provider's own SDK reads."""
    messages = [{"role": "user", "content": text}]
    options |= {"model": "m", "stream": True}
    if path == "/v1/messages":
        client = anthropic.Anthropic(
            base_url=proxy.env["ANTHROPIC_BASE_URL"], api_key=key, max_retries=0
        )
    else:
        client = openai.OpenAI(base_url=proxy.env["OPENAI_BASE_URL"], api_key=key, max_retries=0)
    with client:
        if path == "/v1/messages":
            stream = client.messages.create(messages=messages, max_tokens=9, **options)
        elif path == "/v1/responses":
            stream = client.responses.create(input=messages, **options)
        else:
            stream = client.chat.completions.create(messages=messages, **options)
        for event in stream:
            yield event.to_dict(warnings=False)
