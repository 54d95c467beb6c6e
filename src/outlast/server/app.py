"""The ASGI app. It exists before its host runs, so that it can be mounted."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from starlette.applications import Starlette
from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from outlast.core.callers import OPERATOR, Caller
from outlast.core.refusals import Refusal
from outlast.runtime import Runtime
from outlast.store import StoreUnavailable

Authenticate = Callable[[HTTPConnection], Caller | Awaitable[Caller | None] | None]


class App:
    def __init__(
        self,
        host: contextlib.AbstractAsyncContextManager[object],
        authenticate: Authenticate | None,
    ) -> None:
        self._host = host
        self._authenticate = authenticate
        self._serving: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await Router(lifespan=self._lifespan)(scope, receive, send)
            return
        assert self._serving
        scope["state"] = {**scope.get("state", {}), "caller": OPERATOR, "max_json_depth": 64}
        await self._serving(scope, receive, send)

    @contextlib.contextmanager
    def serving(self, runtime: Runtime) -> Iterator[None]:
        from outlast.protocols.api import routes
        from outlast.protocols.errors import error_response

        async def readiness(request: Request) -> Response:
            await runtime.check_ready()
            return JSONResponse({"status": "ready"})

        async def refuse(request: Request, error: Exception) -> Response:
            assert isinstance(error, Refusal | StoreUnavailable)
            return error_response(error)

        api = routes(runtime)
        self._serving = Starlette(
            routes=[Route("/readiness", readiness), Mount("/v1", routes=api), *api],
            exception_handlers={Refusal: refuse, StoreUnavailable: refuse},
        )
        try:
            yield
        finally:
            self._serving = None

    @contextlib.asynccontextmanager
    async def _lifespan(self, app: object) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as running:
            if self._serving is None:
                await running.enter_async_context(self._host)
            yield
