"""Every request and WebSocket passes here, to be told apart by caller or turned away."""

import asyncio
import hmac
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote_to_bytes

from starlette.requests import HTTPConnection
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Receive, Scope, Send

from outlast.agent.user_code import call_user_code
from outlast.core import signals
from outlast.core.callers import OPERATOR, Caller
from outlast.server.denials import Denied, Reply
from outlast.server.foundry import keyless_caller
from outlast.server.keyring import NO_KEYS, Keyring
from outlast.server.limits import RateLimit, limit_body
from outlast.server.origins import check_local, check_origin
from outlast.server.settings import Settings, request_limits
from outlast.server.tokens import TOKEN_PREFIX, Token, Tokens

Authenticate = Callable[[HTTPConnection], Caller | Awaitable[Caller | None] | None]


@dataclass(frozen=True, slots=True)
class _Entrant:
    caller: Caller
    counted_as: Hashable  # by the rate limit
    key_id: str | None = None  # of the key that it depends on
    token: Token | None = None


class Gate:
    """Puts `caller` and `limits` in the request's state for `guarded`.

    A WebSocket calls `count_request`, from there too, for each message that it takes.
    When a key is revoked or a token expires, its handlers are cancelled, and their streams and
    sockets closed.
    """

    def __init__(
        self,
        *,
        public: Sequence[BaseRoute],
        guarded: ASGIApp,
        metrics: BaseRoute,
        signal_url: BaseRoute,
        settings: Settings,
        keyring: Keyring,
        tokens: Tokens,
        authenticate: Authenticate | None,
    ) -> None:
        self._public = public
        self._guarded = guarded
        self._metrics = metrics
        self._signal_url = signal_url
        self._settings = settings
        self._keyring = keyring
        self._tokens = tokens
        self._authenticate = authenticate
        self._limits = request_limits(settings)
        self._rate = RateLimit(settings.max_requests_per_minute)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply = Reply(scope, receive, send)
        try:
            await self._serve(HTTPConnection(scope), receive, reply)
        except Exception as error:
            await reply.fail(error)

    async def _serve(self, connection: HTTPConnection, receive: Receive, send: Send) -> None:
        scope, settings = connection.scope, self._settings
        if self._signal_url.matches(scope)[0] != Match.NONE:
            # The URL is its own key. No cookie or address lends it power, so any origin may post.
            _add_state(scope, limits=self._limits, count_request=self._rate.count)
            await self._signal_url(scope, receive, send)
            return
        check_origin(connection, settings.cors_origins)
        if route := next((route for route in self._public if _matches(route, scope)), None):
            await route(scope, receive, send)
            return
        wants_metrics = _matches(self._metrics, scope)
        if wants_metrics and self._has_metrics_token(connection):
            await self._metrics(scope, receive, send)
            return
        if scope["type"] == "http":
            receive = limit_body(connection, receive, settings.max_body_bytes)
        entrant = await self._identify(connection)
        caller, count_request = entrant.caller, partial(self._rate.count, entrant.counted_as)
        count_request()
        if wants_metrics:
            caller.require_whole_host("read the metrics")
        _add_state(scope, caller=caller, limits=self._limits, count_request=count_request)
        _add_state(scope, tokens=self._tokens, key_id=None if entrant.token else entrant.key_id)
        handling = (self._metrics if wants_metrics else self._guarded)(scope, receive, send)
        if entrant.key_id is None:
            await handling
        else:
            await self._while_valid(entrant.key_id, entrant.token, handling)

    async def _identify(self, connection: HTTPConnection) -> _Entrant:
        secret = _bearer_token(connection)
        if secret.startswith(TOKEN_PREFIX):
            return await self._identify_by_token(connection, secret)
        if secret and (key := await self._keyring.find(secret)):
            return _Entrant(key.caller, key.id, key.id)
        if self._authenticate:
            caller = await call_user_code(self._authenticate, connection)
            if isinstance(caller, Caller):
                return _Entrant(caller, (caller.account, caller.name))
            if caller is not None:
                raise TypeError(f"authenticate returned a {type(caller).__name__}, not a Caller.")
            raise _unauthorized("The request's credentials are missing or were not accepted.")
        if self._keyring.keyless:
            self._check_keyless(connection)
            return _Entrant(keyless_caller(connection), NO_KEYS, NO_KEYS)
        if secret:
            raise _unauthorized("The API key is unknown or has been revoked.")
        raise _unauthorized("This host needs an API key, as `Authorization: Bearer KEY`.")

    async def _identify_by_token(self, connection: HTTPConnection, text: str) -> _Entrant:
        token = await self._tokens.read(text)
        if token is None:
            raise _unauthorized("The token is damaged, or is another host's. Ask for a new one.")
        if self._tokens.seconds_left(token) <= 0:
            raise _expired()
        if token.key_id == NO_KEYS and self._keyring.keyless and not self._authenticate:
            self._check_keyless(connection)
            maker = OPERATOR
        elif key := await self._keyring.by_id(token.key_id):
            maker = key.caller
        else:
            raise _unauthorized(_ended(token.key_id))
        # A key gains no requests by making tokens for itself, and no user spends another's.
        account = token.caller.account
        counted_as = token.key_id if account == maker.account else ("token", token.key_id, account)
        return _Entrant(token.caller, counted_as, token.key_id, token)

    def _check_keyless(self, connection: HTTPConnection) -> None:
        if not self._settings.allow_keyless:
            check_local(connection)

    def _has_metrics_token(self, connection: HTTPConnection) -> bool:
        token = self._settings.metrics_token
        expected = token.get_secret_value().encode() if token else b""
        return bool(expected) and hmac.compare_digest(_bearer_token(connection).encode(), expected)

    async def _while_valid(
        self, key_id: str, token: Token | None, handling: Awaitable[None]
    ) -> None:
        lifetime = asyncio.timeout(self._tokens.seconds_left(token) if token else None)
        try:
            async with lifetime, asyncio.timeout(None) as validity:
                with self._keyring.depending_on(key_id, lambda: validity.reschedule(0)):
                    await handling
        except TimeoutError:
            if validity.expired():
                raise _unauthorized(_ended(key_id)) from None
            if lifetime.expired():
                raise _expired() from None
            raise


