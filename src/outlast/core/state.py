"""What is known of a turn at some point in its log. `fold` fills it in; the rest only read it."""

from dataclasses import dataclass, field
from typing import Literal

from outlast.core.events import (
    Answerer,
    BackingOff,
    ChildReported,
    Concluded,
    Confided,
    Created,
    Departed,
    Ended,
    Forgotten,
    HandedCall,
    Handover,
    ModelFailed,
    Omissions,
    OpenCall,
    Signalled,
    Summary,
    ToolBackingOff,
    Trimmed,
    Waiver,
)
from outlast.core.messages import Opaque, ProviderWork, ToolCall, ToolResult, Value
from outlast.core.parts import CONTEXT_OVERFLOW, Citation, FinishReason, Usage
from outlast.core.policy import Repeat
from outlast.core.records import Status
from outlast.core.spots import Spot, spot_of
from outlast.core.waits import ChildAnswer, Need, WaitFor

OUTCOME_UNKNOWN = "tool_outcome_unknown"
WORKFLOW_CHANGED = "workflow_changed"
WORKFLOW_ERROR = "workflow_error"
CALL_INTERRUPTED = "tool_call_interrupted"
INVALID_OUTPUT = "invalid_output"
RESTORED = "restored_from_backup"


@dataclass(slots=True, eq=False)
class Item:
    """Something that the model showed: text, reasoning, or work by its provider."""

    index: int
    kind: Literal["text", "reasoning", "work"]
    chunks: list[str] = field(default_factory=list)
    whole: bool = False  # text: a tool call began after it; the others: it reached its end
    continues: bool = False
    superseded: bool = False
    forgotten: bool = False
    opaque: Opaque | None = None
    work: ProviderWork | None = None
    citations: tuple[Citation, ...] = ()
    stretch_ends: dict[int, Opaque | None] = field(default_factory=dict)  # by place in the text

    @property
    def text(self) -> str:
        return "".join(self.chunks)

    @property
    def is_answer(self) -> bool:
        return self.kind == "text" and not self.superseded


@dataclass(slots=True, eq=False)
class Run:
    """The latest time that a call was started."""

    worker: str
    repeat: Repeat
    crashed: bool = False  # it was lost with its worker, not to a timeout or an exception
    stopped: bool = False  # provably
    why_lost: str = ""
    probed: bool = False
    absent: bool = False  # a probe found no effect after the run had stopped
    backoff: ToolBackingOff | None = None


@dataclass(slots=True, eq=False)
class Call:
    request: ToolCall
    state: Literal["pending", "running", "waiting", "lost", "deferred", "done"] = "pending"
    result: ToolResult | None = None
    run: Run | None = None
    faults: int = 0  # runs lost to a timeout or an exception
    repeated_in_doubt: bool = False  # a run before the latest may have had an effect
    approved: bool = False
    deferred_to: Answerer | None = None
    server: str | None = None
    forgotten: bool = False
    value: str | None = None  # the whole result as JSON, where that is kept
    progress: str | None = None  # the latest
    wait: WaitFor | None = None  # stays once the wait has ended
    announced: bool = False  # the turn has parked with this wait open
    needs: tuple[Need, ...] = ()  # of its child and that one's descendants
    report: ChildReported | None = None  # the latest
    spot: Spot | None = field(init=False)

    def __post_init__(self) -> None:
        self.spot = spot_of(self.request)

    @property
    def answer(self) -> ChildAnswer | None:
        return self.report.answer if self.report else None

    @property
    def is_model_call(self) -> bool:
        return self.spot is not None and self.spot.kind == "model"

    @property
    def could_have_acted(self) -> bool:
        """Whether, had its turn gone on, it might have had an effect that must not be repeated."""
        if self.state not in ("pending", "lost") or (self.run and self.run.repeat == "idempotent"):
            return False
        return self.spot is None or self.spot.kind not in ("wait", "model")

    @property
    def tool_key(self) -> str:
        """Its tool's name. In a program, each call brings its own tool."""
        return self.spot.key if self.spot else self.request.name

    @property
    def idempotency_key(self) -> str:
        return (self.spot and self.spot.first) or self.id

    @property
    def id(self) -> str:
        return self.request.id


@dataclass(slots=True, frozen=True)
class Finished:
    """A call's result as its program got it. A late one may change the call's, but never this."""

    call: Call
    result: ToolResult
    value: str | None


