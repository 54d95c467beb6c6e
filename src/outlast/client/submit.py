"""Creating a turn exactly once, even if the reply is lost."""

import os
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

from outlast.client.backoff import Backoff, is_transient
from outlast.client.errors import Busy, ClientError, ContactLost, HTTPError, Unreachable
from outlast.client.transport import SILENCE_TIMEOUT_S, Events, Transport
from outlast.client.updates import Notice
from outlast.client.wire import Event, Response


class Accepted(NamedTuple):
    response: Response
    cursor: int | None
    stream: Events


def submit(
    transport: Transport, body: dict[str, Any], notify: Callable[[Notice], object]
) -> Accepted:
    """Only an Outlast host is asked twice. Another might ignore the key and start a second turn."""
    key = os.urandom(16).hex()
    backoff = Backoff(notify)
    lost: Unreachable | None = None
    while True:
        try:
            return _post(transport, body, key)
        except HTTPError as error:
            if error.code == "conversation_locked":
                raise Busy(str(error)) from None
            if not is_transient(error):
                raise
            failure: ClientError = error
        except Unreachable as error:
            if not (error.sent or lost):
                raise
            failure = lost = error
        if not _wait_for_outlast(transport, backoff, failure):
            raise ContactLost(f"{lost} The message may have been accepted.") if lost else failure


def models(transport: Transport) -> list[dict[str, Any]]:
    match transport.send("list agents", "GET", "models").json():
        case {"data": [*listed]}:
            return [model for model in listed if isinstance(model, dict)]
    return []


def _wait_for_outlast(transport: Transport, backoff: Backoff, failure: ClientError) -> bool:
    while _is_outlast(transport) is not False and not backoff.gives_up():
        backoff.wait(failure)
        if _is_outlast(transport):
            return True
    return False


def _is_outlast(transport: Transport) -> bool | None:
    """None while the server cannot be asked."""
    try:
        return any(model.get("owned_by") == "outlast" for model in models(transport))
    except ClientError as error:
        return None if is_transient(error) else False


def _post(transport: Transport, body: dict[str, Any], key: str) -> Accepted:
    reply = transport.send(
        "create a response",
        "POST",
        "responses",
        body=body,
        headers={"Accept": "text/event-stream", "Idempotency-Key": key},
        timeout_s=SILENCE_TIMEOUT_S,
    )
    events = reply.events()
    for event in events:
        if response := event.response:
            reply.doing = f"Could not follow {response.id} at {transport.endpoint}"
            # The cursor may pass the acknowledgement only if that holds nothing to show.
            cursor = None
            if not response.output:
                cursor, event.sequence_number = event.sequence_number, None
            return Accepted(response, cursor, _put_back(event, events))
        if event.type == "error":
            events.close()
            raise ClientError(f"{transport.endpoint} refused: {event.error or event.message}")
    raise Unreachable(f"{transport.endpoint} closed the stream before it named the new turn.")


def _put_back(first: Event, rest: Events) -> Events:
    with closing(rest):
        yield first
        yield from rest
