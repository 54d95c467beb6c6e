"""A conversation's view as a chat's actions. They come out the same, live or read afterwards."""

from collections.abc import Iterable, Sequence
from typing import assert_never

from outlast.core.batch import is_request
from outlast.core.events import Created, Ended, Event, IncompleteReason
from outlast.core.messages import Approval, Prompt, Text
from outlast.core.parts import Usage
from outlast.core.refusals import Refusal
from outlast.core.retries import choices
from outlast.core.state import OUTCOME_UNKNOWN, Turn
from outlast.core.waits import WaitFor
from outlast.protocols.ahp.cards import Cards
from outlast.protocols.ahp.memos import TurnMemo
from outlast.protocols.ahp.questions import Questions
from outlast.protocols.ahp.sessions import timestamp
from outlast.protocols.bodies import Json
from outlast.protocols.view import Change, Part, View, approvals, describe, resumable
from outlast.protocols.view import changes as ch

_SUPERSEDED = "The model was interrupted, and the text above is no longer part of its answer."
_ATTACHMENTS = "The agent was given the text of your message, but not its attachments."
_TRY_AGAIN_CONTINUES = (
    "Try Again goes on without knowing: the tool is not run again, and the model is told that "
    "its outcome is unknown. The other two choices are on the host's chat page."
)
_TRY_AGAIN_ASKS = "Try Again makes the request again, and runs nothing until that is answered."
_TRY_AGAIN_IS_REFUSED = (
    "Try Again cannot decide that for a workflow's step. Choose on the host's chat page, or with "
    "`outlast responses retry`."
)
_TRY_AGAIN_REPLAYS = (
    "Try Again only replays the code that is deployed now. Calls are resolved on the host's chat "
    "page, or with `outlast responses retry`."
)
_INCOMPLETE: dict[IncompleteReason | None, str] = {
    "max_output_tokens": "The answer was cut short by the limit on output tokens.",
    "content_filter": "The answer was cut short by the provider's content filter.",
    "max_steps": "The turn stopped at the agent's limit on steps.",
    "token_budget": "The turn stopped at its token budget.",
}


