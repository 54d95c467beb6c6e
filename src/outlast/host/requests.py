"""Calls from the host's own process as requests to its API, so that both take and refuse alike."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import msgspec
from starlette.requests import Request
from starlette.types import Message

from outlast.core.callers import Caller
from outlast.core.messages import File, Image, Text
from outlast.core.records import Phase, Status
from outlast.protocols.endpoints import Exchange
from outlast.protocols.limits import RequestLimits
from outlast.protocols.responses.conversations import list_conversations
from outlast.protocols.responses.creating import create_turn
from outlast.protocols.responses.items import content_json
from outlast.protocols.responses.listing import ResponsePaging, listed_records
from outlast.protocols.responses.shapes import CreateResponse
from outlast.runtime import Runtime

Given = str | Sequence[str | Image | File] | Sequence[Mapping[str, Any]]

# `start` has its own names for the first two, and a handle does the work of the others.
_NOT_TAKEN = ("model", "input", "stream", "background")
_FIELDS = [name for name in CreateResponse.__struct_fields__ if name not in _NOT_TAKEN]


@dataclass(frozen=True, kw_only=True)
class ListedTurn:
    id: str
    conversation_id: str
    agent: str
    owner: str
    tenant: str | None
    status: Status
    created_at: int  # Unix milliseconds


@dataclass(frozen=True, kw_only=True)
class ListedConversation:
    id: str
    title: str
    agent: str
    owner: str
    tenant: str | None
    phase: Phase
    metadata: dict[str, str]
    updated_at: int  # Unix milliseconds


@dataclass(frozen=True)
class LocalRequests:
    runtime: Runtime
    limits: RequestLimits
    caller: Caller

    async def create(
        self, agent: str, message: Given, key: str | None, fields: Mapping[str, Any]
    ) -> str:
        if unknown := sorted(fields.keys() - _FIELDS):
            raise TypeError(f"start() has no option {unknown[0]!r}. It has: {', '.join(_FIELDS)}.")
        given = {name: value for name, value in fields.items() if value is not None}
        try:
            body = json.dumps({"model": agent, "input": _input(message), **given}, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise TypeError(f"start() takes JSON data, as the API does ({error}).") from None
        turn_id, _ = await create_turn(self._exchange(body=body.encode(), idempotency_key=key))
        return turn_id

    async def turns(self, **filters: object) -> list[ListedTurn]:
        exchange = self._exchange(filters)
        query = exchange.query(ResponsePaging)
        records = (await listed_records(exchange, query))[: query.limit]
        return [msgspec.convert(each, ListedTurn, from_attributes=True) for each in records]

    async def conversations(self, **filters: object) -> list[ListedConversation]:
        page = json.loads(bytes((await list_conversations(self._exchange(filters))).body))
        return [
            msgspec.convert(each | each["outlast"], ListedConversation) for each in page["data"]
        ]

    def _exchange(
        self,
        query: Mapping[str, object] | None = None,
        *,
        body: bytes = b"",
        idempotency_key: str | None = None,
    ) -> Exchange:
        async def receive() -> Message:
            return {"type": "http.request", "body": body}

        given = {name: value for name, value in (query or {}).items() if value is not None}
        keys = [] if idempotency_key is None else [idempotency_key.encode()]
        scope = {
            "type": "http",
            "headers": [(b"idempotency-key", key) for key in keys],
            "query_string": urlencode(given).encode(),
            "state": {"caller": self.caller, "limits": self.limits},
        }
        return Exchange(self.runtime, Request(scope, receive))


def _input(message: Given) -> object:
    if isinstance(message, str) or not any(
        isinstance(each, str | Image | File) for each in message
    ):
        return message
    parts = (Text(each) if isinstance(each, str) else each for each in message)
    content = [content_json(p) if isinstance(p, Text | Image | File) else p for p in parts]
    return [{"role": "user", "content": content}]
