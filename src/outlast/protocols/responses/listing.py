"""`GET /responses`: a page of the turns that pass some filters."""

from datetime import UTC
from difflib import get_close_matches
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace
from starlette.responses import Response

from outlast.core.causes import CAUSES
from outlast.core.records import Status
from outlast.core.refusals import Refusal
from outlast.protocols.bodies import Id
from outlast.protocols.endpoints import Exchange
from outlast.protocols.errors import invalid
from outlast.protocols.paging import OwnedPaging, PageWriter
from outlast.protocols.responses.reading import listed_turn
from outlast.protocols.times import parse_time
from outlast.store import TurnFilter, TurnRecord

_WHERE_CAUSES_ARE = "List the failed turns to see theirs, which is the last code in outlast.errors."

Word = Annotated[str, Meta(min_length=1, max_length=200)]


class ResponsePaging(OwnedPaging, kw_only=True):
    conversation: Id | None = None
    status: Status | None = None
    children: bool | None = None  # by default, only those that a list of failures finds to retry
    agent: Word | None = None
    cause: Word | None = None
    since: Word | None = None
    until: Word | None = None
    unfinished: bool = False


# The first release ignores a filter that it does not know. This tells a client that none was.
_FILTERS = {"x-outlast-filters": ",".join(ResponsePaging.__struct_fields__)}


async def list_responses(exchange: Exchange) -> Response:
    """List turns, newest first by default."""
    query = exchange.query(ResponsePaging)
    reply = await _page(exchange, query, await listed_records(exchange, query))
    reply.headers.update(_FILTERS)
    return reply


async def listed_records(exchange: Exchange, query: ResponsePaging) -> list[TurnRecord]:
    """A page of them and at least one more, if there are that many."""
    runtime, store = exchange.runtime, exchange.runtime.env.store
    if query.conversation:
        await runtime.conversations.get(exchange.caller, query.conversation)
    only_to_retry = query.children is None and (query.status == "failed" or bool(query.cause))
    scope = exchange.caller.scope(query.owner, query.tenant)
    where = _turn_filter(query, runtime.env.now())

    async def is_listed(record: TurnRecord) -> bool:
        if not await runtime.sees(exchange.caller, record):
            return False
        if query.conversation or not record.child:
            return True
        if only_to_retry and record.ended_at is not None:
            return False
        return not await runtime.conversations.is_orphan(
            await store.conversation(record.conversation_id)
        )

    page, found = query.with_one_more, list[TurnRecord]()
    while len(found) <= query.limit:
        read = await store.turns(
            page,
            owner=scope.owner,
            tenant=scope.tenant,
            conversation_id=query.conversation,
            status=query.status,
            children=query.children or only_to_retry,
            where=where,
        )
        found += [record for record in read if await is_listed(record)]
        if len(read) < page.limit:
            break
        page = replace(page, after=read[-1].id, limit=100)
    if not (found or query.after):
        _refuse_unknown_names(exchange, query)
    return found


async def _page(exchange: Exchange, query: ResponsePaging, records: list[TurnRecord]) -> Response:
    page = PageWriter(query, exchange.limits)
    for record in records:
        if page.full:
            return page.reply(has_more=True)
        if shown := await listed_turn(exchange.runtime, record):
            await page.add(shown)
    # If some were erased since they were listed, the extra record has filled the page.
    return page.reply(has_more=len(records) > query.limit)


def _turn_filter(query: ResponsePaging, now: int) -> TurnFilter:
    def moment(name: str, text: str | None) -> int | None:
        try:
            return None if text is None else parse_time(text, now, UTC, last=name == "until")
        except ValueError as error:
            raise invalid(name, f"'{name}': {error} In a URL, write + as %2B.") from None

    since, until = moment("since", query.since), moment("until", query.until)
    if since is not None and until is not None and since > until:
        raise invalid("since", "'since' is later than 'until'. Swap them.")
    if query.cause and query.status not in (None, "failed"):
        raise invalid("cause", "Only a failed turn has a cause. Leave out the status or the cause.")
    return TurnFilter(query.agent, query.cause, since, until, query.unfinished)


def _refuse_unknown_names(exchange: Exchange, query: ResponsePaging) -> None:
    """Only if nothing was found: turns outlive their agent, and custom models make up codes."""
    env, caller = exchange.runtime.env, exchange.caller
    if query.agent and not (query.agent in env.private_agents and caller.agents is None):
        try:
            env.agent(caller, query.agent)
        except Refusal as unknown:
            raise invalid("agent", f"No turn matches. {unknown.message}") from None
    if query.cause and query.cause not in CAUSES:
        near = get_close_matches(query.cause, CAUSES, n=2, cutoff=0.7)
        advice = f"Did you mean {' or '.join(near)}?" if near else _WHERE_CAUSES_ARE
        message = f"No turn matches, and {query.cause!r} is no cause that Outlast knows. {advice}"
        raise invalid("cause", message)
