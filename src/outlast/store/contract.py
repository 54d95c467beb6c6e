"""What the runtime needs of a database. A store keeps and guards; it knows no turn rules.

Times are milliseconds since the epoch. Leases and jobs run on the store's own clock, and wake
times on the caller's. Events and mail are opaque bytes, which a filter may search for marks that
the codec gives it. Every method may raise StoreUnavailable.
"""

from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from typing import Literal, Protocol

from outlast.core.callers import Caller, Owned, Scope
from outlast.core.messages import Value
from outlast.core.records import Conversation, Job, Phase, Reservation, Status
from outlast.core.usage import Totals


class StoreError(Exception):
    """The database cannot be used as it is. The message names the cause and the next step."""


class StoreUnavailable(StoreError):
    """The database is out of reach or full. A write may or may not have been applied."""

    def __init__(self, message: str, *, full: bool = False) -> None:
        super().__init__(message)
        self.full = full


class StoreInUse(StoreError):
    """Another process owns the SQLite file."""


class TurnRecord(Value, kw_only=True):
    """The index entry of a turn: enough to find, list, claim and erase it without its log."""

    id: str  # ids sort by creation time
    conversation_id: str
    owner: str
    tenant: str | None = None
    agent: str
    format: int
    created_at: int
    parent_id: str | None = None
    status: Status = "queued"  # workers claim the turns that are `in_progress`
    ended_at: int | None = None  # set once it has ended for good
    hidden: bool = False
    erase_at: int | None = None
    fingerprint: str | None = None  # of the request, until its reply has been delivered
    child: bool = False  # of a conversation that a call started
    parked_token: int | None = None  # read only: its token, while it is parked


class Lease(Value):
    turn_id: str
    token: int


class Sharing(Value, kw_only=True):
    """How a claim shares its places among owners. The caps count live leases, on any replica."""

    after: str = ""  # an `account`: of owners with as many leases, the next one goes first
    per_owner: int | None = None
    per_tenant: int | None = None
    uncounted: tuple[str, ...] = ()  # turns


def account(owner: str, tenant: str | None) -> str:
    """What claims order owners by. No name holds a line break."""
    return f"{tenant or ''}\n{owner}"


class Spend(Value):
    """One model call, to be added to the usage of its turn's owner and tenant."""

    day: int
    agent: str
    root_agent: str  # for a child, the agent of the turn that it descends from
    model: str
    totals: Totals


Grouping = Literal["day", "tenant", "owner", "agent", "model"]


class UsageQuery(Value):
    scope: Scope
    days: range
    group_by: tuple[Grouping, ...] = ()  # with none, there is exactly one group
    root_agents: Sequence[str] | None = None
    limit: int = 1000


class UsageGroup(Value):
    key: dict[str, str | int]  # by Grouping
    totals: Totals


class Append(Value):
    """Events for the end of a log. Applied only if the log holds exactly `position` events.

    With a token, that must be the turn's current one, expired or not. Without one, the turn must
    have no live lease, as it stood before the change that holds this append.
    """

    turn_id: str
    position: int
    events: tuple[bytes, ...]
    token: int | None = None
    unless_stopping: bool = False  # as a write of its own: also refused after a stop request
    spent: tuple[Spend, ...] = ()  # as a write of its own: counted when the events are first stored


class TurnUpdate(Value):
    """Sets the fields that are not None.

    Setting `status` also ends any lease: the token rises, and the turn is free to be claimed if
    it is `in_progress`. A parked turn is no longer parked.

    Setting `wake_at` ends any lease too, and parks the turn. It stays `in_progress`, but is not
    claimed until that time, a stop request or mail.
    """

    turn_id: str
    status: Status | None = None
    parent_id: str | None = None
    ended_at: int | None = None
    hidden: bool | None = None
    erase_at: int | None = None
    wake_at: int | None = None  # NEVER, to wait only for a stop request or mail


