"""The question that a worker asks the core, and the answers that it can get."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from outlast.core.events import BackingOff, Ended, Event, Failure, ToolBackingOff, ToolStarted
from outlast.core.history import Past
from outlast.core.messages import ToolCall, ToolResult
from outlast.core.policy import Limits, ToolRules, Tools, Verdict
from outlast.core.records import Stop
from outlast.core.state import Call
from outlast.core.summaries import Plan

BudgetStanding = Literal["unchecked", "within"] | Failure


@dataclass(slots=True, frozen=True, kw_only=True)
class Situation:
    """All that a decision depends on beside the log."""

    now: int
    jitter: float  # from 0 to 1
    stop: Stop | None
    past: Past
    limits: Limits
    models: int  # the agent's first choice and its fallbacks
    summarize_at: int | None = None  # tokens; None if the agent makes no summaries
    tools: Tools | None  # None until the worker has prepared the agent
    settled: Mapping[str, ToolResult] = field(default_factory=dict)  # see `approvals.settled`
    probing: Collection[str] = ()  # the calls whose probes are running
    budget: BudgetStanding = "within"
    restored: bool = False  # the turn was queued in a backup that has been restored
    # The core asks about a call at every decision, so a worker remembers the verdicts.
    vet: Callable[[ToolRules, ToolCall], Verdict] = lambda tool, call: tool.vet(call.arguments)


@dataclass(slots=True, frozen=True)
class Record:
    events: tuple[Event, ...]


@dataclass(slots=True, frozen=True)
class Commit:
    """Like Record, but only if no command and no mail has come since the worker last looked."""

    events: tuple[Event, ...]


@dataclass(slots=True, frozen=True)
class Prepare:
    """Get today's tools, the workspace and the instructions."""


@dataclass(slots=True, frozen=True)
class CheckBudgets:
    """Find out whether the turn's owner may use more, for the next decision alone."""


@dataclass(slots=True, frozen=True)
class CallModel:
    fallback: int
    summary: Plan | None = None  # the call is for this summary, and is no step


@dataclass(slots=True, frozen=True)
class BackOff:
    until: int


@dataclass(slots=True, frozen=True)
class StartTools:
    """Commit the intents unless a stop is stored, and only then run the tools."""

    intents: tuple[ToolStarted, ...]


@dataclass(slots=True, frozen=True)
class AwaitTools:
    """Wait until a tool or a probe has news, mail comes, or it is `until`."""

    until: int | None = None


@dataclass(slots=True, frozen=True)
class Park:
    until: int | None


@dataclass(slots=True, frozen=True)
class Probe:
    call: Call


@dataclass(slots=True, frozen=True)
class Suspend:
    """Drop the program and the bodies of these calls, which wait for calls inside them."""

    call_ids: tuple[str, ...]
    events: tuple[Event, ...]


@dataclass(slots=True, frozen=True)
class End:
    ending: Ended
    before: tuple[Event, ...] = ()  # committed with the ending, or not at all


Rest = AwaitTools | Park | End  # what open calls have a turn do when none of them can move
Action = (
    Record
    | Commit
    | Prepare
    | CheckBudgets
    | CallModel
    | BackOff
    | StartTools
    | Probe
    | Suspend
    | Rest
)


def fail(now: int, code: str, message: str) -> End:
    return End(Ended(now, "failed", failure=Failure(code, message)))


def is_resting(backoff: BackingOff | ToolBackingOff, now: int) -> bool:
    """A clock that has stepped back to before a back-off began must not make it longer."""
    return backoff.at <= now < backoff.until


def backoff_ms(limits: Limits, faults: int, jitter: float) -> float:
    ceiling_s = min(limits.backoff_s * 2.0 ** min(faults - 1, 30), limits.max_wait_s)
    return ceiling_s * 1000 * (1 + jitter) / 2
