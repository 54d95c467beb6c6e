"""The HTTP API's routes. They expect `request.state` to hold `caller` and `limits`."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from outlast.protocols import (
    ag_ui,
    ai_sdk,
    checkpoints,
    erasures,
    files,
    invocations,
    schedules,
    signals,
    usage,
)
from outlast.protocols.endpoints import Endpoint, Exchange, json_reply
from outlast.protocols.errors import problem
from outlast.protocols.openapi import describe
from outlast.protocols.responses import conversations, private_calls
from outlast.protocols.responses import routes as responses
from outlast.runtime import Runtime

ENDPOINTS = (
    *responses.ENDPOINTS,
    *private_calls.ENDPOINTS,
    signals.BY_ID,
    *conversations.ENDPOINTS,
    *checkpoints.ENDPOINTS,
    *files.ENDPOINTS,
    *schedules.ENDPOINTS,
    *erasures.ENDPOINTS,
    *usage.ENDPOINTS,
    *invocations.ENDPOINTS,
)

# Their own specifications describe these, so OpenAPI does not.
_FRONT_ENDS = (*ag_ui.ENDPOINTS, *ai_sdk.ENDPOINTS)
_DESCRIPTIONS = ("/openapi.json", "/invocations/docs/openapi.json")  # Foundry asks for the second
# Without routes of their own these would pass for ids, and be answered 405.
_NOT_OFFERED = ("/responses/compact", "/responses/input_tokens")


def routes(runtime: Runtime) -> list[BaseRoute]:
    by_path: dict[str, dict[str, Endpoint]] = defaultdict(dict)
    for endpoint in (
        *(Endpoint("POST", path, _not_offered, "") for path in _NOT_OFFERED),
        *(Endpoint("GET", path, _description, "") for path in _DESCRIPTIONS),
        *ENDPOINTS,
        *_FRONT_ENDS,
    ):
        by_path[endpoint.path][endpoint.method] = endpoint
    return [_route(runtime, path, by_method) for path, by_method in by_path.items()]


def signal_url_route(runtime: Runtime) -> BaseRoute:
    """It needs no `caller`, and counts its own requests with `count_request(who)`."""
    return _route(runtime, "/v1" + signals.BY_URL.path, {"POST": signals.BY_URL})


def _route(runtime: Runtime, path: str, by_method: Mapping[str, Endpoint]) -> Route:
    app = _Handlers(runtime, by_method)
    return Route(path.replace("{path}", "{path:path}"), app, methods=list(by_method))


@dataclass(frozen=True)
class _Handlers:
    """One path's, as an ASGI app. Given a function, Starlette would wrap each write of a stream."""

    runtime: Runtime
    by_method: Mapping[str, Endpoint]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = self.by_method["GET" if scope["method"] == "HEAD" else scope["method"]]
        exchange = Exchange(self.runtime, Request(scope, receive, send))
        # Third parties add parameters of their own to a signal's URL.
        if scope.get("query_string") and endpoint is not signals.BY_URL:
            exchange.check_query(endpoint.query)
        try:
            reply = await endpoint.handler(exchange)
        except ClientDisconnect:
            reply = problem(400, "incomplete_body", "The body broke off. Send the request again.")
        await reply(scope, receive, send)


async def _description(exchange: Exchange) -> Response:
    """Its base URL is this one's, wherever the app is mounted."""
    url = exchange.request.url.path
    base = url.removesuffix(_DESCRIPTIONS[1]).removesuffix(_DESCRIPTIONS[0])
    described = (*ENDPOINTS, signals.BY_URL) if base.endswith("/v1") else ENDPOINTS
    return json_reply(describe(described, base or "/"))


async def _not_offered(exchange: Exchange) -> Response:
    message = "This host does not offer that. It trims a long history by itself."
    return problem(404, "not_found", message)
