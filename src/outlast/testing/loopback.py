"""An HTTP server on a loopback port, in a thread of its own so that sync tests can use it too."""

import asyncio
import socket
import threading
from abc import ABC, abstractmethod
from concurrent.futures import Future
from contextlib import AsyncExitStack
from typing import Any, Self

from aiohttp import web

from outlast.testing.script import Error

MAX_REQUEST_BYTES = 256 * 2**20
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class LoopbackServer(ABC):
    """Serves inside a `with` block. `url` is its base URL."""

    url: str

    def __enter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        self._stopping: Future[None] = Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(listener)], daemon=True
        )
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set_result(None)
        self._thread.join()

    @abstractmethod
    async def _handle(self, request: web.Request) -> web.StreamResponse:
        """Answer any request. Cancelled if the client hangs up."""

    async def _serve(self, listener: socket.socket) -> None:
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        # Stalled and gated answers never end, so there is nothing to wait for at shutdown.
        runner = web.AppRunner(
            app, handler_cancellation=True, access_log=None, shutdown_timeout=0.01
        )
        await runner.setup()
        async with AsyncExitStack() as self._cleanups:
            self._cleanups.push_async_callback(runner.cleanup)
            await web.SockSite(runner, listener, backlog=1024).start()
            await asyncio.wrap_future(self._stopping)


def drop(request: web.BaseRequest) -> None:
    """Send what was written, then close without ending the HTTP message."""
    if request.transport:
        request.transport.close()


def error_body(error: Error) -> dict[str, Any]:
    """An error in the shape that OpenAI's and Anthropic's APIs have in common."""
    kind = "server_error" if error.status >= 500 or error.status == 408 else "invalid_request_error"
    details = {
        "type": _ERROR_TYPES.get(error.status, kind),
        "message": error.message,
        "code": error.code,
    }
    return {"type": "error", "error": details}


def error_response(error: Error) -> web.Response:
    headers = {} if error.retry_after_s is None else {"Retry-After": f"{error.retry_after_s:g}"}
    return web.json_response(error_body(error), status=error.status, headers=headers)
