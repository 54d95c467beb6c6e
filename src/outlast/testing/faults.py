"""A proxy that breaks chosen calls to a provider, or to a cassette."""

import asyncio
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from msgspec.structs import replace

from outlast.testing.loopback import drop, error_body, error_response
from outlast.testing.proxy import Proxy, base_url, capture, play, relay, send
from outlast.testing.script import Drop, EndEarly, Error, Gate, Stall
from outlast.testing.traffic import Capture, Event, cut_arguments, midpoint


@dataclass(frozen=True)
class CutArguments:
    """The last tool call loses the second half of its arguments, but the answer ends properly."""


Fault = Drop | EndEarly | Stall | Error | Gate | CutArguments


class FaultProxy(Proxy):
    """Passes calls on to the base URL `upstream`, unchanged unless a fault is armed for them.

    `calls` counts the calls so far. `fired` lists the numbers of those whose fault took effect,
    which it cannot if the provider refused the call, or there are no arguments to cut.
    """

    def __init__(self, upstream: str) -> None:
        self._upstream = base_url(upstream)
        self._armed: dict[int, tuple[Fault, int | None]] = {}
        self.calls = 0
        self.fired: list[int] = []

    def arm(
        self, fault: Fault, *, call: int | None = None, after_events: int | None = None
    ) -> None:
        """Break call number `call`, counted from 1. By default, the next one without a fault.

        An `Error` takes the call's place, unless it is `in_stream`. Other faults strike halfway
        through the output, or after `after_events` server-sent events.
        """
        if not isinstance(fault, Fault):
            raise TypeError(f"{fault!r} is not a fault. Try Drop() or Error(503).")
        if call is None:
            call = self.calls + 1
            while call in self._armed:
                call += 1
        elif call <= self.calls:
            raise ValueError(f"It is too late for call {call}: the next is {self.calls + 1}.")
        self._armed[call] = fault, after_events

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        call = self.calls = self.calls + 1
        fault, after_events = self._armed.pop(call, (None, None))
        if isinstance(fault, Error) and not fault.in_stream:
            self.fired.append(call)
            return error_response(fault)
        try:
            async with await self._ask_upstream(request) as upstream:
                if fault is None:
                    return await relay(upstream, request, bytearray())
                # Only the whole answer shows where its middle is.
                answer = capture(upstream, await upstream.read())
        except aiohttp.ClientError as error:
            return self._unreachable(error)
        if isinstance(fault, CutArguments):
            if cut_arguments(answer.events):
                self.fired.append(call)
        elif answer.events:
            self.fired.append(call)
            position = midpoint(answer.events) if after_events is None else after_events
            return await _interrupt(answer, position, fault, request)
        return await play(answer, request)


async def _interrupt(
    answer: Capture, position: int, fault: Fault, request: web.Request
) -> web.StreamResponse:
    response = await play(replace(answer, events=answer.events[:position]), request)
    match fault:
        case Drop():
            drop(request)
        case Stall():
            await asyncio.Future()
        case Error():
            await send(response, [_error_event(fault, request.path)])
        case Gate():
            await fault._hold()
            await send(response, answer.events[position:])
    return response


def _error_event(error: Error, path: str) -> Event:
    body = error_body(error)
    details = body["error"]
    if path.endswith("/responses"):
        code = error.code or ("rate_limit_exceeded" if error.status == 429 else details["type"])
        return Event(name="error", data={"type": "error", "code": code, "message": error.message})
    if path.endswith("/messages"):
        if details["type"] == "server_error":
            details["type"] = "api_error"
        return Event(name="error", data=body)
    return Event(data=body)