class Mail(Value):
    """News for a turn, kept in its inbox until it is read or the turn is erased."""

    id: str
    conversation_id: str  # sending wakes this conversation's head, if it is parked
    turn_id: str  # whose inbox
    body: bytes


class Swap(Value):
    """Sets a fact to `after`, only if it is `before`. None stands for a fact that is not set.

    As a write of its own it has no id to know a repeat by, so it also counts as applied if the
    fact is `after` already. In a Change it does not.
    """

    name: str
    before: str | None
    after: str


class Change(Value, kw_only=True):
    """One command, intent or ending: all of it is applied, or none.

    It conflicts unless the stored conversation has the version before this one (none, for version
    1), each append is acceptable, each reservation is free, and each turn that it names exists.
    The parts apply in the order of the fields. Storing a hidden conversation hides its turns too,
    and makes them due for erasure.

    The turns that it names are the head, the parents, and those of its parts. It also conflicts if
    the new turn exists, or if an id, a name or a fingerprint is over MAX_KEY_BYTES long.

    `resume` takes a parked turn without a claim, and leases it to the writer for `lease_ms`. It
    conflicts unless the lease's token is one more than the turn's `parked_token`.

    Its parts may be for the turns of other conversations, whose versions stay as they are. Mail
    for a turn that does not exist, or with the id of unread mail, is dropped without a conflict.
    """

    id: str  # unique, so that a repeat after an unknown outcome is recognised
    conversation: Conversation
    new_turn: TurnRecord | None = None
    appends: tuple[Append, ...] = ()
    resume: Lease | None = None
    updates: tuple[TurnUpdate, ...] = ()
    lease_ms: int | None = None  # leases the new turn to the writer, under FIRST_TOKEN
    reservations: tuple[Reservation, ...] = ()
    jobs: tuple[Job, ...] = ()
    finished_job: str | None = None
    empty_inbox: str | None = None  # conflicts if this turn has mail other than `read`
    read: tuple[str, ...] = ()  # the ids of mail to delete
    sent: tuple[Mail, ...] = ()
    swap: Swap | None = None


class Delivered(Value):
    """The reply to a create reached its client: clears the turn's fingerprint."""

    turn_id: str


Write = Append | Change | Delivered | Swap

FIRST_TOKEN = 1
NEVER = 2**62  # as a wake time
MAX_STOPPING = 500  # turns that one claim takes beyond its limit
MAX_WOKEN = 10_000  # parked turns that one claim wakes
MORE_OWNERS = 32  # that a claim compares, beyond one for each place
MAX_KEY_BYTES = 1000  # in UTF-8; two such keys fit in one PostgreSQL index entry


class ApiKey(Value, kw_only=True):
    id: str
    digest: str  # of the secret, which is never stored
    caller: Caller
    created_at: int
    revoked_at: int | None = None


class Erasure(Value, kw_only=True):
    """A request to erase all that an owner has. Once it is complete, its `owner` is empty."""

    id: str
    owner: str
    tenant: str | None
    requested_at: int
    completed_at: int | None = None


class Page(Value, kw_only=True):
    limit: int = 20
    after: str | None = None  # an id, itself left out
    order: Literal["asc", "desc"] = "desc"


class TurnFilter(Value):
    """Narrows a list. The times include their bounds, and go by a turn's latest change.

    That is when it ended for good. Until then it is when its conversation last changed, or for a
    queued turn when it was created.
    """

    agent: str | None = None  # its own, or that of the turn that it descends from
    cause: str | None = None  # it has failed, with this code in its latest ending
    since: int | None = None
    until: int | None = None
    unfinished: bool = False  # it has not ended for good, or its conversation awaits answers to it


ANY_TURN = TurnFilter()


class Notice(Value):
    """A hint that another process wrote something. Hints may be lost, so readers also poll."""

    turns: tuple[str, ...] = ()  # their logs grew
    conversations: tuple[str, ...] = ()  # their records changed, or they got mail


