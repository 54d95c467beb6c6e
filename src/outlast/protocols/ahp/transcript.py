"""A conversation's logs as a chat's actions. They come out the same, live or read afterwards.

A turn that asks for an approval and the turn that brings the answer are shown as one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from outlast.core import events as ev
from outlast.core.fold import apply, fold
from outlast.core.messages import Approval, Prompt, Text
from outlast.core.parts import Usage
from outlast.core.state import OUTCOME_UNKNOWN, Turn
from outlast.protocols.ahp.cards import Cards
from outlast.protocols.ahp.memos import TurnMemo
from outlast.protocols.ahp.sessions import timestamp
from outlast.protocols.bodies import Json

_SUPERSEDED = "The model was interrupted, and the text above is no longer part of its answer."
_ATTACHMENTS = "The agent was given the text of your message, but not its attachments."
_TRY_AGAIN_CONTINUES = (
    "Try Again goes on without knowing: the tool is not run again, and the model is told that "
    "its outcome is unknown. The other two choices are on the host's chat page."
)
_INCOMPLETE: dict[ev.IncompleteReason | None, str] = {
    "max_output_tokens": "The answer was cut short by the limit on output tokens.",
    "content_filter": "The answer was cut short by the provider's content filter.",
    "max_steps": "The turn stopped at the agent's limit on steps.",
    "token_budget": "The turn stopped at its token budget.",
}
_GROWTH = {"markdown": "chat/delta", "reasoning": "chat/reasoning"}


@dataclass(slots=True)
class _Shown:
    """The chat's latest turn."""

    id: str
    started_at: int
    active: bool = True
    usage: Usage = field(default_factory=Usage)
    cards: Cards = field(default_factory=Cards)


