"""The statements for one page of turns or conversations.

Each reads only that page of an index, and the entries before it that a filter passes over.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, get_args

from msgspec.structs import replace

from outlast.core import codec, ids
from outlast.core.callers import Scope
from outlast.core.events import EndStatus
from outlast.core.records import Phase, Status
from outlast.store.contract import Page, TurnFilter
from outlast.store.rows import CONVERSATION_COLUMNS, NO_TENANT, TURN_COLUMNS

STATUSES = ("queued", "in_progress", *get_args(EndStatus))
UNFINISHED = ("queued", "in_progress", "failed")
PHASES = get_args(Phase)

_CHANGED_AT = """coalesce(ended_at, (
    SELECT CASE WHEN its.head = turns.id THEN its.updated_at END
    FROM conversations AS its WHERE its.id = turns.conversation_id
), created_at)"""

Statement = tuple[Any, ...]  # the SQL, and then its parameters


class Spelling(NamedTuple):
    """Where the two databases differ."""

    listed_id: str  # as the indexes for listing turns have it
    find: str  # the function for the place of its second argument in its first, or 0
    among: str  # the test for being in a subquery's rows, such that the subquery is run first


def turns(
    page: Page,
    spelling: Spelling,
    scope: Scope,
    conversation_id: str | None,
    status: Status | None,
    children: bool,
    where: TurnFilter,
) -> list[Statement]:
    """To be run in order until the page is full. Each row is TURN_COLUMNS and one more."""
    search = _TurnSearch(page, spelling, scope, status, children, where)
    if conversation_id is not None:
        return [search.in_conversation(conversation_id)]
    if where.unfinished:
        return [search.unfinished()]
    if where.since is None:
        return [search.from_id("")]
    # Ids sort by creation time, which saves going through all of history.
    first_id = ids.new_id("resp", where.since, 0)
    both = [search.from_id(first_id), search.changed_since(where.since, before_id=first_id)]
    return both if page.order == "desc" else both[::-1]


class _TurnSearch(NamedTuple):
    """The ways to a page of turns, each by another index."""

    page: Page
    spelling: Spelling
    scope: Scope
    status: Status | None
    children: bool
    where: TurnFilter

    def from_id(self, first_id: str) -> Statement:
        page = self.page
        if page.order == "asc" and (page.after or "") < first_id:
            page = replace(page, after=None)  # of two bounds, SQLite may take the wider
        listing = self._by_status(page)
        if first_id:
            listing.where(f"{self.spelling.listed_id} >= ?", first_id)
        return listing.merged(listing.each("status", self._statuses), self.children)

    def changed_since(self, since: int, before_id: str) -> Statement:
        listing = self._by_conversation(self.children)
        listing.where("id || '' < ?", before_id)
        changed = (
            f"{self._in_phases(listing, PHASES)} AND updated_at >= {listing.placeholder(since)}"
        )
        among = self.spelling.among.format(f"SELECT id FROM conversations WHERE {changed}")
        listing.where(f"conversation_id {among}")
        return listing.select(), *listing.parameters

    def unfinished(self) -> Statement:
        listing = self._by_status(self.page)
        listing.where("ended_at IS NULL")
        choices = listing.each("status", [each for each in self._statuses if each in UNFINISHED])
        asking = self._by_conversation(self.children, listing.parameters)
        asking.where(self._is_awaited(asking))
        return listing.merged(choices or ["FALSE"], self.children, asking.select())

    def in_conversation(self, conversation_id: str) -> Statement:
        listing = self._by_conversation(True, place=self.spelling.listed_id)
        listing.equal("conversation_id", conversation_id)
        if self.where.unfinished:
            listing.where(f"(ended_at IS NULL OR {self._is_awaited(listing)})")
        return listing.select(), *listing.parameters

    @property
    def _statuses(self) -> Sequence[str]:
        return [self.status] if self.status else ["failed"] if self.where.cause else STATUSES

    def _by_status(self, page: Page) -> "_Listing":
        listing = self._filtered(page, self.spelling.listed_id)
        listing.owned_by(self.scope, anyone="format >= 0")
        return listing

    def _by_conversation(
        self, children: bool, parameters: list[Any] | None = None, place: str = "id || ''"
    ) -> "_Listing":
        """As expressions, its conditions cannot lure a planner to an index of all turns."""
        listing = self._filtered(self.page, place, parameters)
        for column, value in columns_of(self.scope).items():
            listing.equal(f"{column} || ''", value)
        listing.equal("status || ''", self.status)
        if not children:
            listing.where("NOT child")
        return listing

    def _filtered(self, page: Page, place: str, parameters: list[Any] | None = None) -> "_Listing":
        listing = _Listing(page, "turns", f"{TURN_COLUMNS}, {place} AS place", ("place",))
        listing.parameters = parameters or listing.parameters
        listing.where("NOT hidden")
        listing.where("agent <> ''")
        if page.after is not None:
            listing.where(f"{place} {listing.beyond} ?", page.after)
        for condition in _agent_and_cause(listing, self.spelling, self.where):
            listing.where(condition)
        listing.between(_CHANGED_AT, self.where)
        return listing

    def _is_awaited(self, listing: "_Listing") -> str:
        awaiting = self._in_phases(listing, ["awaiting"])
        among = self.spelling.among.format(f"SELECT head FROM conversations WHERE {awaiting}")
        return f"turns.id {among}"

    def _in_phases(self, listing: "_Listing", phases: Sequence[str]) -> str:
        """A condition on `conversations` with every column of an index up to `updated_at`."""
        names = ", ".join(map(listing.placeholder, phases))
        whose = " AND ".join(listing.ownership(self.scope, anyone="version >= 0"))
        return f"NOT hidden AND {whose} AND phase IN ({names}) AND child IN (FALSE, TRUE)"


def conversations(
    page: Page,
    spelling: Spelling,
    scope: Scope,
    phases: Collection[Phase],
    asking: bool,
    children: bool,
    head: TurnFilter,
) -> Statement:
    """Each row is CONVERSATION_COLUMNS, `updated_at` and `id`."""
    columns = f"{CONVERSATION_COLUMNS}, updated_at, id"
    listing = _Listing(page, "conversations", columns, ("updated_at", "id"))
    listing.where("NOT hidden")
    listing.owned_by(scope, anyone="version >= 0")
    listing.between("updated_at", head)
    for condition in _agent_and_cause(listing, spelling, head):
        listing.where(f"(SELECT {condition} FROM turns WHERE turns.id = conversations.head)")
    if page.after is not None:
        # Another owner's id must be no better a cursor than an unknown one.
        owned = "".join(
            f" AND {column} || '' = {listing.placeholder(value)}"
            for column, value in columns_of(scope).items()
        )
        cursor = f"(SELECT updated_at, id FROM conversations WHERE id = ?{owned})"
        listing.where(f"(updated_at, id) {listing.beyond} {cursor}", page.after)
    choices = listing.each("phase", sorted(set(phases)) if phases or asking else PHASES)
    return listing.merged([*choices, "asking"] if asking else choices, children)


def _agent_and_cause(listing: "_Listing", spelling: Spelling, where: TurnFilter) -> Iterator[str]:
    """Conditions on a row of `turns`. What has no column is searched for in the stored JSON."""
    find, given = spelling.find, listing.placeholder
    if where.agent is not None:
        root = given(f'"root_agent":{json.dumps(where.agent)}')
        yield f"""(agent = {given(where.agent)} OR (child AND (
            SELECT {find}(its.record, {root}) > 0
            FROM conversations AS its WHERE its.id = turns.conversation_id
        )))"""
    if where.cause is not None:
        starts, marks = zip(*codec.failure_marks(where.cause), strict=True)
        is_ending = f"substr(body, 1, {len(starts[0])}) IN ({', '.join(map(given, starts))})"
        has_cause = " OR ".join(f"{find}(body, {given(mark)}) > 0" for mark in marks)
        yield f"""CASE WHEN status = 'failed' THEN (
            SELECT {has_cause} FROM events WHERE turn = turns.number AND {is_ending}
            ORDER BY position DESC LIMIT 1
        ) END"""


def columns_of(scope: Scope) -> dict[str, str]:
    """What the rows in a scope have in common."""
    if scope.owner is not None:
        return {"owner": scope.owner, "tenant": scope.tenant or NO_TENANT}
    return {} if scope.tenant is None else {"tenant": scope.tenant}


class _Listing:
    """Builds the statement for one page of a table."""

    def __init__(self, page: Page, table: str, columns: str, order_by: Sequence[str]) -> None:
        direction, self.beyond = ("ASC", ">") if page.order == "asc" else ("DESC", "<")
        self.parameters: list[Any] = [max(page.limit, 0)]
        self._head = f"SELECT {columns} FROM {table}"
        self._tail = f"ORDER BY {', '.join(f'{key} {direction}' for key in order_by)} LIMIT $1"
        self._conditions: list[str] = []

    def where(self, condition: str, value: str | None = None) -> None:
        if value is not None:
            condition = condition.replace("?", self.placeholder(value))
        self._conditions.append(condition)

    def equal(self, column: str, value: str | None) -> None:
        if value is not None:
            self.where(f"{column} = ?", value)

    def between(self, time: str, bounds: TurnFilter) -> None:
        for comparison, bound in ((">=", bounds.since), ("<=", bounds.until)):
            if bound is not None:
                self.where(f"{time} {comparison} {self.placeholder(bound)}")

    def owned_by(self, scope: Scope, anyone: str) -> None:
        self._conditions += self.ownership(scope, anyone)

    def ownership(self, scope: Scope, anyone: str) -> Iterator[str]:
        """`anyone` is always true. PostgreSQL's index of every owner's rows serves only statements
        that say it, so it is never sifted for one owner's few. So it is with a tenant's index.
        """
        for column, value in columns_of(scope).items():
            yield f"{column} = {self.placeholder(value)}"
        if scope.owner is None:
            yield anyone if scope.tenant is None else "tenant <> '' AND length(owner) > 0"

    def select(self, *conditions: str) -> str:
        return f"{self._head} WHERE {' AND '.join([*self._conditions, *conditions])} {self._tail}"

    def each(self, column: str, values: Sequence[str]) -> list[str]:
        return [f"{column} = {self.placeholder(value)}" for value in values]

    def merged(self, choices: Sequence[str], children: bool, *others: str) -> Statement:
        """Takes a page for each choice and merges them, so one index serves any set of choices."""
        kinds = ("child = FALSE", "child = TRUE") if children else ("child = FALSE",)
        pages = (self.select(choice, kind) for choice in choices for kind in kinds)
        union = " UNION ".join(f"SELECT * FROM ({page}) AS page" for page in (*pages, *others))
        return f"SELECT * FROM ({union}) AS pages {self._tail}", *self.parameters

    def placeholder(self, value: str | bytes | int) -> str:
        self.parameters.append(value)
        return f"${len(self.parameters)}"
