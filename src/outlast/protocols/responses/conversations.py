"""The endpoints under /conversations. A conversation's items are its turns' inputs and outputs."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from starlette.responses import Response

from outlast.core import ids
from outlast.core.callers import listed_owner
from outlast.core.messages import Input, Reply
from outlast.core.records import Conversation, Phase
from outlast.core.refusals import Refusal
from outlast.core.state import Turn
from outlast.protocols.bodies import Json, checked
from outlast.protocols.endpoints import Endpoint, Exchange, json_reply
from outlast.protocols.errors import invalid
from outlast.protocols.paging import Paging, listing, page_of
from outlast.protocols.responses import inputs, shapes
from outlast.protocols.responses.items import input_items
from outlast.protocols.responses.projection import Projection, project
from outlast.protocols.responses.recall import Recall
from outlast.protocols.responses.routes import ItemPaging

_NEED_A_PERSON: tuple[Phase, ...] = ("failed", "awaiting")


class ConversationPaging(Paging, kw_only=True):
    phase: Phase | None = None
    needs_attention: bool = False


@dataclass(slots=True)
class _Entry:
    """An item, and what must be forgotten in its turn to delete it."""

    json: Json
    turn: Turn
    inputs: tuple[int, ...] = ()
    items: tuple[int, ...] = ()
    call_id: str | None = None
    forgotten: bool = field(default=False, kw_only=True)

    @property
    def call(self) -> tuple[str, str] | None:
        """What a call and its result share. A client's own ids hold only within one input."""
        if self.call_id is None:
            return None
        return ("" if ids.turn_of(self.call_id) else self.turn.id), self.call_id


async def create_conversation(exchange: Exchange) -> Response:
    """Create a conversation, empty or with a history."""
    said = inputs.with_item_types(await exchange.json(), "items")
    body = checked(said, shapes.CreateConversation)
    created = await exchange.runtime.conversations.create(
        exchange.caller, items=await _given(exchange, body.items), metadata=body.metadata
    )
    return json_reply(_conversation(created))


async def list_conversations(exchange: Exchange) -> Response:
    """List conversations, the most recently active first by default."""
    query = exchange.query(ConversationPaging)
    if query.phase and query.needs_attention:
        raise invalid("phase", "Give 'phase' or 'needs_attention', not both.")
    phases = (query.phase,) if query.phase else _NEED_A_PERSON if query.needs_attention else ()
    found = await exchange.runtime.env.store.conversations(
        query.with_one_more, owner=listed_owner(exchange.caller), phases=phases
    )
    data = [_conversation(each) for each in found[: query.limit]]
    return json_reply(listing(data, has_more=len(found) > query.limit))


async def retrieve_conversation(exchange: Exchange) -> Response:
    """Get a conversation."""
    found = await exchange.runtime.conversations.get(exchange.caller, exchange.path())
    return json_reply(_conversation(found))


async def update_conversation(exchange: Exchange) -> Response:
    """Replace a conversation's metadata."""
    said = await exchange.json()
    metadata = checked(said, shapes.UpdateConversation).metadata
    changes = {"metadata": metadata} if "metadata" in said else {}
    conversations = exchange.runtime.conversations
    updated = await conversations.update(exchange.caller, exchange.path(), lambda _: changes)
    return json_reply(_conversation(updated))


async def delete_conversation(exchange: Exchange) -> Response:
    """Delete a conversation with its turns, and cancel those under way."""
    await exchange.runtime.conversations.delete(exchange.caller, exchange.path())
    return json_reply({"id": exchange.path(), "object": "conversation.deleted", "deleted": True})


async def list_items(exchange: Exchange) -> Response:
    """List a conversation's items."""
    query = exchange.query(ItemPaging)
    return json_reply(page_of([entry.json for entry in _kept(await _entries(exchange))], query))


async def add_items(exchange: Exchange) -> Response:
    """Add items to the history without asking for an answer."""
    body = checked(inputs.with_item_types(await exchange.json(), "items"), shapes.AddItems)
    runtime, given = exchange.runtime, await _given(exchange, body.items)
    note_id = await runtime.conversations.add_items(exchange.caller, exchange.path(), given)
    note = project(await runtime.log(note_id)).turn
    return json_reply(listing([each.json for each in input_items(note)]))


async def retrieve_item(exchange: Exchange) -> Response:
    """Get one of a conversation's items."""
    return json_reply(_find(await _entries(exchange), exchange.path("item_id")).json)


