"""The operations on a Responses server: start, pick up, inspect, cancel, retry and approve."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from outlast.client import listing
from outlast.client.errors import Busy, ClientError, HTTPError, StateError
from outlast.client.invocations import Invocations
from outlast.client.reading import Place
from outlast.client.saved import SavedState, SavedTurn
from outlast.client.submit import models, submit
from outlast.client.transport import Transport
from outlast.client.turn import Turn, fetch
from outlast.client.updates import Notice
from outlast.client.wire import (
    ENDINGS,
    Page,
    Response,
    check_id,
    parse_exceptions,
    parse_response,
)

Resolution = Literal["continue", "rerun", "failed"] | Mapping[str, Any]


class Client:
    """Talks to an Outlast host or any other Responses server.

    With `home`, it saves each agent's latest turn there, continues that conversation, and can
    resume in another process. `on_notice` hears of waits while a message is being sent again.
    """

    def __init__(
        self,
        endpoint: str = "http://127.0.0.1:8088/v1",
        *,
        api_key: str | None = None,
        home: str | os.PathLike[str] | None = None,
        on_notice: Callable[[Notice], object] = lambda notice: None,
    ) -> None:
        self._transport = Transport(endpoint, api_key)
        self._on_notice = on_notice
        self.endpoint = self._transport.endpoint
        self._state, invocations = (
            None if home is None else SavedState(Path(home, "saved", protocol), self.endpoint)
            for protocol in ("responses", "invocations")
        )
        self.invocations = Invocations(self._transport, invocations, on_notice)

    def start(
        self,
        message: str,
        *,
        agent: str | None = None,
        conversation: str | None = None,
        after: str | None = None,
        new: bool = False,
        background: bool = False,
        if_busy: Literal["reject", "queue", "steer"] | None = None,
    ) -> Turn:
        """Send a message, and return once the server has accepted it.

        It joins `conversation`, or comes `after` the turn with that id, or starts a `new`
        conversation; by default it continues the saved one, if there is one.
        """
        state = None if new or conversation or after else self._state
        if state and (saved := state.latest(agent)):
            if if_busy in (None, "reject"):
                self._refuse_if_working(saved)
            agent, conversation, after = saved.agent, saved.conversation, saved.id
        return self._create(message, agent, conversation, after, background, if_busy)

    def saved_id(self, agent: str | None = None) -> str:
        """The id of the agent's saved turn, or with no agent of the latest."""
        return self._saved(agent).id

    def resume(self, agent: str | None = None) -> Turn:
        """The saved turn, to follow from where it was left."""
        saved = self._saved(agent)
        return Turn(self._transport, Response(saved.id, saved.status), self._state, saved.place)

    def turn(self, turn_id: str) -> Turn:
        """Any turn, to follow from its start."""
        return Turn(self._transport, Response(turn_id), self._state_of(turn_id), Place())

    def show(self, turn_id: str) -> Response:
        return fetch(self._transport, turn_id)

    def list(
        self,
        *,
        limit: int | None = None,
        after: str | None = None,
        conversation: str | None = None,
        status: str | None = None,
        children: bool = False,
        agent: str | None = None,
        owner: str | None = None,
        tenant: str | None = None,
        cause: str | None = None,
        since: listing.Time | None = None,
        until: listing.Time | None = None,
        unfinished: bool = False,
    ) -> Page:
        """Up to `limit` turns, the newest first. It raises if the server ignores a filter.

        A time is a datetime, a timedelta for how long ago, or text such as "2h" or "2026-03-01".
        """
        filters = {"conversation": conversation, "status": status, "agent": agent, "cause": cause}
        filters |= {"owner": owner, "tenant": tenant, **listing.bounds(since, until)}
        filters["children"] = "true" if children else None
        filters["unfinished"] = "true" if unfinished else None
        found = Page([])
        for page in listing.pages(self._transport, filters, limit, after, self._on_notice):
            found.data += page.data
            found.has_more = page.has_more
        return found

    def exceptions(self, turn_id: str) -> Sequence[str]:
        """What the latest exceptions in a turn said, oldest first. It takes `resolve`."""
        path = ("responses", turn_id, "exceptions")
        reply = self._transport.send(
            f"read the exceptions of {turn_id}", "GET", *path, query={"order": "desc"}
        )
        return parse_exceptions(reply.json())[::-1]

    def agents(self) -> Sequence[str]:
        return [str(model.get("id")) for model in models(self._transport)]

    def cancel(self, turn_id: str) -> Response:
        """Ask the turn to stop. The Response tells whether it has, or had ended anyway."""
        try:
            response = self._command("cancel", turn_id)
        except HTTPError as error:
            # Other servers refuse to cancel a turn that has ended.
            if error.status not in (400, 409) or not (ended := self._if_ended(turn_id)):
                raise
            response = ended
        self._note_status(response)
        return response

    def retry(
        self, turn_id: str, *, attempt: int | None = None, resolution: Resolution | None = None
    ) -> Turn:
        """Reopen a turn that failed resumably. Following it gives the whole answer."""
        response = self._command("retry", turn_id, _given(attempt=attempt, resolution=resolution))
        self._note_status(response)
        place = Place()
        if notes := response.outlast:
            # Reported again, the calls of earlier attempts would seem to have run again.
            earlier = tuple(item.id or "" for item in response.output or () if item.ended)
            place = Place(calls=earlier, errors=len(notes.errors), attempt=notes.attempt)
        return Turn(self._transport, response, self._state_of(turn_id), place)

    def decide(
        self, response: Response, approvals: Mapping[str, bool], *, reason: str | None = None
    ) -> Turn:
        """Answer a turn's approval requests, by their ids, which starts the next turn."""
        asked = [str(request.id) for request in response.approval_requests]
        if not asked:
            raise ClientError(f"{response.id} asks for no approval.")
        if unknown := [request_id for request_id in approvals if request_id not in asked]:
            raise ClientError(f"{response.id} asks about {', '.join(asked)}, not {unknown[0]}.")
        answers = [
            _given(
                type="mcp_approval_response",
                approval_request_id=request_id,
                approve=approved,
                reason=reason,
            )
            for request_id, approved in approvals.items()
        ]
        if response.parent:  # its agent may be private, and its parent stays the saved turn
            body = {"input": answers, "stream": True, "previous_response_id": response.id}
            started, cursor, stream = submit(self._transport, body, self._on_notice)
            return Turn(self._transport, started, None, Place(cursor), stream)
        saved = self._state.find(response.id) if self._state else None
        agent = saved.agent if saved else response.model
        background = bool(response.background)
        return self._create(answers, agent, response.conversation_id, response.id, background, None)

    def _create(
        self,
        content: object,
        agent: str | None,
        conversation: str | None,
        after: str | None,
        background: bool,
        if_busy: str | None,
    ) -> Turn:
        if background and self._state:
            self._state.check_writable()
        body = _given(
            input=content,
            model=agent,
            stream=True,
            store=True,
            background=background or None,
            conversation=conversation,
            previous_response_id=None if conversation else after,
            if_busy=if_busy,
        )
        response, cursor, stream = submit(self._transport, body, self._on_notice)
        state, place, save_error = self._state, Place(cursor), None
        agent = agent or response.model or None
        conversation = conversation or response.conversation_id
        try:
            if state:
                state.accept(
                    SavedTurn(response.id, agent, response.status, background, conversation, place)
                )
        except StateError as error:
            state, save_error = None, error
        turn = Turn(self._transport, response, state, place, stream, needs_state=background)
        turn.save_error = save_error
        return turn

    def _command(self, name: str, turn_id: str, body: object = None) -> Response:
        path = ("responses", turn_id, name)
        reply = self._transport.send(f"{name} {turn_id}", "POST", *path, body=body)
        return check_id(parse_response(reply.json()), turn_id)

    def _refuse_if_working(self, saved: SavedTurn) -> None:
        if not saved.background or saved.status in ENDINGS:
            return
        response = self.show(saved.id)
        if not response.ended:
            raise Busy(f"{saved.id} is still {response.status} in the background.")
        self._note_status(response)

    def _if_ended(self, turn_id: str) -> Response | None:
        with suppress(ClientError):
            if (response := self.show(turn_id)).ended:
                return response
        return None

    def _note_status(self, response: Response) -> None:
        with suppress(StateError):  # a stale status costs one more request, later
            if state := self._state_of(response.id):
                state.advance(response.id, response.status)

    def _saved(self, agent: str | None) -> SavedTurn:
        if saved := self._state and self._state.latest(agent):
            return saved
        whose = f" of {agent}" if agent else ""
        raise StateError(f"There is no saved turn{whose} for {self.endpoint}.")

    def _state_of(self, turn_id: str) -> SavedState | None:
        with suppress(StateError):  # whoever gives an id does not depend on the state
            if self._state and self._state.find(turn_id):
                return self._state
        return None


def _given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
