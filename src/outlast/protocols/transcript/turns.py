"""One turn in a transcript: what was said, then its output, calls and errors as they came."""

from collections.abc import Iterable, Iterator

import msgspec

from outlast.core.advice import without_advice
from outlast.core.batch import can_continue, is_request
from outlast.core.events import Created, Ended, Event
from outlast.core.messages import Approval, File, Image, Prompt, Reply, Text
from outlast.core.parts import Usage
from outlast.core.state import Call, Item
from outlast.protocols.bodies import Json
from outlast.protocols.view import (
    Card,
    Change,
    Part,
    View,
    child_json,
    joined,
    resumable,
    wait_json,
    waits_json,
)
from outlast.protocols.view import changes as ch
from outlast.store import TurnRecord


class TurnView:
    """With `confides`, it also holds private calls, and what exceptions said."""

    def __init__(self, created: Created, *, confides: bool = False) -> None:
        self._confides = confides
        # A call has one card here, however often it runs. A number is a place in the turn's errors.
        self._order: list[Part | Card | Call | int] = []
        self._answered = {each.call_id for each in created.input if isinstance(each, Approval)}
        self._json: Json | None = None
        self._view = View(show=self._show, reveals=confides)
        self._view.read(created)
        self.turn, self._hindsight = self._view.turn, self._view.hindsight

    def read(self, events: Iterable[Event]) -> None:
        self._json = None
        for event in events:
            self._view.read(event)

    def _show(self, change: Change) -> None:
        """Only the order is taken from the changes. All else is described as it stands."""
        match change:
            case ch.PartOpened(entry) | ch.CardOpened(Card(source=Item()) as entry):
                self._order.append(entry)
            case ch.CallsPlanned(calls):
                self._order += calls
            case ch.TroubleNoted(place):
                self._order.append(place)

    def as_json(self) -> Json:
        """The same object until more is read, so that comparing turns at rest costs nothing."""
        if self._json is None:
            self._json = self._describe()
        return self._json

    def _describe(self) -> Json:
        turn, created, ending = self.turn, self.turn.created, self.turn.ending
        checkpointed = any(each.kind == "checkpoint" for each in created.follow_ups)
        return {
            "id": turn.id,
            "agent": created.agent,
            "by": created.by,
            "acts_for": created.caller.label,
            "at": created.at,
            "status": turn.status,
            "attempt": turn.attempt.number,
            "resumable": resumable(turn),
            "held": turn.is_held,
            "ending": ending and _ending(ending),
            "abandoned_by": self._hindsight.abandoned_by,
            "waiting_until": turn.attempt.backoff_until,
            "unknown_calls": [self._unknown(call) for call in turn.unknown_calls],
            "waits": waits_json(turn),
            "parked": turn.parked,
            "progress": turn.program.progress,
            "messages": list(self._messages()),
            "parts": self._parts(),
            "confided": msgspec.to_builtins(turn.confided) if self._confides else [],
            "usage": msgspec.structs.asdict(turn.usage),
            "total_usage": msgspec.structs.asdict(turn.total_usage),
            "active_ms": turn.active_ms,
            "checkpoint": checkpointed and ending is not None and not turn.resumable,
            "timeline": msgspec.to_builtins(self._view.timeline.attempts),
        }

    def _messages(self) -> Iterator[Json]:
        for place, given in enumerate(self.turn.created.input):
            if isinstance(given, Prompt | Reply) and place not in self.turn.forgotten_inputs:
                text = "\n\n".join(part.text for part in given.content if isinstance(part, Text))
                files = [_name(part) for part in given.content if isinstance(part, Image | File)]
                if text or files:
                    role = given.role if isinstance(given, Prompt) else "assistant"
                    yield {"role": role, "text": text, "attachments": files}

    def _parts(self) -> list[Json]:
        parts: list[Json] = []
        texts, drafted = joined(self._view.sheet.entries), set(self.turn.draft)
        for each in self._order:
            match each:
                case int():
                    self._add_error(parts, each)
                case Call(forgotten=False):
                    parts.append(self._call(each))
                case Card(source=Item(forgotten=False) as item):
                    parts.append(_work(item, each, in_open_step=item in drafted))
                case Part() if each in texts and each.source.chunks:
                    parts.append(_text(texts[each]))
        return parts

    def _add_error(self, parts: list[Json], place: int) -> None:
        turn, error = self.turn, self.turn.errors[place]
        if turn.status == "failed" and place == len(turn.errors) - 1:
            return  # it is the turn's ending
        cause = without_advice(error.message)
        shown = {"type": "error", "message": cause, "attempt": error.attempt}
        shown["fate"] = self._hindsight.fates.get(place)
        if parts and shown.items() <= parts[-1].items():
            parts[-1]["times"] += 1
        else:
            parts.append({"key": f"error{place}", **shown, "times": 1})

    def _call(self, call: Call) -> Json:
        run = self._view.timeline.runs.get(call.id)
        wait = call.wait if call.state == "waiting" else None
        return {
            "key": call.id,
            "type": "tool",
            "name": call.request.name,
            "server": call.server,
            "arguments": call.request.arguments,
            "state": call.result.outcome if call.result else call.state,
            "output": call.result and call.result.output,
            "waits_for": call.deferred_to if call.state == "deferred" else None,
            "approved": call.approved,
            "answered_by": self.turn.created.by if call.id in self._answered else None,
            "runs": self._hindsight.runs[call.id],
            "decisions": list(self._hindsight.decisions.get(call.id, ())),
            "progress": call.progress if call.state == "running" else None,
            "wait": wait and wait_json(wait, call.needs, call.id, call.request.name),
            "child": child_json(call.wait.child) if call.wait and call.wait.child else None,
            "took_ms": run.end - run.start if run and run.end is not None else None,
        }

    def _unknown(self, call: Call) -> Json:
        return {
            "key": call.id,
            "name": call.request.name,
            "server": call.server,
            "arguments": call.request.arguments,
            "choices": self._choices(call),
        }

    def _choices(self, call: Call) -> list[str]:
        if self.turn.program.departed:
            return ["leave", "waive", "result"]
        if is_request(call):
            return ["ask_again", "result"]
        return ["continue" if can_continue(call) else "failed", "rerun", "result"]


