"""What is stored beside the logs: the record that orders a conversation's turns, and jobs."""

from typing import Any, Literal

from outlast.core.events import EndStatus, FollowUp
from outlast.core.messages import Value
from outlast.core.waits import Need

Status = Literal["queued", "in_progress"] | EndStatus

# What the latest turn leaves the conversation in: `failed` is resumable, and `awaiting` has
# completed with approvals or client-side calls open.
Phase = Literal["idle", "running", "failed", "awaiting"]


class Stop(Value):
    """A stored request to stop the running turn."""

    kind: Literal["cancel", "steer"]
    by: str


class Queued(Value):
    turn_id: str
    urgent: bool = False  # goes ahead of plain queued turns, and waits for no approval
    steer_by: str | None = None
    cancel_by: str | None = None  # it is cancelled as it starts, and so only closes open calls


class Parent(Value):
    """The call that started a conversation, and waits for its answer."""

    conversation_id: str
    turn_id: str
    call_id: str
    inbox: str  # where that turn gets its mail
    depth: int = 1  # of the child
    root_agent: str = ""  # of the turn that it descends from, and that is no child itself
    private: bool = False  # that call is, or one that it descends from


class Conversation(Value, kw_only=True):
    """Every command, tool intent and ending replaces this record with its next version."""

    id: str
    owner: str
    tenant: str | None = None
    created_at: int
    updated_at: int
    version: int = 0  # 0 until it is first stored
    named: bool = False  # created on request, so it stays when its last turn is erased
    hidden: bool = False
    head: str | None = None  # the latest turn that has started; a branch's begins in another
    phase: Phase = "idle"
    stop: Stop | None = None
    asking: bool = False  # the running turn has an open question for a person
    asker: str | None = None  # the turn whose ending began the latest `awaiting` phase
    parent: Parent | None = None
    needs: tuple[Need, ...] = ()  # as the parent was last told
    deletions: int = 0  # of its turns and items, so that a reader knows when to read it again
    checkpointing: str | None = None  # the job on the workspace that the next turn waits for
    workspace_error: str | None = None  # why the latest such job was given up
    queue: tuple[Queued, ...] = ()
    restored: tuple[str, ...] = ()  # the turns that were in the queue of a restored backup
    agent: str = ""  # of the latest turn that was accepted
    earlier_agents: tuple[str, ...] = ()  # those that it had before another took over
    title: str = ""  # the start of the first message
    metadata: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it
    protocol: dict[str, Any] = {}  # noqa: RUF012 - what a protocol must remember, under its name

    @property
    def agents(self) -> tuple[str, ...]:
        """Those that a caller must be allowed, to see it. A child is part of its root's work."""
        return (self.parent.root_agent,) if self.parent else (*self.earlier_agents, self.agent)

    @property
    def private(self) -> bool:
        return self.parent is not None and self.parent.private

    @property
    def awaits_answers(self) -> bool:
        """Whether the head's calls are open. Erasing an unstored turn makes an earlier one head."""
        return self.phase == "awaiting" and self.asker in (None, self.head)


class Reservation(Value):
    """A name that can be taken once, for as long as `turn_id` is stored."""

    name: str
    turn_id: str
    value: str = ""


class Job(Value, kw_only=True):
    """Work that follows an ending or a question, done at least once, under its id as a key."""

    id: str
    follow_up: FollowUp
    turn_id: str
    conversation_id: str
    agent: str
    status: EndStatus | Literal["waiting"]  # that is: it has asked a question
    final: bool  # False for a failure that can still be retried
    created_at: int
    tries: int = 0  # counted by the store, at each claim

    @property
    def lane(self) -> str:
        """Each lane has room of its own, so that jobs which hang hold up only their like."""
        return lane(self.follow_up, self.agent)


def lane(follow_up: FollowUp, agent: str = "") -> str:
    match follow_up.kind:
        case "checkpoint" | "restore":
            return "workspace"
        case "hook":
            return f"hook:{agent}"
        case "webhook":
            return f"webhook:{follow_up.target}"
        case "stop_child":
            return "stop_child"
