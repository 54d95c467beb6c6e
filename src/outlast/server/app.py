"""The ASGI app. It exists before its host runs, so that it can be mounted."""

import contextlib
from collections.abc import AsyncIterator, Iterator

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from outlast.core.refusals import Refusal
from outlast.protocols import api
from outlast.runtime import Runtime
from outlast.server import routes
from outlast.server.denials import Reply
from outlast.server.faults import injected
from outlast.server.gate import Authenticate, Gate, hide_signal_token, hide_token
from outlast.server.keyring import Keyring
from outlast.server.metrics import Metrics
from outlast.server.own_routes import OwnRoutes
from outlast.server.settings import Settings
from outlast.server.tokens import Tokens

_NOT_RUNNING = "The host is not running. An app that mounts it must enter `async with host:`."


class App:
    def __init__(
        self,
        host: contextlib.AbstractAsyncContextManager[object],
        authenticate: Authenticate | None,
        own_routes: OwnRoutes,
    ) -> None:
        self._host = host
        self._authenticate = authenticate
        self._own_routes = own_routes
        self._serving: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await Router(lifespan=self._lifespan)(scope, receive, send)
            return
        hide_token(scope)
        # With an "app" in the scope, Starlette raises its 405 instead of sending plain text.
        copied = {"app": self, **scope}
        hide_signal_token(scope)
        if self._serving:
            is_own = self._own_routes.matches(copied)
            await (self._own_routes.app if is_own else self._serving)(copied, receive, send)
        else:
            refusal = Refusal("unavailable", "not_running", _NOT_RUNNING)
            await Reply(scope, receive, send).fail(refusal)

    @contextlib.contextmanager
    def serving(
        self, runtime: Runtime, settings: Settings, keyring: Keyring, metrics: Metrics
    ) -> Iterator[None]:
        exits = contextlib.ExitStack()
        agents = runtime.env.agents.values()
        faults = exits.enter_context(injected(agents)) if settings.faults else None
        self._serving = Gate(
            public=routes.public(runtime),
            guarded=routes.guarded(runtime, faults),
            metrics=Route("/metrics", metrics.respond),
            signal_url=api.signal_url_route(runtime),
            settings=settings,
            keyring=keyring,
            tokens=Tokens(runtime.env.store, runtime.env.now),
            authenticate=self._authenticate,
        )
        if settings.cors_origins:
            self._serving = CORSMiddleware(
                self._serving,
                allow_origins=settings.cors_origins,
                allow_methods=["*"],
                allow_headers=["*"],
                expose_headers=["*"],
            )
        try:
            yield
        finally:
            self._serving = None
            exits.close()

    @contextlib.asynccontextmanager
    async def _lifespan(self, app: object) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as running:
            if self._serving is None:
                await running.enter_async_context(self._host)
            yield
