"""Plays a script over HTTP, as a streaming Chat Completions server."""

import asyncio
from typing import Any

from aiohttp import web

from outlast.core.messages import Text
from outlast.core.parts import CallFragment, Finish, Reasoning, Usage
from outlast.testing.loopback import LoopbackServer, drop, error_body, error_response
from outlast.testing.script import Drop, EndEarly, Error, Gate, PlainMove, Player, Stall
from outlast.testing.traffic import Event

Json = dict[str, Any]


class ScriptedProvider(Player[Json], LoopbackServer):
    """A provider for `openai-chat:` models. `requests` holds the JSON body of each call."""

    @property
    def env(self) -> dict[str, str]:
        """The variables that point `openai-chat:` models here."""
        return {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "scripted-provider-key"}

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if (request.method, request.path) != ("POST", "/v1/chat/completions"):
            return error_response(Error(404, "Only POST /v1/chat/completions is scripted."))
        try:
            body = await request.json()
        except ValueError:
            body = None
        if not isinstance(body, dict) or not body.get("stream"):
            return error_response(Error(400, 'Send a JSON object with "stream": true.'))
        position = len(self.requests)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            return await _play(self._answer(body), body.get("model"), request, response)
        except asyncio.CancelledError:
            self.hangups.append(position)
            raise
        except ConnectionError:
            self.hangups.append(position)
            return response


async def _play(
    moves: list[PlainMove], model: object, request: web.Request, response: web.StreamResponse
) -> web.StreamResponse:
    header = {"id": "chatcmpl-0", "object": "chat.completion.chunk", "created": 0, "model": model}

    async def send(data: Json | str) -> None:
        await response.prepare(request)  # not sooner, since an error may yet set the status
        await response.write(Event(data=data).encode())

    finished = isinstance(moves[-1], Finish)
    if finished:
        moves.sort(key=lambda move: isinstance(move, Usage))  # usage trails the finish reason
    for move in moves:
        match move:
            case Gate():
                await move._hold()
            case Stall():
                await asyncio.Future()
            case EndEarly():
                await response.prepare(request)
            case Drop():
                drop(request)
            case Error() if response.prepared or move.in_stream:
                await send(error_body(move))
            case Error():
                return error_response(move)
            case _:
                await send(header | _chunk(move))
    if finished:
        await send("[DONE]")
    return response


def _chunk(move: PlainMove) -> Json:
    match move:
        case Text(text):
            return _choice({"content": text})
        case Reasoning(text):
            return _choice({"reasoning_content": text})
        case CallFragment(index, name, arguments):
            call: Json = {"index": index, "function": {"arguments": arguments}}
            if name:
                # The same ids in every answer, as some real providers send.
                call |= {"id": f"call_{index}", "type": "function"}
                call["function"]["name"] = name
            return _choice({"tool_calls": [call]})
        case Finish(reason):
            return _choice({}, reason)
        case Usage():
            usage = {
                "prompt_tokens": move.input_tokens,
                "completion_tokens": move.output_tokens,
                "total_tokens": move.input_tokens + move.output_tokens,
                "prompt_tokens_details": {"cached_tokens": move.cached_tokens},
                "completion_tokens_details": {"reasoning_tokens": move.reasoning_tokens},
            }
            return {"choices": [], "usage": usage}
    problem = f"Chat Completions cannot carry {type(move).__name__}: use ScriptedModel."
    return error_body(Error(400, problem, code="script_failed"))


def _choice(delta: Json, finish_reason: str | None = None) -> Json:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