class Store(Protocol):
    @property
    def sole(self) -> bool:
        """Whether holding this store open proves that no other process runs turns on it."""

    @property
    def format(self) -> int:
        """The format to write new turns in: that of the oldest release that may still write."""

    async def advance_format(self, quiet_ms: int) -> int:
        """Say that a replica of this release is alive, and return a refreshed `format`.

        Once no replica of an older release has been heard for `quiet_ms`, counted from the
        migration at the earliest, that release is fenced out for good: its writes fail.
        """

    async def migrated_format(self) -> int:
        """The format of the tables, or 0 if there are none. Needs no `open`, and locks nothing."""

    async def open(self, on_notice: Callable[[Notice], None] | None = None) -> None:
        """Connect and migrate. A sole store also frees the leases of its previous owner."""

    async def open_to_read(self) -> None:
        """Instead of `open`, beside a host that serves: nothing is migrated, locked or written."""

    async def close(self) -> None: ...

    async def ping(self) -> None: ...

    async def commit(self, writes: Sequence[Write]) -> list[bool]:
        """Apply the writes in order, with one sync. False marks each one that conflicted.

        Repeating a write that raised StoreUnavailable is safe: if it had been applied, it is
        reported as True and not applied again. Two calls may run at once, in either order.
        """

    # Leases

    async def claim(
        self,
        agents: Collection[str],
        limit: int,
        lease_ms: int,
        *,
        now: int = 0,
        skip: Collection[str] = (),
        sharing: Sharing | None = None,
    ) -> list[Lease]:
        """Lease `in_progress` turns that have no live lease, each under a new token.

        Each place goes to the owner with the fewest live leases, and to that owner's oldest child,
        or else oldest turn. Under a cap, a claim may take fewer turns than it could.

        A parked turn whose `wake_at` is `now` or earlier is woken, whether it is taken or not.
        Beyond `limit`, and whatever their agent or wake time, it takes up to MAX_STOPPING heads of
        conversations with a stop request. It never takes a turn of a newer format, or in `skip`.
        """

    async def too_new(self, limit: int) -> list[str]:
        """The `in_progress` turns whose format this release cannot read."""

    async def renew(self, leases: Sequence[Lease], lease_ms: int) -> dict[str, bool]:
        """Extend the leases whose tokens are current.

        Maps each of those turns to whether its conversation has a stop request or any mail.
        """

    async def release(self, leases: Sequence[Lease]) -> None:
        """End the leases whose tokens are current, so that their turns can be claimed at once.

        The tokens rise, so a late append or renewal under one of these leases is refused.
        """

    # Reading

    async def conversation(self, conversation_id: str) -> Conversation | None:
        """Raises a Refusal if this release cannot decode the record."""

    async def turn(self, turn_id: str) -> TurnRecord | None: ...

    async def events(self, turn_id: str, start: int = 0, limit: int | None = None) -> list[bytes]:
        """The log from position `start`. Empty for an unknown turn."""

    def logs(self, turn_ids: Sequence[str]) -> AsyncIterator[list[bytes]]:
        """Each turn's whole log, in the order given. Empty for an unknown turn."""

    async def inbox(self, turn_id: str) -> list[Mail]:
        """The turn's unread mail, in the order sent."""

    async def line(self, turn_id: str, limit: int) -> list[TurnRecord]:
        """A turn and its ancestors, newest first, hidden or not."""

    async def lengths(self, turn_ids: Collection[str]) -> dict[str, int]:
        """The number of events in each of these logs that exists."""

    async def ancestry(self, turn_id: str) -> list[tuple[str, int]]:
        """The id and log length of a turn's ancestors and of the turn itself, oldest first."""

    async def turns(
        self,
        page: Page,
        *,
        owner: str | None = None,
        tenant: str | None = None,
        conversation_id: str | None = None,
        status: Status | None = None,
        children: bool = False,
        where: TurnFilter = ANY_TURN,
    ) -> list[TurnRecord]:
        """Turns by id, without hidden ones and notes (which have no agent).

        `owner` is one of `tenant`, or of no tenant. `tenant` alone stands for all its owners.
        Children's turns are left out, unless `children` or `conversation_id` is given.
        """

    async def conversations(
        self,
        page: Page,
        *,
        owner: str | None = None,
        tenant: str | None = None,
        phases: Collection[Phase] = (),
        asking: bool = False,
        children: bool = False,
        head: TurnFilter = ANY_TURN,
    ) -> list[Conversation]:
        """Conversations by `updated_at` and then id, without hidden or undecodable ones.

        With `phases`, `asking` or both: only those that are in one of the phases, or are asking.
        The latest turn must have the agent and cause of `head`, and its times bound `updated_at`.
        """

    async def reservation(self, name: str) -> Reservation | None: ...

    async def undelivered(self, fingerprint: str, ended_after: int) -> list[TurnRecord]:
        """Turns with this fingerprint, oldest first, unless they ended by `ended_after`."""

    async def backlog(self) -> int:
        """How many turns are `queued`, or `in_progress` with no live lease and not parked."""

    async def parked(self) -> int:
        """How many turns are parked."""

    # Usage. Appends add to it, and no sweep takes it away.

    async def usage(self, query: UsageQuery) -> list[UsageGroup]:
        """In the order of their keys."""

    async def forget_usage(self, owner: str, tenant: str | None) -> None:
        """Delete this owner's rows. The tenant's totals stay."""

    # Jobs. A Change finishes one.

    async def take_jobs(self, rooms: Mapping[str, int], lease_ms: int) -> list[Job]:
        """Take up to each lane's room of its due jobs, those that have been due longest first.

        Each counts a try and is next due in `lease_ms`. Undecodable ones are passed over.
        """

    async def drop_stranded_jobs(self, lanes: Collection[str], overdue_ms: int, now: int) -> int:
        """Delete the hook and webhook jobs outside `lanes` that keep a turn from being erased.

        The turn is hidden and due for erasure by `now`, and the job has been due for `overdue_ms`.
        """

    async def postpone_jobs(self, job_ids: Collection[str], delay_ms: int) -> None:
        """Make jobs due in `delay_ms`: to keep hold of them, or to try again later."""

    # Erasing

    async def expire(self, ended_before: int, limit: int) -> int:
        """Hide up to `limit` turns that ended for good before then, and make them due for erasure.

        Passes over the turns of a conversation that was updated since, is not idle, or is a child.
        A named conversation that is as old and has no visible turn is hidden too. Returns how many
        turns and conversations were hidden.
        """

    async def erase(self, now: int, limit: int) -> int:
        """Erase up to `limit` due turns that ended for good and have no successor and no job.

        A conversation whose head is erased gets that turn's parent as its head, and a new version.
        A turn that is the head of another conversation counts as having a successor. A conversation
        with no turns left goes too, unless it is named and not hidden. The children that an erased
        turn started are hidden, and so go next. Returns how many turns and conversations went.
        """

    async def add_erasure(self, erasure: Erasure) -> None: ...

    async def erasure(self, erasure_id: str) -> Erasure | None: ...

    async def pending_erasures(self) -> list[Erasure]: ...

    async def finish_erasure(self, erasure_id: str, now: int) -> None: ...

    async def has_conversations(self, whose: Owned) -> bool:
        """Hidden ones and children count too. Without a conversation there is no turn."""

    async def drop_failing_jobs(self, whose: Owned, tries: int) -> None:
        """Delete hook and webhook jobs of hidden conversations that have had so many tries."""

    # Keys and host-wide facts

    async def add_key(self, key: ApiKey) -> None: ...

    async def keys(self) -> list[ApiKey]:
        """Every key, revoked ones included, oldest first."""

    async def revoke_key(self, key_id: str, now: int) -> bool:
        """Returns whether the key exists."""

    async def fact(self, name: str) -> str | None: ...

    async def get_or_set(self, name: str, value: str) -> str:
        """Store `value` unless `name` has one already, and return the one that is stored."""
