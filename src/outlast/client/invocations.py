"""The Invocations protocol: a free-form request, and a free-form result that is polled for."""

import os
from collections.abc import Callable
from contextlib import suppress
from time import sleep
from typing import Any

import msgspec
from msgspec import Struct

from outlast.client.backoff import MAX_FAILURES, Backoff, is_transient
from outlast.client.errors import ContactLost, HTTPError, ProtocolError, StateError, Unreachable
from outlast.client.reading import as_text
from outlast.client.saved import SavedState, SavedTurn
from outlast.client.transport import SILENCE_TIMEOUT_S, Reply, Transport
from outlast.client.updates import Notice

FIRST_POLL_S = 0.1
SLOWEST_POLL_S = 2.0
_UNDER_WAY = ("queued", "pending", "accepted", "running", "in_progress", "cancelling")


class Invocation(Struct):
    """`body` is the server's JSON, or else its text. Not every server gives an id."""

    id: str | None
    status: str
    body: Any

    @property
    def ended(self) -> bool:
        return self.status not in _UNDER_WAY

    @property
    def output_text(self) -> str:
        """The output if the body is an envelope like Outlast's, and otherwise all of the body."""
        match self.body:
            case {"status": str(), "output": output}:
                return as_text(output)
        return as_text(self.body) if self.ended else ""


class Invocations:
    """`Client.invocations`."""

    def __init__(
        self, transport: Transport, state: SavedState | None, notify: Callable[[Notice], object]
    ) -> None:
        self._transport = transport
        self._state = state
        self._notify = notify

    def start(
        self, body: object, *, agent: str | None = None, background: bool = False
    ) -> Invocation:
        """Send a JSON body, once. `background` insists that the id can be saved."""
        if background and self._state:
            self._state.check_writable()
        try:
            reply = self._transport.send(
                "create an invocation",
                "POST",
                "invocations",
                query={"agent": agent},
                body=body,
                headers={"Prefer": "respond-async", "Idempotency-Key": os.urandom(16).hex()},
                timeout_s=SILENCE_TIMEOUT_S,
            )
            invocation = _parse(reply, reply.headers["x-agent-invocation-id"])
        except Unreachable as error:
            if not error.sent:
                raise
            raise ContactLost(f"{error} The message may have been accepted.") from None
        if invocation.id is None and not invocation.ended:
            raise ProtocolError("The server accepted the invocation but gave no id to poll.")
        if self._state and invocation.id:
            try:
                self._state.accept(SavedTurn(invocation.id, agent, invocation.status, background))
            except StateError as error:
                self._notify(Notice("error", str(error)))
        return invocation

    def saved_id(self, agent: str | None = None) -> str:
        if saved := self._state and self._state.latest(agent):
            return saved.id
        raise StateError(f"There is no saved invocation for {self._transport.endpoint}.")

    def show(self, invocation_id: str) -> Invocation:
        path = ("invocations", invocation_id)
        return _parse(self._transport.send(f"retrieve {invocation_id}", "GET", *path), path[1])

    def cancel(self, invocation_id: str) -> Invocation:
        path = ("invocations", invocation_id, "cancel")
        reply = self._transport.send(f"cancel {invocation_id}", "POST", *path)
        return _parse(reply, invocation_id, success="cancelled")

    def wait(self, invocation_id: str) -> Invocation:
        """Poll until it ends."""
        backoff, poll_s = Backoff(self._notify), FIRST_POLL_S
        while True:
            try:
                invocation = self.show(invocation_id)
            except (HTTPError, Unreachable) as error:
                if not is_transient(error):
                    raise
                if backoff.gives_up():
                    raise ContactLost(f"{error} Gave up after {MAX_FAILURES} tries.") from None
                backoff.wait(error)
                continue
            if invocation.ended:
                return invocation
            backoff.reset()
            sleep(poll_s)
            poll_s = min(poll_s * 1.5, SLOWEST_POLL_S)


def _parse(reply: Reply, known_id: str | None, success: str = "completed") -> Invocation:
    body: Any = reply.read().decode(errors="replace")
    with suppress(ValueError, RecursionError):
        body = msgspec.json.decode(body)
    fields = body if isinstance(body, dict) else {}
    # A free-form body may have a `status` that means something else.
    status = fields.get("status")
    if reply.status == 202:
        status = status if status in _UNDER_WAY else "in_progress"
    elif status not in (*_UNDER_WAY, "completed", "failed", "incomplete", "cancelled"):
        status = success
    invocation_id = known_id or fields.get("invocation_id") or fields.get("id")
    return Invocation(str(invocation_id) if invocation_id else None, str(status), body)