def hide_token(scope: Scope) -> None:
    """Browsers cannot give a WebSocket headers, so its key comes as `tkn`. That becomes a header.

    The scope is changed in place, because the server logs the query from it afterwards.
    """
    kept = []
    for pair in scope.get("query_string", b"").split(b"&"):
        if not pair.startswith(b"tkn="):
            kept.append(pair)
        elif scope["type"] == "websocket":
            bearer = b"Bearer " + unquote_to_bytes(pair.removeprefix(b"tkn="))
            scope["headers"] = [(b"authorization", bearer), *scope["headers"]]
    scope["query_string"] = b"&".join(kept)


def hide_signal_token(scope: Scope) -> None:
    """In place too, once the app has its own copy of the scope."""
    if signals.TOKEN_PREFIX in scope["path"]:
        scope["path"] = signals.masked(scope["path"])
        scope["raw_path"] = scope["path"].encode(errors="replace")


def _add_state(scope: Scope, **state: object) -> None:
    scope["state"] = {**scope.get("state", {}), **state}


def _matches(route: BaseRoute, scope: Scope) -> bool:
    # A Mount matches WebSockets too, and none of those is public.
    return scope["type"] == "http" and route.matches(scope)[0] == Match.FULL


def _bearer_token(connection: HTTPConnection) -> str:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _ended(key_id: str) -> str:
    return "The API key has been revoked." if key_id else "This host now needs an API key."


def _expired() -> Denied:
    return _unauthorized("The token has expired. Ask for a new one.", "token_expired")


def _unauthorized(message: str, code: str = "invalid_api_key") -> Denied:
    return Denied(401, code, message, {"www-authenticate": "Bearer"})
