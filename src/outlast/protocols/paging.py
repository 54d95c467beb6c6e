"""Lists, a page at a time."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from outlast.core.refusals import Refusal
from outlast.protocols.bodies import Id, Json
from outlast.store import Page


class Paging(Struct, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    after: Id | None = None
    order: Literal["asc", "desc"] = "desc"

    @property
    def with_one_more(self) -> Page:
        """The extra entry tells whether another page follows."""
        return Page(limit=self.limit + 1, after=self.after, order=self.order)


def listing(data: Sequence[Json], *, has_more: bool = False) -> Json:
    return {
        "object": "list",
        "data": data,
        "first_id": data[0]["id"] if data else None,
        "last_id": data[-1]["id"] if data else None,
        "has_more": has_more,
    }


def page_of(oldest_first: list[Json], paging: Paging) -> Json:
    entries = oldest_first if paging.order == "asc" else oldest_first[::-1]
    if paging.after is not None:
        ids = [entry["id"] for entry in entries]
        if paging.after not in ids:
            message = f"This list has no entry {paging.after[:100]!r}. Start it again."
            raise Refusal("not_found", "not_found", message, param="after")
        entries = entries[ids.index(paging.after) + 1 :]
    return listing(entries[: paging.limit], has_more=len(entries) > paging.limit)
