"""Replies that wait on a turn. They notice a client that leaves, and know what reached it."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from outlast.core.callers import Caller
from outlast.core.conditions import ALWAYS, Condition
from outlast.core.refusals import Refusal
from outlast.protocols.errors import error_event
from outlast.runtime import Runtime
from outlast.store import StoreUnavailable

T = TypeVar("T")
BreakOff = Callable[[str, str], bytes]  # a stream's last event, from an error's code and message

BREAK_OFF = "outlast.break_off"  # in a request's scope, for whatever cuts its stream short
KEEP_ALIVE_S = 15
CANCEL_PATIENCE_S = 5

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


@dataclass(frozen=True)
class Receipt:
    """Tells the runtime what became of the reply to a create."""

    runtime: Runtime
    caller: Caller
    turn_id: str
    stored: bool = True

    def delivered(self) -> None:
        self.runtime.delivered(self.turn_id)

    async def client_left(self) -> None:
        if self.stored:
            return
        with contextlib.suppress(Refusal, StoreUnavailable):  # nobody is left to tell
            if record := await self.runtime.env.store.turn(self.turn_id):
                await self.runtime.cancel_own(self.caller, record)


class _Delivery(Response, ABC):
    def __init__(self, receipt: Receipt | None) -> None:
        super().__init__()
        self._receipt = receipt

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        whole = False
        async with _running(_departure(receive)) as gone:
            with contextlib.suppress(OSError):  # how some servers say that the client has left
                whole = await self._deliver(send, gone)
                if not gone.done():
                    await _write(send, b"", more=False)
        if self._receipt and not whole:
            await self._receipt.client_left()

    @abstractmethod
    async def _deliver(self, send: Send, gone: asyncio.Task[None]) -> bool:
        """Returns whether the reply reached its end."""

    def _mark_delivered(self, gone: asyncio.Task[None]) -> None:
        if self._receipt and not gone.done():
            self._receipt.delivered()


class AwaitedReply(_Delivery):
    """The reply to a create, in one piece, once `make` has it."""

    def __init__(self, make: Callable[[], Awaitable[Response]], receipt: Receipt) -> None:
        super().__init__(receipt)
        self._make = make

    async def _deliver(self, send: Send, gone: asyncio.Task[None]) -> bool:
        async with _running(self._make()) as making:
            await asyncio.wait([gone, making], return_when=asyncio.FIRST_COMPLETED)
            if gone.done():
                return False
            reply = making.result()
        await _start(send, reply.status_code, reply.raw_headers)
        await _write(send, bytes(reply.body))
        await _write(send, b"")  # a server holds a write back until the last one has drained
        self._mark_delivered(gone)
        return True


class EventStream(_Delivery):
    """Server-sent events. A refusal ahead of the first chunk is an ordinary HTTP error.

    `break_off` is for a protocol whose clients take a stream that just ends for a whole answer.
    """

    def __init__(
        self,
        chunks: AsyncGenerator[bytes, None],
        receipt: Receipt | None = None,
        *,
        break_off: BreakOff | None = None,
    ) -> None:
        super().__init__(receipt)
        self._chunks = chunks
        self._break_off = break_off
        self._started = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[BREAK_OFF] = self._break_off
        await super().__call__(scope, receive, send)

    async def _deliver(self, send: Send, gone: asyncio.Task[None]) -> bool:
        async with _running(self._relay(send, gone)) as relay:
            while not (gone.done() or relay.done()):
                done, _ = await asyncio.wait(
                    [gone, relay], timeout=KEEP_ALIVE_S, return_when=asyncio.FIRST_COMPLETED
                )
                if self._started and not done:
                    await _write(send, b": keep-alive\n\n")
            return relay.done() and relay.result()

    async def _relay(self, send: Send, gone: asyncio.Task[None]) -> bool:
        async with contextlib.aclosing(self._chunks) as chunks:
            first = await anext(chunks)
            await _start(send, 200, _STREAM_HEADERS)
            self._started = True
            await _write(send, first)
            self._mark_delivered(gone)
            try:
                async for chunk in chunks:
                    if chunk:
                        await _write(send, chunk)
                    if gone.done():  # writes no longer wait, so the rest would be made in one go
                        return False
            except Refusal as error:
                own = self._break_off
                await _write(send, own(error.code, error.message) if own else error_event(error))
                return False
        return True


async def cancel_and_wait(
    runtime: Runtime, caller: Caller, turn_id: str, condition: Condition = ALWAYS
) -> None:
    """Returns when the turn has ended, or sooner if no worker is there to end it."""
    ending_id = await runtime.cancel(caller, turn_id, condition)
    with contextlib.suppress(TimeoutError, Refusal):
        await asyncio.wait_for(runtime.outcome(ending_id), CANCEL_PATIENCE_S)


@contextlib.asynccontextmanager
async def _running(work: Awaitable[T]) -> AsyncGenerator[asyncio.Task[T], None]:
    task = asyncio.ensure_future(work)
    try:
        yield task
    finally:
        if task.cancel():
            await asyncio.gather(task, return_exceptions=True)
        elif not task.cancelled():
            task.exception()  # or asyncio would report it as never seen


async def _departure(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def _start(send: Send, status: int, headers: list[tuple[bytes, bytes]]) -> None:
    await send({"type": "http.response.start", "status": status, "headers": list(headers)})


def _write(send: Send, data: bytes, *, more: bool = True) -> Awaitable[None]:
    return send({"type": "http.response.body", "body": data, "more_body": more})