@dataclass(slots=True)
class ProgramRecord:
    """What a replay needs beside the calls."""

    finished: list[Finished] = field(default_factory=list)  # in the log's order
    drawn: list[tuple[str, str]] = field(default_factory=list)
    spoken: list[str] = field(default_factory=list)
    cut_speech: str = ""  # shown since the last of those, when the turn ended
    progress: str | None = None
    raised: tuple[str, ...] = ()
    reopened: set[str] = field(default_factory=set)
    departed: Departed | None = None
    waivers: dict[str, Waiver] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Step:
    items: list[Item]
    calls: list[Call]
    reason: FinishReason
    cut: tuple[str, ...] = ()
    malformed: dict[str, str] = field(default_factory=dict)
    reminder: str = ""
    misfit: str = ""
    # It may answer a plainer history that later turns do not take over: format 1 records none,
    # and format 2 only one that got a whole answer.
    plainer: bool = False


class Counted(Value):
    """How many tokens the provider has found in a history. 0 where it has not said."""

    latest: int = 0
    after_summary: int = 0  # at the first step since a summary or a trim
    shortened: bool = False  # there has been one

    def after(self, earlier: "Counted") -> "Counted":
        if self.shortened:
            return self
        after_summary = earlier.after_summary or self.latest * earlier.shortened
        return Counted(self.latest or earlier.latest, after_summary, earlier.shortened)


class ErrorEntry(Value):
    attempt: int
    code: str
    message: str
    at: int


@dataclass(slots=True)
class Attempt:
    """The counts that a retry starts afresh."""

    number: int = 1
    started_at: int | None = None
    steps: int = 0
    cut_steps: int = 0
    misfits: int = 0  # typed answers that were rejected
    summary_failed_at: int | None = None  # after how many steps a summary last failed
    summary_overflows: int = 0  # times that a summary's own model was given too much
    crashes: int = 0  # since the last progress
    fallback: int = 0  # which of the agent's models is in use
    faults: int = 0  # of that model, in a row
    refusals: int = 0  # of the content that it was sent, since the last step or trim
    trying: Omissions | None = None  # the plainer history that is on trial
    fault: ModelFailed | None = None  # how the latest model call failed, until that is dealt with
    step: Step | None = None  # what the latest model call gave, if it finished
    backoff: BackingOff | None = None
    down: dict[int, ModelFailed] = field(default_factory=dict)  # models whose last fault may pass
    down_since: int | None = None  # the first such fault since a model last answered
    outages: int = 0  # times since then that the turn has parked for them
    provider_worked: bool = False  # in a model call that has not finished

    @property
    def backoff_until(self) -> int | None:
        return self.backoff.until if self.backoff else None


