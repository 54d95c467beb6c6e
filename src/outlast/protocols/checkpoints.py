"""The endpoints that show what turns did to their workspace, and go back to one."""

import msgspec
from starlette.responses import Response

from outlast.agent.workspace import Checkpoint
from outlast.protocols.bodies import Json
from outlast.protocols.endpoints import Endpoint, Exchange, json_reply
from outlast.protocols.paging import listing


async def list_checkpoints(exchange: Exchange) -> Response:
    """List a conversation's checkpoints, oldest first."""
    found = await exchange.runtime.checkpoints.of_conversation(exchange.caller, exchange.path())
    return json_reply(listing([_checkpoint(each) for each in found]))


async def retrieve_checkpoint(exchange: Exchange) -> Response:
    """Get a turn's checkpoint, with its changes as a unified diff."""
    checkpoints = exchange.runtime.checkpoints
    checkpoint = await checkpoints.get(exchange.caller, exchange.path())
    diff = await checkpoints.diff(exchange.caller, exchange.path())
    return json_reply(_checkpoint(checkpoint) | {"diff": diff})


async def restore_checkpoint(exchange: Exchange) -> Response:
    """Put the workspace back as this turn left it."""
    restored = await exchange.runtime.checkpoints.restore(exchange.caller, exchange.path())
    return json_reply(_checkpoint(restored))


def _checkpoint(checkpoint: Checkpoint) -> Json:
    return {"object": "checkpoint", **msgspec.to_builtins(checkpoint)}


ENDPOINTS = (
    Endpoint("GET", "/conversations/{id}/checkpoints", list_checkpoints, "Checkpoint[]"),
    Endpoint("GET", "/responses/{id}/checkpoint", retrieve_checkpoint, "Checkpoint"),
    Endpoint("POST", "/responses/{id}/checkpoint/restore", restore_checkpoint, "Checkpoint"),
)
