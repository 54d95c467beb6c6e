"""How an endpoint is declared, and what its handler is given."""

import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from outlast.core.callers import Caller
from outlast.protocols.bodies import Id, checked, parse_json
from outlast.runtime import Identity, Runtime

T = TypeVar("T")


@dataclass(frozen=True)
class Exchange:
    """One authenticated request."""

    runtime: Runtime
    request: Request

    @property
    def caller(self) -> Caller:
        caller: Caller = self.request.state.caller
        return caller

    def path(self, name: str = "id") -> str:
        return checked(self.request.path_params[name], Id, at=name)

    def query(self, shape: type[T]) -> T:
        given = self.request.query_params
        fields: dict[str, object] = dict(given)
        fields["include"] = given.getlist("include") + given.getlist("include[]")
        return checked(fields, shape, strict=False)

    async def json(self) -> Any:
        """No body at all reads as an empty object."""
        return parse_json(await self.request.body() or b"{}", self.request.state.max_json_depth)

    def identity(self, *said: object) -> Identity:
        headers = self.request.headers
        count = headers.get("x-stainless-retry-count", "")
        return Identity(
            digest=hashlib.sha256(msgspec.json.encode(said, order="sorted")).hexdigest(),
            idempotency_key=headers.get("idempotency-key") or None,
            retry_count=int(count) if count.isdecimal() and len(count) < 10 else 0,
        )


Handler = Callable[[Exchange], Awaitable[Response]]


@dataclass(frozen=True)
class Endpoint:
    """The handler's docstring and the last three fields are for the OpenAPI description."""

    method: str
    path: str
    handler: Handler
    returns: str
    body: object = None
    query: type[msgspec.Struct] | None = None


def json_reply(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")