class Transcript:
    """It keeps the latest turn, and no more than the ids of earlier ones."""

    def __init__(self) -> None:
        self.turn: Turn | None = None
        self.turn_ids: list[str] = []
        self.names: set[str] = set()  # the ids that clients know turns and messages by
        self._shown = _Shown("", 0, active=False)
        self._growing: int | None = None  # the item whose part is the last one
        self._part_id = ""

    @property
    def latest_id(self) -> str:
        return self._shown.id

    @property
    def active_id(self) -> str | None:
        return self._shown.id if self._shown.active else None

    def awaits_confirmation(self, call_id: str) -> bool:
        return self._shown.active and self._shown.cards.asking == call_id

    def leads_to(self, logs: Sequence[Sequence[ev.Event]]) -> bool:
        """False once a turn that was shown has been deleted."""
        return [_created(log).turn_id for log in logs[: len(self.turn_ids)]] == self.turn_ids

    def catch_up(self, logs: Sequence[Sequence[ev.Event]]) -> list[Json]:
        """The actions for what is new in the logs of all the conversation's turns."""
        actions: list[Json] = []
        for log in logs[max(0, len(self.turn_ids) - 1) :]:
            created = _created(log)
            if not (self.turn and self.turn.id == created.turn_id):
                actions += self._begin(created)
            actions += self.read(created.turn_id, 0, log)
        return actions

    def read(self, turn_id: str, position: int, events: Sequence[ev.Event]) -> list[Json]:
        """The actions for events at `position` in a log. What was read before is passed over."""
        turn = self.turn
        if turn is None or turn.id != turn_id:
            return []
        actions: list[Json] = []
        for event in events[turn.length - position :]:
            had_ended = turn.ending is not None
            apply(turn, event)
            if not had_ended or isinstance(event, ev.Retried):
                actions += self._own(self._show(turn, event))
        return actions

    def _own(self, actions: Iterator[Json]) -> Iterator[Json]:
        for action in actions:
            if action["type"] not in _GROWTH.values():
                self._growing = None
            yield {**action, "turnId": self._shown.id}

    def _begin(self, created: ev.Created) -> Iterator[Json]:
        self.turn, self._growing = fold([created]), None
        self.turn_ids.append(created.turn_id)
        if self._shown.active and not has_message(created):
            for answer in created.input:
                if isinstance(answer, Approval):
                    yield from self._own(self._shown.cards.confirm(answer))
            return
        if self._shown.active:  # the new message came instead of an answer
            yield from self._own(self._close("chat/turnCancelled", created.at))
        memo = TurnMemo.read(created.options.protocol)
        self._shown = _Shown(memo.turn_id or created.turn_id, created.at)
        self.names.update(filter(None, (self._shown.id, memo.message_id)))
        yield {
            "type": "chat/turnStarted",
            "turnId": self._shown.id,
            "startedAt": timestamp(created.at),
            "message": message_of(created),
            **({"queuedMessageId": memo.message_id} if memo.message_id else {}),
        }
        if memo.extras and memo.extras.get("attachments"):
            yield from self._own(_notice(_ATTACHMENTS))

    def _show(self, turn: Turn, event: ev.Event) -> Iterator[Json]:
        shown = self._shown
        match event:
            case ev.TextShown():
                yield from self._grow(turn, "markdown", event.item, event.text)
            case ev.ReasoningShown():
                yield from self._grow(turn, "reasoning", event.item, event.text)
            case ev.Superseded():
                if any(turn.items[index].kind == "text" for index in event.items):
                    yield from _notice(_SUPERSEDED)
            case ev.ProviderWorked():
                yield from shown.cards.show_work(f"{turn.id}-work-{event.item}", event.work)
            case ev.ModelFinished() | ev.ModelFailed() if event.usage != Usage():
                shown.usage += event.usage
                yield {"type": "chat/usage", "usage": _usage(shown.usage, turn.model)}
            case ev.ToolStarted():
                yield from shown.cards.start(turn.calls[event.call_id])
            case ev.ToolFinished() | ev.ToolFinishedLate():
                yield from shown.cards.finish(turn.calls[event.result.call_id])
            case ev.Began():
                yield from shown.cards.finish_shown(turn.inherited)
            case ev.Retried():
                shown.active = True
                yield {"type": "chat/turnResume"}
                yield from shown.cards.finish_shown(turn.batch)  # by results that came late
            case ev.Ended():
                yield from self._end(turn, event)

    def _grow(self, turn: Turn, kind: str, item: int, text: str) -> Iterator[Json]:
        if self._growing != item:
            self._part_id = f"{turn.id}-{turn.length}"
            part = {"kind": kind, "id": self._part_id, "content": ""}
            yield {"type": "chat/responsePart", "part": part}
            self._growing = item
        yield {"type": _GROWTH[kind], "partId": self._part_id, "content": text}

    def _end(self, turn: Turn, ending: ev.Ended) -> Iterator[Json]:
        cards = self._shown.cards
        yield from cards.give_up()
        if ending.failure:
            message = ending.failure.message
            if turn.unknown_calls or ending.failure.code == OUTCOME_UNKNOWN:
                message = f"{message} {_TRY_AGAIN_CONTINUES}"
            part = {**_error(ending.failure.code, message), "resumable": True}
            yield from self._close("chat/error", ending.at, part=part)
        elif ending.status == "cancelled":
            yield from self._close("chat/turnCancelled", ending.at)
        elif message := _INCOMPLETE.get(ending.reason, ""):
            part = _error(str(ending.reason), f"{message} Send a message to go on.")
            yield from self._close("chat/error", ending.at, part=part)
        elif approvals := [left for left in turn.open_calls if left.to == "approver"]:
            # One at a time: an answer starts a turn, and the next has to wait for its end.
            yield from cards.ask(approvals[0].call)
        else:
            for left in turn.open_calls:
                yield from _notice(f"The app that sent this message is to run {left.call.name}.")
            yield from self._close("chat/turnComplete", ending.at)

    def _close(self, kind: str, at: int, **fields: object) -> Iterator[Json]:
        self._shown.active = False
        yield {"type": kind, "duration": max(0, at - self._shown.started_at), **fields}


def has_message(created: ev.Created) -> bool:
    return any(isinstance(each, Prompt) for each in created.input)


def message_of(created: ev.Created) -> Json:
    """Where the input is a whole history, the last thing that the user said in it."""
    said = [each for each in created.input if isinstance(each, Prompt) and each.role == "user"]
    parts = said[-1].content if said else ()
    text = "\n\n".join(part.text if isinstance(part, Text) else "[attachment]" for part in parts)
    extras = TurnMemo.read(created.options.protocol).extras or {}
    return {**extras, "text": text, "origin": {"kind": "user"}}


def _created(log: Sequence[ev.Event]) -> ev.Created:
    assert isinstance(log[0], ev.Created)
    return log[0]


def _notice(text: str) -> Iterator[Json]:
    yield {"type": "chat/responsePart", "part": {"kind": "systemNotification", "content": text}}


def _error(code: str, message: str) -> Json:
    return {"kind": "error", "error": {"errorType": code, "message": message}}


def _usage(usage: Usage, model: str | None) -> Json:
    return {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "cacheReadTokens": usage.cached_tokens,
        "model": model or "",
    }
