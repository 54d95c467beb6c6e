"""Fills in, from stored turns, what a client's items only refer to or have lost."""

from collections.abc import Sequence
from typing import NoReturn

from outlast.core import ids
from outlast.core.callers import Caller
from outlast.core.refusals import Refusal
from outlast.protocols.bodies import Json, checked
from outlast.protocols.responses import shapes
from outlast.protocols.responses.items import input_items, turn_of_item
from outlast.protocols.responses.projection import project
from outlast.protocols.responses.shapes import InputItem, WholeItem
from outlast.runtime import Runtime


class Recall:
    """For one request. It gives each item once, or a small request could grow into a huge one."""

    def __init__(self, runtime: Runtime, caller: Caller) -> None:
        self._runtime = runtime
        self._caller = caller
        self._left: dict[str, dict[str, Json]] = {}  # by turn, then by item

    async def resolve(self, items: Sequence[InputItem]) -> list[WholeItem]:
        """Replaces each reference with its item. A hosted call sent without its outcome is one."""
        whole: list[WholeItem] = []
        for item in items:
            match item:
                case shapes.ItemReference():
                    whole.append(await self._take(item.id) or _missing(item.id))
                case shapes.McpCall(id=str(item_id), output=None, error=None):
                    whole.append(await self._take(item_id) or item)
                case _:
                    whole.append(item)
        return whole

    async def restore_hosted_calls(self, items: list[WholeItem]) -> list[WholeItem]:
        """Puts back the hosted calls made since the user last spoke, if the client dropped them.

        A model that gets a client tool's result, but no word of the refund that it made just
        before, would make that refund again.
        """
        start = max((place for place, item in enumerate(items) if _is_users(item)), default=0)
        if any(isinstance(item, shapes.McpCall) for item in items[start:]):
            return items
        whole = items[:start]
        for item in items[start:]:
            if isinstance(item, shapes.FunctionCall):
                stored = await self._items_of(ids.turn_of(item.call_id))
                whole += [_whole(each) for each in stored.values() if _is_hosted_output(each)]
                stored.clear()
            whole.append(item)
        return whole

    async def _take(self, item_id: str) -> WholeItem | None:
        found = (await self._items_of(turn_of_item(item_id))).pop(item_id, None)
        return _whole(found) if found else None

    async def _items_of(self, turn_id: str | None) -> dict[str, Json]:
        if turn_id is None:
            return {}
        if turn_id not in self._left:
            self._left[turn_id] = await self._read(turn_id)
        return self._left[turn_id]

    async def _read(self, turn_id: str) -> dict[str, Json]:
        """Until it is erased, an unstored turn counts too: its client has seen all of it."""
        record = await self._runtime.env.store.turn(turn_id)
        if record is None or not self._caller.sees(record.owner):
            return {}
        projection = project(await self._runtime.log(turn_id))
        turn = projection.turn
        if record.hidden and turn.created.options.store:  # deleted
            return {}
        given = [each.json for each in input_items(turn) if each.place not in turn.forgotten_inputs]
        return {item["id"]: item for item in (*given, *projection.snapshot()["output"])}


def _whole(stored: Json) -> WholeItem:
    return checked(stored, WholeItem)  # type: ignore[arg-type]


def _is_users(item: WholeItem) -> bool:
    return isinstance(item, shapes.Message) and item.role == "user"


def _is_hosted_output(stored: Json) -> bool:
    return bool(stored["id"].startswith("mcp_"))


def _missing(item_id: str) -> NoReturn:
    message = f"No stored item has the id {item_id[:100]!r}, or it is referred to twice."
    raise Refusal("not_found", "not_found", f"{message} Send the item itself.")
