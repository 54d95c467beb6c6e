"""Lists turns over as many pages as it takes, and never mistakes an ignored filter for a match."""

import time
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial

from outlast.client.backoff import is_rate_limit, persistently
from outlast.client.errors import ClientError, Oversized
from outlast.client.transport import Transport
from outlast.client.updates import Notice
from outlast.client.wire import Page, parse_page

Time = datetime | timedelta | str

PAGE_SIZE = 100  # the most that a server gives at once
_ALWAYS_APPLIED = ("conversation", "status", "children")  # or released without a check


def bounds(since: Time | None, until: Time | None) -> dict[str, str | None]:
    """As fixed times, so that every page has the same ones."""
    first, last = _fixed("since", since), _fixed("until", until)
    if first and last and first > last:
        raise ClientError(
            "'since' is later than 'until'. For the hour before last, give since 2h and until 1h."
        )
    return {"since": first, "until": last}


def pages(
    transport: Transport,
    filters: Mapping[str, object],
    limit: int | None,
    after: str | None,
    notify: Callable[[Notice], object],
) -> Iterator[Page]:
    """Until they hold `limit` turns. With no limit, the one page that the server chooses."""
    size = limit and min(limit, PAGE_SIZE)
    while True:
        query = {**filters, "limit": size, "after": after}
        try:
            page = persistently(partial(_page, transport, query, filters), notify, is_rate_limit)
        except Oversized:
            if size == 1:
                raise
            size = max(1, (size or 20) // 4)
            continue
        if after is not None and any(turn.id == after for turn in page.data):
            return  # the server ignores `after`, and would repeat itself for ever
        yield page
        if limit is None or not (page.has_more and page.data):
            return
        if (limit := limit - len(page.data)) <= 0:
            return
        size, after = min(size or limit, limit), page.data[-1].id


def _page(transport: Transport, query: Mapping[str, object], filters: Mapping[str, object]) -> Page:
    reply = transport.send("list responses", "GET", "responses", query=query)
    body = reply.json()
    applied = (*_ALWAYS_APPLIED, *reply.headers.get("x-outlast-filters", "").split(","))
    if ignored := [name for name in filters if filters[name] is not None and name not in applied]:
        raise ClientError(
            f"{transport.endpoint} does not filter turns by {', '.join(ignored)}. "
            "That takes an Outlast host of this release or a later one."
        )
    return parse_page(body)


def _fixed(name: str, given: Time | None) -> str | None:
    if given is None:
        return None
    from outlast.protocols.times import parse_time  # most commands need nothing of the host's

    if isinstance(given, timedelta):
        given = f"{given.total_seconds():.3f}s"
    try:
        ms = parse_time(str(given), round(time.time() * 1000), None, last=name == "until")
        moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=ms)
    except (ValueError, OverflowError) as error:
        raise ClientError(f"'{name}': {error}") from None
    return moment.isoformat(timespec="milliseconds")