@dataclass(slots=True, eq=False)
class Turn:
    created: Created
    length: int = 1  # events folded so far
    updated_at: int = 0
    status: Status = "queued"
    ending: Ended | None = None
    abandoned: bool = False
    worker: str | None = None  # who holds it, as far as the log knows
    parked: bool = False
    began: bool = False
    previous: str | None = None
    instructions: str | None = None
    model: str | None = None
    attempt: Attempt = field(default_factory=Attempt)
    items: list[Item] = field(default_factory=list)
    open_item: Item | None = None  # the text or reasoning that can still grow
    draft: list[Item] = field(default_factory=list)  # shown, and in no whole step yet
    carried: int = 0  # how many of those are text from earlier model calls
    draft_chars: int = 0
    most_draft_chars: int = 0
    steps: list[Step] = field(default_factory=list)
    inherited: list[Call] = field(default_factory=list)
    batch: list[Call] = field(default_factory=list)  # what must be answered before the next step
    calls: dict[str, Call] = field(default_factory=dict)
    claimed_at: int = 0  # when the latest worker read the history
    trimmed: Trimmed | None = None
    trimmed_as_of: int = 0  # `claimed_at` of the worker that trimmed
    summaries: list[Summary] = field(default_factory=list)
    counted: Counted = field(default_factory=Counted)
    omitted: list[Omissions] = field(default_factory=list)  # the plainer histories that worked
    plain_steps: int = 0  # how many steps the last of those covered
    refused: bool = False  # its content was refused, and no step has finished since
    deletions: list[Forgotten] = field(default_factory=list)
    forgotten_inputs: set[int] = field(default_factory=set)
    errors: list[ErrorEntry] = field(default_factory=list)
    confided: list[Confided] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    children_usage: dict[str, Usage] = field(default_factory=dict)  # by turn
    children_total: Usage = field(default_factory=Usage)
    program: ProgramRecord = field(default_factory=ProgramRecord)
    concluded: Concluded | None = None
    signals: dict[str, Signalled] = field(default_factory=dict)  # the unused ones, oldest first
    timed_out: set[str] = field(default_factory=set)  # names and tickets whose latest wait ran out
    earlier_active_ms: int = 0

    @property
    def id(self) -> str:
        return self.created.turn_id

    def note(self, code: str, message: str) -> None:
        self.errors.append(ErrorEntry(self.attempt.number, code, message, self.updated_at))

    @property
    def format(self) -> int:
        return self.created.format

    @property
    def output(self) -> str | None:
        """A typed answer, as JSON."""
        return self.concluded.output if self.concluded else None

    @property
    def inbox(self) -> str:
        """Where its mail goes. The turns that answers link share one inbox."""
        return self.created.continues or self.id

    @property
    def total_usage(self) -> Usage:
        return self.usage + self.children_total

    @property
    def waits(self) -> list[tuple[Call, WaitFor]]:
        """Those that are open. If the turn has ended, they are for the one that follows it."""
        return [(call, call.wait) for call in self.batch if call.state == "waiting" and call.wait]

    @property
    def needs(self) -> tuple[Need, ...]:
        """What its waits need from a person: its own questions, and whatever its children need."""
        conversation_id, needs = self.created.conversation_id, list[Need]()
        for call, wait in self.waits:
            needs += call.needs
            if wait.prompt is not None:
                question = (wait.signal, wait.prompt, wait.from_user)
                needs.append(Need("question", self.id, conversation_id, *question, call.id))
        return tuple(needs)

    @property
    def is_asking(self) -> bool:
        """Whether it is parked until a person acts."""
        return self.parked and bool(self.needs)

    @property
    def handover(self) -> Handover | None:
        if not self.open_calls:
            return None
        calls = tuple(
            HandedCall(call.request, call.wait, call.approved, call.server, call.needs)
            for call in self.batch
            if call.state in ("waiting", "pending") and not call.forgotten
        )
        return Handover(calls, tuple(self.signals.values())) if calls or self.signals else None

    @property
    def resumable(self) -> bool:
        return self.status == "failed" and not self.abandoned

    @property
    def is_held(self) -> bool:
        """It came back in a backup, and waits for someone with `resolve`."""
        failure = self.ending.failure if self.ending and self.resumable else None
        return failure is not None and failure.code == RESTORED

    @property
    def filtered(self) -> bool:
        """The provider's content filter stopped its last answer."""
        return bool(self.steps) and self.steps[-1].reason == "content_filter"

    @property
    def too_long(self) -> bool:
        """It failed because no trim could make it fit the context window."""
        failure = self.ending and self.ending.failure
        return bool(failure and failure.code == CONTEXT_OVERFLOW)

    @property
    def output_text(self) -> str:
        return "".join(item.text for item in self.items if item.is_answer)

    @property
    def active_ms(self) -> int:
        """Time spent in attempts, up to the latest event that tells the time."""
        started_at = self.attempt.started_at
        running_ms = 0 if started_at is None else max(0, self.updated_at - started_at)
        return self.earlier_active_ms + running_ms

    @property
    def open_calls(self) -> tuple[OpenCall, ...]:
        return tuple(
            OpenCall(call.request, call.deferred_to, call.server)
            for call in self.batch
            if call.state == "deferred" and call.deferred_to and not call.forgotten
        )

    @property
    def unknown_calls(self) -> list[Call]:
        """The calls that a retry must resolve."""
        if not (self.resumable and self.ending and self.ending.failure):
            return []
        if departed := self.program.departed:
            return [self.calls.get(call.id) or Call(call) for call in departed.effects]
        if self.is_held:
            return [call for call in self.batch if call.could_have_acted]
        lost = [call for call in self.batch if call.state == "lost"]
        if self.ending.failure.code == OUTCOME_UNKNOWN:
            return lost
        # It failed for another reason, before the calls that can heal had their chance.
        return [call for call in lost if call.run and call.run.repeat == "never"]
