"""How a turn looks: its answer on stdout; its tools, troubles and ending on stderr."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from outlast.cli.output import say, write, write_json
from outlast.cli.session import Session
from outlast.client import ClientError, Notice, Response, Superseded, Text, ToolCall, Update
from outlast.client.reading import notice_of
from outlast.client.wire import OpenWait

PREVIEW_CHARACTERS = 200


class Screen:
    """A terminal gets text as it comes. A script gets it once, when nothing can supersede it."""

    def __init__(self, as_json: bool, *, shows_questions: bool = True) -> None:
        self._shows_questions = shows_questions  # not if they are about to be asked
        self.live = sys.stdout.isatty() and not as_json
        self._as_json = as_json
        self._text = ""
        self._mid_line = False

    def show(self, update: Update) -> None:
        if isinstance(update, Text):
            self._text = update.text
            if not self._as_json:
                self._mid_line = not update.text.endswith("\n")
                write(update.text)
        elif self._shows_questions or not (
            isinstance(update, Notice) and update.kind == "question"
        ):
            self._end_line()
            say(self._describe(update), dim=not isinstance(update, Superseded))

    def finish(self, response: Response) -> None:
        if self._as_json and (response.raw or self._text):  # else the server never spoke of it
            write_json(as_json(response, self._text))
        if self.live or response.ended:  # in a file, what is resumed continues the same line
            self._end_line()

    def _end_line(self) -> None:
        if self._mid_line:
            write("\n")
            self._mid_line = False

    def _describe(self, update: Superseded | ToolCall | Notice) -> str:
        match update:
            case Superseded(characters, reset):
                cause = "The server recovered and reset its output" if reset else "Asked again"
                which = "shown above" if self.live else "received"
                return f"[{cause}: the last {characters} characters {which} are superseded.]"
            case ToolCall(name, arguments, "started"):
                return _preview(f"> {call_line(name, arguments)}")
            case ToolCall(name, _, status, result):
                return _preview(f"< {name} {status}{': ' if result else ''}{result}")
        assert isinstance(update, Notice)
        return f"[{one_line(update.message)}]"


def as_json(response: Response, streamed: str = "") -> dict[str, object]:
    known = {"id": response.id, "status": response.status}
    return {**known, **response.raw, "output_text": response.output_text or streamed}


def summary(response: Response) -> str:
    reason = _reason(response)
    return one_line(f"{response.id}: {response.status}" + (f" ({reason})" if reason else ""))


def _reason(response: Response) -> object:
    """The standard fields hold only the nearest code or reason that SDKs know."""
    notes, details = response.outlast, response.incomplete_details
    if error := response.error:
        exact = notes.errors[::-1] if notes else ()
        return next((each for each in exact if each.message == error.message), error)
    return (notes and notes.incomplete_reason) or (details and details.reason)


def suggest_next(session: Session, response: Response) -> None:
    """Name the commands that move a stuck turn on, after what its exceptions said."""
    _show_exceptions(session, response)
    for wait in response.waits:
        if wait.signal:
            suggest_answer(session, response.id, wait)
        for turn_id in dict.fromkeys(need.response_id for need in wait.needs):
            session.suggest("To see what it needs", "responses", "show", turn_id)
    if response.resumable and response.outlast:
        retry = ("responses", "retry", response.id)
        for call in response.outlast.unknown_calls:
            say(one_line(f"It is unknown whether {call.name} took effect ({call.id})."))
            if isinstance(call.arguments, str):
                say(f"  {call_line(call.name, call.arguments)}")
        session.suggest("To retry", *retry)
        if any("continue" not in call.resolutions for call in response.outlast.unknown_calls):
            say("A workflow cannot go on without a decision about that.")
        if response.outlast.unknown_calls:
            say("Add --rerun to run the tool again, or --result TEXT if you know its outcome.")
            say("If you know that it had no effect, --failed gives it up.")
    elif response.status == "completed" and response.approval_requests:
        for request in response.approval_requests:
            line = call_line(request.name, request.arguments)
            say(one_line(f"Needs approval ({request.id}): {line}"))
        session.suggest("To approve", "responses", "approve", response.id)
        session.suggest("To deny", "responses", "deny", response.id)


def suggest_answer(session: Session, turn_id: str, wait: OpenWait) -> None:
    purpose, value = ("To send it", "VALUE") if wait.prompt is None else ("To answer", "ANSWER")
    only = () if wait.prompt is None else ("--call", wait.call_id or "")
    session.suggest(purpose, "responses", "signal", *only, turn_id, wait.signal or "", value)


def describe_calls(response: Response) -> Iterator[str]:
    """What a snapshot says of its parent, its children and the calls that are under way."""
    if parent := response.parent:
        yield f"A child of {parent.response_id}."
    if response.outlast and response.outlast.progress:
        yield response.outlast.progress
    for item in response.output or ():
        if (notes := item.outlast) and notes.child and not notes.wait:
            yield f"Asked {notes.child.agent} ({notes.child.response_id})."
        elif notes and notes.progress and not (item.ended or notes.wait):
            yield f"{item.name}: {notes.progress}"
    for wait in response.waits:
        yield notice_of(wait, wait.name or "tool", time.time() * 1000).message


def _show_exceptions(session: Session, response: Response) -> None:
    notes = response.outlast
    if not notes or notes.total_usage is None:  # only turns of format 2 keep them apart
        return
    if notes.errors or any(item.error for item in response.output or ()):
        with suppress(ClientError):  # they are for staff
            for text in dict.fromkeys(session.client.exceptions(response.id)):
                say(one_line(f"Raised: {text}"))


def call_line(name: str | None, arguments: str | None) -> str:
    """A call without the model's line breaks and indents, and whole: a person may approve it."""
    with suppress(ValueError, RecursionError):  # what is not JSON is shown as it came
        arguments = msgspec.json.format(arguments or "", indent=0)
    return one_line(f"{name} {arguments}")


def one_line(text: str) -> str:
    """So that foreign text cannot pass for a line of our own."""
    return " ".join(text.splitlines())


def _preview(text: str) -> str:
    return one_line(text[:PREVIEW_CHARACTERS]) + ("..." if text[PREVIEW_CHARACTERS:] else "")
