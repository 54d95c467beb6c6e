"""The endpoints under /responses and /models."""

import contextlib
import json
from collections.abc import AsyncGenerator, Mapping
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct
from starlette.responses import Response

from outlast.agent import Hosted
from outlast.core.conditions import Condition
from outlast.core.records import Status
from outlast.core.retries import Resolution, Verified
from outlast.protocols.bodies import Json, checked
from outlast.protocols.delivery import AwaitedReply, EventStream, Receipt, cancel_and_wait
from outlast.protocols.endpoints import Endpoint, Exchange, json_reply
from outlast.protocols.errors import invalid
from outlast.protocols.pacing import give_way
from outlast.protocols.paging import Paging, listing, page_of
from outlast.protocols.responses import shapes
from outlast.protocols.responses.creating import create_turn
from outlast.protocols.responses.items import input_items, item_id
from outlast.protocols.responses.listing import ResponsePaging, list_responses
from outlast.protocols.responses.projection import Projection
from outlast.protocols.responses.reading import existing_turn
from outlast.runtime import Runtime


class Retrieval(Struct):
    stream: bool = False
    starting_after: Annotated[int, Meta(ge=-1)] = -1
    include: list[shapes.Include] = []
    include_obfuscation: bool = False  # a hint that changes nothing


class Cancelling(Struct):
    """Each given one must hold, or nothing is cancelled."""

    attempt: shapes.Count | None = None
    status: Status | None = None
    known_outcomes: bool = False


class ItemPaging(Paging, kw_only=True):
    include: list[shapes.Include] = []  # noqa: RUF012 - msgspec copies it


async def create_response(exchange: Exchange) -> Response:
    """Start a turn."""
    runtime = exchange.runtime
    turn_id, body = await create_turn(exchange)
    receipt = Receipt(runtime, exchange.caller, turn_id, body.store)
    if body.stream:
        return EventStream(_stream(runtime, turn_id, after=-1), receipt)

    async def reply() -> Response:
        read = _snapshot if body.background else _snapshot_at_rest
        return json_reply(await read(runtime, turn_id))

    return AwaitedReply(reply, receipt)


async def retrieve_response(exchange: Exchange) -> Response:
    """Get a turn as it stands, or replay and follow its stream."""
    query = exchange.query(Retrieval)
    record = await exchange.runtime.record(exchange.caller, exchange.path())
    if query.stream:
        return EventStream(_stream(exchange.runtime, record.id, query.starting_after))
    return json_reply(await _snapshot(exchange.runtime, record.id))


async def cancel_response(exchange: Exchange) -> Response:
    """Cancel a turn. One that has ended for good stays as it is."""
    query = exchange.query(Cancelling)
    condition = Condition(query.attempt, query.status, query.known_outcomes)
    await cancel_and_wait(exchange.runtime, exchange.caller, exchange.path(), condition)
    return json_reply(await _snapshot(exchange.runtime, exchange.path()))


async def retry_response(exchange: Exchange) -> Response:
    """Reopen a turn that has failed resumably."""
    runtime, turn_id = exchange.runtime, exchange.path()
    body = checked(await exchange.json(), shapes.RetryResponse)
    length = await runtime.retry(
        exchange.caller, turn_id, attempt=body.attempt, resolution=_resolution(body.resolution)
    )
    return json_reply((await existing_turn(runtime, turn_id, length)).snapshot())


async def delete_response(exchange: Exchange) -> Response:
    """Delete a turn, and cancel it if it is under way."""
    await exchange.runtime.delete(exchange.caller, exchange.path())
    return json_reply({"id": exchange.path(), "object": "response.deleted", "deleted": True})


async def list_input_items(exchange: Exchange) -> Response:
    """List what a turn was given."""
    query = exchange.query(ItemPaging)
    record = await exchange.runtime.record(exchange.caller, exchange.path())
    turn = (await existing_turn(exchange.runtime, record.id)).turn
    kept = [each.json for each in input_items(turn) if each.place not in turn.forgotten_inputs]
    return await page_of(kept, query, exchange.limits)


async def list_exceptions(exchange: Exchange) -> Response:
    """List what the exceptions in a turn said, which no stream holds."""
    query = exchange.query(Paging)
    record = await exchange.runtime.record(exchange.caller, exchange.path())
    exchange.caller.require("resolve", "read what an exception said")
    turn = (await existing_turn(exchange.runtime, record.id)).turn
    raised = [
        {
            "id": item_id("exc", turn.id, number),
            "object": "exception",
            "at": each.at,
            "call_id": each.call_id,
            "text": each.text,
        }
        for number, each in enumerate(turn.confided)
    ]
    return await page_of(raised, query, exchange.limits)


async def list_models(exchange: Exchange) -> Response:
    """List the agents."""
    agents = exchange.runtime.env.agents_for(exchange.caller)
    return json_reply(listing([_model(agent) for agent in agents.values()]))


async def retrieve_model(exchange: Exchange) -> Response:
    """Get an agent."""
    return json_reply(_model(exchange.runtime.env.agent(exchange.caller, exchange.path())))


async def _snapshot(runtime: Runtime, turn_id: str) -> Json:
    return (await existing_turn(runtime, turn_id)).snapshot()


async def _snapshot_at_rest(runtime: Runtime, turn_id: str) -> Json:
    projection = Projection()
    async with contextlib.aclosing(runtime.follow(turn_id)) as batches:
        async for batch in batches:
            projection.read(batch)
    return projection.snapshot()


async def _stream(runtime: Runtime, turn_id: str, after: int) -> AsyncGenerator[bytes, None]:
    projection = Projection(after)
    async with contextlib.aclosing(runtime.follow(turn_id)) as batches:
        async for batch in batches:
            for chunk in projection.chunks(batch):
                await give_way(len(chunk))
                yield chunk


def _resolution(given: shapes.Choice | shapes.Resolutions) -> Resolution | Mapping[str, Resolution]:
    match given:
        case str():
            return given
        case shapes.Resolutions(calls=None) if given.result is not UNSET:
            return _verified(given.result)
        case shapes.Resolutions(calls=dict(calls)) if given.result in (UNSET, None):
            return {
                call_id: each if isinstance(each, str) else _verified(each.result)
                for call_id, each in calls.items()
            }
    raise invalid("resolution", "'resolution' needs exactly one of result and calls.")


def _verified(result: object) -> Verified:
    return Verified(result if isinstance(result, str) else json.dumps(result, ensure_ascii=False))


def _model(agent: Hosted[Any]) -> Json:
    return {
        "id": agent.name,
        "object": "model",
        "created": 0,
        "owned_by": "outlast",
        "outlast": {"description": agent.description, "workspace": agent.workspace},
    }


ENDPOINTS = (
    Endpoint("POST", "/responses", create_response, "Response", shapes.CreateResponse),
    Endpoint("GET", "/responses", list_responses, "Response[]", query=ResponsePaging),
    Endpoint("GET", "/responses/{id}", retrieve_response, "Response", query=Retrieval),
    Endpoint("DELETE", "/responses/{id}", delete_response, "Deleted"),
    Endpoint("POST", "/responses/{id}/cancel", cancel_response, "Response", query=Cancelling),
    Endpoint("POST", "/responses/{id}/retry", retry_response, "Response", shapes.RetryResponse),
    Endpoint("GET", "/responses/{id}/input_items", list_input_items, "Item[]", query=ItemPaging),
    Endpoint("GET", "/responses/{id}/exceptions", list_exceptions, "Raised[]", query=Paging),
    Endpoint("GET", "/models", list_models, "Model[]"),
    Endpoint("GET", "/models/{id}", retrieve_model, "Model"),
)