def unreadable(record: TurnRecord, why: str) -> Json:
    """Stands in for a turn that a newer release has stored."""
    error = {"key": "error0", "type": "error", "message": why, "attempt": 1}
    return {
        "id": record.id,
        "agent": record.agent,
        "by": record.owner,
        "at": record.created_at,
        "status": record.status,
        "attempt": 1,
        "resumable": False,
        "ending": {"at": record.created_at, "status": "completed"},  # or the page would wait on it
        "waiting_until": None,
        "held": False,
        "unknown_calls": [],
        "waits": [],
        "parked": False,
        "messages": [],
        "parts": [{**error, "fate": None, "times": 1}],
        "confided": [],
        "usage": msgspec.structs.asdict(Usage()),
        "total_usage": msgspec.structs.asdict(Usage()),
        "active_ms": 0,
        "checkpoint": False,
        "timeline": [],
    }


def _ending(ending: Ended) -> Json:
    described: Json = msgspec.to_builtins(ending)
    if ending.failure:
        described["failure"]["message"] = without_advice(ending.failure.message)
    return described


def _work(item: Item, card: Card, *, in_open_step: bool) -> Json:
    running = card.status == "in_progress" and in_open_step
    return {
        "key": f"item{item.index}",
        "type": "tool",
        "name": card.request.name,
        "server": "provider",
        "arguments": card.request.arguments,
        "state": card.result.outcome if card.result else "running" if running else "unknown",
        "output": card.result and card.result.output,
        "decisions": [],
    }


def _text(parts: list[Part]) -> Json:
    first = parts[0]
    cited = dict.fromkeys((each.url, each.title) for part in parts for each in part.citations)
    return {
        "key": f"item{first.source.index}",
        "type": first.source.kind,
        "text": "".join(part.text for part in parts),
        "superseded": first.taken_back,
        "sources": [{"url": url, "title": title} for url, title in cited],
    }


def _name(attachment: Image | File) -> str:
    return "Image" if isinstance(attachment, Image) else attachment.filename or "File"
