"""The turns that run, wait or have failed, for the page's Operations view.

Each is the latest turn of a conversation that is not idle, so finished work is never looked at.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from starlette.responses import Response

from outlast.core import codec
from outlast.core.advice import without_advice
from outlast.core.records import Conversation, Phase
from outlast.core.refusals import Refusal
from outlast.core.state import Turn
from outlast.protocols.bodies import Id, Json
from outlast.protocols.endpoints import Exchange, json_reply
from outlast.protocols.pacing import give_way
from outlast.protocols.transcript.listing import PAGE_SIZE, summary
from outlast.protocols.view import View, approvals, resumable, waits_json
from outlast.runtime import Runtime
from outlast.runtime.ledger import not_found
from outlast.store import Page, TurnFilter

# By one request, since the store cannot tell what a caller may see, or what a turn waits for.
MOST_CONVERSATIONS = 2000
MOST_LOGS = 200
BATCH = 250
MOST_MESSAGE_CHARS = 300

Name = Annotated[str, Meta(min_length=1, max_length=200)]
State = Literal["running", "waiting", "failed"]

_WAITS = (
    "approval",
    "child",
    "client",
    "provider",
    "question",
    "retry",
    "signal",
    "time",
    "worker",
)
_PHASES: dict[State | None, tuple[Phase, ...]] = {
    None: ("running", "awaiting", "failed"),
    "running": ("running",),
    "waiting": ("running", "awaiting"),
    "failed": ("failed",),
}


class Filter(Struct):
    """`since` and `until` are in milliseconds, and bound the conversation's latest change."""

    after: Id | None = None
    state: State | None = None
    agent: Name | None = None
    owner: Name | None = None
    tenant: Name | None = None
    cause: Name | None = None
    since: int = 0
    until: int | None = None

    @property
    def of_head(self) -> TurnFilter:
        """What the store can tell. Only a turn's log says what it waits for."""
        failure = None if self.cause in _WAITS else self.cause
        return TurnFilter(self.agent, failure, self.since, self.until)

    def matches(self, row: Json) -> bool:
        in_state = row["state"] is not None and self.state in (None, row["state"])
        return in_state and self.cause in (None, row["cause"])


async def list_turns(exchange: Exchange) -> Response:
    """The most recently changed first. `after` is where to go on, and null at the end."""
    runtime, caller, query = exchange.runtime, exchange.caller, exchange.query(Filter)
    caller.require("all_owners", "oversee turns")
    scope = caller.scope(query.owner, query.tenant)
    found: list[Json] = []
    after, logs = query.after, 0
    for _ in range(MOST_CONVERSATIONS // BATCH):
        read = await runtime.env.store.conversations(
            Page(limit=BATCH, after=after, order="desc"),
            owner=scope.owner,
            tenant=scope.tenant,
            phases=_PHASES[query.state],
            children=True,
            head=query.of_head,
        )
        for each in read:
            if await _is_seen(exchange, each):
                if len(found) == PAGE_SIZE or logs == MOST_LOGS:
                    return json_reply({"data": found, "after": after})
                logs += 1
                if (row := await _row(runtime, each, each.head)) and query.matches(row):
                    found.append(row)
            after = each.id
        if len(read) < BATCH:
            return json_reply({"data": found, "after": None})
    return json_reply({"data": found, "after": after})


async def retrieve_turn(exchange: Exchange) -> Response:
    """One row as it stands now. Its `state` is null once the turn is over."""
    runtime, caller = exchange.runtime, exchange.caller
    exchange.check_query()
    caller.require("all_owners", "oversee turns")
    record = await runtime.record(caller, exchange.path())
    conversation = await runtime.conversations.get(caller, record.conversation_id)
    if row := await _row(runtime, conversation, record.id):
        return json_reply(row)
    raise not_found("turn", record.id)


async def _is_seen(exchange: Exchange, conversation: Conversation) -> bool:
    is_permitted = exchange.caller.sees(conversation, *conversation.agents)
    return is_permitted and not await exchange.runtime.conversations.is_orphan(conversation)


async def _row(runtime: Runtime, conversation: Conversation, turn_id: str | None) -> Json | None:
    turn = await _read(runtime, turn_id) if turn_id else None
    if turn is None:
        return None
    state, cause = _standing(turn) if turn.id == conversation.head else (None, None)
    failure = turn.ending and turn.ending.failure
    return {
        **summary(conversation),
        "id": turn.id,
        "conversation_id": conversation.id,
        "state": state,
        "cause": cause,
        "message": failure and without_advice(failure.message)[:MOST_MESSAGE_CHARS],
        "status": turn.status,
        "attempt": turn.attempt.number,
        "queued": len(conversation.queue),
        "resumable": resumable(turn),
        "undecided": await _is_undecided(runtime, turn),
    }


def _standing(turn: Turn) -> tuple[State | None, str | None]:
    if turn.ending is None:
        if turn.parked and (waits := waits_json(turn)):
            return "waiting", turn.needs[0].kind if turn.needs else waits[0]["type"]
        return ("running", None) if turn.worker else ("waiting", "worker")
    if resumable(turn) and turn.ending.failure:
        return "failed", turn.ending.failure.code
    if turn.open_calls:
        return "waiting", "approval" if approvals(turn) else "client"
    return None, None


async def _is_undecided(runtime: Runtime, turn: Turn) -> bool:
    """Whether a call's outcome is unknown, in it or in a descendant that a cancel would end too."""
    failed = [await _read(runtime, need.turn_id) for need in turn.needs if need.kind == "retry"]
    return any(each.unknown_calls or each.is_held for each in (turn, *failed) if each)


async def _read(runtime: Runtime, turn_id: str) -> Turn | None:
    """None if the turn is unstored, a newer release's, deleted, or has just been erased."""
    record = await runtime.env.store.turn(turn_id)
    if record is None or record.hidden:
        return None
    rows = await runtime.env.store.events(turn_id, 0)
    view = View()
    try:
        for row in rows:
            view.read(codec.decode(row))
    except Refusal as refusal:
        if refusal.code != codec.NEWER_FORMAT:
            raise
        return None
    await give_way(sum(map(len, rows)))
    return view.turn if rows and view.turn.created.options.store else None