class Transcript:
    """It keeps the latest turn, and no more than the ids of earlier ones."""

    def __init__(self) -> None:
        self.turn: Turn | None = None  # None also while the latest cannot be read
        self.last_id: str | None = None  # of the latest stored turn
        self.turn_ids: set[str] = set()
        self.names: set[str] = set()  # the ids that clients know turns and messages by
        self.latest_id = ""  # the chat's name for its latest turn
        self.active_id: str | None = None  # the same, while that is under way
        self.questions = Questions()
        self._view = View(self._grow, self._show)
        self._actions: list[Json] = []
        self._duration_ms = 0  # of the latest turn, up to its latest ending
        self._active_since = 0
        self._cards = Cards()
        self._growing: Part | None = None  # while its part is the last one
        self._part_id = ""

    def call_to_confirm(self, card_id: str) -> str | None:
        return self._cards.call_asked_by(card_id) if self.active_id else None

    def position_in(self, turn_id: str) -> int:
        return self.turn.length if self.turn and self.turn.id == turn_id else 0

    def read(self, turn_id: str, position: int, events: Sequence[Event]) -> list[Json]:
        """The actions for events at `position` in a log. What was read before is passed over."""
        for event in events[self.position_in(turn_id) - position :]:
            self._view.read(event)
        return self._take()

    def pass_over(self, turn_id: str, at: int, refusal: Refusal) -> list[Json]:
        """The actions for a turn that this release cannot read."""
        if self.last_id != turn_id:
            self._start(turn_id, at, {"text": "", "origin": {"kind": "user"}})
            self._view = View(self._grow, self._show)
        if self.active_id:
            self._close("chat/error", at, part=_error(refusal.code, refusal.message))
        self.turn, self.last_id = None, turn_id
        self.turn_ids.add(turn_id)
        return self._take()

    def _grow(self, part: Part, text: str) -> None:
        if self._growing is not part:
            self._part_id = f"{self._view.turn.id}-{self._view.turn.length}"
            kind = "markdown" if part.is_text else "reasoning"
            self._act("chat/responsePart", part={"kind": kind, "id": self._part_id, "content": ""})
            self._growing = part
        kind = "chat/delta" if part.is_text else "chat/reasoning"
        self._actions.append(
            {"type": kind, "partId": self._part_id, "content": text, "turnId": self.latest_id}
        )

    def _show(self, change: Change) -> None:
        turn, cards = self._view.turn, self._cards
        match change:
            case ch.TurnOpened(continues):
                self._open(turn, continues)
            case ch.TakenBack(parts):
                if any(part.is_text for part in parts):
                    self._notice(_SUPERSEDED)
            case ch.UsageGrew(linked):
                self._act("chat/usage", usage=_usage(linked, turn.model))
            case ch.CallsPlanned(calls):
                self._add(cards.settle(calls))
            case ch.CardOpened(card):
                self._add(cards.start(card))
            case ch.CardProgressed(card):
                self._add(cards.update(card))
            case ch.CardWaits(card):
                self._add(cards.update(card))
                self._add(self.questions.update(turn, card))
            case ch.BackedOff(until):
                if (backoff := turn.attempt.backoff) and backoff.outage:
                    self._notice(f"The provider is down. {describe(WaitFor(until=until))}.")
            case ch.Progressed(text):
                self._notice(text)
            case ch.CardClosed(card) | ch.CardRevised(card):
                self._add(self.questions.update(turn, card))
                self._add(cards.finish(card))
            case ch.AttemptEnded(ending):
                self._end(turn, ending)
            case ch.Reopened(revised):
                self.active_id, self._active_since = self.latest_id, turn.updated_at
                self._act("chat/turnResume")
                for card in revised:
                    self._add(cards.finish(card))
            case ch.PartOpened() | ch.PartClosed() | ch.InputNeeded():
                pass  # a part is added with its first text, and a request at the ending
            case ch.Started() | ch.MadeFinal() | ch.TroubleNoted() | ch.PartCited():
                pass  # a chat has no place for these
            case _:
                assert_never(change)

    def _open(self, turn: Turn, continues: bool) -> None:
        created = turn.created
        self.turn, self.last_id = turn, turn.id
        self.turn_ids.add(turn.id)
        if continues:
            for answer in created.input:
                if isinstance(answer, Approval):
                    self._add(self._cards.confirm(answer))
            return
        memo = TurnMemo.read(created.options.protocol)
        queued = {"queuedMessageId": memo.message_id} if memo.message_id else {}
        self._start(memo.turn_id or turn.id, created.at, message_of(created), **queued)
        self.names.update(queued.values())
        if memo.extras and memo.extras.get("attachments"):
            self._notice(_ATTACHMENTS)

    def _start(self, name: str, at: int, message: Json, **fields: object) -> None:
        if self.active_id:  # the new message came instead of an answer
            self._close("chat/turnCancelled", at)
        self.latest_id = self.active_id = name
        self._duration_ms, self._active_since, self._cards = 0, at, Cards()
        self.names.add(name)
        self._act("chat/turnStarted", startedAt=timestamp(at), message=message, **fields)

    def _end(self, turn: Turn, ending: Ended) -> None:
        if ending.failure:
            message = ending.failure.message
            if turn.unknown_calls or ending.failure.code == OUTCOME_UNKNOWN:
                message = f"{message} {_what_try_again_does(turn)}"
            part = {**_error(ending.failure.code, message), "resumable": resumable(turn)}
            self._add(self._cards.stop_asking(may_have_run=turn.is_held))
            self._close("chat/error", ending.at, part=part)
        elif ending.status == "cancelled":
            self._close("chat/turnCancelled", ending.at)
        elif message := _INCOMPLETE.get(ending.reason, ""):
            part = _error(str(ending.reason), f"{message} Send a message to go on.")
            self._close("chat/error", ending.at, part=part)
        elif asked := approvals(turn):
            self._add(self._cards.give_up(keep_waits=True))
            # One at a time: an answer starts a turn, and the next has to wait for its end.
            self._add(self._cards.ask(asked[0]))
        else:
            for left in turn.open_calls:
                self._notice(f"The app that sent this message is to run {left.call.name}.")
            self._close("chat/turnComplete", ending.at)

    def _close(self, kind: str, at: int, **fields: object) -> None:
        self._add(self._cards.give_up())
        self._add(self.questions.close_all())
        self.active_id = None
        # Not the time that it lay failed. Clients work `modifiedAt` out as the start plus this, so
        # that falls behind the clock, but never goes back.
        self._duration_ms += max(0, at - self._active_since)
        self._act(kind, duration=self._duration_ms, **fields)

    def _notice(self, text: str) -> None:
        self._act("chat/responsePart", part={"kind": "systemNotification", "content": text})

    def _act(self, kind: str, **fields: object) -> None:
        self._add([{"type": kind, **fields}])

    def _add(self, actions: Iterable[Json]) -> None:
        for action in actions:
            self._growing = None
            self._actions.append({**action, "turnId": self.latest_id})

    def _take(self) -> list[Json]:
        actions, self._actions = self._actions, []
        return actions


def _what_try_again_does(turn: Turn) -> str:
    if turn.program.departed:
        return _TRY_AGAIN_REPLAYS
    if turn.unknown_calls and all(map(is_request, turn.unknown_calls)):
        return _TRY_AGAIN_ASKS
    can_go_on = all("continue" in choices(turn, call) for call in turn.unknown_calls)
    return _TRY_AGAIN_CONTINUES if can_go_on else _TRY_AGAIN_IS_REFUSED


def message_of(created: Created) -> Json:
    """Where the input is a whole history, the last thing that the user said in it."""
    said = [each for each in created.input if isinstance(each, Prompt) and each.role == "user"]
    parts = said[-1].content if said else ()
    text = "\n\n".join(part.text if isinstance(part, Text) else "[attachment]" for part in parts)
    extras = TurnMemo.read(created.options.protocol).extras or {}
    return {**extras, "text": text, "origin": {"kind": "user"}}


def _error(code: str, message: str) -> Json:
    return {"kind": "error", "error": {"errorType": code, "message": message}}


def _usage(usage: Usage, model: str | None) -> Json:
    return {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "cacheReadTokens": usage.cached_tokens,
        "model": model or "",
    }
