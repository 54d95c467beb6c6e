"""The tool calls of one turn in a chat. A closed card cannot reopen, so a rerun gets a new one."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from outlast.core.messages import Approval, Outcome, ToolCall
from outlast.core.state import Call
from outlast.protocols.bodies import Json
from outlast.protocols.view import Card, describe

_Shown = Outcome | Literal["waiting"]
_PAST_TENSE: dict[_Shown, str] = {
    "ok": "Ran {}",
    "error": "{} failed",
    "unknown": "Whether {} took effect is unknown",
    "skipped": "Skipped {}",
    "denied": "{} was denied",
    "waiting": "{} is still waiting",
}
_INTERRUPTED = "It was interrupted, and may or may not have taken effect."
_MAY_HAVE_BEEN_ALLOWED = "It may have been allowed after the backup was taken."
_STILL_WAITS = "Its wait goes on when the turn does."

# Without these VS Code offers to allow the tool for the whole session, which no answer does.
_OPTIONS = [
    {"id": "allow", "label": "Allow", "kind": "approve"},
    {"id": "skip", "label": "Skip", "kind": "deny"},
]


class Cards:
    def __init__(self) -> None:
        self.asking: str | None = None  # the call that waits for a confirmation
        self._counts: Counter[str] = Counter()  # of each call's cards
        self._open: dict[str, str] = {}  # tool names, by call
        self._outcomes: dict[str, _Shown] = {}
        self._waiting: set[str] = set()

    def ask(self, call: ToolCall) -> Iterator[Json]:
        if self.asking is None:
            self.asking = call.id
            yield from self._add(
                call,
                confirmationTitle="Run this tool?",
                # With a plain message VS Code hides the input, and nobody should approve blind.
                invocationMessage={"markdown": _fenced(f"{call.name} {call.arguments}")},
                options=_OPTIONS,
            )

    def call_asked_by(self, card_id: str) -> str | None:
        return self.asking if self.asking and self._card_id(self.asking) == card_id else None

    def stop_asking(self, *, may_have_run: bool) -> Iterator[Json]:
        """As a turn fails. Clients take an open card for skipped, so a retry needs a new one."""
        if self.asking and may_have_run:
            yield self._complete(self.asking, "unknown", _MAY_HAVE_BEEN_ALLOWED)
        elif self.asking:
            del self._open[self.asking]
            self.asking = None

    def confirm(self, answer: Approval) -> Iterator[Json]:
        if self.asking != answer.call_id:
            return
        self.asking = None
        action = {"type": "chat/toolCallConfirmed", "toolCallId": self._card_id(answer.call_id)}
        if answer.approved:
            yield {**action, "approved": True, "confirmed": "user-action"}
            return
        del self._open[answer.call_id]
        self._outcomes[answer.call_id] = "denied"
        why = {"reasonMessage": answer.reason} if answer.reason else {}
        yield {**action, "approved": False, "reason": "denied", **why}

    def start(self, card: Card) -> Iterator[Json]:
        """One that already has its result waits for `finish`, which may have nothing new to say."""
        if not (isinstance(card.source, Call) and card.source.result):
            yield from self._run(card)

    def finish(self, card: Card) -> Iterator[Json]:
        call_id, result = card.request.id, card.result
        if result and (call_id in self._open or self._outcomes.get(call_id) != result.outcome):
            yield from self._run(card)
            yield self._complete(call_id, result.outcome, result.output)

    def update(self, card: Card) -> Iterator[Json]:
        text = describe(card.wait, card.needs) if card.wait else card.progress
        if card.wait:
            self._waiting.add(card.request.id)
        yield {
            "type": "chat/toolCallContentChanged",
            "toolCallId": self._card_id(card.request.id),
            "content": [{"type": "text", "text": text}],
        }

    def settle(self, calls: Iterable[Call]) -> Iterator[Json]:
        """Closes the card that asked, if the next turn began with a result for its call."""
        for call in calls:
            if call.result and call.id in self._open:
                yield self._complete(call.id, call.result.outcome, call.result.output)

    def give_up(self, *, keep_waits: bool = False) -> Iterator[Json]:
        """Clients would mark what still runs at a turn's end as skipped, which it was not."""
        for call_id in [each for each in self._open if each != self.asking]:
            if call_id not in self._waiting:
                yield self._complete(call_id, "unknown", _INTERRUPTED)
            elif not keep_waits:
                yield self._complete(call_id, "waiting", _STILL_WAITS)

    def _run(self, card: Card) -> Iterator[Json]:
        if card.request.id not in self._open:
            approved = isinstance(card.source, Call) and card.source.approved
            yield from self._add(
                card.request, confirmed="user-action" if approved else "not-needed"
            )

    def _add(self, call: ToolCall, **confirmation: object) -> Iterator[Json]:
        self._counts[call.id] += 1
        self._open[call.id] = call.name
        card = {"toolCallId": self._card_id(call.id)}
        yield {
            "type": "chat/toolCallStart",
            **card,
            "toolName": call.name,
            "displayName": call.name,
        }
        yield {
            "type": "chat/toolCallReady",
            **card,
            "invocationMessage": f"Running {call.name}",
            "toolInput": call.arguments,
            **confirmation,
        }

    def _complete(self, call_id: str, outcome: _Shown, output: str) -> Json:
        self._outcomes[call_id] = outcome
        self._waiting.discard(call_id)
        if self.asking == call_id:
            self.asking = None
        result = {
            "success": outcome == "ok",
            "pastTenseMessage": _PAST_TENSE[outcome].format(self._open.pop(call_id)),
            "content": [{"type": "text", "text": output}],
            **({} if outcome == "ok" else {"error": {"message": output, "code": outcome}}),
        }
        card_id = self._card_id(call_id)
        return {"type": "chat/toolCallComplete", "toolCallId": card_id, "result": result}

    def _card_id(self, call_id: str) -> str:
        count = self._counts[call_id]
        return call_id if count == 1 else f"{call_id}-{count}"


def _fenced(text: str) -> str:
    """The fence is longer than any in the text, so a model's arguments stay text."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text}\n{fence}"