async def delete_item(exchange: Exchange) -> Response:
    """Take an item out of the history. A call and its result go together."""
    entries = await _entries(exchange)
    entry = _find(entries, exchange.path("item_id"))
    # History holds a call for as long as it holds the result, which a later turn may have got.
    holders = [each.turn for each in entries if entry.call and each.call == entry.call]
    turn = next((each for each in holders[::-1] if entry.call_id in each.calls), entry.turn)
    calls = (entry.call_id,) if entry.call_id and entry.call_id in turn.calls else ()
    _check_deletable(entry, turn, exchange.path())
    await exchange.runtime.conversations.forget(
        exchange.caller,
        exchange.path(),
        turn.id,
        inputs=entry.inputs if turn is entry.turn else (),
        items=entry.items,
        calls=calls,
    )
    return await retrieve_conversation(exchange)


def _check_deletable(entry: _Entry, turn: Turn, conversation_id: str) -> None:
    given = [entry.turn.created.input[place] for place in entry.inputs]
    if turn.created.conversation_id != conversation_id:
        why = f"This branch shares it with {turn.created.conversation_id}. Delete it there."
    elif any(isinstance(each, Reply) and len(each.content) > 1 for each in given):
        why = "It was sent as one step with the items beside it. Start from a history without it."
    else:
        return
    raise Refusal("conflict", "item_not_deletable", f"This item cannot be deleted. {why}")


async def _given(exchange: Exchange, items: list[shapes.InputItem]) -> tuple[Input, ...]:
    whole = await Recall(exchange.runtime, exchange.caller).resolve(items)
    return inputs.to_input(whole, "items", merge=False)


async def _entries(exchange: Exchange) -> list[_Entry]:
    logs = await exchange.runtime.conversations.logs(exchange.caller, exchange.path())
    return [entry for log in logs for entry in _entries_of(project(log))]


def _entries_of(projection: Projection) -> Iterator[_Entry]:
    turn = projection.turn
    for given in input_items(turn):
        call_id = given.json.get("call_id") or given.json.get("approval_request_id")
        call = turn.calls.get(call_id or "")
        gone = given.place in turn.forgotten_inputs or bool(call and call.forgotten)
        yield _Entry(given.json, turn, inputs=(given.place,), call_id=call_id, forgotten=gone)
    shown = dict(projection.shown())
    for output in projection.output:
        if output.call:
            json = shown.get(output, {})
            yield _Entry(json, turn, call_id=output.call.id, forgotten=output.forgotten)
        elif output.item and output in shown and not output.item.superseded:
            yield _Entry(shown[output], turn, items=(output.item.index,))


def _kept(entries: list[_Entry]) -> list[_Entry]:
    """A request that was left open over several turns is listed once."""
    gone = {entry.call for entry in entries if entry.forgotten and entry.call}
    by_id: dict[str, _Entry] = {}
    for entry in entries:
        if not (entry.forgotten or entry.call in gone):
            by_id.setdefault(entry.json["id"], entry)
    return list(by_id.values())


def _find(entries: list[_Entry], item_id: str) -> _Entry:
    for entry in _kept(entries):
        if entry.json["id"] == item_id:
            return entry
    message = f"This conversation has no item with the id {item_id[:100]!r}."
    raise Refusal("not_found", "not_found", message)


def _conversation(conversation: Conversation) -> Json:
    return {
        "id": conversation.id,
        "object": "conversation",
        "created_at": conversation.created_at // 1000,
        "metadata": conversation.metadata,
        "outlast": {
            "phase": conversation.phase,
            "title": conversation.title,
            "agent": conversation.agent,
            "updated_at": conversation.updated_at,
            "owner": conversation.owner,
        },
    }


_ONE = "/conversations/{id}"

ENDPOINTS = (
    Endpoint(
        "POST", "/conversations", create_conversation, "Conversation", shapes.CreateConversation
    ),
    Endpoint(
        "GET", "/conversations", list_conversations, "Conversation[]", query=ConversationPaging
    ),
    Endpoint("GET", _ONE, retrieve_conversation, "Conversation"),
    Endpoint("POST", _ONE, update_conversation, "Conversation", shapes.UpdateConversation),
    Endpoint("DELETE", _ONE, delete_conversation, "Deleted"),
    Endpoint("GET", _ONE + "/items", list_items, "Item[]", query=ItemPaging),
    Endpoint("POST", _ONE + "/items", add_items, "Item[]", shapes.AddItems),
    Endpoint("GET", _ONE + "/items/{item_id}", retrieve_item, "Item"),
    Endpoint("DELETE", _ONE + "/items/{item_id}", delete_item, "Conversation"),
)
